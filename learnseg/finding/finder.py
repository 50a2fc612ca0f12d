"""Find every object of a class in an image: scan it, review the best boxes, and cut them out.

`Finder.find` lists the steps. The scan is in scanner.py, the review in review.py, and what both
learn from in examples.py. The masks come from the segmenter that owns the finder.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from learnseg._checks import require
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.features.geometry import Box, as_box, budget_zoom, mask_box, pixel_spans, zoomed
from learnseg.features.views import in_three_channels
from learnseg.finding.boxes import box_sizes, suppress
from learnseg.finding.examples import Examples, Scene
from learnseg.finding.review import Reviewer
from learnseg.finding.scanner import SMALLEST, Scanner
from learnseg.io.storage import storable
from learnseg.segmenters.base import Patch, instance_map
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import box_iou

MAX_OBJECTS = 500
"""The most objects that are found in one image."""

# A segmenter's probabilities for the object in a box of an image.
CutOut = Callable[[np.ndarray, Box], Patch]

# Objects are sought down to this share of the small training ones' size, and of the image's.
_BELOW_TRAINING, _LARGEST_SHARE = 0.4, 1 / 7
_MOST_PIXELS, _LARGEST_ZOOM = 6_000_000, 4.0
# The best few boxes are reviewed whatever the scan says of them, and the others if it accepts them.
_ALWAYS_REVIEWED = 16
_SCAN_WEIGHT = 0.4
# There are more small windows than large ones, so a small one is likelier to score well by chance.
# This weighs the log of a box's size over the usual one, as far as these limits.
_SIZE_WEIGHT, _SIZE_LIMITS = 1.0, (-1.5, 0.3)
# What a second review, and then the mask, may add to the log-odds.
_REVIEW_REACH, _MASK_REACH = 1.5, 0.5
# Boxes that overlap by more are one object. So are masks, if one has this share inside the other.
_SAME_BOX, _SAME_MASK = 0.5, 0.5
# A box that the review rejects is a part of a better object, if that covers this share of it.
_TOUCHING = 0.1
# The log-odds gain with the mask's certainty, and with the IoU of its box and the reviewed one.
_CERTAINTY_WEIGHT, _FIT_WEIGHT, _USUAL_FIT = 14.0, 3.0, 0.8
# A segmenter is surer of its training objects than of new ones, so no more than this is expected.
_MOST_CERTAINTY, _N_MEASURED = 0.8, 12
# A `JudgedPatch` loses this much for each unit by which its log-odds fall short of these. Since
# it then rejects most mistakes, the threshold may be this much lower.
_KIND_WEIGHT, _SURE_KIND, _JUDGED_SLACK = 1.0, 5.0, 4.0
# One whose loss is between these is cut out again, at most so many times.
_SLIGHT_DOUBT, _HOPELESS_DOUBT, _FURTHER_LOOKS = 1.0, 9.0, 2

# At an effort of 1: the copies of each object, and the fewest and most of them and of scenes.
_COPIES_EACH, _COPIES, _SCENES = 20, (1000, 2500), (36, 200)
_N_TREES, _MISTAKES_A_SCENE = 200, 20
# So much does a good mask add.
_LEAST_THRESHOLD = _MASK_REACH
# Every third background is kept back to set the threshold, which this share of them may pass.
_FALSE_ALARMS, _FEWEST_KEPT_BACK = 0.04, 10


@dataclass(frozen=True, eq=False)
class FoundObject:
    """One object that `find` returns.

    Attributes
    ----------
    window : (x0, y0, x1, y1)
        The box around its mask, in pixels and half-open.
    score : float
        From 0 to 1. It ranks objects, also across images, and is 0.5 at the model's threshold.
    mask : (H, W) bool array
        No pixel belongs to two objects of an image.
    patch : Patch
        Its probabilities near the window.
    shape : (H, W)

    Examples
    --------
    >>> one = FoundObject((1, 0, 2, 1), 0.9, Patch(0, 1, np.array([[0.8]])), (1, 3))
    >>> one.mask.tolist()
    [[False, True, False]]
    """

    window: tuple[int, int, int, int]
    score: float
    patch: Patch = field(repr=False)
    shape: tuple[int, ...] = field(repr=False)

    @property
    def mask(self) -> np.ndarray:
        """Its pixels in the whole image."""
        return self.patch.whole_mask(self.shape)


@dataclass(frozen=True, eq=False)
class JudgedPatch(Patch):
    """A cut-out by a segmenter that can tell its class from others, and its log-odds of that."""

    kind: float

    @property
    def doubt(self) -> float:
        """What a detection's log-odds lose by it."""
        return _KIND_WEIGHT * max(_SURE_KIND - self.kind, 0)


