import pickle
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.morphology import thin

from learnseg.datasets import DATASETS, load_dataset, load_published_curves
from learnseg.labels import annotator_maps

# Task, training items and test items, as each protocol states them.
STATED = {
    "bsds500": ("boundaries", 200, 200),
    "bsds300": ("boundaries", 200, 100),
    "horses": ("masks", 195, 127),
    "roads": ("areas", 40, 20),
    "pedestrians": ("masks", 220, 125),
    "cars": ("masks", 159, 101),
    "ecssd": ("masks", 522, 174),
    "cows": ("masks", 0, 15),
    "davis": ("boundaries", 16, 11),
    "middlebury": ("boundaries", 12, 12),
}


@pytest.fixture(params=["official_root", "data_root"])
def root(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("name", STATED)
def test_splits_have_their_sizes_and_share_no_picture(name, root):
    splits = {split: load_dataset(name, split, root) for split in DATASETS[name].sizes}
    assert {split: len(set(data.ids)) for split, data in splits.items()} == DATASETS[name].sizes
    test = pickle.loads(pickle.dumps(splits["test"]))
    assert (test.task, len(splits.get("train", ())), len(test)) == STATED[name]
    assert (test.name, test.split) == (name, "test") and DATASETS[name].credit in test.credit
    assert np.shape(test.labels[3])[-2:] == test.images[3].shape[:2]
    assert len(pickle.loads(pickle.dumps(test.inputs))) == len(test)
    sides = [set(splits[split].images.keys) for split in ("fit", "val", "test") if split in splits]
    assert len(set.union(*sides)) == sum(map(len, sides))
    if DATASETS[name].validation:
        assert sorted(splits["fit"].ids + splits["val"].ids) == sorted(splits["train"].ids)


@pytest.mark.parametrize("name", ["weizmann-horses", "Penn-Fudan", "graz02-cars", "msrc-cows"])
def test_masks_are_of_one_visible_object(official_root, block, name):
    mask = load_dataset(name, "test", official_root).labels[0]
    np.testing.assert_array_equal(mask, block, strict=True)


def test_windows_go_with_their_images_into_subsets(official_root):
    tight = load_dataset("pedestrians", "test", official_root)
    loose = load_dataset("pedestrians", "test", official_root, windows="loose").subset([1, 0])
    assert tight.inputs[0][1] == (159, 181, 302, 431)
    assert loose.ids == ["FudanPed00001_2", "FudanPed00001_1"]
    assert [window for _, window in loose.inputs] == [(412, 149, 542, 502), (143, 185, 276, 417)]
    assert loose.inputs[0][0].shape == (8, 12, 3) and loose.labels[0].sum() == 1
    with pytest.raises(ValueError, match="horses has no windows"):
        load_dataset("horses", "test", official_root, windows="loose")
    with pytest.raises(ValueError, match="tight or loose"):
        load_dataset("cars", "test", official_root, windows="wide")


def test_clips_surround_their_reference(official_root, block):
    scenes = load_dataset("middlebury", "test", official_root)
    assert [frame.max() for frame in scenes.inputs[1].frames] == list(range(7))
    assert [clip.reference for clip in scenes.inputs[:2]] == [1, 5]
    assert scenes.images[1].max() == 5 and len(scenes.protocol.thresholds) == 33
    videos = load_dataset("davis", "test", official_root)
    assert {(len(clip.frames), clip.reference) for clip in videos.inputs} == {(7, 3)}
    assert all((mask == block).all() for mask in videos.masks)
    assert videos.protocol == scenes.protocol
    (cows,) = load_dataset("davis", "cows", official_root).inputs
    assert len(cows.frames) == 56


def slow_disparity_truth(disparity):
    filled, marked = disparity.astype(int), np.zeros(disparity.shape, bool)
    for y, x in np.argwhere(disparity == 0):
        sides = disparity[y, :x][::-1], disparity[y, x:]
        filled[y, x] = min((side[side > 0][0] for side in sides if side.any()), default=0)
    known = [y for y, row in enumerate(disparity) if row.any()]
    filled = filled[[min(known, key=lambda row: abs(row - y)) for y in range(len(filled))]]
    padded = np.pad(filled, 1, mode="edge")
    for neighbour in padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]:
        marked |= (disparity > 0) & (filled - neighbour >= 6)
    return filled, thin(marked)


