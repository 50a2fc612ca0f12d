import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from learnseg.metrics.matching import match_changing_map, match_map


def best_assignment(prediction, truth, radius):
    """The most pairs and their least total distance, from a dense solver."""
    distances = cdist(np.argwhere(prediction), np.argwhere(truth))
    chosen = distances[linear_sum_assignment(np.where(distances <= radius, distances, 1e6))]
    return np.sum(chosen <= radius), chosen[chosen <= radius].sum()


def test_matching_is_optimal():
    rng = np.random.default_rng(0)
    for _ in range(400):
        shape = tuple(rng.integers(1, 22, size=2).tolist())
        prediction, truth = rng.random((2, *shape)) < rng.random((2, 1, 1)) * 0.7
        radius = rng.choice([0, 0.5, 1, 1.5, 2, 4.34, 40])
        pixels = match_map(prediction, truth, radius)
        for side, paired in zip((prediction, truth), pixels, strict=True):
            assert side.flat[paired].all()
            assert len(set(paired)) == len(paired)
        distances = np.hypot(*np.subtract(*(np.divmod(side, shape[1]) for side in pixels)))
        count, total = best_assignment(prediction, truth, radius)
        assert np.all(distances <= radius)
        assert len(distances) == count
        assert distances.sum() == pytest.approx(total, abs=1e-3)


def test_one_more_pair_is_worth_shifting_a_whole_line():
    prediction, truth = np.ones((2, 1, 3000), dtype=bool)
    prediction[0, 0] = truth[0, -1] = False
    predicted, true = match_map(prediction, truth, 1.0)
    np.testing.assert_array_equal([predicted, true], [np.arange(1, 3000), np.arange(2999)])


def test_one_annotator_is_counted_as_the_full_search_counts():
    rng = np.random.default_rng(2)
    for _ in range(40):
        shape = tuple(rng.integers(1, 70, size=2).tolist())
        truth = rng.random(shape) < rng.random() * 0.3
        # About as many pixels as the truth has, where the paths are longest.
        flips = rng.random((8, *shape)) < truth.mean() * rng.random((8, 1, 1)) * 0.6
        steps = list(map(np.flatnonzero, flips))
        changes, starts = np.concatenate(steps), np.cumsum([0, *map(len, steps)])
        radius = rng.choice([0, 1, 2, 2.9, 4, 7.5, 100])
        alone = match_changing_map(changes, starts, [truth], radius)
        twice = match_changing_map(changes, starts, [truth, truth], radius)
        np.testing.assert_array_equal(alone, (twice[0] // 2, *twice[1:]))


def test_following_changes_equals_solving_each_map_afresh():
    rng = np.random.default_rng(1)
    for _ in range(80):
        shape = tuple(rng.integers(1, 25, size=2).tolist())
        truths = [rng.random(shape) < rng.random() * 0.5 for _ in range(rng.integers(1, 4))]
        flips = rng.random((15, *shape)) < rng.random((15, 1, 1)) ** 3
        steps = [rng.permutation(np.flatnonzero(step)) for step in flips]
        starts = np.cumsum([0, *map(len, steps)])
        radius = rng.uniform(0.5, 5)
        expected = []
        for state in np.logical_xor.accumulate(flips):
            matched = np.concatenate([match_map(state, truth, radius)[0] for truth in truths])
            expected.append((len(matched), state.sum(), len(set(matched))))
        result = match_changing_map(np.concatenate(steps), starts, truths, radius)
        np.testing.assert_array_equal(np.transpose(result), expected)
