"""Real AdaBoost over decision stumps: the one boosting loop.

Schapire and Singer, "Improved boosting algorithms using confidence-rated predictions",
Machine Learning, 1999.

Features are cut into quantile bins once, so that searching for a split only counts bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learnseg._jit import kernel
from learnseg._parallel import shares, thread_each, thread_map

_QUANTILE_SAMPLES = 8192
_N_BINS = 256
# Weights are summed as integers, which is faster than floats and exact in any order.
_WEIGHT_UNIT = 2.0**52
# Keeps the vote of a pure side finite.
_SMOOTHING = 1e-4
# Losses this close are ties, which go to the first stump and not to rounding error.
_TIE = 1e-7
# Below this many responses a round is quicker than starting threads.
_THREADED_SIZE = 2_000_000


@dataclass(frozen=True)
class Stumps:
    """Stump `i` adds `votes[i, 1]` where `features[i]` exceeds `thresholds[i]`, else `votes[i, 0]`.

    `gains` holds the share of the exponential loss that each stump removed.
    """

    features: np.ndarray
    thresholds: np.ndarray
    votes: np.ndarray
    gains: np.ndarray


def boost_stumps(
    responses: Sequence[np.ndarray],
    weights: np.ndarray,
    n_negative: int,
    n_stumps: int,
    learning_rate: float,
    n_jobs: int | None,
) -> tuple[Stumps, np.ndarray]:
    """Fit stumps to two classes that start with equal total weight.

    Parameters
    ----------
    responses : sequence of (n_features, n) arrays
        Joined along the samples, of which the first `n_negative` are the negatives.
    weights : (n_samples,) array

    Returns
    -------
    stumps : Stumps
        Fewer than `n_stumps` only if no split lowers the loss.
    scores : (n_samples,) array
        Half the log-odds of each sample, under equal class priors.
    """
    weights = weights.astype(np.float64)
    for side in np.split(weights, [n_negative]):
        side /= 2 * side.sum()
    bins, edges = bin_features(responses, weights, _N_BINS, n_jobs)
    if bins.size < _THREADED_SIZE:
        n_jobs = 1

    features, cuts = np.zeros((2, n_stumps), np.int64)
    votes, gains = np.zeros((n_stumps, 2)), np.zeros(n_stumps)
    scores = np.zeros(len(weights))
    remaining, n_fitted = 1.0, 0
    for stump in range(n_stumps):
        feature, cut, masses = _best_split(bins, weights, n_negative, n_jobs)
        if cut < 0:
            break
        smoothed = masses + _SMOOTHING
        votes[stump] = learning_rate / 2 * np.log(smoothed[1] / smoothed[0])
        kept = _reweigh(bins[feature], cut, votes[stump], n_negative, weights, scores)
        features[stump], cuts[stump], gains[stump] = feature, cut, remaining * max(1 - kept, 0)
        remaining, n_fitted = remaining * kept, stump + 1
    fields = features, edges[features, cuts], votes, gains
    return Stumps(*(field[:n_fitted] for field in fields)), scores


def _best_split(
    bins: np.ndarray, weights: np.ndarray, n_negative: int, n_jobs: int | None
) -> tuple[int, int, np.ndarray]:
    """Return the feature, its last bin on the left (or -1), and the weights by class and side."""
    counts = (weights * _WEIGHT_UNIT).astype(np.int64)
    searched = thread_map(
        lambda share: _search(bins[share], counts, n_negative), shares(len(bins), n_jobs), n_jobs
    )
    losses, cuts, masses = map(np.concatenate, zip(*searched, strict=True))
    feature = int(np.argmax(losses <= losses.min() + _TIE))
    return feature, int(cuts[feature]), masses[feature]


@kernel
def _search(
    bins: np.ndarray, counts: np.ndarray, n_negative: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each feature's least loss, the cut that gives it, and the weights on its sides."""
    n_features = len(bins)
    losses, cuts = np.empty(n_features), np.empty(n_features, np.int64)
    masses = np.zeros((n_features, 2, 2))
    negative, positive = np.empty((4, _N_BINS), np.int64), np.empty((4, _N_BINS), np.int64)
    for first in range(0, n_features, 4):
        _count_four(bins[first:], counts, 0, n_negative, negative)
        _count_four(bins[first:], counts, n_negative, len(counts), positive)
        for feature in range(first, min(first + 4, n_features)):
            losses[feature], cuts[feature] = _best_cut(
                negative[feature - first], positive[feature - first], masses[feature]
            )
    return losses, cuts, masses


