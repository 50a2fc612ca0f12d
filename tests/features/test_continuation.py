import cv2
import numpy as np
import pytest

from learnseg.features import continuation as module
from learnseg.features.continuation import continuation
from learnseg.features.filters import blur


def as_map(drawing):
    return (blur(drawing.astype(np.float32), 1) * 2.5).clip(0, 1)


@pytest.mark.parametrize("shape", [(1, 1), (7, 30), (100, 33)])
def test_the_search_matches_plain_sums(shape):
    margin, paths = module._MARGIN, [(0.0, 5.0), (-0.05, 3.0)]
    padded = (24, shape[0] + 2 * margin, shape[1] + 2 * margin)
    evidence = np.random.default_rng(0).integers(32, size=padded, dtype=np.uint8)
    samples = np.array(
        [
            [evidence[d, y : y + shape[0], x : x + shape[1]] for d, y, x in path]
            for path in module._sample_places(paths).transpose(1, 2, 0)
        ]
    )
    weaker = np.minimum(samples[:, :8].sum(axis=1), samples[:, 8:].sum(axis=1))
    support, best = module._best_paths(evidence, paths)
    np.testing.assert_array_equal(support, weaker.max(axis=0))
    np.testing.assert_array_equal(best, weaker.argmax(axis=0))


def test_a_gap_is_bridged_only_if_its_ends_line_up():
    def support_in_gap(shift):
        drawing = np.zeros((80, 120), np.uint8)
        drawing[40, :48] = drawing[40 + shift, 72:] = 1
        found = continuation(as_map(drawing))
        return found.straight_support[40, 60], abs(found.sine[40, 60])

    support, sine = support_in_gap(0)
    assert support > 150 and sine == pytest.approx(1)
    assert support_in_gap(10)[0] < support / 3


def test_a_broken_ring_is_continued_about_its_centre():
    ring = cv2.ellipse(np.zeros((80, 80), np.uint8), (40, 40), (16, 16), 0, 30, 330, 1)
    found = continuation(as_map(ring))
    assert found.support[40, 56] > 3 * max(found.straight_support[40, 56], 30)
    assert found.cosine[40, 56] < -0.98
    assert found.curvature[40, 56] / 255 * 0.096 == pytest.approx(1 / 16, abs=0.012)
