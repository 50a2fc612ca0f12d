"""NICRF's default unaries: a shape prior and the shared pixel classifier, from coarse to fine.

A window is cropped at twice the resolution of the CRF's grid, and read at three sizes:

1. Quarter size. A network for any class (network.py) and a shape prior for this one each guess
   the whole mask, and a stage of the classifier corrects their mean.
   The crop then moves so that this rough object lies where the training objects do.
2. Half size, the CRF's grid. A second prior and stage, which see the rough map, give the unaries.
3. Full size, after the CRF. A last stage settles the doubtful pixels along the outline.

Each stage reads the map of the one before, as in Z. Tu, "Auto-context and its application to
high-level vision tasks", CVPR 2008. What a stage reads is in crop.py, and how it learns in
pixel_training.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from learnseg._checks import require, require_table
from learnseg.backbones import BackboneView, Network
from learnseg.edges import BEL
from learnseg.edges.shipped import SHIPPED, quick_detector
from learnseg.features.filters import blur
from learnseg.features.geometry import Box, enlarge_and_snap, resized
from learnseg.features.views import ChannelCache
from learnseg.io.storage import storable
from learnseg.nicrf.crop import Crop, clipped_log_odds, external_features, recentred, zoom_to
from learnseg.nicrf.network import WindowNetwork
from learnseg.nicrf.pixel_training import COARSE, MIDDLE, PixelTraining, draw_samples
from learnseg.nicrf.shape_prior import ShapePrior, descriptor_size
from learnseg.nicrf.unaries import Settings, UnaryMap
from learnseg.persistence import read_estimator
from learnseg.pixels.classifier import Stage
from learnseg.pixels.contexts import CONTEXTS, StageInputs
from learnseg.segmenters.base import Patch
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import CanonicalWindow, box_iou

# The share of the way to the usual box that a crop moves.
_PULL = 0.85
# The IoU of a crop and its move under which a second look gains. Tight windows seldom move so far.
_MOVED_FAR = 0.84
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

        box = recentred(rough, self.usual, self.pull * bool(settings.search_steps))
        window = self.crop_grid.window_at(window, box)
        if settings.look_again and box_iou(box, crop.box) < _MOVED_FAR:
            return self.predict(pixels, window, replace(settings, look_again=False))
        crop = crop.moved(box)
        half, rough = crop.halved(), zoom_to(box, rough)

        prior = self.priors[1].predict(half.descriptor(rough))
        log_odds = clipped_log_odds(_apply(self.stages[1], half, prior, rough))
        return _PixelMap(self.grid, window, half.image, log_odds, crop, prior)

    @classmethod
    def fit(
        cls, objects: Sequence[TrainingObject], settings: Settings, seed: int
    ) -> tuple["PixelUnaries", "PixelTraining"]:
        """Learn the steps of `predict` in turn, each from the held-out maps of the one before."""
        grid = CanonicalWindow.around([one.window for one in objects], 4 * settings.n_cells)
        start, detector = shipped_start() if settings.start else (None, quick_detector())
        pull = _PULL * bool(settings.search_steps)
        samples = draw_samples(objects, grid, detector, start, settings, seed)
        training = PixelTraining(samples, settings, seed)

        first_prior = training.fit_prior(use_maps=False)
        coarse = training.fit_stage(COARSE)
        training.recentre(pull)
        second_prior = training.fit_prior(use_maps=True)
        middle = training.fit_stage(MIDDLE)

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
            stage.check_inputs(n_channels, external_features(self.view, self.start is not None))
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

    def _crop(self, pixels: np.ndarray, window: Box, network: Network | None) -> "Crop":
        roi = self.crop_grid.roi(window)
        image = roi.crop(pixels)
        tokens = self.view.tokens(network, image) if self.view and network else None
        crop = Crop.of(image, roi.inside(pixels.shape), self.detector, self.start)
        return replace(crop, tokens=tokens)


@dataclass(frozen=True, eq=False)
class _PixelMap(UnaryMap):
    """It keeps what the refinement reads: the full-size crop and the shape prior's mask."""

    crop: "Crop"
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


def _apply(stage: Stage, crop: "Crop", prior: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Improve on the `previous` map, which like the `prior` may be smaller than the crop."""
    maps = {"areas": resized(previous, crop.size)}
    return stage.apply(StageInputs(ChannelCache(crop.image), maps, crop.contexts(prior)), 1)
