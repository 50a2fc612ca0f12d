"""Labels as people save them must give the clean label's result."""

import cv2
import numpy as np
import pytest
from PIL import Image

from learnseg.datasets import load_dataset, make_shapes
from learnseg.io import read_labels, read_segmentations
from learnseg.labels import (
    annotator_maps,
    interpret_labels,
    marked_pixels,
    resolve_target,
    soft_labels,
)
from learnseg.labels.values import value_kind

LINES = make_shapes(1, 96, 0)[1][0]
AREA = cv2.circle(np.zeros((96, 96), np.uint8), (40, 50), 25, 1, -1) > 0
REGIONS = np.arange(9).reshape(3, 3).repeat(16, axis=0).repeat(16, axis=1)


def grey(mask):
    return mask.astype(np.uint8) * 255


def painted(mask, ink, page):
    return np.where(mask[..., None], ink, page).astype(np.uint8)


def through_jpeg(pixels, tmp_path, quality=75):
    Image.fromarray(pixels).save(tmp_path / "label.jpg", quality=quality)
    return read_labels(tmp_path / "label.jpg")


ENCODINGS = {
    "bool": lambda mask: mask,
    "0/1": lambda mask: mask.astype(np.int64),
    "1/2": lambda mask: mask + 1,
    "0/255": grey,
    "float 0/255": lambda mask: mask * 255.0,
    "16 bits": lambda mask: mask.astype(np.uint16) * 65535,
    "one channel": lambda mask: mask[..., None],
    "RGB": lambda mask: painted(mask, [255] * 3, [0] * 3),
    "dark red": lambda mask: painted(mask, [128, 0, 0], [0] * 3),
    "viridis": lambda mask: painted(mask, [253, 231, 36, 255], [68, 1, 84, 255]),
    "Pillow": Image.fromarray,
    "nested lists": lambda mask: mask.tolist(),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("mask", "target"), [(LINES, "lines"), (AREA, "areas")])
def test_every_encoding_gives_the_same_pixels(encoding, mask, target):
    label = ENCODINGS[encoding](mask)
    assert resolve_target([label]) == target
    np.testing.assert_array_equal(annotator_maps(label, target), [mask], strict=True)
    np.testing.assert_array_equal(soft_labels(label, target)[0], np.float32(mask), strict=True)


@pytest.mark.parametrize("quality", [60, 75, 95])
@pytest.mark.parametrize(("mask", "target"), [(LINES, "lines"), (AREA, "areas")])
def test_jpeg_damage_is_removed(tmp_path, quality, mask, target):
    label = through_jpeg(grey(mask), tmp_path, quality)
    assert resolve_target([label]) == target
    assert (soft_labels(label, target)[0] == mask).all()


def test_a_coloured_jpeg_mask(tmp_path):
    label = through_jpeg(painted(AREA, [200, 0, 0], [0] * 3), tmp_path)
    assert resolve_target([label]) == "areas"
    assert (marked_pixels(label) != AREA).mean() < 0.01


def test_dark_lines_on_white_are_the_lines(tmp_path):
    red = painted(LINES, [255, 0, 0], [255] * 3)
    for label in (~LINES, grey(~LINES), through_jpeg(grey(~LINES), tmp_path), red):
        assert resolve_target([label]) == "lines"
        assert (annotator_maps(label, "lines")[0] == LINES).all()
    assert not annotator_maps(np.full((9, 9), 255), "lines")[0].any()


def test_numbers_are_never_inverted():
    assert resolve_target([~AREA]) == "areas"
    assert (annotator_maps(~AREA, "areas")[0] == ~AREA).all()


@pytest.mark.parametrize(
    ("width", "target"), [(1, "lines"), (2, None), (5, None), (7, None), (12, "areas")]
)
def test_strokes_with_a_width_could_be_lines_or_vessels(width, target):
    label = np.zeros((100, 200), bool)
    label[40 : 40 + width] = True
    if target:
        assert resolve_target([label, np.zeros_like(label)]) == target
    else:
        with pytest.raises(ValueError, match=r"--target lines to thin.*--target areas to keep"):
            resolve_target([label])
    assert (annotator_maps(label, "lines")[0][:, 20:-20].sum(axis=0) == 1).all()


def test_small_blobs_are_areas():
    label = np.zeros((100, 100), np.uint8)
    for centre in range(10, 100, 20):
        cv2.circle(label, (centre, centre), 4, 1, -1)
    assert resolve_target([label]) == "areas"


@pytest.mark.parametrize("on_white", [False, True])
def test_a_mean_of_annotators_keeps_its_strength(on_white):
    mean = np.zeros((40, 40), np.uint8)
    mean[5], mean[15], mean[25], mean[35] = 51, 102, 153, 255
    label = 255 - mean if on_white else mean
    assert resolve_target([label]) == "lines"
    np.testing.assert_allclose(soft_labels(label, "lines")[0], mean / 255, atol=1e-6)
    assert (annotator_maps(label, "lines")[0] == (mean > 0)).all()


