"""Box means of uint8 planes at several sizes, each at the lowest resolution that suits it.

A plane's pyramid holds it at each size, in a frame that repeats its border, so a box needs no
special case there and rows can be laid end to end. The means are stacked: a cell holds one byte of
each of `STACKED` planes, so one read gives them all.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import cv2
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from learnseg._checks import require
from learnseg._jit import kernel
from learnseg._vectors import BYTE, RUN, Vectors, vector_step

# How often each level halves the image, and the side of its box there. That gives boxes of
# 1, 3, 6, 10, 20, 40 and 80 pixels.
HALVINGS = np.array([0, 0, 1, 1, 2, 3, 4])
BOXES = np.array([1, 3, 3, 5, 5, 5, 5])
N_LEVELS = len(BOXES)
STACKED = RUN
_TOGETHER = 2 * RUN
_FRAME = 2
# The means of this many cells stay in the processor's nearest cache until they are stacked.
_CHUNK = 32 * _TOGETHER
_BYTES, _SHORTS = (ir.VectorType(kind, _TOGETHER) for kind in (BYTE, ir.IntType(16)))


@lru_cache(maxsize=16)
def layout(shape: tuple[int, ...]) -> np.ndarray:
    """Return rows for the height, the width, the stride and the number of cells at each halving.

    The mean around `(y, x)` is in the cell `y * stride + x`.
    """
    heights, widths = (-(-side >> np.arange(HALVINGS[-1] + 1)) for side in shape)
    strides = widths + 2 * _FRAME
    return np.array([heights, widths, strides, -(-heights * strides // _TOGETHER) * _TOGETHER])


def at_full_size(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a plane that may have been halved at its image's size."""
    if plane.shape == shape:
        return plane
    return np.ascontiguousarray(cv2.resize(plane, None, fx=2, fy=2)[: shape[0], : shape[1]])


