"""Thinning to lines one pixel wide.

Guo and Hall, "Parallel thinning with two-subiteration algorithms", 1989. Each pixel is a word whose
bits are its state at 64 thresholds, so one evaluation of the rule thins all of them. Only pixels
next to a deletion are looked at again.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg._jit import inlined, kernel

_BITS = 64
_ALL, _NOTHING, _ONE = np.uint64(2**_BITS - 1), np.uint64(0), np.uint64(1)
# The powers of two leave different remainders of 67, so this table finds a lone bit's position.
_MODULUS = np.uint64(67)
_POSITIONS = np.zeros(67, np.intp)
_POSITIONS[[2**bit % 67 for bit in range(_BITS)]] = range(_BITS)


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
    pixels = np.flatnonzero(levels > 0)
    arrivals = np.maximum(top - levels.ravel()[pixels].astype(np.intp), 0)
    stride = levels.shape[1] + 2  # A frame of empty cells spares every bounds check.
    places = (pixels + 2 * (pixels // max(levels.shape[1], 1)) + stride + 1).astype(np.uint64)
    cells = np.zeros((len(levels) + 2) * stride, np.uint64)
    in_skeleton = np.zeros(len(pixels), np.uint64)
    changes, counts = [pixels[:0]], [np.zeros(1, np.intp)]
    for first in range(0, top, _BITS):
        n_steps = min(top - first, _BITS)
        flips = _thin_words(cells, places, arrivals - first, n_steps, stride, in_skeleton)
        found, count = _by_step(pixels, flips, n_steps)
        changes.append(found)
        counts.append(count)
    return np.concatenate(changes), np.cumsum(np.concatenate(counts))


@kernel
def _thin_words(
    cells: NDArray,
    places: NDArray,
    arrivals: NDArray,
    n_steps: int,
    stride: int,
    in_skeleton: NDArray,
) -> NDArray:
    """Return the steps, as bits, at which each pixel joins or leaves the skeleton.

    `in_skeleton` holds each pixel's state before the first step, and then after the last.
    """
    used = _ALL >> np.uint64(_BITS - n_steps)
    queue = np.empty(len(places) + 1, np.uint64)
    waits = np.zeros(len(cells), np.bool_)  # Whether a pixel is in the queue.
    queued = 0
    for i in range(len(places)):
        if arrivals[i] < n_steps:
            cells[places[i]] = used & _ALL << np.uint64(max(arrivals[i], 0))
            queue[queued], waits[places[i]] = places[i], True
            queued += 1
    _peel(cells, queue, queued, waits, np.uint64(stride))
    flips = np.empty(len(places), np.uint64)
    for i in range(len(places)):
        word = cells[places[i]]
        flips[i] = used & (word ^ (word << _ONE | in_skeleton[i]))
        in_skeleton[i] = word >> np.uint64(_BITS - 1)
    return flips


@kernel
def _peel(cells: NDArray, queue: NDArray, queued: int, waits: NDArray, stride: np.uint64) -> None:
    """Thin `cells` in place. Lists grow by a store and a conditional count, to avoid branches."""
    doomed = np.empty((len(queue), 2), np.uint64)
    is_first = True
    while queued:
        kept = deleted = 0
        for place in queue[:queued]:
            first, second = _deletable(cells, place, stride)
            now, later = (first, second) if is_first else (second, first)
            doomed[deleted, 0], doomed[deleted, 1] = place, now
            deleted += now != _NOTHING
            stays = (later & ~now) != _NOTHING
            queue[kept], waits[place] = place, stays
            kept += stays
        for i in range(deleted):
            cells[doomed[i, 0]] &= ~doomed[i, 1]
        for i in range(deleted):
            place, steps = doomed[i, 0], doomed[i, 1]
            for row in range(np.uint64(3)):
                for column in range(np.uint64(3)):
                    other = place - stride - _ONE + row * stride + column
                    joins = ((cells[other] & steps) != _NOTHING) & (not waits[other])
                    queue[kept] = other
                    waits[other] |= joins
                    kept += joins
        queued, is_first = kept, not is_first


@inlined
def _deletable(cells: NDArray, place: np.uint64, stride: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The steps at which each of the two alternating passes deletes a pixel."""
    above, below = place - stride, place + stride
    nw, n, ne = cells[above - _ONE], cells[above], cells[above + _ONE]
    w, e = cells[place - _ONE], cells[place + _ONE]
    sw, s, se = cells[below - _ONE], cells[below], cells[below + _ONE]
    # The paper's conditions: the neighbours form one piece, and min(N1, N2) is 2 or 3.
    any_piece, two_pieces, _ = _count(~e & (ne | n), ~n & (nw | w), ~w & (sw | s), ~s & (se | e))
    _, two_of_n1, all_of_n1 = _count(e | ne, n | nw, w | sw, s | se)
    _, two_of_n2, all_of_n2 = _count(ne | n, nw | w, sw | s, se | e)
    simple = cells[place] & any_piece & ~two_pieces & two_of_n1 & two_of_n2
    simple &= ~(all_of_n1 & all_of_n2)
    return simple & ~(e & (ne | n | ~se)), simple & ~(w & (sw | s | ~nw))


@inlined
def _count(a: np.uint64, b: np.uint64, c: np.uint64, d: np.uint64) -> tuple:
    """The bits that are set in at least one word, in at least two, and in all four."""
    return a | b | c | d, (a & b) | (c & d) | ((a | b) & (c | d)), a & b & c & d


@kernel
def _by_step(pixels: NDArray, flips: NDArray, n_steps: int) -> tuple[NDArray, NDArray]:
    """Counting-sort the flips. Returns their pixels, and how many each step has."""
    counts = np.zeros(n_steps, np.intp)
    for word in flips:
        while word:
            counts[_POSITIONS[(word & ~(word - _ONE)) % _MODULUS]] += 1
            word &= word - _ONE
    cursors = np.cumsum(counts) - counts
    changes = np.empty(counts.sum(), np.intp)
    for i in range(len(flips)):
        word = flips[i]
        while word:
            step = _POSITIONS[(word & ~(word - _ONE)) % _MODULUS]
            changes[cursors[step]] = pixels[i]
            cursors[step] += 1
            word &= word - _ONE
    return changes, counts
