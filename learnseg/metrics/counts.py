"""Matching one image's prediction with its annotators."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg.features.thinning import skeleton_changes
from learnseg.labels import annotator_maps, ignored_pixels, region_borders
from learnseg.labels.sets import read_alone
from learnseg.labels.targets import is_on_white, line_pixels, thin_if_thick
from learnseg.labels.values import clear_ignored, value_kind
from learnseg.metrics.inputs import as_soft_map
from learnseg.metrics.matching import match_changing_map, match_map
from learnseg.metrics.protocols import Protocol, Tolerance, resolve_protocol
from learnseg.metrics.suppression import suppress_by_recipe

TARGETS = ("lines", "outline", "regions")
_BYTE_VALUES = np.arange(256) / 255


@dataclass(frozen=True, eq=False)
class BoundaryCounts:
    """One image's pixel counts, each an integer array with one entry a threshold.

    Attributes
    ----------
    protocol : Protocol
    thresholds : array of float
        For a list of segmentations, their numbers from 1.
    matched_truth, truth : arrays of int
        Matched and all true pixels, summed over annotators. Their ratio is recall.
    matched_predicted, predicted : arrays of int
        Predicted pixels that any annotator matched, and all of them. Their ratio is precision.
    thick_truth : bool
        Whether any annotator's lines are thick, and so were thinned if the protocol says so.

    Examples
    --------
    >>> counts = count_matches(np.eye(20), np.eye(20))
    >>> float(counts.matched_truth[0] / counts.truth[0])
    1.0
    """

    protocol: Protocol
    thresholds: NDArray[np.float64]
    matched_truth: NDArray[np.int64]
    truth: NDArray[np.int64]
    matched_predicted: NDArray[np.int64]
    predicted: NDArray[np.int64]
    thick_truth: bool = False


@dataclass(frozen=True, eq=False)
class BoundaryMatch:
    """The pixels that one binary map and one annotator have in common.

    Attributes
    ----------
    predicted, truth : (H, W) arrays of bool
        The matched pixels of each.
    pairs : (N, 2, 2) array of int
        For each pair, the (row, col) of the predicted pixel and then of the true one.

    Examples
    --------
    >>> match_boundaries([[1, 1, 0, 0]], [[0, 0, 1, 0]], tolerance=0.5).pairs.tolist()
    [[[0, 1], [0, 2]]]
    """

    predicted: NDArray[np.bool_]
    truth: NDArray[np.bool_]
    pairs: NDArray[np.intp]


def match_boundaries(
    prediction: ArrayLike,
    truth: ArrayLike,
    *,
    protocol: str | Protocol = "bsds",
    tolerance: Tolerance | None = None,
) -> BoundaryMatch:
    """Pair the pixels of two binary maps one to one: most pairs, then least total distance.

    Parameters
    ----------
    prediction, truth : (H, W) arrays
        Nonzero pixels are boundaries. Neither map is thinned.
    protocol : str or Protocol, default "bsds"
        Gives the tolerance.
    tolerance : float or str, optional
        The greatest distance within a pair: a share of the image's diagonal, or as in "2px".

    Returns
    -------
    BoundaryMatch

    Examples
    --------
    >>> match = match_boundaries([[1, 1, 0, 0]], [[0, 0, 1, 0]], tolerance=0.5)
    >>> match.predicted
    array([[False,  True, False, False]])
    """
    prediction, truth = np.asarray(prediction, dtype=bool), np.asarray(truth, dtype=bool)
    check_shapes(prediction, truth)
    radius = resolve_protocol(protocol, tolerance=tolerance).radius(truth.shape)
    pixels = match_map(prediction, truth, radius)
    matched = np.zeros((2, *truth.shape), dtype=bool)
    matched[0].flat[pixels[0]] = matched[1].flat[pixels[1]] = True
    pairs = np.stack(np.divmod(np.column_stack(pixels), truth.shape[1]), axis=-1)
    return BoundaryMatch(matched[0], matched[1], pairs)


def count_matches(
    prediction: Any,
    truth: Any,
    *,
    protocol: str | Protocol | None = None,
    ignore: ArrayLike | None = None,
    target: str = "lines",
) -> BoundaryCounts:
    """Threshold, thin and match one image's prediction; `pool_counts` makes scores of the result.

    Parameters
    ----------
    prediction : (H, W) array, or list of (H, W) arrays
        A boundary map, or segmentations that take the place of thresholds.
    truth : (H, W) array, or list of them
        One label for each annotator.
    protocol : str or Protocol, optional
        As `resolve_protocol` takes or makes it. The map is suppressed only if the protocol says
        so, since one image cannot tell whether a method's maps are thick.
    ignore : (H, W) array, optional
        Marks pixels that count neither as predicted nor as true.
    target : {"lines", "outline", "regions"}
        What the labels mean.

    Returns
    -------
    BoundaryCounts

    Examples
    --------
    >>> line = np.eye(20)
    >>> counts = count_matches(0.5 * line, line)
    >>> counts.matched_truth[[0, -1]].tolist()
    [20, 0]
    """
    protocol = resolve_protocol(protocol)
    if target not in TARGETS:
        raise ValueError(f"target must be one of {', '.join(TARGETS)}, not {target!r}")
    truth = clear_ignored(truth, ignore)
    truths, thick = _true_lines(truth, target, protocol.thin_truth)
    ignored = ignored_pixels(truth, target, ignore)
    if ignored is not None:
        truths = [lines & ~ignored for lines in truths]

    if is_segmentation_list(prediction):
        if protocol.suppress:
            raise ValueError("suppression applies to soft maps, not to segmentations")
        thresholds = np.arange(1.0, len(prediction) + 1)
        each = [
            sweep_levels(region_borders(one), 1, truths, ignored, protocol) for one in prediction
        ]
        pairs, sizes, matched = np.hstack(each)
    else:
        thresholds = np.array(protocol.thresholds)
        levels = map_levels(prediction, protocol)
        pairs, sizes, matched = sweep_levels(levels, len(thresholds), truths, ignored, protocol)
    true_pixels = np.full(len(thresholds), sum(map(np.count_nonzero, truths)))
    return BoundaryCounts(protocol, thresholds, pairs, true_pixels, matched, sizes, thick)


def _true_lines(truth: Any, target: str, thin_truth: bool) -> tuple[list[NDArray], bool]:
    """Each annotator's lines, and whether any are stored thick."""
    if target != "lines":
        return annotator_maps(truth, target), False
    stored = list(map(_stored_lines, read_alone(truth, target)[0]))
    thinned = list(map(thin_if_thick, stored))
    thick = any(a is not b and (a != b).any() for a, b in zip(stored, thinned, strict=True))
    return thinned if thin_truth else stored, thick


