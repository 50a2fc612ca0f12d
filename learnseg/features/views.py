"""Views: uint8 pictures of an image, each of which brings out one cue."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce

import cv2
import numpy as np

from learnseg._parallel import thread_map
from learnseg.features.gradients import derivatives
from learnseg.features.intensity import to_uint8

# A view takes an (H, W, C) uint8 image and yields (H, W) uint8 planes.
View = Callable[[np.ndarray], Iterator[np.ndarray]]

# No view reads further from a pixel than this.
VIEW_REACH = 16

_SCALES = (0.8, 1.6, 3.2)
_DIRECTIONS = np.arange(4) * np.pi / 4
_WAVELENGTHS = (4, 8)
# Brightness, red against green, and yellow against blue.
_OPPONENTS = np.array([[0.299, 0.587, 0.114, 0], [1, -1, 0, 128], [0.4, 0.4, -0.8, 128]])


def grey(image: np.ndarray) -> Iterator[np.ndarray]:
    """Luma of an RGB image; otherwise the mean of the channels."""
    yield brightness(image)


def colour(image: np.ndarray) -> Iterator[np.ndarray]:
    """Two opponent colours of an RGB image, nothing of a grey one, otherwise every channel."""
    if image.shape[2] == 3:
        yield from cv2.split(cv2.transform(image, _OPPONENTS))[1:]
    elif image.shape[2] > 1:
        yield from np.ascontiguousarray(np.moveaxis(image, 2, 0))


def gradients(image: np.ndarray) -> Iterator[np.ndarray]:
    """At three scales: the slope of brightness, its size along four directions, colour's slope."""
    luma, colours = brightness(image), list(colour(image))
    for sigma in _SCALES:
        gain = 4 * sigma + 2
        across, down = derivatives(luma, sigma)
        yield cv2.convertScaleAbs(cv2.magnitude(across, down), alpha=gain)
        for angle in _DIRECTIONS:
            slope = cv2.addWeighted(across, np.cos(angle), down, np.sin(angle), 0)
            yield cv2.convertScaleAbs(slope, alpha=gain)
        if colours:
            squares = sum(x * x + y * y for x, y in (derivatives(one, sigma) for one in colours))
            yield cv2.convertScaleAbs(np.sqrt(squares), alpha=2 * gain)


def gabor(image: np.ndarray) -> Iterator[np.ndarray]:
    """The energy of Gabor filters at two wavelengths and four orientations."""
    luma = brightness(image).astype(np.float32)
    filtered = partial(cv2.sepFilter2D, luma, -1, borderType=cv2.BORDER_REFLECT)
    for wavelength in _WAVELENGTHS:
        for angle in _DIRECTIONS:
            even, odd = (
                reduce(cv2.add, (filtered(*term) for term in terms))
                for terms in _gabor_filters(wavelength, angle)
            )
            yield cv2.convertScaleAbs(cv2.magnitude(even, odd), alpha=10)


def canny(image: np.ndarray) -> Iterator[np.ndarray]:
    """Canny's edges at three scales, without the hysteresis, which would differ between tiles."""
    luma = brightness(image)
    for sigma in _SCALES:
        across, down = ((slope * 64).astype(np.int16) for slope in derivatives(luma, sigma))
        threshold = 64 * 5 / sigma
        yield cv2.Canny(across, down, threshold, threshold, L2gradient=True)


def histograms(image: np.ndarray) -> Iterator[np.ndarray]:
    """Soft membership of six brightness bins, so that a box sum is a bin of its histogram."""
    luma = brightness(image)
    for centre in np.linspace(0, 255, 6):
        yield cv2.LUT(luma, (255 - 5 * np.abs(np.arange(256) - centre)).clip(0).astype(np.uint8))


VIEWS: dict[str, View] = {
    view.__name__: view for view in (grey, colour, gradients, gabor, canny, histograms)
}


def compute_views(
    image: np.ndarray, views: Sequence[str | View] | None = None, n_jobs: int | None = 1
) -> np.ndarray:
    """Return views of an image as one `(n_planes, H, W)` uint8 array.

    Parameters
    ----------
    image : (H, W) or (H, W, C) array
    views : sequence, optional
        Names from `VIEWS`, or functions like them; all of `VIEWS` by default.

    Examples
    --------
    >>> compute_views(np.zeros((20, 30, 3)), ["grey", "colour"]).shape
    (3, 20, 30)
    """
    pixels = to_uint8(image)
    chosen = [find_view(view) for view in (VIEWS if views is None else views)]
    groups = thread_map(lambda view: list(view(pixels)), chosen, n_jobs)
    planes = [plane for group in groups for plane in group]
    if not planes:
        raise ValueError(f"The views {views} give nothing for an image of shape {pixels.shape}.")
    return np.stack(planes)


def find_view(view: str | View) -> View:
    """Return the view of this name; a function is returned as it is."""
    if callable(view):
        return view
    if view not in VIEWS:
        raise ValueError(f"Unknown view {view!r}; the views are a list of {', '.join(VIEWS)}.")
    return VIEWS[view]


def brightness(image: np.ndarray) -> np.ndarray:
    """Return the `(H, W)` brightness of an `(H, W, C)` uint8 image."""
    if image.shape[2] == 3:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if image.shape[2] == 1:
        return np.ascontiguousarray(image[..., 0])
    return np.rint(image.mean(axis=2, dtype=np.float32)).astype(np.uint8)


@cache
def _gabor_filters(wavelength: int, angle: float) -> list[list[tuple[np.ndarray, np.ndarray]]]:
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
