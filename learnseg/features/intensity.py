"""Bring pixel values of any type to the 8 bits that views are computed from."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from learnseg._checks import check_image, require
from learnseg.io.storage import storable

logger = logging.getLogger("learnseg")

# Resizing and sharpening push floats a little past 1 or 255.
_OVERSHOOT = 1.5
# Deep data is taken at face value only if it spans this much of its type's range.
_FAIR_USE = 0.25
_ADVICE = "Scale it to 0–1 or 0–255, or train a model on images of this range."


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


def to_uint8(image: np.ndarray, window: IntensityRange | None = None) -> np.ndarray:
    """Return `image` as `(H, W, C)` uint8.

    Without a `window`, 8- and 16-bit types span their own range, as in scikit-image. Floats and
    wider integers have no useful range of their own, and may hold 0 to 1 or 0 to 255. A
    16-bit image whose peak is from 1,024 to 4,095 is 12-bit data.
    """
    image = check_image(image)
    if window is None and image.dtype == np.uint8:
        return np.ascontiguousarray(image)
    low, high = _limits(image, window) if window else _usual_limits(image)
    scaled = np.empty(image.shape, np.uint8)
    for start in range(0, len(image), 64):
        rows = (image[start : start + 64].astype(np.float64) - low) * (255 / (high - low))
        scaled[start : start + 64] = np.rint(rows.clip(0, 255, out=rows), out=rows)
    return scaled


def fit_window(images: Iterable[np.ndarray]) -> IntensityRange | None:
    """Return the range that a training set uses, or None if it is the usual one.

    Grey and RGB images get one range. The channels of others may be in different units.
    """
    whites, ranges = zip(*map(_measure, map(check_image, images)), strict=True)
    if set(whites) == {255}:
        return None
    deep = [one.max() for own, one in zip(whites, ranges, strict=True) if own > 255]
    if 255 in whites and deep and 0 < max(deep) < 2**12:
        raise ValueError(
            f"The set mixes 8-bit images with 16-bit ones that hold nothing above {max(deep):g}, "
            "which would be nearly black beside them. Scale them all to one range."
        )
    if len({one.shape for one in ranges}) > 1:
        raise ValueError("The images differ in their number of channels.")
    white = max(whites) or float(max(np.abs(one).max() for one in ranges) <= _OVERSHOOT)
    converted = [
        one * _conversion(own, one.max(), white) for own, one in zip(whites, ranges, strict=True)
    ]
    (least, low, _, _), (_, _, high, most) = np.min(converted, axis=0), np.max(converted, axis=0)
    low, high = np.where(low < high, (low, high), (least, most))
    if (low == high).all():
        return None
    full = white or 255
    if ((low >= -0.05 * full) & (high <= 1.05 * full) & (high - low >= _FAIR_USE * full)).all():
        usual = full <= 255 and least.min() >= -full / 2 and most.max() <= _OVERSHOOT * full
        return None if usual else IntensityRange((0,), (full,), white)
    high = np.where(low < high, high, low + np.maximum(np.abs(low), 1))
    return IntensityRange(tuple(low.tolist()), tuple(high.tolist()), white)


def _measure(image: np.ndarray) -> tuple[float, np.ndarray]:
    """Return an image's white, and rows of its least value, its bulk's two ends and its most."""
    axes = (0, 1, 2) if image.shape[2] in (1, 3) else (0, 1)
    least, most = image.min(axis=axes), image.max(axis=axes)
    bulk = np.array([least, most])
    if image.itemsize > 1:
        # A few hot pixels must not squeeze everything else into one grey level.
        step = max(1, int(np.sqrt(image.size / 1e6)))
        bulk = np.quantile(image[::step, ::step].astype(np.float64), [1e-4, 1 - 1e-4], axis=axes)
    return _white(image), np.array([least, *bulk, most], np.float64).reshape(4, -1)


def _white(image: np.ndarray) -> float:
    has_range = image.dtype.kind in "iu" and image.itemsize <= 2
    return float(np.iinfo(image.dtype).max) if has_range else 0.0


def _conversion(own: float, most: float, white: float) -> float:
    """The factor from an image with the white `own` and values up to `most`, to `white`."""
    # Measurements are kept as they are, and both 16-bit types hold the same counts.
    if not white or min(own, white) > 255:
        return 1.0
    if own:
        return white / own
    # `img_as_float` leaves nothing above 1, and a plain cast keeps the values.
    return white if most <= _OVERSHOOT else 1 / 255 if white == 1 else 1.0


def _limits(image: np.ndarray, window: IntensityRange) -> tuple[np.ndarray, np.ndarray]:
    """Return a window in the units of `image`, unless that would leave nothing of the image."""
    least, most = float(image.min()), float(image.max())
    factor = _conversion(_white(image), most, window.white)
    low, high = np.array([window.low, window.high]) / factor
    span, typical = high - low, np.median(image[::8, ::8], axis=(0, 1))
    far_off = (np.abs(typical - (low + high) / 2) > 3 * span).all()
    squeezed = most <= _OVERSHOOT and (most - least < span / 64).all() and image.dtype.kind == "f"
    if least < most and (far_off or (squeezed and not window.white)):
        raise ValueError(
            f"This {image.dtype} image holds values from {least:g} to {most:g}, but the model "
            f"expects {low.min():g} to {high.max():g}. Scale it as the training images were."
        )
    return low, high


def _usual_limits(image: np.ndarray) -> tuple[float, float]:
    low, high, white = float(image.min()), float(image.max()), _white(image)
    # Multiples of 257 are 8-bit values that were widened, however dark.
    if white > 255 and low < high < 2**14 and (image % 257).any():
        if low >= 0 and 2**10 <= high < 2**12:
            return 7.5, 7.5 + 255 * 16  # Rounding then keeps the top 8 of the 12 bits.
        if high < 2**12:
            raise ValueError(
                f"This 16-bit image holds nothing above {high:g}, so it is either nearly black or "
                f"data of fewer bits. {_ADVICE}"
            )
        logger.warning(
            "A 16-bit image stays under 16,384, and is taken to be dark. If it is 14-bit data, "
            "multiply it by 4."
        )
    if not white and low >= -0.5 and high <= _OVERSHOOT:
        return 0, 1
    if low >= -high / 2 and (white or high <= _OVERSHOOT * 255):
        return 0, white or 255
    raise ValueError(f"This {image.dtype} image holds values from {low:g} to {high:g}. {_ADVICE}")
