import numpy as np
import pytest

from learnseg.boosting.stumps import bin_features, boost_stumps


def obvious_real_adaboost(X, signs, weights, n_stumps):
    weights = weights / np.where(signs > 0, weights[signs > 0].sum(), weights[signs < 0].sum())
    scores = np.zeros(len(X))
    for _ in range(n_stumps):
        weights = weights / weights.sum()

        def masses(side, weights=weights):
            return weights[side & (signs > 0)].sum(), weights[side & (signs < 0)].sum()

        splits = [column > value for column in X.T for value in np.unique(column)[:-1]]
        best = min(splits, key=lambda s: sum(np.sqrt(np.prod(masses(m))) for m in (s, ~s)))
        votes = np.zeros(len(X))
        for side in best, ~best:
            positive, negative = masses(side)
            votes[side] = np.log((positive + 1e-4) / (negative + 1e-4)) / 2
        scores += votes
        weights = weights * np.exp(-signs * votes)
    return scores


@pytest.mark.parametrize("seed", range(5))
def test_boosting_matches_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(90, 1 + 2 * seed)), rng.random(90)
    signs = np.repeat([-1, 1], [50, 40])
    X[50:] += 0.5
    parts = np.split(X.T.copy(), [30], axis=1)
    stumps, scores = boost_stumps(parts, weights, 50, 6, 1.0, 1)
    np.testing.assert_allclose(scores, obvious_real_adaboost(X, signs, weights, 6), atol=1e-9)
    above = X[:, stumps.features] > stumps.thresholds
    np.testing.assert_allclose(np.where(above, *stumps.votes.T[::-1]).sum(axis=1), scores)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float32, np.float64])
@pytest.mark.parametrize("n_bins", [2, 64, 256])
def test_bins_agree_with_their_edges(dtype, n_bins):
    rng = np.random.default_rng(0)
    values = (rng.random((3, 9000)) ** 3 * 255).astype(dtype)
    bins, edges = bin_features(np.split(values, [10, 10, 5000], axis=1), np.ones(9000), n_bins, 2)
    for row, found, cuts in zip(values, bins, edges, strict=True):
        np.testing.assert_array_equal(found, np.searchsorted(cuts, row))


def test_a_common_value_does_not_waste_bins():
    values = np.concatenate([np.zeros(7000), np.arange(1.0, 1001)])[None]
    bins, _ = bin_features([values], np.ones(8000), 64, 1)
    assert len(np.unique(bins)) == 64
    assert np.bincount(bins[0])[1:].max() < 20


def test_neighbouring_floats_stay_apart():
    values = np.array([[1 + 2.0**-52, 1 + 2.0**-51, 1.7e308, 1.79e308]])
    assert bin_features([values], np.ones(4), 4, 1)[0].tolist() == [[0, 1, 2, 3]]
