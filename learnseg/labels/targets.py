"""Deciding, once for a whole set, what its labels stand for."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from learnseg._checks import check_sequence
from learnseg.labels.arrays import annotator_arrays, label_name
from learnseg.labels.blanks import check_blank_labels
from learnseg.labels.strokes import is_line_drawing, is_on_white, line_pixels
from learnseg.labels.values import Kind, marks, value_kind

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
