"""Views that a user supplies: any function of the image, brought to bytes.

A function sees each image whole and once. Its planes then travel as further channels of the image,
so they are cut into tiles and zoomed with it, in training and in detection alike.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any

import numpy as np

from learnseg._checks import check_size, require, require_table
from learnseg.io.cache import FeatureCache
from learnseg.io.storage import storable
from learnseg.pixels.contexts import ContextFunction, ExternalFeatures

logger = logging.getLogger("learnseg")

ViewFunction = Callable[[np.ndarray], Any]

# Keeps the name of a view apart from those of other external features.
VIEW_PREFIX = "view "

_MOST_PLANES = 256
_IMAGES_MEASURED = 32
_PIXELS_MEASURED = 20_000
# The ends leave out a few wild values.
_QUANTILES = np.linspace(1e-4, 1 - 1e-4, 65)
_SIGNATURE_PIXELS = 2048
# Another machine rounds differently, which can also flip a rare pixel that lies on a threshold.
_TOLERANCE, _FLIPPED_SHARE = 1e-3, 0.002

# A user's function need not be safe on threads.
_locks: dict[int, Lock] = {}


@storable(name="CustomView")
@dataclass(frozen=True, eq=False)
class CustomView:
    """What a model keeps of a view function.

    Attributes
    ----------
    name : str
    quantiles : (n_planes, 65) array
        Of each plane's values on the training images. They fix its quantisation.
    probe_shape : tuple of int
        The shape of a fixed test pattern, which is that of the first training image.
    signature : (n_planes, n) array
        Some of the function's values on that pattern, by which it is recognised.
    """

    name: str
    quantiles: np.ndarray
    probe_shape: tuple[int, int, int]
    signature: np.ndarray

    def __post_init__(self) -> None:
        n_planes = len(self.quantiles)
        require(0 < n_planes <= _MOST_PLANES and min(self.probe_shape) > 0, "bad view")
        check_size(*self.probe_shape)
        require_table("quantiles", self.quantiles, (n_planes, len(_QUANTILES)), float)
        require_table("signature", self.signature, (n_planes, _SIGNATURE_PIXELS), float)
        require((self.quantiles[:, 0] < self.quantiles[:, -1]).all(), "a view has no range")

    @classmethod
    def fit(
        cls,
        name: str,
        function: ViewFunction,
        images: Sequence[np.ndarray],
        cache: FeatureCache | None,
    ) -> "CustomView":
        """Measure the values that `function` takes on some of the `(H, W, C)` uint8 `images`."""
        if cache is not None and not hasattr(function, "version"):
            logger.warning("The view %s is not cached, because it has no `version`.", name)
        probe_shape = images[0].shape
        signature = _signature(name, function, probe_shape)
        samples, extremes = [], []
        for index in np.unique(np.linspace(0, len(images) - 1, _IMAGES_MEASURED).astype(int)):
            values = _values(name, function, signature, images[int(index)], cache)
            samples.append(_some_pixels(values, _PIXELS_MEASURED))
            extremes += [values.min(axis=(0, 1)), values.max(axis=(0, 1))]
        quantiles = np.quantile(np.hstack(samples), _QUANTILES, axis=1).T.copy()
        for row, ends in zip(quantiles, np.transpose(extremes).astype(float), strict=True):
            if row[0] == row[-1]:  # The plane is flat but for a few pixels, or flat throughout.
                margin = 0 if np.ptp(ends) else max(abs(row[0]), 1)
                row[0], row[-1] = ends.min() - margin, ends.max() + margin
        return cls(name, quantiles, probe_shape, signature)

    @property
    def context(self) -> ExternalFeatures:
        """How a stage's features refer to these planes."""
        return ExternalFeatures(VIEW_PREFIX + self.name, len(self.quantiles), 0)

    def planes(
        self, function: ViewFunction, pixels: np.ndarray, cache: FeatureCache | None
    ) -> np.ndarray:
        """Return the view of an `(H, W, C)` uint8 image, as `(H, W, n_planes)` uint8."""
        values = _values(self.name, function, self.signature, pixels, cache)
        planes = np.empty(values.shape, np.uint8)
        for index, knots in enumerate(map(np.unique, self.quantiles)):
            # An even scale alone loses the bulk of a long-tailed plane, and ranks alone its peaks.
            levels = (knots - knots[0]) / np.ptp(knots) + np.linspace(0, 1, len(knots))
            planes[..., index] = np.rint(np.interp(values[..., index], knots, 127.5 * levels))
        return planes

    def check(self, function: ViewFunction) -> None:
        """Raise ValueError unless `function` behaves as the one that the model was trained with."""
        found = _signature(self.name, function, self.probe_shape)
        same = found.shape == self.signature.shape
        if same:
            # Against the bulk of the values, so that neither an offset nor a tail hides a change.
            quartiles = [np.quantile(np.unique(row), [0.25, 0.75]) for row in self.quantiles]
            low, high = np.transpose(quartiles)[..., None]
            slack = _TOLERANCE * (high - low + np.abs(self.signature - low))
            flipped = np.abs(found - self.signature) > slack
            same = flipped.mean(axis=1).max() <= _FLIPPED_SHARE
        require(
            same,
            f"the function given for the view {self.name!r} is not the one that the model was "
            "trained with: it gives other values on a test pattern",
        )


