import numpy as np
import pytest
from sklearn.base import clone

from learnseg import BEL, GPb, load
from learnseg.datasets import load_folders, make_shapes
from learnseg.features import VIEWS
from learnseg.features.views import ChannelCache, View, cached_channels, full_planes
from learnseg.io import FeatureCache, write_image

IMAGES, LABELS = make_shapes(3, 64, random_state=0)
FEW = {"n_trees": 2}


@pytest.fixture
def computed(monkeypatch):
    """Every plane of a built-in view that is computed."""
    log = []

    def counted(function):
        return lambda *arguments: log.append(function) or function(*arguments)

    for view in VIEWS.values():
        monkeypatch.setitem(vars(view), "plane", counted(view.plane))
    return log


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (
            BEL(views=("grey", "spots"), cues=(), booster_params=FEW),
            {"booster_params": {"n_trees": 5}},
        ),
        (
            BEL.fast(sites="all", views=("grey",), booster_params=FEW),
            {"booster_params": {"n_trees": 5}},
        ),
        (BEL.paper(n_features=60), {"booster": "xgboost", "booster_params": FEW}),
    ],
    ids=["candidates", "dense", "paper"],
)
def test_a_warm_cache_spares_every_view_and_changes_no_bit(model, change, computed, tmp_path):
    def outcome(model):
        model.fit(IMAGES, LABELS).save(tmp_path / "model.h5")
        return (tmp_path / "model.h5").read_bytes(), model.detect(IMAGES[0]).tobytes()

    cache = FeatureCache(tmp_path / "cache")
    plain = clone(model).set_params(n_jobs=1)
    cached = clone(plain).set_params(cache=cache, n_jobs=2)
    assert outcome(cached) == outcome(plain)
    assert computed
    computed.clear()
    misses, warm = cache.misses, outcome(clone(cached).set_params(**change))
    assert not computed
    assert cache.misses == misses
    assert warm == outcome(plain.set_params(**change))
    assert load(tmp_path / "model.h5").cache is None


@pytest.mark.parametrize("channels", [1, 3, 5])
@pytest.mark.parametrize("shape", [(1, 1), (21, 30)])
def test_views_come_back_as_computed(shape, channels, tmp_path):
    image = np.random.default_rng(0).integers(256, size=(*shape, channels), dtype=np.uint8)
    cache, expected = FeatureCache(tmp_path), full_planes(ChannelCache(image), tuple(VIEWS), 1)
    for _ in range(2):
        assert np.array_equal(
            full_planes(cached_channels(image, VIEWS, cache, 1), tuple(VIEWS), 1), expected
        )
    assert (cache.hits, cache.misses) == (1, 1)


def test_a_replaced_view_is_computed_afresh(tmp_path, monkeypatch):
    cache, image = FeatureCache(tmp_path), np.zeros((4, 4, 1), np.uint8)
    for level in range(3):
        assert (
            full_planes(cached_channels(image, ["grey"], cache, 1), ["grey"], 1)[0][0, 0] == level
        )
        brighter = View(lambda channels, step=level + 1: channels.luma + step, lambda _: [()])
        monkeypatch.setitem(VIEWS, "grey", brighter)


def test_a_bad_cache_is_refused():
    with pytest.raises(ValueError, match="cache must be"):
        BEL(cache=True).fit(IMAGES, LABELS)


def test_training_errors_name_the_file(tmp_path):
    for name in "first.png", "second.png":
        for folder in "images", "labels":
            write_image(tmp_path / folder / name, np.eye(9, dtype=np.uint8))
    images = load_folders(tmp_path / "images", tmp_path / "labels").images
    with pytest.raises(ValueError, match=r"second\.png: it has shape"):
        BEL(target="lines").fit(images, [np.eye(9), np.eye(8)])


def test_a_function_is_kept_only_under_its_version(tmp_path):
    calls = []

    def red(image):
        calls.append(any(np.array_equal(image, one) for one in IMAGES))
        return image[..., 0]

    def images_computed():
        calls.clear()
        BEL.fast(
            views=["grey", red], n_stages=1, holdout=0, cache=tmp_path, booster_params=FEW
        ).fit(IMAGES, LABELS)
        return sum(calls)

    assert images_computed() == images_computed() > 0
    for red.version in 1, 2:
        assert (images_computed(), images_computed()) == (3, 0)


def test_gpb_keeps_cues_apart_by_their_settings(tmp_path):
    cache, data = FeatureCache(tmp_path), (IMAGES[:1], LABELS[:1])
    for n_vectors in 2, 4, 4:
        weights = GPb(n_vectors=n_vectors, cache=cache).fit(*data).global_weights_
    assert (cache.hits, cache.misses) == (3, 3)
    assert np.array_equal(weights, GPb(n_vectors=4).fit(*data).global_weights_)
