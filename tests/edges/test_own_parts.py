"""A user's own views, boosters and detectors; and parameters that cannot apply."""

import pickle
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import ndimage
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted

import learnseg as ls
from learnseg.boosting import ProbabilisticBoostingTree
from learnseg.datasets import make_shapes
from learnseg.edges import Detector
from learnseg.pixels.custom_views import CustomView, name_views

SHAPES = make_shapes(3, 64, random_state=0)
FEW = {"n_trees": 20, "learning_rate": 0.4, "batch_samples": 2000}


def hidden(seed, shape=(48, 48)):
    """Noise whose lowest bit draws blobs, and their mask."""
    rng = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(rng.normal(size=shape), 5) > 0
    return 2 * rng.integers(128, size=shape, dtype=np.uint8) + mask, mask


IMAGES, MASKS = map(list, zip(*map(hidden, range(3)), strict=True))


def parity(image):
    return 1e6 + 1e-3 * (image % 2)


def small(**parameters):
    usual = {"features": "light", "n_stages": 1, "holdout": 0, "n_jobs": 1}
    settings = {} if "booster" in parameters else {"booster_params": FEW}
    return ls.BEL(**usual | settings | parameters)


@pytest.fixture(scope="module")
def model():
    return small(views=("grey", parity), target="areas").fit(IMAGES, MASKS)


def test_a_view_shows_what_the_built_in_ones_cannot(model):
    image, mask = hidden(9, (40, 1200))  # Two tiles.
    assert np.mean((model.detect(image) > 0.5) == mask) > 0.99
    assert list(model.view_importances_) == ["parity", "grey"]
    assert model.view_importances_["parity"] > 0.9
    assert sum(model.view_importances_.values()) == pytest.approx(1)


@pytest.mark.parametrize("features", ["light", "upright"])
def test_a_view_alone_is_zoomed_with_its_image(features):
    def both(image):
        assert image.shape == (48, 48)
        return np.dstack([image % 2 == 0, image > 100])

    bel = small(views=[both], features=features, target="outline", sites="candidates", scales=[1.2])
    image, mask = hidden(9)
    found = bel.fit(IMAGES, MASKS).detect(image, thin=False)
    outline = mask ^ ndimage.binary_erosion(mask, border_value=1)
    assert found[outline].mean() > 5 * found[~ndimage.binary_dilation(outline, iterations=4)].mean()


def test_a_saved_model_takes_back_only_the_same_function(model, tmp_path):
    path = tmp_path / "own.h5"
    model.save(path)
    rewritten = ls.load(path, views=[lambda image: 1e6 + (image & 1) / 1000])
    np.testing.assert_array_equal(rewritten.detect(IMAGES[0]), model.detect(IMAGES[0]))
    assert rewritten.view_importances_ == model.view_importances_
    rewritten.save(path)
    with pytest.raises(ValueError, match=r"views=\[parity\]"):
        ls.load(path)

    def impostor(image):
        return 1e6 + 1e-3 * (image % 3)

    impostor.__name__ = "parity"
    with pytest.raises(ValueError, match="'parity' is not the one"):
        ls.load(path, views=[impostor])
    with pytest.raises(ValueError, match="without a function for views"):
        ls.load("edges-fast", views=[parity])


def test_functions_of_one_name_are_numbered():
    blurs = [partial(ndimage.gaussian_filter, sigma=sigma) for sigma in (1, 2)]
    assert list(name_views(["parity", parity, *blurs])) == [
        "parity-2",
        "gaussian_filter",
        "gaussian_filter-2",
    ]


@pytest.mark.parametrize(
    "function",
    [lambda x: np.exp(x / 8.0), lambda x: np.where(x == 255, 1e30, x), lambda x: x - np.int64(99)],
)
def test_quantisation_keeps_the_order_and_most_levels(function):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (8, 1))[..., None]
    view = CustomView.fit("f", function, [ramp], None)
    levels = view.planes(function, ramp, None)[0, :, 0].astype(int)
    assert (np.diff(levels) >= 0).all() and len(set(levels)) > 100
    np.testing.assert_array_equal(view.planes(function, ramp[:, :50], None)[0, :, 0], levels[:50])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image: image[1:], r"must return shape \(48, 48\)"),
        (lambda image: np.array([image] * 2), r"not \(2, 48, 48\)"),
        (lambda image: None, "real numbers"),
        (lambda image: np.where(image > 9, 1, np.nan), "NaN"),
        (3, "a name, or a function"),
    ],
)
def test_a_bad_view_is_named(function, message):
    with pytest.raises(ValueError, match=message):
        small(views=["grey", function], target="areas").fit(IMAGES, MASKS)


