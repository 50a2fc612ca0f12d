"""Scores of a class for every pixel: the confusion matrix, and IoU by class."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learnseg.io import read_labels
from learnseg.labels import LabelOptions
from learnseg.labels.arrays import annotator_arrays
from learnseg.labels.values import covered_pixels
from learnseg.metrics.inputs import Source, line_up
from learnseg.metrics.overlaps import Overlaps, overlap_table

# Photographs and soft maps have more values than this, and no common set of classes has.
_MOST_CLASSES = 200


@dataclass(frozen=True, eq=False)
class ClassScores:
    """Scores of the pixels of all images together.

    Attributes
    ----------
    iou : float
        With a background of 0 and one other true class, that class's IoU. Otherwise `mean_iou`.
    mean_iou : float
        The mean of `class_iou` over the classes that the truth holds.
    accuracy : float
        The share of the pixels that are labelled right.
    classes : (K,) array
        The values in the truth or the predictions, in rising order.
    class_iou : (K,) array of float
        Each class's intersection over its union.
    confusion : (K, K) array of int
        The pixels of each true class, by row, that got each predicted class, by column.
    names : tuple of str
        File stems, or positions in the sequence.
    per_image : tuple of float
        Each image's own mean IoU; NaN if none of its pixels counts.
    """

    iou: float
    mean_iou: float
    accuracy: float
    classes: NDArray = field(repr=False)
    class_iou: NDArray[np.float64] = field(repr=False)
    confusion: NDArray[np.int64] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    per_image: tuple[float, ...] = field(repr=False)


def evaluate_classes(
    predictions: Source,
    truths: Source,
    *,
    ignore: Source | None = None,
    unlabelled: int | None = None,
    label_options: LabelOptions | None = None,
) -> ClassScores:
    """Compare the class of each pixel with its true class.

    Parameters
    ----------
    predictions, truths : sequences, or folders that are paired by stem
        Both give a class the same value or colour.
    ignore : sequence or folder, optional
        For each image None, or a mask of pixels to leave out.
    unlabelled : int, optional
        The value of the truth's pixels that are left out, such as 255 for void or 0 for strokes.
    label_options : LabelOptions, optional
        How to read labels that could mean several things.

    Returns
    -------
    ClassScores

    Examples
    --------
    >>> scores = evaluate_classes([np.array([[0, 1, 1, 2]])], [np.array([[0, 1, 2, 2]])])
    >>> scores.class_iou
    array([1. , 0.5, 0.5])
    >>> scores.confusion[2]
    array([0, 1, 1])
    """
    images = line_up(predictions, truths, ignore, None, read_labels, options=label_options)
    count = partial(count_classes, unlabelled=unlabelled)
    tables = [images.apply(count, index) for index in range(len(images.names))]
    classes = np.unique(np.concatenate([np.r_[one.true, one.predicted] for one in tables]))
    check_class_count(len(classes), "the maps hold")
    confusions = (confusion_matrix(table, classes)[:-1, :-1] for table in tables)
    confusion, per_image = np.zeros((len(classes),) * 2, np.int64), []
    for one in confusions:
        confusion += one
        per_image.append(mean_iou(one))
    true, predicted = confusion.any(axis=1), confusion.any(axis=0)
    if not true.any():
        raise ValueError("every pixel is ignored")
    if (true & ~predicted).any() and (predicted & ~true).any():
        warnings.warn(
            f"the predictions use {classes[predicted & ~true].tolist()} and never "
            f"{classes[true & ~predicted].tolist()}, unlike the truth; both must give a class the "
            "same value",
            stacklevel=2,
        )
    ious, mean = class_iou(confusion), mean_iou(confusion)
    one_marked = np.count_nonzero(true) == 2 and classes[true][0] == 0
    return ClassScores(
        iou=float(ious[true][1]) if one_marked else mean,
        mean_iou=mean,
        accuracy=float(confusion.trace() / confusion.sum()),
        classes=classes,
        class_iou=ious,
        confusion=confusion,
        names=tuple(images.names),
        per_image=tuple(per_image),
    )


def count_classes(
    prediction: Any, truth: Any, *, ignore: Any, unlabelled: int | None = None
) -> Overlaps:
    """One image's pixels, by their true and their predicted value."""
    found, wanted = class_values(prediction), class_values(truth)
    if found.shape != wanted.shape:
        raise ValueError(f"the prediction has shape {found.shape} but the truth {wanted.shape}")
    counted = ~covered_pixels(ignore, wanted.shape)
    if unlabelled is not None:
        counted &= wanted != unlabelled
    table = overlap_table(wanted[counted], found[counted])
    check_class_count(len(table.true), "the truth holds")
    check_class_count(len(table.predicted), "the prediction holds")
    return table


def class_values(label: Any) -> NDArray[np.integer]:
    """One image's classes, as `(H, W)` integers."""
    array, *others = annotator_arrays(label)
    if others:
        raise ValueError(f"an image has one map of classes, but this has {len(others) + 1}")
    if array.dtype.kind == "f" and (array != np.rint(array)).any():
        raise ValueError("classes are whole numbers, but the map holds fractions")
    return array if array.dtype.kind in "iu" else array.astype(np.int32)


def check_class_count(count: int, holder: str) -> None:
    """Refuse what cannot be a map of classes."""
    if count > _MOST_CLASSES:
        raise ValueError(
            f"{holder} {count} values, over the limit of {_MOST_CLASSES} classes; "
            "save classes as PNG, with one value or colour each"
        )


def confusion_matrix(table: Overlaps, classes: NDArray) -> NDArray[np.int64]:
    """Lay a table out by the sorted `classes`, with a last row and column for any other value."""
    rows, columns = (
        np.where(np.isin(values, classes), np.searchsorted(classes, values), len(classes))
        for values in (table.true, table.predicted)
    )
    confusion = np.zeros((len(classes) + 1,) * 2, np.int64)
    np.add.at(confusion, (rows[table.pixels.row], columns[table.pixels.col]), table.pixels.data)
    return confusion


def class_iou(confusion: NDArray) -> NDArray[np.float64]:
    """Each class's IoU; NaN for one that is neither true nor predicted anywhere."""
    shared = confusion.diagonal()
    union = confusion.sum(axis=0) + confusion.sum(axis=1) - shared
    return shared / np.where(union, union, np.nan)


def mean_iou(confusion: NDArray) -> float:
    """The mean IoU of the classes that are true somewhere; NaN if there are none."""
    true = confusion.any(axis=1)
    return float(class_iou(confusion)[true].mean()) if true.any() else np.nan
