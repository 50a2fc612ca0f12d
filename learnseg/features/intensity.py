"""Bring pixel values of any type to the 8 bits that views are computed from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from learnseg._checks import check_image
from learnseg._consistency import require

# Resizing and sharpening push floats a little past 1 or 255.
_OVERSHOOT = 1.5
# Deep data is taken at face value only if it spans this much of its type's range.
_FAIR_USE = 0.25
_ADVICE = "Scale it to 0–1 or 0–255, or train a model on images of this range."


@dataclass(frozen=True)
class Window:
    """The values that become 0 and 255, in a type whose white is `white` (1 if it has none)."""

    low: float
    high: float
    white: float

    def __post_init__(self) -> None:
        finite = np.isfinite([self.low, self.high, self.white]).all()
        require(finite and self.low < self.high and self.white >= 1, "bad range of values")


def to_uint8(image: np.ndarray, window: Window | None = None) -> np.ndarray:
    """Return `image` as `(H, W, C)` uint8.

    Without a `window`, 8- and 16-bit types span their own range, as in scikit-image. Floats and
    wider integers have no useful range of their own, and may hold 0 to 1 or 0 to 255.
    """
    image = check_image(image)
    if window is not None:
        low, high = np.divide([window.low, window.high], _conversion(image, window.white))
    elif image.dtype == np.uint8:
        return np.ascontiguousarray(image)
    else:
        low, high = 0, _full_scale(image)
    scaled = np.empty(image.shape, np.uint8)
    for start in range(0, len(image), 64):
        rows = (image[start : start + 64].astype(np.float64) - low) * (255 / (high - low))
        scaled[start : start + 64] = np.rint(rows.clip(0, 255, out=rows), out=rows)
    return scaled


def fit_window(images: Iterable[np.ndarray]) -> Window | None:
    """Return the range that a training set uses, or None if it is the usual one."""
    ranges, white, only_bytes = [], 0.0, True
    for image in map(check_image, images):
        white = white or _white(image)
        only_bytes &= image.dtype in (np.uint8, bool)
        bulk = extremes = [float(image.min()), float(image.max())]
        if not only_bytes:
            # A few hot pixels must not squeeze everything else into one grey level.
            step = max(1, int(np.sqrt(image.size / 1e6)))
            bulk = np.quantile(image[::step, ::step].astype(np.float64), [1e-4, 1 - 1e-4]).tolist()
        ranges.append(np.array([*bulk, *extremes]) * _conversion(image, white))
    low, _, least, _ = np.min(ranges, axis=0).tolist()
    _, high, _, most = np.max(ranges, axis=0).tolist()
    if low == high:
        low, high = least, most
    if only_bytes or low == high:
        return None
    for full in (1, 255) if white == 1 else (white,):
        if low >= -0.05 * full and high <= 1.05 * full and high - low >= _FAIR_USE * full:
            usual = full <= 255 and least >= -full / 2 and most <= _OVERSHOOT * full
            return None if usual else Window(0, full, white)
    return Window(low, high, white)


def _white(image: np.ndarray) -> float:
    has_range = image.dtype.kind in "iu" and image.dtype.itemsize <= 2
    return float(np.iinfo(image.dtype).max) if has_range else 1.0


def _conversion(image: np.ndarray, white: float) -> float:
    """The factor that takes values of `image` to those of a type with this `white`."""
    own = _white(image)
    if own > 1 and white > 1:
        # Both 16-bit types hold the same counts from a sensor.
        return 1.0 if min(own, white) > 255 else white / own
    # A plain cast keeps the values, and `img_as_float` leaves none above 1.
    return white if own == 1 and white > 1 and image.max() <= _OVERSHOOT else 1.0


def _full_scale(image: np.ndarray) -> float:
    low, high, white = float(image.min()), float(image.max()), _white(image)
    if white > 255 and 0 < high < 2**12 and low < high:
        raise ValueError(
            f"This 16-bit image holds nothing above {high:g}, so it is either nearly black or "
            f"data of fewer bits. {_ADVICE}"
        )
    if white > 1:
        return white
    if low >= -0.5 and high <= _OVERSHOOT:
        return 1
    if low >= -high / 2 and _OVERSHOOT < high <= _OVERSHOOT * 255:
        return 255
    raise ValueError(f"This {image.dtype} image holds values from {low:g} to {high:g}. {_ADVICE}")
