"""Every function of an image takes it in the same forms, and refuses the same ones by name."""

import pickle
from functools import cache

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone

import learnseg
from learnseg.grouping import normalized_cuts
from learnseg.inference import smooth_probabilities
from learnseg.metrics import evaluate_areas, evaluate_masks

MASK = np.zeros((24, 32), bool)
MASK[6:18, 8:22] = True
NOISE = np.random.default_rng(0).integers(30, size=(24, 32, 3))
IMAGE = np.uint8(np.where(MASK[..., None], (225, 60, 20), (20, 70, 140)) + NOISE)
IMAGE[:2] = 255
MAP = np.uint8(MASK ^ np.roll(MASK, 1, axis=1)) * 255

ESTIMATORS = {
    **{name: getattr(learnseg, name) for name in ("Sobel", "Canny", "PbLite", "GrabCut")},
    **{name: lambda n=name: learnseg.load(n) for name in ("pb", "gpb", "edges", "occlusions")},
    "NICRF": lambda: learnseg.load("pedestrian"),
    "ObjCut": lambda: learnseg.load("horse"),
}


@cache
def estimator(name):
    return ESTIMATORS[name]().set_params(n_jobs=1)


def apply(model, image):
    if isinstance(model, learnseg.OcclusionDetector):
        return model.detect([image, image])
    if isinstance(model, learnseg.NICRF):
        return model.segment_proba(image, (0, 0, *np.shape(image)[1::-1]))
    return model.segment_proba(image) if hasattr(model, "segment") else model.detect(image)


def from_seeds(image):
    shape = image.size[::-1] if isinstance(image, Image.Image) else image.shape[:2]
    seeds = np.zeros(shape, np.uint8)
    seeds[shape[0] // 2, shape[1] // 2], seeds[-1, -1] = 1, 2
    return learnseg.segment_from_seeds(image, seeds)


def smoothed(image):
    shape = image.size[::-1] if isinstance(image, Image.Image) else image.shape[:2]
    return smooth_probabilities(np.resize(0.2 + 0.6 * MASK, shape), image)


OF_IMAGES = {
    **{name: lambda image, n=name: apply(estimator(n), image) for name in ESTIMATORS},
    "segment_from_seeds": from_seeds,
    "smooth_probabilities": smoothed,
}
OF_MAPS = {
    "segment_regions": lambda found: learnseg.segment_regions(found).ucm2,
    "normalized_cuts": lambda found: normalized_cuts(found, 2),
    "evaluate_boundaries": lambda found: learnseg.evaluate_boundaries([found], [MAP]).ods,
    "evaluate_areas": lambda found: evaluate_areas([found], [MASK]).f1,
    "evaluate_masks": lambda found: evaluate_masks([found], [MASK]).iou,
}


def layouts(array):
    locked = array.copy()
    locked.flags.writeable = False
    return {
        "read-only": locked,
        "Fortran order": np.asfortranarray(array),
        "strided": array.repeat(2, axis=1)[::-1].copy()[::-1, ::2],
        "big-endian 16 bits": (array * np.uint16(257)).astype(">u2"),
        "floats to 1": array / 255,
        "Pillow": Image.fromarray(array),
    }


def image_forms():
    clear = np.dstack([IMAGE, np.full(MASK.shape, 255, np.uint8)])
    clear[:2] = 0
    return {
        **layouts(IMAGE),
        "int64": np.int64(IMAGE),
        "floats to 255": np.float32(IMAGE),
        "12 bits": np.uint16(IMAGE) << 4,
        "RGBA": clear,
        "RGBA in int64": np.int64(clear),
        "Pillow RGBA": Image.fromarray(clear),
    }


@pytest.mark.parametrize("name", OF_IMAGES)
def test_every_form_of_an_image_gives_the_same_result(name):
    expected = np.float32(OF_IMAGES[name](IMAGE))
    for form, image in image_forms().items():
        before = np.array(image)
        np.testing.assert_allclose(OF_IMAGES[name](image), expected, atol=1e-5, err_msg=form)
        assert (np.array(image) == before).all()


@pytest.mark.parametrize("name", OF_IMAGES)
def test_tiny_and_constant_images_give_a_map_of_their_size(name):
    for image in IMAGE[:1, :1], IMAGE[5:6], IMAGE[:, :1, 0], IMAGE[:2, :3], 0 * IMAGE + 9:
        if name == "segment_from_seeds" and min(image.shape[:2]) < 3 and image.size < 20:
            continue  # The two seeds fall on one pixel.
        found = OF_IMAGES[name](image)
        assert found.shape == image.shape[:2]
        assert ((found >= 0) & (found <= 1)).all()


@pytest.mark.parametrize("name", OF_IMAGES)
def test_unusable_images_are_refused_with_the_cause(name):
    for cause, image in {
        "channels-first": np.moveaxis(IMAGE, 2, 0),
        "NaN": np.where(MASK, np.nan, 0.5),
        "one image": np.array([IMAGE] * 2),
    }.items():
        with pytest.raises(ValueError, match=cause):
            OF_IMAGES[name](image)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators_clone_pickle_and_tell_an_image_from_a_list(name):
    model = estimator(name)
    assert repr(clone(model)) == repr(model)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(apply(copy, IMAGE), apply(model, IMAGE))
    with pytest.raises(ValueError, match="one image but got a list"):
        apply(model, [IMAGE, IMAGE])
    for one in IMAGE, IMAGE[..., 0], Image.fromarray(IMAGE):
        with pytest.raises(ValueError, match="must be a list"):
            model.predict(one)


@pytest.mark.parametrize("name", OF_MAPS)
def test_every_form_of_a_map_gives_the_same_result(name):
    expected = OF_MAPS[name](MAP)
    palette = Image.fromarray(np.uint8(MAP == 0))
    palette.putpalette([255] * 3 + [0] * 3)
    forms = {"bool": MAP > 0, "0/1": np.int64(MAP > 0), "RGB": np.dstack([MAP] * 3), "P": palette}
    for form, found in (layouts(MAP) | forms).items():
        np.testing.assert_allclose(OF_MAPS[name](found), expected, atol=1e-6, err_msg=form)
    for cause, found in {"NaN": MAP * np.nan, "0 to 255": np.float32(MAP), "2-D": IMAGE}.items():
        with pytest.raises(ValueError, match=cause):
            OF_MAPS[name](found)


@pytest.mark.parametrize(("found", "cause"), [(MAP[::2, ::2], "resizing"), (MAP.T, "EXIF")])
def test_a_map_of_another_size_is_explained(found, cause):
    with pytest.raises(ValueError, match=cause):
        learnseg.evaluate_boundaries([found], [MAP])
