import pickle

import numpy as np
import pytest
from sklearn.base import clone

import learnseg as ls
from learnseg.datasets import load_dataset, make_shapes
from learnseg.io import FeatureCache
from learnseg.registry import METHODS

NAMES = ["sobel", "canny", "pb-lite", "pb", "gpb"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 3, 3), (40, 33), (30, 41, 3)])
def test_any_size_gives_a_map(name, shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    found = METHODS[name].make().analyze(image)
    for plane in found.boundaries, found.soft:
        assert plane.shape == shape[:2] and plane.dtype == np.float32
        assert 0 <= plane.min() <= plane.max() <= 1


@pytest.mark.parametrize("name", NAMES)
def test_a_flat_image_has_no_boundaries(name):
    assert METHODS[name].make().detect(np.full((40, 50, 3), 0.4)).max() < 0.005


@pytest.mark.parametrize("name", NAMES)
def test_threads_and_pickling_change_nothing(name):
    (image,), _ = make_shapes(1, 110, 0)
    model = METHODS[name].make().set_params(n_jobs=1)
    other = pickle.loads(pickle.dumps(model)).set_params(n_jobs=2)
    np.testing.assert_array_equal(model.detect(image), other.detect(image))
    assert clone(model).get_params() == model.get_params()


@pytest.mark.parametrize(
    "model",
    [ls.PbLite(), ls.PbLite(soft_bins=True, n_textons=None, integral_images=True), "pb", "gpb"],
    ids=str,
)
def test_the_border_of_two_textures_beats_their_stripes(model):
    y, x = np.mgrid[:80, :120]
    image = np.where(x < 60, x // 2 % 2, y // 2 % 2) * 0.5 + 0.25
    found = (ls.load(model) if isinstance(model, str) else model).detect(image, thin=False)
    assert abs(found[40].argmax() - 60) <= 3


def test_soft_bins_quieten_smooth_shading():
    ramp = np.tile(np.linspace(0.2, 0.6, 200), (50, 1))
    hard, soft = (PB.detect(ramp, thin=False) for PB in (lite(False), lite(True)))
    assert soft[:, 30:-30].max() < hard[:, 30:-30].max() / 3


def lite(soft_bins):
    return ls.PbLite(n_textons=1, soft_bins=soft_bins)


@pytest.mark.parametrize("kind", [ls.MultiscalePb, ls.GPb])
def test_weights_follow_the_labels_and_survive_saving(kind, tmp_path):
    rng = np.random.default_rng(0)
    images, labels = [], []
    for column in 30, 38, 46:
        image = np.full((70, 76, 3), (170, 110, 110), float) + rng.normal(0, 2, (70, 76, 3))
        image[:, column:] += (-70, 36, 0)  # Of equal brightness.
        image[column:] += 60
        images.append(image.astype(np.uint8))
        labels.append(np.repeat([np.arange(76) == column], 70, axis=0))
    cache = FeatureCache(tmp_path / "cache")
    model = kind(cache=cache).fit(images, labels)
    found = model.detect(images[1], thin=False)
    assert found[15, 36:41].max() > 2 * found[36:41, 12].max()
    misses = cache.misses
    np.testing.assert_array_equal(clone(model).fit(images, labels).weights_, model.weights_)
    assert cache.misses == misses
    model.save(tmp_path / "model.h5")
    np.testing.assert_array_equal(ls.load(tmp_path / "model.h5").detect(images[1], False), found)


def test_areas_are_refused():
    with pytest.raises(ValueError, match="outline"):
        ls.MultiscalePb(target="areas").fit([np.eye(30)], [np.tri(30) > 0])


def test_the_baselines_rank_as_published(data_root):
    val = load_dataset("bsds500", "val").subset(range(0, 100, 20))
    scores = [METHODS[n].make().score(val.images, val.labels) for n in ("sobel", "pb-lite", "pb")]
    assert scores == sorted(scores)
