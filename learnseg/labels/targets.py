"""Deciding, once for a whole set, what its labels stand for: lines, areas or regions."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from learnseg._checks import check_sequence
from learnseg.features.thinning import thin
from learnseg.labels.arrays import annotator_arrays, label_name, naming_errors
from learnseg.labels.values import Kind, commonest_value, marks, strength, value_kind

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


def check_blank_labels(labels: Sequence[Any], names: Sequence[str] | None = None) -> None:
    """Refuse a set in which a label marks the nonzero background of another.

    Alone, a label of ones is a full 0/1 mask as much as an empty 1/2 mask. A set that mixes 0/1 and
    1/2 could as well hold three classes.
    """
    # The first label in which each value has each part.
    constant: dict[float, int] = {}
    marked: dict[float, int] = {}
    backgrounds: dict[float, int] = {}
    for index, label in enumerate(check_sequence(labels, "labels")):
        with naming_errors(index, names):
            arrays = annotator_arrays(label)
        for array in arrays:
            low, high = float(array.min()), float(array.max())
            if low == high:
                constant.setdefault(low, index)
            elif (high not in marked or low != 0) and value_kind(array) == "binary":
                marked.setdefault(high, index)
                backgrounds.setdefault(low, index)
        if clashes := (backgrounds.keys() & {*constant, *marked}) - {0}:
            value = min(clashes)
            cause = f"{label_name({**marked, **constant}[value], names)} "
            if value in constant:
                cause += f"is {value:g} at every labelled pixel, which reads as all marked"
            else:
                cause += f"marks with {value:g}"
            raise ValueError(
                f"{cause}, but {value:g} is the background of "
                f"{label_name(backgrounds[value], names)}; save the labels with 0 for background"
            )


logger = logging.getLogger("learnseg")

_MEANINGS = {
    "lines": "drawn lines, thinned to one pixel",
    "areas": "areas, whose marked (bright) pixels are the ones to find",
    "outline": "masks or instances, whose outlines are the lines to find",
    "regions": "segmentations, whose borders are the lines to find",
    "scribbles": "scribbles, with 0 for unlabelled, 1 for object and 2 for background; in "
    "colour, the object is green, or else red",
}
TARGETS = tuple(_MEANINGS)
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


def resolve_target(
    labels: Sequence[Any], target: str = "auto", names: Sequence[str] | None = None
) -> str:
    """Decide what a set of labels stands for.

    Parameters
    ----------
    labels : sequence
        For each image an array, or a list of arrays with one an annotator.
    target : {"auto", "lines", "areas", "outline", "regions", "scribbles"}
        Under "auto", two-valued and soft labels are lines if most of them are thin, else areas.
        Any other value is returned as it is.
    names : sequence of str, optional
        What to call the images in errors.

    Returns
    -------
    str
        One of `TARGETS`.

    Raises
    ------
    ValueError
        Under "auto", if a label has several classes or none marks anything. Except for "regions"
        and "scribbles", if one label marks what is the nonzero background of another.

    Examples
    --------
    >>> resolve_target([np.eye(20, dtype=bool)])
    'lines'
    """
    if target != "auto":
        check_target(target)
    labels = check_sequence(labels, "labels")
    if target not in ("regions", "scribbles"):
        check_blank_labels(labels, names)
    if target != "auto":
        return target
    votes: Counter[str] = Counter()
    for index, label in enumerate(labels):
        for array in annotator_arrays(label):
            kind = value_kind(array)
            if kind == "classes":
                raise ValueError(_ambiguity(array, label_name(index, names)))
            votes[_appearance(array, kind)] += 1
    lines = votes["lines"] + votes["dark lines"]
    areas = votes["areas"] + votes["wide areas"]
    if lines + areas == 0:
        raise ValueError("every label is blank: each holds a single value")
    if lines > areas:
        if votes["dark lines"]:
            logger.info("Labels that are mostly white are taken as dark lines on a white page.")
        return "lines"
    if 2 * (votes["wide areas"] + votes["dark lines"]) >= lines + areas:
        logger.warning(
            "The labels are mostly white, and white is what will be found. If the dark parts are "
            'meant, invert the labels, or use the target "lines" for strokes.'
        )
    return "areas"


def _appearance(label: np.ndarray, kind: Kind) -> str:
    drawn, _ = line_pixels(label, kind)
    if not drawn.any():
        return "blank"
    mask = marks(label, kind)
    if is_line_drawing(drawn):
        return "dark lines" if is_on_white(mask) else "lines"
    return "wide areas" if mask.mean() > 0.6 else "areas"


def _ambiguity(label: np.ndarray, name: str) -> str:
    values = np.unique(label)
    shown = ", ".join(str(int(value)) for value in values[:5]) + (", ..." * (len(values) > 5))
    return (
        f"{name} holds {len(values)} classes ({shown}), which is ambiguous; set the target "
        'to "regions" (borders of a segmentation), "outline" (of instances), "areas" (all but 0), '
        '"lines" (strokes of any value) or "scribbles" (0 unlabelled, 1 object, 2 background)'
    )
