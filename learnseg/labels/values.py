"""What a label's values are (two levels, shades or the ids of classes), and which are ignored."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from learnseg._checks import check_sequence
from learnseg._lazy import LazySequence
from learnseg.io.legend import legend_of
from learnseg.labels.arrays import annotator_arrays, naming_errors

Kind = Literal["binary", "soft", "classes"]

# Integers that stay below this are ids or counts; nobody draws in such dark shades.
DARKEST_INK = 32
# Share of a value's pixels inside flat 2×2 blocks from which the value fills regions.
_FLAT_SHARE = 0.4


def value_kind(label: np.ndarray) -> Kind:
    """Tell shades (JPEG damage, smooth brushes, means) from ids, which fill flat regions."""
    if label.dtype == bool:
        return "binary"
    low, high = label.min(), label.max()
    if not ((label != low) & (label != high)).any():
        return "binary"
    if legend_of(label).ids:
        return "classes"
    if label.dtype.kind == "f" and (label != np.rint(label)).any():
        return "soft"
    if low < 0 or high < DARKEST_INK or high >= 2**16:
        return "classes"
    levels = label.astype(np.uint16)
    corner = levels[:-1, :-1]
    flat = (corner == levels[1:, :-1]) & (corner == levels[:-1, 1:]) & (corner == levels[1:, 1:])
    between = slice(int(low) + 1, int(high))
    counts = np.bincount(levels.ravel())[between]
    flat_counts = np.bincount(corner[flat], minlength=int(high) + 1)[between]
    fills_regions = flat_counts[counts > 0] > _FLAT_SHARE * counts[counts > 0]
    # Stray pixels can outnumber the real regions among the ids, but not in area.
    filled = counts[counts > 0][fills_regions].sum()
    mostly_filled = (
        filled > 0.9 * counts.sum() and filled > 0.02 * label.size and fills_regions.sum() >= 3
    )
    return "classes" if fills_regions.mean() >= 0.5 or mostly_filled else "soft"


def commonest_value(values: np.ndarray) -> Any:
    """The value that most pixels hold, and the lowest of several such."""
    distinct, counts = np.unique(values, return_counts=True)
    return distinct[counts.argmax()]


def strength(label: np.ndarray) -> np.ndarray:
    """Scale a soft label to float32 in [0, 1]."""
    peak = float(label.max())
    if peak < 1.5:  # Resampling overshoots a little.
        scale = 1.0
    else:
        scale = 255.0 if peak < 1.5 * 255 else 65535.0
        scale = scale if peak > scale / 2 else peak
    return np.clip(np.asarray(label, np.float32) / np.float32(scale), 0, 1)


def marks(label: np.ndarray, kind: Kind) -> np.ndarray:
    """The pixels that an array marks: its higher level, its brighter half, or all ids but 0."""
    if kind == "soft":
        return strength(label) > 0.5
    if legend_of(label).settled:
        return label != 0
    low = label.min()
    return label > (low if kind == "binary" and low != label.max() else 0)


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
    if legend_of(arrays[0]).settled:
        return label
    covered = covered_pixels(ignore, arrays[0].shape)
    cleared = [array.copy() for array in arrays]
    for array in cleared:
        array[covered] = 0 if covered.all() else commonest_value(array[~covered])
    return cleared if len(cleared) > 1 else cleared[0]


def covered_pixels(ignore: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return what a mask, or any of a list of masks, marks on a label of this shape."""
    if ignore is None:
        return np.zeros(shape, bool)
    masks = [marks(mask, value_kind(mask)) for mask in annotator_arrays(ignore)]
    if masks[0].shape != shape:
        raise ValueError(f"the ignore mask has shape {masks[0].shape} but the label has {shape}")
    return np.logical_or.reduce(masks)