def test_our_booster_as_an_instance_is_used_and_saved(tmp_path):
    booster = ProbabilisticBoostingTree(3, max_nodes=1, max_features=100)
    bel = small(booster=booster, views=["grey", "slopes"]).fit(*SHAPES)
    assert len(bel.classifier_.stages[0].model.features) == 3 and not hasattr(booster, "models_")
    bel.save(tmp_path / "own.h5")
    loaded = ls.load(tmp_path / "own.h5")
    assert loaded.booster.get_params() == booster.get_params()
    np.testing.assert_array_equal(loaded.detect(SHAPES[0][0]), bel.detect(SHAPES[0][0]))


@pytest.mark.parametrize(
    "booster",
    [
        DecisionTreeClassifier(max_depth=8, max_features=0.3),
        make_pipeline(StandardScaler(), RidgeClassifier()),
    ],
)
def test_scikit_learns_classifiers_learn_and_pickle_but_do_not_save(booster, tmp_path):
    bel = small(booster=booster, views=("grey", parity), target="areas").fit(IMAGES, MASKS)
    image, mask = hidden(9)
    found = bel.detect(image)
    assert np.mean((found > 0.5) == mask) > 0.95 and bel.view_importances_["parity"] > 0.8
    path = tmp_path / "own.h5"
    path.write_text("earlier")
    with pytest.raises(TypeError, match=f"{type(booster).__name__}.*pickle"):
        bel.save(path)
    assert path.read_text() == "earlier"
    for again in pickle.loads(pickle.dumps(bel)), clone(bel).fit(IMAGES, MASKS):
        np.testing.assert_array_equal(again.detect(image), found)


@pytest.mark.parametrize("name", ["edges-fast", "edges-paper"])
def test_shipped_models_show_what_they_use(name):
    bel, ax = ls.load(name), Figure().subplots()
    assert set(bel.view_importances_) == set(bel.views)
    assert sum(bel.view_importances_.values()) == pytest.approx(1)
    assert bel.plot_features(5, ax=ax) is ax
    assert len(ax.texts) == 5 and {t.get_text().split()[0] for t in ax.texts} <= set(bel.views)


@pytest.mark.parametrize(
    ("bel", "name"),
    [
        (ls.BEL(n_features=500), "n_features"),
        (ls.BEL(patch_size=20), "patch_size"),
        (ls.BEL.paper(booster="xgboost", n_features=5000), "n_features"),
        (ls.BEL.paper(closure=0.5), "closure"),
        (ls.BEL.paper(augment=3), "augment"),
        (ls.BEL.paper(tolerance=3), "tolerance"),
        (ls.BEL(n_stages=1, cues=["colours"]), "cues"),
        (ls.BEL(n_stages=1, settled=0.2), "settled"),
        (ls.BEL(views=[parity], cache="features"), "cache"),
        (ls.BEL(device="cuda"), "device"),
        (ls.BEL(booster=RidgeClassifier(), booster_params={"alpha": 2}), "booster_params"),
    ],
)
def test_a_parameter_that_cannot_apply_is_refused(bel, name):
    with pytest.raises(ValueError, match=f"{name}.* does not apply"):
        bel.fit(*SHAPES)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("edges-fast", {"n_stages": 3}),
        ("edges-paper", {"closure": 0.5}),
        ("pb", {"target": "outline"}),
    ],
)
def test_a_change_after_fit_is_never_ignored(name, change, tmp_path):
    detector, image = ls.load(name), SHAPES[0][0]
    before, found = detector.get_params(), detector.detect(image)
    detector.set_params(**change)
    for call in partial(detector.detect, image), partial(detector.save, tmp_path / "changed.h5"):
        with pytest.raises(ValueError, match="changed after fit"):
            call()
    np.testing.assert_array_equal(detector.set_params(**before).detect(image), found)


def test_a_detector_needs_only_a_soft_map():
    class Ridges(Detector):
        def soft_map(self, image, n_jobs):
            return ndimage.gaussian_filter(image, 1)

    class Learner(Ridges):
        def fit(self, images, labels):
            self.target_ = "lines"
            return self

    lines = [one.astype(float) for one in SHAPES[1]]
    check_is_fitted(Ridges())
    with pytest.raises(NotFittedError):
        check_is_fitted(Learner())
    assert Learner().fit(lines, SHAPES[1]).score(lines, SHAPES[1]) > 0.7
    with pytest.raises(ValueError, match="from 0 to 1"):
        Ridges().detect(255 * lines[0])
