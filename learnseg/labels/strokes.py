"""Drawn lines: telling them from areas, and from the page that they are on."""

import cv2
import numpy as np

from learnseg.features.thinning import thin
from learnseg.labels.values import Kind, commonest_value, marks, strength

# The widest stroke that is a line: in pixels, or as a share of the diagonal if that is more.
_LINE_WIDTH = 7.5
_LINE_WIDTH_SHARE = 0.005
# A stroke is at least this many times as long as it is wide; a small blob is not.
_ELONGATION = 4
# In a thin map only junctions and sharp corners have a neighbour both beside and above or below.
_CORNER_SHARE = 0.15
# Just under one annotator in ten.
_FAINTEST_LINE = 0.09
# A brush fades out all along its sides, whereas annotators' lines often have bare page beside them.
_FADING_SHARE = 0.9


def is_line_drawing(mask: np.ndarray) -> bool:
    """Whether the marked pixels form strokes a few pixels wide."""
    if not _is_thick(mask):
        return True
    if mask.mean() > 0.5:
        return False
    pixels = mask.astype(np.uint8)
    depth = cv2.distanceTransform(pixels, cv2.DIST_L2, 5)[mask].mean()
    width = 4 * depth - 2  # Across a stroke of width w the mean depth is (w + 2) / 4.
    if width > max(_LINE_WIDTH, _LINE_WIDTH_SHARE * np.hypot(*mask.shape)):
        return False
    strokes = cv2.connectedComponents(pixels)[0] - 1
    return bool(mask.sum() / strokes >= _ELONGATION * width**2)


def is_on_white(mask: np.ndarray) -> bool:
    """Whether the bright pixels are the page: lines never cover most of an image."""
    return bool(2 * np.count_nonzero(mask) > mask.size)


def line_pixels(label: np.ndarray, kind: Kind) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the pixels of the lines, and their strengths if those differ from line to line."""
    if kind == "classes":
        mask = label != commonest_value(label)
        if not is_line_drawing(mask):
            raise ValueError(
                "the label holds filled regions of several values, not lines; "
                'use the target "regions" or "outline"'
            )
        return mask, None
    mask = marks(label, kind)
    on_white = is_on_white(mask)
    if kind == "soft":
        ink = 1 - strength(label) if on_white else strength(label)
        # JPEG damage and a brush's soft rim leave far fewer middling pixels than strong ones.
        if 2 * np.count_nonzero((ink > 0.3) & (ink <= 0.7)) >= np.count_nonzero(ink > 0.7):
            if (core := _brush_core(ink)) is not None:
                return core, None
            drawn = ink > _FAINTEST_LINE
            return drawn, ink * drawn
    return (~mask if on_white else mask), None


def thin_if_thick(mask: np.ndarray) -> np.ndarray:
    """Thin thick lines, and leave thin ones exactly as they are."""
    return thin(mask) if _is_thick(mask) else mask


def _brush_core(ink: np.ndarray) -> np.ndarray | None:
    """Return a soft brush's strokes at half their peak, or None for a mean of thin lines."""
    drawn = ink[ink > _FAINTEST_LINE]
    if not drawn.size:
        return None
    peak = np.quantile(drawn, 0.9)  # Not the maximum, since ink piles up where strokes cross.
    core = ink > peak / 2
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    rim = ink[(cv2.dilate(core.astype(np.uint8), cross) > 0) & ~core]
    fades = np.count_nonzero(rim > _FAINTEST_LINE * peak) > _FADING_SHARE * rim.size
    return core if fades and _is_thick(core) else None


def _is_thick(mask: np.ndarray) -> bool:
    padded = np.pad(mask, 1)
    beside = padded[1:-1, :-2] | padded[1:-1, 2:]
    above_or_below = padded[:-2, 1:-1] | padded[2:, 1:-1]
    corners = np.count_nonzero(mask & beside & above_or_below)
    return bool(corners > _CORNER_SHARE * np.count_nonzero(mask))