def _stored_lines(label: NDArray) -> NDArray:
    plain = np.asarray(label)
    if plain.dtype == np.uint8 and plain.max() == 1 and not is_on_white(plain):
        return plain.view(bool)  # As Berkeley stores them, with nothing to work out.
    return line_pixels(label, value_kind(label))[0]


def is_segmentation_list(prediction: Any) -> bool:
    """Tell a list of segmentations from a map, which may itself be a list of rows."""
    return isinstance(prediction, list | tuple) and bool(prediction) and np.ndim(prediction[0]) == 2


@lru_cache(maxsize=8)
def _levels_of_bytes(thresholds: tuple[float, ...]) -> NDArray[np.int32]:
    return np.searchsorted(thresholds, _BYTE_VALUES, side="right").astype(np.int32)


def map_levels(prediction: Any, protocol: Protocol) -> NDArray:
    """How many of the protocol's thresholds each pixel reaches, after its suppression."""
    thresholds, soft_map = np.array(protocol.thresholds), prediction
    # Bytes go through tables, which is quicker than making floats of them.
    is_bytes = type(soft_map) is np.ndarray and soft_map.dtype == np.uint8 and soft_map.ndim == 2
    if not is_bytes or soft_map.max(initial=0) <= 1:
        soft_map = as_soft_map(prediction)
    elif protocol.suppress:
        soft_map = cv2.LUT(soft_map, _BYTE_VALUES.astype(np.float32))
    if protocol.suppress:
        soft_map = suppress_by_recipe(soft_map, str(protocol.suppress))
    if soft_map.dtype == np.uint8:
        return cv2.LUT(soft_map, _levels_of_bytes(tuple(protocol.thresholds)))
    # In the map's own precision, or a float32 0.7 would fall short of the threshold 0.7.
    thresholds = thresholds.astype(soft_map.dtype)
    marked = np.flatnonzero(soft_map >= thresholds[0])
    levels = np.zeros(soft_map.size, np.int32)
    levels[marked] = np.searchsorted(thresholds, soft_map.ravel()[marked], side="right")
    return levels.reshape(soft_map.shape)


def sweep_levels(
    levels: NDArray,
    top: int,
    truths: list[NDArray],
    ignored: NDArray | None,
    protocol: Protocol,
    thin: bool = True,
) -> NDArray[np.int64]:
    """The three counts of `match_changing_map` for `thin(levels >= k)`, k = 1, ..., `top`."""
    check_shapes(levels, truths[0])
    if not levels.any():  # As for most classes of an image.
        return np.zeros((3, top), np.int64)
    changes, starts = (skeleton_changes if thin else _level_changes)(levels, top)
    if ignored is not None:  # After thinning, so that the mask's edge does not bend the lines.
        kept = np.flatnonzero(~ignored.ravel()[changes])
        changes, starts = changes[kept], np.searchsorted(kept, starts)
    counts = match_changing_map(changes, starts, truths, protocol.radius(levels.shape))
    return np.array(counts)[:, ::-1]


def _level_changes(levels: Any, top: int) -> tuple[NDArray, NDArray]:
    """`skeleton_changes` with no thinning."""
    pixels = np.flatnonzero(levels > 0)
    steps = (top - levels.ravel()[pixels]).astype(np.min_scalar_type(top))
    starts = np.r_[0, np.bincount(steps, minlength=top).cumsum()]
    return pixels[np.argsort(steps, kind="stable")], starts


def check_shapes(prediction: NDArray, truth: NDArray) -> None:
    """Refuse a prediction that does not have its truth's size."""
    if prediction.shape == truth.shape and truth.ndim == 2:
        return
    advice = "Save maps at the size of their images: resizing one afterwards loses points"
    if prediction.shape == truth.shape[::-1]:
        advice = (
            "One is turned: maps follow a photograph's EXIF rotation, and labels may not. "
            "`learnseg compare` has the images, and turns such labels"
        )
    raise ValueError(
        f"the prediction has shape {prediction.shape} and the truth {truth.shape}, but they "
        f"must be 2-D and equal. {advice}"
    )
