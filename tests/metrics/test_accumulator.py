import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage

from learnseg.datasets import make_shapes
from learnseg.labels import LabelOptions
from learnseg.metrics import BoundaryAccumulator, evaluate_boundaries

TRUTHS = np.array(make_shapes(11, 48, random_state=0)[1], bool)
THICK = np.clip(3 * ndimage.gaussian_filter(TRUTHS.astype(np.float32), (0, 1.5, 1.5)), 0, 1)


@pytest.mark.parametrize("maps", [THICK, 0.8 * np.roll(TRUTHS, 1, axis=1)], ids=["thick", "thin"])
@pytest.mark.parametrize("cut", [0, 2, 9])
def test_any_batches_and_merges_give_the_benchmarks_result(maps, cut):
    settings = {"tolerance": "2px", "crispness": True, "n_jobs": 1}
    first, second = BoundaryAccumulator(**settings), BoundaryAccumulator(**settings)
    for index in range(cut):
        first.update(maps[index], TRUTHS[index])
    second.update(maps[cut:, None], TRUTHS[cut:, None])
    second.compute()
    merged = first.merge(pickle.loads(pickle.dumps(second))).compute()
    assert merged.to_dict() == evaluate_boundaries(maps, TRUTHS, **settings).to_dict()
    assert len(second.compute().names) == len(maps) - cut


def test_tensors_as_networks_give_them():
    torch = pytest.importorskip("torch")
    maps = torch.tensor(THICK[:, None], requires_grad=True).to(torch.bfloat16)
    annotators = np.stack([TRUTHS, np.roll(TRUTHS, 1, axis=2)], axis=1)
    accumulator = BoundaryAccumulator(tolerance="2px")
    accumulator.update(maps, torch.tensor(annotators).float())
    rounded = maps.detach().float().numpy()[:, 0]
    expected = evaluate_boundaries(rounded, list(map(list, annotators)), tolerance="2px")
    assert accumulator.compute().to_dict() == expected.to_dict()


def test_torch_is_not_imported():
    code = "import sys, learnseg.metrics.accumulator; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_repeated_name_counts_once_and_a_buffer_may_be_reused():
    accumulator, buffer = BoundaryAccumulator(), TRUTHS[:2].astype(float)
    accumulator.update(buffer, TRUTHS[:2], names=["a", "b"])
    buffer[:] = 0
    accumulator.update(buffer[:1], TRUTHS[:1], names=["a"])
    scores = accumulator.compute()
    assert scores.names == ("a", "b") and scores.ods > 0.99


def test_a_refused_batch_adds_nothing():
    accumulator = BoundaryAccumulator()
    for maps, message in (THICK - 0.5, "sigmoid"), (THICK[1:], "10 pred"), (THICK[:, 1:], "shape"):
        with pytest.raises(ValueError, match=message):
            accumulator.update(maps, TRUTHS)
    with pytest.raises(ValueError, match="no images"):
        accumulator.compute()
    with pytest.raises(ValueError, match="differ in tolerance"):
        accumulator.merge(BoundaryAccumulator(protocol="nyud"))


LINE = np.zeros((2, 1, 40, 40), np.float32)
LINE[..., 20, :] = 1
BESIDE = np.roll(LINE, 5, axis=2)


@pytest.mark.parametrize(
    ("truth", "doubt", "options"),
    [
        (0.6 * LINE + 0.2 * BESIDE, "mean of annotators", LabelOptions(shades="majority")),
        (LINE + 2 * BESIDE, "3 classes", LabelOptions(void=2)),
    ],
)
def test_truth_as_training_loaders_give_it_is_not_guessed_at(truth, doubt, options):
    with pytest.raises(ValueError, match=doubt):
        BoundaryAccumulator().update(LINE, truth)
    accumulator = BoundaryAccumulator(label_options=options)
    for _ in range(2):
        accumulator.update(LINE, truth, np.roll(LINE, 9, axis=2))
    assert pickle.loads(pickle.dumps(accumulator)).compute().ods == 1


def test_masks_are_not_taken_for_lines():
    with pytest.raises(ValueError, match="filled areas"):
        BoundaryAccumulator().update(LINE, LINE.cumsum(axis=2))
