"""A user's images and labels, as a boundary detector learns from them.

`LabelledImages` says what a stage should answer at each pixel, `Holdout` keeps a little back for
a score, and `candidate_shortfall` tells whether the labelled lines lie on edges.
"""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import cv2
import numpy as np

from learnseg._checks import check_image, check_sequence, missing_pixels
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.features.sites import edge_candidates, edge_strength
from learnseg.features.views import ChannelCache
from learnseg.labels import (
    AREA_TARGETS,
    annotator_maps,
    ignored_pixels,
    interpret_labels,
    soft_labels,
)
from learnseg.metrics import BoundaryMapWarning, evaluate_areas, evaluate_boundaries
from learnseg.pixels import (
    Example,
    InputFormat,
)
from learnseg.pixels.tiles import Slices, busiest_extent

_IMAGES_CHECKED = 24
# A candidate counts if it has this share of the typical strength on the lines; noise does not.
_FAINT = 0.05
# The least share of the lines with a candidate within 2 and within 4 pixels.
_NEEDED = {2: 0.85, 4: 0.975}

logger = logging.getLogger("learnseg")

# With fewer images a whole one is too much to spare, and a strip of each is kept back.
_WHOLE_IMAGES_FROM = 8
_MOST_IMAGES = 10
# A score on fewer pixels of either class would be noise.
_FEWEST_PIXELS = 30


@dataclass(frozen=True)
class LabelledImages:
    """Sequences of equal length, which may load lazily, and how to read them."""

    images: Sequence[Any]
    labels: Sequence[Any]
    ignore: Sequence[Any]
    target: str
    input_format: InputFormat

    @classmethod
    def of(cls, images: Any, labels: Any, ignore: Any, target: str) -> "LabelledImages":
        """Check the arguments of `fit`, and settle what the labels mean and the images' range."""
        images, labels = check_sequence(images, "images"), check_sequence(labels, "labels")
        ignore = [None] * len(images) if ignore is None else check_sequence(ignore, "ignore")
        for name, items in ("labels", labels), ("ignore masks", ignore):
            if len(items) != len(images):
                raise ValueError(f"there are {len(images)} images but {len(items)} {name}")
        labels, ignore, target = interpret_labels(labels, ignore, target)
        return cls(images, labels, ignore, target, InputFormat.of(images))

    def __len__(self) -> int:
        return len(self.images)

    def read(self, index: int) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        """Return an image as uint8, each annotator's soft map, and which pixels are labelled."""
        image, label, mask = self.images[index], self.labels[index], self.ignore[index]
        try:
            pixels, marks = self.input_format.prepare(image), soft_labels(label, self.target)
            ignored = ignored_pixels(label, self.target, mask)
            if marks[0].shape != pixels.shape[:2]:
                raise ValueError(f"it has shape {pixels.shape[:2]} but its label {marks[0].shape}")
        except ValueError as error:
            raise ValueError(f"{self._name(index)}: {error}") from error
        labelled = np.ones(marks[0].shape, bool)
        for left_out in ignored, missing_pixels(image):
            labelled &= True if left_out is None else ~left_out
        return pixels, marks, labelled

    def _name(self, index: int) -> str:
        source = self.images.keys[index] if isinstance(self.images, LazySequence) else None
        return str(source) if isinstance(source, PathLike) else f"training image {index + 1}"

    def has_marks(self, index: int) -> bool:
        """Whether anything is marked in an image, outside its ignored pixels."""
        _, marks, labelled = self.read(index)
        return any(one[labelled].any() for one in marks)

    def examples(self, tolerance: float, n_jobs: int | None) -> Iterator[Example]:
        """Yield each image with the share of its annotators who marked near each pixel."""

        def example(index: int) -> Example:
            pixels, marks, labelled = self.read(index)
            marks = [one * labelled for one in marks]
            if tolerance and self.target not in AREA_TARGETS:
                offsets = np.arange(-int(tolerance), int(tolerance) + 1)
                disc = (np.hypot(offsets, offsets[:, None]) <= tolerance).astype(np.uint8)
                # The benchmark rewards a pixel that any annotator marked, hence the root.
                targets = {"marks": np.sqrt(np.mean([cv2.dilate(m, disc) for m in marks], axis=0))}
            else:
                targets = {"marks": np.mean(marks, axis=0)}
            if self.target == "outline":
                inside = annotator_maps(self.labels[index], "areas")
                targets["areas"] = np.mean(inside, axis=0, dtype=np.float32) * labelled
            return Example(pixels, targets, labelled, index)

        yield from track(thread_map(example, range(len(self)), n_jobs), "Reading", len(self))


