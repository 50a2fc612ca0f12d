"""Gabor energy, computed with separable filters."""

from functools import cache, partial, reduce

import cv2
import numpy as np

from learnseg.features.gradients import magnitude


def gabor_energy(plane: np.ndarray, wavelength: int, angle: float) -> np.ndarray:
    """Return, as uint8, how strongly a uint8 plane oscillates along the direction `angle`."""
    filtered = partial(cv2.sepFilter2D, plane.astype(np.float32), -1, borderType=cv2.BORDER_REFLECT)
    even, odd = (
        reduce(cv2.add, (filtered(*term) for term in terms))
        for terms in _filters(wavelength, angle)
    )
    return cv2.convertScaleAbs(magnitude(even, odd), alpha=10)


@cache
def _filters(wavelength: int, angle: float) -> list[list[tuple[np.ndarray, np.ndarray]]]:
    """Return the even and the odd filter, each as a sum of separable terms."""
    offsets = np.arange(-wavelength, wavelength + 1)
    y, x = np.meshgrid(offsets, offsets, indexing="ij")
    envelope = np.exp(-(x**2 + y**2) / (2 * (0.4 * wavelength) ** 2))
    envelope /= envelope.sum()
    wave = np.exp(2j * np.pi / wavelength * (x * np.cos(angle) + y * np.sin(angle)))
    # Without its mean the filter ignores plain brightness.
    complete = envelope * (wave - (envelope * wave).sum())
    filters = []
    for part in complete.real, complete.imag:
        down, strengths, along_row = np.linalg.svd(part)
        terms = np.flatnonzero(strengths > 1e-6 * strengths[0])
        filters.append([(along_row[i] * strengths[i], down[:, i].copy()) for i in terms])
    return filters
