import io
import pickle

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from learnseg.datasets import load_dataset
from learnseg.segmenters import (
    MAX_WINDOWS,
    GrabCut,
    MeanMask,
    Patch,
    Segmenter,
    draw_overlay,
    training_objects,
)

IDS = np.zeros((60, 80), np.uint8)
IDS[10:50, 10:30], IDS[20:40, 45:70] = 1, 2
IMAGE = np.array([(20, 90, 20), (220, 30, 30), (30, 30, 220)], np.uint8)[IDS]
WINDOWS = [(10, 10, 30, 50), (45, 20, 70, 40)]
INPUTS = [(IMAGE, window) for window in WINDOWS]


@pytest.fixture(scope="module")
def boxes():
    """A model that fills its window."""
    return MeanMask().fit(INPUTS, [IDS, IDS])


@pytest.mark.parametrize("kind", [GrabCut, MeanMask])
def test_the_contract(kind):
    model = pickle.loads(pickle.dumps(clone(kind(n_jobs=2)).fit(INPUTS, [IDS, IDS])))
    assert model.score(INPUTS, [IDS, IDS]) == 1
    assert (model.segment_instances(IMAGE, np.array(WINDOWS)) == IDS).all()
    assert not model.segment_instances(IMAGE, []).any()
    for window in ((-9.5, -3, 33.2, 55), (79, 59, 90, 70), (0, 0, 2, 2), (-700, 0, 1, 60)):
        soft, mask = model.segment_proba(IMAGE, window), model.segment(IMAGE, window)
        assert (soft.dtype, mask.dtype) == (np.float32, bool)
        assert ((soft > 0.5) == mask).all()
        assert (model.predict([(IMAGE, window)])[0] == mask).all()
    assert model.segment(np.zeros((1, 1)), (0, 0, 1, 1)).shape == (1, 1)


def test_grabcut_without_a_window_takes_the_rim_for_background():
    assert (GrabCut().segment(IMAGE) == (IDS > 0)).all()


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        MeanMask().predict(INPUTS)


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        ((5, 5, 5, 20), r"\(5, 5, 5, 20\) is empty"),
        ((30, 5, 10, 20), "reversed"),
        ((5, 5, np.nan, 20), "NaN"),
        ((80, 0, 90, 20), "wholly outside the 80×60"),
        ((0.1, 0.2, 0.5, 1.02), "normalised"),
        ((0, 0, 1, 1), "normalised"),
        ((5, 5, 5.2, 20), "less than a pixel"),
        ((0, 0, 1e12, 20), "as large"),
        ((1, 2, 3), "four numbers"),
    ],
)
def test_bad_windows_are_named(boxes, window, cause):
    with pytest.raises(ValueError, match=cause):
        boxes.segment(IMAGE, window)
    with pytest.raises(ValueError, match=rf"windows\[1\].*{cause}"):
        boxes.segment_instances(IMAGE, [WINDOWS[0], window])
    with pytest.raises(ValueError, match=rf"inputs\[1\].*{cause}"):
        training_objects([INPUTS[0], (IMAGE, window)], [IDS, IDS])


def test_lists_of_windows_are_checked(boxes):
    with pytest.raises(ValueError, match="over the limit"):
        boxes.segment_instances(IMAGE, WINDOWS[:1] * (MAX_WINDOWS + 1))
    with pytest.raises(ValueError, match="wrap a single one"):
        boxes.segment_instances(IMAGE, WINDOWS[0])
    with pytest.raises(ValueError, match="scores"):
        boxes.segment_instances(IMAGE, WINDOWS, [1])


def test_overlaps_go_to_the_nearer_centre_or_the_higher_score(boxes):
    windows = [(0, 10, 40, 50), (20, 10, 60, 50)]
    assert boxes.segment_instances(IMAGE, windows)[30, :60].tolist() == [1] * 30 + [2] * 30
    scored = boxes.segment_instances(IMAGE, windows, [0.1, 0.9])
    assert scored[30, 22:38].tolist() == [2] * 16
    assert boxes.segment_instances(IMAGE, windows[:1] * 2).max() == 1


def damaged(mask):
    stream = io.BytesIO()
    Image.fromarray(mask).convert("L").save(stream, "JPEG", quality=80)
    return np.array(Image.open(stream))


VOID = np.where(np.pad(np.ones((42, 22), bool), ((9, 9), (9, 49))) & (IDS == 0), 255, IDS)
ON_WHITE = np.where(IDS[..., None] > 0, IMAGE, 255)


@pytest.mark.parametrize(
    "mask",
    [IDS == 1, (IDS == 1) * 255, damaged(IDS == 1), IDS, IDS * 100, IDS > 0, VOID, ON_WHITE],
)
def test_masks_as_people_save_them(mask):
    (one,), _ = training_objects([(IMAGE, (8, 8, 32, 52))], [mask])
    assert (one.mask == (IDS == 1)).all()


def test_bare_images_and_groups():
    objects, _ = training_objects([IMAGE, 255 - IMAGE, (IMAGE.copy(), WINDOWS[1])], [IDS] * 3)
    assert [one.group for one in objects] == [0, 1, 0]
    assert objects[0].window == (0, 0, 80, 60)
    assert (objects[0].mask == (IDS > 0)).all()


@pytest.mark.parametrize(
    ("mask", "cause"),
    [(IDS[1:], "80×59 but its image is 80×60"), (IDS * 0, "empty"), (IDS == 2, "outside")],
)
def test_bad_masks_are_named(mask, cause):
    with pytest.raises(ValueError, match=rf"inputs\[0\]: .*{cause}"):
        MeanMask().fit(INPUTS[:1], [mask])


@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 0], IMAGE.astype(np.uint16) * 257])
def test_an_overlay_tints_only_the_objects(image):
    before = image.copy()
    plain, tinted = draw_overlay(image, IDS * 0), draw_overlay(image, IDS)
    assert ((plain != tinted).any(axis=2) == (IDS > 0)).all()
    assert (image == before).all()


def test_grabcut_is_the_same_on_any_number_of_threads(data_root):
    inputs = load_dataset("pedestrians", "val", data_root).inputs[:3]
    serial, threaded = (GrabCut(1, n_jobs).predict(inputs) for n_jobs in (1, 2))
    assert all(map(np.array_equal, serial, threaded))


class Green(Segmenter):
    """A user's segmenter: whatever in the window is less green than the training backgrounds."""

    def fit(self, inputs, masks):
        objects, self.input_format_ = training_objects(inputs, masks)
        self.level_ = np.mean([np.median(one.pixels[~one.mask, 1]) for one in objects])
        return self

    def predict_patch(self, pixels, window):
        left, top, right, bottom = map(int, window)
        return Patch(top, left, pixels[top:bottom, left:right, 1] < self.level_)


def test_a_users_segmenter_needs_one_hook():
    with pytest.raises(NotFittedError):
        Green().segment(IMAGE)
    model = clone(Green()).fit(INPUTS, [IDS, IDS])
    assert (model.segment(IMAGE, (5, 5, 40, 55)) == (IDS == 1)).all()
    assert (model.predict(INPUTS)[1] == (IDS == 2)).all()
    assert (model.segment_instances(IMAGE, WINDOWS) == IDS).all()
    assert model.score(INPUTS, [IDS, IDS]) == 1
    with pytest.raises(ValueError, match="must start inside the image"):
        model.segment(IMAGE, (-30, 5, 70, 55))
