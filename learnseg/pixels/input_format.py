"""The channels and the range of values that a model expects."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from learnseg._checks import (
    MAX_CHANNELS,
    check_image,
    masking_nan,
    missing_pixels,
    require,
    without_alpha,
)
from learnseg.features.intensity import (
    IntensityRange,
    checked_limits,
    fit_window,
    own_range,
    rescale,
    to_uint8,
    window_limits,
)
from learnseg.features.views import brightness
from learnseg.io.storage import storable

logger = logging.getLogger("learnseg")

Limits = tuple[np.ndarray | float, np.ndarray | float]

_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


@storable(name="InputFormat")
@dataclass(frozen=True)
class InputFormat:
    """The channels and the range of values that a model expects, fixed by its training set.

    Attributes
    ----------
    n_channels : int
    window : IntensityRange or None
        The values that become 0 and 255; None for a model of 8-bit images.

    Examples
    --------
    >>> InputFormat.of([np.zeros((4, 6, 3), np.uint8)]).prepare(np.ones((2, 5))).shape
    (2, 5, 3)
    """

    n_channels: int
    window: IntensityRange | None

    def __post_init__(self) -> None:
        require(
            0 < self.n_channels <= MAX_CHANNELS, f"images must have 1 to {MAX_CHANNELS} channels"
        )
        fits = self.window is None or len(self.window.low) in (1, self.n_channels)
        require(fits, "bad range of values")

    @classmethod
    def of(cls, images: Sequence[np.ndarray], *, quiet: bool = False) -> "InputFormat":
        """Return the format of a training set, in which grey and RGB images may mix."""
        counts: set[int] = set()

        def counted() -> Iterator[np.ndarray]:
            for image in map(_without_opaque_alpha, map(check_image, map(masking_nan, images))):
                counts.add(image.shape[2])
                yield image

        window = fit_window(counted())
        if window and window.high != (window.white,) and not quiet:
            logger.info("The model scales values from %s to 8 bits, by robust quantiles.", window)
        if len(counts) > 1 and counts != {1, 3}:
            raise ValueError(f"The images differ in their number of channels: {sorted(counts)}.")
        return cls(max(counts), window)

    def prepare(self, image: np.ndarray, limits: Limits | None = None) -> np.ndarray:
        """Return `image` as `(H, W, n_channels)` uint8. A part takes its whole's `limits`."""
        image = self._checked(image)
        pixels = to_uint8(image, self.window) if limits is None else rescale(image, *limits)
        if pixels.shape[2] == self.n_channels:
            return pixels
        return np.repeat(brightness(pixels)[..., None], self.n_channels, axis=2)

    def limits(self, image: np.ndarray) -> Limits:
        """Return the values of `image` that become 0 and 255, or refuse it as too far off."""
        image = self._checked(image)
        return checked_limits(image, self.window) if self.window else own_range(image)

    def levels(self, image: np.ndarray, limits: Limits | None = None) -> np.ndarray:
        """`prepare` for a model that adapts to each image: float32, unclipped, NaN if missing."""
        image, missing = self._checked(masking_nan(image)), missing_pixels(image)
        if limits is None:
            limits = window_limits(image, self.window) if self.window else own_range(image)
        low, high = limits
        levels = np.subtract(image, low, out=np.empty(image.shape, np.float32), dtype=np.float64)
        levels *= 255 / (high - low)
        if levels.shape[2] != self.n_channels:
            levels = np.repeat(levels, 3, axis=2) if self.n_channels == 3 else levels @ _LUMA
        if missing is not None:
            levels[missing] = np.nan
        return levels

    def _checked(self, image: np.ndarray) -> np.ndarray:
        image = check_image(image)
        if image.shape[2] != self.n_channels:
            image = without_alpha(_without_opaque_alpha(image))
        if image.shape[2] != self.n_channels and {image.shape[2], self.n_channels} != {1, 3}:
            raise ValueError(
                f"The model was trained on images of {self.n_channels} channels, "
                f"but this one has {image.shape[2]}."
            )
        return image


def _without_opaque_alpha(image: np.ndarray) -> np.ndarray:
    if image.shape[2] in (2, 4):
        alpha = image[..., -1]
        if alpha.min() == alpha.max() and alpha.flat[0] in (1, 255, 65535):
            return image[..., :-1]
    return image