def test_disparity_truth_with_holes_of_every_kind(official_root, tmp_path):
    for scene in DATASETS["middlebury"].members["train"]:
        shutil.copytree(official_root / "some/where" / scene, tmp_path / scene)
    data, rng = load_dataset("middlebury", "train", tmp_path), np.random.default_rng(0)
    for _ in range(20):
        disparity = rng.choice(np.uint8([0, 0, 20, 25, 26, 255]), (9, 7))
        disparity[rng.integers(9, size=3)] = 0
        Image.fromarray(disparity).save(tmp_path / "Baby1/disp1.png")
        expected = slow_disparity_truth(disparity)
        np.testing.assert_equal((data.disparities[0], data.labels[0]), expected)
    Image.new("L", (620, 4), 9).save(tmp_path / "Baby1/disp1.png")
    with pytest.raises(ValueError, match="third-size"):
        data.labels[0]
    (tmp_path / "Baby2/view4.png").unlink()
    with pytest.raises(FileNotFoundError, match="Baby2 lacks view4"):
        load_dataset("middlebury", "train", tmp_path)


def test_occlusion_truths_match_slow_versions(root):
    scenes = load_dataset("middlebury", "train", root)
    for index in 1, 10:
        expected = slow_disparity_truth(np.array(Image.open(scenes.labels.keys[index])))
        np.testing.assert_equal((scenes.disparities[index], scenes.labels[index]), expected)
    videos = load_dataset("davis", "train", root).subset([2, 15])
    for mask, label in zip(videos.masks, videos.labels, strict=True):
        inner = ndimage.binary_erosion(mask, np.ones((3, 3)), border_value=1)
        np.testing.assert_array_equal(label, thin(mask & ~inner))
        np.testing.assert_array_equal(annotator_maps(label, videos.target)[0], label)


@pytest.mark.parametrize("name", ["pedestrians", "cars", "ecssd"])
def test_real_tight_windows_bound_their_masks(data_root, name):
    data = load_dataset(name, "train", data_root).subset(slice(None, None, 4))
    for window, mask in zip(data.windows, data.labels, strict=True):
        rows, columns = np.nonzero(mask)
        assert window == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


@pytest.mark.parametrize("name", DATASETS)
def test_a_missing_set_gives_its_address_and_folder(name, tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        load_dataset(name, "test", tmp_path)
    assert DATASETS[name].address in str(raised.value)
    assert str(tmp_path / DATASETS[name].folder) in str(raised.value)


def test_published_curves(tmp_path):
    with pytest.raises(FileNotFoundError, match="plot-edge-pr-curves"):
        load_published_curves(tmp_path)
    (folder := tmp_path / "curves/data/bsds").mkdir(parents=True)
    for name in "Sobel", "Canny", "BEL", "Pb", "gPb-UCM", "SE", "OEF", "HED":
        (folder / f"{name}_bdry_thr.txt").write_bytes(
            b"\xef\xbb\xbf 1 .25 .4\r\n .5 .75 .6\r\n\r\n"
        )
    np.testing.assert_equal(load_published_curves(tmp_path)["HED"], ([1, 0.5], [0.25, 0.75]))
    (folder / "Pb_bdry_thr.txt").write_text("0.1 1 0.25\n")
    with pytest.raises(ValueError, match=r"Pb_bdry_thr\.txt: expected rows of recall"):
        load_published_curves(tmp_path)


def test_real_published_curves_peak_at_their_scores(data_root):
    curves = load_published_curves(data_root)
    recall, precision = curves["Sobel"]
    assert len(curves) == 8
    assert max(2 * recall * precision / (recall + precision)) == pytest.approx(0.539, abs=0.002)
