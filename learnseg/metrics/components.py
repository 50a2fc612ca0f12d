"""The regions of a ucm2 at rising thresholds, without labelling it again for each."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from learnseg._jit import kernel


def nested_components(ucm2: NDArray, thresholds: NDArray) -> tuple[NDArray, Iterator[NDArray]]:
    """Follow the 8-connected components of `ucm2 <= t`.

    Returns
    -------
    finest : (H, W) int array
        The pixels' components at the first threshold.
    groups : iterator of int arrays
        For each threshold, the lowest-numbered of those that each has been joined to.
    """
    thresholds = thresholds.astype(ucm2.dtype)  # Or a float32 0.3 would exceed the threshold 0.3.
    nodes, count = ndimage.label(ucm2 <= thresholds[0], np.ones((3, 3)))
    finest = nodes[1::2, 1::2].copy()
    if not finest.all():
        raise ValueError("ucm2 must be 0 at its pixels, [1::2, 1::2]; see segment_regions")
    cells = np.flatnonzero(nodes == 0)
    levels = ucm2.ravel()[cells]
    order = np.argsort(levels)
    steps = np.split(cells[order], np.searchsorted(levels[order], thresholds, side="right"))

    def groups() -> Iterator[NDArray]:
        parents, used = np.arange(count + 1 + len(cells), dtype=np.int32), count + 1
        for opening in steps[:-1]:
            used = _open_cells(opening, nodes, parents, used)
            yield parents[: count + 1].copy()

    return finest, groups()


@kernel
def _open_cells(cells: NDArray, nodes: NDArray, parents: NDArray, used: int) -> int:
    """Join each cell to its open neighbours, leave every node pointing at its root, and count them.

    Closed cells have the node 0.
    """
    height, width = nodes.shape
    for cell in cells:
        row, column = divmod(cell, width)
        own = 0
        for y in range(max(row - 1, 0), min(row + 2, height)):
            for x in range(max(column - 1, 0), min(column + 2, width)):
                other = int(nodes[y, x])
                while parents[other] != other:
                    parents[other] = parents[parents[other]]
                    other = int(parents[other])
                if own and other:
                    parents[max(own, other)] = min(own, other)
                    own = min(own, other)
                elif other:
                    own = other
        if not own:
            own, used = used, used + 1
        nodes[row, column] = own
    for node in range(used):  # A parent has the lower number, so it is already done.
        parents[node] = parents[parents[node]]
    return used