@kernel
def _count_four(
    bins: np.ndarray, counts: np.ndarray, start: int, stop: int, histograms: np.ndarray
) -> None:
    """Four features at a time read each weight once and do not wait on one another's sums."""
    last = len(bins) - 1
    a, b = bins[0, start:stop], bins[min(1, last), start:stop]
    c, d = bins[min(2, last), start:stop], bins[min(3, last), start:stop]
    counts = counts[start:stop]
    histograms[:] = 0
    of_a, of_b, of_c, of_d = histograms[0], histograms[1], histograms[2], histograms[3]
    for sample in range(len(counts)):
        count = counts[sample]
        of_a[a[sample]] += count
        of_b[b[sample]] += count
        of_c[c[sample]] += count
        of_d[d[sample]] += count


@kernel
def _best_cut(negative: np.ndarray, positive: np.ndarray, masses: np.ndarray) -> tuple[float, int]:
    """Minimise Schapire and Singer's Z = 2 Σ √(W₊ W₋) over the cuts of one histogram."""
    all_negative, all_positive = negative.sum(), positive.sum()
    best_loss, best_cut = 2 * np.sqrt(float(all_negative) * all_positive) / _WEIGHT_UNIT, -1
    left_negative = left_positive = 0
    for cut in range(_N_BINS - 1):
        left_negative += negative[cut]
        left_positive += positive[cut]
        right_negative, right_positive = all_negative - left_negative, all_positive - left_positive
        left = np.sqrt(float(left_negative) * left_positive)
        right = np.sqrt(float(right_negative) * right_positive)
        loss = (left + right) * (2 / _WEIGHT_UNIT)
        if loss < best_loss - _TIE:
            best_loss, best_cut = loss, cut
            masses[0, 0], masses[0, 1] = left_negative, right_negative
            masses[1, 0], masses[1, 1] = left_positive, right_positive
    masses /= _WEIGHT_UNIT
    return best_loss, best_cut


@kernel
def _reweigh(
    bins: np.ndarray,
    cut: int,
    votes: np.ndarray,
    n_negative: int,
    weights: np.ndarray,
    scores: np.ndarray,
) -> float:
    """Apply a stump, renormalise the weights, and return the share of the loss that is left."""
    factors = np.concatenate((np.exp(votes), np.exp(-votes)))
    total = 0.0
    for sample in range(len(bins)):
        side = int(bins[sample] > cut)
        scores[sample] += votes[side]
        weights[sample] *= factors[2 * (sample >= n_negative) + side]
        total += weights[sample]
    weights /= total
    return total


