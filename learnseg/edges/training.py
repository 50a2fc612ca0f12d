"""From BEL's parameters and a training set to fitted stages.

Which stages a detector needs, given what its labels mean and where they lie.

Whether the labelled lines lie on edges, so that only edge candidates need be classified.

Keep a little of the training set back, to tell the user how well the model does.

Turn a user's images and labels into what the stages should answer at each pixel.
"""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from learnseg._checks import check_image, check_sequence, require
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.backbones import BackboneView, learn_view
from learnseg.boosting import Booster
from learnseg.boosting.pools import OneClassError
from learnseg.features.sites import edge_candidates, edge_strength
from learnseg.features.views import ChannelCache
from learnseg.io import FeatureCache, as_cache
from learnseg.labels import (
    AREA_TARGETS,
    annotator_maps,
    ignored_pixels,
    soft_labels,
    without_ignored,
)
from learnseg.metrics import BoundaryMapWarning, evaluate_areas, evaluate_boundaries
from learnseg.pixels import (
    Design,
    Example,
    InputFormat,
    PixelClassifier,
    SteeredFeatures,
    UprightFeatures,
    train_classifier,
)
from learnseg.pixels.boosters import Workload, make_booster
from learnseg.pixels.contexts import ExternalFeatures
from learnseg.pixels.tiles import Slices, busiest_extent
from learnseg.pixels.training import cut_into_tiles, hold_some, with_zoomed_copies


@dataclass(frozen=True)
class LabelledImages:
    """Sequences of equal length, which may load lazily, and how to read them."""

    images: Sequence[Any]
    labels: Sequence[Any]
    ignore: Sequence[Any]
    target: str
    input_format: InputFormat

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
        return pixels, marks, np.ones(marks[0].shape, bool) if ignored is None else ~ignored

    def _name(self, index: int) -> str:
        source = self.images.keys[index] if isinstance(self.images, LazySequence) else None
        return str(source) if isinstance(source, PathLike) else f"training image {index + 1}"

    def has_marks(self, index: int) -> bool:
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


def line_up(images: Any, labels: Any, ignore: Any) -> tuple[Sequence[Any], ...]:
    """Return the three as sequences of one length, with nothing left under the masks."""
    images, labels = check_sequence(images, "images"), check_sequence(labels, "labels")
    ignore = [None] * len(images) if ignore is None else check_sequence(ignore, "ignore")
    for name, items in ("labels", labels), ("ignore masks", ignore):
        if len(items) != len(images):
            raise ValueError(f"there are {len(images)} images but {len(items)} {name}")
    return images, without_ignored(labels, ignore), ignore


def plan_stages(
    target: str, on_candidates: bool, n_stages: int, cues: Sequence[str], settled: float
) -> list[tuple[str, str, tuple[str, ...], float]]:
    """Return the output, siting, contexts and `settled` of each stage, as `Design` names them.

    For outlines, two stages first find the objects themselves, which says more about where
    their outlines are than any patch does.
    """
    stages: list[tuple[str, str, tuple[str, ...], float]] = []
    areas: tuple[str, ...] = ()
    if target == "outline" and n_stages > 1:
        areas = ("areas", "appearance")
        stages += [("areas", "grid", (), 0.0), ("areas", "grid", areas, 0.0)]
    if on_candidates:
        later = ("marks", "candidates", (*areas, "edges", *cues), settled)
        return [*stages, ("marks", "candidates", areas, 0.0), *[later] * (n_stages - 1)]
    if n_stages == 1:
        return [("marks", "all", (), 0.0)]
    seen = ("marks",) if target in AREA_TARGETS else (*areas, "marks", "continuation")
    middle = [("marks", "grid", seen, 0.0)] * (n_stages - 1)
    return [*stages, ("marks", "grid", areas, 0.0), *middle, ("marks", "all", seen, settled / 4)]


_IMAGES_CHECKED = 24
# A candidate counts if it has this share of the typical strength on the lines; noise does not.
_FAINT = 0.05
# The least share of the lines with a candidate within 2 and within 4 pixels.
_NEEDED = {2: 0.85, 4: 0.975}


