import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

from learnseg.io import read_labels
from learnseg.labels import annotator_maps, ignored_pixels

SEEDS = np.zeros((64, 64), np.uint8)
SEEDS[16:24, 8:56], SEEDS[40:48, 8:56] = 1, 2
BLACK, WHITE, RED, GREEN, BLUE = (0, 0, 0), (255,) * 3, (237, 28, 36), (34, 177, 76), (0, 0, 255)


def painted(*colours):
    return np.array(colours, np.uint8)[SEEDS]


def as_numbers(label):
    return np.where(
        ignored_pixels(label, "scribbles"), 0, 2 - annotator_maps(label, "scribbles")[0]
    )


@pytest.mark.parametrize(
    "picture",
    [
        painted(BLACK, GREEN, RED),
        painted(WHITE, GREEN, BLUE),
        painted(WHITE, RED, BLUE),
        painted(BLACK, (128, 0, 0), (0, 128, 0)),
        painted((9, 9, 9, 0), (*GREEN, 255), (*RED, 255)),
    ],
)
def test_coloured_strokes_are_scribbles(tmp_path, picture):
    Image.fromarray(picture).save(tmp_path / "a.png")
    for label in picture, read_labels(tmp_path / "a.png"):
        assert (as_numbers(label) == SEEDS).all()


def test_soft_and_damaged_strokes_keep_their_sides(tmp_path):
    Image.fromarray(painted(WHITE, GREEN, RED)).save(tmp_path / "a.jpg")
    for label in read_labels(tmp_path / "a.jpg"), cv2.blur(painted(BLACK, GREEN, RED), (3, 3)):
        found = as_numbers(label)
        assert (found == SEEDS)[SEEDS > 0].all()
        assert np.mean(found == SEEDS) > 0.9


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (painted(BLACK, (255, 255, 0), BLUE), "other colours"),
        (np.hstack([painted(BLACK, RED, BLUE), painted(BLACK, GREEN, BLUE)]), "other colours"),
        (np.where(SEEDS[..., None], painted(BLACK, RED, BLUE), data.chelsea()[:64, :64]), "alone"),
        (SEEDS * 127, "holds 127"),
    ],
)
def test_other_drawings_are_explained(label, cause):
    with pytest.raises(ValueError, match=cause):
        as_numbers(label)