def bin_features(
    parts: Sequence[np.ndarray], weights: np.ndarray, n_bins: int, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Cut features at weighted quantiles.

    Parameters
    ----------
    parts : sequence of (n_features, n) arrays
        Responses, which are joined along the samples.
    weights : (n_samples,) array
    n_bins : int
        A power of two, up to 256.

    Returns
    -------
    bins : (n_features, n_samples) uint8 array
    edges : (n_features, n_bins) array
        A bin exceeds `b` exactly where its response exceeds `edges[:, b]`. Unused edges are inf.
    """
    edges = quantile_edges(parts, weights, n_bins, n_jobs)
    starts = np.cumsum([0, *(part.shape[1] for part in parts)])
    bins = np.empty((len(edges), len(weights)), np.uint8)

    def bin_share(share: slice) -> None:
        for part, start in zip(parts, starts, strict=False):
            _look_up(part[share], edges[share], bins[share], start)

    thread_each(bin_share, shares(len(bins), n_jobs), n_jobs)
    return bins, edges


def quantile_edges(
    parts: Sequence[np.ndarray], weights: np.ndarray, n_bins: int, n_jobs: int | None
) -> np.ndarray:
    """Return the `edges` of `bin_features` alone."""
    starts = np.cumsum([0, *(part.shape[1] for part in parts)])
    chosen = _representatives(weights)
    chosen_by_part = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    edges = np.full((len(parts[0]), n_bins), np.inf)

    def place(share: slice) -> None:
        located = zip(parts, starts, chosen_by_part, strict=False)
        values = np.hstack([part[share].take(picks - start, 1) for part, start, picks in located])
        values.sort(axis=1)
        _place_edges(values, edges[share])

    thread_each(place, shares(len(edges), n_jobs), n_jobs)
    return edges


def bin_in_place(parts: list[np.ndarray], edges: np.ndarray, n_jobs: int | None) -> None:
    """Replace each part's responses with their bins, so that both are never held whole."""

    def replace(index: int) -> None:
        bins = np.empty(parts[index].shape, np.uint8)
        _look_up(parts[index], edges, bins, np.int64(0))
        parts[index] = bins

    thread_each(replace, range(len(parts)), n_jobs)


def _representatives(weights: np.ndarray) -> np.ndarray:
    """Pick samples at even steps of the cumulative weight, or all of a few."""
    if len(weights) <= _QUANTILE_SAMPLES:
        return np.arange(len(weights))
    cumulative = np.cumsum(weights, dtype=np.float64)
    steps = (np.arange(_QUANTILE_SAMPLES) + 0.5) / _QUANTILE_SAMPLES
    return np.searchsorted(cumulative, steps * cumulative[-1])


@kernel
def _place_edges(ordered: np.ndarray, edges: np.ndarray) -> None:
    n_values, n_bins = ordered.shape[1], edges.shape[1]
    for feature in range(len(ordered)):
        values = ordered[feature]
        gaps = np.flatnonzero(values[1:] != values[:-1]) + 1
        placed, last = 0, 0
        for seen, gap in enumerate(gaps):
            # Ties can swallow many quantiles, so share what remains among the remaining bins.
            free = n_bins - 1 - placed
            due = (gap - last) * (free + 1) >= n_values - last or len(gaps) - seen <= free
            if due and free > 0:
                below, above = np.float64(values[gap - 1]), np.float64(values[gap])
                middle = below / 2 + above / 2
                edges[feature, placed] = (middle if middle < above else below) + 0.0  # No -0.0.
                placed, last = placed + 1, int(gap)


@kernel
def _look_up(
    responses: np.ndarray, edges: np.ndarray, bins: np.ndarray, start: int | np.int64
) -> None:
    n_bins, table = edges.shape[1], np.empty(256, np.uint8)
    for feature in range(len(responses)):
        values, cuts, found = responses[feature], edges[feature], bins[feature, start:]
        if responses.itemsize == 1:
            below = 0
            for value in range(256):
                while below < n_bins and cuts[below] < value:
                    below += 1
                table[value] = below
            for sample in range(len(values)):
                found[sample] = table[np.uint8(values[sample])]
            continue
        # One step of the binary search for all samples at a time, so that none waits for another.
        found[: len(values)] = 0
        step = n_bins // 2
        while step:
            probes = cuts[step - 1 :]
            for sample in range(len(values)):
                # The sign bit, because a comparison would compile to an unpredictable branch.
                gap = np.float64(probes[found[sample]] - values[sample]).view(np.int64)
                found[sample] += step & (gap >> 63)
            step //= 2