def candidate_shortfall(data: LabelledImages, cache: FeatureCache | None = None) -> str | None:
    """Say why edge candidates cannot serve these labels, or return None if they can."""
    checked = np.unique(np.linspace(0, len(data) - 1, _IMAGES_CHECKED).round().astype(int))
    on_line, beside_line, weights, *nearby = (
        np.concatenate(parts)
        for parts in zip(*(_measure(data, i, cache) for i in checked), strict=True)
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


def _measure(data: LabelledImages, index: int, cache: FeatureCache | None) -> list[np.ndarray]:
    """In an image's most labelled tile: slopes on and beside the lines, and candidates nearby."""
    pixels, marks, labelled = data.read(index)
    share = np.mean(marks, axis=0) * labelled
    window = busiest_extent(share)
    channels, share = ChannelCache(pixels[window].copy(), cache), share[window]
    strength, crests = channels.fetch("edge strength", {}, lambda: _strengths(channels)).values()
    on_line = share > 0
    distance = cv2.distanceTransform((~on_line).view(np.uint8), cv2.DIST_L2, 3)
    # Lines that annotators agree on count for more.
    return [
        strength[on_line],
        strength[(distance > 1.2) & (distance < 2.5)],
        share[on_line] ** 2,
        *(cv2.dilate(crests, np.ones((2 * r + 1,) * 2, np.uint8))[on_line] for r in _NEEDED),
    ]


def _strengths(channels: ChannelCache) -> dict[str, np.ndarray]:
    strength, sites = edge_strength(channels)[0], edge_candidates(channels)
    crests = sites.paint(sites.read(strength), strength.shape, np.float32)
    return {"everywhere": strength, "on candidates": crests}


logger = logging.getLogger("learnseg")

# With fewer images a whole one is too much to spare, and a strip of each is kept back.
_WHOLE_IMAGES_FROM = 8
_MOST_IMAGES = 10
# A score on fewer pixels of either class would be noise.
_FEWEST_PIXELS = 30


@dataclass(frozen=True)
class _Part:
    window: Slices
    image: np.ndarray
    truth: list[np.ndarray]
    held: np.ndarray
    n_rarer: int  # The held pixels of the class that has fewer.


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
        parts = {index: _part(data, index, 1.0 if whole else share) for index in marked.tolist()}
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


def _part(data: LabelledImages, index: int, share: float) -> _Part | None:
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
    return _Part(window, image, [one[window] for one in truth], held, int(n_held.min()))


if TYPE_CHECKING:
    from learnseg.edges.bel import BEL

logger = logging.getLogger("learnseg")

# Gradient boosting holds every feature of its samples, where the others draw some for each node.
_HELD_UPRIGHT_FEATURES = 2000
# With fewer labelled pixels, half of them give maps too poor for a later stage to learn from.
_FEWEST_FOR_CONTEXT = 2000


def train_stages(
    bel: "BEL", data: LabelledImages, holdout: Holdout, seed: int
) -> tuple[PixelClassifier, BackboneView | None]:
    cache = as_cache(bel.cache)
    rng, on_candidates = np.random.default_rng(seed), _use_candidates(bel.sites, data, cache)
    tolerance = bel.tolerance if on_candidates else min(bel.tolerance, 1)
    copies = (
        copy
        for example in holdout.remainder(data.examples(tolerance, bel.n_jobs))
        for tile in cut_into_tiles(example)
        for copy in with_zoomed_copies(tile, bel.augment * on_candidates, rng)
    )
    examples = hold_some(copies, rng)
    require(examples, "every pixel is ignored or unlabelled")
    view = None
    if bel.backbone is not None:
        view, tokens = learn_view(bel.backbone, examples, bel.device, cache, rng, bel.n_jobs)
        examples = [replace(e, given=t.given) for e, t in zip(examples, tokens, strict=True)]
    plan = _plan(bel, data, on_candidates, examples, [view.context] if view else [], seed)
    try:
        return train_classifier(examples, plan, rng, bel.n_jobs, cache), view
    except OneClassError as error:
        sites = "edge candidates" if on_candidates else "labelled pixels"
        raise ValueError(f"the labels must mark some of the {sites}, but not all") from error


def _use_candidates(sites: str, data: LabelledImages, cache: FeatureCache | None) -> bool:
    if data.target in AREA_TARGETS:
        require(sites != "candidates", 'areas need sites="all"')
        return False
    if sites != "auto":
        return sites == "candidates"
    if shortfall := candidate_shortfall(data, cache):
        logger.info("Every pixel will be classified, because %s.", shortfall)
        return False
    logger.info("The lines follow edges in the images, so only edges will be classified.")
    return True


def _plan(
    bel: "BEL",
    data: LabelledImages,
    on_candidates: bool,
    examples: list[Example],
    given: list[ExternalFeatures],
    seed: int,
) -> list[tuple[Design, Booster]]:
    settings = {"random_state": seed, "n_jobs": bel.n_jobs, **(bel.booster_params or {})}
    n_pixels = sum(int(np.count_nonzero(example.labelled)) for example in examples)
    n_stages = bel.n_stages if n_pixels >= _FEWEST_FOR_CONTEXT else 1
    stages = plan_stages(data.target, on_candidates, n_stages, bel.cues, bel.settled)
    plan = []
    for number, (output, siting, contexts, settled) in enumerate(stages, 1):
        last, dense = number == len(stages), siting != "candidates"
        seen: list[str | ExternalFeatures] = [*contexts, *given]
        inputs = bel.views, data.input_format.n_channels, seen
        features: SteeredFeatures | UprightFeatures
        if bel.features == "upright":
            most = _HELD_UPRIGHT_FEATURES if bel.booster == "xgboost" else bel.n_features
            size = min(bel.n_features, most)
            features = UprightFeatures.draw(*inputs, size, bel.patch_size, seed)
        else:
            light = bel.features == "light" or not (last or dense)
            features = SteeredFeatures.design(*inputs, upright=dense, light=light)
        # Earlier stages only prepare the ground, and are fitted three times over.
        share = 1 if last else 0.4 if dense else 0.15 if bel.features == "light" else 0.25
        work = Workload(len(data), n_pixels, features.bytes_per_site, not dense)
        booster = make_booster(bel.booster, work, settings, share)
        plan.append((Design(output, siting, features, settled), booster))
    return plan
