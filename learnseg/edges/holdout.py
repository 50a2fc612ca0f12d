"""Keep a little of the training set back, to tell the user how well the model does."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from learnseg._checks import check_image
from learnseg.edges.examples import TrainingSet
from learnseg.labels import AREA_TARGETS, annotator_maps
from learnseg.metrics import BoundaryMapWarning, evaluate_areas, evaluate_boundaries
from learnseg.pixels import Example
from learnseg.pixels.tiles import Window, tiles

logger = logging.getLogger("learnseg")

# With fewer images a whole one is too much to spare, and a strip of each is kept back.
_WHOLE_IMAGES_FROM = 8
_MOST_IMAGES = 10


@dataclass(frozen=True)
class _Part:
    window: Window
    image: np.ndarray
    truth: list[np.ndarray]
    held: np.ndarray


class Holdout:
    """The pixels kept back from `data`: about `share` of it, and less of a large set."""

    def __init__(self, data: TrainingSet, share: float) -> None:
        self._areas, self._parts = data.target in AREA_TARGETS, {}
        whole = len(data) >= _WHOLE_IMAGES_FROM
        count = min(_MOST_IMAGES, max(1, int(share * len(data)))) if whole else len(data)
        plural = "s" * (count > 1)
        self._description = f"{count} image{plural}" if whole else "a strip of each image"
        for index in ((np.arange(count) + 0.5) * len(data) / count).astype(int) if share else ():
            part = _part(data, int(index), 1.0 if whole else share)
            if part is not None:
                self._parts[int(index)] = part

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
    window = max((tile.extent for tile in tiles(marked.shape)), key=lambda w: marked[w].sum())
    marks_from_left = np.cumsum(marked[window].sum(axis=0))
    in_strip = marks_from_left >= (1 - share) * marks_from_left[-1]
    held = labelled[window] & in_strip
    for kind in marked[window], labelled[window] & ~marked[window]:
        n_held, n_all = np.count_nonzero(kind & held), np.count_nonzero(kind)
        # A strip must leave most of either class to train on, which scribbles may not.
        if not n_held or (share < 1 and n_held > 0.75 * n_all):
            return None
    image = check_image(data.images[index])[window].copy()
    return _Part(window, image, [one[window] for one in truth], held)
