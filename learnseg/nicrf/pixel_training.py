"""Train the priors and stages of `PixelUnaries`.

Each learns from the maps of models that had not seen the object, so that it meets real mistakes.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import cv2
import numpy as np

from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg.backbones import Backbone, BackboneView, learn_view
from learnseg.boosting import GradientBoosting
from learnseg.boosting.pools import Pool
from learnseg.edges import BEL
from learnseg.features.geometry import in_fours, resized
from learnseg.fingerprints import seen_by
from learnseg.nicrf.crf import HeldOut, PairTables, TermWeights, solve
from learnseg.nicrf.crop import (
    Crop,
    clipped_log_odds,
    external_features,
    recentred,
    soft_box,
    zoom_to,
)
from learnseg.nicrf.disguises import Disguiser
from learnseg.nicrf.network import WindowNetwork
from learnseg.nicrf.shape_prior import ShapePrior
from learnseg.nicrf.unaries import Settings, crop_objects, split_for_weights
from learnseg.pixels import Design, Example, SteeredFeatures
from learnseg.pixels.classifier import Stage
from learnseg.pixels.contexts import ExternalFeatures
from learnseg.pixels.training import cross_fit, draw_folds
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import CanonicalWindow, jittered

_MOST_CROPS_EACH = 50
# How much the windows of an object's crops err, in turn.
_ERRORS = (0, 1, 0, 0.5, 1)
# The usual displacement of a bent crop's pixels, as a share of its size.
_BEND = 0.035
_SHARE_BLURRED = 0.12


@dataclass(frozen=True, eq=False)
class _Sample:
    """A training crop, the object's float16 share of each pixel, and its photograph's number."""

    crop: Crop
    mask: np.ndarray
    group: int

    def mask_at(self, size: Sequence[int]) -> np.ndarray:
        return resized(self.mask.astype(np.float32), size)


def draw_samples(
    objects: Sequence[TrainingObject],
    grid: CanonicalWindow,
    detector: BEL,
    start: WindowNetwork | None,
    settings: Settings,
    seed: int,
) -> list[_Sample]:
    """Return several distorted crops of each object."""
    known = {one.group for one in objects if seen_by(start, [one.pixels])[0]} if start else ()
    n_each = int(np.clip(settings.n_samples // len(objects), 1, _MOST_CROPS_EACH))
    disguise = Disguiser(objects, grid, n_each)
    augment = partial(_augmented, grid, disguise, detector, start, known, settings.jitter)
    return crop_objects(augment, objects, settings, seed, most_each=_MOST_CROPS_EACH)


def _augmented(
    grid: CanonicalWindow,
    disguise: Disguiser,
    detector: BEL,
    start: WindowNetwork | None,
    known: Container[int],
    jitter: float,
    one: TrainingObject,
    turn: int,
    rng: np.random.Generator,
) -> _Sample:
    """Crop an object in a window that errs; bend, mirror, and maybe disguise or blur it."""
    roi = grid.roi(jittered(one.window, rng, jitter * _ERRORS[turn % len(_ERRORS)]))
    x, y = bent_places(grid, rng, mirrored=turn % 2 == 1)
    bend = partial(
        cv2.remap, map1=x, map2=y, interpolation=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    parts = roi.crop(one.pixels), roi.crop(one.mask), roi.inside(one.mask.shape).astype(np.float32)
    image, mask, inside = (in_fours(bend, part) for part in parts)
    image = disguise(image, mask, rng)
    if rng.random() < _SHARE_BLURRED:
        small = np.ceil(np.divide(mask.shape[::-1], rng.uniform(2, 4))).astype(int)
        image = resized(resized(image, small.tolist()), mask.shape[::-1])
    # On a photograph that it learned from, the network is too good to learn from. Upside down, it
    # does about as well as on a new one.
    crop = Crop.of(image, inside > 0.5, detector, start, upside_down=one.group in known)
    return _Sample(crop, mask.clip(0, 1).astype(np.float16), one.group)


def bent_places(
    grid: CanonicalWindow, rng: np.random.Generator, mirrored: bool
) -> list[np.ndarray]:
    """The x and y that each pixel comes from. A window's sides stay, so a tight one stays tight."""
    places = []
    sides = (grid.width, grid.side_margin, (1, -1)), (grid.height, grid.top_margin, (-1, 1))
    for length, margin, axis in sides:
        cells = np.arange(length).reshape(axis)
        in_window = (cells + 0.5) / length * (1 + 2 * margin) - margin
        waves = cv2.resize(rng.normal(size=(3, 3)), grid.shape[::-1], interpolation=cv2.INTER_CUBIC)
        moved = cells + _BEND * length * np.sin(np.pi * in_window) * waves
        places.append(np.ascontiguousarray(moved[:, :: -1 if mirrored else 1], np.float32))
    return places


