"""A user's images and labels, as a boundary detector learns from them.

`LabelledImages` says what a stage should answer at each pixel, `holdout_score` tries a model on
images that it has not seen, and `candidate_shortfall` tells whether the lines lie on edges.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from learnseg._checks import check_sequence, missing_pixels
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.features.sites import edge_candidates, edge_strength
from learnseg.features.views import ChannelCache
from learnseg.fingerprints import Fingerprints, merge_groups, series_name
from learnseg.labels import (
    AREA_TARGETS,
    annotator_maps,
    ignored_pixels,
    interpret_labels,
    soft_labels,
)
from learnseg.metrics import BoundaryMapWarning
from learnseg.pixels import (
    Example,
    InputFormat,
)
from learnseg.pixels.tiles import busiest_extent

_IMAGES_CHECKED = 24
# A candidate counts if it has this share of the typical strength on the lines; noise does not.
_FAINT = 0.05
# The least share of the lines with a candidate within 2 and within 4 pixels.
_NEEDED = {2: 0.85, 4: 0.975}

logger = logging.getLogger("learnseg")

# With fewer unrelated images, a score would say more about the choice of images than the model.
_FEWEST_GROUPS = 8
# These bound the time that the trial takes.
_MOST_SCORED, _MOST_LEARNED = 10, 20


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

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints.of(self.images)

    def groups(self) -> list[int]:
        """Number the images, with one number for copies and for a series' slices or frames."""
        sources = self.images.keys if isinstance(self.images, LazySequence) else range(len(self))
        names = [
            (Path(one).parent, series_name(Path(one).stem)) if isinstance(one, PathLike) else index
            for index, one in enumerate(sources)
        ]
        return merge_groups(names, self.fingerprints.series())

    def subset(self, indices: list[int]) -> "LabelledImages":
        """Return some of the images, with the range that they alone have."""
        columns = self.images, self.labels, self.ignore
        images, labels, ignore = (LazySequence(one.__getitem__, indices) for one in columns)
        return LabelledImages(images, labels, ignore, self.target, InputFormat.of(images))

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


def holdout_score(
    learn: Callable[[LabelledImages], Any],
    data: LabelledImages,
    share: float,
    seed: int,
    n_jobs: int | None,
) -> float | None:
    """Log and return the score, on `share` of the images, of a model that learned from others.

    It learns from at most half of the images, and from none that is related to a scored one.
    """
    if not share:
        return None
    groups = np.array(data.groups())
    marked = np.array(list(thread_map(data.has_marks, range(len(data)), n_jobs)))
    order = np.random.default_rng(seed).permutation(np.unique(groups[marked]))
    if len(order) < _FEWEST_GROUPS:
        logger.info("A held-out score needs %d unrelated labelled images.", _FEWEST_GROUPS)
        return None
    held = order[: np.clip(round(share * len(order)), 2, _MOST_SCORED)]
    # Images without marks count too: a model can be wrong there.
    blank = np.setdiff1d(groups, order)
    held = np.append(held, blank[: min(len(blank) * len(held) // len(order), _MOST_SCORED)])
    scored = _evenly(np.flatnonzero(np.isin(groups, held)), 2 * _MOST_SCORED)
    learned = _evenly(np.flatnonzero(~np.isin(groups, held)), min(len(data) // 2, _MOST_LEARNED))
    logger.info("Training a trial model on %d of the images, to score it on others.", len(learned))
    test = data.subset(scored)
    try:
        with warnings.catch_warnings(action="ignore", category=BoundaryMapWarning):
            model = learn(data.subset(learned))
            score = model.score(test.images, test.labels, test.ignore, allow_seen=True)
    except ValueError as error:  # A part of the labels may be too little, though all are enough.
        logger.info("There is no held-out score, because in the trial %s.", error)
        return None
    name = "pixel F1" if data.target in AREA_TARGETS else "ODS"
    logger.info("Held-out %s on %d images: %.3f", name, len(scored), score)
    return score


def _evenly(indices: np.ndarray, most: int) -> list[int]:
    places = np.linspace(0, len(indices) - 1, min(most, len(indices))).round().astype(int)
    return indices[places].tolist()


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
