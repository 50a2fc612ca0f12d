"""What is learned about a backbone: the axes that reduce its layers, and a probe of the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from learnseg._consistency import require, require_table
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.backbones import probes
from learnseg.backbones.networks import Backbone, Network, open_network
from learnseg.backbones.tokens import CUES_A_LAYER, N_LIKENESSES, NAME, Tokens
from learnseg.features.resampling import resized
from learnseg.io.feature_cache import CacheLike, as_cache
from learnseg.pixels import Example
from learnseg.pixels.context import Given
from learnseg.pixels.storage import storable
from learnseg.pixels.training import draw_folds

_CODE_SIZE = 128
_AXIS_IMAGES = 32
_FOLDS = 5
_SMALLEST_CELL = 7


@storable
@dataclass(frozen=True, eq=False)
class BackboneView:
    """`axes` holds, for each layer, its mean and then its scaled principal axes, as float16."""

    backbone: Backbone
    n_channels: int
    digest: str
    signature: np.ndarray
    axes: tuple[np.ndarray, ...]
    weights: np.ndarray

    def __post_init__(self) -> None:
        require(isinstance(self.backbone, Backbone) and self.axes, "bad backbone")
        for axes in self.axes:
            require_table("axes", axes, (len(self.axes[0]), axes.shape[1]), np.float16)
        cell = np.zeros((1, 1, len(self.axes), len(self.axes[0]) - 1))
        n_outputs = max(self.weights.shape[1] // probes.SUBCELLS**2, 1) * probes.SUBCELLS**2
        require_table("weights", self.weights, (probes.probe_inputs(cell).size, n_outputs), float)

    @property
    def context(self) -> Given:
        n_planes = self.weights.shape[1] // probes.SUBCELLS**2 + N_LIKENESSES
        return Given(NAME, n_planes, CUES_A_LAYER * len(self.axes), (1, 2, 3, 4))

    def open(self, backbone: Any, device: str, cache: CacheLike = None) -> Network:
        """Open the source that `backbone` names with this view's settings, unless it differs."""
        require(backbone is not None, "the model was trained with a backbone, but now has none")
        wanted = replace(self.backbone, source=Backbone.of(backbone).source)
        network = open_network(wanted, self.n_channels, device, as_cache(cache))
        theirs, ours = network.signature, self.signature
        same = network.digest == self.digest and theirs.shape == ours.shape
        same = same and np.linalg.norm(theirs - ours) <= 0.02 * np.linalg.norm(ours)
        require(same, f"the model was trained on other weights than those of {wanted.source}")
        return network

    def tokens(self, network: Network, pixels: np.ndarray, n_threads: int = 1) -> Tokens:
        codes = _reduce(network.maps(pixels, n_threads), self._axes, pixels.shape)
        return Tokens(codes, probes.guess(codes, self.weights))

    @cached_property
    def _axes(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(axes, np.float32) for axes in self.axes]


def learn_view(
    backbone: Any,
    examples: Sequence[Example],
    device: str,
    cache: CacheLike,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[BackboneView, list[Tokens]]:
    """Return the view, and each example's tokens, with guesses made without its labels."""
    backbone, n_channels = Backbone.of(backbone), examples[0].image.shape[2]
    network = open_network(backbone, n_channels, device, as_cache(cache))
    some = rng.permutation(len(examples))[:_AXIS_IMAGES].tolist()
    early = list(thread_map(lambda i: network.maps(examples[i].image), some, n_jobs))
    size = min(_CODE_SIZE, max(layer.shape[2] for layer in early[0]))
    stored = tuple(_principal_axes(layer, size) for layer in zip(*early, strict=True))
    axes = [one.astype(np.float32) for one in stored]

    def encode(index: int) -> tuple[np.ndarray, np.ndarray]:
        example = examples[index]
        maps = early[some.index(index)] if index in some else network.maps(example.image)
        codes = _reduce(maps, axes, example.image.shape)
        return codes, probes.moments(codes, list(example.targets.values()), example.labelled)

    folds = list(filter(None, draw_folds([example.group for example in examples], _FOLDS, rng)))
    fold_of = {index: number for number, fold in enumerate(folds) for index in fold}
    all_codes, sums = [], [np.zeros(1)] * len(folds)
    encoded = track(thread_map(encode, range(len(examples)), n_jobs), "Backbone", len(examples))
    for index, (codes, moments) in enumerate(encoded):
        all_codes.append(codes)
        sums[fold_of[index]] = sums[fold_of[index]] + moments
    weights, held_out = probes.fit_probes(sums)
    tokens = [Tokens(c, probes.guess(c, held_out[fold_of[i]])) for i, c in enumerate(all_codes)]
    identity = network.backbone, n_channels, network.digest, network.signature
    return BackboneView(*identity, stored, weights), tokens


def _principal_axes(maps: Sequence[np.ndarray], size: int) -> np.ndarray:
    rows = np.vstack([one.reshape(-1, one.shape[2]) for one in maps])
    rows = rows[:: len(rows) // 30_000 + 1].astype(np.float32)
    # Without their own scales, a few very large channels would be all that the axes describe.
    mean, spread = rows.mean(axis=0), rows.std(axis=0)
    spread += 0.05 * np.median(spread) + 1e-4
    rows = (rows - mean) / spread
    vectors = np.linalg.eigh(rows.T @ rows)[1].T[::-1][:size]
    axes = vectors / (spread * max(np.linalg.norm(rows @ vectors.T) / np.sqrt(len(rows)), 1))
    return np.vstack([mean, np.pad(axes, [(0, size - len(axes)), (0, 0)])]).astype(np.float16)


def _reduce(maps: list[np.ndarray], axes: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    fitting = [layer.shape[2] for layer in maps] == [one.shape[1] for one in axes]
    require(fitting, "the backbone's maps changed in number or in channels")
    grid = np.minimum(maps[0].shape[1::-1], np.ceil(np.divide(shape[1::-1], _SMALLEST_CELL)))
    size, layers = tuple(grid.astype(int).tolist()), []
    for layer, own in zip(maps, axes, strict=True):
        codes = (layer.reshape(-1, own.shape[1]) - own[0]) @ own[1:].T
        codes = codes.reshape(*layer.shape[:2], -1)
        layers.append(codes if codes.shape[1::-1] == size else resized(codes, size))
    return np.stack(layers, axis=2).clip(-3, 3).astype(np.float16)
