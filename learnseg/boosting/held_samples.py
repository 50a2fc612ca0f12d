"""A draw from a pool that is small enough to hold, binned, for the whole of gradient boosting."""

from dataclasses import dataclass

import numpy as np

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.boosting.binning import bin_features
from learnseg.boosting.pools import Pool, require_both_classes

N_BINS = 64


@dataclass(frozen=True)
class HeldSamples:
    """`bins` and `edges` are as `bin_features` gives them; `weights` undo the draw's bias."""

    bins: np.ndarray
    edges: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def draw(cls, pool: Pool, count: int, seed: int, n_jobs: int | None) -> "HeldSamples":
        """Draw about `count` samples, evenly from the chunks and a third of them positive."""

        def draw_chunk(index: int) -> tuple[np.ndarray, ...]:
            chunk, rng = pool[index], np.random.default_rng([seed, index])
            negative, positive = np.maximum(chunk.masses(), 1e-30).tolist()
            appeal = chunk.weights * (chunk.targets / positive + 2 * (1 - chunk.targets) / negative)
            rows, chances = draw_in_proportion(appeal, count / len(pool), rng)
            responses = chunk.source.responses(np.arange(chunk.source.n_features), rows)
            return responses, chunk.targets[rows], chunk.weights[rows], chances

        drawn = track(thread_map(draw_chunk, range(len(pool)), n_jobs), "Sampling", len(pool))
        responses, *columns = zip(*drawn, strict=True)
        targets, weights, chances = map(np.concatenate, columns)
        require_both_classes([1 - targets, targets])
        # Their total stays that of the samples held, to which the penalty on leaves is relative.
        unbiased = weights / chances
        unbiased *= max(weights.sum(dtype=np.float64), len(weights)) / unbiased.sum(
            dtype=np.float64
        )
        bins, edges = bin_features(responses, unbiased, N_BINS, n_jobs)
        return cls(bins, edges, targets.astype(np.float32), unbiased.astype(np.float32))

    @property
    def prior_log_odds(self) -> float:
        positive = np.sum(self.weights * self.targets, dtype=np.float64)
        return float(np.log(positive / np.sum(self.weights * (1 - self.targets), dtype=np.float64)))


def draw_in_proportion(
    appeal: np.ndarray, count: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw about `count` indices, or all that have any appeal; return them and their chances."""
    if np.count_nonzero(appeal) <= count:
        rows = np.flatnonzero(appeal)
        return rows, np.ones(len(rows), np.float32)
    chances = appeal * float(count / appeal.sum(dtype=np.float64))
    rows = np.flatnonzero(rng.random(len(chances), np.float32) < chances)
    return rows, np.minimum(chances[rows], 1)
