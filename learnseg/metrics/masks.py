"""Scores of filled shapes: areas pixel by pixel, and objects by their overlap and outline."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg._parallel import thread_map
from learnseg.labels import LabelOptions, annotator_maps, ignored_pixels
from learnseg.labels.targets import check_target
from learnseg.labels.values import clear_ignored
from learnseg.metrics.boundaries import rates
from learnseg.metrics.contours import band_counts, davis_f
from learnseg.metrics.counts import check_shapes, count_matches
from learnseg.metrics.inputs import Source, as_soft_map, line_up
from learnseg.metrics.protocols import Protocol, Tolerance, resolve_protocol

AREA_THRESHOLD = 0.5


@dataclass(frozen=True)
class AreaScores:
    """Scores of the pixels of all images and annotators together.

    Attributes
    ----------
    precision, recall, f1 : float

    Examples
    --------
    >>> scores = evaluate_areas([np.array([[0.9, 0.6, 0.1]])], [np.array([[1, 0, 0]])])
    >>> scores.precision, scores.recall
    (0.5, 1.0)
    """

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
    label_options: LabelOptions | None = None,
) -> AreaScores:
    """Compare the pixels at or above `threshold` with those that the labels mark.

    Parameters
    ----------
    predictions, truths : sequences, or folders that are paired by stem
    threshold : float
    ignore : sequence or folder, optional
        For each image None, or a mask of pixels to leave out.
    target : {"areas", "scribbles"}
    label_options : LabelOptions, optional
        How to read labels that could mean several things.

    Returns
    -------
    AreaScores

    Examples
    --------
    >>> evaluate_areas([np.array([[0.9, 0.6, 0.1]])], [np.array([[1, 0, 0]])]).precision
    0.5
    """
    images = line_up(predictions, truths, ignore, check_target(target), options=label_options)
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
# The columns that follow them, which records of version 0.1.0 lack.
CONTOUR_SCORES = ("boundary_iou", "davis_f")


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
    boundary_iou, davis_f : float
        The means of the functions of these names.

    Examples
    --------
    >>> square = np.pad(np.ones((4, 4), bool), 3)
    >>> evaluate_masks([square], [square]).per_object.tolist()
    [[1.0, 1.0, 1.0]]
    """

    iou: float
    pixel_accuracy: float
    boundary_f: float
    per_object: NDArray[np.float64] = field(repr=False)
    boundary_iou: float = math.nan
    davis_f: float = math.nan


def evaluate_masks(
    predictions: Source,
    truths: Source,
    *,
    protocol: str | Protocol = "bsds",
    tolerance: Tolerance | None = None,
    ignore: Source | None = None,
    n_jobs: int | None = -1,
    label_options: LabelOptions | None = None,
) -> MaskScores:
    """Score one mask an object.

    Parameters
    ----------
    predictions, truths : sequences, or folders that are paired by stem
        Masks of the whole image. A soft prediction is cut at 0.5.
    protocol : str or Protocol, default "bsds"
        Gives the tolerance of `boundary_f`.
    tolerance : float or str, optional
        In its place: a share of the image's diagonal, or pixels as in "2px".
    ignore : sequence or folder, optional
        For each object None, or a mask of pixels to leave out.
    n_jobs : int
        The number of threads; -1 for every core. It does not change the result.
    label_options : LabelOptions, optional
        How to read labels that could mean several things.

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
    images = line_up(predictions, truths, ignore, "areas", options=label_options)
    count = partial(count_mask, protocol=resolve_protocol(protocol, tolerance=tolerance))
    work = thread_map(partial(images.apply, count), range(len(images.names)), n_jobs)
    return pool_masks(list(work))


def count_mask(prediction: Any, truth: Any, *, protocol: Protocol, ignore: Any) -> list[float]:
    """One object's `MASK_COUNTS`, summed over annotators, and its `CONTOUR_SCORES`."""
    found, marked, counted = marked_pixels(prediction, truth, ignore, "areas")
    if not counted.any():
        raise ValueError("every pixel is ignored")
    outlines = count_matches(
        annotator_maps(found & counted, "outline")[0],
        list(marked),
        protocol=replace(protocol, thresholds=(0.5,), suppress=False),
        ignore=None if counted.all() else ~counted,
        target="outline",
    )
    areas = (found & marked & counted).sum(), ((found | marked) & counted).sum()
    lines = (getattr(outlines, name)[0] for name in MASK_COUNTS[3:])
    bands = np.sum([band_counts(found, one, counted) for one in marked], axis=0)
    contour = np.mean([davis_f(found & counted, one & counted) for one in marked])
    counts = map(int, (*areas, len(marked) * counted.sum(), *lines))
    return [*counts, float(_iou(*bands)), float(contour)]


def pool_masks(counts: ArrayLike) -> MaskScores:
    """Score objects from their rows of `count_mask`."""
    columns = np.transpose(counts)
    (shared, union, pixels), outlines = columns[:3], columns[3 : len(MASK_COUNTS)]
    iou = _iou(shared, union)
    accuracy = 1 - (union - shared) / np.maximum(pixels, 1)
    # Without any outline, the masks are empty or full: they agree wholly or not at all.
    f = np.where(outlines.any(axis=0), rates(outlines)[2], iou)
    return MaskScores(
        float(iou.mean()),
        float(accuracy.mean()),
        float(f.mean()),
        np.c_[iou, accuracy, f],
        *columns[len(MASK_COUNTS) :].mean(axis=1).tolist(),
    )


def mask_iou(first: ArrayLike, second: ArrayLike) -> float:
    """Return two bool masks' intersection over their union, which is 1 if both are empty.

    Examples
    --------
    >>> mask_iou([True, True, False], [True, False, False])
    0.5
    """
    shared, union = (np.count_nonzero(f(first, second)) for f in (np.logical_and, np.logical_or))
    return float(_iou(shared, union))


def _iou(shared: Any, union: Any) -> np.ndarray:
    return np.where(union, shared / np.maximum(union, 1), 1.0)
