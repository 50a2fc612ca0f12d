import inspect
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError

import learnseg
from learnseg import BEL, MultiscalePb, load
from learnseg.io import read_model, write_model
from learnseg.persistence import Saveable, storable

IMAGE = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)


@storable
@dataclass(frozen=True)
class Gains:
    values: np.ndarray
    source: object = None

    @classmethod
    def migrate(cls, fields):
        return {"values": fields["factors"]} if "factors" in fields else fields


class Amplifier(Saveable):
    stored_name = "Amplifier"
    fitted_attributes = ("gains_",)

    def __init__(self, inner=None, options=None, random_state=0, n_jobs=1, cache=None):
        self.inner, self.options, self.random_state = inner, options, random_state
        self.n_jobs, self.cache = n_jobs, cache

    def fit(self, source=None):
        self.gains_ = Gains(np.arange(3.0), source)
        return self

    def check_fitted_state(self):
        if len(self.gains_.values) != 3:
            raise ValueError("three gains")


class Mixer(Amplifier):
    stored_name = "Mixer"
    stored_version = 2

    @classmethod
    def migrate(cls, parameters, state, version):
        del parameters["volume"]
        return parameters, state and {"gains_": Gains(state["factors_"])}


class FaintPb(MultiscalePb):
    def detect(self, image, thin=True):
        return self.share_ * super().detect(image, thin)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.h5"


def reloaded(model, file, **supplied):
    model.save(file)
    return load(file, **supplied)


def test_parameters_and_state_come_back_without_what_belongs_to_the_machine(file):
    options = {"sizes": ((1, 2), (3, 4)), "odd keys": {1: 2, "part": "BEL", "$array": 0}}
    Amplifier(None, options, np.random.RandomState(0), n_jobs=7, cache="here").fit().save(file)
    kind, parameters, state = read_model(file)
    assert parameters.keys() == {"inner", "options", "random_state"}
    write_model(file, kind, {**parameters, "cache": "there"}, {**state, "fit": 0, "__dict__": {}})
    back = load(file)
    assert vars(back).keys() == {*back.get_params(), "gains_"}
    assert back.get_params() == Amplifier(None, options, None).get_params()
    assert back.gains_.values.tolist() == [0, 1, 2]


def test_estimators_are_embedded_fitted_or_not(file):
    edges = load("edges-fast")
    back = reloaded(Amplifier(BEL.paper()).fit(Amplifier(edges).fit()), file)
    assert back.inner.get_params() == BEL.paper().get_params()
    assert not hasattr(back.inner, "classifier_")
    assert np.array_equal(back.gains_.source.inner.detect(IMAGE), edges.detect(IMAGE))


def test_embedded_state_is_checked_and_unknown_kinds_are_refused(file):
    Amplifier(Amplifier().fit()).fit().save(file)
    kind, parameters, state = read_model(file)
    parameters["inner"]["state"]["gains_"]["values"] = np.zeros(2)
    write_model(file, kind, parameters, state)
    with pytest.raises(ValueError, match="three gains"):
        load(file)
    parameters["inner"]["part"] = "this.Zen"
    write_model(file, kind, parameters, state)
    with pytest.raises(ValueError, match=r"unknown kind 'this\.Zen'"):
        load(file)
    assert "this" not in sys.modules


def test_a_subclass_loads_as_itself_or_not_at_all(file):
    model = FaintPb()
    vars(model).update(vars(load("pb")), share_=0.5)
    back = reloaded(model, file)
    assert type(back) is FaintPb
    assert np.array_equal(back.detect(IMAGE), load("pb").detect(IMAGE) / 2)

    write_model(file, "notebook.FaintPb", *read_model(file)[1:])
    with pytest.raises(ValueError, match=r"notebook\.FaintPb.*classes="):
        load(file)
    assert type(load(file, classes=[FaintPb])) is FaintPb
    with pytest.raises(ValueError, match="holds no MultiscalePb"):
        load(file, classes=[MultiscalePb])


