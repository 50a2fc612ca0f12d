"""What tools really save gives the clean label's result, or an error that names the choices."""

import pickle

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import savemat

from learnseg.datasets import load_folders
from learnseg.io import read_labels, write_image
from learnseg.labels import (
    LabelOptions,
    annotator_maps,
    interpret_labels,
    read_classes,
    read_instances,
)
from learnseg.labels.objects import predicted_objects
from learnseg.metrics import evaluate_areas, evaluate_boundaries
from learnseg.segmenters.objects import training_objects

IDS = np.zeros((90, 130), np.uint8)
cv2.circle(IDS, (40, 45), 25, 1, -1)
cv2.circle(IDS, (85, 45), 22, 2, -1)
MASK = IDS > 0
RIM = (cv2.dilate(IDS, np.ones((9, 9))) > 0) & ~MASK
BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (237, 28, 36), (34, 177, 76)
BLUE, YELLOW = (0, 0, 255), (255, 242, 0)


def paint(*colours, ids=IDS):
    return np.uint8(colours)[ids]


def saved(path, picture, palette=None, **options):
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    if palette is not None:
        image.putpalette(np.uint8(palette).tobytes())
    path.parent.mkdir(exist_ok=True)
    image.save(path, **options)
    return read_labels(path)


def areas(labels, **options):
    labels, _, _ = interpret_labels(LabelOptions(**options).apply(labels), target="areas")
    return [annotator_maps(label, "areas")[0] for label in labels]


PAINTINGS = {
    "black page": paint(BLACK, RED, GREEN),
    "white page": paint(WHITE, RED, GREEN),
    "one ink": paint(WHITE, RED, RED),
    "black and red": paint(WHITE, BLACK, RED),
    "yellow page": paint(YELLOW, BLUE, RED),
    "black on yellow": paint(YELLOW, BLACK, BLACK),
    "white on blue": paint(BLUE, WHITE, WHITE),
    "two reds": paint(BLACK, (255, 0, 0), (110, 0, 0)),
    "greys": paint(BLACK, (100,) * 3, WHITE),
}


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "jpg"])
@pytest.mark.parametrize("name", PAINTINGS)
def test_paint_on_any_page(tmp_path, name, suffix):
    picture = PAINTINGS[name]
    label = saved(tmp_path / f"a.{suffix}", picture)
    blank = saved(tmp_path / f"b.{suffix}", np.broadcast_to(picture[0, 0], picture.shape).copy())
    found, nothing = areas([label, blank])
    slack = 0.012 * (suffix == "jpg")
    assert np.mean(found != MASK) <= slack
    assert not nothing.any()

    classes, indices = read_classes([label, blank])
    assert len(classes) == len(np.unique(picture.reshape(-1, 3), axis=0))
    colours = classes.values if classes.colours is None else classes.colours
    error = np.abs(np.atleast_3d(colours[indices[0]]).astype(int) - picture).max(axis=2)
    assert np.mean(error > 24 * bool(slack)) <= slack


def test_soft_edges_make_no_classes():
    classes, (indices,) = read_classes([cv2.GaussianBlur(paint(WHITE, RED, BLUE), (3, 3), 0.6)])
    assert np.mean((classes.paint(indices) != paint(WHITE, RED, BLUE)).any(axis=2)) < 0.003


def test_black_paint_beside_colours_on_a_layer():
    layer = paint((9, 9, 9, 0), (*BLACK, 255), (*BLUE, 128))
    assert (areas([layer])[0] == MASK).all()
    classes, (indices,) = read_classes([layer], unlabelled=0)
    assert (classes.paint(indices) == layer[..., :3])[MASK].all()
    assert (indices[~MASK] == -1).all()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_imagej_inverting_palette(tmp_path, suffix):
    ramp = np.arange(255, -1, -1).repeat(3)
    assert (areas([saved(tmp_path / f"a.{suffix}", np.uint8(255) * MASK, ramp)])[0] == MASK).all()


