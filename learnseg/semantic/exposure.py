"""Take an image's gain and offset out of its values, and mix its channels into planes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from learnseg._checks import require_table
from learnseg._parallel import blocks
from learnseg.features.intensity import bulk_range
from learnseg.io.storage import storable

MOST_PLANES = 32

# A large image is measured on the crossings of so many bands of rows and of columns.
_BANDS, _BAND_WIDTH = 32, 16
_QUANTILES = 0.005, 0.5, 0.995
# Noise alone puts those ends so many of its deviations from the median of 2 by 2 means.
_NOISE_REACH = 1.3
# An empty field must not be stretched until its noise looks like structure.
_LEAST_SPREAD_IN_NOISE = 2.0
# Further than this many spreads from the centre, values are drawn in.
_LIMIT = np.float32(8)
# A median may lie this much further along an image's range than in any training image.
_LEEWAY = 0.03
# A range is all shading, or none, if these shares of it are left without the shading.
_LEVEL_SHARES = 0.5, 0.7
# Three channels are no colours if one's spread is so many times another's.
_UNLIKE = 4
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
    >>> Exposure(np.array([30.0]), np.array([10.0])).in_units(0, 510)
    Exposure(centre=array([60.]), spread=array([20.]))
    """

    centre: np.ndarray
    spread: np.ndarray

    def __post_init__(self) -> None:
        require_table("centre", self.centre, (len(self.spread),), float)
        require_table("spread", self.spread, (len(self.centre),), float, np.finfo(float).tiny)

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


@storable(name="Meter")
@dataclass(frozen=True, eq=False)
class Meter:
    """Measures exposures, as the training images call for.

    An image's centre is its median. But the median jumps to another class once that one covers
    half of the image, so it is held as near to each end of the range as it was in training.

    Attributes
    ----------
    is_rgb : bool
        Whether three channels are measured as one brightness.
    usual, most : (n_measured, 2) arrays
        The spreads by which a centre lies above the dark end, and below the bright end.
    """

    is_rgb: bool
    usual: np.ndarray
    most: np.ndarray

    def __post_init__(self) -> None:
        for table in self.usual, self.most:
            require_table("depths", table, (1 if self.is_rgb else len(self.most), 2), float, 0)

    @classmethod
    def of(cls, samples: Sequence[np.ndarray], swatches: Sequence[np.ndarray]) -> "Meter":
        """Learn from images' `sample_bands`, and from `(C, n)` values of each one's classes."""
        is_rgb = samples[0].shape[2] == 3
        if is_rgb:
            spreads = np.median([[one.spread for one in _read(s, False)] for s in samples], axis=0)
            is_rgb = bool(spreads.max() < _UNLIKE * spreads.min())
        depths = []
        for sample, values in zip(samples, swatches, strict=True):
            values = values.mean(axis=0, keepdims=True) if is_rgb else values
            # A rare class is no part of its image's range, but shows which way that would grow.
            ends = np.quantile(values, [0.1, 0.9], axis=1).T
            pairs = zip(_read(sample, is_rgb), ends, strict=True)
            found = np.array([one.depths(*end) for one, end in pairs])
            depths.append((found + 1e-9) / (found + 1e-9).sum(axis=1, keepdims=True))
        return cls(is_rgb, 4 * np.median(depths, axis=0), 4 * (np.max(depths, axis=0) + _LEEWAY))

    def measure(self, sample: np.ndarray) -> Exposure:
        """Return the exposure of an image's `sample_bands`. NaN is left out."""
        channels = zip(_read(sample, self.is_rgb), self.usual, self.most, strict=True)
        measures = np.array([(one.held_centre(*depths), one.spread) for one, *depths in channels])
        centre, spread = np.broadcast_to(measures, (sample.shape[2], 2)).T.copy()
        return Exposure(centre, spread)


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


