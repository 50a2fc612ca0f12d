"""A shape prior: an object's whole mask, predicted from the oriented gradients of its window.

The descriptor is a histogram of oriented gradients (N. Dalal and B. Triggs, CVPR 2005). Kernel
ridge regression maps its principal components to those of the training masks.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg.features.sites import edge_strength
from learnseg.features.views import ChannelCache
from learnseg.io.storage import storable

_CELL = 8
_N_DIRECTIONS = 6

# The principal components kept of descriptors and of masks.
_CODE_SIZE, _MODES = 96, 48
# The regression's Gaussian kernels, each at a training code, and their width.
_CENTRES, _BANDWIDTH = 700, 1.3
_RIDGE = 1.5


@storable(name="ShapePrior")
@dataclass(frozen=True)
class ShapePrior:
    """A regression from a window's descriptor to its object's mask.

    A descriptor is projected on `axes` to a code. The code, and its nearness to each of `centres`,
    times `weights`, give the share of each of the mask's `modes`. The first row of `axes` and of
    `modes` is the mean. All are float16.
    """

    axes: np.ndarray
    centres: np.ndarray
    weights: np.ndarray
    modes: np.ndarray

    def __post_init__(self) -> None:
        size, n_modes = len(self.axes) - 1, len(self.modes) - 1
        require_table("axes", self.axes, (size + 1, self.axes.shape[1]), np.float16)
        require_table("centres", self.centres, (len(self.centres), size), np.float16)
        require_table("weights", self.weights, (len(self.centres) + size + 1, n_modes), np.float16)
        require_table("modes", self.modes, (n_modes + 1, *self.modes.shape[1:3]), np.float16)
        require(self.modes.ndim == 3 and self.modes.size, "the shape prior has no mask")

    @classmethod
    def fit(
        cls, descriptors: np.ndarray, masks: np.ndarray, folds: list[list[int]]
    ) -> tuple["ShapePrior", np.ndarray]:
        """Return the prior, and for each sample the mask predicted without its fold."""
        flat = masks.reshape(len(masks), -1)
        axes, modes = _principal(descriptors, _CODE_SIZE), _principal(flat, _MODES)
        codes = (descriptors - axes[0]) @ axes[1:].T
        scale = np.sqrt(np.square(codes).sum(axis=1).mean()) + 1e-3
        axes[1:] /= scale
        codes /= scale
        chosen = np.random.default_rng(0).permutation(len(codes))[:_CENTRES]
        inputs = _expand(codes, codes[chosen]).astype(float)
        targets = (flat - modes[0]) @ modes[1:].T
        gram, moments = inputs.T @ inputs + _RIDGE * np.eye(inputs.shape[1]), inputs.T @ targets
        held_out = np.empty_like(targets)
        for fold in folds:
            own = inputs[fold]
            rest = gram - own.T @ own, moments - own.T @ targets[fold]
            held_out[fold] = own @ linalg.solve(*rest, assume_a="pos")
        weights = linalg.solve(gram, moments, assume_a="pos")
        parts = axes, codes[chosen], weights, modes.reshape(-1, *masks.shape[1:])
        predicted = (modes[0] + held_out @ modes[1:]).reshape(masks.shape).clip(0, 1)
        return cls(*(part.astype(np.float16) for part in parts)), predicted

    def predict(self, descriptor: np.ndarray) -> np.ndarray:
        """Return the likely mask, from 0 to 1, for what `describe` gave."""
        axes, centres, weights, modes = self._widened
        shares = _expand((axes[1:] @ (descriptor - axes[0]))[None], centres)[0] @ weights
        return (modes[0] + np.tensordot(shares, modes[1:], 1)).clip(0, 1)

    @cached_property
    def _widened(self) -> list[np.ndarray]:
        parts = self.axes, self.centres, self.weights, self.modes
        return [np.ascontiguousarray(part, np.float32) for part in parts]


def describe(channels: ChannelCache, rough: np.ndarray | None = None) -> np.ndarray:
    """Return normalised histograms of edge directions, then a `rough` map of the object."""
    cells = _histograms(*edge_strength(channels))
    # The running sums of a blur can round to just under zero where the image is flat.
    energy = cv2.blur(np.square(cells).sum(axis=2), (3, 3)).clip(0)
    parts = [np.sqrt(cells / (np.sqrt(energy) + 20)[..., None]).ravel()]
    if rough is not None:
        size = 2 * cells.shape[1], 2 * cells.shape[0]
        parts.append(cv2.resize(rough, size, interpolation=cv2.INTER_AREA).ravel())
    return np.concatenate(parts)


def descriptor_size(height: int, width: int, rough: bool) -> int:
    """The length of what `describe` returns."""
    return -(-height // _CELL) * -(-width // _CELL) * (_N_DIRECTIONS + 4 * rough)


def _principal(rows: np.ndarray, count: int) -> np.ndarray:
    mean = rows.mean(axis=0)
    return np.vstack([mean, randomized_svd(rows - mean, count, n_iter=2, random_state=0)[2]])


def _expand(codes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    squares = np.square(codes).sum(axis=1)[:, None] + np.square(centres).sum(axis=1)
    nearness = np.exp((2 * codes @ centres.T - squares) / np.float32(_BANDWIDTH))
    return np.hstack([nearness, codes, np.ones_like(codes[:, :1])])


@kernel
def _histograms(strength: np.ndarray, cosine: np.ndarray, sine: np.ndarray) -> np.ndarray:
    height, width = strength.shape
    cells = np.zeros((-(-height // _CELL), -(-width // _CELL), _N_DIRECTIONS), np.float32)
    for direction in range(_N_DIRECTIONS):
        angle = direction * np.pi / _N_DIRECTIONS
        c, s = np.float32(np.cos(angle)), np.float32(np.sin(angle))
        for y in range(height):
            for x in range(width):
                agreement = (c * cosine[y, x] + s * sine[y, x]) ** 2
                cells[y // _CELL, x // _CELL, direction] += strength[y, x] * agreement**4
    return cells