def pyramid_of(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a plane of `shape` or a halved one, and its further halvings, smallest first."""
    sizes, first = layout(shape), int(plane.shape != shape)
    fits = plane.dtype == np.uint8 and plane.shape == (sizes[0, first], sizes[1, first])
    require(fits, "a plane must be uint8, and of its image's size or half of it")
    return _pyramid(np.ascontiguousarray(plane), sizes, first)


def write_means(
    pyramids: Sequence[np.ndarray], shape: tuple[int, ...], level: int, cells: np.ndarray
) -> None:
    """Write one level of up to `STACKED` pyramids into `(n, STACKED)` cells."""
    # A tuple of one length, so that the kernel compiles once.
    padded = (*pyramids, *[pyramids[0]] * (STACKED - len(pyramids)))
    _write_means(padded, len(pyramids), layout(shape), HALVINGS[level], BOXES[level], cells)


@kernel
def halve(plane: np.ndarray) -> np.ndarray:
    """Return the means of 2×2 blocks, repeating the last row or column of an odd size."""
    height, width = plane.shape
    halved = np.empty(((height + 1) // 2, (width + 1) // 2), np.uint8)
    sums = np.empty(width + 1, np.uint16)
    for y in range(len(halved)):
        below = min(2 * y + 1, height - 1)
        for x in range(width):
            sums[x] = np.uint16(plane[2 * y, x]) + np.uint16(plane[below, x])
        sums[width] = sums[width - 1]
        for x in range(halved.shape[1]):
            halved[y, x] = np.uint16(sums[2 * x] + sums[2 * x + 1] + np.uint16(2)) >> np.uint16(2)
    return halved


@kernel
def _start(sizes: np.ndarray, halvings: int) -> int:
    """Where a pyramid holds this halving, which is where the next smaller one ends."""
    start = 0
    for smaller in range(halvings + 1, sizes.shape[1]):
        start += (sizes[0, smaller] + 2 * _FRAME) * sizes[2, smaller]
    return start


@kernel
def _pyramid(plane: np.ndarray, sizes: np.ndarray, first: int) -> np.ndarray:
    # The last vectors that are read run past the end, by less than this.
    pyramid = np.empty(_start(sizes, first - 1) + 4 * _TOGETHER, np.uint8)
    for halvings in range(first, sizes.shape[1]):
        height, width, stride = sizes[0, halvings], sizes[1, halvings], sizes[2, halvings]
        top = _start(sizes, halvings)
        for y in range(height):
            row = top + (y + _FRAME) * stride + _FRAME
            if halvings == first:
                _copy(plane, y * width, pyramid, row, width)
            else:
                larger = sizes[2, halvings - 1]
                source = _start(sizes, halvings - 1) + (2 * y + _FRAME) * larger + _FRAME
                if width < _TOGETHER:
                    for x in range(width):
                        upper, lower = source + 2 * x, source + larger + 2 * x
                        total = pyramid[upper] + pyramid[upper + 1] + np.uint8(2)
                        pyramid[row + x] = (total + pyramid[lower] + pyramid[lower + 1]) >> 2
                else:
                    for x in range(0, width, _TOGETHER):
                        at = min(x, width - _TOGETHER)
                        _halve_run(pyramid, source + 2 * at, larger, row + at)
            pyramid[row - 2] = pyramid[row - 1] = pyramid[row]
            pyramid[row + width] = pyramid[row + width + 1] = pyramid[row + width - 1]
        for y in range(_FRAME):
            _copy(pyramid, top + _FRAME * stride, pyramid, top + y * stride, stride)
            last = top + (height + _FRAME - 1) * stride
            _copy(pyramid, last, pyramid, last + (y + 1) * stride, stride)
    return pyramid


@vector_step
def _copy(v: Vectors, source: Any, start: Any, target: Any, place: Any, count: Any) -> None:
    cgutils.raw_memcpy(v.code, v.at(target, place), v.at(source, start), count, 1)


@vector_step
def _halve_run(v: Vectors, pyramid: Any, source: Any, stride: Any, target: Any) -> None:
    code, upper, total = v.code, v.at(pyramid, source), _SHORTS(2)
    for row in upper, v.at(upper, stride):
        pairs = v.load(row, _TOGETHER, _SHORTS.element)
        halves = code.and_(pairs, _SHORTS(255)), code.lshr(pairs, _SHORTS(8))
        total = code.add(total, code.add(*halves))
    v.store(v.at(pyramid, target), code.trunc(code.lshr(total, _SHORTS(2)), _BYTES))


@kernel
def _write_means(
    pyramids: tuple[np.ndarray, ...],
    count: int,
    sizes: np.ndarray,
    halvings: int,
    box: int,
    cells: np.ndarray,
) -> None:
    stride, length = sizes[2, halvings], sizes[3, halvings]
    corner = _start(sizes, halvings) + (_FRAME - box // 2) * (stride + 1)
    for lane in range(count):
        if len(pyramids[lane]) < _start(sizes, halvings - 1) or len(cells) < length:
            raise ValueError("a pyramid lacks this level, or the cells have no room for it")
    sums, means = np.empty(_CHUNK + _TOGETHER, np.uint16), np.zeros((STACKED, _CHUNK), np.uint8)
    for first in range(0, length, _CHUNK):
        size = min(_CHUNK, length - first)
        for lane in range(count):
            _box_means(pyramids[lane], corner + first, stride, box, size, sums, means, lane)
        for cell in range(0, size, _TOGETHER):
            _stack(means, cell, cells, first + cell)


@vector_step
def _box_means(
    v: Vectors,
    pyramid: Any,
    corner: Any,
    stride: Any,
    box: Any,
    size: Any,
    sums: Any,
    means: Any,
    lane: Any,
) -> None:
    """Sum down the columns and then along the row, for `size` boxes from a top left corner on."""
    code, source, means = v.code, v.at(pyramid, corner), v.at(means, lane, _CHUNK)
    zero, step = size.type(0), size.type(_TOGETHER)
    for side in sorted(set(BOXES.tolist())):
        with v.when(box, side):
            with cgutils.for_range_slice(code, zero, code.add(size, step), step) as (x, _):
                rows = (v.load(v.at(v.at(source, x), stride, k), _TOGETHER) for k in range(side))
                v.store(v.at(sums, x), reduce(code.add, (code.zext(r, _SHORTS) for r in rows)))
            with cgutils.for_range_slice(code, zero, size, step) as (x, _):
                starts = (v.at(v.at(sums, x), k) for k in range(side))
                columns = (v.load(start, _TOGETHER, _SHORTS.element) for start in starts)
                total = reduce(code.add, columns, _SHORTS(side**2 // 2))
                v.store(v.at(means, x), code.trunc(code.udiv(total, _SHORTS(side**2)), _BYTES))


@vector_step
def _stack(v: Vectors, means: Any, first: Any, cells: Any, place: Any) -> None:
    planes = [v.load(v.at(v.at(means, first), k, _CHUNK), _TOGETHER) for k in range(STACKED)]
    cells = v.at(cells, place, STACKED)
    for cell, pair in enumerate(v.transposed(planes)):
        for half in 0, RUN:
            v.store(v.at(cells, cell + half, STACKED), v.pick(pair, pair, range(half, half + RUN)))
