"""Views: uint8 planes computed from an image, each of which brings out one cue.

After the channels of Dollár, Tu and Belongie, "Supervised learning of edges and object
boundaries", CVPR 2006. `VIEWS` lists them. Model files name their views, so changing what one
computes changes every saved model.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from threading import Lock
from typing import Any, TypeVar

import cv2
import numpy as np

from learnseg._checks import MAX_CHANNELS, require
from learnseg._parallel import thread_each
from learnseg.features.filters import blur, gabor_energy
from learnseg.features.gradients import Slopes, central_differences, directed_slopes, slope_sizes
from learnseg.features.intensity import to_uint8
from learnseg.features.pyramid import at_full_size, halve, pyramid_of
from learnseg.io.cache import FeatureCache

Result = TypeVar("Result")

# Brightness, red against green, and yellow against blue.
_OPPONENTS = np.array([[0.299, 0.587, 0.114, 0], [1, -1, 0, 128], [0.4, 0.4, -0.8, 128]])
_SCALES = (0.8, 1.6, 3.2)
_DIRECTIONS = tuple(np.arange(4) * np.pi / 4)
_UNIT_VECTORS = np.column_stack([np.cos(_DIRECTIONS), np.sin(_DIRECTIONS)]).astype(np.float32)


class ChannelCache:
    """An `(H, W, C)` uint8 image that remembers what has been computed from it.

    Parameters
    ----------
    pixels : (H, W, C) uint8 array

    Attributes
    ----------
    luma : (H, W) uint8 array
    colours : list of (H, W) uint8 arrays
        Two opponent colours of an RGB image, none of a grey one, otherwise every channel.
    n_channels : int
    """

    def __init__(self, pixels: np.ndarray) -> None:
        self.luma, self.n_channels = brightness(pixels), pixels.shape[2]
        self.colours: list[np.ndarray] = []
        if self.n_channels == 3:
            self.colours += cv2.split(cv2.transform(pixels, _OPPONENTS))[1:]
        elif self.n_channels > 1:
            self.colours += list(np.ascontiguousarray(np.moveaxis(pixels, 2, 0)))
        self._results: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Lock] = {}

    def remember(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return `compute()`, calling it only once for each key, on any number of threads."""
        if key in self._results:
            return self._results[key]
        with self._locks.setdefault(key, Lock()):
            if key not in self._results:
                self._results[key] = compute()
        return self._results[key]

    def recall(self, key: Hashable) -> Any:
        """Return what `remember` has computed for a key, or None."""
        return self._results.get(key)

    def channel(self, index: int, halved: bool = False) -> np.ndarray:
        """Return the luma (0) or a colour (from 1)."""
        plane = [self.luma, *self.colours][index]
        return self.remember(("halved", index), lambda: halve(plane)) if halved else plane

    def smoothed(self, of_colour: bool, sigma: float, halved: bool = False) -> np.ndarray:
        """Return the luma or the colours as `(n, H, W)` float32, blurred by their own pixels."""

        def compute() -> np.ndarray:
            indices = range(1, 1 + len(self.colours)) if of_colour else [0]
            planes = np.empty((len(indices), *self.channel(0, halved).shape), np.float32)
            for plane, index in zip(planes, indices, strict=True):
                blur(self.channel(index, halved).astype(np.float32), sigma, plane)
            return planes

        return self.remember(("smoothed", of_colour, sigma, halved), compute)

    def slopes(self, index: int, sigma: float, halved: bool = False) -> Slopes:
        """Return the slopes of a channel, with `sigma` in the pixels of its own size."""
        plane = self.smoothed(index > 0, sigma, halved)[max(index - 1, 0)]
        return self.remember(("slopes", index, sigma, halved), partial(central_differences, plane))

    def all_slopes(self, sigma: float, halved: bool = False) -> list[Slopes]:
        """Return the `slopes` of the luma, then those of each colour."""
        return [self.slopes(index, sigma, halved) for index in range(1 + len(self.colours))]


