"""Numbered objects, from instance ids, from a mask, or from the membranes drawn around cells."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

from learnseg._checks import check_sequence, require
from learnseg._lazy import LazySequence
from learnseg.io.legend import VOID, legend_of
from learnseg.labels.arrays import annotator_arrays
from learnseg.labels.classes import read_instances
from learnseg.labels.sets import Cleaner, read_alone, some_items, survey_labels
from learnseg.labels.survey import Survey, as_classes
from learnseg.labels.targets import line_pixels
from learnseg.labels.values import marks, value_kind

LABEL_TASKS = ("classes", "instances", "detections")
OBJECT_TARGETS = {
    "objects": "objects, one for each id or each piece of a mask",
    "membranes": "membranes, and each area that they enclose as a cell",
}


def label_task(task: str | None, target: str) -> tuple[str | None, str]:
    """Return one of `LABEL_TASKS` if the task or the target says so, and its own target."""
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

    Membranes are drawn lines, or the gaps between ids. Under "auto", marks are membranes if they
    enclose the rest, and a background is if it is a thin network or next to nothing.
    """
    if target not in ("auto", *OBJECT_TARGETS):
        raise ValueError(f"the target of instances is objects or membranes, not {target!r}")
    if unlabelled is not None:
        labels = LazySequence(partial(_with_void, unlabelled), check_sequence(labels, "labels"))
    if target != "objects":
        drawings = Cleaner(survey_labels(labels, ignore, "lines", names))
        items = range(len(drawings.survey.labels))
        sample = some_items(items)
        if _have_two_values(drawings.survey):
            if target == "membranes" or _enclose(map(drawings.read, sample)):
                return LazySequence(partial(_cells, drawings), items), "membranes"
            target = "objects"
    ids = read_instances(labels, ignore, names=names)
    if target == "auto":
        target = "membranes" if all(_fill_the_image(ids[item]) for item in sample) else "objects"
    return ids, target


def _with_void(unlabelled: Any, label: Any) -> list[np.ndarray]:
    arrays = annotator_arrays(label)
    options = legend_of(arrays[0]).options
    return replace(options, void=[*as_classes(options.void), *as_classes(unlabelled)]).attach(
        arrays
    )


def _have_two_values(survey: Survey) -> bool:
    """Whether each image has one label, which holds neither ids nor shapes."""
    return len(survey.tallies) == len(survey.labels) and all(
        tally.legend.objects is None and np.count_nonzero(tally.counts[~survey.void(tally)]) <= 2
        for tally in survey.tallies
    )


def _enclose(drawings: Iterable[tuple[list[np.ndarray], np.ndarray | None]]) -> bool:
    """Whether the rarer value cuts the other into more pieces and area than it has itself."""
    surplus = np.zeros(2)
    for (array, *_), void in drawings:
        drawn = line_pixels(array, value_kind(array))[0]
        rest = ~drawn if void is None else ~(drawn | void)
        # Wide dark gaps are the background of a crowded mask.
        if drawn.any() and not (
            marks(array, value_kind(array))[drawn].any() or _is_thin(drawn, rest)
        ):
            return False
        areas = np.sort(np.bincount(ndimage.label(~drawn)[0].ravel())[1:])[:-1]
        surplus += len(areas) + 1 - ndimage.label(drawn)[1], areas.sum() - np.count_nonzero(drawn)
    return bool((surplus > 0).all())


def _fill_the_image(ids: np.ndarray) -> bool:
    """Whether objects leave no background, or only the thin lines that keep them apart."""
    gaps = ids == 0
    if np.count_nonzero(gaps) <= 0.01 * np.count_nonzero(ids > 0):
        return True
    left, right = ids[:, :-1], ids[:, 1:]
    lower = np.minimum(left, right)[left != right]
    seldom_touch = 10 * np.count_nonzero(lower > 0) < np.count_nonzero(lower == 0)
    return bool(seldom_touch) and _is_thin(gaps, ids > 0)


def _is_thin(lines: np.ndarray, cells: np.ndarray) -> bool:
    """Whether the lines are under a third as deep as the cells between them."""
    own, other = (cv2.distanceTransform(m.view("u1"), cv2.DIST_L2, 5)[m] for m in (lines, cells))
    return bool(3 * own.mean() < other.mean())


def _cells(drawings: Cleaner, item: int) -> np.ndarray:
    (array,), void = drawings.read(item)
    drawn = line_pixels(array, value_kind(array))[0]
    # Where the membranes are not known, cells would leak into each other.
    void = np.zeros_like(drawn) if void is None else void
    return np.where(void, np.int32(VOID), ndimage.label(~(drawn | void))[0])


def predicted_objects(prediction: Any) -> np.ndarray:
    """Return a program's ids as they are, or the connected pieces of its mask."""
    array = whole_numbers(prediction)
    if legend_of(array).painted:  # Its page may be white.
        (array,), _ = read_alone(array, "instances")
    array = np.maximum(array, 0)
    is_mask = (array[array != 0] == array.max()).all()
    return ndimage.label(array, np.ones((3, 3)))[0] if is_mask else array


def whole_numbers(prediction: Any) -> np.ndarray:
    """Return one predicted map of classes or ids as `(H, W)`."""
    array, *others = annotator_arrays(prediction)
    require(not others, f"a prediction is one map, not {len(others) + 1}")
    if array.dtype.kind == "f" and (array != np.rint(array)).any():
        raise ValueError("classes and ids are whole numbers, but the prediction holds fractions")
    return array
