"""Thinning to lines one pixel wide.

Guo and Hall, "Parallel thinning with two-subiteration algorithms", 1989. Each pixel's cell holds
the state of its eight neighbours, and only pixels next to a deletion are looked at again, so the
work follows the number of deleted pixels and not the image's area.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg._jit import kernel

# Bits 0 to 7 of a cell are its neighbours, anticlockwise from the east.
_NEIGHBOURS = np.array([(0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1)])
_ON = 1 << 8
_QUEUED = 1 << 9


def _deleting_passes(cell: int) -> int:
    """Bit 0 is set if the first of the two alternating passes deletes the pixel, bit 1 likewise."""
    x = [bool(cell >> (k % 8) & 1) for k in range(10)]
    sides = (0, 2, 4, 6)
    components = sum(not x[k] and (x[k + 1] or x[k + 2]) for k in sides)
    n_neighbours = min(
        sum(x[k] or x[k + 1] for k in sides), sum(x[k + 1] or x[k + 2] for k in sides)
    )
    if not cell & _ON or components != 1 or n_neighbours not in (2, 3):
        return 0
    first = not (x[0] and (x[1] or x[2] or not x[7]))
    second = not (x[4] and (x[5] or x[6] or not x[3]))
    return first + 2 * second


# Zero for queued cells, so that one look-up says whether a pixel should join the queue.
_PASSES = np.array([_deleting_passes(cell) for cell in range(_QUEUED)] + [0] * _QUEUED, np.uint8)


def thin(mask: ArrayLike) -> NDArray[np.bool_]:
    """Thin a binary image until nothing changes, exactly as `skimage.morphology.thin` does.

    Parameters
    ----------
    mask : (H, W) array
        Nonzero pixels are the foreground.

    Returns
    -------
    (H, W) array of bool

    Examples
    --------
    >>> thin(np.ones((3, 6))).astype(int)
    array([[0, 0, 0, 0, 0, 0],
           [0, 1, 1, 1, 1, 0],
           [0, 0, 0, 0, 0, 0]])
    """
    mask = np.asarray(mask, dtype=bool)
    lines = np.zeros(mask.shape, dtype=bool)
    lines.flat[skeleton_changes(mask, 1)[0]] = True
    return lines


def skeleton_changes(levels: ArrayLike, top: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Follow `thin(levels >= level)` as `level` falls from `top` to 1.

    Parameters
    ----------
    levels : (H, W) array of int
    top : int

    Returns
    -------
    pixels, starts : arrays of int
        `pixels[starts[k]:starts[k + 1]]` are the flat indices that join or leave the skeleton at
        level `top - k`. It is empty before the first step.
    """
    levels = np.asarray(levels)
    if levels.ndim != 2:
        raise ValueError(f"thinning needs a 2-D array, not one of shape {levels.shape}")
    return _skeleton_changes(np.ascontiguousarray(levels, dtype=np.int32), top)


@kernel
def _skeleton_changes(levels: NDArray, top: int) -> tuple[NDArray, NDArray]:
    height, width = levels.shape
    stride = width + 2  # A frame of empty cells spares every bounds check.
    offsets = _NEIGHBOURS[:, 0] * stride + _NEIGHBOURS[:, 1]
    places, ends = _places_by_level(levels, top, stride)
    cells = np.zeros((height + 2) * stride, np.uint16)
    thinned = np.empty_like(cells)
    queue = np.empty(len(places) + 1, np.uint32)
    doomed = np.empty_like(queue)
    in_skeleton = np.zeros(len(places), np.bool_)
    changes = np.empty(len(places) + 1, np.intp)
    starts = np.zeros(top + 1, np.intp)
    count = 0
    for step in range(top):
        if ends[step + 1] > ends[step]:
            for place in places[ends[step] : ends[step + 1]]:
                cells[place] |= _ON
                for k in range(8):
                    cells[place - offsets[k]] |= 1 << k
            marked = places[: ends[step + 1]]
            for i in range(len(cells)):  # Far quicker than numba's slice assignment.
                thinned[i] = cells[i]
            _peel(thinned, marked, offsets, queue, doomed)
            if count + len(marked) >= len(changes):
                changes = np.concatenate((changes, changes))
            for i in range(len(marked)):
                survives = thinned[marked[i]] >= _ON
                changes[count] = marked[i]
                count += survives != in_skeleton[i]
                in_skeleton[i] = survives
        starts[step + 1] = count
    changes = changes[:count]
    return (changes // stride - 1) * width + changes % stride - 1, starts


@kernel
def _places_by_level(levels: NDArray, top: int, stride: int) -> tuple[NDArray, NDArray]:
    """Counting-sort the marked pixels' places in the framed grid, highest level first."""
    ends = np.zeros(top + 1, np.intp)
    for level in levels.ravel():
        if level > 0:
            ends[top - min(level, top) + 1] += 1
    ends = np.cumsum(ends)
    cursors = ends.copy()
    places = np.empty(ends[top], np.uint32)
    for row in range(levels.shape[0]):
        for column in range(levels.shape[1]):
            if levels[row, column] > 0:
                step = top - min(levels[row, column], top)
                places[cursors[step]] = (row + 1) * stride + column + 1
                cursors[step] += 1
    return places, ends


@kernel
def _peel(
    cells: NDArray, marked: NDArray, offsets: NDArray, queue: NDArray, doomed: NDArray
) -> None:
    """Thin `cells` in place. Lists grow by a store and a conditional count, to avoid branches."""
    queued = 0
    for place in marked:
        queue[queued] = place
        queued += _PASSES[cells[place]] != 0
    this_pass = 1
    while queued:
        kept = deleted = 0
        for place in queue[:queued]:
            cell = cells[place] & (_QUEUED - 1)
            passes = _PASSES[cell]
            goes = passes & this_pass != 0
            waits = passes == 3 - this_pass
            cells[place] = 0 if goes else cell | _QUEUED * waits
            doomed[deleted] = queue[kept] = place
            deleted += goes
            kept += waits
        for place in doomed[:deleted]:
            for k in range(8):
                neighbour = np.uint32(place - offsets[k])
                cell = cells[neighbour] & ~(1 << k)
                joins = _PASSES[cell] != 0
                cells[neighbour] = cell | _QUEUED * joins
                queue[kept] = neighbour
                kept += joins
        queued = kept
        this_pass = 3 - this_pass
