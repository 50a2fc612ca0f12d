"""Points as complex numbers x + iy, and the motions of points and pictures."""

import cv2
import numpy as np


def points_of(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(mask)
    return columns + 1j * rows


def to_xy(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


def from_xy(pairs: np.ndarray) -> np.ndarray:
    return pairs[..., 0].astype(float) + 1j * pairs[..., 1].astype(float)


def as_complex(pairs: np.ndarray) -> np.ndarray:
    """Turn (row, column) points into x + iy."""
    return pairs[..., 1] + 1j * pairs[..., 0]


def as_pairs(points: np.ndarray) -> np.ndarray:
    return np.stack([points.imag, points.real], axis=-1)


def at(picture: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Read the pixels nearest to some points."""
    rows = (points.imag + 0.5).astype(np.intp).clip(0, picture.shape[0] - 1)
    columns = (points.real + 0.5).astype(np.intp).clip(0, picture.shape[1] - 1)
    return picture[rows, columns]


def moved(
    picture: np.ndarray, turn: complex, shift: complex, shape: tuple[int, ...], fill: float = 0
) -> np.ndarray:
    """Draw a picture with each point z at `turn * z + shift`."""
    columns = np.array([turn, 1j * turn, shift])
    matrix, size = np.array([columns.real, columns.imag]), (int(shape[1]), int(shape[0]))
    return cv2.warpAffine(picture, matrix, size, borderValue=(fill,) * 4)


def rigid_motion(
    starts: np.ndarray, ends: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The turn and shift that best take `starts` to `ends`, along the last axis."""
    weights = (weights + 1e-6) / (weights + 1e-6).sum(axis=-1, keepdims=True)
    start, end = (weights * starts).sum(axis=-1), (weights * ends).sum(axis=-1)
    spin = (weights * ends * starts.conj()).sum(axis=-1) - end * start.conj()
    turn = np.exp(1j * np.angle(spin + 1e-2))
    return turn, end - turn * start
