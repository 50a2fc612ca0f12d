"""A small convolutional network whose map of boundaries BEL can start from.

It is a U-Net (O. Ronneberger, P. Fischer and T. Brox, MICCAI 2015) with residual blocks, whose
finest level has a cell for each 2×2 pixels. It runs in integers, without torch.
`experiments.bel.networks` trains it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile

import cv2
import numpy as np

from learnseg._checks import require
from learnseg._parallel import together
from learnseg.features.convolution import UNIT, IntegerConvolution
from learnseg.features.geometry import zoomed
from learnseg.features.views import in_three_channels
from learnseg.fingerprints import Fingerprints
from learnseg.io.storage import storable

# Each level halves the size.
N_LEVELS = 4
# Blended with a backbone's map, a network adds as much at this zoom as at full size.
_ROUGH_ZOOM = 0.75
# From red, green and blue to brightness and two opponent colours, in about 64 grey levels a unit.
_OPPONENTS = np.array([[1, 2, 1, -512], [6, -6, 0, 0], [3, 3, -6, 0]], np.float32)


@storable(name="BoundaryNetwork")
@dataclass(frozen=True, eq=False)
class BoundaryNetwork:
    """A trained network.

    Attributes
    ----------
    layers : dict
    seen : Fingerprints
        Of the images that it learned from.
    """

    layers: dict[str, IntegerConvolution]
    seen: Fingerprints

    def __post_init__(self) -> None:
        known = all(isinstance(one, IntegerConvolution) for one in self.layers.values())
        require(known and isinstance(self.seen, Fingerprints), "bad network")
        # Layers that fit one another on the smallest image do so on any.
        self.probabilities(np.zeros((1, 1, 3), np.uint8))

    def probabilities(
        self, image: np.ndarray, n_jobs: int | None = 1, beside: Sequence[Callable] = ()
    ) -> np.ndarray:
        """Return the float32 map of an (H, W, C) uint8 image: its mean with the mirror image's.

        The threads also take the short steps `beside`.
        """
        rgb = in_three_channels(image)
        first, second = (partial(self._log_odds, one) for one in (rgb, cv2.flip(rgb, 1)))
        # Each half runs beside a long kernel. Side by side, they would queue for the GIL.
        middle = len(beside) // 2
        before, after = (
            partial(together, *some, n_jobs=1) for some in (beside[:middle], beside[middle:])
        )
        own, _, mirrored, _ = together(first, before, second, after, n_jobs=n_jobs)
        half = cv2.add(own, cv2.flip(mirrored, 1), dtype=cv2.CV_32F) * np.float32(0.25 / UNIT)
        return _logistic(half)

    def rough_probabilities(self, image: np.ndarray) -> np.ndarray:
        """Return a map in a third of the time, from a smaller image and without its mirror."""
        log_odds = self._log_odds(zoomed(in_three_channels(image), _ROUGH_ZOOM))
        return cv2.resize(_logistic(log_odds * np.float32(0.5 / UNIT)), image.shape[1::-1])

    def _log_odds(self, rgb: np.ndarray) -> np.ndarray:
        height, width = rgb.shape[:2]
        spare = 0, -height % 2**N_LEVELS, 0, -width % 2**N_LEVELS
        rgb = cv2.copyMakeBorder(rgb, *spare, cv2.BORDER_REFLECT)
        # A cell's upper two pixels move as one number, and so do its lower two.
        pairs = run_layers(self.layers, network_inputs(rgb)).view(np.int32)
        rows = np.ascontiguousarray(pairs.swapaxes(1, 2)).view(np.int16)
        return rows.reshape(rgb.shape[:2])[:height, :width]


def _logistic(half_log_odds: np.ndarray) -> np.ndarray:
    return (np.tanh(half_log_odds, out=half_log_odds) + 1) / 2


def network_inputs(rgb: np.ndarray) -> np.ndarray:
    """Return the 12 inputs of each cell of a uint8 image with even sides."""
    return in_cells(cv2.transform(rgb.astype(np.int16), _OPPONENTS))


def in_cells(planes: np.ndarray) -> np.ndarray:
    """Turn (H, W, C) values into (H / 2, W / 2, 4 C)."""
    pairs = planes.reshape(len(planes), planes.shape[1] // 2, -1)
    return np.concatenate([pairs[::2], pairs[1::2]], axis=2)


def run_layers(layers: Mapping[str, IntegerConvolution], x: np.ndarray) -> np.ndarray:
    """Return the log-odds of each cell's four pixels, given `network_inputs`."""

    def residual_blocks(name: str, x: np.ndarray) -> np.ndarray:
        for block in takewhile(lambda k: f"{name}_{k}a" in layers, count()):
            x = layers[f"{name}_{block}b"](layers[f"{name}_{block}a"](x), plus=x)
        return x

    skips = []
    for level in range(N_LEVELS):
        x = residual_blocks(f"down{level}", layers[f"down{level}"](x, stride=2 if level else 1))
        skips.append(x)
    for level, skip in reversed(list(enumerate(skips[:-1]))):
        coarse = layers[f"up{level}"](x, rectify=False)
        x = residual_blocks(f"up{level}", skip + coarse.repeat(2, axis=1).repeat(2, axis=0))
    return layers["output"](layers["lines"](x), rectify=False)
