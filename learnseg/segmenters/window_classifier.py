"""The shared pixel classifier on a window, from coarse to fine.

Train a `WindowClassifier`, each stage on maps from models that had not seen the object.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from learnseg._checks import require, require_table
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg.backbones import Backbone, BackboneView, Network, learn_view
from learnseg.boosting import GradientBoosting
from learnseg.edges import BEL
from learnseg.edges.shipped import edge_plane
from learnseg.features.geometry import resized
from learnseg.features.views import ChannelCache
from learnseg.io.cache import CacheLike
from learnseg.io.storage import storable
from learnseg.pixels import Design, Example, SteeredFeatures
from learnseg.pixels.classifier import Stage
from learnseg.pixels.contexts import CONTEXTS, ExternalFeatures, StageInputs
from learnseg.pixels.training import cross_fit, draw_folds
from learnseg.segmenters.crops import WINDOW, Copy, Crop, occupied_box, seen_in
from learnseg.segmenters.shape_prior import ShapePrior, descriptor_size
from learnseg.segmenters.windows import Box, CanonicalWindow


@storable(name="WindowClassifier")
@dataclass(frozen=True, eq=False)
class WindowClassifier:
    """A shape prior and a stage at a quarter of the frame's size, then both again at half.

    In between, the view moves by `pull` of the way that brings the object to its `usual` box.
    """

    frame: CanonicalWindow
    detector: BEL
    priors: tuple[ShapePrior, ShapePrior]
    stages: tuple[Stage, Stage]
    usual: np.ndarray
    pull: float
    view: BackboneView | None = None

    def __post_init__(self) -> None:
        require_table("usual", self.usual, (4,), float, 0, 1)
        require(0 <= self.pull <= 1, "bad pull")
        height, width = self.frame.shape
        require(height % 4 == width % 4 == 0, "the frame cannot be halved twice")
        for prior, rough in zip(self.priors, (self.view is not None, True), strict=True):
            size = descriptor_size(height // 2, width // 2, rough)
            require(prior.axes.shape[1] == size, "a shape prior does not fit the frame")

    def check_stages(self, n_channels: int, refinement: Stage) -> None:
        """Raise ValueError unless its stages and a last one can run on crops of `n_channels`."""
        for stage in (*self.stages, refinement):
            stage.check_inputs(n_channels, [WINDOW, self.view.context] if self.view else [WINDOW])
            design = stage.design
            read = {CONTEXTS[c].reads for c in design.features.contexts if isinstance(c, str)}
            require({design.output, *read} == {"areas"}, "a stage is not for areas")

    def crop(self, pixels: np.ndarray, window: Box, network: Network | None = None) -> Crop:
        image = self.frame.crop(pixels, window)
        edges = edge_plane(self.detector, image)
        tokens = self.view.tokens(network, image) if self.view and network else None
        return Crop(image, edges, self.frame.inside(window, pixels.shape), edges, tokens=tokens)

    def areas(self, crop: Crop) -> tuple[Crop, np.ndarray, np.ndarray]:
        """Return the crop after its move, and smaller maps of the likely shape and the object."""
        half = crop.halved()
        shape = self.priors[0].predict(half.describe())
        rough = apply_stage(self.stages[0], half.halved(), shape, shape)
        crop = crop.moved(better_view(rough, self.usual, self.pull))
        half, rough = crop.halved(), seen_in(crop.view, rough)
        shape = self.priors[1].predict(half.describe(rough))
        return crop, shape, apply_stage(self.stages[1], half, shape, rough)


def better_view(rough: np.ndarray, usual: np.ndarray, pull: float) -> Box:
    found, wanted = occupied_box(rough).reshape(2, 2), usual.reshape(2, 2)
    zoom = (np.ptp(found, axis=0) / (np.ptp(wanted, axis=0) + 1e-6)).clip(0.75, 1.2) ** pull
    shift = pull * (found - wanted).mean(axis=0).clip(-0.15, 0.15)
    start = wanted.mean(axis=0) * (1 - zoom) + shift
    x0, y0, x1, y1 = np.append(start, start + zoom).tolist()
    return x0, y0, x1, y1


def apply_stage(stage: Stage, crop: Crop, shape: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Improve a map of `areas`, which like the likely `shape` may be smaller than the crop."""
    maps = {"areas": resized(areas, crop.edges.shape[::-1])}
    return stage.apply(StageInputs(ChannelCache(crop.image), maps, crop.with_prior(shape).given), 1)


_VIEWS = ("grey", "colour", "gradients", "slopes")
_PRIOR_FOLDS = 8
_BACKBONE_ZOOM = 1.5

Maps = Sequence[np.ndarray]


@dataclass(frozen=True)
class _Level:
    halvings: int
    settled: float
    share_of_trees: float
    samples_a_copy: int
    n_features: int


_COARSE = _Level(2, 0.0, 0.45, 150, 300)
_MIDDLE = _Level(1, 0.01, 1.0, 400, 450)
_FINE = _Level(0, 0.06, 0.75, 350, 220)


