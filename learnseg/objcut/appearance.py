"""What `ObjCut` knows of a class's appearance, beyond the colours of the image at hand.

The paper learns nothing here, which is `NoAppearance`. Our additions are BEL's boundaries, and
NICRF's pixel classifier. Each variant's `predict` gives the `Views` that the shape model and the
graph cut use.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import cv2
import numpy as np
from scipy.special import expit

from learnseg._checks import require
from learnseg.edges import BEL
from learnseg.edges.shipped import edge_plane, quick_detector
from learnseg.features.geometry import Box
from learnseg.finding.finder import JudgedPatch
from learnseg.io.storage import storable
from learnseg.nicrf import NICRF
from learnseg.nicrf.network import TunedNetwork
from learnseg.nicrf.pixel_unaries import PixelUnaries
from learnseg.objcut.shapes import Views
from learnseg.segmenters.base import Patch
from learnseg.segmenters.objects import TrainingObject, tight_windows
from learnseg.segmenters.windows import widened

# A detection's bonus weighs: the map's expected IoU, the boundaries on the mask's outline, those
# anywhere in the mask (sky and walls have none), and the log of the mask's share of the image.
_BONUS_WEIGHTS = (5.0, 1.5, 2.5, 0.2)
# Boxes miss thin ends such as tails, and the classifier copes better with one that is too large.
_BOX_MARGIN = 0.05
# A tuned network's log-odds are divided by this, which spreads out the certainties of its masks.
_TEMPERATURE = 2.5
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class Appearance:
    """The base of the variants. `parameters` names those of `ObjCut` that `fit` reads."""

    parameters: ClassVar[tuple[str, ...]] = ()

    model: Any

    @classmethod
    def fit(cls, objects: Sequence[TrainingObject], **settings: Any) -> "Appearance":
        """Learn from objects that face one way. `settings` are `NICRF`'s parameters."""
        raise NotImplementedError

    def predict(self, pixels: np.ndarray, box: Box) -> Views:
        """Return the evidence for an object that is roughly in a box of an RGB image."""
        raise NotImplementedError

    def verify(self, pixels: np.ndarray, boxes: Sequence[Box]) -> list[tuple[Box, float]]:
        """Return a refined box and a score bonus for each detection, if this variant can."""
        return []


@storable(name="NoAppearance")
@dataclass(frozen=True, eq=False)
class NoAppearance(Appearance):
    """The published method, in which all colours are learnt from the image being segmented."""

    model: None = None

    @classmethod
    def fit(cls, objects: Sequence[TrainingObject], **settings: Any) -> Appearance:
        return cls()

    def predict(self, pixels: np.ndarray, box: Box) -> Views:
        return Views(box=box)


@storable(name="BoundaryAppearance")
@dataclass(frozen=True, eq=False)
class BoundaryAppearance(Appearance):
    """The boundaries of the shipped BEL, for a class with too few examples to classify pixels."""

    model: BEL

    @classmethod
    def fit(cls, objects: Sequence[TrainingObject], **settings: Any) -> Appearance:
        return cls(quick_detector())

    def predict(self, pixels: np.ndarray, box: Box) -> Views:
        return Views(_boundaries(self.model, pixels), None, box)


@storable(name="PixelAppearance")
@dataclass(frozen=True, eq=False)
class PixelAppearance(Appearance):
    """NICRF's probability of the object, and the boundaries of the BEL that it embeds."""

    parameters: ClassVar[tuple[str, ...]] = ("n_copies", "n_rounds")

    model: NICRF

    def __post_init__(self) -> None:
        require(isinstance(self.model.unaries_, PixelUnaries), "bad pixel classifier")
        require(self.model.input_format_.n_channels == 3, "its pixel classifier is not for RGB")

    @classmethod
    def fit(cls, objects: Sequence[TrainingObject], **settings: Any) -> Appearance:
        inputs = [(one.pixels, one.window) for one in objects]
        return cls(NICRF(finder=False, **settings).fit(inputs, [one.mask for one in objects]))

    def predict(self, pixels: np.ndarray, box: Box) -> Views:
        probability = self.classify(pixels, box)
        return Views(self._boundaries(pixels), probability, _object_box(probability, box))

    def classify(self, pixels: np.ndarray, box: Box) -> np.ndarray:
        """Classify the mirror image, then the image itself in the box of that mask, and average."""
        x0, y0, x1, y1 = widened(box, _BOX_MARGIN)
        mirrored_box = pixels.shape[1] - x1, y0, pixels.shape[1] - x0, y1
        first = self._probability(np.ascontiguousarray(pixels[:, ::-1]), mirrored_box)[:, ::-1]
        second = self._probability(pixels, widened(_object_box(first, box), _BOX_MARGIN))
        return (first + second) / 2

    def glance(self, pixels: np.ndarray, box: Box) -> Patch:
        """Return a map by which to judge a detection.

        The classifier's later stages sharpen any map, so a tuned network is better alone.
        """
        unaries: Any = self.model.unaries_
        if not isinstance(unaries.start, TunedNetwork):
            return self.model.predict_patch(pixels, box)
        roi = unaries.crop_grid.roi(box)
        crop, inside = roi.crop(pixels), roi.inside(pixels.shape)
        log_odds, kind = unaries.start.judge(crop, edge_plane(unaries.detector, crop), inside)
        top, left, values = roi.paste(expit(log_odds / _TEMPERATURE), pixels.shape)
        return JudgedPatch(top, left, values, kind)

    def verify(self, pixels: np.ndarray, boxes: Sequence[Box]) -> list[tuple[Box, float]]:
        """Classify each box. A confident mask whose outline follows boundaries gets a bonus."""
        boundaries, verified = cv2.dilate(self._boundaries(pixels), _SQUARE), []
        for box in boxes:
            patch = self.glance(pixels, widened(box, _BOX_MARGIN))
            probability = patch.whole_map(pixels.shape)
            mask = probability > 0.5
            outline = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, _SQUARE) > 0
            edges = (boundaries[where].sum() / (where.sum() + 1) for where in (outline, mask))
            expected_iou = probability[mask].sum() / (mask.sum() + probability[~mask].sum() + 1e-6)
            cues = float(expected_iou), *edges, np.log(mask.mean() + 1e-3)
            doubt = patch.doubt if isinstance(patch, JudgedPatch) else 0
            bonus = float(np.dot(_BONUS_WEIGHTS, cues)) - doubt
            verified.append((_object_box(probability, box), bonus))
        return verified

    def _probability(self, pixels: np.ndarray, box: Box) -> np.ndarray:
        return self.model.predict_patch(pixels, box).whole_map(pixels.shape)

    def _boundaries(self, pixels: np.ndarray) -> np.ndarray:
        unaries: Any = self.model.unaries_
        return _boundaries(unaries.detector, pixels)


def _boundaries(detector: BEL, pixels: np.ndarray) -> np.ndarray:
    return edge_plane(detector, pixels) / np.float32(255)


def _object_box(probability: np.ndarray, default: Box) -> Box:
    """The box around a probability map's mask, without its small components."""
    _, pieces, statistics, _ = cv2.connectedComponentsWithStats((probability > 0.5).view(np.uint8))
    areas = statistics[:, cv2.CC_STAT_AREA] * (np.arange(len(statistics)) > 0)
    if areas.max() < 16:
        return default
    return tight_windows((areas > 0.05 * areas.max())[pieces])[0]
