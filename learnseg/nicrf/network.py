"""A small convolutional network that guesses the object in a window, whatever its class.

It is the U-Net of `features/unet.py`. Beside the colours it reads `cue_planes`, which say what
GrabCut and geodesic segmentation would make of the window. That lets it learn from a thousand
masks. `experiments.objects.train` trains it.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg.features.convolution import UNIT, IntegerConvolution
from learnseg.features.filters import domain_transform_filter
from learnseg.features.geometry import resized
from learnseg.features.unet import check_layers, feature_maps, outlined
from learnseg.features.views import ChannelCache, in_three_channels
from learnseg.fingerprints import Fingerprints
from learnseg.io.storage import storable
from learnseg.pixels.contexts import appearance_planes
from learnseg.pixels.network import in_cells
from learnseg.segmenters.windows import CanonicalWindow

# Each cell holds the colours of 2×2 pixels.
GRID, N_PLANES = CanonicalWindow(96, 96), 24
# The order of the planes of a mirror image.
MIRRORED = [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8, *range(12, N_PLANES)]
# The level whose features tell one class from another.
KIND_LEVEL = 1
# Layers that fit one another on a small grid do so on any.
_TRIAL = np.ones((2, 2, N_PLANES), np.float32)


@storable(name="WindowNetwork")
@dataclass(frozen=True, eq=False)
class WindowNetwork:
    """The network's named `layers`, and the fingerprints of the images that it has `seen`."""

    layers: dict[str, IntegerConvolution]
    seen: Fingerprints

    def __post_init__(self) -> None:
        check_layers(self.layers)
        self._outputs([feature_maps(self.layers, _TRIAL)] * 2)

    def log_odds(self, image: np.ndarray, edges: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Return the object's log-odds on `GRID`, as the mean for a crop and its mirror image.

        The arguments are those of `cue_planes`.
        """
        return self._outputs(self._features(image, edges, inside))

    def _features(self, *crop: np.ndarray) -> list[list[np.ndarray]]:
        """Each level's features of a crop, and of its mirror image."""
        planes = cue_planes(*crop)
        mirrored = cv2.flip(planes, 1).take(MIRRORED, axis=2)
        return [feature_maps(self.layers, one) for one in (planes, mirrored)]

    def _outputs(self, features: list[list[np.ndarray]]) -> np.ndarray:
        own, mirrored = (outlined(self.layers, maps[0]) for maps in features)
        return (own + mirrored[:, ::-1]) / 2


@storable(name="TunedNetwork")
@dataclass(frozen=True, eq=False)
class TunedNetwork(WindowNetwork):
    """A network that was tuned to one class, and can tell whether a window holds one of it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._kind(feature_maps(self.layers, _TRIAL))

    def judge(self, *crop: np.ndarray) -> tuple[np.ndarray, float]:
        """Return what `log_odds` does, and the log-odds that the object is of the class."""
        features = self._features(*crop)
        return self._outputs(features), sum(map(self._kind, features)) / 2

    def _kind(self, maps: list[np.ndarray]) -> float:
        x = self.layers["kind_b"](self.layers["kind_a"](maps[KIND_LEVEL], 2), 2)
        return float(self.layers["kind"](x, rectify=False).mean()) / UNIT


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
    fine = resized(in_three_channels(image), [2 * side for side in GRID.shape])
    rgb = resized(fine, GRID.shape)
    within = (resized(inside.view(np.uint8), GRID.shape) > 0).astype(np.float32)
    strength = resized(edges * np.float32(1.5 / 255), GRID.shape)
    means, deviations = cv2.meanStdDev(rgb, mask=within.astype(np.uint8))
    spread = np.sqrt(np.square(deviations).mean() + means.var()) + 8
    planes = [*cv2.split((in_cells(fine) - np.float32(means.mean())) / np.float32(spread))]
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
