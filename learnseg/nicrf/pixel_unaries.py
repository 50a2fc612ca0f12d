"""NICRF's default unaries: a shape prior and the shared pixel classifier, from coarse to fine.

A window is cropped at twice the resolution of the CRF's grid, and read at three sizes:

1. Quarter size. A network for any class (network.py) and a shape prior for this one each guess
   the whole mask, and a stage of the classifier corrects their mean.
   The crop then moves so that this rough object lies where the training objects do.
2. Half size, the CRF's grid. A second prior and stage, which see the rough map, give the unaries.
3. Full size, after the CRF. A last stage settles the doubtful pixels along the outline.

Each stage reads the map of the one before, as in Z. Tu, "Auto-context and its application to
high-level vision tasks", CVPR 2008. It learns from maps of models that had not seen the object.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import cv2
import numpy as np
from scipy.special import expit, logit

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg.backbones import Backbone, BackboneView, Network, learn_view
from learnseg.backbones.view import Tokens
from learnseg.boosting import GradientBoosting
from learnseg.boosting.pools import Pool
from learnseg.edges import BEL
from learnseg.edges.shipped import SHIPPED, edge_plane, quick_detector
from learnseg.features.filters import blur, domain_transform_filter
from learnseg.features.geometry import Box, Roi, as_box, enlarge_and_snap, in_fours, resized
from learnseg.features.sites import Sites
from learnseg.features.views import ChannelCache
from learnseg.fingerprints import seen_by
from learnseg.io.storage import storable
from learnseg.nicrf.crf import HeldOut, PairTables, TermWeights, solve
from learnseg.nicrf.disguises import Disguiser
from learnseg.nicrf.network import WindowNetwork
from learnseg.nicrf.shape_prior import ShapePrior, describe, descriptor_size
from learnseg.nicrf.unaries import Settings, UnaryMap, crop_objects, split_for_weights
from learnseg.persistence import read_estimator
from learnseg.pixels import Design, Example, SteeredFeatures
from learnseg.pixels.classifier import Stage
from learnseg.pixels.contexts import CONTEXTS, ContextFunction, ExternalFeatures, StageInputs
from learnseg.pixels.training import cross_fit, draw_folds
from learnseg.segmenters.base import Patch
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import CanonicalWindow, box_iou, jittered

# The share of the way to the usual box that a crop moves.
_PULL = 0.85
# The IoU of a crop and its move under which a second look gains. Tight windows seldom move so far.
_MOVED_FAR = 0.84
# Probabilities are kept this far from 0 and 1.
_SUREST = 1e-3
# From this many of the image's pixels to one of the crop's, the outline snaps to the image's edges.
_SNAP_FROM = 1.3


@storable(name="WindowClassifier")
@dataclass(frozen=True, eq=False)
class PixelUnaries:
    """Two rounds of a shape prior and a stage of the pixel classifier, with a move in between.

    Attributes
    ----------
    crop_grid : CanonicalWindow
        The full-size crop's grid.
    detector : BEL
        Its boundaries are among the stages' features.
    priors : two ShapePriors
    stages : two Stages
    usual : (4,) array
        The training objects' median box, as shares of the crop.
    pull : float
        The share of the way to that box that the training crops moved.
    view : BackboneView or None
    start : WindowNetwork or None
        Its map of an object of any class is among the stages' features.
    """

    crop_grid: CanonicalWindow
    detector: BEL
    priors: tuple[ShapePrior, ShapePrior]
    stages: tuple[Stage, Stage]
    usual: np.ndarray
    pull: float
    view: BackboneView | None = None
    start: WindowNetwork | None = None

    moves_window: ClassVar[bool] = True

    def predict(self, pixels: np.ndarray, window: Box, settings: Settings) -> UnaryMap:
        """Return the log-odds on the CRF's grid, for the window after its move."""
        require(
            self.pull or not settings.search_steps,
            "this model was fitted with search_steps=0, and must be fitted again to move windows",
        )
        crop = self._crop(pixels, window, self.open_backbone(settings))

        half = crop.halved()
        prior = self.priors[0].predict(half.descriptor())
        rough = _apply(self.stages[0], half.halved(), prior, half.first_map(prior))

        box = _recentred(rough, self.usual, self.pull * bool(settings.search_steps))
        window = self.crop_grid.window_at(window, box)
        if settings.look_again and box_iou(box, crop.box) < _MOVED_FAR:
            return self.predict(pixels, window, replace(settings, look_again=False))
        crop = crop.moved(box)
        half, rough = crop.halved(), _zoom_to(box, rough)

        prior = self.priors[1].predict(half.descriptor(rough))
        log_odds = _log_odds(_apply(self.stages[1], half, prior, rough))
        return _PixelMap(self.grid, window, half.image, log_odds, crop, prior)

    @classmethod
    def fit(
        cls, objects: Sequence[TrainingObject], settings: Settings, seed: int
    ) -> tuple["PixelUnaries", "_PixelTraining"]:
        """Learn the steps of `predict` in turn, each from the held-out maps of the one before."""
        grid = CanonicalWindow.around([one.window for one in objects], 4 * settings.n_cells)
        start, detector = shipped_start() if settings.start else (None, quick_detector())
        pull = _PULL * bool(settings.search_steps)
        known = {one.group for one in objects if seen_by(start, [one.pixels])[0]} if start else ()
        n_each = int(np.clip(settings.n_samples // len(objects), 1, _MOST_CROPS_EACH))
        disguise = Disguiser(objects, grid, n_each)
        augment = partial(_augmented, grid, disguise, detector, start, known, settings.jitter)
        samples = crop_objects(augment, objects, settings, seed, most_each=_MOST_CROPS_EACH)
        training = _PixelTraining(samples, settings, seed)

        first_prior = training.fit_prior(use_maps=False)
        coarse = training.fit_stage(_COARSE)
        training.recentre(pull)
        second_prior = training.fit_prior(use_maps=True)
        middle = training.fit_stage(_MIDDLE)

        learned = (first_prior, second_prior), (coarse, middle), training.usual_box.ravel()
        return cls(grid, detector, *learned, pull, training.view, start), training

    @property
    def grid(self) -> CanonicalWindow:
        return CanonicalWindow(self.crop_grid.height // 2, self.crop_grid.width // 2)

    def open_backbone(self, settings: Settings) -> Network | None:
        if self.view is None:
            return None
        return self.view.open(settings.backbone, settings.device, settings.cache)

    def check(self, n_channels: int, refinement: Stage | None, settings: Settings) -> None:
        if refinement is None:
            raise ValueError("bad refinement_")
        require(settings.backbone is not None or self.view is None, "its backbone is not named")
        for stage in (*self.stages, refinement):
            stage.check_inputs(n_channels, _external_features(self.view, self.start is not None))
            design = stage.design
            read = {CONTEXTS[c].reads for c in design.features.contexts if isinstance(c, str)}
            require({design.output, *read} == {"areas"}, "a stage is not for areas")

    @classmethod
    def migrate(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"crop_grid" if name == "frame" else name: value for name, value in fields.items()}

    def __post_init__(self) -> None:
        require_table("usual", self.usual, (4,), float, 0, 1)
        require(0 <= self.pull <= 1, "bad pull")
        height, width = self.crop_grid.shape
        require(height % 4 == width % 4 == 0, "the grid cannot be halved twice")
        reads_map = bool(self.view or self.start), True
        for prior, rough in zip(self.priors, reads_map, strict=True):
            size = descriptor_size(height // 2, width // 2, rough)
            require(prior.axes.shape[1] == size, "a shape prior does not fit the grid")

    def _crop(self, pixels: np.ndarray, window: Box, network: Network | None) -> "_Crop":
        roi = self.crop_grid.roi(window)
        image = roi.crop(pixels)
        tokens = self.view.tokens(network, image) if self.view and network else None
        crop = _Crop.of(image, roi.inside(pixels.shape), self.detector, self.start)
        return replace(crop, tokens=tokens)


@dataclass(frozen=True, eq=False)
class _PixelMap(UnaryMap):
    """It keeps what the refinement reads: the full-size crop and the shape prior's mask."""

    crop: "_Crop"
    prior: np.ndarray

    def to_patch(
        self, marginals: np.ndarray, pixels: np.ndarray, refinement: Stage | None
    ) -> Patch:
        assert refinement is not None
        refined = _apply(refinement, self.crop, self.prior, marginals.astype(np.float32))
        patch = super().to_patch(blur(refined, 0.8), pixels, None)
        x0, y0, x1, y1 = self.grid.extent(self.window)
        pitch = np.sqrt((x1 - x0) * (y1 - y0) / refined.size)
        if pitch < _SNAP_FROM:
            return patch
        return replace(patch, values=enlarge_and_snap(patch.values, pixels[patch.place], pitch))


def shipped_start() -> tuple[WindowNetwork, BEL]:
    """Return the network of `object`, and the detector whose boundaries it learned to read."""
    unaries = read_estimator(SHIPPED / "object.h5").unaries_
    return unaries.start, unaries.detector


def _apply(stage: Stage, crop: "_Crop", prior: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Improve on the `previous` map, which like the `prior` may be smaller than the crop."""
    maps = {"areas": resized(previous, crop.size)}
    return stage.apply(StageInputs(ChannelCache(crop.image), maps, crop.contexts(prior)), 1)


def _log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(_SUREST, 1 - _SUREST))[None]


def _recentred(rough: np.ndarray, usual: np.ndarray, pull: float) -> Box:
    """The part of a crop, in shares, that takes its object `pull` of the way to the usual box."""
    found, wanted = _soft_box(rough).reshape(2, 2), usual.reshape(2, 2)
    zoom = (np.ptp(found, axis=0) / (np.ptp(wanted, axis=0) + 1e-6)).clip(0.75, 1.2) ** pull
    shift = pull * (found - wanted).mean(axis=0).clip(-0.15, 0.15)
    start = wanted.mean(axis=0) * (1 - zoom) + shift
    return as_box(np.append(start, start + zoom))


def _soft_box(probabilities: np.ndarray) -> np.ndarray:
    """The (x0, y0, x1, y1) of a map's object, as shares of the map. Specks hardly move it."""
    sure = np.maximum(probabilities - np.float32(0.3), np.float32(1e-6))
    (x0, x1), (y0, y1) = (_ends(sure.sum(axis=axis)) for axis in (0, 1))
    return np.array([x0, y0, x1, y1])


@kernel
def _ends(masses: np.ndarray) -> tuple[float, float]:
    """The shares of a line within which all but a hundredth of its mass on each side lies."""
    total, passed, low, high = masses.astype(np.float64).sum(), 0.0, 0.0, 0.0
    for mass in masses:
        low += min(max((0.01 * total - passed) / mass, 0), 1)
        high += min(max((0.99 * total - passed) / mass, 0), 1)
        passed += mass
    return low / len(masses), high / len(masses)


def _zoom_to(box: Box, array: np.ndarray) -> np.ndarray:
    """Stretch the part of an array under `box`, which is in shares, to the array's size."""
    height, width = array.shape[:2]
    return Roi(as_box(np.multiply(box, (width, height) * 2)), (height, width)).crop(array)


# What the stages read beside a crop's pixels: the 4 planes and 16 values of `_window_features`.
_WINDOW = ExternalFeatures("window", 4, 16)
# The plane of the network that the model starts from.
_START = ExternalFeatures("start", 1, 0)
# How far the previous map diffuses over flat areas, in pixels, and how much a boundary stops it.
_DIFFUSIONS = ((6, 15), (25, 35))
# A guess's byte is 128 plus its log-odds times this.
_GUESS_GAIN = 16


def _external_features(view: BackboneView | None, started: bool) -> list[ExternalFeatures]:
    return [_WINDOW, *[_START] * started, *([view.context] if view else [])]


@dataclass(frozen=True)
class _Crop:
    """A window at one of the three sizes.

    Attributes
    ----------
    image : (H, W, C) uint8 array
    edges : (H, W) uint8 array
        A boundary detector's soft map.
    inside : (H, W) bool array
        The pixels that lie in the photograph.
    box : (x0, y0, x1, y1)
        Where it has moved to, in shares of the given window's crop.
    tokens : Tokens, optional
        A backbone's features.
    guess : uint8 array, optional
        The log-odds of the network that the model starts from. It is never halved.
    """

    image: np.ndarray
    edges: np.ndarray
    inside: np.ndarray
    box: Box = (0, 0, 1, 1)
    tokens: Tokens | None = None
    guess: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        image: np.ndarray,
        inside: np.ndarray,
        detector: BEL,
        start: WindowNetwork | None,
        upside_down: bool = False,
    ) -> "_Crop":
        """Find the boundaries in a window's crop, and guess its object."""
        crop = cls(image, edge_plane(detector, image), inside)
        if start is None:
            return crop
        rows = slice(None, None, -1 if upside_down else 1)
        turned = (np.ascontiguousarray(part[rows]) for part in (image, crop.edges, inside))
        log_odds = start.log_odds(*turned)[rows]
        return replace(crop, guess=cv2.convertScaleAbs((128 + _GUESS_GAIN * log_odds).clip(0)))

    @property
    def size(self) -> tuple[int, ...]:
        return self.edges.shape[::-1]

    def halved(self) -> "_Crop":
        size = [side // 2 for side in self.size]
        image, edges = resized(self.image, size), resized(self.edges, size)
        return replace(self, image=image, edges=edges, inside=self.inside[::2, ::2].copy())

    def moved(self, box: Box) -> "_Crop":
        """Return the part under `box`. Pixels that this crop did not cover count as outside."""
        zoom = partial(_zoom_to, box)
        tokens = self.tokens and self.tokens.resampled(zoom)
        guess = None if self.guess is None else zoom(self.guess)
        planes = zoom(self.image), zoom(self.edges), zoom(self.inside) > 0.5
        return _Crop(*planes, box, tokens, guess)

    def first_map(self, prior: np.ndarray) -> np.ndarray:
        """What the coarse stage improves on: the first shape prior's mask, and the guess."""
        if self.guess is None:
            return prior
        return (prior + resized(self._guessed_chances(), prior.shape[::-1])) / 2

    def _guessed_chances(self) -> np.ndarray:
        assert self.guess is not None
        chances = expit((np.arange(256, dtype=np.float32) - 128) / _GUESS_GAIN)
        return resized(cv2.LUT(self.guess, chances), self.size) * self.inside

    def descriptor(self, rough: np.ndarray | None = None) -> np.ndarray:
        """What a shape prior reads. Without a `rough` map, a network's guess stands in."""
        if rough is None and self.tokens:
            rough = self.tokens.guesses[0] / np.float32(200)
        elif rough is None and self.guess is not None:
            rough = self._guessed_chances()
        return describe(ChannelCache(self.image), rough)

    def contexts(self, prior: np.ndarray) -> dict[str, ContextFunction]:
        """What a stage reads beside the pixels, given a shape prior's mask."""
        plane = resized(cv2.convertScaleAbs(prior, alpha=255), self.size)
        of_backbone = self.tokens.given if self.tokens else {}
        of_window = partial(self._window_features, plane)
        return {_WINDOW.name: of_window, _START.name: self._guess_plane, **of_backbone}

    def _guess_plane(self, inputs: StageInputs, sites: Sites) -> tuple[list[np.ndarray], list]:
        assert self.guess is not None
        return [resized(self.guess, self.size)], []

    def _window_features(
        self, prior: np.ndarray, inputs: StageInputs, sites: Sites
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The boundaries, the prior, the previous map diffused up to the boundaries, and places."""
        previous = inputs.maps["areas"] * self.inside
        levels = np.arange(256, dtype=np.float32) / 255
        planes = [self.edges, prior]
        for reach, stop in _DIFFUSIONS:
            conductance = cv2.LUT(self.edges, np.exp(-1 / reach - stop * levels**2))
            diffused = domain_transform_filter(previous, conductance)
            planes.append(cv2.convertScaleAbs(diffused, alpha=255))
        require(len(sites) == previous.size, "a stage of NICRF reads every pixel")
        return planes, [self.inside.view(np.uint8).ravel(), *_place_features(previous, self.box)]


def _place_features(previous: np.ndarray, box: Box) -> list[np.ndarray]:
    """Where each pixel is in the crop, in the given window and in the object found so far.

    The factors scale each feature to about 0–255.
    """
    (height, width), (x0, y0, x1, y1) = previous.shape, _soft_box(previous)
    left, top, right, bottom = box
    x, y = (np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height
    given_x, given_y = left + x * (right - left), top + y * (bottom - top)
    own_x, own_y = (x - (x0 + x1) / 2) / (x1 - x0), (y - (y0 + y1) / 2) / (y1 - y0)
    by_column = [abs(x - 0.5) * 2, abs(given_x - 0.5) * 2, abs(own_x), 2 * previous.mean(axis=0)]
    by_row = [y, given_y, 0.5 + own_y / 1.5, 2 * previous.mean(axis=1)]
    planes = [np.tile(_bytes(255 * values), height) for values in by_column]
    planes += [_bytes(255 * values).repeat(width) for values in by_row]
    planes += list(_masses(previous, np.float32(400 / height), np.float32(1000 / width)))

    # How far the object is from the given window's centre, and how large it is in that window.
    overall = (
        800 * (abs(left + right - 1) + abs(x0 + x1 - 1)),
        1200 * (abs(top + bottom - 1) + abs(y0 + y1 - 1)),
        255 * ((x1 - x0) * (right - left)),
        255 * ((y1 - y0) * (bottom - top)),
    )
    return planes + [np.full(previous.size, value) for value in _bytes(np.array(overall))]


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).clip(0, 255).astype(np.uint8)


@kernel
def _masses(shares: np.ndarray, down: np.float32, across: np.float32) -> np.ndarray:
    """How much of the object lies above each pixel, below it, and on its row's emptier side."""
    height, width = shares.shape
    masses, most = np.empty((3, height * width), np.uint8), np.float32(255)
    (above, total, before) = np.zeros((3, width), np.float32)
    for y in range(height):
        for x in range(width):
            total[x] += shares[y, x]
    for y in range(height):
        row, running = masses[:, y * width :], np.float32(0)
        for x in range(width):
            running += shares[y, x]
            before[x] = running
        for x in range(width):
            above[x] += shares[y, x]
            row[0, x] = min(above[x] * down, most)
            row[1, x] = min((total[x] - above[x]) * down, most)
            row[2, x] = min(min(before[x], running - before[x]) * across, most)
    return masses


_MOST_CROPS_EACH = 50
# How much the windows of an object's crops err, in turn.
_ERRORS = (0, 1, 0, 0.5, 1)
# The usual displacement of a bent crop's pixels, as a share of its size.
_BEND = 0.035
_SHARE_BLURRED = 0.12


@dataclass(frozen=True, eq=False)
class _Sample:
    """A training crop, the object's float16 share of each pixel, and its photograph's number."""

    crop: _Crop
    mask: np.ndarray
    group: int

    def mask_at(self, size: Sequence[int]) -> np.ndarray:
        return resized(self.mask.astype(np.float32), size)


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
    crop = _Crop.of(image, inside > 0.5, detector, start, upside_down=one.group in known)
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


_COARSE = _Level(halvings=2, settled=0.0, share_of_trees=0.45, pixels_a_crop=150, n_features=300)
_MIDDLE = _Level(halvings=1, settled=0.01, share_of_trees=1.0, pixels_a_crop=400, n_features=450)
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


class _PixelTraining:
    """The training crops, each with its latest held-out `priors` mask and map of the object."""

    def __init__(self, samples: list[_Sample], settings: Settings, seed: int) -> None:
        self.samples, self.settings, self.seed = samples, settings, seed
        self.rng = np.random.default_rng(seed)
        self.groups = [sample.group for sample in samples]
        if len(set(self.groups)) == 1:  # Crops of a lone photograph must stand in for others.
            self.groups = list(range(len(samples)))
        self.view = None if settings.backbone is None else self._fit_backbone_view()
        self.halves = [sample.crop.halved() for sample in samples]
        boxes = [_soft_box(sample.mask.astype(np.float32)) for sample in samples]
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
            self.maps = list(map(_Crop.first_map, self.halves, self.priors))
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
        contexts += _external_features(self.view, self.settings.start is not None)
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
            box = _recentred(rough, self.usual_box, pull)
            crop, mask = sample.crop.moved(box), _zoom_to(box, sample.mask).astype(np.float16)
            self.samples[index] = _Sample(crop, mask, sample.group)
            self.halves[index], self.maps[index] = crop.halved(), _zoom_to(box, rough)

    def crops(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.random.default_rng(self.seed).permutation(len(self.samples))
        return self._on_grid(order)

    @cached_property
    def held_out(self) -> HeldOut:
        held, seen = split_for_weights(self.groups, self.seed)
        log_odds = np.array([_log_odds(self.maps[index]) for index in held])
        return HeldOut(*self._on_grid(held), log_odds, self._on_grid(seen))

    def fit_refinement(self, pairs: PairTables, weights: TermWeights) -> Stage:
        def marginals(index: int) -> np.ndarray:
            unary, costs = _log_odds(self.maps[index]), pairs.look_up(self.halves[index].image)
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
