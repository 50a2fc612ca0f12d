import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from learnseg.io import (
    read_labels,
    read_prediction,
    read_segmentations,
    read_ucm,
    write_image,
)

IDS = np.repeat(np.array([[0, 1, 2], [0, 0, 2]], np.uint8), 4, axis=0).repeat(4, axis=1)
MASK = IDS == 1


def cells(*items):
    array = np.empty((1, len(items)), object)
    for index, item in enumerate(items):
        array[0, index] = item
    return array


def save_palette(path, indices, palette):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(palette)
    picture.save(path)


def test_palette_files_give_their_indices(tmp_path):
    save_palette(tmp_path / "a.png", IDS, [0, 0, 0, 200, 0, 0, 0, 90, 0])
    assert (read_labels(tmp_path / "a.png") == IDS).all()


@pytest.mark.parametrize("ink", [[255, 255, 255], [200, 0, 0]])
def test_a_reordered_palette_does_not_invert_a_mask(tmp_path, ink):
    save_palette(tmp_path / "a.png", ~MASK, [*ink, 0, 0, 0])
    assert (read_labels(tmp_path / "a.png") == 255 * MASK).all()


@pytest.mark.parametrize("stored", [MASK, MASK.astype(np.uint8) * 255])
def test_a_tiff_that_shows_zero_as_white_does_not_invert_a_mask(tmp_path, stored):
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite")
    assert (read_labels(tmp_path / "a.tif") == 255 * MASK).all()


def test_colours_give_the_same_ids_in_every_file(tmp_path):
    write_image(tmp_path / "a.png", np.array([[0, 0, 0], [255, 0, 0], [0, 0, 9]], np.uint8)[IDS])
    assert (read_labels(tmp_path / "a.png") == np.array([0, 0xFF0000, 9])[IDS]).all()


def test_black_paint_on_a_transparent_layer_is_marked(tmp_path):
    layer = np.zeros((*MASK.shape, 4), np.uint8)
    layer[MASK, 3] = 255
    write_image(tmp_path / "a.png", layer)
    assert (read_labels(tmp_path / "a.png") == 255 * MASK).all()


@pytest.mark.parametrize("annotators", [1, 2])
def test_ground_truth_files_give_one_map_an_annotator(tmp_path, annotators):
    truth = {"Segmentation": IDS, "Boundaries": MASK}
    savemat(tmp_path / "a.mat", {"groundTruth": cells(*[truth] * annotators)})
    np.testing.assert_array_equal(read_labels(tmp_path / "a.mat"), [MASK] * annotators)
    np.testing.assert_array_equal(read_segmentations(tmp_path / "a.mat"), [IDS] * annotators)


def test_a_list_of_files_gives_a_list_of_one_size(tmp_path):
    write_image(tmp_path / "a.png", IDS)
    savemat(tmp_path / "b.mat", {"anything": MASK})
    write_image(tmp_path / "c.png", IDS.T)
    np.testing.assert_array_equal(
        read_labels([tmp_path / "a.png", tmp_path / "b.mat"]), [IDS, MASK]
    )
    with pytest.raises(ValueError, match=r"c\.png is 8×12 but .*a\.png is 12×8"):
        read_labels([tmp_path / "a.png", tmp_path / "c.png"])


def test_predictions(tmp_path):
    ucm = np.arange(35).reshape(5, 7) / 35
    savemat(tmp_path / "ucm.mat", {"ucm2": ucm})
    savemat(tmp_path / "segs.mat", {"segs": cells(IDS, IDS + 1)})
    write_image(tmp_path / "grey.png", np.dstack([IDS] * 3))
    assert (read_prediction(tmp_path / "ucm.mat") * 35).round().tolist() == [
        [16, 18, 20],
        [30, 32, 34],
    ]
    assert (read_ucm(tmp_path / "ucm.mat") == ucm).all()
    np.testing.assert_array_equal(read_prediction(tmp_path / "segs.mat"), [IDS, IDS + 1])
    np.testing.assert_array_equal(read_prediction(tmp_path / "grey.png"), IDS, strict=True)


def test_files_of_the_wrong_kind_are_explained(tmp_path):
    write_image(tmp_path / "colour.png", np.dstack([IDS, IDS, 2 * IDS]))
    with pytest.raises(ValueError, match=r"colour\.png.*must be grey"):
        read_prediction(tmp_path / "colour.png")
    savemat(tmp_path / "ucm.mat", {"ucm2": np.zeros((5, 7))})
    with pytest.raises(ValueError, match=r"ucm\.mat: expected groundTruth.*holds ucm2"):
        read_labels(tmp_path / "ucm.mat")
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3".ljust(124) + b"\x00\x02IM")
    with pytest.raises(ValueError, match=r"new\.mat.*damaged"):
        read_labels(tmp_path / "new.mat")


@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_a_lossy_prediction_is_refused(tmp_path, name):
    Image.fromarray(IDS * 100).save(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}.*JPEG.*as PNG"):
        read_prediction(tmp_path / name)
    Image.fromarray(IDS * 100).save(tmp_path / "b.webp", lossless=True)
    assert (read_prediction(tmp_path / "b.webp") == IDS * 100).all()
