"""Score maps of areas, such as roads, pixel by pixel."""

from dataclasses import dataclass

import numpy as np

from learnseg.labels import annotator_maps, ignored_pixels
from learnseg.labels.ignoring import clear_ignored
from learnseg.labels.targets import check_target
from learnseg.metrics.counts import check_shapes
from learnseg.metrics.image_sets import ImageSet, Source, line_up
from learnseg.metrics.predictions import as_soft_map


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
    threshold: float = 0.5,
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
    counts = [_count_image(images, threshold, index) for index in range(len(images.names))]
    hits, predicted, wanted = np.sum(counts, axis=0).tolist()
    return AreaScores(
        hits / max(predicted, 1), hits / max(wanted, 1), 2 * hits / max(predicted + wanted, 1)
    )


def _count_image(images: ImageSet, threshold: float, index: int) -> list[int]:
    """The pixels that are hit, predicted and wanted, summed over annotators."""
    stored, truth, ignore = images.predictions[index], images.truths[index], images.ignore[index]
    try:
        found, truth = as_soft_map(stored) >= threshold, clear_ignored(truth, ignore)
        marked = np.array(annotator_maps(truth, images.target))
        ignored = ignored_pixels(truth, images.target, ignore)
        check_shapes(found, marked[0])
    except ValueError as error:
        raise ValueError(f"{images.origins[index]}: {error}") from error
    if ignored is not None:
        found, marked = found & ~ignored, marked & ~ignored
    return [int((found & marked).sum()), len(marked) * int(found.sum()), int(marked.sum())]
