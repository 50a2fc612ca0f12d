"""Files of format 1 must always open, and give what they gave. Never write these fixtures anew.

The models were trained on generated shapes. outputs.npz holds an image and their answers.
"""

from pathlib import Path

import numpy as np
import pytest

import learnseg
from learnseg.compare import Run

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize("name", ["bel", "bel-paper", "nicrf-paper", "mean-mask"])
def test_a_model_gives_the_same_output(name):
    model = learnseg.load(FIXTURES / f"{name}.h5")
    with np.load(FIXTURES / "outputs.npz") as stored:
        image, expected = stored["image"], stored[name] / 255
    if hasattr(model, "segment"):
        found = model.segment_proba(image, (20, 14, 45, 51))
    else:
        found = model.detect(image, thin=False)
    # A last bit can send a few pixels down another branch of a tree.
    assert np.abs(found - expected).sum() < 0.03 * expected.sum()
    assert np.mean(np.abs(found - expected) > 0.02) < 0.02


def test_a_record_gives_the_same_scores():
    run = Run.load(FIXTURES / "run.json")
    assert (run.name, run.dataset, run.ids) == ("sobel", "shapes", ["a", "b", "c"])
    expected = {"ods": 0.249081133, "ois": 0.257713249, "ap": 0.110897068, "r50": 0.102969349}
    assert run.scores == pytest.approx(expected)
    assert "0.249" in str(learnseg.compare_methods([FIXTURES / "run.json"]))
