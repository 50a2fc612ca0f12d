"""Where a whole object may be: a template of gradients, then a second look at its best boxes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from learnseg._consistency import require, require_table
from learnseg._parallel import thread_map
from learnseg.features.resampling import resized, zoomed
from learnseg.grouping.colours import ColourModel
from learnseg.objcut.clutter import Clutter
from learnseg.objcut.gradient_cells import CELL, CHANNELS, gradient_cells, mirrored_cells
from learnseg.pixels.storage import storable
from learnseg.segmenters.frames import Box, Frame, jittered
from learnseg.segmenters.objects import TrainingObject

_TEMPLATE_CELLS = 130
# Cells by which a template may stick out of the image. The first is its own rim.
_PADDING = 2
_STEP = 2**0.25
# The smallest object that is looked for, as a share of the side of a square of the image's area.
_SMALLEST = 0.17
_SHORTLIST = 32
_MISTAKES = 24
_POSITIVES = 1600
_MINED_IMAGES = (10, 25, 70)
_SOFTNESS = 3.0


class Candidate(NamedTuple):
    """A box, its score, and whether the object in it faces the other way."""

    box: Box
    score: float
    mirrored: bool


@storable
@dataclass(frozen=True, eq=False)
class Locator:
    """Two linear classifiers of a box.

    The `template` covers the box and a rim of one cell, and is slid over the image. The `review`
    also sees which pixels have the colours that lie under the `mean_mask`. Its bias is last.
    """

    template: np.ndarray
    mean_mask: np.ndarray
    review: np.ndarray

    def __post_init__(self) -> None:
        rows, columns = self.template.shape[:2]
        require(4 <= rows <= 64 and 4 <= columns <= 64, "bad template")
        require_table("template", self.template, (rows, columns, CHANNELS), float)
        require_table("mean_mask", self.mean_mask, _frame(rows, columns).shape, float, 0, 1)
        require_table("review", self.review, (_review_size(rows, columns),), float)

    @classmethod
    def learn(
        cls, objects: Sequence[TrainingObject], clutter: Clutter, seed: int, n_jobs: int | None
    ) -> "Locator":
        """Fit to objects in tight windows that all face one way, against the hardest mistakes."""
        x0, y0, x1, y1 = np.transpose([one.window for one in objects])
        aspect = np.median((x1 - x0) / (y1 - y0)).clip(0.2, 5)
        rows, columns = (round((_TEMPLATE_CELLS * a) ** 0.5) + 2 for a in (1 / aspect, aspect))
        frame, rng = _frame(rows, columns), np.random.default_rng(seed)
        mean_mask = np.mean([frame.crop(one.mask, one.window) for one in objects], axis=0)
        blank = np.zeros((rows, columns, CHANNELS), np.float32)
        locator = cls(blank, mean_mask.clip(0, 1), np.zeros(_review_size(rows, columns)))
        rows_of = [locator._describe(*crop) for crop in _positives(objects, clutter, frame, rng)]
        n_positives, weights = len(rows_of), np.mean(rows_of, axis=0)[: blank.size]
        for count in _MINED_IMAGES:
            locator = replace(locator, template=weights.reshape(blank.shape))
            chosen = [objects[k] for k in rng.permutation(len(objects))[:count]]
            scenes: list[tuple[np.ndarray, Box | None]] = [(o.pixels, o.window) for o in chosen]
            scenes += [(make(rng), None) for _ in chosen for make in (clutter.image, clutter.scene)]
            for some in thread_map(locator._mistakes, scenes, n_jobs):
                rows_of += some
            samples = np.array(rows_of)
            weights = _separate(samples[:, : blank.size], n_positives, seed)[:-1]
        review = _separate(samples, n_positives, seed)
        return cls(weights.reshape(blank.shape), locator.mean_mask, review)

    def find(self, pixels: np.ndarray, count: int) -> list[Candidate]:
        """Return up to `count` distinct boxes in an RGB image, best first."""
        reviewed = [
            one._replace(score=self.judge(pixels, one.box, one.mirrored))
            for one in _distinct(self._scan(pixels), _SHORTLIST, 0.65)
        ]
        return _distinct(reviewed, count, 0.5)

    def judge(self, pixels: np.ndarray, box: Box, mirrored: bool) -> float:
        """Return the review's score of one box."""
        return float(self._look(pixels, box, mirrored) @ self.review[:-1] + self.review[-1])

    def _scan(self, pixels: np.ndarray) -> list[Candidate]:
        rows, columns = self.template.shape[:2]
        inner = np.array([columns - 2, rows - 2])
        both = np.concatenate([self.template, mirrored_cells(self.template)])
        both, found = both.reshape(2 * rows, -1).T, []
        for image in _pyramid(pixels, inner * CELL):
            cells = np.pad(gradient_cells(image), [(_PADDING, _PADDING)] * 2 + [(0, 0)])
            strips = sliding_window_view(cells.reshape(len(cells), -1), len(both), axis=1)
            strips = strips[:, ::CHANNELS]
            by_row = (strips.reshape(-1, len(both)) @ both).reshape(*strips.shape[:2], 2, rows)
            tall = len(cells) - rows + 1
            totals = np.sum([by_row[row : row + tall, :, :, row] for row in range(rows)], axis=0)
            best = np.argsort(totals, axis=None)[-12:]
            y, x, side = np.unravel_index(best, totals.shape)
            corners = np.column_stack([x, y]) + 1 - _PADDING
            zoom = np.divide(pixels.shape[1::-1], image.shape[1::-1]) * CELL
            boxes = np.hstack([corners * zoom, (corners + inner) * zoom]).tolist()
            found += map(Candidate, map(tuple, boxes), totals.take(best), (side > 0).tolist())
        return found

    def _look(self, pixels: np.ndarray, box: Box, mirrored: bool) -> np.ndarray:
        frame, side = _frame(*self.template.shape[:2]), -1 if mirrored else 1
        crop, inside = frame.crop(pixels, box), frame.inside(box, pixels.shape)
        return self._describe(crop[:, ::side], inside[:, ::side])

    def _describe(self, crop: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """The template's cells, then the cells and the levels of the object's likely pixels."""
        fit = partial(ColourModel.fit, crop[::2, ::2], bins=12, smoothing=0.5)
        figure, ground = (
            fit((share * share * inside)[::2, ::2]).probabilities
            for share in (self.mean_mask, 1 - self.mean_mask)
        )
        likely = np.exp(-ColourModel(figure / (figure + ground)).cost(crop)) * inside
        rows, columns = self.template.shape[:2]
        seen = inside[CELL // 2 :: CELL, CELL // 2 :: CELL, None]
        parts = [
            (gradient_cells(image) * seen)[1:-1, 1:-1].ravel()
            for image in (crop, cv2.convertScaleAbs(likely, alpha=128)[..., None])
        ]
        return np.concatenate([*parts, resized(likely, (2 * columns, 2 * rows)).ravel()])

    def _mistakes(self, scene: tuple[np.ndarray, Box | None]) -> list[np.ndarray]:
        """Describe the template's best boxes in an image, but for those on its object, if any."""
        pixels, truth = scene
        return [
            self._look(pixels, box, mirrored)
            for box, _, mirrored in _distinct(self._scan(pixels), _MISTAKES, 0.55)
            if truth is None or box_overlaps([box], truth)[0] < 0.45
        ]


def box_overlaps(many: ArrayLike, one: ArrayLike) -> np.ndarray:
    """Return the intersection over union of each of (n, 4) boxes with one more."""
    boxes, box = np.asarray(many), np.asarray(one)
    shared = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1) + (box[2:] - box[:2]).prod()
    return shared.prod(axis=1) / (areas - shared.prod(axis=1))


def _pyramid(pixels: np.ndarray, least: np.ndarray) -> Iterator[np.ndarray]:
    """Yield ever smaller copies that can hold a box of size `least`, in three proportions each."""
    size = np.array(pixels.shape[1::-1])
    zoom = min(np.sqrt(least.prod() / size.prod()) / _SMALLEST, 2.5)
    while (size * zoom * _STEP >= least - CELL).all():
        pixels = zoomed(pixels, min(1, 1.7 * zoom * size[0] / pixels.shape[1]))
        for stretch in 1, _STEP**0.5, _STEP**-0.5:
            cells = np.rint(size * zoom * (stretch, 1 / stretch) / CELL).astype(int)
            if (cells * CELL >= least - CELL).all():
                yield cv2.resize(pixels, (cells * CELL).tolist())
        zoom /= _STEP


def _frame(rows: int, columns: int) -> Frame:
    """The template and one more cell all round, which gives its rim true neighbours."""
    return Frame((rows + 2) * CELL, (columns + 2) * CELL, 2 / (columns - 2), 2 / (rows - 2))


def _review_size(rows: int, columns: int) -> int:
    return rows * columns * (2 * CHANNELS + 4) + 1


def _distinct(candidates: list[Candidate], count: int, most_overlap: float) -> list[Candidate]:
    boxes, scores = (np.array([one[field] for one in candidates]) for field in (0, 1))
    kept: list[Candidate] = []
    while len(kept) < count and scores.max(initial=-np.inf) > -np.inf:
        kept.append(candidates[scores.argmax()])
        scores[box_overlaps(boxes, kept[-1].box) > most_overlap] = -np.inf
    return kept


def _positives(
    objects: Sequence[TrainingObject], clutter: Clutter, frame: Frame, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Crops of the objects. Every other one is before a strange background."""
    for one in objects:
        for turn in range(np.clip(_POSITIVES // len(objects), 2, 40)):
            box = jittered(one.window, rng, 0.4 * bool(turn))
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
