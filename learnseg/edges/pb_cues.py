"""The oriented cues of multiscale Pb and gPb, each an `(8, H, W)` float32 array.

Arbeláez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation", 2011.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import cv2
import numpy as np

from learnseg.features.gradients import derivatives
from learnseg.features.half_discs import half_discs, histogram_gradients, normal_angles, value_bins
from learnseg.features.picture import brightness
from learnseg.features.suppression import suppress
from learnseg.features.textons import texton_map
from learnseg.grouping import intervening_contours, spectral_embedding

NORMALS = normal_angles(8).astype(np.float32)
# Lightness, a, b and textons.
RADII = ((3, 5, 10), (5, 10, 20), (5, 10, 20), (5, 10, 20))
N_LOCAL_CUES = 12

_BINS = 25
_SOFTNESS = (2.0, 1.0, 1.0)
_TEXTONS = 32
_CONTOUR_GAIN = 1.8
_COLOUR_GAIN = 2.0  # Photographs use a small part of the range of a and b.


def local_cues(pixels: np.ndarray, n_jobs: int | None) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the radius and the half-disc gradients of each cue of a uint8 image, before fitting."""
    grey = brightness(pixels)
    rgb = pixels if pixels.shape[2] == 3 else cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    lightness, *colours = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab))
    stretched = (cv2.addWeighted(c, _COLOUR_GAIN, c, 0, 128 * (1 - _COLOUR_GAIN)) for c in colours)
    planes = lightness, *stretched, texton_map(grey, _TEXTONS, sigma=0.7)
    bins = *(value_bins(_BINS, softness) for softness in _SOFTNESS), np.eye(_TEXTONS)
    for plane, members, radii in zip(planes, bins, RADII, strict=True):
        for radius in radii:
            yield radius, histogram_gradients(plane, members, half_discs(radius), n_jobs)


def fit_parabolas(cue: np.ndarray, radius: int) -> np.ndarray:
    """Replace each value with a parabola's, fitted across the edge, which joins double peaks."""
    pairs = zip(cue, _parabola_filters(max(radius // 2, 3)), strict=True)
    return np.array([cv2.filter2D(plane, -1, weights) for plane, weights in pairs])


@cache
def _parabola_filters(radius: int) -> list[np.ndarray]:
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    filters = []
    for cosine, sine in zip(np.cos(NORMALS), np.sin(NORMALS), strict=True):
        across, along = x * cosine + y * sine, y * cosine - x * sine
        inside = np.hypot(across / radius, along / max(radius / 4, 1.5)) <= 1.001
        weights = np.zeros(x.shape, np.float32)
        weights[inside] = np.linalg.pinv(np.vander(across[inside], 3))[-1]
        filters.append(weights)
    return filters


def spectral_cue(local: np.ndarray, n_vectors: int, n_jobs: int | None) -> np.ndarray:
    """Add up the oriented slopes of a soft map's eigenvectors, each over its eigenvalue's root."""
    boundaries = np.minimum(_CONTOUR_GAIN * suppress(local, fade=0), 1)
    cue = np.zeros((len(NORMALS), *boundaries.shape), np.float32)
    if min(boundaries.shape) < 2 or boundaries.max() < 0.01:
        return cue
    values, vectors = spectral_embedding(intervening_contours(boundaries), n_vectors + 1, n_jobs)
    for value, vector in zip(values[1:], vectors[1:], strict=True):
        weight = np.float32(0.01 / (np.sqrt(value + 1e-6) * max(np.ptp(vector), 1e-12)))
        across, down = derivatives(vector * weight, 1.0)
        for plane, angle in zip(cue, NORMALS, strict=True):
            plane += np.abs(cv2.addWeighted(across, np.cos(angle), down, np.sin(angle), 0))
    return np.sqrt(cue)


def strength(oriented: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The best orientation's sum of cues in [0, 1]; about ½ at the regression's even odds."""
    return np.tanh(oriented.max(axis=0).clip(0) / (-2 * weights[-1]))


def sample_cues(
    pixels: np.ndarray, weights: np.ndarray | None = None, n_vectors: int = 0
) -> dict[str, np.ndarray]:
    """Read each cue on the crests of their sum, at its best orientation. Weights add gPb's cue."""
    cues = [fit_parabolas(cue, radius) for radius, cue in local_cues(pixels, 1)]
    shares = np.ones(N_LOCAL_CUES, np.float32) if weights is None else weights[:-1]
    total: Any = sum(share * cue for share, cue in zip(shares, cues, strict=True))
    if weights is not None:
        cues.append(spectral_cue(strength(total, weights), n_vectors, 1))
    crests = suppress(total.max(axis=0), fade=0) > 0
    rows, columns = crests.nonzero()
    best = total[:, rows, columns].argmax(axis=0)
    values = np.column_stack([cue[best, rows, columns] for cue in cues])
    return {"sites": np.flatnonzero(crests), "cues": values}


def weighted_sums(pixels: np.ndarray, weights: list[np.ndarray], n_jobs: int) -> list[np.ndarray]:
    """The parabola fit is linear, so cues of one radius are added up before it."""
    by_radius: dict[int, Any] = {}
    for index, (radius, cue) in enumerate(local_cues(pixels, n_jobs)):
        sums = by_radius.setdefault(radius, np.zeros((len(weights), *cue.shape), np.float32))
        for total, some in zip(sums, weights, strict=True):
            total += some[index] * cue
    return [
        np.sum([fit_parabolas(sums[k], radius) for radius, sums in by_radius.items()], axis=0)
        for k in range(len(weights))
    ]