@pytest.mark.parametrize(
    "label",
    [REGIONS, REGIONS * 30, REGIONS * 1.0, REGIONS * 700],
)
def test_classes_are_ambiguous_and_the_error_lists_the_choices(label):
    with pytest.raises(ValueError, match=r"labels\[1\].*regions.*outline.*areas.*scribbles"):
        resolve_target([LINES, label])
    assert resolve_target([label], "regions") == "regions"


@pytest.mark.parametrize(
    ("labels", "target", "cause"),
    [
        ([np.zeros((9, 9))], "auto", "blank"),
        ([LINES], "edges", "one of lines, areas"),
        (LINES, "auto", "must be a list"),
        ([np.stack([LINES] * 5)], "auto", "several annotators are a list"),
        ([np.dstack([LINES, AREA, ~AREA])], "auto", "several annotators are a list"),
        ([[LINES, LINES[1:]]], "auto", "differ in size"),
        (["a.png"], "auto", "read_labels"),
    ],
)
def test_bad_labels_are_refused_with_the_cause(labels, target, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        resolve_target(labels, target)


def test_real_road_masks(data_root):
    labels = [read_labels(p) for p in sorted(data_root.glob("roads/groundtruth/*.png"))[:8]]
    if not labels:
        pytest.skip("no roads")
    assert resolve_target(labels) == "areas"
    assert all((marked_pixels(label) == (label > 127)).all() for label in labels)


@pytest.mark.parametrize("target", ["auto", "areas", "outline", "lines"])
def test_an_empty_label_among_labels_of_one_and_two_is_empty(target):
    labels, _, target = interpret_labels([AREA + 1, np.ones(AREA.shape, int)], None, target)
    assert (annotator_maps(labels[0], target)[0] == annotator_maps(AREA, target)[0]).all()
    assert not annotator_maps(labels[1], target)[0].any()


def test_constant_labels_that_are_not_in_doubt_pass():
    ones = np.ones(AREA.shape, int)
    assert resolve_target([ones, AREA]) == resolve_target([2 * ones, AREA + 1]) == "areas"
    for target in "regions", "scribbles":
        assert resolve_target([ones, AREA + 1], target) == target


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("others", [[AREA + 1], [AREA + 1, np.ones(AREA.shape, int)]])
def test_a_set_that_mixes_zero_one_and_one_two_is_refused(others, order):
    with pytest.raises(ValueError, match="if 1 is its background"):
        resolve_target([AREA.astype(int), *others][::order], "areas")


@pytest.mark.parametrize("on_white", [False, True])
@pytest.mark.parametrize(("width", "sigma"), [(5, 1), (3, 2), (3, 1), (5, 1.5)])
def test_soft_brush_strokes_are_thinned_to_their_middle(width, sigma, on_white):
    ring = cv2.circle(np.zeros((96, 96), np.uint8), (48, 48), 30, 255)
    ink = cv2.GaussianBlur(cv2.dilate(ring, np.ones((width, width))), (0, 0), sigma)
    label = 255 - ink if on_white else ink
    with pytest.raises(ValueError, match="wider than a pixel"):
        resolve_target([label])
    (taught,) = soft_labels(label, "lines")
    assert (taught == annotator_maps(label, "lines")[0]).all()
    assert taught.sum() == pytest.approx(np.count_nonzero(ring), rel=0.1)
    assert np.abs(np.hypot(*(np.argwhere(taught) - 48).T) - 30).max() < 1.5


@pytest.mark.parametrize("shifts", [(0, 1, 2), (-1, 0, 0, 0, 1), (-1, 0, 0, 1, 1)])
def test_a_mean_of_lines_side_by_side_is_no_brush(shifts):
    mean = np.mean([np.roll(LINES, shift, axis=0) for shift in shifts], axis=0)
    np.testing.assert_allclose(soft_labels(mean, "lines")[0], mean, atol=1e-6)


def test_a_blurred_mask_is_still_an_area():
    assert resolve_target([cv2.GaussianBlur(grey(AREA), (0, 0), 6)]) == "areas"


def test_a_segmentation_with_more_stray_ids_than_regions_holds_classes():
    label = REGIONS.copy()
    label[2::4, 5], label[2::4, 40] = np.arange(20, 32), np.arange(32, 44)
    assert value_kind(label) == "classes"
    assert annotator_maps(label, "regions")[0][15, 8:12].all()


def test_a_real_segmentation_with_stray_ids(data_root):
    path = data_root / "bsds500/BSDS500/data/groundTruth/val/210088.mat"
    if not path.exists():
        pytest.skip("no BSDS500")
    assert {value_kind(one) for one in read_segmentations(path)} == {"classes"}


@pytest.mark.parametrize("name", ["horses", "roads"])
@pytest.mark.parametrize("split", ["train", "test"])
def test_real_soft_masks_are_never_classes(data_root, name, split):
    try:
        labels = load_dataset(name, split).labels
    except FileNotFoundError:
        pytest.skip(f"no {name}")
    assert "classes" not in {value_kind(label) for label in map(read_labels, labels.keys)}
