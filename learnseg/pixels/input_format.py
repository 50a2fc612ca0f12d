"""The channels and the range of values that a model expects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from learnseg._checks import MAX_CHANNELS, check_image, require, without_alpha
from learnseg.features.intensity import IntensityRange, fit_window, to_uint8
from learnseg.features.views import brightness
from learnseg.io.storage import storable


@storable(name="InputFormat")
@dataclass(frozen=True)
class InputFormat:
    """The channels and the range of values that a model expects, fixed by its training set.

    Attributes
    ----------
    n_channels : int
    window : IntensityRange or None
        The values that become 0 and 255; None for the usual range of each image's type.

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
    def of(cls, images: Sequence[np.ndarray]) -> "InputFormat":
        """Return the format of a training set, in which grey and RGB images may mix."""
        counts: set[int] = set()

        def counted() -> Iterator[np.ndarray]:
            for image in map(_without_opaque_alpha, map(check_image, images)):
                counts.add(image.shape[2])
                yield image

        window = fit_window(counted())
        if len(counts) > 1 and counts != {1, 3}:
            raise ValueError(f"The images differ in their number of channels: {sorted(counts)}.")
        return cls(max(counts), window)

    def prepare(self, image: np.ndarray) -> np.ndarray:
        """Return `image` as `(H, W, n_channels)` uint8."""
        image = check_image(image)
        if image.shape[2] != self.n_channels:
            image = without_alpha(_without_opaque_alpha(image))
        if image.shape[2] != self.n_channels and {image.shape[2], self.n_channels} != {1, 3}:
            raise ValueError(
                f"The model was trained on images of {self.n_channels} channels, "
                f"but this one has {image.shape[2]}."
            )
        pixels = to_uint8(image, self.window)
        if pixels.shape[2] == self.n_channels:
            return pixels
        return np.repeat(brightness(pixels)[..., None], self.n_channels, axis=2)


def _without_opaque_alpha(image: np.ndarray) -> np.ndarray:
    if image.shape[2] in (2, 4):
        alpha = image[..., -1]
        if alpha.min() == alpha.max() and alpha.flat[0] in (1, 255, 65535):
            return image[..., :-1]
    return image
