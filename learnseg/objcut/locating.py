"""Where a whole object may be: the root template's boxes, and a second look at their colours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from learnseg._consistency import require, require_table
from learnseg._parallel import thread_map
from learnseg.features.resampling import resized
from learnseg.grouping.colours import ColourModel
from learnseg.objcut.clutter import Clutter
from learnseg.objcut.orientations import N_ORIENTATIONS, oriented_edges
from learnseg.objcut.placements import Placement
from learnseg.objcut.roots import RootTemplate
from learnseg.pixels.storage import storable
from learnseg.segmenters.boxes import Box, jittered, median_aspect, overlap
from learnseg.segmenters.frames import Frame
from learnseg.segmenters.objects import TrainingObject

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


@storable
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
        clutter: Clutter,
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


def _frame(rows: int, columns: int) -> Frame:
    return Frame((rows + 4) * _CELL, (columns + 4) * _CELL, 2 / columns, 2 / rows)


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
    clutter: Clutter,
    frame: Frame,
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
