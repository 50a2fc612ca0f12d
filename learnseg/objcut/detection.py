"""The score from which detections are measured.

Where a whole object may be: the root template's boxes, and a second look at their colours.

From an image to its likeliest object: an excerpt, the evidence in it, and a score.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from learnseg._checks import require, require_table
from learnseg._parallel import thread_map
from learnseg.edges import BEL
from learnseg.edges.shipped import edge_plane
from learnseg.features.geometry import resized
from learnseg.grouping.colours import ColourModel
from learnseg.io.storage import storable
from learnseg.nicrf import NICRF
from learnseg.nicrf.pixel_unaries import PixelUnaries
from learnseg.objcut.geometry import Excerpt, Placement
from learnseg.objcut.roots import N_ORIENTATIONS, NegativeSampler, RootTemplate, oriented_edges
from learnseg.objcut.shapes import Views
from learnseg.segmenters.objects import TrainingObject, tight_windows
from learnseg.segmenters.windows import (
    Box,
    CanonicalWindow,
    check_window,
    jittered,
    median_aspect,
    overlap,
    widened,
)

_CELL = 5
_BOX_CELLS = 130
_SHORTLIST = 14
_POSITIVES = 1600
_MINED_IMAGES, _FEWEST_MINED = 100, 12
_SOFTNESS = 3.0
# There are more small boxes than large ones, so a small one is likelier to score well by chance.
_SIZE_WEIGHT = 0.3


class Candidate(NamedTuple):
    """A box, whether its object faces the other way, its score, and the root's part of that."""

    box: Box
    mirrored: bool
    score: float
    root_score: float


