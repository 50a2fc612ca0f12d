"""A graph of small regions, with what the boundaries say about each border between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from learnseg.features.gradients import blur, derivatives
from learnseg.grouping.evidence import Evidence, image_edge
from learnseg.grouping.merging import merge_small_first
from learnseg.grouping.watershed import basins
from learnseg.inference.energy import overlap

_COUNT = 1200


@dataclass(frozen=True, eq=False)
class Superpixels:
    """Regions that follow colour edges and boundaries.

    Attributes
    ----------
    labels : (h, w) int array
    areas, rims : (n,) arrays
        Each region's pixels, and the length of the image's edge that it holds.
    pairs : (m, 2) int array
        Neighbours.
    lengths, strengths, contrasts : (m,) arrays
        Each border's length, mean boundary strength, and mean colour slope (1 is typical).
    fronts : (m,) array
        In [−1, 1]: the boundary's strength, positive if the first region is in front.
    """

    labels: np.ndarray
    areas: np.ndarray
    rims: np.ndarray
    pairs: np.ndarray
    lengths: np.ndarray
    strengths: np.ndarray
    contrasts: np.ndarray
    fronts: np.ndarray

    @classmethod
    def of(cls, evidence: Evidence) -> "Superpixels":
        planes = np.moveaxis(evidence.colours, 2, 0)
        slope = np.sqrt(sum(np.square(derivatives(plane, 0.8)).sum(axis=0) for plane in planes))
        slope /= 2 * slope.mean() + 1
        labels = _regions(blur(np.sqrt(slope) + evidence.strength / 2, 0.6))
        count = int(labels.max()) + 1
        keys, values = [], []
        for axis, step in enumerate(np.eye(2, dtype=int)):
            one, other = overlap(labels.shape, step)
            apart = labels[one] != labels[other]
            first, second = labels[one][apart], labels[other][apart]
            strength, contrast, front = (
                (plane[one][apart] + plane[other][apart]) / 2
                for plane in (evidence.strength, slope, evidence.front[..., axis])
            )
            keys.append(np.minimum(first, second) * count + np.maximum(first, second))
            values.append([strength, contrast, strength * front * np.sign(first - second)])
        unique, border, lengths = np.unique(
            np.concatenate(keys), return_inverse=True, return_counts=True
        )
        means = [np.bincount(border, part) / lengths for part in np.concatenate(values, axis=1)]
        areas, rims = np.bincount(labels.ravel()), np.bincount(image_edge(labels), minlength=count)
        return cls(labels, areas, rims, np.column_stack(np.divmod(unique, count)), lengths, *means)

    def means(self, planes: np.ndarray) -> np.ndarray:
        """Average an (h, w, k) array over each region."""
        sums = [np.bincount(self.labels.ravel(), p.ravel()) for p in np.moveaxis(planes, 2, 0)]
        return np.transpose(sums / self.areas)

    def matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """The symmetric matrix with a weight for each pair. Zeros are left out."""
        upper = sparse.csr_array((weights, tuple(self.pairs.T)), shape=(len(self.areas),) * 2)
        return upper + upper.T

    @cached_property
    def centres(self) -> np.ndarray:
        """Each region's mean (row, column), in diagonals of the image."""
        return self.means(np.moveaxis(np.indices(self.labels.shape), 0, 2)) / np.hypot(
            *self.labels.shape
        )

    @cached_property
    def inflow(self) -> np.ndarray:
        """How much of each region's outline says that it is in front, less how much denies it."""
        flux = self.fronts * self.lengths
        first, second = (np.bincount(end, flux, len(self.areas)) for end in self.pairs.T)
        return first - second


def _regions(relief: np.ndarray) -> np.ndarray:
    labels, count = basins(relief)
    sizes = np.bincount(labels.ravel()) * (_COUNT / 4 / labels.size)
    tree = merge_small_first(labels, count, relief, sizes, 0.5)
    return tree.cut(max(0, count - _COUNT)).astype(np.int64)[labels]
