"""A small convolutional network that guesses the object in a window, whatever its class.

It is the U-Net of `features/unet.py`. Beside the colours it reads `cue_planes`, which say what
GrabCut and geodesic segmentation would make of the window. That lets it learn from a thousand masks
in minutes. `experiments.objects.train` trains it.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg.features.filters import domain_transform_filter
from learnseg.features.geometry import resized
from learnseg.features.unet import Convolution, check_layers, run_layers
from learnseg.features.views import ChannelCache, in_three_channels
from learnseg.fingerprints import Fingerprints
from learnseg.io.storage import storable
from learnseg.pixels.contexts import appearance_planes
from learnseg.segmenters.windows import CanonicalWindow

GRID = CanonicalWindow(96, 96)


@storable(name="WindowNetwork")
@dataclass(frozen=True, eq=False)
class WindowNetwork:
    """The network's named `layers`, and the fingerprints of the images that it has `seen`."""

    layers: dict[str, Convolution]
    seen: Fingerprints

    def __post_init__(self) -> None:
        check_layers(self.layers)

    def log_odds(self, image: np.ndarray, edges: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Return the object's log-odds on `GRID`, as the mean for a crop and its mirror image.

        The arguments are those of `cue_planes`.
        """
        planes = cue_planes(image, edges, inside)
        mirrored = run_layers(self.layers, planes[:, ::-1])[:, ::-1]
        return (run_layers(self.layers, planes) + mirrored) / 2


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