@dataclass(frozen=True)
class _Level:
    """A stage's resolution and size. It skips pixels whose map is within `settled` of 0 or 1."""

    halvings: int
    settled: float
    share_of_trees: float
    pixels_a_crop: int
    n_features: int


COARSE = _Level(halvings=2, settled=0.0, share_of_trees=0.45, pixels_a_crop=150, n_features=300)
MIDDLE = _Level(halvings=1, settled=0.01, share_of_trees=1.0, pixels_a_crop=400, n_features=450)
_FINE = _Level(halvings=0, settled=0.06, share_of_trees=0.75, pixels_a_crop=350, n_features=220)
_VIEWS = ("grey", "colour", "gradients", "slopes")
_PRIOR_FOLDS = 8
_BACKBONE_ZOOM = 1.5
# With fewer crops than this, stages get fewer trees.
_AMPLE_CROPS = 1800


@dataclass
class _SizedBooster:
    """Makes a booster for each pool's number of crops, so that a fold costs less than the whole."""

    make: Callable[[int], GradientBoosting]
    models_: list[Any] = field(default_factory=list)

    def fit_pool(self, pool: Pool) -> Self:
        self.models_ = self.make(len(pool)).fit_pool(pool).models_
        return self


class PixelTraining:
    """The training crops, each with its latest held-out `priors` mask and map of the object."""

    def __init__(self, samples: list[_Sample], settings: Settings, seed: int) -> None:
        self.samples, self.settings, self.seed = samples, settings, seed
        self.rng = np.random.default_rng(seed)
        self.groups = [sample.group for sample in samples]
        if len(set(self.groups)) == 1:  # Crops of a lone photograph must stand in for others.
            self.groups = list(range(len(samples)))
        self.view = None if settings.backbone is None else self._fit_backbone_view()
        self.halves = [sample.crop.halved() for sample in samples]
        boxes = [soft_box(sample.mask.astype(np.float32)) for sample in samples]
        self.usual_box = np.median(boxes, axis=0).reshape(2, 2)
        self.priors: list[np.ndarray] = []
        self.maps: list[np.ndarray] = []

    def fit_prior(self, use_maps: bool) -> ShapePrior:
        """Learn a shape prior. Without `use_maps` it is the first, and its masks start the maps."""

        def descriptor(index: int) -> np.ndarray:
            return self.halves[index].descriptor(self.maps[index] if use_maps else None)

        descriptors = thread_map(descriptor, range(len(self.samples)), self.settings.n_jobs)
        size = self.halves[0].halved().size
        masks = np.array([sample.mask_at(size) for sample in self.samples])
        folds = draw_folds(self.groups, _PRIOR_FOLDS, self.rng)
        prior, held_out = ShapePrior.fit(np.array(list(descriptors)), masks, folds)
        self.priors = list(held_out)
        if not use_maps:
            self.maps = list(map(Crop.first_map, self.halves, self.priors))
        return prior

    def fit_stage(self, level: _Level) -> Stage:
        """Learn a stage that improves on the maps, and replace them with its own."""

        def example(index: int) -> Example:
            sample, half = self.samples[index], self.halves[index]
            crop = half.halved() if level.halvings == 2 else half if level.halvings else sample.crop
            targets = {"areas": sample.mask_at(crop.size)}
            given = crop.contexts(self.priors[index])
            return Example(crop.image, targets, crop.inside, sample.group, given)

        height, width, n_channels = example(0).image.shape
        maps = [{"areas": resized(one, (width, height)).astype(np.float16)} for one in self.maps]
        contexts: list[str | ExternalFeatures] = ["areas", "appearance"]
        contexts += external_features(self.view, self.settings.start is not None)
        contexts += ["outline"] * (level is _FINE)
        features = SteeredFeatures.design(_VIEWS, n_channels, contexts, False, light=True)
        # New folds each time: with the same ones, each half would learn to undo the other's bias.
        folds = draw_folds(self.groups, 2, self.rng)
        booster = _SizedBooster(partial(self._booster, level, int(self.rng.integers(2**31))))
        plan = [(Design("areas", "all", features, level.settled), booster)]
        examples, n_jobs = LazySequence(example, range(len(maps))), self.settings.n_jobs
        (stage,) = cross_fit(examples, maps, plan, folds, n_jobs, None, level is not _FINE)
        self.maps = [one["areas"].astype(np.float32) for one in maps]
        return stage

    def recentre(self, pull: float) -> None:
        """Move each crop as `predict` would, with its mask and its map."""
        for index, (sample, rough) in enumerate(zip(self.samples, self.maps, strict=True)):
            box = recentred(rough, self.usual_box, pull)
            crop, mask = sample.crop.moved(box), zoom_to(box, sample.mask).astype(np.float16)
            self.samples[index] = _Sample(crop, mask, sample.group)
            self.halves[index], self.maps[index] = crop.halved(), zoom_to(box, rough)

    def crops(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.random.default_rng(self.seed).permutation(len(self.samples))
        return self._on_grid(order)

    @cached_property
    def held_out(self) -> HeldOut:
        held, seen = split_for_weights(self.groups, self.seed)
        log_odds = np.array([clipped_log_odds(self.maps[index]) for index in held])
        return HeldOut(*self._on_grid(held), log_odds, self._on_grid(seen))

    def fit_refinement(self, pairs: PairTables, weights: TermWeights) -> Stage:
        def marginals(index: int) -> np.ndarray:
            unary, costs = (
                clipped_log_odds(self.maps[index]),
                pairs.look_up(self.halves[index].image),
            )
            result = solve(unary, costs, weights, self.settings.n_iterations)
            assert result.marginals is not None
            return result.marginals[..., 1].astype(np.float32)

        self.maps = list(thread_map(marginals, range(len(self.maps)), self.settings.n_jobs))
        return self.fit_stage(_FINE)

    def _on_grid(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        masks = [self.samples[index].mask_at(self.halves[0].size) for index in indices]
        return np.array([self.halves[index].image for index in indices]), np.array(masks)

    def _fit_backbone_view(self) -> BackboneView:
        """Learn which of the backbone's features to read, and give them to each crop."""
        settings, backbone = self.settings, Backbone.of(self.settings.backbone)
        backbone = replace(backbone, zoom=backbone.zoom or _BACKBONE_ZOOM)
        examples = [
            Example(sample.crop.image, {"areas": sample.mask}, sample.crop.inside, group)
            for sample, group in zip(self.samples, self.groups, strict=True)
        ]
        view, found = learn_view(
            backbone, examples, settings.device, settings.cache, self.rng, settings.n_jobs
        )
        for index, (sample, tokens) in enumerate(zip(self.samples, found, strict=True)):
            self.samples[index] = replace(sample, crop=replace(sample.crop, tokens=tokens))
        return view

    def _booster(self, level: _Level, seed: int, n_crops: int) -> GradientBoosting:
        n_pixels = level.pixels_a_crop * n_crops
        plenty = min(n_crops / _AMPLE_CROPS, 1) ** 0.5
        n_trees = max(round(level.share_of_trees * self.settings.n_rounds * plenty), 10)
        return GradientBoosting(
            n_trees,
            learning_rate=min(20 / n_trees, 0.3),
            l2_penalty=n_pixels / 2500,
            n_samples=n_pixels,
            batch_samples=max(n_pixels // 12, 2000),
            batch_features=120,
            # Choosing features would take a small model longer than fitting it.
            feature_budget=level.n_features if n_trees >= 40 else None,
            random_state=seed,
            n_jobs=self.settings.n_jobs,
        )
