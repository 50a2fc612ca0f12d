"""Take an image's gain and offset out of its values, and mix its channels into planes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learnseg._checks import require_table
from learnseg._parallel import blocks
from learnseg.features.intensity import bulk_range
from learnseg.io.storage import storable

MOST_PLANES = 32

# A large image is measured on the crossings of so many bands of rows and of columns.
_BANDS, _BAND_WIDTH = 32, 16
# An empty field must not be stretched until its noise looks like structure.
_LEAST_SPREAD_IN_NOISE = 2.0
# Further than this many spreads from the centre, values are drawn in.
_LIMIT = np.float32(8)
_STRIP_VALUES = 100_000
_OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [2, -2, 0], [1, 1, -2]], np.float32)


@storable(name="Exposure")
@dataclass(frozen=True, eq=False)
class Exposure:
    """An image's typical value, and how far its values range.

    Attributes
    ----------
    centre, spread : (C,) arrays
        The channels of an RGB image share theirs, which keeps its colours.

    Examples
    --------
    >>> Exposure.of(np.tile([10.0, 10, 30, 30, 50, 50], (4, 1))[..., None])
    Exposure(centre=array([30.]), spread=array([10.]))
    """

    centre: np.ndarray
    spread: np.ndarray

    def __post_init__(self) -> None:
        require_table("centre", self.centre, (len(self.spread),), float)
        require_table("spread", self.spread, (len(self.centre),), float, np.finfo(float).tiny)

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Exposure":
        """Measure an `(H, W, C)` image, or its `sample_bands`. NaN is left out."""
        values = np.moveaxis(sample_bands(pixels), 2, 0).astype(float, order="C")
        if len(values) == 3:
            values = (values[:1] + values[1] + values[2]) / 3
        values = np.pad(values, [(0, 0), *((0, side % 2) for side in values.shape[1:])], "edge")
        a, b, c, d = (values[:, y::2, x::2] for y, x in np.ndindex(2, 2))
        measures = np.array(list(map(_measure, (a + b + c + d) / 4, (a - b - c + d) / 2)))
        centre, spread = np.broadcast_to(measures, (pixels.shape[2], 2)).T.copy()
        return cls(centre, spread)

    def in_units(self, low: np.ndarray | float, high: np.ndarray | float) -> "Exposure":
        """Return an exposure that was measured from 0 to 255, for values from `low` to `high`."""
        step = np.subtract(high, low) / 255
        return Exposure(low + self.centre * step, self.spread * step)

    def planes(self, pixels: np.ndarray, mixing: np.ndarray) -> np.ndarray:
        """Return `(n_planes, H, W)` float32 mixtures of the standardised channels."""
        exact = np.float32 if pixels.itemsize <= 2 else np.float64
        centre, spread = (one[:, None, None].astype(exact) for one in (self.centre, self.spread))
        planes = np.empty((len(mixing), *pixels.shape[:2]), np.float32)
        for rows in blocks(len(pixels), _STRIP_VALUES // pixels[0].size + 1):
            strip: np.ndarray = np.moveaxis(pixels[rows], 2, 0).astype(exact, order="C")
            values = (strip - centre) / spread
            values = values.clip(-1e6, 1e6, out=values).astype(np.float32, copy=False)
            values /= np.sqrt(1 + np.square(values / _LIMIT))
            planes[:, rows] = values if len(values) == 1 else np.tensordot(mixing, values, 1)
        return planes


def sample_bands(image: Any) -> np.ndarray:
    """Return at most 512 by 512 pixels from all over an image, which need not be in memory."""
    return np.asanyarray(select_bands(image))


def select_bands(image: Any) -> Any:
    """`sample_bands`, but lazy for a Dask array."""
    for axis in range(2):
        if image.shape[axis] > _BANDS * _BAND_WIDTH:
            starts = np.linspace(0, image.shape[axis] - _BAND_WIDTH, _BANDS).astype(int)
            chosen = np.add.outer(starts, np.arange(_BAND_WIDTH)).ravel()
            image = image[:, chosen] if axis else image[chosen]
    return image


def _measure(means: np.ndarray, grain: np.ndarray) -> tuple[float, float]:
    known = np.isfinite(means)
    if not known.any():
        return 0, 1
    means, grain = means[known], np.abs(grain[known])
    # A fill value that nobody declared lies far beyond all others.
    (least,), (most,) = bulk_range(means[:, None, None])
    real = np.abs(means - (least + most) / 2) <= 2 * (most - least)
    means, grain = means[real], grain[real]
    low, centre, high = np.quantile(means, [0.005, 0.5, 0.995])
    noise = 1.48 * np.median(grain)
    spread = max((high - low) / 4, _LEAST_SPREAD_IN_NOISE * noise)
    return centre, spread or np.ptp(means) / 4 or abs(centre) or 1


def fit_mixing(samples: Sequence[np.ndarray]) -> np.ndarray:
    """Return the `(n_planes, C)` weights for `(C, n)` samples of standardised channels.

    The planes are brightness and two opponent colours for RGB, and otherwise principal components.
    """
    n_channels = len(samples[0])
    if n_channels in (1, 3):
        return _OPPONENTS if n_channels == 3 else np.ones((1, 1), np.float32)
    variances, axes = np.linalg.eigh(np.cov(np.hstack(samples)))
    variances, axes = variances[::-1][:MOST_PLANES].clip(0), axes.T[::-1][:MOST_PLANES]
    # Weak components are enlarged, but not so far that noise would equal the strongest.
    scales = np.sqrt(variances + 0.02 * variances[0] + 1e-6)
    return (axes * np.sign(axes.sum(axis=1) + 1e-9)[:, None] / scales[:, None]).astype(np.float32)
