"""A ridge regression from each cell's codes to the labels of the pixels inside it."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import linalg

from learnseg.features.resampling import resized

SUBCELLS = 4

_NEIGHBOUR_CODES = 16
_RIDGES = (8, 32, 128, 512)


def probe_inputs(codes: np.ndarray) -> np.ndarray:
    """Return a row for each cell: its codes, its neighbours' leading ones, and their distances."""
    own = codes.astype(np.float32)
    height, width = own.shape[:2]
    padded = np.pad(own, [(1, 1), (1, 1), (0, 0), (0, 0)], "edge")
    parts = [own, np.ones_like(own[:, :, :1, :1])]
    for y, x in np.ndindex(3, 3):
        other = padded[y : y + height, x : x + width]
        if (y, x) != (1, 1):
            parts.append(np.linalg.norm(other - own, axis=3))
        if (y + x) % 2:
            parts.append(other[..., :_NEIGHBOUR_CODES])
    return np.hstack([part.reshape(height * width, -1) for part in parts])


def guess(codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a uint8 map for each target, with `SUBCELLS` pixels to a cell's side."""
    height, width = codes.shape[:2]
    values = (probe_inputs(codes) @ weights).reshape(height, width, -1, SUBCELLS, SUBCELLS)
    maps = values.transpose(2, 0, 3, 1, 4).reshape(-1, height * SUBCELLS, width * SUBCELLS)
    return tuple(cv2.convertScaleAbs((one + 0.15).clip(0), alpha=200) for one in maps)


def moments(codes: np.ndarray, targets: Sequence[np.ndarray], labelled: np.ndarray) -> np.ndarray:
    """Return one image's Xᵀ[X Y], over the cells that are labelled throughout."""
    height, width = codes.shape[:2]
    size = width * SUBCELLS, height * SUBCELLS
    maps = np.array([resized(target.astype(np.float32), size) for target in targets])
    by_cell = maps.reshape(-1, height, SUBCELLS, width, SUBCELLS).transpose(1, 3, 0, 2, 4)
    known = resized(labelled.astype(np.float32), (width, height)).ravel() > 0.95
    inputs = probe_inputs(codes)[known]
    return np.hstack([inputs.T @ inputs, inputs.T @ by_cell.reshape(len(known), -1)[known]])


def fit_probes(folds: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the weights for the summed `moments` of all folds, and those without each fold."""
    total = np.sum(folds, axis=0)
    if len(folds) == 1:  # A lone photograph has no others to be guessed from.
        weights = _solve(total, _RIDGES[1])
        return weights, [weights]
    trials = {ridge: [_solve(total - own, ridge) for own in folds] for ridge in _RIDGES}
    ridge = min(trials, key=lambda ridge: sum(map(_error, folds, trials[ridge])))
    return _solve(total, ridge), trials[ridge]


def _solve(sums: np.ndarray, ridge: float) -> np.ndarray:
    size = len(sums)
    factor = linalg.cho_factor(sums[:, :size] + ridge * np.eye(size))
    return np.ascontiguousarray(linalg.cho_solve(factor, sums[:, size:]), np.float32)


def _error(sums: np.ndarray, weights: np.ndarray) -> float:
    """The squared error, less a part that no weights change."""
    return np.sum(weights * (sums[:, : len(sums)] @ weights - 2 * sums[:, len(sums) :]))
