"""Checking an image, its boundaries and their front sides, and reducing them to a working size."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from learnseg._checks import without_alpha
from learnseg.features.filters import blur
from learnseg.features.geometry import budget_shape
from learnseg.features.intensity import to_uint8
from learnseg.features.views import in_three_channels
from learnseg.io.predictions import as_soft_map

WORKING_PIXELS = 103_000  # Half the width and height of 480p video.


@dataclass(frozen=True, eq=False)
class WorkingImage:
    """An image with its boundaries and their front sides, at no more than `WORKING_PIXELS`.

    Attributes
    ----------
    colours : (h, w, 3) uint8 array
    strength : (h, w) float32 array
        The boundaries, widened to allow for misplacement. Their strongest stretches are 1.
    front : (h, w, 2) float32 array
        The mean of the front vectors on nearby boundaries.
    peak : float
        The value of the given map that became 1.
    full_shape : (H, W)
    """

    colours: np.ndarray
    strength: np.ndarray
    front: np.ndarray
    peak: float
    full_shape: tuple[int, ...]

    @classmethod
    def of(
        cls, image: ArrayLike, boundaries: ArrayLike | None, front: ArrayLike | None = None
    ) -> "WorkingImage":
        """Check the arrays that a user gave, and reduce them."""
        colours = as_rgb(image)
        shape = colours.shape[:2]
        lines = np.zeros(shape, np.float32)
        if boundaries is not None:
            lines = as_boundary_map(boundaries, shape)
        size = budget_shape(shape, WORKING_PIXELS)
        strength = cv2.dilate(shrink_boundaries(lines, size), np.ones((3, 3), np.uint8))
        peak = robust_peak(strength)
        vectors = np.zeros((*size, 2), np.float32)
        if front is not None:
            vectors = mean_front(lines, as_vectors(front, shape, "front"), size)
        strength = np.minimum(blur(strength, 0.7) / np.float32(peak or 1), 1)
        return cls(shrink(colours, size), strength, vectors, peak, shape)


def as_rgb(image: ArrayLike) -> np.ndarray:
    """Return a grey or RGB image as (H, W, 3) uint8."""
    pixels = to_uint8(without_alpha(image))
    if pixels.shape[2] not in (1, 3):
        raise ValueError(f"the image must be grey or RGB, but has {pixels.shape[2]} channels")
    return in_three_channels(pixels)


def as_boundary_map(boundaries: ArrayLike, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return a boundary map as float32 in [0, 1]."""
    lines = np.clip(as_soft_map(boundaries), 0, 1, dtype=np.float32, order="C")
    if shape not in (None, lines.shape):
        raise ValueError(f"a boundary map has shape {lines.shape}, but the image {shape}")
    return lines


def robust_peak(lines: np.ndarray) -> float:
    """Return a map's 99.7th percentile, or half its maximum if that is more.

    Detectors differ in scale, and dividing by this lets one threshold serve them all.
    """
    return float(max(np.quantile(lines, 0.997), lines.max() / 2))


def as_vectors(vectors: ArrayLike, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Return a field of (row, column) vectors as float32."""
    array = np.ascontiguousarray(vectors, np.float32)
    if array.shape != (*shape, 2):
        raise ValueError(f"{name} must have shape {(*shape, 2)}, not {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinite values")
    return array


def mean_front(lines: np.ndarray, front: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Average the front vectors over nearby boundary pixels, on a grid of `shape`."""
    weights = blur(shrink(lines, shape), 1.5)[..., None]
    return blur(shrink(front * lines[..., None], shape), 1.5) / np.maximum(weights, 1e-6)


def shrink(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(array, shape[::-1], interpolation=cv2.INTER_AREA)


def shrink_boundaries(lines: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Keep each cell's greatest value, so that thin lines neither fade nor break."""
    for axis, size in enumerate(shape):
        lines = np.maximum.reduceat(lines, np.arange(size) * lines.shape[axis] // size, axis)
    return lines


def resize_labels(labels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample int32 labels at the pixels' centres."""
    return cv2.resize(labels.astype(np.int32), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def enlarge_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Enlarge a mask by interpolation, so that its outline stays smooth."""
    return cv2.resize(mask.astype(np.uint8) * 255, shape[::-1]) > 127


def frame_values(plane: np.ndarray) -> np.ndarray:
    """Return the values of the pixels along the image's four sides."""
    return np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])