@storable(name="Locator")
@dataclass(frozen=True, eq=False)
class Locator:
    """The `root` template, and a linear `review` of its boxes whose bias comes last.

    The review sees gradients, and which pixels have the colours that lie under the `mean_mask`.
    That covers a box and two cells all round.
    """

    root: RootTemplate
    mean_mask: np.ndarray
    review: np.ndarray

    def __post_init__(self) -> None:
        require(isinstance(self.root, RootTemplate), "bad root")
        rows, columns = (min(max(side // _CELL - 4, 1), 64) for side in self.mean_mask.shape)
        require_table("mean_mask", self.mean_mask, _frame(rows, columns).shape, float, 0, 1)
        require_table("review", self.review, (_review_size(rows, columns),), float, -1e6, 1e6)

    @classmethod
    def learn(
        cls,
        root: RootTemplate,
        objects: Sequence[TrainingObject],
        clutter: NegativeSampler,
        seed: int,
        n_jobs: int | None,
    ) -> "Locator":
        """Fit the review to objects in tight windows that face one way, and the root's mistakes."""
        aspect = median_aspect([one.window for one in objects]).clip(0.2, 5)
        rows, columns = (round((_BOX_CELLS * ratio) ** 0.5) for ratio in (1 / aspect, aspect))
        frame, rng = _frame(rows, columns), np.random.default_rng(seed)
        mean_mask = np.mean([frame.crop(one.mask, one.window) for one in objects], axis=0)
        locator = cls(root, mean_mask.clip(0, 1), np.zeros(_review_size(rows, columns)))
        seen = [locator._describe(*crop) for crop in _positives(root, objects, clutter, frame, rng)]
        n_positives = len(seen)
        chosen = [objects[index] for index in rng.permutation(len(objects))[:_MINED_IMAGES]]
        scenes: list[tuple[np.ndarray, Box | None]] = [(one.pixels, one.window) for one in chosen]
        makers = (clutter.image, clutter.scene) * max(len(chosen), _FEWEST_MINED)
        scenes += [(make(rng), None) for make in makers]
        for some in thread_map(locator._mistakes, scenes, n_jobs):
            seen += some
        return replace(locator, review=_separate(np.array(seen), n_positives, seed))

    def find(self, pixels: np.ndarray) -> list[Candidate]:
        """Return distinct boxes in an RGB image, best first."""
        found = []
        for place, root_score in zip(*self.root.find(pixels, _SHORTLIST), strict=True):
            x0, y0, x1, y1 = box = self.root.box(place)
            share = (x1 - x0) * (y1 - y0) / (pixels.shape[0] * pixels.shape[1])
            score = root_score + self.judge(pixels, box, place.mirrored)
            score += _SIZE_WEIGHT * np.log(min(share, 0.5))
            found.append(Candidate(box, place.mirrored, float(score), float(root_score)))
        kept: list[Candidate] = []
        for one in sorted(found, key=lambda one: -one.score):
            if all(overlap(one.box, other.box) < 0.55 for other in kept):
                kept.append(one)
        return kept

    def judge(self, pixels: np.ndarray, box: Box, mirrored: bool) -> float:
        """Return the review's score of one box: about 1 for an object, and -1 for clutter."""
        return float(self._look(pixels, box, mirrored) @ self.review[:-1] + self.review[-1])

    def _look(self, pixels: np.ndarray, box: Box, mirrored: bool) -> np.ndarray:
        frame = _frame(*(side // _CELL - 4 for side in self.mean_mask.shape))
        crop, inside = frame.crop(pixels, box), frame.inside(box, pixels.shape)
        side = -1 if mirrored else 1
        return self._describe(crop[:, ::side], inside[:, ::side])

    def _describe(self, crop: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """The crop's gradients, then the gradients and the levels of the object's likely pixels."""
        fit = partial(ColourModel.fit, crop[::2, ::2], bins=12, smoothing=0.5)
        figure, ground = (
            fit((share * share * inside)[::2, ::2]).probabilities
            for share in (self.mean_mask, 1 - self.mean_mask)
        )
        likely = np.exp(-ColourModel(figure / (figure + ground)).cost(crop)) * inside
        shown = inside[_CELL // 2 :: _CELL, _CELL // 2 :: _CELL, None]
        images = crop, cv2.convertScaleAbs(likely, alpha=128)[..., None]
        parts = [(_directions(image) * shown)[1:-1, 1:-1] for image in images]
        parts.append(resized(likely, (2 * parts[0].shape[1], 2 * parts[0].shape[0])))
        return np.concatenate([part.ravel() for part in parts])

    def _mistakes(self, scene: tuple[np.ndarray, Box | None]) -> list[np.ndarray]:
        """Describe the root's best boxes in an image, but for those on its object, if any."""
        pixels, truth = scene
        return [
            self._look(pixels, self.root.box(place), place.mirrored)
            for place in self.root.find(pixels, _SHORTLIST)[0]
            if truth is None or overlap(self.root.box(place), truth) < 0.45
        ]


def _frame(rows: int, columns: int) -> CanonicalWindow:
    return CanonicalWindow((rows + 4) * _CELL, (columns + 4) * _CELL, 2 / columns, 2 / rows)


def _review_size(rows: int, columns: int) -> int:
    return (rows + 2) * (columns + 2) * (2 * N_ORIENTATIONS + 4) + 1


def _directions(image: np.ndarray) -> np.ndarray:
    """Each cell's gradient directions, relative to the contrast nearby."""
    cells = oriented_edges(image, _CELL)
    contrast = np.sqrt(abs(cv2.blur(np.square(cells).sum(axis=2), (3, 3)))) + 1
    return np.sqrt(np.minimum(cells / contrast[..., None], np.float32(0.6)))


def _positives(
    root: RootTemplate,
    objects: Sequence[TrainingObject],
    clutter: NegativeSampler,
    frame: CanonicalWindow,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Crops of the objects. Every other one is before a strange background."""
    for one in objects:
        boxes = one.window, root.box(Placement.of(one.mask))
        for turn in range(np.clip(_POSITIVES // len(objects), 4, 40)):
            box = jittered(boxes[turn // 2 % 2], rng, 0.3 * bool(turn))
            crop, inside = frame.crop(one.pixels, box), frame.inside(box, one.mask.shape)
            if turn % 2:
                other = clutter.image(rng)
                size = np.multiply(other.shape[1::-1], rng.uniform(0.25, 0.6))
                corner = rng.uniform(0.1, 0.9, 2) * (other.shape[1::-1] - size)
                ground = frame.crop(other, (*corner, *(corner + size)))
                share = frame.crop(one.mask, box)[..., None]
                crop, inside = (share * crop + (1 - share) * ground).astype(np.uint8), inside | True
            yield crop, inside


def _separate(samples: np.ndarray, n_positives: int, seed: int) -> np.ndarray:
    """The weights and the bias that set the first samples apart from the others."""
    from sklearn.svm import LinearSVC

    centre = samples.mean(axis=0)
    machine = LinearSVC(C=_SOFTNESS / n_positives, dual=True, tol=0.05, random_state=seed)
    machine.fit(samples - centre, np.arange(len(samples)) < n_positives)
    weights = machine.coef_[0]
    return np.append(weights, machine.intercept_[0] - weights @ centre).astype(np.float32)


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
class DetectedObject:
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
) -> DetectedObject:
    """Return the surroundings of a box, as far as the window allows, and the evidence there."""
    wanted = np.reshape(widened(box, _MARGIN), (2, 2))
    allowed = np.reshape(widened(window, _WINDOW_SLACK), (2, 2)).clip(0, pixels.shape[1::-1])
    shown = wanted.clip(*allowed)
    share = np.sqrt(np.ptp(shown, axis=0).prod() / np.ptp(wanted, axis=0).prod())
    excerpt = Excerpt.of(pixels, tuple(shown.ravel().tolist()), _EXCERPT_SIDE * share, 2)
    pixels, box = excerpt.pixels, excerpt.box_here(box)
    if appearance is None:
        return DetectedObject(excerpt, Views(box=box))
    boundaries = _boundaries(appearance, pixels)
    if isinstance(appearance, BEL):
        return DetectedObject(excerpt, Views(boundaries, None, box))
    first = _probability(appearance, pixels, widened(box, _GROW), mirrored=True)
    second = _probability(appearance, pixels, widened(_box_of(first, box), _GROW), mirrored=False)
    probability = (first + second) / 2
    return DetectedObject(excerpt, Views(boundaries, probability, _box_of(probability, box)))


def _boundaries(appearance: NICRF | BEL, pixels: np.ndarray) -> np.ndarray:
    if isinstance(appearance, NICRF):
        assert isinstance(appearance.unaries_, PixelUnaries)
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
    return model.predict_patch(pixels, box).whole_map(pixels.shape)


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


_EMPTY_SCENES, _KNOWN_OBJECTS = 40, 12
_REFUSED_SCENES = 0.7
_LEAST_MARGIN = 1.0


def clutter_score(
    objects: list[TrainingObject],
    clutter: NegativeSampler,
    locator: Locator,
    appearance: NICRF | BEL | None,
    seed: int,
    n_jobs: int | None,
) -> float:
    """What busy scenes without the object seldom score, unless that would lose known objects."""

    def score(pixels: np.ndarray) -> float:
        best = best_box(pixels, check_window(None, pixels.shape), locator, appearance)
        return best.score if best else 0.0

    rng = np.random.default_rng([seed, 1])
    scenes = [clutter.scene(rng) for _ in range(_EMPTY_SCENES)]
    known = [objects[index].pixels for index in rng.permutation(len(objects))[:_KNOWN_OBJECTS]]
    absent, present = (list(thread_map(score, some, n_jobs)) for some in (scenes, known))
    return float(min(np.quantile(absent, _REFUSED_SCENES), np.median(present) - _LEAST_MARGIN))