class Holdout:
    """The pixels kept back from `data`: about `share` of it, and less of a large set."""

    def __init__(
        self, data: LabelledImages, share: float, rng: np.random.Generator, n_jobs: int | None
    ) -> None:
        self._areas = data.target in AREA_TARGETS
        eligible = range(len(data)) if share else range(0)
        marked = np.flatnonzero(list(thread_map(data.has_marks, eligible, n_jobs)))
        whole = len(marked) >= _WHOLE_IMAGES_FROM
        if whole:
            count = min(_MOST_IMAGES, max(1, int(share * len(marked))))
            marked = np.sort(rng.choice(marked, count, replace=False))
        parts = {
            index: _keep_back(data, index, 1.0 if whole else share) for index in marked.tolist()
        }
        self._parts = {index: part for index, part in parts.items() if part}
        if sum(part.n_rarer for part in self._parts.values()) < _FEWEST_PIXELS:
            self._parts = {}
        count = len(self._parts)
        images = f"{count} image{'s' * (count > 1)}"
        self._description = images if whole else f"a strip of {images}"

    def remainder(self, examples: Iterable[Example]) -> Iterator[Example]:
        """Yield the examples without the labels that are kept back."""
        for example in examples:
            labelled = example.labelled.copy()
            if part := self._parts.get(example.group):
                labelled[part.window] &= ~part.held
            yield replace(example, labelled=labelled)

    def score(self, detect: Callable[[np.ndarray], np.ndarray]) -> float | None:
        """Log and return the ODS, or pixel F1, of `detect` on what was kept back."""
        parts = self._parts.values()
        if not parts:
            logger.info("There are too few labels to keep any back for a score.")
            return None
        maps, truths = [detect(part.image) for part in parts], [part.truth for part in parts]
        ignore = [~part.held for part in parts]
        if self._areas:
            name, score = "pixel F1", evaluate_areas(maps, truths, ignore=ignore).f1
        else:
            with warnings.catch_warnings(action="ignore", category=BoundaryMapWarning):
                scores = evaluate_boundaries(maps, truths, ignore=ignore, target="lines", n_jobs=1)
            name, score = "ODS", scores.ods
        logger.info("Held-out %s on %s: %.3f", name, self._description, score)
        return score


@dataclass(frozen=True)
class _HeldPart:
    window: Slices
    image: np.ndarray
    truth: list[np.ndarray]
    held: np.ndarray
    n_rarer: int  # The held pixels of the class that has fewer.


def _keep_back(data: LabelledImages, index: int, share: float) -> _HeldPart | None:
    """Keep back the rightmost `share` of the marks in an image's most marked tile."""
    labelled = data.read(index)[2]
    truth = annotator_maps(data.labels[index], data.target)
    marked = np.any(truth, axis=0) & labelled
    window = busiest_extent(marked)
    marks_from_left = np.cumsum(marked[window].sum(axis=0))
    in_strip = marks_from_left >= (1 - share) * marks_from_left[-1]
    held = labelled[window] & in_strip
    classes = np.array([marked[window], labelled[window] & ~marked[window]])
    n_held, n_all = (np.count_nonzero(classes & mask, axis=(1, 2)) for mask in (held, np.True_))
    # A strip must leave much of either class to train on, which with scribbles it may not.
    if share < 1 and (n_held > 0.75 * n_all).any():
        return None
    image = check_image(data.images[index])[window].copy()
    return _HeldPart(window, image, [one[window] for one in truth], held, int(n_held.min()))


def candidate_shortfall(data: LabelledImages) -> str | None:
    """Say why edge candidates cannot serve these labels, or return None if they can."""
    checked = np.unique(np.linspace(0, len(data) - 1, _IMAGES_CHECKED).round().astype(int))
    on_line, beside_line, weights, *nearby = (
        np.concatenate(parts) for parts in zip(*(_measure(data, i) for i in checked), strict=True)
    )
    if not len(on_line) or not len(beside_line):
        return "too few lines are labelled to check them against the edges"
    if np.average(on_line, weights=weights) <= beside_line.mean():
        return "the lines do not follow steps in brightness or colour"
    for (radius, needed), strongest in zip(_NEEDED.items(), nearby, strict=True):
        share = np.average(strongest > _FAINT * np.median(on_line), weights=weights)
        if share < needed:
            return f"{1 - share:.0%} of the lines are over {radius} pixels from any edge"
    return None


def _measure(data: LabelledImages, index: int) -> list[np.ndarray]:
    """In an image's most labelled tile: slopes on and beside the lines, and candidates nearby."""
    pixels, marks, labelled = data.read(index)
    share = np.mean(marks, axis=0) * labelled
    window = busiest_extent(share)
    channels, share = ChannelCache(pixels[window].copy()), share[window]
    strength, sites = edge_strength(channels)[0], edge_candidates(channels)
    crests = sites.paint(sites.read(strength), strength.shape, np.float32)
    on_line = share > 0
    distance = cv2.distanceTransform((~on_line).view(np.uint8), cv2.DIST_L2, 3)
    # Lines that annotators agree on count for more.
    return [
        strength[on_line],
        strength[(distance > 1.2) & (distance < 2.5)],
        share[on_line] ** 2,
        *(cv2.dilate(crests, np.ones((2 * r + 1,) * 2, np.uint8))[on_line] for r in _NEEDED),
    ]
