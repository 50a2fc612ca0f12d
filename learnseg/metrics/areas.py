"""Score maps of areas, such as roads, pixel by pixel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learnseg._checks import check_sequence
from learnseg.labels import annotator_maps, ignored_pixels
from learnseg.metrics.predictions import as_soft_map


@dataclass(frozen=True)
class AreaScores:
    """Scores of the pixels of all images and annotators together."""

    precision: float
    recall: float
    f1: float


def evaluate_areas(
    predictions: Sequence[Any],
    truths: Sequence[Any],
    *,
    threshold: float = 0.5,
    ignore: Sequence[Any] | None = None,
    target: str = "areas",
) -> AreaScores:
    """Compare the pixels at or above `threshold` with those that the labels mark.

    Examples
    --------
    >>> evaluate_areas([np.array([[0.9, 0.6, 0.1]])], [np.array([[1, 0, 0]])]).precision
    0.5
    """
    predictions = check_sequence(predictions, "predictions")
    truths = check_sequence(truths, "truths")
    masks = [None] * len(truths) if ignore is None else ignore
    if not len(predictions) == len(truths) == len(masks):
        raise ValueError("predictions, truths and ignore must have the same length")
    hits = predicted = wanted = 0
    for number, (soft, truth, mask) in enumerate(zip(predictions, truths, masks, strict=True), 1):
        found, ignored = as_soft_map(soft) >= threshold, ignored_pixels(truth, target, mask)
        counted = True if ignored is None else ~ignored
        for marked in annotator_maps(truth, target):
            if marked.shape != found.shape:
                raise ValueError(
                    f"prediction {number} has shape {found.shape} but its truth {marked.shape}"
                )
            hits += int(np.count_nonzero(found & marked & counted))
            predicted += int(np.count_nonzero(found & counted))
            wanted += int(np.count_nonzero(marked & counted))
    return AreaScores(
        hits / max(predicted, 1), hits / max(wanted, 1), 2 * hits / max(predicted + wanted, 1)
    )
