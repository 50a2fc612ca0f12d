"""Detect the object, and extract the region of interest in which it is segmented.

A model with a `Finder` uses that. One that learned from few photographs has a `Locator`:
the root template proposes boxes over position, size and mirroring. A linear SVM rescores each from
its gradients and colours. The best few are verified by the pixel classifier, or without one, as in
the paper, by the outline and texture of the matched parts. The steps before that are our own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from learnseg._checks import require, require_table
from learnseg._parallel import thread_map
from learnseg.features.geometry import Box, Roi, as_box, enlarge_and_snap, pixel_spans, resized
from learnseg.finding.finder import CutOut, Finder, Verified
from learnseg.grouping.colours import ColourModel
from learnseg.io.storage import storable
from learnseg.objcut.appearance import Appearance
from learnseg.objcut.geometry import ZOOM_TOLERANCE, Placement, working_roi
from learnseg.objcut.roots import N_ORIENTATIONS, NegativeSampler, RootTemplate, oriented_edges
from learnseg.objcut.shapes import Shape, ShapeModel
from learnseg.segmenters.base import Patch
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import (
    CanonicalWindow,
    box_iou,
    check_window,
    jittered,
    median_aspect,
    widened,
)

# Working sizes, as the sides of squares of the same area, and margins, as shares of a box.
_SEARCH_SIDE, _ROI_SIDE = 400, 290
_WINDOW_MARGIN, _ROI_MARGIN = 0.1, 0.22

# Detection
_SHORTLIST, _N_VERIFIED = 14, 4
_SCORE_MARGIN = 1.0  # A box that scores this much less than the best is not verified.
# There are more small boxes than large ones, so a small one is likelier to score well by chance.
_SIZE_WEIGHT = 0.3
# Where parts verify the boxes: the size's weight, the margin, and the weight of their support.
_MATCHING_SIZE_WEIGHT, _MATCHING_MARGIN, _SUPPORT_WEIGHT = 0.8, 1.5, 0.004

# The SVM
_CELL = 5
_BOX_CELLS = 130
_POSITIVES = 1600
_MINED_IMAGES, _FEWEST_MINED = 100, 12
_SVM_C = 3.0

# The threshold
_EMPTY_SCENES, _KNOWN_OBJECTS = 40, 12
_REJECTED_SHARE = 0.7
_LEAST_MARGIN = 1.0


def best_box(
    pixels: np.ndarray, window: Box, locator: "Locator", shapes: ShapeModel, appearance: Appearance
) -> "Candidate | None":
    """Return the likeliest box in or near a window, or None if that is too small for any."""
    roi = working_roi(widened(window, _WINDOW_MARGIN), pixels.shape, _SEARCH_SIDE)
    pixels = np.ascontiguousarray(roi.crop(pixels))
    found = locator.find(pixels)[:_N_VERIFIED]
    if not found:
        return None
    margin = _MATCHING_MARGIN if locator.matches_parts else _SCORE_MARGIN
    found = [one for one in found if one.score > found[0].score - margin]
    for index, one in enumerate(found if locator.matches_parts else ()):
        support = shapes.support(pixels, one.box, one.mirrored)
        found[index] = one._replace(score=one.score + _SUPPORT_WEIGHT * support)
    for index, (box, bonus) in enumerate(appearance.verify(pixels, [one.box for one in found])):
        one = found[index]
        score = locator.rescore(pixels, box, one.mirrored) + bonus + one.root_score
        found[index] = one._replace(box=box, score=score)
    best = max(found, key=lambda one: one.score)
    return best._replace(box=roi.map_box(best.box))


def best_found(pixels: np.ndarray, window: Box, finder: Finder, cut_out: CutOut) -> Verified | None:
    """The same from a finder, with the box of its mask."""
    roi = Roi.of_pixels(widened(window, _WINDOW_MARGIN), pixels.shape)
    pixels = np.ascontiguousarray(pixels[pixel_spans(roi.box, pixels.shape)])
    best = finder.best(pixels, cut_out, _N_VERIFIED)
    return best._replace(box=roi.map_box(best.box)) if best else None


def extract_roi(pixels: np.ndarray, window: Box, box: Box) -> "DetectedObject":
    """Resample a box and its margin at the working size, as far as the window allows."""
    wanted = np.reshape(widened(box, _ROI_MARGIN), (2, 2))
    allowed = np.reshape(widened(window, _WINDOW_MARGIN), (2, 2)).clip(0, pixels.shape[1::-1])
    shown = wanted.clip(*allowed)
    share = np.sqrt(np.ptp(shown, axis=0).prod() / np.ptp(wanted, axis=0).prod())
    roi = working_roi(as_box(shown), pixels.shape, _ROI_SIDE * share, largest_zoom=2)
    return DetectedObject(pixels, roi, np.ascontiguousarray(roi.crop(pixels)), roi.unmap_box(box))


def negative_score(
    objects: list[TrainingObject],
    negatives: NegativeSampler,
    locator: "Locator",
    shapes: ShapeModel,
    appearance: Appearance,
    seed: int,
    n_jobs: int | None,
) -> float:
    """Return a score that mosaics of negatives seldom exceed, and training objects well exceed."""

    def score(pixels: np.ndarray) -> float:
        best = best_box(pixels, check_window(None, pixels.shape), locator, shapes, appearance)
        return best.score if best else 0.0

    rng = np.random.default_rng([seed, 1])
    scenes = [negatives.scene(rng) for _ in range(_EMPTY_SCENES)]
    known = [objects[index].pixels for index in rng.permutation(len(objects))[:_KNOWN_OBJECTS]]
    absent, present = (list(thread_map(score, some, n_jobs)) for some in (scenes, known))
    return float(min(np.quantile(absent, _REJECTED_SHARE), np.median(present) - _LEAST_MARGIN))


@dataclass(frozen=True, eq=False)
class DetectedObject:
    """A `roi` of an `image`, its `pixels`, and the object's `box` in those pixels.

    The methods take results from the region back to the image.
    """

    image: np.ndarray
    roi: Roi
    pixels: np.ndarray
    box: Box

    def patch(self, probabilities: np.ndarray) -> Patch:
        """Resize a probability map. If it is enlarged, its outline snaps to the image's edges."""
        if self.roi.pitch.min() <= ZOOM_TOLERANCE:
            return Patch(*self.roi.paste(probabilities, self.image.shape))
        rows, columns = pixel_spans(self.roi.box, self.image.shape)
        reach = float(self.roi.pitch.mean())
        values = enlarge_and_snap(probabilities, self.image[rows, columns], reach)
        return Patch(rows.start, columns.start, values)

    def part_map(self, shape: Shape, mask: np.ndarray) -> np.ndarray:
        """Return the shape's nearest part at each pixel of the image's `mask`, and -1 elsewhere."""
        parts = np.full(mask.shape, -1, np.int16)
        region = parts[pixel_spans(self.roi.box, mask.shape)]
        nearest = shape.zones.astype(np.int16)
        region[:] = cv2.resize(nearest, region.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        parts[~mask] = -1
        return parts

    def shape_in_image(self, shape: Shape) -> Shape:
        positions, scales, angles = np.split(shape.poses, [2, 3], axis=1)
        poses = np.hstack([self.roi.map_points(positions), scales * self.roi.pitch.mean(), angles])
        outlines = tuple(map(self.roi.map_points, shape.outlines))
        return replace(shape, size=self.image.shape[:2], outlines=outlines, poses=poses)


class Candidate(NamedTuple):
    """A detection: its box, its facing, its score, and the root template's share of that score."""

    box: Box
    mirrored: bool
    score: float
    root_score: float


@storable(name="Locator")
@dataclass(frozen=True, eq=False)
class Locator:
    """The detector of whole objects.

    Attributes
    ----------
    root : RootTemplate
        It proposes the boxes.
    mean_mask : ndarray
        The objects' mean mask, over a box and a margin of two cells.
    review : ndarray
        The weights of the SVM that rescores the boxes, followed by its bias.
    matches_parts : bool, default False
        Whether the shape model verifies the best boxes.
    """

    root: RootTemplate
    mean_mask: np.ndarray
    review: np.ndarray
    matches_parts: bool = False

    def __post_init__(self) -> None:
        require(isinstance(self.root, RootTemplate), "bad root")
        rows, columns = (min(max(side // _CELL - 4, 1), 64) for side in self.mean_mask.shape)
        require_table(
            "mean_mask", self.mean_mask, _canonical_window(rows, columns).shape, float, 0, 1
        )
        require_table("review", self.review, (_n_weights(rows, columns),), float, -1e6, 1e6)

    @classmethod
    def learn(
        cls,
        root: RootTemplate,
        objects: Sequence[TrainingObject],
        negatives: NegativeSampler,
        seed: int,
        n_jobs: int | None,
    ) -> "Locator":
        """Fit the SVM to aligned objects in tight windows, and the root's false detections."""
        aspect = median_aspect([one.window for one in objects]).clip(0.2, 5)
        rows, columns = (round((_BOX_CELLS * ratio) ** 0.5) for ratio in (1 / aspect, aspect))
        canonical, rng = _canonical_window(rows, columns), np.random.default_rng(seed)
        mean_mask = np.mean([canonical.crop(one.mask, one.window) for one in objects], axis=0)
        locator = cls(root, mean_mask.clip(0, 1), np.zeros(_n_weights(rows, columns)))
        crops = _positives(root, objects, negatives, canonical, rng)
        features = [locator._crop_features(*crop) for crop in crops]
        n_positives = len(features)
        chosen = [objects[index] for index in rng.permutation(len(objects))[:_MINED_IMAGES]]
        scenes: list[tuple[np.ndarray, Box | None]] = [(one.pixels, one.window) for one in chosen]
        makers = (negatives.image, negatives.scene) * max(len(chosen), _FEWEST_MINED)
        scenes += [(make(rng), None) for make in makers]
        for some in thread_map(locator._hard_negatives, scenes, n_jobs):
            features += some
        return replace(locator, review=_fit_svm(np.array(features), n_positives, seed))

    def find(self, pixels: np.ndarray) -> list[Candidate]:
        """Return distinct boxes in an RGB image, best first."""
        found, size_weight = [], _MATCHING_SIZE_WEIGHT if self.matches_parts else _SIZE_WEIGHT
        for placement, root_score in zip(*self.root.find(pixels, _SHORTLIST), strict=True):
            x0, y0, x1, y1 = box = self.root.box(placement)
            share = (x1 - x0) * (y1 - y0) / (pixels.shape[0] * pixels.shape[1])
            score = root_score + self.rescore(pixels, box, placement.mirrored)
            score += size_weight * np.log(min(share, 0.5))
            found.append(Candidate(box, placement.mirrored, float(score), float(root_score)))
        kept: list[Candidate] = []
        for one in sorted(found, key=lambda one: -one.score):
            if all(box_iou(one.box, other.box) < 0.55 for other in kept):
                kept.append(one)
        return kept

    def rescore(self, pixels: np.ndarray, box: Box, mirrored: bool) -> float:
        """Return the SVM's score of one box: about 1 for an object, and -1 for a negative."""
        return float(self._features(pixels, box, mirrored) @ self.review[:-1] + self.review[-1])

    def _features(self, pixels: np.ndarray, box: Box, mirrored: bool) -> np.ndarray:
        canonical = _canonical_window(*(side // _CELL - 4 for side in self.mean_mask.shape))
        crop, inside = canonical.crop(pixels, box), canonical.inside(box, pixels.shape)
        side = -1 if mirrored else 1
        return self._crop_features(crop[:, ::side], inside[:, ::side])

    def _crop_features(self, crop: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Gradient histograms of the crop and of its colour posterior, and that posterior itself.

        The posterior comes from the crop's own colours inside and outside the mean mask.
        """
        fit = partial(ColourModel.fit, crop[::2, ::2], bins=12, smoothing=0.5)
        figure, ground = (
            fit((share * share * inside)[::2, ::2]).probabilities
            for share in (self.mean_mask, 1 - self.mean_mask)
        )
        posterior = np.exp(-ColourModel(figure / (figure + ground)).cost(crop)) * inside
        shown = inside[_CELL // 2 :: _CELL, _CELL // 2 :: _CELL, None]
        images = crop, cv2.convertScaleAbs(posterior, alpha=128)[..., None]
        parts = [(_gradient_histograms(image) * shown)[1:-1, 1:-1] for image in images]
        parts.append(resized(posterior, (2 * parts[0].shape[1], 2 * parts[0].shape[0])))
        return np.concatenate([part.ravel() for part in parts])

    def _hard_negatives(self, scene: tuple[np.ndarray, Box | None]) -> list[np.ndarray]:
        """The features of the root's best boxes in an image, except those on its object."""
        pixels, truth = scene
        return [
            self._features(pixels, self.root.box(placement), placement.mirrored)
            for placement in self.root.find(pixels, _SHORTLIST)[0]
            if truth is None or box_iou(self.root.box(placement), truth) < 0.45
        ]


def _canonical_window(rows: int, columns: int) -> CanonicalWindow:
    return CanonicalWindow((rows + 4) * _CELL, (columns + 4) * _CELL, 2 / columns, 2 / rows)


def _n_weights(rows: int, columns: int) -> int:
    return (rows + 2) * (columns + 2) * (2 * N_ORIENTATIONS + 4) + 1


def _gradient_histograms(image: np.ndarray) -> np.ndarray:
    """Each cell's gradient directions, relative to the contrast nearby."""
    cells = oriented_edges(image, _CELL)
    contrast = np.sqrt(abs(cv2.blur(np.square(cells).sum(axis=2), (3, 3)))) + 1
    return np.sqrt(np.minimum(cells / contrast[..., None], np.float32(0.6)))


def _positives(
    root: RootTemplate,
    objects: Sequence[TrainingObject],
    negatives: NegativeSampler,
    canonical: CanonicalWindow,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Jittered crops of the objects. Every other one is pasted on another background."""
    for one in objects:
        boxes = one.window, root.box(Placement.of(one.mask))
        for number in range(np.clip(_POSITIVES // len(objects), 4, 40)):
            box = jittered(boxes[number // 2 % 2], rng, 0.3 * bool(number))
            crop, inside = canonical.crop(one.pixels, box), canonical.inside(box, one.mask.shape)
            if number % 2:
                other = negatives.image(rng)
                size = np.multiply(other.shape[1::-1], rng.uniform(0.25, 0.6))
                corner = rng.uniform(0.1, 0.9, 2) * (other.shape[1::-1] - size)
                ground = canonical.crop(other, (*corner, *(corner + size)))
                share = canonical.crop(one.mask, box)[..., None]
                crop = (share * crop + (1 - share) * ground).astype(np.uint8)
                inside = np.ones_like(inside)
            yield crop, inside


def _fit_svm(samples: np.ndarray, n_positives: int, seed: int) -> np.ndarray:
    """The weights and the bias that separate the first `n_positives` samples from the rest."""
    from sklearn.svm import LinearSVC

    centre = samples.mean(axis=0)
    svm = LinearSVC(C=_SVM_C / n_positives, dual=True, tol=0.05, random_state=seed)
    svm.fit(samples - centre, np.arange(len(samples)) < n_positives)
    weights = svm.coef_[0]
    return np.append(weights, svm.intercept_[0] - weights @ centre).astype(np.float32)
