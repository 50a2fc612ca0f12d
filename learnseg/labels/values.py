"""What a label's values are: two levels, shades between two levels, or the ids of classes."""

from typing import Any, Literal

import numpy as np

from learnseg.labels.arrays import label_array

Kind = Literal["binary", "soft", "classes"]

# Integers that stay below this are ids or counts; nobody draws in such dark shades.
_DARKEST_INK = 32
# Share of a value's pixels inside flat 2×2 blocks from which the value fills regions.
_FLAT_SHARE = 0.4


def value_kind(label: np.ndarray) -> Kind:
    """Tell shades (JPEG damage, smooth brushes, means) from ids, which fill flat regions."""
    if label.dtype == bool:
        return "binary"
    low, high = label.min(), label.max()
    if not ((label != low) & (label != high)).any():
        return "binary"
    if label.dtype.kind == "f" and (label != np.rint(label)).any():
        return "soft"
    if low < 0 or high < _DARKEST_INK or high >= 2**16:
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
    return np.clip(label.astype(np.float32) / np.float32(scale), 0, 1)


def marks(label: np.ndarray, kind: Kind) -> np.ndarray:
    """`marked_pixels` of a checked array whose kind is known."""
    if kind == "soft":
        return strength(label) > 0.5
    low = label.min()
    return label > (low if kind == "binary" and low != label.max() else 0)


def marked_pixels(label: Any) -> np.ndarray:
    """Return the pixels that a label marks.

    Parameters
    ----------
    label : array of shape (H, W)
        With two values, the higher is marked. A soft or JPEG-damaged label is cut at half its
        range (above 127 of 255). With class or instance ids, everything above 0 is marked.

    Returns
    -------
    bool ndarray of shape (H, W)

    Examples
    --------
    >>> marked_pixels(np.array([[0, 3, 127, 128, 237]], np.uint8)).astype(int)
    array([[0, 0, 0, 1, 1]])
    """
    array = label_array(label)
    return marks(array, value_kind(array))
