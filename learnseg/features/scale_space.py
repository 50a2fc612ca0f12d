"""Smooth filters at every octave of a Gaussian pyramid.

Each octave is described at its own resolution, so all of them together cost a third more than the
first. Cell `i` of octave `n` lies on pixel `i * 2**n`, and values in between are bilinear.

The filters are the local jet of Koenderink and van Doorn (1987), and means along short lines.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from learnseg._jit import kernel

# For each octave, `(n_filters, height, width)` float32 responses; there may be no filters.
Octaves = list[np.ndarray]

N_OCTAVES = 6

_BINOMIAL = np.array([1, 4, 6, 4, 1], np.float32) / 16
_WINDOW = np.ones((5, 5), np.uint8)
_N_JET, _N_LINES = 8, 4
_LINE_REACH = 5
_LINES = np.array(
    [
        np.rint(np.outer(np.arange(-_LINE_REACH, _LINE_REACH + 1), (np.sin(angle), np.cos(angle))))
        for angle in np.arange(8) * np.pi / 8
    ],
    np.int64,
)
# Responses grow linearly up to about this size and then as a square root, so that a faint
# structure and a strong one differ less than they do in contrast.
_KNEE = np.float32(0.02)
_HALF, _QUARTER, _TINY = np.float32(0.5), np.float32(0.25), np.float32(1e-12)


def filter_octaves(
    planes: Sequence[np.ndarray], n_shapes: int, n_tones: int, first: int = 0
) -> Octaves:
    """Describe float32 planes, whose values vary by about one, at every octave from `first`.

    Parameters
    ----------
    planes : sequence of (h, w) arrays
        At the resolution of octave `first`.
    n_shapes : int
        So many planes come first and get every filter.
    n_tones : int
        So many follow, and get their mean, its slope and its detail. The rest get their mean.
    first : int, default 0

    Returns
    -------
    list of (n_filters, h, w) arrays
        One for each octave from `first`. The planes' means come first, and in octave 0 the
        planes themselves before those.
    """
    octaves = []
    for number in range(first, N_OCTAVES):
        smooth = [_blur(plane) for plane in planes]
        values = smooth if number else [*planes, *smooth]
        n_tones = min(n_tones, len(planes) - n_shapes)
        count = len(values) + n_shapes * (3 + _N_JET + _N_LINES) + 2 * n_tones
        found = np.empty((count, *planes[0].shape), np.float32)
        at = len(values)
        np.stack(values, out=found[:at])
        for index, (plane, blurred) in enumerate(zip(planes, smooth, strict=True)):
            if index < n_shapes + n_tones:
                _detail(plane, blurred, found[at])
                at += 1
            if index < n_shapes:
                _jet(_padded(blurred, 1), found[at : at + _N_JET])
                at += _N_JET
                _lines(_padded(plane, _LINE_REACH), _LINES, found[at : at + _N_LINES])
                at += _N_LINES
                cv2.erode(blurred, _WINDOW, found[at])
                cv2.dilate(blurred, _WINDOW, found[at + 1])
                at += 2
            elif index < n_shapes + n_tones:
                _slope(_padded(blurred, 1), found[at])
                at += 1
        octaves.append(found)
        planes = [np.ascontiguousarray(plane[::2, ::2]) for plane in smooth]
    return octaves


def read_octaves(
    octaves: Sequence[tuple[int, np.ndarray]], rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the `(n_pixels, n_filters)` responses of (octave's number, responses) pairs."""
    table = np.empty((len(rows), sum(len(found) for _, found in octaves)), np.float32)
    at = 0
    for number, found in octaves:
        _read(found, number, rows, columns, table, at)
        at += len(found)
    return table


def _blur(plane: np.ndarray) -> np.ndarray:
    return cv2.sepFilter2D(plane, -1, _BINOMIAL, _BINOMIAL)


def _padded(plane: np.ndarray, margin: int) -> np.ndarray:
    return cv2.copyMakeBorder(plane, margin, margin, margin, margin, cv2.BORDER_REFLECT_101)


@kernel
def _compress(value: np.float32) -> np.float32:
    return value / np.sqrt(abs(value) + _KNEE)


@kernel
def _detail(plane: np.ndarray, blurred: np.ndarray, out: np.ndarray) -> None:
    for y in range(out.shape[0]):
        for x in range(out.shape[1]):
            out[y, x] = _compress(plane[y, x] - blurred[y, x])