def test_palettes_that_differ_by_file_are_read_by_colour(tmp_path):
    first = saved(tmp_path / "a.png", IDS, [BLACK, RED, GREEN])
    second = saved(tmp_path / "b.png", np.uint8(IDS == 2), [BLACK, GREEN])
    classes, indices = read_classes([first, second])
    assert (classes.paint(indices[1]) == paint(BLACK, BLACK, GREEN)).all()


def test_a_palette_keeps_its_numbers_though_the_colours_in_use_are_grey(tmp_path):
    palette = [BLACK, *[RED] * 6, (128, 128, 128)]
    classes, _ = read_classes([saved(tmp_path / "a.png", np.uint8(7) * MASK, palette)])
    assert classes.values.tolist() == [0, 7]
    assert classes.colours.tolist() == [[0, 0, 0], [128, 128, 128]]


@pytest.mark.parametrize(
    ("label", "page"), [(np.uint8(255) * ~MASK, 255), (2 - MASK, 2), (np.uint8([2, 1, 3])[IDS], 2)]
)
def test_an_unclear_background_is_asked_for(label, page):
    with pytest.raises(ValueError, match=rf"--background {page} if.*LabelOptions\(background="):
        areas([label])
    assert (areas([label], background=page)[0] == MASK).all()
    with pytest.raises(ValueError, match="no label holds 77"):
        areas([label], background=77)


@pytest.mark.parametrize(
    "label",
    [
        np.where(RIM, 255, IDS),
        np.where(RIM, 65535, IDS.astype(np.uint16)),
        np.where(RIM, -1, IDS.astype(int)),
        np.where(RIM, np.nan, IDS),
        np.ma.masked_array(IDS + RIM, RIM),
        paint(BLACK, (128, 0, 0), (0, 128, 0), (224, 224, 192), ids=IDS + 3 * RIM),
    ],
)
def test_void_is_void(label):
    assert evaluate_areas([MASK], [label]).f1 == evaluate_areas([MASK | RIM], [label]).f1 == 1
    assert ((read_classes([label])[1][0] == -1) == RIM).all()
    assert np.unique(read_instances([label])[0][MASK]).tolist() == [1, 2]
    outline = annotator_maps(IDS, "outline")[0]
    # Where the rim lies between the two objects, it is shared out between them.
    assert evaluate_boundaries([outline], [label], target="outline").ods > 0.95


def test_255_is_decided_for_the_whole_set():
    white = np.uint8(255) * MASK
    assert (areas([white])[0] == MASK).all()
    assert not areas([IDS + 255 * RIM, white])[1].any()
    assert read_classes([IDS, white])[0].values.tolist() == [0, 1, 2]
    assert (read_instances([IDS, white])[1] == MASK).all()
    assert (areas([IDS, white], void="none")[1] == MASK).all()
    with pytest.raises(ValueError, match=r"--void 255 to leave.*--void none if"):
        areas([np.uint8(MASK), white])
    assert len(read_classes([np.uint8([0, 128, 255])[IDS]])[0]) == 3


def test_255_among_many_instances_is_one_of_them():
    many = np.arange(256, dtype=np.uint8).reshape(16, 16).repeat(5, axis=0).repeat(5, axis=1)
    few = np.uint8([0, 3, 255])[IDS]
    crowded, sparse = read_instances([many, few])
    assert (crowded == many).all() and (sparse == IDS).all()
    objects, _ = training_objects([(many, (0, 0, 9, 5)), (IDS, (63, 23, 108, 68))], [many, few])
    assert (objects[1].mask == (IDS == 2)).all()


def test_a_wide_void_is_left_out_of_outlines():
    label = np.where(np.arange(130) > 80, 255, IDS)
    lines = annotator_maps(IDS, "outline")[0] | (np.arange(130) == 120)
    assert evaluate_boundaries([lines], [label], target="outline").ods > 0.99


def test_categories():
    assert (areas([IDS * 13], categories=26)[0] == (IDS == 2)).all()
    assert (areas([paint(WHITE, RED, BLUE)], categories="blue")[0] == (IDS == 2)).all()
    assert read_classes(LabelOptions(categories=2).apply([IDS]))[0].values.tolist() == [0, 2]


