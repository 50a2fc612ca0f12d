"""A network's reduced features on their coarse grid, read at the pixel classifier's sites."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg.features.resampling import resized
from learnseg.features.sites import Sites
from learnseg.pixels.scene import Evidence, Scene

NAME = "backbone"

# How far to either side of a site features are compared, in cells of the grid.
_REACHES = np.array([0.35, 0.8, 1.8], np.float32)
_COMPARED = 48
_OWN, _ACROSS = 12, 6
CUES_A_LAYER = len(_REACHES) + _OWN + _ACROSS
_SHARPNESS = (6, 16)
N_LIKENESSES = len(_SHARPNESS)


@dataclass(frozen=True, eq=False)
class Tokens:
    """`codes` are `(h, w, layers, k)` float16, and `guesses` uint8 maps of the whole image."""

    codes: np.ndarray
    guesses: tuple[np.ndarray, ...]

    @property
    def given(self) -> dict[str, Evidence]:
        return {NAME: self._evidence}

    def resampled(self, resample: Callable[[np.ndarray], np.ndarray]) -> "Tokens":
        codes = resample(self.codes.reshape(*self.codes.shape[:2], -1)).reshape(self.codes.shape)
        return Tokens(codes.astype(np.float16), tuple(map(resample, self.guesses)))

    def _evidence(self, scene: Scene, sites: Sites) -> tuple[list[np.ndarray], list[np.ndarray]]:
        codes = self.codes[..., :_COMPARED].astype(np.float32)
        scale = np.divide(codes.shape[:2], scene.shape).astype(np.float32)
        cues = _read(codes, scale, sites.rows, sites.columns, sites.cosine, sites.sine)
        planes = [*self.guesses, *self._likenesses(scene.maps.get("areas"))]
        return [resized(plane, scene.shape[::-1]) for plane in planes], list(cues.T.copy())

    def _likenesses(self, areas: np.ndarray | None) -> list[np.ndarray]:
        """The mean of `areas` over the cells that resemble each cell."""
        shape = self.codes.shape[:2]
        if areas is None:
            return [np.zeros(shape, np.uint8)] * N_LIKENESSES
        rows = self.codes[:, :, -1].reshape(shape[0] * shape[1], -1).astype(np.float32)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6
        alike, shares = rows @ rows.T - 1, resized(areas, shape[::-1]).ravel()
        weights = (np.exp(sharpness * alike) for sharpness in _SHARPNESS)
        means = ((w @ shares / w.sum(axis=1)).reshape(shape) for w in weights)
        return [cv2.convertScaleAbs(mean, alpha=255) for mean in means]


@kernel
def _read(
    codes: np.ndarray,
    scale: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    cosine: np.ndarray,
    sine: np.ndarray,
) -> np.ndarray:
    """For each layer: distances across the site, then its leading codes and their differences."""
    height, width, n_layers, size = codes.shape
    flat = codes.reshape(height, width, n_layers * size)
    cues = np.zeros((len(rows), n_layers * CUES_A_LAYER), np.uint8)
    ahead, behind = np.empty((2, n_layers * size), np.float32)
    for i in range(len(rows)):
        y, x = (rows[i] + 0.5) * scale[0] - 0.5, (columns[i] + 0.5) * scale[1] - 0.5
        for r, reach in enumerate(_REACHES):
            _between_cells(flat, y + reach * sine[i], x + reach * cosine[i], ahead)
            _between_cells(flat, y - reach * sine[i], x - reach * cosine[i], behind)
            for layer in range(n_layers):
                first, start = layer * CUES_A_LAYER, np.uint64(layer * size)
                total = np.int32(0)  # Unlike a sum of floats, it may be taken in vectors.
                for k in range(size):
                    gap = ahead[start + np.uint64(k)] - behind[start + np.uint64(k)]
                    total = np.int32(
                        total + np.int32(min(gap * gap, np.float32(9)) * np.float32(1e5))
                    )
                cues[i, first + r] = min(0.5 * np.sqrt(total), 255)
                for k in range(min((_OWN, _ACROSS, 0)[r], size)):
                    a, b = ahead[layer * size + k], behind[layer * size + k]
                    value = 128 + 90 * (a + b) if r == 0 else 300 * abs(a - b)
                    cues[i, first + len(_REACHES) + r * _OWN + k] = min(max(value, 0), 255)
    return cues


@kernel
def _between_cells(cells: np.ndarray, y: float, x: float, blend: np.ndarray) -> None:
    y, x = min(max(y, 0), len(cells) - 1), min(max(x, 0), cells.shape[1] - 1)
    top, left = max(min(int(y), len(cells) - 1), 0), max(min(int(x), cells.shape[1] - 1), 0)
    bottom, right = min(top + 1, len(cells) - 1), min(left + 1, cells.shape[1] - 1)
    down, along = np.float32(y - top), np.float32(x - left)
    for k in range(len(blend)):
        upper = cells[top, left, k] + along * (cells[top, right, k] - cells[top, left, k])
        lower = cells[bottom, left, k] + along * (cells[bottom, right, k] - cells[bottom, left, k])
        blend[k] = upper + down * (lower - upper)