@kernel
def _slope(padded: np.ndarray, out: np.ndarray) -> None:
    for y in range(out.shape[0]):
        above, row, below, slope = padded[y], padded[y + 1], padded[y + 2], out[y]
        for x in range(len(slope)):
            across, down = row[x + 2] - row[x], below[x + 1] - above[x + 1]
            slope[x] = _compress(_HALF * np.sqrt(across * across + down * down))


@kernel
def _jet(padded: np.ndarray, out: np.ndarray) -> None:
    """The gradient and its length; the Hessian's eigenvalues, orientation and value along it."""
    width = out.shape[2]
    # A loop with few arrays is one that the compiler turns into vector instructions.
    for y in range(out.shape[1]):
        above, row, below = padded[y], padded[y + 1], padded[y + 2]
        dx, dy, length, upper = out[0, y], out[1, y], out[2, y], out[3, y]
        lower, straight, oblique, along = out[4, y], out[5, y], out[6, y], out[7, y]
        for x in range(width):
            dx[x] = _HALF * (row[x + 2] - row[x])
        for x in range(width):
            dy[x] = _HALF * (below[x + 1] - above[x + 1])
        for x in range(width):
            straight[x] = _HALF * (row[x] + row[x + 2] - above[x + 1] - below[x + 1])
        for x in range(width):
            oblique[x] = _QUARTER * (above[x] + below[x + 2] - above[x + 2] - below[x])
        for x in range(width):
            ring = row[x] + row[x + 2] + above[x + 1] + below[x + 1]
            upper[x] = _HALF * ring - row[x + 1] - row[x + 1]
        for x in range(width):
            a, b = dx[x], dy[x]
            turned = straight[x] * (a * a - b * b) + oblique[x] * (a + a) * b
            along[x] = upper[x] + turned / (a * a + b * b + _TINY)
        for x in range(width):
            length[x] = np.sqrt(dx[x] * dx[x] + dy[x] * dy[x])
        for x in range(width):
            spread = np.sqrt(straight[x] * straight[x] + oblique[x] * oblique[x])
            lower[x] = upper[x] - spread
            upper[x] += spread
        for index in range(_N_JET):
            values = out[index, y]
            for x in range(width):
                values[x] = _compress(values[x])


@kernel
def _lines(padded: np.ndarray, lines: np.ndarray, out: np.ndarray) -> None:
    """The greatest, least, level and upright mean along a line, less the mean of all lines."""
    width, reach = out.shape[2], lines.shape[1] // 2
    sums, mean = np.empty((len(lines), width), np.float32), np.empty(width, np.float32)
    weight, share = np.float32(1 / lines.shape[1]), np.float32(1 / len(lines))
    for y in range(out.shape[1]):
        sums[:] = 0
        for index in range(len(lines)):
            total = sums[index]
            for step in range(lines.shape[1]):
                row = padded[y + reach + lines[index, step, 0], reach + lines[index, step, 1] :]
                for x in range(width):
                    total[x] += row[x]
        most, least, level, upright = out[0, y], out[1, y], out[2, y], out[3, y]
        for x in range(width):
            mean[x] = most[x] = least[x] = level[x] = sums[0, x]
        for x in range(width):
            upright[x] = sums[len(lines) // 2, x]
        for index in range(1, len(lines)):
            total = sums[index]
            for x in range(width):
                mean[x] += total[x]
                most[x] = total[x] if total[x] > most[x] else most[x]
                least[x] = total[x] if total[x] < least[x] else least[x]
        for index in range(_N_LINES):
            values = out[index, y]
            for x in range(width):
                values[x] = _compress(weight * (values[x] - share * mean[x]))


@kernel
def _read(
    found: np.ndarray,
    octave: int,
    rows: np.ndarray,
    columns: np.ndarray,
    table: np.ndarray,
    at: int,
) -> None:
    count, height, width = found.shape
    flat, cell = found.reshape(count, height * width), np.float32(0.5**octave)
    for i in range(len(rows)):
        top, left = rows[i] >> octave, columns[i] >> octave
        down = np.float32(rows[i] - (top << octave)) * cell
        along = np.float32(columns[i] - (left << octave)) * cell
        bottom = min(top + 1, height - 1) if down else top
        right = min(left + 1, width - 1) if along else left
        a, b = np.uint64(top * width + left), np.uint64(top * width + right)
        c, d = np.uint64(bottom * width + left), np.uint64(bottom * width + right)
        out = table[i, at:]
        for k in range(count):
            upper = flat[k, a] + along * (flat[k, b] - flat[k, a])
            lower = flat[k, c] + along * (flat[k, d] - flat[k, c])
            out[k] = upper + down * (lower - upper)
