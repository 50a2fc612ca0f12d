"""A frozen network's features as one more view of the pixel classifier.

Each layer is reduced to its principal axes, which gives a code for each cell of a coarse grid. A
probe, the ridge regression from the codes to the labels, guesses the maps. The stages then read
those guesses, and compare the codes on the two sides of each site.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from scipy import linalg

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.backbones.networks import Backbone, Network, open_network
from learnseg.backbones.sides import CUES_A_LAYER, side_cues
from learnseg.features.geometry import resized
from learnseg.features.sites import Sites
from learnseg.io.cache import CacheLike, as_cache
from learnseg.io.storage import storable
from learnseg.pixels import Example
from learnseg.pixels.contexts import ContextFunction, ExternalFeatures, StageInputs
from learnseg.pixels.training import draw_folds

logger = logging.getLogger("learnseg")

_NAME = "backbone"

_SHARPNESS = (6, 16)
_N_LIKENESSES = len(_SHARPNESS)

_SUBCELLS = 4

_NEIGHBOUR_CODES = 16
# Squared differences of codes are at most 36, so a sum of 128 in these units fits 31 bits.
_UNITS = np.float32(4e5)
_RIDGES = (8, 32, 128, 512)

_CODE_SIZE = 128
_AXIS_IMAGES = 32
_FOLDS = 5
_SMALLEST_CELL = 7


def learn_view(
    backbone: Any,
    examples: Sequence[Example],
    device: str,
    cache: CacheLike,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple["BackboneView", list["Tokens"]]:
    """Learn the axes that reduce a backbone's layers, and a probe of the labels.

    Parameters
    ----------
    backbone : str, path, callable or Backbone
    examples : sequence of Example
    device : str
        Where torch runs the network.
    cache : path, FeatureCache or None
        Keeps the network's maps.
    rng : Generator
    n_jobs : int or None
        Threads.

    Returns
    -------
    view : BackboneView
    tokens : list of Tokens
        For each example, with guesses made without its labels.

    Examples
    --------
    >>> from learnseg.pixels import Example
    >>> image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    >>> marks = {"marks": np.eye(32, dtype=np.float16)}
    >>> examples = [Example(image, marks, np.ones((32, 32), bool), group) for group in (0, 1)]
    >>> def coarse(image):
    ...     return image[::4, ::4] / 255
    >>> view, tokens = learn_view(coarse, examples, "cpu", None, np.random.default_rng(0), 1)
    >>> view.n_channels, len(tokens)
    (3, 2)
    """
    images = [example.image for example in examples]
    encoder, codes_of = learn_encoder(backbone, images, device, cache, rng, n_jobs)

    def encode(index: int) -> tuple[np.ndarray, np.ndarray]:
        example, codes = examples[index], codes_of(index)
        return codes, moments(codes, list(example.targets.values()), example.labelled)

    folds = list(filter(None, draw_folds([example.group for example in examples], _FOLDS, rng)))
    fold_of = {index: number for number, fold in enumerate(folds) for index in fold}
    all_codes, sums = [], [np.zeros(1)] * len(folds)
    encoded = track(thread_map(encode, range(len(examples)), n_jobs), "Backbone", len(examples))
    for index, (codes, own) in enumerate(encoded):
        all_codes.append(codes)
        sums[fold_of[index]] = sums[fold_of[index]] + own
    weights, held_out = fit_probes(sums)
    tokens = [Tokens(c, guess(c, held_out[fold_of[i]])) for i, c in enumerate(all_codes)]
    identity = encoder.backbone, encoder.n_channels, encoder.digest, encoder.signature
    return BackboneView(*identity, encoder.axes, weights), tokens


def learn_encoder(
    backbone: Any,
    images: Sequence[np.ndarray],
    device: str,
    cache: CacheLike,
    rng: np.random.Generator,
    n_jobs: int | None,
    late: bool = False,
) -> tuple["Encoder", Callable[[int], np.ndarray]]:
    """Learn the axes from uint8 images. Also return a function from an index to its codes."""
    backbone, n_channels = Backbone.of(backbone), images[0].shape[2]
    network = open_network(backbone, n_channels, device, as_cache(cache), late)
    if cache is not None and not network.can_be_cached:
        logger.warning("The backbone is not cached, because its function has no `version`.")
    some = rng.permutation(len(images))[:_AXIS_IMAGES].tolist()
    early = list(thread_map(lambda i: network.maps(images[i]), some, n_jobs))
    size = min(_CODE_SIZE, max(layer.shape[2] for layer in early[0]))
    axes = tuple(_principal_axes(layer, size) for layer in zip(*early, strict=True))
    encoder = Encoder(network.backbone, n_channels, network.digest, network.signature, axes)

    def codes_of(index: int) -> np.ndarray:
        maps = early[some.index(index)] if index in some else network.maps(images[index])
        return encoder.codes(maps, images[index].shape)

    return encoder, codes_of


@storable(name="Encoder")
@dataclass(frozen=True, eq=False)
class Encoder:
    """What a model keeps of its backbone. It holds none of the network's weights.

    Attributes
    ----------
    backbone : Backbone
    n_channels : int
        Of the images.
    digest : str
        Of the network's weights; empty for a function.
    signature : array
        A function's answer to a test pattern.
    axes : tuple of float16 arrays
        For each layer, its mean and then its scaled principal axes.
    """

    backbone: Backbone
    n_channels: int
    digest: str
    signature: np.ndarray
    axes: tuple[np.ndarray, ...]

    def __post_init__(self) -> None:
        require(isinstance(self.backbone, Backbone) and self.axes, "bad backbone")
        for axes in self.axes:
            require_table("axes", axes, (len(self.axes[0]), axes.shape[1]), np.float16)

    def accepts(self, backbone: Any) -> bool:
        """Whether `backbone` asks for no other layers, zoom or precision than this view has."""
        if backbone is None:
            return False
        asked, unset = Backbone.of(backbone), Backbone("")
        return all(
            getattr(asked, name) in (getattr(unset, name), getattr(self.backbone, name))
            for name in ("layers", "zoom", "precision")
        )

    def open(
        self, backbone: Any, device: str, cache: CacheLike = None, zoom: float | None = None
    ) -> Network:
        """Open the source that `backbone` names with this view's settings, unless it differs.

        `zoom` replaces the one that the view learned with.
        """
        require(backbone is not None, "the model was trained with a backbone, but now has none")
        wanted = replace(self.backbone, source=Backbone.of(backbone).source)
        network = open_network(wanted, self.n_channels, device, as_cache(cache))
        theirs, ours = network.signature, self.signature
        same = network.digest == self.digest and theirs.shape == ours.shape
        same = same and np.linalg.norm(theirs - ours) <= 0.02 * np.linalg.norm(ours)
        require(same, f"the model was trained on other weights than those of {wanted.source}")
        if zoom is None:
            return network
        return open_network(replace(wanted, zoom=zoom), self.n_channels, device, as_cache(cache))

    def codes(self, maps: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """Return `(h, w, layers, k)` float16 codes for the network's maps of an image."""
        return _reduce(maps, self._axes, shape)

    @cached_property
    def _axes(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(axes, np.float32) for axes in self.axes]


