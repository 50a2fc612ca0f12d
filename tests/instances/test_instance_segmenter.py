import numpy as np
import pytest
from scipy import ndimage
from sklearn.base import clone

import learnseg as ls
from learnseg.datasets import make_cells
from learnseg.labels.objects import read_objects
from learnseg.metrics import evaluate_instances

IMAGES, IDS = make_cells(4, 112, random_state=0)


def quick(**parameters):
    return ls.InstanceSegmenter(**{"effort": 0.03, "n_jobs": 1, **parameters})


@pytest.fixture(scope="module")
def model():
    return quick().fit(IMAGES[:2], IDS[:2])


def test_touching_nuclei_are_told_apart(model):
    found = model.predict(IMAGES[2:])
    clumps = evaluate_instances([ids > 0 for ids in IDS[2:]], IDS[2:]).f1
    assert model.score(IMAGES[2:], IDS[2:]) == evaluate_instances(found, IDS[2:]).f1
    assert model.score(IMAGES[2:], IDS[2:]) > max(0.85, clumps + 0.1)
    for ids in found:
        assert ids.dtype == np.int32
        assert all(ndimage.label(ids == k)[1] == 1 for k in range(1, ids.max() + 1))


def test_membranes_give_closed_cells_that_fill_the_image():
    images, membranes = make_cells(3, 128, tissue=True, random_state=0)
    model = quick().fit(images[:2], membranes[:2])
    cells = model.segment(images[2])
    assert (model.target_, cells.min()) == ("membranes", 1)
    assert evaluate_instances([cells], membranes[2:]).rand_f > 0.9


def test_a_saved_model_and_more_threads_give_the_same_objects(model, tmp_path):
    model.save(tmp_path / "cells.h5")
    threaded = clone(model).set_params(n_jobs=2).fit(IMAGES[:2], IDS[:2])
    for other in ls.load(tmp_path / "cells.h5"), threaded:
        np.testing.assert_array_equal(other.segment(IMAGES[3]), model.segment(IMAGES[3]))
    with pytest.raises(ValueError, match="effort was changed"):
        threaded.set_params(effort=1).segment(IMAGES[3])


def test_a_part_of_one_image_is_enough():
    (image,), (ids,) = make_cells(1, 160, random_state=1)
    partly = np.where(np.arange(160) < 110, ids, 999)
    assert quick(unlabelled=999).fit([image], [partly]).score(IMAGES, IDS) > 0.8


@pytest.mark.parametrize("name", ["views", "backbone"])
def test_one_object_is_learned_and_saved_with_a_function_of_ones_own(name, tmp_path):
    def negative(image):
        return 255 - image

    own = {"views": [negative], "backbone": lambda image: image[::4, ::4] / 255}[name]
    mask = np.pad(np.ones((20, 20), bool), 14)
    image = np.uint8(60 + 100 * mask + np.random.default_rng(0).normal(0, 5, mask.shape))
    quick(**{name: own}).fit([image], [mask]).save(tmp_path / "one.h5")
    found = ls.load(tmp_path / "one.h5", **{name: own}).segment(image[::-1])
    assert evaluate_instances([found], [mask]).f1 == 1


@pytest.mark.parametrize("shape", [(1, 1), (2, 70), (64, 64)])
def test_a_blank_image_of_any_size_has_no_objects(model, shape):
    np.testing.assert_array_equal(model.segment(np.full(shape, 20, np.uint8)), np.zeros(shape))


def test_flat_padding_holds_no_objects(model):
    found = model.segment(np.pad(IMAGES[2], ((0, 0), (0, 200))))
    assert found.max() > 5 and not found[:, -140:].any()


def test_pixels_without_data_are_in_no_object(model):
    image = IMAGES[2].astype(np.float32)
    image[:, :40] = np.nan
    found = model.segment(image)
    assert not found[:, :40].any() and found.max() > 5


def test_a_dask_array_gives_the_same_objects_lazily(model):
    dask_array = pytest.importorskip("dask.array")
    image = np.tile(IMAGES[2][:64], (1, 16))
    lazy = model.segment(dask_array.from_array(image, 500))
    assert evaluate_instances([lazy.compute()], [model.segment(image)]).average_precision == 1


@pytest.mark.parametrize(
    ("labels", "parameters", "message"),
    [
        ([0 * IDS[0]], {}, "no object"),
        ([IDS[0][:50]], {}, "112×112 pixels, but its label has 112×50"),
        (IDS[:2], {}, "1 images but 2 labels"),
        (IDS[:1], {"target": "lines"}, "target must be"),
        (IDS[:1], {"device": "cuda"}, "no backbone"),
    ],
)
def test_bad_labels_and_parameters_are_refused(labels, parameters, message):
    with pytest.raises(ValueError, match=message):
        quick(**parameters).fit(IMAGES[:1], labels)


@pytest.mark.parametrize("as_mask", [False, True])
def test_a_wide_unlabelled_part_does_not_make_the_background_a_membrane(as_mask):
    ids = np.zeros((120, 300), np.int32)
    for number, (y, x) in enumerate(np.ndindex(4, 2), 1):
        ids[8 + 30 * y : 22 + 30 * y, 8 + 30 * x : 22 + 30 * x] = 1 if as_mask else number
    ids[:, 60:] = 999
    assert read_objects([ids], unlabelled=999)[1] == "objects"
