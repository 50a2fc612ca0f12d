from collections import deque
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
from sklearn.base import clone

from learnseg import BEL, load
from learnseg.datasets import load_folders, make_shapes
from learnseg.features import VIEWS
from learnseg.features import views as picture
from learnseg.features.views import ChannelCache, full_planes
from learnseg.io import FeatureCache, write_image

IMAGES, LABELS = make_shapes(3, 64, random_state=0)
FEW = {"n_trees": 2}


class Computed:
    log: ClassVar = deque()  # Not a list, whose contents would enter the views' key.


def counted(function):
    def counting(*arguments):
        Computed.log.append(function)
        return function(*arguments)

    return counting


@pytest.fixture
def computed(monkeypatch):
    """Every plane of a view and every image gradient that is computed."""
    for name, view in VIEWS.items():
        monkeypatch.setitem(VIEWS, name, replace(view, plane=counted(view.plane)))
    monkeypatch.setattr(picture, "derivatives", counted(picture.derivatives))
    Computed.log.clear()
    return Computed.log


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (BEL(views=("grey", "spots"), booster_params=FEW), {"booster_params": {"n_trees": 5}}),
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
        assert model.holdout_score_ is not None
        return (tmp_path / "model.h5").read_bytes(), model.detect(IMAGES[0]).tobytes()

    cache = FeatureCache(tmp_path / "cache")
    plain = clone(model).set_params(holdout=0.3, n_jobs=1)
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
        assert np.array_equal(full_planes(ChannelCache(image, cache), tuple(VIEWS), 1), expected)
    assert (cache.hits, cache.misses) == (1, 1)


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