@storable(name="BackboneView")
@dataclass(frozen=True, eq=False)
class BackboneView(Encoder):
    """An encoder, and a probe that guesses the labels from its codes.

    Attributes
    ----------
    weights : array
        Those of the probe.

    Examples
    --------
    >>> import learnseg
    >>> from learnseg.datasets import make_shapes
    >>> bel = learnseg.BEL.fast(backbone=lambda image: image[::4, ::4] / 255, n_stages=1)
    >>> view = bel.fit(*make_shapes(2, 48)).view_
    >>> view.n_channels, view.digest
    (3, '')
    """

    weights: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        cell = np.zeros((1, 1, len(self.axes), len(self.axes[0]) - 1))
        n_outputs = max(self.weights.shape[1] // _SUBCELLS**2, 1) * _SUBCELLS**2
        require_table("weights", self.weights, (_probe_inputs(cell).size, n_outputs), float)

    @property
    def context(self) -> ExternalFeatures:
        """How a stage's features refer to this view."""
        n_planes = self.weights.shape[1] // _SUBCELLS**2 + _N_LIKENESSES
        return ExternalFeatures(_NAME, n_planes, CUES_A_LAYER * len(self.axes), (1, 2, 3, 4))

    def tokens(self, network: Network, pixels: np.ndarray, n_threads: int = 1) -> "Tokens":
        """Return the codes and the probe's guesses for an `(H, W, C)` uint8 image."""
        codes = self.codes(network.maps(pixels, n_threads), pixels.shape)
        return Tokens(codes, guess(codes, self.weights), n_threads)


@dataclass(frozen=True, eq=False)
class Tokens:
    """`codes` are `(h, w, layers, k)` float16, and `guesses` uint8 maps of the whole image."""

    codes: np.ndarray
    guesses: tuple[np.ndarray, ...]
    n_jobs: int = 1

    @property
    def given(self) -> dict[str, ContextFunction]:
        """The tokens as a stage's external features."""
        return {_NAME: self._context}

    def resampled(self, resample: Callable[[np.ndarray], np.ndarray]) -> "Tokens":
        """Return the tokens of a warped image; `resample` warps an array of any size."""
        codes = resample(self.codes.reshape(*self.codes.shape[:2], -1)).reshape(self.codes.shape)
        return Tokens(codes.astype(np.float16), tuple(map(resample, self.guesses)))

    def _context(
        self, scene: StageInputs, sites: Sites
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        def compute() -> np.ndarray:
            return side_cues(self.codes, scene.shape, sites, self.n_jobs)

        # Every stage on edge candidates has the very same sites.
        shared = sites is scene.channels.recall("candidates")
        cues = scene.channels.remember((_NAME, self), compute) if shared else compute()
        planes = [*self.guesses, *self._likenesses(scene.maps.get("areas"))]
        return [resized(plane, scene.shape[::-1]) for plane in planes], list(cues)

    def _likenesses(self, areas: np.ndarray | None) -> list[np.ndarray]:
        """The mean of `areas` over the cells that resemble each cell."""
        shape = self.codes.shape[:2]
        if areas is None:
            return [np.zeros(shape, np.uint8)] * _N_LIKENESSES
        rows = self.codes[:, :, -1].reshape(shape[0] * shape[1], -1).astype(np.float32)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6
        alike, shares = rows @ rows.T - 1, resized(areas, shape[::-1]).ravel()
        weights = (np.exp(sharpness * alike) for sharpness in _SHARPNESS)
        means = ((w @ shares / w.sum(axis=1)).reshape(shape) for w in weights)
        return [cv2.convertScaleAbs(mean, alpha=255) for mean in means]


def _principal_axes(maps: Sequence[np.ndarray], size: int) -> np.ndarray:
    rows = np.vstack([one.reshape(-1, one.shape[2]) for one in maps])
    rows = rows[:: len(rows) // 30_000 + 1].astype(np.float32)
    # Without their own scales, a few very large channels would be all that the axes describe.
    mean, deviation = rows.mean(axis=0), rows.std(axis=0)
    deviation += 0.05 * np.median(deviation) + 1e-4
    rows = (rows - mean) / deviation
    vectors = np.linalg.eigh(rows.T @ rows)[1].T[::-1][:size]
    axes = vectors / (deviation * max(np.linalg.norm(rows @ vectors.T) / np.sqrt(len(rows)), 1))
    return np.vstack([mean, np.pad(axes, [(0, size - len(axes)), (0, 0)])]).astype(np.float16)


def _reduce(maps: list[np.ndarray], axes: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    fitting = [layer.shape[2] for layer in maps] == [one.shape[1] for one in axes]
    require(fitting, "the backbone's maps changed in number or in channels")
    grid = np.minimum(maps[0].shape[1::-1], np.ceil(np.divide(shape[1::-1], _SMALLEST_CELL)))
    size, layers = tuple(grid.astype(int).tolist()), []
    for layer, own in zip(maps, axes, strict=True):
        codes = (layer.reshape(-1, own.shape[1]) - own[0]) @ own[1:].T
        codes = codes.reshape(*layer.shape[:2], -1)
        if codes.shape[1::-1] != size:  # OpenCV enlarges this many channels in one call.
            enlarging = size[0] * size[1] >= codes.shape[0] * codes.shape[1]
            codes = np.atleast_3d(cv2.resize(codes, size) if enlarging else resized(codes, size))
        layers.append(codes)
    return np.stack(layers, axis=2).clip(-3, 3).astype(np.float16)


def guess(codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a uint8 map for each target, with `_SUBCELLS` pixels to a cell's side."""
    height, width = codes.shape[:2]
    values = (_probe_inputs(codes) @ weights).reshape(height, width, -1, _SUBCELLS, _SUBCELLS)
    maps = values.transpose(2, 0, 3, 1, 4).reshape(-1, height * _SUBCELLS, width * _SUBCELLS)
    return tuple(cv2.convertScaleAbs((one + 0.15).clip(0), alpha=200) for one in maps)


def moments(codes: np.ndarray, targets: Sequence[np.ndarray], labelled: np.ndarray) -> np.ndarray:
    """Return one image's Xᵀ[X Y], over the cells that are labelled throughout."""
    height, width = codes.shape[:2]
    size = width * _SUBCELLS, height * _SUBCELLS
    maps = np.array([resized(target.astype(np.float32), size) for target in targets])
    by_cell = maps.reshape(-1, height, _SUBCELLS, width, _SUBCELLS).transpose(1, 3, 0, 2, 4)
    known = resized(labelled.astype(np.float32), (width, height)).ravel() > 0.95
    inputs = _probe_inputs(codes)[known]
    return np.hstack([inputs.T @ inputs, inputs.T @ by_cell.reshape(len(known), -1)[known]])


def fit_probes(folds: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the weights for the summed `moments` of all folds, and those without each fold."""
    total = np.sum(folds, axis=0)
    if len(folds) == 1:  # A lone photograph has no others to be guessed from.
        weights = _solve(total, _RIDGES[1])
        return weights, [weights]
    trials = {ridge: [_solve(total - own, ridge) for own in folds] for ridge in _RIDGES}
    ridge = min(trials, key=lambda ridge: sum(map(_error, folds, trials[ridge])))
    return _solve(total, ridge), trials[ridge]


def _solve(sums: np.ndarray, ridge: float) -> np.ndarray:
    size = len(sums)
    factor = linalg.cho_factor(sums[:, :size] + ridge * np.eye(size))
    return np.ascontiguousarray(linalg.cho_solve(factor, sums[:, size:]), np.float32)


def _error(sums: np.ndarray, weights: np.ndarray) -> float:
    """The squared error, less a part that no weights change."""
    return np.sum(weights * (sums[:, : len(sums)] @ weights - 2 * sums[:, len(sums) :]))


def _probe_inputs(codes: np.ndarray) -> np.ndarray:
    """Return a row for each cell: its codes, its neighbours' leading ones, and their distances."""
    return _rows_of_cells(np.ascontiguousarray(codes, np.float32))


@kernel
def _rows_of_cells(codes: np.ndarray) -> np.ndarray:
    height, width, n_layers, size = codes.shape
    leading = min(_NEIGHBOUR_CODES, size)
    rows = np.empty((height * width, n_layers * (size + 8 + 4 * leading) + 1), np.float32)
    for cell in range(len(rows)):
        y, x, at = cell // width, cell % width, np.uint64(0)
        for layer in range(n_layers):
            for k in range(size):
                rows[cell, at + np.uint64(k)] = codes[y, x, layer, k]
            at += np.uint64(size)
        rows[cell, at], at = 1, at + np.uint64(1)
        for place in (0, 1, 2, 3, 5, 6, 7, 8):
            row = min(max(y + place // 3 - 1, 0), height - 1)
            column = min(max(x + place % 3 - 1, 0), width - 1)
            for layer in range(n_layers):
                total = np.int32(0)  # Unlike a sum of floats, it may be taken in vectors.
                for k in range(size):
                    gap = codes[row, column, layer, k] - codes[y, x, layer, k]
                    total = np.int32(total + np.int32(gap * gap * _UNITS + np.float32(0.5)))
                rows[cell, at], at = np.sqrt(total / _UNITS), at + np.uint64(1)
            for layer in range(n_layers * (place % 2)):
                for k in range(leading):
                    rows[cell, at + np.uint64(k)] = codes[row, column, layer, k]
                at += np.uint64(leading)
    return rows
