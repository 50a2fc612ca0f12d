import pickle
import subprocess
import sys

import numpy as np
import pytest
from skimage import data
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import learnseg as ls
from learnseg.datasets import load_dataset, make_shapes
from learnseg.io import read_model, write_model

IMAGES, LABELS = make_shapes(8, 96, random_state=0)
TRAIN, TEST = (IMAGES[:5], LABELS[:5]), (IMAGES[5:], LABELS[5:])
SMALL_TREE = {"n_stumps": 20, "max_nodes": 3, "node_samples": 3000, "max_features": 300}


def small_paper(**overrides):
    return ls.BEL.paper(**{"n_features": 3000, "booster_params": SMALL_TREE, **overrides})


def small_default(**overrides):
    few = {"n_trees": 40, "learning_rate": 0.3, "batch_samples": 3000, "feature_budget": None}
    return ls.BEL(**{"booster_params": few, **overrides})


@pytest.fixture(scope="module", params=[small_paper, small_default])
def model(request):
    return request.param().fit(*TRAIN)


def test_it_learns_outlines(model):
    assert ls.evaluate_boundaries(model.predict(TEST[0]), TEST[1], tolerance=0.015).ods > 0.85


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 2, 3), (37, 53, 3)])
def test_any_size_in_and_the_same_size_out(model, shape):
    for image in np.random.default_rng(0).random(shape), np.zeros(shape, np.uint8):
        found = model.detect(image)
        assert (found.shape, found.dtype) == (shape[:2], np.float32)
        assert 0 <= found.min() <= found.max() <= 1


def test_thinning_keeps_the_crest(model):
    thin, soft = model.detect(IMAGES[5]), model.detect(IMAGES[5], thin=False)
    assert (thin <= soft + 1e-6).all()
    assert 0 < (thin > 0.3).sum() < 0.7 * (soft > 0.3).sum()


def test_saving_and_pickling_keep_the_bits(model, tmp_path):
    model.save(tmp_path / "model.h5")
    for copy in ls.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model)):
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(copy.detect(IMAGES[5]), model.detect(IMAGES[5]))


def test_one_thread_gives_the_same_bits(model):
    again = clone(model).set_params(n_jobs=1).fit(*TRAIN)
    np.testing.assert_array_equal(again.detect(IMAGES[5]), model.detect(IMAGES[5]))
    np.testing.assert_array_equal(model.predict(TEST[0])[0], model.detect(IMAGES[5]))


def test_ignored_pixels_teach_nothing(model):
    ignore = np.zeros((96, 96), bool)
    ignore[:, 60:] = True
    spoilt = [label.copy() for label in TRAIN[1]]
    for label in spoilt:
        label[::4, 72:] = True
    clean, dirty = (clone(model).fit(TRAIN[0], one, [ignore] * 5) for one in (TRAIN[1], spoilt))
    np.testing.assert_array_equal(clean.detect(IMAGES[5]), dirty.detect(IMAGES[5]))


def test_every_stored_index_is_checked(model, tmp_path):
    model.save(tmp_path / "model.h5")
    kind, parameters, state = read_model(tmp_path / "model.h5")

    def integer_arrays(node):
        if isinstance(node, dict | list):
            for item in node.values() if isinstance(node, dict) else node:
                yield from integer_arrays(item)
        elif isinstance(node, np.ndarray) and node.dtype.kind == "i":
            yield node

    arrays = list(integer_arrays(state | {"seen_": None}))  # Images' sizes are no indices.
    assert len(arrays) >= 3
    for array in arrays:
        kept = array.flat[0]
        for wild in (-128,) if array.itemsize == 1 else (-30_000, 30_000):
            array.flat[0] = wild
            write_model(tmp_path / "bad.h5", kind, parameters, state)
            with pytest.raises(ValueError, match=r"bad\.h5.*inconsistent"):
                ls.load(tmp_path / "bad.h5")
        array.flat[0] = kept


@pytest.mark.parametrize(
    "model",
    [
        small_default(features="upright", n_stages=3, scales=(0.7, 1)),
        small_paper(features="light", n_features=None, sites="candidates", tolerance=2, n_stages=2),
        small_paper(booster="cascade", booster_params={"n_stumps": 10, "max_features": 200}),
    ],
)
def test_features_sites_and_boosters_combine_freely(model):
    maps = model.fit(*TRAIN).predict(TEST[0])
    assert ls.evaluate_boundaries(maps, TEST[1], tolerance=0.015).ods > 0.75


def test_tiles_leave_no_seam():
    photograph = np.hstack([data.coffee(), data.coffee()[:, ::-1]])
    for name, tolerance in ("edges-paper", 1e-4), ("edges-fast", 0.01):
        model = ls.load(name).set_params(working_size=None)
        # The tiles meet at column 592, which the cut-out holds in one piece.
        tiled = model.detect(photograph, thin=False)[:, 560:630]
        whole = model.detect(photograph[:, 96:1100], thin=False)[:, 464:534]
        assert np.abs(tiled - whole).mean() < tolerance
        steps = np.abs(np.diff(tiled - whole, axis=1)).mean(axis=0)
        assert steps[31] <= 2 * np.median(steps) + 1e-6


def test_detection_does_not_import_xgboost():
    program = "import sys, numpy, learnseg; learnseg.load('edges').detect(numpy.eye(30))"
    program += "; sys.exit('xgboost' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_grid_search():
    search = GridSearchCV(small_paper(), {"patch_size": [10, 20]}, cv=2, refit=False).fit(*TRAIN)
    assert (search.cv_results_["mean_test_score"] > 0.4).all()


def test_mistakes_are_named():
    with pytest.raises(NotFittedError):
        ls.BEL().detect(IMAGES[0])
    with pytest.raises(ValueError, match="5 images but 3 labels"):
        ls.BEL().fit(TRAIN[0], TEST[1])
    with pytest.raises(ValueError, match=r"image 2.*shape"):
        ls.BEL().fit(IMAGES[:2], [LABELS[0], LABELS[1][1:]])
    with pytest.raises(ValueError, match="wrap it"):
        ls.BEL().fit(IMAGES[0], LABELS[0])
    with pytest.raises(FileNotFoundError, match="edges-paper"):
        ls.load("edgs")


@pytest.mark.parametrize(
    ("name", "least"), [("edges-paper", 0.64), ("edges-fast", 0.67), ("edges", 0.69)]
)
def test_shipped_models_on_real_photographs(data_root, name, least):
    val = load_dataset("bsds500", "val", data_root)
    assert ls.load(name).score(val.images[:20], val.labels[:20], allow_seen=True) > least