def brightness(image: np.ndarray) -> np.ndarray:
    """Return the luma of an RGB uint8 image, or the mean of any other's channels."""
    if image.shape[2] == 3:
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if image.shape[2] == 1:
        return np.ascontiguousarray(image[..., 0])
    return np.rint(image.mean(axis=2, dtype=np.float32)).astype(np.uint8)


def in_three_channels(image: np.ndarray) -> np.ndarray:
    """Return an RGB uint8 image as it is, and any other's `brightness` as RGB."""
    return image if image.shape[2] == 3 else np.dstack([brightness(image)] * 3)


@dataclass(frozen=True)
class View:
    """A family of uint8 planes, each the size of the image or of the image halved.

    Attributes
    ----------
    plane : callable
        Takes a `ChannelCache` and one of the settings, unpacked, and returns a plane.
    settings : callable
        Takes an image's number of colour planes, and returns a tuple for each plane.
    oriented : bool
        Whether the planes come in fours, for the directions 0°, 45°, 90° and 135°.
    """

    plane: Callable[..., np.ndarray]
    settings: Callable[[int], Iterable[tuple]]
    oriented: bool = False


def _gradient(channels: ChannelCache, sigma: float, of_colour: bool) -> np.ndarray:
    # The coarsest scale loses nothing at half the size, where a pixel's slope is twice as steep.
    shrink = 2 if sigma > 2 else 1
    gain = np.float32((4 * sigma + 2) * (2 if of_colour else 1) / shrink)
    return slope_sizes(channels.smoothed(of_colour, sigma / shrink, shrink > 1), gain)


def _slope(channels: ChannelCache, sigma: float, angle: float) -> np.ndarray:
    def all_four() -> np.ndarray:
        luma = channels.smoothed(False, sigma)[0]
        return directed_slopes(luma, _UNIT_VECTORS, np.float32(4 * sigma + 2))

    return channels.remember(("directed slopes", sigma), all_four)[_DIRECTIONS.index(angle)]


def _spots(channels: ChannelCache, halved: bool, bright: bool) -> np.ndarray:
    centre, gain = channels.channel(0, halved), 6 if bright else -6
    surround = channels.remember(("surround", halved), lambda: blur(centre, 1.5 if halved else 0.8))
    return cv2.addWeighted(centre, gain, surround, -gain, 0)


def _canny(channels: ChannelCache, sigma: float) -> np.ndarray:
    # Without hysteresis, whose chains would differ between tiles.
    across, down = ((slope * 64).astype(np.int16) for slope in channels.slopes(0, sigma))
    threshold = 64 * 5 / sigma
    return cv2.Canny(across, down, threshold, threshold, L2gradient=True)


def _bin(channels: ChannelCache, channel: int, centre: float, spacing: float) -> np.ndarray:
    return cv2.LUT(channels.channel(channel, halved=True), _membership(centre, spacing))


@cache
def _membership(centre: float, spacing: float) -> np.ndarray:
    """Soft membership of a bin, so that a box sum is one bar of the box's histogram."""
    return (255 * (1 - np.abs(np.arange(256) - centre) / spacing).clip(0)).astype(np.uint8)


VIEWS = {
    "grey": View(lambda channels: channels.luma, lambda _: [()]),
    "colour": View(lambda channels, index: channels.colours[index], lambda n: product(range(n))),
    "gradients": View(
        _gradient, lambda n: [*product(_SCALES, [False]), *product(_SCALES[1:], [True][:n])]
    ),
    "slopes": View(_slope, lambda _: product(_SCALES[:2], _DIRECTIONS), oriented=True),
    "spots": View(_spots, lambda _: product((False, True), repeat=2)),
    "gabor": View(
        lambda channels, *wave: gabor_energy(channels.luma, *wave),
        lambda _: product((4, 8), _DIRECTIONS),
        oriented=True,
    ),
    "canny": View(_canny, lambda _: product(_SCALES)),
    "histograms": View(_bin, lambda _: product([0], range(0, 256, 51), [51])),
    "hues": View(_bin, lambda n: product((1, 2) if n == 2 else (), range(112, 177, 16), [16])),
}
_BUILT_IN = VIEWS.copy()


