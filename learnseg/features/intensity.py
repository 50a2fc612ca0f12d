"""Bring pixel values of any type to the 8 bits that views are computed from.

Every range comes from the bulk of an image's values, which a hot pixel or a speck does not move.
`own_range` serves models of 8-bit images, and `fit_window` gives other models a range to keep.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from learnseg._checks import check_image, require
from learnseg.io.storage import storable

logger = logging.getLogger("learnseg")

_TAIL = 0.002  # The share of the values at each end that is not part of the bulk.
_SAMPLE = 250_000  # The pixels that it is measured on.
# Resizing and sharpening push floats a little past 1 or 255.
_OVERSHOOT = 1.1
# Data is taken at face value only if it spans this much of a customary range.
_FAIR_USE = 0.25
# A stretch stops where neighbouring pixels would typically differ by this share of the range.
_COARSEST_GRAIN = 1 / 16


@storable(name="Window")
@dataclass(frozen=True)
class IntensityRange:
    """The values that become 0 and 255: one pair for all channels, or a pair for each.

    `white` is the full scale of the type that they are in, or 0 if they are plain measurements.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    white: float

    def __post_init__(self) -> None:
        paired = len(self.low) == len(self.high) > 0 and np.less(self.low, self.high).all()
        finite = np.isfinite([*self.low, *self.high, self.white]).all()
        require(paired and finite and self.white >= 0, "bad range of values")

    def __str__(self) -> str:
        return f"{min(self.low):g} to {max(self.high):g}"


def to_uint8(image: np.ndarray, window: IntensityRange | None = None) -> np.ndarray:
    """Return `image` as `(H, W, C)` uint8, scaled from `window` or else from its `own_range`."""
    image = check_image(image)
    if window is None and image.dtype == np.uint8:
        return np.ascontiguousarray(image)
    return rescale(image, *(checked_limits(image, window) if window else own_range(image)))


