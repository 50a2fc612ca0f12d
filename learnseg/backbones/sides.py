"""Cues that compare a backbone's codes on the two sides of each site."""

from typing import Any

import cv2
import numpy as np
from llvmlite import ir

from learnseg._jit import kernel
from learnseg._parallel import shares, thread_each
from learnseg._vectors import BYTE, FLOAT, Vectors, vector_step
from learnseg.features.sites import Sites

# How far to either side of a site codes are compared, in cells of the grid.
_REACHES = np.array([0.35, 0.8, 1.8], np.float32)
_COMPARED = 48
_OWN, _ACROSS = 12, 6
CUES_A_LAYER = len(_REACHES) + _OWN + _ACROSS


def side_cues(
    codes: np.ndarray, shape: tuple[int, ...], sites: Sites, n_jobs: int | None = 1
) -> np.ndarray:
    """Return `(layers * CUES_A_LAYER, n_sites)` bytes, from `(h, w, layers, k)` codes of an image.

    A layer's cues are the distances between the two sides at each reach, then the means of its
    leading codes at the first reach, and their differences at the second.
    """
    cells = np.zeros((*codes.shape[:3], _COMPARED), np.float32)
    cells[..., : codes.shape[3]] = codes[..., :_COMPARED]
    scale = np.divide(codes.shape[:2], shape).astype(np.float32)
    cues = np.empty((len(sites), codes.shape[2] * CUES_A_LAYER), np.uint8)

    def read(some: slice) -> None:
        rows, columns = sites.rows[some], sites.columns[some]
        _read(cells, scale, rows, columns, sites.cosine[some], sites.sine[some], cues[some])

    thread_each(read, shares(len(sites), n_jobs), n_jobs)
    return cv2.transpose(cues) if len(cues) else cues.T


@kernel
def _read(
    cells: np.ndarray,
    scale: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    cosine: np.ndarray,
    sine: np.ndarray,
    cues: np.ndarray,
) -> None:
    height, width, n_layers, _ = cells.shape
    corners, fractions = np.empty((2, 4), np.uint64), np.empty((2, 2), np.float32)
    for i in range(len(rows)):
        middle = (rows[i] + 0.5) * scale[0] - 0.5, (columns[i] + 0.5) * scale[1] - 0.5
        for r, reach in enumerate(_REACHES):
            for side in range(2):
                step = -reach if side else reach
                y = min(max(middle[0] + step * sine[i], 0), height - 1)
                x = min(max(middle[1] + step * cosine[i], 0), width - 1)
                top, left = max(min(int(y), height - 1), 0), max(min(int(x), width - 1), 0)
                bottom, right = min(top + 1, height - 1), min(left + 1, width - 1)
                for corner in range(4):
                    cell = (bottom if corner > 1 else top) * width + (right if corner % 2 else left)
                    corners[side, corner] = cell * n_layers
                fractions[side, 0], fractions[side, 1] = y - top, x - left
            for layer in range(n_layers):
                _compare(cells, layer, corners, fractions, r, cues, i * n_layers + layer)


@vector_step
def _compare(
    v: Vectors, cells: Any, layer: Any, corners: Any, fractions: Any, r: Any, cues: Any, row: Any
) -> None:
    """Interpolate one layer's codes on both sides, and write the cues of the reach `r`."""
    code, cells, cues = v.code, v.at(cells, layer, _COMPARED), v.at(cues, row, CUES_A_LAYER)

    def between(first: Any, second: Any, fraction: int) -> Any:
        share = v.repeat(v.item(fractions, fraction), _COMPARED)
        return code.fadd(first, code.fmul(share, code.fsub(second, first)))

    def codes_of(side: int) -> Any:
        starts = (v.at(cells, v.item(corners, 4 * side + k), _COMPARED) for k in range(4))
        a, b, c, d = (v.load(start, _COMPARED, FLOAT) for start in starts)
        return between(between(a, b, 2 * side + 1), between(c, d, 2 * side + 1), 2 * side)

    def at_most(values: Any, limit: float) -> Any:
        return code.select(
            code.fcmp_ordered("<", values, values.type(limit)), values, values.type(limit)
        )

    def write(first: int, count: int, values: Any) -> None:
        values = at_most(v.pick(values, values, range(count)), 255)
        values = code.select(code.fcmp_ordered(">", values, values.type(0)), values, values.type(0))
        whole = code.fptosi(values, ir.VectorType(ir.IntType(32), count))
        v.store(v.at(cues, first), code.trunc(whole, ir.VectorType(BYTE, count)))

    ahead, behind = codes_of(0), codes_of(1)
    floats, gap = ahead.type, code.fsub(ahead, behind)
    # Unlike a sum of floats, one of integers is the same in any order.
    squares = code.fmul(at_most(code.fmul(gap, gap), 9), floats(1e5))
    total = v.total(code.fptosi(squares, ir.VectorType(ir.IntType(32), _COMPARED)))
    distance = code.fmul(v.apply("sqrt.f32", code.sitofp(total, FLOAT)), FLOAT(0.5))
    code.store(code.fptoui(at_most(distance, 255), BYTE), v.at(cues, r))
    with v.when(r, 0):
        means = code.fadd(code.fmul(code.fadd(ahead, behind), floats(90)), floats(128))
        write(len(_REACHES), _OWN, means)
    with v.when(r, 1):
        sizes = v.apply(f"fabs.v{_COMPARED}f32", gap)
        write(len(_REACHES) + _OWN, _ACROSS, code.fmul(sizes, floats(300)))
