"""Ignore masks: which pixels they cover, and keeping what lies under them from being read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from learnseg._checks import check_sequence
from learnseg._lazy import LazySequence
from learnseg.labels.arrays import annotator_arrays, naming_errors
from learnseg.labels.values import commonest_value, marked_pixels


def without_ignored(
    labels: Sequence[Any], ignore: Sequence[Any] | None, names: Sequence[str] | None = None
) -> Sequence[Any]:
    """Return the labels with their own background in place of whatever ignore masks cover.

    Parameters
    ----------
    labels : sequence
        For each image an array, or a list of arrays with one an annotator.
    ignore : sequence or None
        For each image None, or a mask of the pixels to leave out.
    names : sequence of str, optional
        What to call the images in errors.

    Returns
    -------
    sequence
        Lazy, or `labels` itself if there are no masks. The background is the commonest value of
        the labelled pixels, and 0 if there are none.

    Examples
    --------
    >>> without_ignored([np.array([[0, 0, 1, 255]])], [np.array([[0, 0, 0, 1]])])[0]
    array([[0, 0, 1, 0]])
    """
    if ignore is None:
        return labels
    originals, masks = check_sequence(labels, "labels"), check_sequence(ignore, "ignore")
    if len(masks) != len(originals):
        raise ValueError(f"there are {len(originals)} labels but {len(masks)} ignore masks")
    if all(mask is None for mask in masks):
        return labels

    def cleared(index: int) -> Any:
        label, mask = originals[index], masks[index]
        with naming_errors(index, names):
            return clear_ignored(label, mask)

    return LazySequence(cleared, range(len(originals)))


def clear_ignored(label: Any, ignore: Any) -> Any:
    """`without_ignored` for one image."""
    if ignore is None:
        return label
    arrays = annotator_arrays(label)
    covered = covered_pixels(ignore, arrays[0].shape)
    cleared = [array.copy() for array in arrays]
    for array in cleared:
        array[covered] = 0 if covered.all() else commonest_value(array[~covered])
    return cleared if len(cleared) > 1 else cleared[0]


def covered_pixels(ignore: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return what a mask, or any of a list of masks, marks on a label of this shape."""
    if ignore is None:
        return np.zeros(shape, bool)
    masks = [marked_pixels(mask) for mask in annotator_arrays(ignore)]
    if masks[0].shape != shape:
        raise ValueError(f"the ignore mask has shape {masks[0].shape} but the label has {shape}")
    return np.logical_or.reduce(masks)