def rescale(image: np.ndarray, low: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
    """Return an `(H, W, C)` image as uint8, with `low` at 0 and `high` at 255."""
    gain = 255 / np.where(high > low, np.subtract(high, low), np.inf)
    scaled = np.empty(image.shape, np.uint8)
    for start in range(0, len(image), 64):
        rows = (image[start : start + 64].astype(np.float64) - low) * gain
        scaled[start : start + 64] = np.rint(rows.clip(0, 255, out=rows), out=rows)
    return scaled


def bulk_range(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and greatest values of an `(H, W, C)` image, less its outliers.

    Grey and RGB images get one pair. The channels of others may be in different units, and get a
    pair each.
    """
    sample = _sample(image)
    planes = [sample] if image.shape[2] in (1, 3) else np.moveaxis(sample, 2, 0)
    low, high = np.transpose([_bulk(plane) for plane in planes])
    return low, high


def own_range(image: np.ndarray) -> tuple[float, float]:
    """Return the values of an `(H, W, C)` image that a model of 8-bit images takes as 0 and 255.

    They are those of a customary range that the image makes fair use of. Any other image is
    stretched, and the log says so.
    """
    sample, white = _sample(image), _white(image)
    # Eight-bit values stay as they are, however dark, and so do those that were only widened.
    levels = sample * (255 / (white or 1))
    if (np.abs(levels - np.rint(levels).clip(0, 255)) < 0.003).all() and levels.max() > 0.5:
        return 0, white or 1
    low, high = _bulk(sample)
    for full in (255, 4095, white) if white else (1, 255):
        if _uses(low, high, full) and (not white or high <= full):
            # With these ends, rounding keeps the top 8 of the 12 bits.
            return (7.5, 7.5 + 255 * 16) if full == 4095 else (0, full)
    if low == high:
        return 0, max(high, white or (1 if high <= 1 else 255))

    # Small bright parts, such as a lamp in an HDR photograph, must not leave the rest black.
    body = np.quantile(sample, 0.9) - low
    grain = np.median(np.abs(np.diff(sample, axis=1))) if sample.shape[1] > 1 else 0
    if 0 < body < (high - low) / 16:
        high = min(high, low + max(2 * body, 4 * grain / _COARSEST_GRAIN))
    # Nor may an empty field's noise become a texture.
    high = max(high, low + grain / _COARSEST_GRAIN)
    logger.warning(
        "An image of %s fills no customary range, so it is scaled to 8 bits from its own robust "
        "quantiles. To choose the range, convert it to uint8 yourself.",
        image.dtype,
    )
    return low, high


def fit_window(images: Iterable[np.ndarray]) -> IntensityRange | None:
    """Return the one range that a set of images uses, or None if they all have 8 bits."""
    measured = [(_white(one), np.array(bulk_range(one))) for one in map(check_image, images)]
    whites = {own for own, _ in measured}
    if whites == {255}:
        return None
    deep = [ends.max() for own, ends in measured if own > 255]
    if 255 in whites and deep and 0 < max(deep) < 2**12:
        raise ValueError(
            f"The set mixes 8-bit images with 16-bit ones whose values end at {max(deep):g}, "
            "which would be nearly black beside them. Scale them all to one range."
        )
    if len({ends.shape for _, ends in measured}) > 1:
        raise ValueError("The images differ in their number of channels.")
    white = max(whites) or float(max(np.abs(ends).max() for _, ends in measured) <= _OVERSHOOT)
    converted = np.array([ends * _conversion(own, ends.max(), white) for own, ends in measured])
    low, high = converted[:, 0].min(axis=0), converted[:, 1].max(axis=0)
    if (low == high).all():
        return None
    full = white or 255
    if _uses(low, high, full):
        return IntensityRange((0,), (full,), full)
    high = np.where(low < high, high, low + np.maximum(np.abs(low), 1))
    return IntensityRange(tuple(low.tolist()), tuple(high.tolist()), white)


def window_limits(image: np.ndarray, window: IntensityRange) -> tuple[np.ndarray, np.ndarray]:
    """Return a window in the units of an `(H, W, C)` image."""
    factor = _conversion(_white(image), bulk_range(image)[1].max(), window.white)
    return np.divide(window.low, factor), np.divide(window.high, factor)


def checked_limits(image: np.ndarray, window: IntensityRange) -> tuple[np.ndarray, np.ndarray]:
    """Return `window_limits`, unless they would leave little of the image."""
    (start, end), (low, high) = bulk_range(image), window_limits(image, window)
    if (start == end).all():
        return low, high
    # The image's ends and middle, where the window runs from 0 to 1.
    sample = _sample(image)
    axes = (0, 1, 2) if len(start) == 1 else (0, 1)
    middle = np.nanmedian(np.where((start <= sample) & (sample <= end), sample, np.nan), axes)
    first, middle, last = ((one - low) / (high - low) for one in (start, middle, end))
    faint = (last - first < 1 / 12).all()
    other_units = (last - first < 1 / 64).all() and end.max() <= 1.5 < high.min() / 16
    found = (
        f"This {image.dtype} image holds values from {start.min():g} to {end.max():g}, but the "
        f"model expects {low.min():g} to {high.max():g}"
    )
    blinding = (last > 8) & (np.mean(sample > high, axes) > 0.05)
    far_off = (middle > 1.1) | (middle < (-0.02 if faint else -0.5)) | blinding
    if other_units or far_off[start < end].mean() >= 0.5:
        raise ValueError(
            f"{found}. Scale it as the training images were, or train on such images too."
        )
    if faint:
        logger.warning("%s, so it looks nearly blank.", found)
    elif ((last > 1.5) | (first < -0.5)).any():
        logger.warning("%s, so detail beyond that is lost.", found)
    return low, high


def strided(image: np.ndarray) -> np.ndarray:
    """Return the pixels that ranges are measured on. The image need not be in memory."""
    step = max(1, int(np.sqrt(image.shape[0] * image.shape[1] / _SAMPLE)))
    return image[::step, ::step]


def _sample(image: np.ndarray) -> np.ndarray:
    return strided(image).astype(np.float64)


def _bulk(values: np.ndarray) -> tuple[float, float]:
    values = values.ravel()
    least, most = values.min(), values.max()
    low, high = _without_tails(values)
    # A fill value or saturation may cover any area. It is one value, far from all the others.
    others = values[(values > least) & (values < most)]
    if others.size > values.size / 20:
        start, end = _without_tails(others)
        if (reach := 2 * (end - start)) > 0:
            low, high = start if low < start - reach else low, end if high > end + reach else high
    return (low, high) if low < high else (least, most)


def _without_tails(values: np.ndarray) -> tuple[float, float]:
    tail = int(_TAIL * values.size)
    ordered = np.partition(values, [tail, values.size - 1 - tail])
    return ordered[tail], ordered[-1 - tail]


def _uses(low: np.ndarray | float, high: np.ndarray | float, full: float) -> bool:
    """Whether values lie within the range from 0 to `full`, and span a fair part of it."""
    inside = (low >= (1 - _OVERSHOOT) * full) & (high <= _OVERSHOOT * full)
    return bool(np.all(inside & (high - low >= _FAIR_USE * full)))


def _white(image: np.ndarray) -> float:
    has_range = image.dtype.kind in "iu" and image.itemsize <= 2
    return float(np.iinfo(image.dtype).max) if has_range else 0.0


def _conversion(own: float, high: float, white: float) -> float:
    """The factor from an image with the white `own` and a bulk up to `high`, to `white`."""
    # Measurements are kept as they are, and both 16-bit types hold the same counts.
    if not white or min(own, white) > 255:
        return 1.0
    if own:
        return white / own
    # `img_as_float` leaves nothing much above 1, and a plain cast keeps the values.
    return white if high <= 1.5 else 1 / 255 if white == 1 and high > 16 else 1.0
