"""What NICRF asks of its two kinds of unaries, and the cropping of objects that both learn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.features.geometry import Box, mask_box
from learnseg.io.cache import CacheLike
from learnseg.nicrf.crf import CROPS_FOR_WEIGHTS, HeldOut, PairTables, TermWeights
from learnseg.pixels.classifier import Stage
from learnseg.pixels.training import draw_folds
from learnseg.segmenters.base import Patch
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import CanonicalWindow

_Crop = TypeVar("_Crop")


class Unaries(Protocol):
    """A fitted model of each cell's log-odds of being the object."""

    # Whether `predict` corrects the window itself, in place of the local search.
    moves_window: ClassVar[bool]

    @classmethod
    def fit(
        cls, objects: Sequence[TrainingObject], settings: "Settings", seed: int
    ) -> tuple[Self, "Training"]:
        """Return the unaries, and what the rest of the CRF is learned from."""

    def predict(self, pixels: np.ndarray, window: Box, settings: "Settings") -> "UnaryMap":
        """Return the log-odds in one window of an (H, W, C) uint8 image."""

    @property
    def grid(self) -> CanonicalWindow:
        """The cells that the CRF labels."""

    def open_backbone(self, settings: "Settings") -> object:
        """Return the network that `predict` runs, if any. Raise if it is not the one of `fit`."""

    def check(self, n_channels: int, refinement: Stage | None, settings: "Settings") -> None:
        """Raise ValueError unless the other parts of a model file go with these unaries."""


class Training(Protocol):
    """What fitting the unaries leaves for the rest of the CRF."""

    @property
    def usual_box(self) -> np.ndarray:
        """The objects' usual (2, 2) corners, as shares of the grid."""

    def crops(self) -> tuple[np.ndarray, np.ndarray]:
        """The (N, H, W, C) uint8 crops in random order, and the object's share of each cell."""

    @property
    def held_out(self) -> HeldOut:
        """What the weights of the terms are learned from."""

    def fit_refinement(self, pairs: PairTables, weights: TermWeights) -> Stage | None:
        """Return a classifier that improves on the marginals of this CRF, or None."""


@dataclass(frozen=True)
class Settings:
    """The parameters of `NICRF` that unaries read."""

    start: str | None
    n_cells: int
    n_samples: int
    jitter: float
    edgelets: str
    n_rounds: int
    n_iterations: int
    search_steps: int
    look_again: bool
    backbone: Any
    device: str
    cache: CacheLike
    n_jobs: int | None


@dataclass(frozen=True, eq=False)
class UnaryMap:
    """A window on the grid: its (H, W, C) uint8 `image`, and its (1, H, W) `log_odds`."""

    grid: CanonicalWindow
    window: Box
    image: np.ndarray
    log_odds: np.ndarray

    def to_patch(
        self, marginals: np.ndarray, pixels: np.ndarray, refinement: Stage | None
    ) -> Patch:
        """Return the CRF's marginals at the image's own pixels."""
        return Patch(*self.grid.roi(self.window).paste(marginals, pixels.shape))


def relative_box(mask: np.ndarray) -> np.ndarray:
    """Return the (2, 2) corners of a mask's box, as shares of its size; all of it if empty."""
    size = mask.shape[::-1]
    return np.reshape(mask_box(mask) if mask.any() else (0, 0, *size), (2, 2)) / size


def split_for_weights(groups: Sequence[int], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return some crops of a third of the photographs, and all crops of the others; shuffled."""
    rng, lone = np.random.default_rng(seed), len(set(groups)) == 1
    held, *others = draw_folds(range(len(groups)) if lone else groups, 3, rng)
    seen = [index for fold in others for index in fold]
    return rng.permutation(held)[:CROPS_FOR_WEIGHTS], rng.permutation(seen)


def crop_objects(
    crop: Callable[[TrainingObject, int, np.random.Generator], _Crop],
    objects: Sequence[TrainingObject],
    settings: Settings,
    seed: int,
    shuffle: bool = False,
    most_each: int | None = None,
) -> list[_Crop]:
    """Call `crop(object, turn, rng)` about `n_samples` times, equally often for each object.

    Of more objects than that, a random choice is cropped. Turns start at the object's index, so
    that what alternates with them does so even for single crops. Each object has its own
    generator, so the result does not depend on `n_jobs`.
    """
    order = np.random.default_rng(seed)
    chosen = np.sort(order.permutation(len(objects))[: settings.n_samples]).tolist()
    n_each = min(settings.n_samples // len(chosen), most_each or settings.n_samples)

    def crops_of(index: int) -> list[_Crop]:
        one, rng = objects[index], np.random.default_rng([seed, index])
        return [crop(one, turn, rng) for turn in range(index, index + n_each)]

    work = track(thread_map(crops_of, chosen, settings.n_jobs), "Cropping", len(chosen))
    crops = [one for some in work for one in some]
    return [crops[index] for index in order.permutation(len(crops))] if shuffle else crops
