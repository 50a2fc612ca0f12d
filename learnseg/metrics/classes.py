"""Scores of a class for every pixel: the confusion matrix, and IoU by class."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learnseg._checks import require
from learnseg.io import read_labels
from learnseg.io.legend import VOID, LabelOptions, legend_of, with_legend
from learnseg.labels import Classes, read_classes
from learnseg.labels.objects import whole_numbers
from learnseg.metrics.counts import check_shapes
from learnseg.metrics.inputs import Source, line_up
from learnseg.metrics.overlaps import overlap_table

# Photographs and soft maps have more values than this, and no common set of classes has.
_MOST_CLASSES = 200


@dataclass(frozen=True, eq=False)
class ClassScores:
    """Scores of the pixels of all images together.

    Attributes
    ----------
    iou : float
        With a background of 0 and one other class, that class's IoU. Otherwise `mean_iou`.
    mean_iou : float
        The mean of `class_iou`.
    accuracy : float
        The share of the pixels that are labelled right.
    classes : (K,) or (K, 3) array
        The values or colours that the truth holds, in rising order.
    class_names : tuple of str
        From the truth's files, or else the values as text.
    class_iou : (K,) array of float
        Each class's intersection over its union.
    confusion : (K, K + 1) array of int
        The pixels of each true class, by row, that got each predicted class, by column. The last
        column is for any value that the truth does not hold.
    names : tuple of str
        File stems, or positions in the sequence.
    per_image : tuple of float
        Each image's own mean IoU; NaN if none of its pixels counts.

    Examples
    --------
    >>> scores = evaluate_classes([np.array([[0, 1, 1]])], [np.array([[0, 0, 1]])])
    >>> scores.class_names, scores.iou
    (('0', '1'), 0.5)
    """

    iou: float
    mean_iou: float
    accuracy: float
    classes: NDArray = field(repr=False)
    class_names: tuple[str, ...] = field(repr=False)
    class_iou: NDArray[np.float64] = field(repr=False)
    confusion: NDArray[np.int64] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    per_image: tuple[float, ...] = field(repr=False)


def evaluate_classes(
    predictions: Source,
    truths: Source,
    *,
    ignore: Source | None = None,
    unlabelled: Any = None,
    label_options: LabelOptions | None = None,
) -> ClassScores:
    """Compare the class of each pixel with its true class.

    Parameters
    ----------
    predictions, truths : sequences, or folders that are paired by stem
        Both give a class the same value or colour.
    ignore : sequence or folder, optional
        For each image None, or a mask of pixels to leave out.
    unlabelled : number or colour, optional
        The page around the truth's strokes. It is left out, as void pixels are.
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
    array([0, 1, 1, 0])
    """
    images = line_up(predictions, truths, ignore, None, read_labels, options=label_options)
    classes, indices = read_true_classes(images.truths, images.ignore, unlabelled, images.names)
    confusions = images.count_each(partial(count_classes, classes=classes), indices)
    confusion = np.sum(confusions, axis=0)
    warn_about_values(confusion, classes.names, "the predictions")
    return ClassScores(
        iou=headline_iou(confusion, classes),
        mean_iou=mean_iou(confusion),
        accuracy=float(confusion.trace() / confusion.sum()),
        classes=classes.values,
        class_names=classes.names,
        class_iou=class_iou(confusion),
        confusion=confusion,
        names=tuple(images.names),
        per_image=tuple(map(mean_iou, confusions)),
    )


def read_true_classes(
    truths: Sequence[Any], ignore: Any, unlabelled: Any, names: Sequence[str]
) -> tuple[Classes, Sequence[NDArray]]:
    """`read_classes`, for labels that can be scored against."""
    classes, indices = read_classes(truths, ignore, unlabelled=unlabelled, names=names)
    require(len(classes), "every pixel is ignored")
    _check_class_count(classes, "the truth")
    return classes, indices


def count_classes(prediction: Any, truth: NDArray, classes: Classes) -> NDArray[np.int64]:
    """One image's confusion matrix, given the truth as indices of `classes`."""
    found = predicted_classes(prediction, classes)
    check_shapes(found, truth)
    rows, columns, pixels = overlap_table(truth[truth != VOID], found[truth != VOID])
    confusion = np.zeros((len(classes), len(classes) + 1), np.int64)
    confusion[rows[pixels.row], columns[pixels.col]] = pixels.data
    return confusion


def predicted_classes(prediction: Any, classes: Classes) -> NDArray[np.int16]:
    """Return a map as indices of `classes`, with one more index for any other value."""
    array = whole_numbers(prediction)
    require(not legend_of(array).lossy, "JPEG mixes up classes; save the prediction as PNG")
    # A program's values are meant as they are: none is a shade, and none is void.
    own, indices = read_classes([with_legend(array, ids=True, settled=True)])
    _check_class_count(own, "the prediction")
    by_colour = 2 in (own.values.ndim, classes.values.ndim)
    keys, known = (one.colours if by_colour else one.values for one in (own, classes))
    if keys is None or known is None:
        # Black, white and grey are read as numbers where no other colour is present.
        keys, known = (_as_colours(one) for one in (own, classes))
    named = dict(zip(classes.names, range(len(classes)), strict=True))
    valued = {str(key): index for index, key in enumerate(known.astype(float).tolist())}
    # Where both sides name their classes, an equal value is chance.
    strangers = own.given_names() if classes.given_names() - {"background"} else set()
    places = [
        named.get(name, len(classes) if name in strangers else valued.get(str(key), len(classes)))
        for name, key in zip(own.names, keys.astype(float).tolist(), strict=True)
    ]
    return np.array([*places, len(classes)], np.int16)[indices[0]]


def _as_colours(classes: Classes) -> NDArray:
    return np.c_[(classes.values,) * 3] if classes.colours is None else classes.colours


def _check_class_count(classes: Classes, holder: str) -> None:
    require(
        len(classes) <= _MOST_CLASSES,
        f"{holder} holds {len(classes)} values, over the limit of {_MOST_CLASSES} classes; "
        "save classes as PNG, with one value or colour each",
    )


def warn_about_values(confusion: NDArray, names: Sequence[str], who: str) -> None:
    """Warn if a class seems to have another value in the predictions than in the truth."""
    *predicted, others = confusion.sum(axis=0) > 0
    if others and not all(predicted):
        warnings.warn(
            f"{who} never give the class {names[predicted.index(False)]}, but give values that "
            "the truth does not hold; a class must have the same value or colour in both",
            stacklevel=3,
        )


def class_iou(confusion: NDArray) -> NDArray[np.float64]:
    """Each true class's IoU; NaN for one that is neither true nor predicted anywhere."""
    shared = confusion.diagonal()
    union = confusion.sum(axis=0)[: len(shared)] + confusion.sum(axis=1) - shared
    return shared / np.where(union, union, np.nan)


def mean_iou(confusion: NDArray) -> float:
    """The mean IoU of the classes that are true somewhere; NaN if there are none."""
    true = confusion.any(axis=1)
    return float(class_iou(confusion)[true].mean()) if true.any() else np.nan


def headline_iou(confusion: NDArray, classes: Classes) -> float:
    """The IoU of the one class that is marked on a background of 0, or else the mean."""
    one_marked = len(classes) == 2 and not classes.values[0].any() and confusion[1].any()
    return float(class_iou(confusion)[1]) if one_marked else mean_iou(confusion)
