"""The Berkeley region benchmark from end to end.

Arbeláez et al., "Contour detection and hierarchical image segmentation", 2011.
"""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.io.predictions import HIERARCHY_FOLDER, read_regions
from learnseg.io.soft_maps import as_soft_map
from learnseg.labels import resolve_target
from learnseg.labels.arrays import annotator_arrays
from learnseg.labels.ignoring import clear_ignored, covered_pixels
from learnseg.labels.values import value_kind
from learnseg.metrics.components import nested_components
from learnseg.metrics.counts import is_segmentation_list
from learnseg.metrics.image_sets import Source, line_up
from learnseg.metrics.overlaps import Agreement, agreements
from learnseg.metrics.protocols import Thresholds, resolve_protocol
from learnseg.metrics.region_scores import RegionCurves, RegionScores, pool_curves


def evaluate_regions(
    predictions: Source,
    truths: Source,
    thresholds: Thresholds = 99,
    n_jobs: int | None = -1,
    *,
    ignore: Source | None = None,
) -> RegionScores:
    """Score hierarchies or segmentations by covering, PRI and VI.

    Parameters
    ----------
    predictions : sequence or folder
        For each image an object with a `ucm2`, such as a `RegionHierarchy`; a (2H + 1, 2W + 1)
        array; or a list of segmentations. A folder holds ``ucm2`` or ``segs`` files; if it has a
        subfolder ``ucm2``, that is read instead.
    truths : sequence or folder
        For each image a segmentation, or a list with one an annotator. A folder holds label images
        or ``groundTruth`` files, paired with the predictions by stem.
    thresholds : int or sequence of float
        A count N stands for k / (N + 1), k = 1, ..., N. Segmentations take their place.
    n_jobs : int
        The number of threads; -1 for every core. It does not change the result.
    ignore : sequence or folder, optional
        For each image None, or a mask of pixels to leave out.

    Returns
    -------
    RegionScores

    Examples
    --------
    >>> truth = np.array([[1, 1, 2, 2]])
    >>> scores = evaluate_regions([[np.array([[1, 1, 1, 1]])]], [truth])
    >>> scores.covering_ods, scores.vi_ods
    (0.5, 1.0)
    """
    values = np.array(resolve_protocol(thresholds=thresholds).thresholds)
    if isinstance(predictions, str | os.PathLike) and Path(predictions, HIERARCHY_FOLDER).is_dir():
        predictions = Path(predictions, HIERARCHY_FOLDER)
    images = line_up(predictions, truths, ignore, "regions", read_regions)
    total = len(images.names)
    compare = partial(region_curves, thresholds=values)
    work = thread_map(partial(images.apply, compare), range(total), n_jobs)
    return pool_curves(list(track(work, "Comparing regions", total)), images.names)


def region_curves(stored: Any, truth: Any, *, thresholds: NDArray, ignore: Any) -> RegionCurves:
    """Compare one image's hierarchy or segmentations with its annotators' regions."""
    truths = _true_segmentations(clear_ignored(truth, ignore))
    # No borders are derived here, so the mask needs no margin.
    counted = ~covered_pixels(ignore, truths[0].shape)
    if not counted.any():
        raise ValueError("every pixel is ignored")
    if is_segmentation_list(stored):
        thresholds = np.arange(1.0, len(stored) + 1)
        found = [_compare_segmentation(one, truths, counted) for one in stored]
    else:
        found = _compare_hierarchy(getattr(stored, "ucm2", stored), thresholds, truths, counted)
    covering, reverse, pri, vi = np.transpose([one.scores for one in found])
    weight = int(np.count_nonzero(counted)) * len(truths)
    best = np.max([one.best_overlaps for one in found], axis=0).sum() / weight
    return RegionCurves(thresholds, covering, reverse, pri, vi, best, weight)


def _true_segmentations(truth: Any) -> list[NDArray]:
    truths = annotator_arrays(truth)
    if any(one.dtype.kind == "f" and (one != np.rint(one)).any() for one in truths):
        raise ValueError("the truth needs one whole number a region, but holds fractions")
    # Drawn lines would pass for two regions, and score nonsense.
    drawn = all(one.min() == 0 < one.max() and value_kind(one) == "binary" for one in truths)
    if drawn and resolve_target([truths]) == "lines":
        raise ValueError(
            "the truth looks like drawn lines, but region scores need one value a region; "
            "read_segmentations gives that from a groundTruth file"
        )
    return truths


def _compare_segmentation(segmentation: Any, truths: list[NDArray], counted: NDArray) -> Agreement:
    if np.shape(segmentation) != counted.shape:
        raise ValueError(
            f"a segmentation has shape {np.shape(segmentation)} but the truth {counted.shape}"
        )
    values, regions = np.unique(segmentation, return_inverse=True)
    unmerged = np.arange(len(values), dtype=np.int32)
    return next(agreements(regions.reshape(counted.shape), [unmerged], truths, counted))


def _compare_hierarchy(
    ucm2: Any, thresholds: NDArray, truths: list[NDArray], counted: NDArray
) -> list[Agreement]:
    expected = tuple(2 * side + 1 for side in counted.shape)
    if np.shape(ucm2) != expected:
        raise ValueError(
            f"the truth has shape {counted.shape}, so ucm2 must have {expected} and not "
            f"{np.shape(ucm2)}; pass a boundary map through segment_regions, and put a single "
            "segmentation in a list"
        )
    finest, groupings = nested_components(as_soft_map(ucm2), thresholds)
    return list(agreements(finest, groupings, truths, counted))