def test_strokes_on_a_page():
    strokes = np.zeros((40, 40), np.uint8)
    strokes[5], strokes[20] = 1, 2
    for label, page in (strokes * 100, 0), (paint(WHITE, RED, BLUE, ids=strokes), "white"):
        classes, (indices,) = read_classes([label], unlabelled=page)
        assert len(classes) == 2 and ((indices == -1) == (strokes == 0)).all()
        assert (classes.paint(indices) == label)[strokes > 0].all()


def test_other_labels_get_the_same_indices():
    classes, _ = read_classes([IDS * 4])
    assert (classes.index([np.uint8(8) * MASK])[0] == 2 * MASK).all()
    assert (classes.index([np.uint8(255) * RIM])[0] == -1 * RIM).all()
    with pytest.raises(ValueError, match="holds 5, which is none of the classes 0, 4, 8"):
        classes.index([np.uint8(5) * MASK])


def test_a_mean_of_annotators_is_asked_about():
    masks = [cv2.dilate(np.uint8(MASK), np.ones((k, k))) for k in (1, 7, 13)]
    mean = np.uint8(85) * np.sum(masks, axis=0, dtype=np.uint8)
    with pytest.raises(ValueError, match=r"--shades any.*--shades majority"):
        areas([mean])
    assert (areas([mean], shades="majority")[0] == masks[1]).all()
    assert (areas([mean], shades="any")[0] == masks[2]).all()

    lines = np.zeros((60, 60), np.uint8)
    lines[10], lines[30], lines[50] = 85, 170, 255
    with pytest.raises(ValueError, match="mean of annotators"):
        evaluate_boundaries([lines > 0], [lines])
    for shades, wanted in ("any", lines > 0), ("majority", lines > 100):
        options = LabelOptions(shades=shades)
        assert evaluate_boundaries([wanted], [lines], label_options=options).ods == 1


def test_several_files_are_annotators_only_if_they_agree(tmp_path):
    write_image(tmp_path / "found/a.png", MASK)
    for number, name in enumerate(["car", "bus"], 1):
        write_image(tmp_path / f"parts/a_{number}.png", number == IDS)
        write_image(tmp_path / f"named/a_{name}.png", number == IDS)
        write_image(tmp_path / f"people/a_{number}.png", MASK)
    found, parts = tmp_path / "found", LabelOptions(several="parts")
    assert evaluate_areas(found, tmp_path / "people").f1 == 1
    with pytest.raises(ValueError, match=r"--several parts if.*--several annotators if"):
        evaluate_areas(found, tmp_path / "parts")
    assert evaluate_areas(found, tmp_path / "parts", label_options=parts).f1 == 1
    assert (read_instances(load_folders(found, tmp_path / "parts").labels)[0] == IDS).all()
    labels = load_folders(found, tmp_path / "named", label_options=parts).labels
    classes, (indices,) = read_classes(labels)
    assert classes.names == ("background", "bus", "car")
    assert (indices == np.array([0, 2, 1])[IDS]).all()


def test_matlab_files_give_lines_or_regions_as_the_target_needs(tmp_path):
    lines = annotator_maps(MASK, "outline")[0]
    savemat(tmp_path / "a.mat", {"groundTruth": {"Segmentation": MASK + 1, "Boundaries": lines}})
    label = pickle.loads(pickle.dumps(read_labels(tmp_path / "a.mat")))
    assert (areas([label])[0] == MASK).all()
    assert (annotator_maps(label, "lines")[0] == lines).all()


def test_a_geotiffs_nodata_is_void(tmp_path):
    tag = (42113, "s", 0, "99", True)
    tifffile.imwrite(tmp_path / "a.tif", np.where(RIM, 99, IDS), extratags=[tag])
    assert ((read_classes([read_labels(tmp_path / "a.tif")])[1][0] == -1) == RIM).all()