def name_views(views: Iterable[str | ViewFunction]) -> dict[str, ViewFunction]:
    """Return the functions among `views` by name. A name that is taken gets a number."""
    views = list(views)
    taken, named = {view for view in views if isinstance(view, str)}, {}
    for function in (view for view in views if callable(view)):
        inner = function.func if isinstance(function, partial) else function
        own = getattr(function, "__name__", getattr(inner, "__name__", type(inner).__name__))
        names = (own, *(f"{own}-{number}" for number in range(2, len(views) + 2)))
        named[next(name for name in names if name not in taken and name not in named)] = function
    return named


def append_views(
    pixels: np.ndarray,
    views: Sequence[CustomView],
    functions: Iterable[ViewFunction],
    cache: FeatureCache | None,
) -> np.ndarray:
    """Return an `(H, W, C)` uint8 image with the planes of `views` as further channels."""
    planes = [view.planes(one, pixels, cache) for view, one in zip(views, functions, strict=True)]
    return np.dstack([pixels, *planes]) if planes else pixels


def split_views(
    stack: np.ndarray, views: Sequence[CustomView]
) -> tuple[np.ndarray, dict[str, ContextFunction]]:
    """Undo `append_views`: return the image, and the planes as a stage's `given`."""
    given: dict[str, ContextFunction] = {}
    for context in (view.context for view in reversed(views)):
        stack, planes = np.split(stack, [-context.n_planes], axis=2)
        given[context.name] = partial(_as_context, list(np.moveaxis(planes, 2, 0).copy()))
    return np.ascontiguousarray(stack), given


def _as_context(planes: list[np.ndarray], scene: Any, sites: Any) -> tuple[list, list]:
    return planes, []


def _values(
    name: str,
    function: ViewFunction,
    signature: np.ndarray,
    pixels: np.ndarray,
    cache: FeatureCache | None,
) -> np.ndarray:
    """The function's checked values. Only its author can say when it changes, by a `version`."""
    version = getattr(function, "version", None)
    if cache is None or version is None:
        values = _call(name, function, pixels)
    else:
        key = {"name": name, "version": version, "signature": signature}
        stored = cache.fetch(pixels, "view", key, lambda: {"values": _call(name, function, pixels)})
        values = stored["values"]
    require(
        values.shape[2] == len(signature),
        f"the view {name!r} returned {values.shape[2]} planes, but {len(signature)} before",
    )
    require(
        np.isfinite(values).all(),
        f"the view {name!r} returned NaN or infinity; replace those, as np.nan_to_num does",
    )
    return values


def _call(name: str, function: ViewFunction, pixels: np.ndarray) -> np.ndarray:
    image = (pixels[..., 0] if pixels.shape[2] == 1 else pixels).copy()
    try:
        with _locks.setdefault(id(function), Lock()):
            values = np.array(function(image))
    except Exception as error:
        error.add_note(f"In the view {name!r}, given a uint8 image of shape {image.shape}.")
        raise
    height, width = image.shape[:2]
    require(
        values.dtype.kind in "biuf",
        f"the view {name!r} must return an array of real numbers, not of {values.dtype}",
    )
    require(
        values.shape[:2] == (height, width) and values.ndim <= 3 and values.size,
        f"the view {name!r} must return shape ({height}, {width}) or ({height}, {width}, C), "
        f"not {values.shape}",
    )
    values = np.atleast_3d(values.astype(np.uint8) if values.dtype == bool else values)
    require(values.shape[2] <= _MOST_PLANES, f"the view {name!r} has over {_MOST_PLANES} planes")
    return values


def _signature(name: str, function: ViewFunction, shape: tuple[int, ...]) -> np.ndarray:
    """The values on blocks of random colours, at three sizes, whose noise rises to the right."""
    # Unlike a Generator's, a RandomState's stream is the same in every version of NumPy.
    rng, (height, width, n_channels) = np.random.RandomState(0), shape
    pattern = np.empty(shape, np.uint8)
    for rows, size in zip(np.array_split(np.arange(height), 3), (3, 8, 21), strict=True):
        colours = rng.randint(256, size=(height // size + 1, width // size + 1, n_channels))
        noise = rng.randint(-40, 41, (len(rows), width, 1)) * np.arange(width)[:, None] // width
        pattern[rows] = (colours[rows // size][:, np.arange(width) // size] + noise).clip(0, 255)
    with np.errstate(all="ignore"):  # The pattern has values that the user's images may lack.
        values = _some_pixels(_call(name, function, pattern), _SIGNATURE_PIXELS)
    return np.nan_to_num(values, posinf=0, neginf=0)


def _some_pixels(values: np.ndarray, count: int) -> np.ndarray:
    """The `(n_planes, count)` values at places that depend only on the shape."""
    rng = np.random.RandomState(0)
    rows, columns = (rng.randint(side, size=count) for side in values.shape[:2])
    return np.ascontiguousarray(values[rows, columns].T, float)
