"""Deciding, once for a whole set, what its labels stand for: lines, areas or regions."""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np

from learnseg.features.thinning import thin
from learnseg.io.legend import ask
from learnseg.labels.values import Kind, commonest_value, marks, strength, value_kind

# The widest stroke that is a line: in pixels, or as a share of the diagonal if that is more.
_LINE_WIDTH = 7.5
_LINE_WIDTH_SHARE = 0.005
# A stroke is at least this many times as long as it is wide; a small blob is not.
_ELONGATION = 4
# In a thin map only junctions and sharp corners have a neighbour both beside and above or below.
_CORNER_SHARE = 0.15
# Just under one annotator in ten.
FAINTEST_LINE = 0.09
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
    mask = marks(label, kind) & (label != label.min())
    on_white = is_on_white(mask)
    if kind == "soft":
        ink = 1 - strength(label) if on_white else strength(label)
        # JPEG damage and a brush's soft rim leave far fewer middling pixels than strong ones.
        if 2 * np.count_nonzero((ink > 0.3) & (ink <= 0.7)) >= np.count_nonzero(ink > 0.7):
            if (core := _brush_core(ink)) is not None:
                return core, None
            drawn = ink > FAINTEST_LINE
            return drawn, ink * drawn
    return (~mask if on_white else mask), None


def thin_if_thick(mask: np.ndarray) -> np.ndarray:
    """Thin thick lines, and leave thin ones exactly as they are."""
    return thin(mask) if _is_thick(mask) else mask


def _brush_core(ink: np.ndarray) -> np.ndarray | None:
    """Return a soft brush's strokes at half their peak, or None for a mean of thin lines."""
    drawn = ink[ink > FAINTEST_LINE]
    if not drawn.size:
        return None
    peak = np.quantile(drawn, 0.9)  # Not the maximum, since ink piles up where strokes cross.
    core = ink > peak / 2
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    rim = ink[(cv2.dilate(core.astype(np.uint8), cross) > 0) & ~core]
    fades = np.count_nonzero(rim > FAINTEST_LINE * peak) > _FADING_SHARE * rim.size
    return core if fades and _is_thick(core) else None


def _is_thick(mask: np.ndarray) -> bool:
    stride = mask.shape[1] + 1  # One empty column parts the rows, so that they can run together.
    framed = np.zeros((len(mask) + 2, stride), bool)
    framed[1:-1, :-1] = mask
    flat = framed.ravel()
    corners = flat[stride - 1 : -stride - 1] | flat[stride + 1 : len(flat) - stride + 1]
    corners &= flat[: -2 * stride] | flat[2 * stride :]
    corners &= flat[stride:-stride]
    return bool(np.count_nonzero(corners) > _CORNER_SHARE * np.count_nonzero(mask))


_MEANINGS = {
    "lines": "drawn lines, thinned to one pixel",
    "areas": "areas, whose marked pixels are the ones to find",
    "outline": "masks or instances, whose outlines are the lines to find",
    "regions": "segmentations, whose borders are the lines to find",
    "scribbles": "scribbles, with 0 for unlabelled, 1 for object and 2 for background; in "
    "colour, the object is green, or else red",
}
TARGETS = tuple(_MEANINGS)
_BLANK = "every label is blank: each holds a single value"
# These are found pixel by pixel; the others are lines, which are thinned and matched.
AREA_TARGETS = ("areas", "scribbles")


def check_target(target: str) -> str:
    """Return `target` if it is one of `TARGETS`."""
    if target not in TARGETS:
        raise ValueError(
            f"the target must be one of {', '.join(TARGETS)}, not {target!r}; "
            '"auto" chooses one for a whole set'
        )
    return target


def describe_target(target: str) -> str:
    """Say in one sentence what labels are taken to mean.

    Parameters
    ----------
    target : str
        One of `TARGETS`.

    Returns
    -------
    str

    Examples
    --------
    >>> describe_target("lines")
    'The labels are taken as drawn lines, thinned to one pixel.'
    """
    return f"The labels are taken as {_MEANINGS[check_target(target)]}."


def choose_target(labels: Sequence[np.ndarray], scoring: bool) -> str:
    """Tell lines from areas, given some clean labels of two levels."""
    votes = Counter(map(_appearance, labels))
    del votes["blank"]
    if not votes and scoring:
        return "lines"
    if not votes:
        raise ValueError(_BLANK)
    if 2 * votes["areas"] >= votes.total():
        return "areas"
    if votes["strokes"] >= votes["lines"]:
        ask(
            "the labels are thin, but wider than a pixel",
            "target",
            {
                "lines": "to thin them to their middles, as for drawn boundaries",
                "areas": "to keep their width, as for vessels, cracks or membranes",
            },
        )
    return "lines"


def choose_line_target(labels: Sequence[np.ndarray]) -> str:
    """`choose_target` for a method that finds only lines."""
    votes = Counter(map(_appearance, labels))
    if not votes["areas"] + votes["lines"] + votes["strokes"]:
        raise ValueError(_BLANK)
    return "outline" if votes["areas"] >= votes["lines"] + votes["strokes"] else "lines"


def _appearance(label: np.ndarray) -> str:
    drawn, strengths = line_pixels(label, value_kind(label))
    if not drawn.any():
        return "blank"
    if not is_line_drawing(drawn):
        return "areas"
    blocks = cv2.morphologyEx(drawn.astype(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    has_width = strengths is None and 2 * np.count_nonzero(blocks) > np.count_nonzero(drawn)
    return "strokes" if has_width else "lines"
