"""The shared pixel classifier on a window, from coarse to fine."""

from dataclasses import dataclass

import numpy as np

from learnseg._consistency import require, require_table
from learnseg.backbones import BackboneView, Network
from learnseg.edges import BEL
from learnseg.edges.shipped import edge_plane
from learnseg.features.picture import Picture
from learnseg.features.resampling import resized
from learnseg.pixels.context import CONTEXTS
from learnseg.pixels.scene import Scene
from learnseg.pixels.stage import Stage
from learnseg.pixels.storage import storable
from learnseg.segmenters.boxes import Box
from learnseg.segmenters.crops import WINDOW, Crop, occupied_box, seen_in
from learnseg.segmenters.frames import Frame
from learnseg.segmenters.shape_prior import ShapePrior, descriptor_size


@storable
@dataclass(frozen=True, eq=False)
class WindowClassifier:
    """A shape prior and a stage at a quarter of the frame's size, then both again at half.

    In between, the view moves by `pull` of the way that brings the object to its `usual` box.
    """

    frame: Frame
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
    return stage.apply(Scene(Picture(crop.image), maps, crop.with_prior(shape).given), 1)