class _Reading(NamedTuple):
    """One channel's 2 by 2 means, with NaN where they do not count, and their measures."""

    means: np.ndarray
    low: float
    centre: float
    high: float
    noise: float
    spread: float

    def depths(self, low: float = np.inf, high: float = -np.inf) -> np.ndarray:
        """How far the range, widened to these values, reaches each way beyond its noise."""
        reach = self.centre - min(self.low, low), max(self.high, high) - self.centre
        return np.maximum(np.subtract(reach, _NOISE_REACH * self.noise), 0)

    def held_centre(self, usual: np.ndarray, most: np.ndarray) -> float:
        """The median. If an end is over `most` spreads away, it is moved to be `usual` again."""
        depths = self.depths() / self.spread
        down, up = self.spread * np.minimum(2 * (depths - most), depths - usual).clip(0)
        if not down and not up:
            return self.centre
        # Shading widens the range too, but is no class.
        level = np.ptp(np.quantile(_without_shading(self.means), _QUANTILES))
        trust = np.interp(level / (self.high - self.low), _LEVEL_SHARES, (0, 1))
        return self.centre + trust * (up - down)


def _read(sample: np.ndarray, is_rgb: bool) -> list[_Reading]:
    values = np.moveaxis(_without_padding(sample), 2, 0).astype(float, order="C")
    if is_rgb:
        values = (values[:1] + values[1] + values[2]) / 3
    values = np.pad(values, [(0, 0), *((0, side % 2) for side in values.shape[1:])], "edge")
    a, b, c, d = (values[:, y::2, x::2] for y, x in np.ndindex(2, 2))
    return list(map(_read_channel, (a + b + c + d) / 4, (a - b - c + d) / 2))


def _read_channel(means: np.ndarray, grain: np.ndarray) -> _Reading:
    known = np.isfinite(means)
    if not known.any():
        return _Reading(means, 0, 0, 0, 0, 1)
    # A fill value that nobody declared lies far beyond all others.
    (least,), (most,) = bulk_range(means[known][:, None, None])
    known &= np.abs(means - (least + most) / 2) <= 2 * (most - least)
    low, centre, high = np.quantile(means[known], _QUANTILES)
    noise = 1.48 * np.median(np.abs(grain[known]))
    spread = max((high - low) / 4, _LEAST_SPREAD_IN_NOISE * noise)
    spread = spread or np.ptp(means[known]) / 4 or abs(centre) or 1
    return _Reading(np.where(known, means, np.nan), low, centre, high, noise, spread)


def _without_padding(sample: np.ndarray) -> np.ndarray:
    """Cut off margins of one value, unless that is also the image's own background."""
    for corner in sample[0, 0], sample[-1, -1]:
        sides = sample[0], sample[-1], sample[:, 0], sample[:, -1]
        if any((side == corner).all() for side in sides):
            other = (sample != corner).any(axis=2)
            inner = np.ix_(other.any(axis=1), other.any(axis=0))
            if other.any() and other[inner].mean() > 0.98 and np.ptp(sample[other], axis=0).any():
                return sample[inner]
    return sample


def _without_shading(means: np.ndarray) -> np.ndarray:
    """The known values, less the quadratic surface that fits them best."""
    known = np.isfinite(means)
    y, x = np.divide(np.nonzero(known), max(means.shape))
    terms, values = np.c_[np.ones_like(y), y, x, y * y, x * x, x * y], means[known]
    return values - terms @ np.linalg.lstsq(terms.T @ terms, terms.T @ values)[0]


def fit_mixing(samples: Sequence[np.ndarray], is_rgb: bool) -> np.ndarray:
    """Return the `(n_planes, C)` weights for `(C, n)` samples of standardised channels.

    The planes are brightness and two opponent colours for RGB, and otherwise principal components.
    """
    if is_rgb or len(samples[0]) == 1:
        return _OPPONENTS if is_rgb else np.ones((1, 1), np.float32)
    variances, axes = np.linalg.eigh(np.cov(np.hstack(samples)))
    variances, axes = variances[::-1][:MOST_PLANES].clip(0), axes.T[::-1][:MOST_PLANES]
    # Weak components are enlarged, but not so far that noise would equal the strongest.
    scales = np.sqrt(variances + 0.02 * variances[0] + 1e-6)
    return (axes * np.sign(axes.sum(axis=1) + 1e-9)[:, None] / scales[:, None]).astype(np.float32)
