"""Quantise each feature once, so that searching for a split only counts bytes."""

from collections.abc import Sequence

import numpy as np

from learnseg._jit import kernel
from learnseg._parallel import shares, thread_each

_QUANTILE_SAMPLES = 8192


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
    starts = np.cumsum([0, *(part.shape[1] for part in parts)])
    chosen = _representatives(weights)
    chosen_by_part = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    bins = np.empty((len(parts[0]), len(weights)), np.uint8)
    edges = np.full((len(bins), n_bins), np.inf)

    def bin_share(share: slice) -> None:
        located = list(zip(parts, starts, chosen_by_part, strict=False))
        values = np.hstack([part[share].take(picks - start, 1) for part, start, picks in located])
        values.sort(axis=1)
        _place_edges(values, edges[share])
        for part, start, _ in located:
            _look_up(part[share], edges[share], bins[share], start)

    thread_each(bin_share, shares(len(bins), n_jobs), n_jobs)
    return bins, edges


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
def _look_up(responses: np.ndarray, edges: np.ndarray, bins: np.ndarray, start: int) -> None:
    n_bins = edges.shape[1]
    for feature in range(len(responses)):
        values, cuts, found = responses[feature], edges[feature], bins[feature, start:]
        if responses.itemsize == 1:
            table = np.searchsorted(cuts, np.arange(256.0)).astype(np.uint8)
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
