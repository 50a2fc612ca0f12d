from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from learnseg import BEL, load
from learnseg.io import read_model
from learnseg.pixels import Saveable, storable


@storable
@dataclass(frozen=True)
class Gains:
    values: np.ndarray
    source: object = None


class Amplifier(Saveable):
    _FITTED = ("gains_",)

    def __init__(self, inner=None, options=None, random_state=0, n_jobs=1, cache=None):
        self.inner, self.options, self.random_state = inner, options, random_state
        self.n_jobs, self.cache = n_jobs, cache

    def fit(self, source=None):
        self.gains_ = Gains(np.arange(3.0), source)
        return self

    def _check_fitted_state(self):
        if len(self.gains_.values) != 3:
            raise ValueError("three gains")


@pytest.fixture
def saved(tmp_path):
    def saved(model):
        model.save(tmp_path / "model.h5")
        return read_model(tmp_path / "model.h5")[1:]

    return saved


def test_parameters_and_state_come_back_without_what_belongs_to_the_machine(saved):
    options = {"sizes": ((1, 2), (3, 4))}
    model = Amplifier(None, options, np.random.RandomState(0), n_jobs=7, cache="here").fit()
    parameters, state = saved(model)
    assert parameters.keys() == {"inner", "options", "random_state"}
    back = Amplifier._restore({**parameters, "cache": "there"}, state)
    assert back.get_params() == Amplifier(None, options, None).get_params()
    assert back.gains_.values.tolist() == [0, 1, 2]


def test_estimators_are_embedded_fitted_or_not(saved):
    edges = load("edges-fast")
    back = Amplifier._restore(*saved(Amplifier(BEL.paper()).fit(Amplifier(edges).fit())))
    assert back.inner.get_params() == BEL.paper().get_params()
    assert not hasattr(back.inner, "classifier_")
    image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    assert np.array_equal(back.gains_.source.inner.detect(image), edges.detect(image))


def test_embedded_state_is_checked_and_unknown_kinds_are_refused(saved):
    parameters, state = saved(Amplifier(Amplifier().fit()).fit())
    parameters["inner"]["state"]["gains_"]["values"] = np.zeros(2)
    with pytest.raises(ValueError, match="three gains"):
        Amplifier._restore(parameters, state)
    parameters["inner"]["part"] = "Mixer"
    with pytest.raises(ValueError, match="unknown kind 'Mixer'"):
        Amplifier._restore(parameters, state)


def test_what_would_not_load_is_not_saved(saved, tmp_path):
    @dataclass(frozen=True)
    class Stranger:
        size: int = 1

    for value in Stranger(), {1: 2}, {"part": "BEL"}:
        with pytest.raises(TypeError, match="model file"):
            saved(Amplifier(value).fit())
    with pytest.raises(NotFittedError):
        saved(Amplifier())
    assert not list(tmp_path.iterdir())


def test_only_frozen_dataclasses_with_new_names_are_storable():
    with pytest.raises(TypeError, match="frozen"):
        storable(dataclass(type("Loose", (), {})))
    with pytest.raises(TypeError, match="already know a Forest"):
        storable(dataclass(frozen=True)(type("Forest", (), {})))