class Verified(NamedTuple):
    """A detection with its mask, and that mask's box."""

    log_odds: float
    box: Box
    patch: Patch


@storable(name="Finder")
@dataclass(frozen=True, eq=False)
class Finder:
    """The sliding-window detector of one class.

    Attributes
    ----------
    scanner : Scanner
    reviewer : Reviewer
    smallest_size, smallest_share : float
        It seeks objects down to the larger of so many pixels and this share of the image. A size is
        the side of a square of the same area.
    usual_share : float
        The training objects' median size over their image's.
    usual_certainty : float
        The certainty of the segmenter's masks, below which one loses score.
    threshold : float
        The log-odds that get a score of 0.5.
    """

    scanner: Scanner
    reviewer: Reviewer
    smallest_size: float
    smallest_share: float
    usual_share: float
    usual_certainty: float = _MOST_CERTAINTY
    threshold: float = 0.0

    def __post_init__(self) -> None:
        require(SMALLEST / _LARGEST_ZOOM <= self.smallest_size <= SMALLEST, "bad smallest_size")
        shares = self.smallest_share, self.usual_share, self.usual_certainty
        require(all(0 < one <= 1 for one in shares) and abs(self.threshold) < 1e3, "bad finder")

    def find(
        self, pixels: np.ndarray, cut_out: CutOut, floor: float, refine: CutOut | None = None
    ) -> list[FoundObject]:
        """Return the objects of a uint8 image whose log-odds pass `floor`, best first.

        A slower `refine` may cut each out again, from the box of its first mask.
        """
        # 1. Slide a window over the image, and look at the best boxes more closely.
        boxes, log_odds = self.boxes(pixels, floor - _MASK_REACH)
        # 2. Cut out each box, and score it again by its mask.
        kept = self.verify(pixels, boxes, log_odds, cut_out, floor)
        if refine is not None:
            kept = [one._replace(patch=refine(pixels, one.box)) for one in kept]
        # 3. Share out the pixels that neighbours both claim.
        return separated(kept, pixels.shape[:2])

    def best(self, pixels: np.ndarray, cut_out: CutOut, n_boxes: int) -> "Verified | None":
        """Return the best of so many boxes, however poor. Each is judged by itself."""
        found: list[Verified] = []
        boxes, log_odds = self.boxes(pixels, -np.inf)
        for box, score in zip(boxes[:n_boxes, None], log_odds[:n_boxes, None], strict=True):
            floor = found[0].log_odds if found else -np.inf
            if score[0] + _MASK_REACH > floor:
                found = self.verify(pixels, box, score, cut_out, floor) or found
        return found[0] if found else None

    def verify(
        self,
        pixels: np.ndarray,
        boxes: np.ndarray,
        log_odds: np.ndarray,
        cut_out: CutOut,
        floor: float,
    ) -> list["Verified"]:
        """Return the boxes that still pass `floor` with their masks, best first.

        A true object's mask is certain, fills its box, and does not lie on a better object's.
        """
        taken, kept = np.zeros(pixels.shape[:2], bool), []
        for box, score in zip(map(as_box, boxes), log_odds, strict=True):
            most_taken = _SAME_MASK if score + self.threshold > 0 else _TOUCHING
            if taken[pixel_spans(box, taken.shape)].mean() > most_taken:
                continue
            box, patch = _least_doubted(pixels, box, cut_out)
            mask, own_box = patch.mask, _patch_box(patch)
            if np.count_nonzero(taken[patch.place] & mask) >= _SAME_MASK * np.count_nonzero(mask):
                continue
            bonus = _CERTAINTY_WEIGHT * (_certainty(patch) - self.usual_certainty)
            bonus += _FIT_WEIGHT * (box_iou(own_box, box) - _USUAL_FIT)
            doubt = patch.doubt if isinstance(patch, JudgedPatch) else 0
            if (score := score + min(bonus, _MASK_REACH) - doubt) > floor:
                taken[patch.place] |= mask
                kept.append(Verified(float(score), own_box, patch))
        return sorted(kept, key=lambda one: -one.log_odds)

    def boxes(self, pixels: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct boxes whose log-odds pass `floor`, best first, and those log-odds."""
        pixels = in_three_channels(pixels)
        smallest = max(self.smallest_size, self.smallest_share * np.sqrt(pixels[..., 0].size))
        zoom = budget_zoom(pixels.shape, _MOST_PIXELS, SMALLEST / smallest)
        # The review needs no more than this, and cropping a large photograph is slow.
        detail = zoomed(pixels, min(2 * zoom, 1))
        scanned = zoomed(pixels if zoom >= 0.5 else detail, max(zoom, 0.5))

        boxes, scores = self.scanner.propose(scanned, _ALWAYS_REVIEWED, MAX_OBJECTS)
        boxes, scores = _rescaled(boxes, scanned, detail), _SCAN_WEIGHT * scores - self.threshold
        shares = np.sqrt(box_sizes(boxes).prod(axis=1) / detail[..., 0].size)
        scores += _SIZE_WEIGHT * np.log(shares / self.usual_share).clip(*_SIZE_LIMITS)
        boxes, first = self.reviewer.review(detail, boxes)
        hopeful = scores + first > floor - _REVIEW_REACH
        boxes, second = self.reviewer.review(detail, boxes[hopeful], mirrored=True)
        scores = scores[hopeful] + (first[hopeful] + second) / 2

        shown = _rescaled(boxes, detail, pixels).clip(0, pixels.shape[1::-1] * 2)
        usable = (scores > floor) & (box_sizes(shown) >= 2).all(axis=1)
        kept = suppress(shown[usable], scores[usable], _SAME_BOX, MAX_OBJECTS)
        return shown[usable][kept], scores[usable][kept]

    @classmethod
    def fit(cls, examples: Examples, effort: float, seed: int, n_jobs: int | None) -> "Finder":
        """Learn the scan, and then the review from the scan's mistakes in new scenes."""
        rng, n_objects = np.random.default_rng(seed), len(examples.cutouts)
        n_copies = max(round(effort * np.clip(_COPIES_EACH * n_objects, *_COPIES)), 16)
        n_sources = len(examples.photographs) + len(examples.backgrounds)
        n_scenes = max(round(effort**0.7 * np.clip(2 * n_sources, *_SCENES)), 2)
        n_trees = round(_N_TREES * np.sqrt(n_copies / _COPIES[1]))
        first = int(rng.integers(n_objects))

        def copy(number: int) -> Scene:
            return examples.copy(first + number, np.random.default_rng([seed, number, 2]))

        copies = list(track(thread_map(copy, range(n_copies), n_jobs), "Copying", n_copies))
        size = np.clip(0.8 * np.quantile(examples.sizes, 0.05), SMALLEST / _LARGEST_ZOOM, SMALLEST)
        small, usual = np.quantile(examples.shares, [0.05, 0.5]).tolist()
        share = min(_BELOW_TRAINING * small, _LARGEST_SHARE)

        scenes = examples.scenes(n_scenes, rng)
        scanner = Scanner.fit(copies, scenes, examples.aspects, n_trees, seed, n_jobs)
        scenes = examples.scenes(max(n_scenes, min(n_sources, 2 * n_scenes)), rng)
        found = thread_map(partial(_mistakes, scanner, share), scenes, n_jobs)
        reviewer = Reviewer.fit(copies, list(track(found, "Scanning", len(scenes))), seed, n_jobs)
        return cls(scanner, reviewer, float(size), share, usual)

    def calibrated(
        self,
        objects: Sequence[TrainingObject],
        backgrounds: Sequence[np.ndarray],
        cut_out: CutOut,
        n_jobs: int | None,
        false_alarms: float = _FALSE_ALARMS,
    ) -> "Finder":
        """Suit a segmenter, and raise the threshold until this share of new backgrounds pass it."""
        some = objects[:: -(-len(objects) // _N_MEASURED)]
        patches = list(
            thread_map(lambda one: cut_out(one.pixels, mask_box(one.mask)), some, n_jobs)
        )
        certainty = np.quantile(list(map(_certainty, patches)), 0.25).clip(0.1, _MOST_CERTAINTY)
        least = _LEAST_THRESHOLD - _JUDGED_SLACK * isinstance(patches[0], JudgedPatch)
        finder = replace(self, usual_certainty=float(certainty), threshold=least)

        def best_score(pixels: np.ndarray) -> float:
            found = finder.verify(pixels, *finder.boxes(pixels, -_MASK_REACH), cut_out, 0.0)
            return found[0].log_odds if found else 0.0

        scores = list(thread_map(best_score, backgrounds, n_jobs)) or [0.0]
        return replace(
            finder, threshold=finder.threshold + float(np.quantile(scores, 1 - false_alarms))
        )


def _least_doubted(pixels: np.ndarray, box: Box, cut_out: CutOut) -> tuple[Box, Patch]:
    """Cut out a box. Part of an object is doubted, so move to the mask's box if that helps."""
    patch: Any = cut_out(pixels, box)
    for _ in range(_FURTHER_LOOKS if isinstance(patch, JudgedPatch) else 0):
        if not (_SLIGHT_DOUBT < patch.doubt < _HOPELESS_DOUBT and patch.mask.any()):
            break
        moved = _patch_box(patch)
        other: Any = cut_out(pixels, moved)
        if other.doubt >= patch.doubt:
            break
        box, patch = moved, other
    return box, patch


def split_backgrounds(images: Sequence[np.ndarray]) -> list[Sequence[np.ndarray]]:
    """Return those to learn from, and those for `Finder.calibrated`, if there are enough."""
    numbers = np.arange(len(images))
    is_kept = (numbers % 3 == 0) & (len(numbers[::3]) >= _FEWEST_KEPT_BACK)
    return [
        LazySequence(images.__getitem__, numbers[some].tolist()) for some in (~is_kept, is_kept)
    ]


def _mistakes(scanner: Scanner, smallest_share: float, scene: Scene) -> Scene:
    """Windows that `find` would not try are left out, as they would outnumber the rest."""
    zoom = budget_zoom(scene.pixels.shape, round((SMALLEST / smallest_share) ** 2))
    scanned = zoomed(scene.pixels, zoom)
    boxes, scores = scanner.propose(scanned, _MISTAKES_A_SCENE, _MISTAKES_A_SCENE)
    boxes = _rescaled(boxes, scanned, scene.pixels)
    return Scene(scene.pixels, boxes[scene.mistakes(boxes, scores)])


def _rescaled(boxes: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    return boxes * np.tile(np.divide(target.shape[1::-1], source.shape[1::-1]), 2)


def _patch_box(patch: Patch) -> tuple[int, int, int, int]:
    x0, y0, x1, y1 = mask_box(patch.mask)
    return x0 + patch.left, y0 + patch.top, x1 + patch.left, y1 + patch.top


def _certainty(patch: Patch) -> float:
    """The IoU that a mask would have with the truth, if its probabilities were right."""
    inside, total = patch.values[patch.mask].sum(), patch.values.sum()
    return float(inside / (np.count_nonzero(patch.mask) + total - inside + 1e-6))


def separated(kept: list[Verified], shape: tuple[int, ...]) -> list[FoundObject]:
    """Return detections as objects, each with the pixels to which it has the best claim."""
    owners = instance_map([one.patch for one in kept], [one.box for one in kept], None, shape)
    found = []
    for number, (log_odds, _, patch) in enumerate(kept, 1):
        values = np.where(
            owners[patch.place] == number, patch.values, np.minimum(patch.values, 0.5)
        )
        if (own := replace(patch, values=values)).mask.any():
            found.append(FoundObject(_patch_box(own), float(expit(log_odds)), own, shape))
    return found
