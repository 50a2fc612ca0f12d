from pathlib import Path

import numpy as np
import pytest

import learnseg
from learnseg import registry
from learnseg.cli import main
from learnseg.cli.training import TRAINERS
from learnseg.datasets import Dataset, make_shapes
from learnseg.io import write_image
from learnseg.registry import KINDS, METHODS, kind_of, list_methods, load, register_method


@pytest.fixture(autouse=True)
def registrations_undone():
    before = dict(METHODS)
    yield
    METHODS.clear()
    METHODS.update(before)


def test_the_shipped_files_are_those_that_are_registered():
    files = Path(registry.__file__).with_name("shipped").glob("*.h5")
    assert {file.stem for file in files} == {m.name for m in METHODS.values() if m.shipped}


def test_each_method_makes_an_estimator_of_its_kind():
    assert TRAINERS.keys() == KINDS.keys()
    for name in list_methods(trainable=True):
        assert kind_of(METHODS[name].make_untrained()) == METHODS[name].kind
    for name in "canny", "grabcut", "edges-fast", "occlusions":
        assert kind_of(load(name)) == METHODS[name].kind


def test_one_name_is_fitted_in_a_comparison_and_untrained_in_training():
    assert METHODS["pb"].make().__sklearn_is_fitted__()
    assert not METHODS["pb"].make_untrained().__sklearn_is_fitted__()


def test_a_registered_method_is_loaded_compared_and_trained(tmp_path, monkeypatch):
    register_method("coarse", "boundaries", "Canny at scale 4", fitted=lambda: learnseg.Canny(4))
    register_method("mean", "objects", "The mean mask", untrained="learnseg:MeanMask")
    images, labels = make_shapes(2, 48, random_state=0)
    shapes = Dataset("shapes", ["a", "b"], images, labels, "lines")
    named, given = learnseg.compare_methods(["coarse", learnseg.Canny(4)], shapes).runs
    assert (named.name, named.scores) == ("coarse", given.scores)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cv2.setNumThreads", lambda count: None)
    write_image("images/a.png", images[0])
    write_image("masks/a.png", np.pad(np.ones((24, 24), bool), 12))
    line = "train mean --images images --labels masks --whole-image -o mean.h5"
    assert main(line.split()) == 0
    assert isinstance(load("mean.h5"), learnseg.MeanMask)


@pytest.mark.parametrize(
    ("name", "kind", "fitted", "message"),
    [
        ("edges", "boundaries", dict, "built-in"),
        ("a/b.h5", "boundaries", dict, "letters, digits"),
        ("mine", "lines", dict, "unknown kind"),
        ("mine", "boundaries", None, "give `untrained` or `fitted`"),
        ("mine", "boundaries", 3, "give `untrained` or `fitted`"),
    ],
)
def test_a_bad_registration_is_refused(name, kind, fitted, message):
    with pytest.raises((TypeError, ValueError), match=message):
        register_method(name, kind, "Mine", fitted=fitted)


def test_two_different_targets_are_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("cv2.setNumThreads", lambda count: None)
    line = "train bel --images a --labels b --target lines --set target=areas -o"
    assert main([*line.split(), str(tmp_path / "m.h5")]) == 2
    assert "already set to areas" in capsys.readouterr().err
