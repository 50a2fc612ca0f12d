"""Score maps of areas, such as roads, pixel by pixel."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg.labels import annotator_maps, ignored_pixels
from learnseg.labels.ignoring import clear_ignored
from learnseg.labels.targets import check_target
from learnseg.metrics.counts import check_shapes
from learnseg.metrics.image_sets import Source, line_up
from learnseg.metrics.predictions import as_soft_map

AREA_THRESHOLD = 0.5


@dataclass(frozen=True)
class AreaScores:
    """Scores of the pixels of all images and annotators together."""

    precision: float
    recall: float
    f1: float


def evaluate_areas(
    predictions: Source,
    truths: Source,
    *,
    threshold: float = AREA_THRESHOLD,
    ignore: Source | None = None,
    target: str = "areas",
) -> AreaScores:
    """Compare the pixels at or above `threshold` with those that the labels mark.

    Parameters
    ----------
    predictions, truths : sequences, or folders that are paired by stem
    threshold : float
    ignore : sequence or folder, optional
        For each image None, or a mask of pixels to leave out.
    target : {"areas", "scribbles"}

    Returns
    -------
    AreaScores

    Examples
    --------
    >>> evaluate_areas([np.array([[0.9, 0.6, 0.1]])], [np.array([[1, 0, 0]])]).precision
    0.5
    """
    images = line_up(predictions, truths, ignore, check_target(target))
    count = partial(count_areas, threshold=threshold, target=images.target)
    return pool_areas([images.apply(count, index) for index in range(len(images.names))])


def count_areas(
    prediction: Any, truth: Any, *, ignore: Any, target: str, threshold: float = AREA_THRESHOLD
) -> list[int]:
    """The pixels that are hit, predicted and wanted, summed over annotators."""
    found, marked, counted = marked_pixels(prediction, truth, ignore, target, threshold)
    found, marked = found & counted, marked & counted
    return [int((found & marked).sum()), len(marked) * int(found.sum()), int(marked.sum())]


def marked_pixels(
    prediction: Any, truth: Any, ignore: Any, target: str, threshold: float = AREA_THRESHOLD
) -> tuple[NDArray, NDArray, NDArray]:
    """The predicted pixels, a stack of each annotator's, and the pixels that count."""
    found, truth = as_soft_map(prediction) >= threshold, clear_ignored(truth, ignore)
    marked = np.array(annotator_maps(truth, target))
    ignored = ignored_pixels(truth, target, ignore)
    check_shapes(found, marked[0])
    return found, marked, np.ones_like(found) if ignored is None else ~ignored


def pool_areas(counts: ArrayLike) -> AreaScores:
    """Score images from their rows of `count_areas`."""
    hits, predicted, wanted = np.sum(counts, axis=0).tolist()
    return AreaScores(
        hits / max(predicted, 1), hits / max(wanted, 1), 2 * hits / max(predicted + wanted, 1)
    )