class WindowTrainer:
    """Holds the copies while their stages are fitted. `n_trees` is for the largest stage."""

    def __init__(self, copies: list[Copy], n_trees: int, seed: int, n_jobs: int | None) -> None:
        self.copies, self.n_trees, self.n_jobs = copies, n_trees, n_jobs
        self.rng = np.random.default_rng(seed)
        self.groups = [copy.group for copy in copies]
        if len(set(self.groups)) == 1:  # Copies of a lone photograph must stand in for others.
            self.groups = list(range(len(copies)))
        self.view: BackboneView | None = None
        self.halves = [copy.crop.halved() for copy in copies]

    def add_backbone(self, backbone: Any, device: str, cache: CacheLike) -> None:
        backbone = Backbone.of(backbone)
        backbone = replace(backbone, zoom=backbone.zoom or _BACKBONE_ZOOM)
        examples = [
            Example(copy.crop.image, {"areas": copy.mask}, copy.crop.inside, group)
            for copy, group in zip(self.copies, self.groups, strict=True)
        ]
        self.view, found = learn_view(backbone, examples, device, cache, self.rng, self.n_jobs)
        for index, (copy, tokens) in enumerate(zip(self.copies, found, strict=True)):
            self.copies[index] = replace(copy, crop=replace(copy.crop, tokens=tokens))
            self.halves[index] = replace(self.halves[index], tokens=tokens)

    def classifier(
        self, frame: CanonicalWindow, detector: BEL, pull: float
    ) -> tuple[WindowClassifier, Maps, Maps]:
        """Return the classifier, and what its `areas` would give each copy had it not seen it."""
        first, shapes = self._prior([None] * len(self.copies))
        coarse, rough = self._stage(_COARSE, shapes, shapes)
        usual = np.median([occupied_box(c.mask.astype(np.float32)) for c in self.copies], axis=0)
        rough = [self._move(k, better_view(m, usual, pull), m) for k, m in enumerate(rough)]
        second, shapes = self._prior(rough)
        middle, areas = self._stage(_MIDDLE, shapes, rough)
        fitted = WindowClassifier(
            frame, detector, (first, second), (coarse, middle), usual, pull, self.view
        )
        return fitted, shapes, areas

    def refinement(self, shapes: Maps, areas: Maps) -> Stage:
        """Return the stage that settles the doubtful pixels of `areas` at the frame's own size."""
        return self._stage(_FINE, shapes, areas)[0]

    def _move(self, index: int, view: Box, rough: np.ndarray) -> np.ndarray:
        copy = self.copies[index]
        crop, mask = copy.crop.moved(view), seen_in(view, copy.mask).astype(np.float16)
        self.copies[index], self.halves[index] = Copy(crop, mask, copy.group), crop.halved()
        return seen_in(view, rough)

    def _prior(self, rough: Sequence[np.ndarray | None]) -> tuple[ShapePrior, Maps]:
        indices = range(len(rough))
        descriptors = thread_map(lambda k: self.halves[k].describe(rough[k]), indices, self.n_jobs)
        size = self.halves[0].halved().edges.shape[::-1]
        masks = np.array([resized(copy.mask.astype(np.float32), size) for copy in self.copies])
        folds = draw_folds(self.groups, _PRIOR_FOLDS, self.rng)
        prior, shapes = ShapePrior.learn(np.array(list(descriptors)), masks, folds)
        return prior, list(shapes)

    def _stage(self, level: _Level, shapes: Maps, areas: Maps) -> tuple[Stage, Maps]:
        def example(index: int) -> Example:
            copy, half = self.copies[index], self.halves[index]
            crop = half.halved() if level.halvings == 2 else half if level.halvings else copy.crop
            targets = {"areas": resized(copy.mask.astype(np.float32), crop.edges.shape[::-1])}
            given = crop.with_prior(shapes[index]).given
            return Example(crop.image, targets, crop.inside, copy.group, given)

        image = example(0).image
        maps = [{"areas": resized(one, image.shape[1::-1]).astype(np.float16)} for one in areas]
        contexts: list[str | ExternalFeatures] = ["areas", "appearance", WINDOW]
        contexts += ["outline"] * (level is _FINE)
        contexts += [self.view.context] if self.view else []
        features = SteeredFeatures.design(_VIEWS, image.shape[2], contexts, False, light=True)
        design = Design("areas", "all", features, level.settled)
        # New folds each time: with the same ones, each half would learn to undo the other's bias.
        folds = draw_folds(self.groups, 2, self.rng)
        examples, plan = LazySequence(example, range(len(maps))), [(design, self._booster(level))]
        (stage,) = cross_fit(examples, maps, plan, folds, self.n_jobs, None, level is not _FINE)
        return stage, [one["areas"].astype(np.float32) for one in maps]

    def _booster(self, level: _Level) -> GradientBoosting:
        n_samples = level.samples_a_copy * len(self.copies)
        n_trees = max(
            round(level.share_of_trees * self.n_trees * min(len(self.copies) / 1800, 1) ** 0.5), 10
        )
        return GradientBoosting(
            n_trees,
            learning_rate=min(20 / n_trees, 0.3),
            l2_penalty=n_samples / 2500,
            n_samples=n_samples,
            batch_samples=max(n_samples // 12, 2000),
            batch_features=120,
            # Choosing features would take a small model longer than fitting it.
            feature_budget=level.n_features if n_trees >= 40 else None,
            random_state=int(self.rng.integers(2**31)),
            n_jobs=self.n_jobs,
        )
