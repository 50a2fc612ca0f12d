"""A small convolutional network that guesses the object in a window, whatever its class.

It is a U-Net (O. Ronneberger, P. Fischer and T. Brox, MICCAI 2015) with two additions, which let
it learn from a thousand masks in minutes. Beside the colours it reads `cue_planes`, which say what
GrabCut and geodesic segmentation would make of the window. And on the way up it sorts the pixels
into soft clusters by their look, and tells each pixel what it believes of the whole cluster.

Arrays are (H, W, C) float32, and each layer is one matrix product, so running it needs only numpy.
`experiments.objects.train` trains it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg.features.filters import domain_transform_filter
from learnseg.features.geometry import resized
from learnseg.features.views import ChannelCache, in_three_channels
from learnseg.fingerprints import Fingerprints
from learnseg.io.storage import storable
from learnseg.pixels.contexts import appearance_planes
from learnseg.segmenters.windows import CanonicalWindow

GRID = CanonicalWindow(96, 96)
# Each level halves the size.
N_LEVELS, N_PLANES = 5, 16


@storable(name="WindowNetwork")
@dataclass(frozen=True, eq=False)
class WindowNetwork:
    """The network's named `layers`, and the fingerprints of the images that it has `seen`."""

    layers: dict[str, "Convolution"]
    seen: Fingerprints

    def __post_init__(self) -> None:
        require(all(isinstance(one, Convolution) for one in self.layers.values()), "bad layers")
        # Layers that fit one another on the smallest grid do so on any.
        trial = run_layers(self.layers, np.ones((2**N_LEVELS, 2**N_LEVELS, N_PLANES), np.float32))
        require(np.isfinite(trial).all(), "bad layers")

    def log_odds(self, image: np.ndarray, edges: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Return the object's log-odds on `GRID`, as the mean for a crop and its mirror image.

        The arguments are those of `cue_planes`.
        """
        planes = cue_planes(image, edges, inside)
        mirrored = run_layers(self.layers, planes[:, ::-1])[:, ::-1]
        return (run_layers(self.layers, planes) + mirrored) / 2


@storable(name="Convolution")
@dataclass(frozen=True, eq=False)
class Convolution:
    """A layer's weights, in 8 bits.

    Attributes
    ----------
    kernel : (side, side, inputs, outputs) int8 array
        Its side is 1 or 3.
    scales, bias : (outputs,) float32 arrays
        An output's weights are its kernel times its scale.
    """

    kernel: np.ndarray
    scales: np.ndarray
    bias: np.ndarray

    def __post_init__(self) -> None:
        require(self.kernel.ndim == 4 and self.kernel.shape[:2] in ((1, 1), (3, 3)), "bad kernel")
        require_table("kernel", self.kernel, self.kernel.shape, int, -127, 127)
        for name, values in ("scales", self.scales), ("bias", self.bias):
            require_table(name, values, self.kernel.shape[3:], float, -1e3, 1e3)

    @classmethod
    def of(cls, kernel: np.ndarray, bias: np.ndarray) -> "Convolution":
        """Round a float kernel to 8 bits."""
        scales = (np.abs(kernel).max(axis=(0, 1, 2)) / 127 + 1e-12).astype(np.float32)
        return cls(np.rint(kernel / scales).astype(np.int8), scales, bias.astype(np.float32))

    def __call__(self, x: np.ndarray, stride: int = 1) -> np.ndarray:
        """Correlate an (H, W, inputs) array, which is 0 beyond its border."""
        height, width, n_inputs = x.shape
        require(n_inputs == self.kernel.shape[2], "the network's layers do not fit one another")
        if len(self.kernel) == 3:
            padded = np.zeros((height + 2, width + 2, n_inputs), np.float32)
            padded[1:-1, 1:-1] = x
            # The three neighbours in a row lie together, so they are copied as one run.
            runs = sliding_window_view(padded.reshape(height + 2, -1), (3, 3 * n_inputs))
            x = runs[::stride, :: stride * n_inputs]
        out = x.reshape(-1, len(self._matrix)) @ self._matrix
        out += self.bias
        return out.reshape(*x.shape[:2], -1)

    @cached_property
    def _matrix(self) -> np.ndarray:
        return (self.kernel * self.scales).astype(np.float32).reshape(-1, len(self.bias))


def run_layers(layers: Mapping[str, Convolution], planes: np.ndarray) -> np.ndarray:
    """Return each pixel's log-odds, given `cue_planes`."""

    def residual_block(name: str, x: np.ndarray) -> np.ndarray:
        if f"{name}_a" not in layers:
            return x
        return _rectify(x + layers[f"{name}_b"](_rectify(layers[f"{name}_a"](x))))

    x, skips = planes, []
    for level in range(N_LEVELS):
        x = residual_block(f"down{level}", _rectify(layers[f"down{level}"](x, stride=2)))
        skips.append(x)
    for level, skip in reversed(list(enumerate(skips[:-1]))):
        x = skip + cv2.resize(layers[f"up{level}"](x), skip.shape[1::-1])
        x += _pool_alike(x, layers[f"clusters{level}"](skip), layers[f"alike{level}"])
        x = residual_block(f"up{level}", _rectify(x))
    quarters = layers["output"](_rectify(layers["outline"](x)))
    return quarters.reshape(*x.shape[:2], 2, 2).swapaxes(1, 2).reshape(planes.shape[:2])


def _rectify(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, np.float32(0), out=x)


def _pool_alike(values: np.ndarray, scores: np.ndarray, layer: Convolution) -> np.ndarray:
    """Give each pixel a `layer`'s view of the mean values of the clusters that it belongs to."""
    shares = np.ascontiguousarray(scores.reshape(-1, scores.shape[2]).T)
    shares -= shares.max(axis=0)
    # The floor keeps denormal numbers, which are slow, out of the products.
    np.exp(np.maximum(shares, np.float32(-20), out=shares), out=shares)
    shares /= shares.sum(axis=0)
    means = shares @ values.reshape(-1, values.shape[2]) / (shares.sum(axis=1, keepdims=True) + 1)
    return (shares.T @ layer(means[None])[0]).reshape(values.shape)


# Places on the grid, where the window spans -1 to 1. Left and right are alike.
_STEPS = (np.arange(GRID.width, dtype=np.float32) + 0.5) / GRID.width * 2 - 1
_X, _Y = np.meshgrid((1 + 2 * GRID.side_margin) * abs(_STEPS), (1 + 2 * GRID.top_margin) * _STEPS)
_SQUARE, _ROUNDED = np.maximum(_X, abs(_Y)), np.sqrt(np.hypot(_X**2, _Y**2))
# What the window alone says of the object.
_PRIOR = np.clip((1.12 - _ROUNDED) / 0.6, 0, 1)
# How far a map diffuses over flat areas, in cells, and how much a boundary stops it.
_DIFFUSIONS = ((8, 15), (30, 35))


def cue_planes(image: np.ndarray, edges: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Return the network's input, whose planes lie within a few units of 0.

    The arguments show a window with its margins, at any size: its (H, W, C) uint8 `image`, the
    uint8 soft map of its `edges`, and which of its pixels are `inside` the photograph.
    """
    rgb = resized(in_three_channels(image), GRID.shape)
    within = (resized(inside.view(np.uint8), GRID.shape) > 0).astype(np.float32)
    strength = resized(edges * np.float32(1.5 / 255), GRID.shape)
    means, deviations = cv2.meanStdDev(rgb, mask=within.astype(np.uint8))
    spread = np.sqrt(np.square(deviations).mean() + means.var()) + 8
    planes = [*cv2.split((rgb - np.float32(means.mean())) / np.float32(spread))]
    planes.append(3 * np.sqrt(strength) - 0.7)

    # How much of each colour lies in the window, and that smoothed up to the boundaries.
    prior, costs = _PRIOR * within, np.square(strength)
    shares = [one / np.float32(255) for one in appearance_planes(ChannelCache(rgb), prior)]
    for reach, stop in _DIFFUSIONS:
        passage = np.exp(-1 / reach - stop * costs)
        shares.append(domain_transform_filter((shares[0] + prior) / 2, passage))
    planes += [4 * (one - 0.35) for one in shares]

    # The boundaries that a path must cross from beyond the window, and from its centre.
    for starts in (_SQUARE > 1.1) & (within > 0), _ROUNDED < 0.25:
        distances = np.where(starts, np.float32(0), np.float32(2))
        _geodesic_distances(distances, costs + np.float32(5e-4))
        planes.append(2 * np.sqrt(distances) - 0.8)
    # Texture that is finer than the grid, and focus.
    detail = cv2.Laplacian(ChannelCache(image).luma, cv2.CV_32F)
    detail = resized(np.abs(detail), GRID.shape)
    planes.append(np.log((detail + 1) / (detail.mean() + 1)))
    places = [within, _X, _Y, (_SQUARE < 1).astype(np.float32)]
    return cv2.merge([one * within for one in planes] + places)


@kernel
def _geodesic_distances(distances: np.ndarray, costs: np.ndarray) -> None:
    """Lower the distances by four raster scans, which gives nearly the shortest paths."""
    height, width = distances.shape
    for step in 1, -1, 1, -1:
        for i in range(height):
            y = i if step > 0 else height - 1 - i
            for j in range(width):
                x = j if step > 0 else width - 1 - j
                nearest = min(distances[y - step * (i > 0), x], distances[y, x - step * (j > 0)])
                distances[y, x] = min(distances[y, x], nearest + costs[y, x])