def test_a_subclass_with_its_parents_name_does_not_replace_it(file):
    namesake = type("MultiscalePb", (MultiscalePb,), {"__module__": __name__})()
    vars(namesake).update(vars(load("pb")))
    assert type(reloaded(namesake, file)) is type(namesake)
    assert type(load("pb")) is MultiscalePb
    with pytest.raises(TypeError, match="already know a BEL"):
        type("Mine", (BEL,), {"stored_name": "BEL"})


def test_our_estimators_are_stored_under_their_public_names():
    public = [
        getattr(home, name) for home in (learnseg, learnseg.boosting) for name in home.__all__
    ]
    ours = [one for one in public if isinstance(one, type) and issubclass(one, Saveable)]
    names = {one.__name__: one.stored_name for one in ours if not inspect.isabstract(one)}
    assert len(names) >= 11 and list(names) == list(names.values())


def test_a_new_program_finds_our_classes():
    program = "import learnseg; print(type(learnseg.load('occlusions')).__name__)"
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"OcclusionDetector"


def test_older_files_are_migrated_and_newer_ones_refused(file):
    unfitted = {"part": "Mixer", "parameters": {"volume": 1}, "state": None}
    write_model(file, "Mixer", {"volume": 11, "inner": unfitted}, {"factors_": np.ones(3)})
    for model in load(file), reloaded(load(file), file):
        assert model.gains_.values.tolist() == [1, 1, 1] and type(model.inner) is Mixer
    write_model(file, "Amplifier", *read_model(file)[1:])
    with pytest.raises(ValueError, match="newer"):
        load(file)
    write_model(file, "Amplifier", {}, {"gains_": {"part": "Gains", "factors": np.ones(3)}})
    assert load(file).gains_.values.tolist() == [1, 1, 1]


def test_functions_are_handed_back_to_embedded_estimators_too(file):
    Amplifier(options=("grey", abs, max)).fit(Amplifier(inner=min).fit()).save(file)
    back = load(file, options=[abs, max], inner=min)
    assert back.options == ("grey", abs, max) and back.gains_.source.inner is min
    for fault, supplied in {
        r"load\(path, inner=": {"options": [abs, max]},
        "held 2 function": {"options": [abs], "inner": min},
        "without a function for views": {"options": [abs, max], "inner": min, "views": [abs]},
    }.items():
        with pytest.raises(ValueError, match=fault):
            load(file, **supplied)


def test_a_device_needs_a_backbone():
    with pytest.raises(ValueError, match="without a backbone"):
        load("pb", device="cuda")


def test_a_parameter_with_a_function_deep_inside_is_passed_whole(file):
    Amplifier(options={"loss": abs}).fit().save(file)
    assert load(file, options={"loss": abs}).options == {"loss": abs}
    with pytest.raises(ValueError, match="options held a function"):
        load(file)


def test_what_would_not_load_is_not_saved(file):
    @dataclass(frozen=True)
    class Stranger(Gains):
        size: int = 1

    for value in Stranger(np.ones(3)), RandomForestClassifier(), {1, 2}:
        with pytest.raises(TypeError, match=f"cannot hold a {type(value).__name__}"):
            Amplifier(value).fit().save(file)
    model = Amplifier().fit()
    model.networks_ = {"first": lambda image: image}
    with pytest.raises(TypeError, match="networks_"):
        model.save(file)
    with pytest.raises(NotFittedError):
        Amplifier().save(file)
    assert not list(file.parent.iterdir())


def test_only_frozen_dataclasses_with_new_names_are_storable():
    with pytest.raises(TypeError, match="frozen"):
        storable(dataclass(type("Loose", (), {})))
    with pytest.raises(TypeError, match="already know a Forest"):
        storable(dataclass(frozen=True)(type("Forest", (), {})))