def compute_views(
    image: np.ndarray, views: Sequence[str] = tuple(VIEWS), n_jobs: int | None = 1
) -> np.ndarray:
    """Return the planes of some views of an image.

    Parameters
    ----------
    image : (H, W) or (H, W, C) array
    views : sequence of str, default all
        Names from `VIEWS`.
    n_jobs : int or None, default 1
        Threads.

    Returns
    -------
    (n_planes, H, W) uint8 array

    Examples
    --------
    >>> compute_views(np.zeros((20, 30, 3)), ["grey", "colour"]).shape
    (3, 20, 30)
    """
    channels = ChannelCache(to_uint8(image))
    planes = full_planes(channels, views, n_jobs)
    require(planes, f"The views {views!r} give nothing for {channels.n_channels}-channel images.")
    return np.array(planes)


def full_planes(
    channels: ChannelCache, views: Sequence[str], n_jobs: int | None
) -> list[np.ndarray]:
    """Return every plane of `views` at the size of the image."""

    def full_plane(plane: tuple[str, tuple]) -> np.ndarray:
        return at_full_size(compute_plane(channels, plane), channels.luma.shape)

    return thread_each(full_plane, list_planes(views, channels.n_channels), n_jobs)


def list_planes(views: Sequence[str], n_channels: int) -> list[tuple[str, tuple]]:
    """Return the view and the settings of each plane, for images of `n_channels`."""
    if isinstance(views, str) or not set(views) <= set(VIEWS):
        raise ValueError(f"The views must be a list of {', '.join(VIEWS)}; not {views!r}.")
    if not 0 < n_channels <= MAX_CHANNELS or len(views) > 4 * len(VIEWS):
        raise ValueError(f"Too many views, or not 1 to {MAX_CHANNELS} channels: {n_channels}.")
    n_colours = {1: 0, 3: 2}.get(n_channels, n_channels)
    return [(name, settings) for name in views for settings in VIEWS[name].settings(n_colours)]


def compute_plane(channels: ChannelCache, plane: tuple[str, tuple]) -> np.ndarray:
    """Return one of the planes that `list_planes` names, at its own size."""
    name, settings = plane
    return channels.remember(plane, lambda: VIEWS[name].plane(channels, *settings))


def view_pyramid(channels: ChannelCache, plane: tuple[str, tuple], fine: bool) -> np.ndarray:
    """Return the pyramid of a plane. If it is halved but `fine` boxes read it, it is enlarged."""
    shape, found = channels.luma.shape, compute_plane(channels, plane)
    if fine and found.shape != shape:
        return channels.remember(
            ("enlarged", plane), lambda: pyramid_of(at_full_size(found, shape), shape)
        )
    return channels.remember(("pyramid", plane), lambda: pyramid_of(found, shape))


def cached_channels(
    pixels: np.ndarray, views: Iterable[str], cache: FeatureCache | None, n_jobs: int | None
) -> ChannelCache:
    """Return an image's channels; with a cache, the planes of `views` come from one entry of it.

    The entry holds them all, because another booster will choose other planes.
    """
    channels = ChannelCache(pixels)
    if cache is None:
        return channels
    # A name says what was computed only while `VIEWS` holds our own view under it.
    names = sorted({name for name in views if VIEWS[name] is _BUILT_IN.get(name)})
    if not (planes := list_planes(names, channels.n_channels)):
        return channels

    def compute() -> dict[str, np.ndarray]:
        return _stacked(thread_each(partial(compute_plane, channels), planes, n_jobs))

    stored = cache.fetch(pixels, "views", {"planes": planes}, compute)
    stacks = [iter(stack) for name, stack in stored.items() if name != "stack of plane"]
    for plane, number in zip(planes, stored["stack of plane"], strict=True):
        channels.remember(plane, partial(np.asarray, next(stacks[number])))
    return channels


def _stacked(planes: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Stack the planes of each size, since each array in an HDF5 file has a fixed cost."""
    stacks: dict[str, list[np.ndarray]] = {}
    numbers = []
    for plane in planes:
        name = f"{plane.dtype} {plane.shape}"
        stacks.setdefault(name, []).append(plane)
        numbers.append(list(stacks).index(name))
    return {name: np.array(items) for name, items in {**stacks, "stack of plane": numbers}.items()}
