import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from learnseg.datasets import load_dataset, load_folders, make_shapes
from learnseg.io import read_image, read_segmentations, write_image
from learnseg.labels import LabelOptions, annotator_maps, region_borders

MASK = np.tri(6, 9, dtype=np.uint8) * 255


@pytest.fixture
def official_layout(tmp_path, monkeypatch):
    folder = tmp_path / "downloads/BSR/BSDS500/data"
    for number, split in enumerate(["train", "val", "test"]):
        write_image(folder / f"images/{split}/{number}.jpg", np.dstack([MASK] * 3))
        (folder / f"images/{split}/Thumbs.db").touch()
        (folder / "groundTruth" / split).mkdir(parents=True)
        truth = np.array([{"Boundaries": MASK}] * 2)
        savemat(folder / f"groundTruth/{split}/{number}.mat", {"groundTruth": truth})
    monkeypatch.setenv("LEARNSEG_DATA", str(tmp_path))


@pytest.mark.usefixtures("official_layout")
@pytest.mark.parametrize(
    ("name", "split", "ids"),
    [("bsds500", "trainval", ["0", "1"]), ("bsds500", "test", ["2"]), ("bsds300", "test", ["1"])],
)
def test_berkeley_splits_are_found_at_any_depth(name, split, ids):
    data = load_dataset(name, split)
    assert (data.name, data.ids, data.target) == (name, ids, "lines")
    assert data.images[0].shape == (6, 9, 3)
    np.testing.assert_array_equal(data.labels[0], [MASK, MASK])


def test_errors_say_what_to_do(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"BSR_bsds500\.tgz and unpack it in .*nowhere"):
        load_dataset("bsds500", "test", tmp_path / "nowhere")
    with pytest.raises(ValueError, match="choose from train, fit, val, test"):
        load_dataset("bsds300", "trainval")
    with pytest.raises(ValueError, match="choose from bsds500"):
        load_dataset("bsds", "test")


def test_real_berkeley_truth_is_unchanged_and_follows_from_its_regions(data_root):
    sizes = [len(load_dataset("bsds500", split)) for split in ("train", "val", "test")]
    assert sizes == [200, 100, 200]
    data = load_dataset("bsds500", "val")
    for label in data.labels[:10]:
        np.testing.assert_array_equal(annotator_maps(label, "lines"), label)
    regions = read_segmentations(next(data_root.rglob(f"groundTruth/val/{data.ids[0]}.mat")))
    np.testing.assert_array_equal([region_borders(ids) for ids in regions], data.labels[0])


def test_folders_with_annotators_and_some_ignore_masks(tmp_path):
    for name in ("i/a", "i/b", "l/a_1", "l/a_2", "l/b_mask", "x/b"):
        write_image(tmp_path / f"{name}.png", MASK)
    data = load_folders(tmp_path / "i", tmp_path / "l", tmp_path / "x")
    assert (data.ids, data.target) == (["a", "b"], "auto")
    np.testing.assert_equal(list(data.labels), [[MASK, MASK], MASK])
    np.testing.assert_equal(list(data.ignore), [None, MASK])


def test_ignore_masks_with_labels_beside_their_images(tmp_path):
    for name in ("i/a", "i/a_mask", "x/a"):
        write_image(tmp_path / f"{name}.png", MASK)
    data = load_folders(tmp_path / "i", tmp_path / "i", tmp_path / "x")
    np.testing.assert_equal(list(data.ignore), [MASK])


@pytest.mark.parametrize(
    ("drawn_on", "tagged"), [("stored", 0), ("stored", 1), ("shown", 0), ("shown", 1)]
)
@pytest.mark.parametrize("orientation", [6, 8])
def test_labels_stay_aligned_with_a_rotated_photograph(tmp_path, drawn_on, tagged, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(MASK).save(tmp_path / "a.png", exif=exif)
    label = MASK if drawn_on == "stored" else np.rot90(MASK, orientation - 7)
    Image.fromarray(label).save(tmp_path / "a_mask.png", exif=exif if tagged else b"")
    data = load_folders(tmp_path, tmp_path)
    assert data.images[0].shape == (9, 6)
    assert (data.labels[0] == data.images[0]).all()


@pytest.mark.parametrize("orientation", range(2, 9))
def test_the_caller_says_which_way_up_a_label_is_when_sizes_cannot(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    mask = np.zeros((64, 64), np.uint8)
    mask[5:22, 30:58] = 255
    noise = np.random.default_rng(0).integers(60, size=mask.shape, dtype=np.uint8)
    Image.fromarray(mask // 2 + noise).save(tmp_path / "a.png", exif=exif)
    shown = read_image(tmp_path / "a.png") > 100
    for drawn_on, label in ("stored", mask), ("upright", shown):
        write_image(tmp_path / "a_mask.png", label)
        data = load_folders(tmp_path, tmp_path, label_options=LabelOptions(drawn_on=drawn_on))
        assert (data.labels[0] == 255 * shown).all()
    with pytest.raises(ValueError, match=r"EXIF rotation.*which way up .*a_mask\.png"):
        load_folders(tmp_path, tmp_path).labels[0]


def test_a_label_of_another_size_is_named(tmp_path):
    write_image(tmp_path / "a.png", MASK)
    write_image(tmp_path / "a_gt.png", MASK.T)
    with pytest.raises(ValueError, match=r"a_gt\.png is 6×9 but its image .*a\.png is 9×6"):
        load_folders(tmp_path, tmp_path).labels[0]


def test_shapes_are_seeded_and_their_outlines_lie_on_colour_changes():
    images, labels = make_shapes(3, (64, 80), 5)
    np.testing.assert_equal((images, labels), make_shapes(3, (64, 80), 5))
    assert not np.array_equal(images[0], make_shapes(1, (64, 80), 6)[0][0])
    for image, label in zip(images, labels, strict=True):
        hue = np.diff(image.astype(float), axis=2)
        change = np.abs(np.gradient(hue, axis=(0, 1))).sum(axis=(0, 3))
        assert change[label].mean() > 3 * change[~label].mean()
        assert (annotator_maps(label, "lines")[0] == label).all()
