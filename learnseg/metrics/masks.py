"""Score masks of objects by their overlap and their outline."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg._parallel import thread_map
from learnseg.labels import annotator_maps
from learnseg.metrics.areas import marked_pixels
from learnseg.metrics.counts import count_matches
from learnseg.metrics.image_sets import Source, line_up
from learnseg.metrics.protocols import Protocol, resolve_protocol
from learnseg.metrics.scores import rates

# The columns of `count_mask`. The last four count the pixels of outlines.
MASK_COUNTS = (
    "intersection",
    "union",
    "pixels",
    "matched_truth",
    "truth",
    "matched_predicted",
    "predicted",
)


@dataclass(frozen=True, eq=False)
class MaskScores:
    """Means over objects, so that a small one counts as much as a large one.

    Attributes
    ----------
    iou : float
        Intersection over union. Two empty masks score 1.
    pixel_accuracy : float
        The share of the image's pixels that are labelled right.
    boundary_f : float
        F of the two outlines, matched one to one as in the Berkeley benchmark.
    per_object : (N, 3) array of float
        Those three for each object.
    """

    iou: float
    pixel_accuracy: float
    boundary_f: float
    per_object: NDArray[np.float64] = field(repr=False)


def evaluate_masks(
    predictions: Source,
    truths: Source,
    *,
    protocol: str | Protocol = "bsds",
    tolerance: float | None = None,
    ignore: Source | None = None,
    n_jobs: int | None = -1,
) -> MaskScores:
    """Score one mask an object.

    Parameters
    ----------
    predictions, truths : sequences, or folders that are paired by stem
        Masks of the whole image. A soft prediction is cut at 0.5.
    protocol : {"bsds", "nyud"} or Protocol
        Gives the outlines' tolerance.
    tolerance : float, optional
        The greatest distance between matched pixels, as a share of the image's diagonal.
    ignore : sequence or folder, optional
        For each object None, or a mask of pixels to leave out.
    n_jobs : int
        The number of threads; -1 for every core. It does not change the result.

    Returns
    -------
    MaskScores

    Examples
    --------
    >>> truth, found = np.zeros((2, 20, 20), bool)
    >>> truth[5:15, 5:15] = found[5:15, 5:10] = True
    >>> scores = evaluate_masks([found], [truth])
    >>> scores.iou, scores.pixel_accuracy
    (0.5, 0.875)
    """
    images = line_up(predictions, truths, ignore, "areas")
    count = partial(count_mask, protocol=resolve_protocol(protocol, tolerance=tolerance))
    work = thread_map(partial(images.apply, count), range(len(images.names)), n_jobs)
    return pool_masks(list(work))


def count_mask(prediction: Any, truth: Any, *, protocol: Protocol, ignore: Any) -> list[int]:
    """One object's `MASK_COUNTS`, summed over annotators."""
    found, marked, counted = marked_pixels(prediction, truth, ignore, "areas")
    if not counted.any():
        raise ValueError("every pixel is ignored")
    outlines = count_matches(
        annotator_maps(found & counted, "outline")[0],
        list(marked),
        protocol=Protocol(protocol.name, protocol.tolerance, (0.5,)),
        ignore=None if counted.all() else ~counted,
        target="outline",
    )
    areas = (found & marked & counted).sum(), ((found | marked) & counted).sum()
    lines = (getattr(outlines, name)[0] for name in MASK_COUNTS[3:])
    return list(map(int, (*areas, len(marked) * counted.sum(), *lines)))


def pool_masks(counts: ArrayLike) -> MaskScores:
    """Score objects from their rows of `count_mask`."""
    columns = np.transpose(counts)
    (shared, union, pixels), outlines = columns[:3], columns[3:]
    iou = np.where(union, shared / np.maximum(union, 1), 1.0)
    accuracy = 1 - (union - shared) / np.maximum(pixels, 1)
    # Without any outline, the masks are empty or full: they agree wholly or not at all.
    f = np.where(outlines.any(axis=0), rates(outlines)[2], iou)
    return MaskScores(
        float(iou.mean()), float(accuracy.mean()), float(f.mean()), np.c_[iou, accuracy, f]
    )
