"""Keep a little of the training set back, to tell the user how well the model does."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from learnseg._checks import check_image
from learnseg._parallel import thread_map
from learnseg.edges.examples import TrainingSet
from learnseg.labels import AREA_TARGETS, annotator_maps
from learnseg.metrics import BoundaryMapWarning, evaluate_areas, evaluate_boundaries
from learnseg.pixels import Example
from learnseg.pixels.tiles import Window, busiest_extent

logger = logging.getLogger("learnseg")

# With fewer images a whole one is too much to spare, and a strip of each is kept back.
_WHOLE_IMAGES_FROM = 8
_MOST_IMAGES = 10
# A score on fewer pixels of either class would be noise.
_FEWEST_PIXELS = 30


@dataclass(frozen=True)
class _Part:
    window: Window
    image: np.ndarray
    truth: list[np.ndarray]
    held: np.ndarray
    n_rarer: int  # The held pixels of the class that has fewer.


class Holdout:
    """The pixels kept back from `data`: about `share` of it, and less of a large set."""

    def __init__(
        self, data: TrainingSet, share: float, rng: np.random.Generator, n_jobs: int | None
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


def _part(data: TrainingSet, index: int, share: float) -> _Part | None:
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