def test_predictions_may_be_ids_or_colours(tmp_path):
    cells = np.zeros((90, 130), np.uint8)
    cells[5:85, 5:125] = np.arange(1, 151).reshape(10, 15).repeat(8, 0).repeat(8, 1)
    for prediction in IDS, IDS * 13, IDS.astype(int), paint(WHITE, RED, BLUE):
        assert evaluate_areas([prediction], [MASK]).f1 == 1
    assert evaluate_areas([cells], [cells > 0]).f1 == 1
    saved(tmp_path / "found/a.png", IDS, [BLACK, RED, GREEN])
    write_image(tmp_path / "truth/a.png", MASK)
    assert evaluate_areas(tmp_path / "found", tmp_path / "truth").f1 == 1


def test_faint_probabilities_are_not_ids():
    soft = cv2.GaussianBlur(np.uint8(255) * MASK, (0, 0), 4)
    assert evaluate_areas([soft // 10], [MASK]).f1 == 0
    assert evaluate_areas([soft, IDS], [soft > 127, np.zeros_like(MASK)]).f1 == 1


def test_what_cannot_be_restored_is_refused(tmp_path):
    with pytest.raises(ValueError, match="JPEG has mixed up"):
        areas([saved(tmp_path / "a.jpg", IDS)])
    with pytest.raises(ValueError, match="photograph"):
        areas([np.random.default_rng(0).integers(256, size=(50, 50, 3), dtype=np.uint8)])
    with pytest.raises(ValueError, match="photograph"):
        areas([np.random.default_rng(0).integers(256, size=(50, 50), dtype=np.uint8)])


def test_one_inverted_mask_in_a_set_is_named():
    white = np.uint8(255) * MASK
    with pytest.raises(ValueError, match=r"labels\[2\].*if 255 is its background"):
        areas([white, white, ~white])


def test_a_page_with_clear_corners_is_no_layer():
    page = paint((*BLACK, 255), (*WHITE, 255), (*WHITE, 255))
    page[:9, :9] = 0
    assert (areas([page])[0] == MASK).all()


def test_a_list_of_masks_gives_instances():
    assert (read_instances([[IDS == 1, IDS == 2]])[0] == IDS).all()


def test_crops_keep_a_legend_and_new_arrays_do_not(tmp_path):
    label = saved(tmp_path / "a.png", paint(WHITE, RED, BLUE))
    assert read_classes([label[10:, ::-1].copy()])[0].values.shape == (3, 3)
    assert type(np.zeros_like(label)) is type(label + 1) is np.ndarray


@pytest.mark.parametrize("radius", [0, 1, 2])
def test_spots_with_high_ids_are_no_shades(radius):
    spots = np.zeros((128, 128), np.uint16)
    for k in range(100):
        cv2.circle(spots, (6 + k // 10 * 12, 6 + k % 10 * 12), radius, k + 1, -1)
    np.testing.assert_array_equal(read_instances([spots])[0], spots)
    np.testing.assert_array_equal(annotator_maps(spots, "areas")[0], spots > 0)


def test_a_map_finds_nothing_where_it_has_no_data(tmp_path):
    found = MASK.astype(np.float32)
    found[:5] = np.nan
    tifffile.imwrite(tmp_path / "a.tif", found, extratags=[(42113, "s", 0, "nan", True)])
    write_image(tmp_path / "a.png", MASK)
    assert evaluate_areas(tmp_path / "a.tif", tmp_path / "a.png").f1 == 1


def test_predicted_objects_may_be_tiny_on_a_white_page_or_beside_nodata():
    spots = np.zeros((60, 60), np.uint16)
    spots[::6, ::6] = np.arange(1, 101).reshape(10, 10)
    assert evaluate_areas([spots], [spots > 0]).f1 == 1
    beside_nodata = np.ma.masked_array(spots > 0, np.eye(60, k=1))
    assert predicted_objects(beside_nodata).max() == 100
    on_white = predicted_objects(np.uint8([WHITE, RED, GREEN])[IDS])
    np.testing.assert_array_equal(on_white > 0, MASK)
    assert len(np.unique(on_white)) == 3
