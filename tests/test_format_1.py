"""Files of format 1 must always open, and give what they gave. Never write these fixtures anew.

Release 0.1.0 trained the models on generated data; see fixtures/freeze.py. Those called "ignored"
or "switched" have parameters that it accepted and did not use. Only the outputs of a shipped model
may be replaced, when that model is trained again. Those called "released" are 0.1.0's shipped ones.

What 0.1.0 gave for boosting trees and cascades was wrong, as its probabilities sank toward the
prior. They must give those outputs under its rule, and otherwise what the right rule gives.
"""

import os
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pytest

import learnseg
from learnseg.boosting import StumpTree
from learnseg.compare import Run

FIXTURES = Path(__file__).parent / "fixtures"
MODELS = sorted(file.stem for file in FIXTURES.glob("*.h5"))
SHIPPED = sorted(file.stem.removeprefix("shipped-") for file in FIXTURES.glob("shipped-*.npz"))
# These share outputs.npz, which also holds their image.
WITH_ONE_IMAGE = ("bel", "bel-paper", "nicrf-paper", "mean-mask")
WITH_A_WINDOW = [f"shipped-{name}" for name in ("object", "object-deep", "pedestrian", "car")]
WITH_WRONG_OUTPUT = ("bel-paper", "bel-cascade", "released-edges-paper")


def colours(image):
    small = cv2.resize(image, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
    return [small / 255, np.cos(small[::2, ::2, :2] / 40)]


def frozen(name):
    """Return an input, its window and the output."""
    if name in WITH_ONE_IMAGE:
        with np.load(FIXTURES / "outputs.npz") as stored:
            return stored["image"], (20, 14, 45, 51), stored[name] / 255
    with np.load(FIXTURES / "inputs.npz") as inputs, np.load(FIXTURES / f"{name}.npz") as outputs:
        (key,) = outputs
        whole = (0, 0, *inputs[key].shape[1::-1]) if name in WITH_A_WINDOW else None
        return inputs[key], whole, outputs[key] / 255


def wrong_descent(tree, source, samples, node=0):
    """At every level, the child that a sample does not enter has a say with its prior."""
    if not (left := tree.children[node]):
        return tree.priors[node]
    q = tree.node_probability(node, source, samples)
    low, high = (wrong_descent(tree, source, samples, child) for child in (left, left + 1))
    low = np.where(q > 0.5 + tree.epsilon, tree.priors[left], low)
    return q * np.where(q < 0.5 - tree.epsilon, tree.priors[left + 1], high) + (1 - q) * low


def right_descent(tree, source, samples, node=0):
    """A sample goes where training sends it, and the last node corrects its odds by its prior."""
    q, prior = tree.node_probability(node, source, samples), tree.priors[node]
    odds = q / (1 - q + 1e-15) * np.exp(-2 * tree.offsets[node]) * prior / (1 - prior)
    low, high = (
        right_descent(tree, source, samples, child) if tree.children[child] else odds / (1 + odds)
        for child in (tree.children[node], tree.children[node] + 1)
    )
    right = np.where(abs(q - 0.5) > tree.epsilon, q > 0.5, q)
    return right * high + (1 - right) * low


def assert_gives_frozen_output(model, name):
    given, window, expected = frozen(name)
    if name in WITH_WRONG_OUTPUT:
        with patch.object(StumpTree, "predict", right_descent):
            right = model.detect(given, thin=False)
        np.testing.assert_allclose(model.detect(given, thin=False), right, atol=1e-4)
        with patch.object(StumpTree, "predict", wrong_descent):
            found = model.detect(given, thin=False)
    elif hasattr(model, "segment"):
        found = model.segment_proba(given, window)
    else:
        found = model.detect(given, thin=False)
    errors = np.abs(np.rint(255 * found) / 255 - expected)
    # A last bit can send a few pixels down another branch of a tree.
    assert errors.sum() < 0.03 * expected.sum()
    assert np.mean(errors > 0.02) < 0.02


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_same_output_and_can_be_saved_again(name, tmp_path):
    functions = {"backbone": colours} if name.endswith("backbone") else {}
    learnseg.load(FIXTURES / f"{name}.h5", **functions).save(tmp_path / "again.h5")
    for file in FIXTURES / f"{name}.h5", tmp_path / "again.h5":
        assert_gives_frozen_output(learnseg.load(file, **functions), name)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_model_gives_the_same_output(name):
    if name.endswith("-deep"):
        if not os.environ.get("LEARNSEG_HUB"):
            pytest.skip("LEARNSEG_HUB is not set")
        pytest.importorskip("transformers")
    model = learnseg.load(name)
    if isinstance(model, learnseg.ObjCut):
        model.set_params(threshold=None)
    if name == "edges-deep":  # On so small an image, bfloat16's rounding can move a whole border.
        backbone = replace(model.view_.backbone, precision="float32")
        model.view_ = replace(model.view_, backbone=backbone)
    assert_gives_frozen_output(model, f"shipped-{name}")


def test_a_record_gives_the_same_scores():
    run = Run.load(FIXTURES / "run.json")
    assert (run.name, run.dataset, run.ids) == ("sobel", "shapes", ["a", "b", "c"])
    expected = {"ods": 0.249081133, "ois": 0.257713249, "ap": 0.110897068, "r50": 0.102969349}
    assert run.scores == pytest.approx(expected)
    assert "0.249" in str(learnseg.compare_methods([FIXTURES / "run.json"]))
