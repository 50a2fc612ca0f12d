"""Numbered objects, from instance ids, from a mask, or from the membranes drawn around cells."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from learnseg._checks import check_sequence, require
from learnseg._lazy import LazySequence
from learnseg.io.legend import VOID, legend_of
from learnseg.labels.arrays import annotator_arrays, naming_errors
from learnseg.labels.classes import read_instances
from learnseg.labels.sets import Cleaner, join_parts, survey_labels
from learnseg.labels.survey import as_classes
from learnseg.labels.targets import is_line_drawing, line_pixels
from learnseg.labels.values import marks, value_kind

LABEL_TASKS = ("classes", "instances")
OBJECT_TARGETS = {
    "objects": "objects, one for each id or each piece of a mask",
    "membranes": "membranes, and each area that they enclose as a cell",
}
# Enough labels to tell what all of them are.
_SAMPLED = 24


def label_task(task: str | None, target: str) -> tuple[str | None, str]:
    """Return "classes" or "instances" if the task or the target says so, and its own target."""
    implied = "instances" if target in OBJECT_TARGETS else target if target in LABEL_TASKS else None
    if not implied and task not in LABEL_TASKS:
        return None, target
    fits = target == "auto" or (task in (None, implied) and implied)
    require(fits, f"the task {task} does not go with the target {target}")
    return task or implied, "auto" if target in LABEL_TASKS else target


def read_objects(
    labels: Sequence[Any],
    ignore: Sequence[Any] | None = None,
    target: str = "auto",
    names: Sequence[str] | None = None,
    *,
    unlabelled: Any = None,
) -> tuple[Sequence[np.ndarray], str]:
    """Return `read_instances`, or the cells between membranes, and a key of `OBJECT_TARGETS`.

    Under "auto", labels of two values are membranes if the rarer value cuts the other into more
    pieces than it has itself, and encloses more than its own area.
    """
    if target not in ("auto", *OBJECT_TARGETS):
        raise ValueError(f"the target of instances is objects or membranes, not {target!r}")
    if unlabelled is not None:
        labels = LazySequence(partial(_with_void, unlabelled), check_sequence(labels, "labels"))
    if target == "auto":
        target = "membranes" if _are_membranes(labels, ignore, names) else "objects"
    if target == "objects":
        return read_instances(labels, ignore, names=names), target
    drawings = Cleaner(join_parts(survey_labels(labels, ignore, "lines", names)))
    return LazySequence(partial(_cells, drawings), range(len(drawings.survey.labels))), target


def _with_void(unlabelled: Any, label: Any) -> list[np.ndarray]:
    arrays = annotator_arrays(label)
    options = legend_of(arrays[0]).options
    return replace(options, void=[*as_classes(options.void), *as_classes(unlabelled)]).attach(
        arrays
    )


def _are_membranes(labels: Any, ignore: Any, names: Sequence[str] | None) -> bool:
    survey = survey_labels(labels, ignore, "lines", names)
    if len(survey.tallies) > len(survey.labels) or any(
        tally.legend.objects is not None or np.count_nonzero(tally.counts[~survey.void(tally)]) > 2
        for tally in survey.tallies
    ):
        return False
    surplus = np.zeros(2)
    for item in range(0, len(survey.labels), -(-len(survey.labels) // _SAMPLED)):
        (array,), _ = Cleaner(survey).read(item)
        drawn = line_pixels(array, value_kind(array))[0]
        # Wide dark gaps are the background of a crowded mask.
        if not marks(array, value_kind(array))[drawn].any() and not is_line_drawing(drawn):
            return False
        areas = np.sort(np.bincount(ndimage.label(~drawn)[0].ravel())[1:])[:-1]
        surplus += len(areas) + 1 - ndimage.label(drawn)[1], areas.sum() - np.count_nonzero(drawn)
    return bool((surplus > 0).all())


def _cells(drawings: Cleaner, item: int) -> np.ndarray:
    (array, *others), void = drawings.read(item)
    with naming_errors(item, drawings.survey.names):
        require(not others, "cells need one drawing an image, not one an annotator")
        drawn = line_pixels(array, value_kind(array))[0]
    # Where the membranes are not known, cells would leak into each other.
    void = np.zeros_like(drawn) if void is None else void
    return np.where(void, np.int32(VOID), ndimage.label(~(drawn | void))[0])


def predicted_objects(prediction: Any) -> np.ndarray:
    """Return a program's ids as they are, or the connected pieces of its mask."""
    array = whole_numbers(prediction)
    if array.min() >= 0 and (array[array != 0] == array.max()).all():
        return ndimage.label(array, np.ones((3, 3)))[0]
    return np.maximum(array, 0)


def whole_numbers(prediction: Any) -> np.ndarray:
    """Return one predicted map of classes or ids as `(H, W)`."""
    array, *others = annotator_arrays(prediction)
    require(not others, f"a prediction is one map, not {len(others) + 1}")
    if array.dtype.kind == "f" and (array != np.rint(array)).any():
        raise ValueError("classes and ids are whole numbers, but the prediction holds fractions")
    return array
