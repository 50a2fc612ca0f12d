"""From an image to its likeliest object: an excerpt, the evidence in it, and a score."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from learnseg.edges import BEL
from learnseg.edges.shipped import edge_plane
from learnseg.nicrf import NICRF
from learnseg.objcut.excerpts import Excerpt
from learnseg.objcut.locating import Candidate, Locator
from learnseg.objcut.shapes import Views
from learnseg.segmenters.boxes import Box, widened
from learnseg.segmenters.objects import tight_windows
from learnseg.segmenters.window_classifier import WindowClassifier

_SEARCH_SIDE = 400
_EXCERPT_SIDE = 290
_MARGIN = 0.22
_WINDOW_SLACK = 0.1
_RIVALS = 4
# A box whose score is this far below the best one's is not classified.
_HOPELESS = 1.0
# What is added to the locator's score for a sure map, for boundaries on the mask's outline and
# anywhere in it (sky and walls have none), and for the log of its share of the image.
_CUE_WEIGHTS = (5.0, 1.5, 2.5, 0.2)
_SQUARE = np.ones((3, 3), np.uint8)
# Boxes miss thin ends such as tails, and the classifier copes better with one that is too large.
_GROW = 0.05


@dataclass(frozen=True, eq=False)
class Sighting:
    """`views` are of the excerpt's pixels."""

    excerpt: Excerpt
    views: Views


def best_box(
    pixels: np.ndarray, window: Box, locator: Locator, appearance: NICRF | BEL | None
) -> Candidate | None:
    """Return the likeliest box in or near a window, or None if that is too small for any."""
    search = Excerpt.of(pixels, widened(window, _WINDOW_SLACK), _SEARCH_SIDE, 1)
    found = locator.find(search.pixels)[:_RIVALS]
    if not found:
        return None
    if isinstance(appearance, NICRF):
        boundaries = cv2.dilate(_boundaries(appearance, search.pixels), _SQUARE)
        verify = partial(_verified, search.pixels, boundaries, locator, appearance)
        found = [verify(one) for one in found if one.score > found[0].score - _HOPELESS]
    best = max(found, key=lambda one: one.score)
    return best._replace(box=search.box_in_image(best.box))


def look_closer(
    pixels: np.ndarray, window: Box, box: Box, appearance: NICRF | BEL | None
) -> Sighting:
    """Return the surroundings of a box, as far as the window allows, and the evidence there."""
    wanted = np.reshape(widened(box, _MARGIN), (2, 2))
    allowed = np.reshape(widened(window, _WINDOW_SLACK), (2, 2)).clip(0, pixels.shape[1::-1])
    shown = wanted.clip(*allowed)
    share = np.sqrt(np.ptp(shown, axis=0).prod() / np.ptp(wanted, axis=0).prod())
    excerpt = Excerpt.of(pixels, tuple(shown.ravel().tolist()), _EXCERPT_SIDE * share, 2)
    pixels, box = excerpt.pixels, excerpt.box_here(box)
    if appearance is None:
        return Sighting(excerpt, Views(box=box))
    boundaries = _boundaries(appearance, pixels)
    if isinstance(appearance, BEL):
        return Sighting(excerpt, Views(boundaries, None, box))
    first = _probability(appearance, pixels, widened(box, _GROW), mirrored=True)
    second = _probability(appearance, pixels, widened(_box_of(first, box), _GROW), mirrored=False)
    probability = (first + second) / 2
    return Sighting(excerpt, Views(boundaries, probability, _box_of(probability, box)))


def _boundaries(appearance: NICRF | BEL, pixels: np.ndarray) -> np.ndarray:
    if isinstance(appearance, NICRF):
        assert isinstance(appearance.unaries_, WindowClassifier)
        appearance = appearance.unaries_.detector
    return edge_plane(appearance, pixels) / np.float32(255)


def _verified(
    pixels: np.ndarray, boundaries: np.ndarray, locator: Locator, model: NICRF, one: Candidate
) -> Candidate:
    """Move a box to what the pixel classifier finds in it, and score that."""
    probability = _probability(model, pixels, widened(one.box, _GROW), mirrored=False)
    box, mask = _box_of(probability, one.box), probability > 0.5
    outline = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, _SQUARE) > 0
    edges = (boundaries[where].sum() / (where.sum() + 1) for where in (outline, mask))
    cues = _sureness(probability), *edges, np.log(mask.mean() + 1e-3)
    score = locator.judge(pixels, box, one.mirrored) + np.dot(_CUE_WEIGHTS, cues)
    return one._replace(box=box, score=float(score + one.root_score))


def _probability(model: NICRF, pixels: np.ndarray, box: Box, mirrored: bool) -> np.ndarray:
    if mirrored:
        x0, y0, x1, y1 = box
        turned = pixels.shape[1] - x1, y0, pixels.shape[1] - x0, y1
        return _probability(model, np.ascontiguousarray(pixels[:, ::-1]), turned, False)[:, ::-1]
    return model._patch(pixels, box).whole_map(pixels.shape)


def _sureness(probability: np.ndarray) -> float:
    """The intersection over union that a map expects of its own mask."""
    mask = probability > 0.5
    return float(probability[mask].sum() / (mask.sum() + probability[~mask].sum() + 1e-6))


def _box_of(probability: np.ndarray, otherwise: Box) -> Box:
    """The box around a map's object, less its specks."""
    _, pieces, statistics, _ = cv2.connectedComponentsWithStats((probability > 0.5).view(np.uint8))
    areas = statistics[:, cv2.CC_STAT_AREA] * (np.arange(len(statistics)) > 0)
    if areas.max() < 16:
        return otherwise
    return tight_windows((areas > 0.05 * areas.max())[pieces])[0]
