"""Good continuation: the line or arc through each pixel that a map supports on both sides."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg.features.suppression import normal_orientation

_N_DIRECTIONS = 24
# Each path has a curvature, and eight samples on either side at a spacing in pixels.
_STRAIGHT_PATHS = [(0.0, 5.0), (0.0, 2.5)]
_CURVED_PATHS = [(sign * step * 0.012, 3.0) for step in range(1, 9) for sign in (1, -1)]
_N_SAMPLES = 8
_MARGIN = 41
_FULL_SUPPORT = 255 // _N_SAMPLES
# A line supports paths that cross it at less than this angle.
_TUNING = np.radians(22)


@dataclass(frozen=True)
class Continuation:
    """`(H, W)` maps of the best path: the one whose weaker side has the most support.

    Attributes
    ----------
    support, straight_support : uint8 arrays
        That side's support, for the best of all paths and of the straight ones.
    curvature : uint8 array
        From 0 for a straight path to 255 for a radius of about ten pixels.
    cosine, sine : float32 arrays
        The path's normal, toward its centre if it is curved.
    """

    support: np.ndarray
    straight_support: np.ndarray
    curvature: np.ndarray
    cosine: np.ndarray
    sine: np.ndarray


def continuation(lines: np.ndarray) -> Continuation:
    """Try paths through every pixel of a float32 map of lines, with values in [0, 1]."""
    angles = cv2.convertScaleAbs(normal_orientation(lines), alpha=255 / np.pi)
    strength = cv2.convertScaleAbs(lines, alpha=255)
    evidence = np.zeros((_N_DIRECTIONS, *(np.add(lines.shape, 2 * _MARGIN))), np.uint8)
    for plane, tuning in zip(evidence, _tunings(), strict=True):
        agreeing = cv2.multiply(strength, cv2.LUT(angles, tuning), scale=_FULL_SUPPORT / 255**2)
        plane[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN] = agreeing

    straight, straight_best = _best_paths(evidence, _STRAIGHT_PATHS)
    curved, curved_best = _best_paths(evidence, _CURVED_PATHS)
    # One table of every path in every direction, the straight ones first.
    curvatures = np.repeat([path[0] for path in _STRAIGHT_PATHS + _CURVED_PATHS], _N_DIRECTIONS)
    normals = np.arange(len(curvatures)) % _N_DIRECTIONS * np.pi / _N_DIRECTIONS
    normals += np.pi * (curvatures < 0)
    best = np.where(
        curved > straight, curved_best + len(_STRAIGHT_PATHS) * _N_DIRECTIONS, straight_best
    )
    return Continuation(
        np.maximum(straight, curved),
        straight,
        (255 * np.abs(curvatures) / curvatures.max()).astype(np.uint8).take(best),
        np.cos(normals, dtype=np.float32).take(best),
        np.sin(normals, dtype=np.float32).take(best),
    )


@cache
def _tunings() -> np.ndarray:
    """For each direction, how well each of 256 angles agrees with it."""
    apart = np.arange(256) / 255 - np.arange(_N_DIRECTIONS)[:, None] / _N_DIRECTIONS
    apart = np.pi * np.abs((apart + 0.5) % 1 - 0.5)
    return (255 * (1 - (apart / _TUNING) ** 2).clip(0)).astype(np.uint8)


def _sample_places(paths: list[tuple[float, float]]) -> np.ndarray:
    """The direction, row and column of each sample of each path in each direction."""
    curvature, spacing = np.transpose(paths)[..., None, None]
    normal = np.arange(_N_DIRECTIONS)[:, None] * np.pi / _N_DIRECTIONS
    steps = np.arange(1, _N_SAMPLES + 1)
    distance = spacing * np.append(steps, -steps)
    turn = curvature * distance
    # The chord of an arc points half-way through its turn.
    chord = distance * np.sinc(turn / (2 * np.pi)) * 1j * np.exp(1j * (normal - turn / 2))
    direction = np.rint((normal - turn) * _N_DIRECTIONS / np.pi) % _N_DIRECTIONS
    places = np.rint([direction, chord.imag + _MARGIN, chord.real + _MARGIN]).astype(int)
    return places.reshape(3, -1, 2 * _N_SAMPLES)


def _best_paths(
    evidence: np.ndarray, paths: list[tuple[float, float]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pixel's best support, and the number of the path and direction that has it."""
    height, stride = evidence.shape[1] - 2 * _MARGIN, evidence.shape[2]
    width = stride - 2 * _MARGIN
    offsets = np.ravel_multi_index(tuple(_sample_places(paths)), evidence.shape)
    support, best = np.zeros((height, stride), np.uint8), np.zeros((height, stride), np.uint16)
    length = (height - 1) * stride + width
    _search(evidence.ravel(), offsets, support.ravel()[:length], best.ravel()[:length])
    return support[:, :width].copy(), best[:, :width]


@kernel
def _search(
    evidence: np.ndarray, offsets: np.ndarray, support: np.ndarray, best: np.ndarray
) -> None:
    block = 8192
    ahead, behind = np.empty(block, np.uint8), np.empty(block, np.uint8)
    for start in range(0, len(support), block):
        highest, holder = support[start : start + block], best[start : start + block]
        for path in range(len(offsets)):
            _add_eight(evidence[start:], offsets[path, :8], len(highest), ahead)
            _add_eight(evidence[start:], offsets[path, 8:], len(highest), behind)
            number = np.uint16(path)
            for i in range(len(highest)):
                weaker, before, earlier = min(ahead[i], behind[i]), highest[i], holder[i]
                highest[i], holder[i] = max(weaker, before), number if weaker > before else earlier


@kernel
def _add_eight(evidence: np.ndarray, offsets: np.ndarray, count: int, sums: np.ndarray) -> None:
    for first in (0, 4):
        a, b = evidence[offsets[first] :], evidence[offsets[first + 1] :]
        c, d = evidence[offsets[first + 2] :], evidence[offsets[first + 3] :]
        if first:
            for i in range(count):
                sums[i] += a[i] + b[i] + c[i] + d[i]
        else:
            for i in range(count):
                sums[i] = a[i] + b[i] + c[i] + d[i]
