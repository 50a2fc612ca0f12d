"""What a booster learns from: samples whose features are computed on demand, chunk by chunk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from learnseg._jit import kernel
from learnseg._parallel import thread_map


class FeatureSource(Protocol):
    """A table of samples by features that need not exist in memory.

    Any object with these three members is one. `ArraySource` wraps an array, and
    `learnseg.features.HaarSource` computes features of image patches.
    """

    @property
    def n_samples(self) -> int: ...

    @property
    def n_features(self) -> int: ...

    def responses(self, features: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Compute some features of some samples.

        Parameters
        ----------
        features, samples : int arrays

        Returns
        -------
        (len(features), len(samples)) array
            In C order.
        """
        ...


@dataclass(frozen=True)
class Chunk:
    """A part of a training pool that fits in memory, such as the pixels of one image.

    Attributes
    ----------
    source : FeatureSource
    targets : (n_samples,) array
        The probability that each sample is positive.
    weights : (n_samples,) array
        Zero leaves a sample out.

    Examples
    --------
    >>> Chunk(ArraySource(np.eye(3)), np.array([0, 0.5, 1]), np.array([2, 2, 1])).masses().tolist()
    [3.0, 2.0]
    """

    source: FeatureSource
    targets: np.ndarray
    weights: np.ndarray

    def masses(self) -> np.ndarray:
        """Return the total negative and positive weight."""
        positive = (self.weights * self.targets).sum(dtype=np.float64)
        negative = (self.weights * (1 - self.targets)).sum(dtype=np.float64)
        return np.array([negative, positive])


# A pool is read many times, so it may build each chunk when asked and forget it afterwards.
Pool = Sequence[Chunk]


class OneClassError(ValueError):
    """A pool holds no positives, or no negatives."""


def total_masses(pool: Pool, n_jobs: int | None) -> np.ndarray:
    """Return the pool's negative and positive weight, neither of which may be zero."""
    masses = sum(thread_map(lambda i: pool[i].masses(), range(len(pool)), n_jobs), np.zeros(2))
    require_both_classes(masses)
    return masses


def require_both_classes(masses: Iterable[np.ndarray]) -> None:
    """Raise `OneClassError` unless each class has some weight."""
    if not all(mass.any() for mass in masses):
        raise OneClassError("Training needs positives and negatives, but found only one class.")


@dataclass(frozen=True)
class ArraySource:
    """The features of an ordinary array.

    Attributes
    ----------
    table : (n_samples, n_features) array

    Examples
    --------
    >>> ArraySource(np.array([[1, 2], [3, 4]])).responses(np.array([1]), np.arange(2)).tolist()
    [[2, 4]]
    """

    table: np.ndarray

    @property
    def n_samples(self) -> int:
        return self.table.shape[0]

    @property
    def n_features(self) -> int:
        return self.table.shape[1]

    def responses(self, features: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return a row for each of `features`, with a column for each of `samples`."""
        picked = np.empty((len(features), len(samples)), self.table.dtype)
        _pick_transposed(self.table, features, samples, picked)
        return picked


@kernel
def _pick_transposed(
    table: np.ndarray, features: np.ndarray, samples: np.ndarray, picked: np.ndarray
) -> None:
    rows_in_cache = 32
    for start in range(0, len(samples), rows_in_cache):
        for row, feature in enumerate(features):
            for column in range(start, min(start + rows_in_cache, len(samples))):
                picked[row, column] = table[samples[column], feature]
