"""Linking instances from slice to slice, so that an object keeps one id through a stack."""

from collections.abc import Iterable

import numpy as np

# Of the smaller section. Unlike IoU, this lets the small cap of a sphere join its next section.
_LEAST_OVERLAP = 0.5


def link_instances(slices: Iterable[np.ndarray]) -> np.ndarray:
    """Give each object one id in all the slices that it runs through.

    A section continues an object of the slice before if they share half of the smaller one. Where
    several could, the pair with the greatest IoU prevails and the others start new objects.

    Parameters
    ----------
    slices : iterable of (H, W) int arrays
        0 for the background. Each slice may number its objects in its own way.

    Returns
    -------
    (N, H, W) int32 array
        With ids from 1, in the order of their first appearance.

    Examples
    --------
    >>> link_instances(np.array([[[7, 7, 0, 0]], [[0, 2, 0, 1]]]))[:, 0].tolist()
    [[1, 1, 0, 0], [0, 1, 0, 2]]
    """
    linker = Linker()
    return np.stack([linker.new_ids(one)[one] for one in map(np.asarray, slices)])


class Linker:
    """The state of `link_instances`, for slices that come one at a time."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self._count = 0

    def new_ids(self, ids: np.ndarray, follows: bool = True) -> np.ndarray:
        """Return a table from the next slice's ids to the stack's."""
        areas = np.bincount(ids.ravel())
        table = np.zeros(len(areas), np.int32)
        if follows and self._previous is not None:
            taken = set()
            for old, new in _candidates(self._previous, ids, areas):
                if old not in taken and not table[new]:
                    table[new] = old
                    taken.add(old)
        fresh = np.flatnonzero((areas[1:] > 0) & (table[1:] == 0)) + 1
        table[fresh] = self._count + 1 + np.arange(len(fresh))
        self._previous, self._count = table[ids], self._count + len(fresh)
        return table


def _candidates(before: np.ndarray, ids: np.ndarray, areas: np.ndarray) -> list[list[int]]:
    """The pairs of ids that overlap enough, best first."""
    both = (before > 0) & (ids > 0)
    pairs, shared = np.unique(before[both] * np.int64(len(areas)) + ids[both], return_counts=True)
    old, new = np.divmod(pairs, len(areas))
    old_areas, new_areas = np.bincount(before.ravel())[old], areas[new]
    order = np.argsort(-shared / (old_areas + new_areas - shared), kind="stable")
    enough = shared >= _LEAST_OVERLAP * np.minimum(old_areas, new_areas)
    return np.c_[old, new][order[enough[order]]].tolist()
