"""Scores of numbered objects: matches by IoU, the adapted Rand score and VI.

Arganda-Carreras et al., "Crowdsourcing the creation of image segmentation algorithms for
connectomics", 2015. Caicedo et al., "Nucleus segmentation across imaging experiments", 2019.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from learnseg.io import read_labels
from learnseg.io.legend import VOID, LabelOptions
from learnseg.labels.objects import predicted_objects, read_objects
from learnseg.metrics.counts import check_shapes
from learnseg.metrics.inputs import Source, line_up
from learnseg.metrics.overlaps import Overlaps, overlap_table

IOU_THRESHOLDS = np.arange(10, 20) / 20


@dataclass(frozen=True, eq=False)
class InstanceScores:
    """Matches are pooled over the objects of all images. Rand and VI are means over images.

    Attributes
    ----------
    f1, precision, recall : float
        Of the objects that match one to one with an IoU of 0.5 or more.
    average_precision : float
        The mean over `thresholds` of matched / (matched + missed + false), as in the 2018 Data
        Science Bowl. It needs no confidences, and is not COCO's AP.
    rand_f : float
        One less the adapted Rand error: F of the pairs of pixels that share an object.
    vi, vi_split, vi_merge : float
        The variation of information in bits, and its two parts; lower is better. These and
        `rand_f` count the pixels of true objects only, and take the predicted 0 for one region.
    n_true, n_predicted : int
    target : {"objects", "membranes"}
        What the truth was taken to show.
    thresholds : (10,) array of float
        IoU from 0.5 to 0.95.
    f1_curve, average_precision_curve : (10,) arrays of float
        The scores at each threshold.
    names : tuple of str
        File stems, or positions in the sequence.
    per_image : tuple of dict
        Each image's own scores, under the names above.

    Examples
    --------
    >>> scores = evaluate_instances([np.array([[0, 1, 1, 1, 0]])], [np.array([[0, 1, 1, 0, 0]])])
    >>> scores.f1, scores.average_precision
    (1.0, 0.4)
    """

    f1: float
    precision: float
    recall: float
    average_precision: float
    rand_f: float
    vi: float
    vi_split: float
    vi_merge: float
    n_true: int
    n_predicted: int
    target: str
    thresholds: NDArray[np.float64] = field(repr=False)
    f1_curve: NDArray[np.float64] = field(repr=False)
    average_precision_curve: NDArray[np.float64] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    per_image: tuple[dict[str, float], ...] = field(repr=False)


def evaluate_instances(
    predictions: Source,
    truths: Source,
    *,
    ignore: Source | None = None,
    target: str = "auto",
    label_options: LabelOptions | None = None,
) -> InstanceScores:
    """Compare numbered objects with the true ones.

    Parameters
    ----------
    predictions, truths : sequences, or folders that are paired by stem
        One id an object, and 0 for background. In a mask, each connected piece is an object.
    ignore : sequence or folder, optional
        For each image None, or a mask of pixels to leave out.
    target : {"auto", "objects", "membranes"}, default "auto"
        What the truth shows. The cells between drawn membranes are the objects, and the membranes
        themselves are left out.
    label_options : LabelOptions, optional
        How to read labels that could mean several things.

    Returns
    -------
    InstanceScores

    References
    ----------
    Arganda-Carreras et al., "Crowdsourcing the creation of image segmentation algorithms for
    connectomics", Frontiers in Neuroanatomy, 2015.

    Caicedo et al., "Nucleus segmentation across imaging experiments: the 2018 Data Science Bowl",
    Nature Methods, 2019.

    Examples
    --------
    >>> truth = np.array([[1, 1, 2, 2, 0, 3, 3]])
    >>> scores = evaluate_instances([np.array([[5, 5, 0, 0, 0, 7, 7]])], [truth])
    >>> scores.f1, scores.n_true, scores.n_predicted
    (0.8, 3, 2)
    """
    images = line_up(predictions, truths, ignore, None, read_labels, options=label_options)
    ids, target = read_objects(images.truths, images.ignore, target, images.names)
    rows = images.count_each(partial(count_instances, target=target), ids)
    counts = stack_counts(rows)
    if not counts["n_true"].any():
        raise ValueError("the truth holds no object in any image, so there is no recall")
    f1_curve, average_precision_curve = match_curves(counts)
    return InstanceScores(
        **pool_instances(counts),
        target=target,
        thresholds=IOU_THRESHOLDS.copy(),
        f1_curve=f1_curve,
        average_precision_curve=average_precision_curve,
        names=tuple(images.names),
        per_image=tuple(pool_instances(stack_counts([row])) for row in rows),
    )


class InstanceCounts(NamedTuple):
    """What one image adds to the scores."""

    matched: NDArray  # At each of `IOU_THRESHOLDS`.
    n_true: int
    n_predicted: int
    rand_f: float
    vi_split: float
    vi_merge: float


def count_instances(prediction: Any, truth: NDArray, target: str) -> InstanceCounts:
    """Compare one image's objects with those that `read_objects` gave."""
    return count_table(_table(predicted_objects(prediction), truth, target))


def matched_ids(found: NDArray, truth: NDArray, target: str) -> tuple[NDArray, NDArray]:
    """The true and the predicted ids that match at an IoU of 0.5."""
    table = _table(found, truth, target)
    pairs = _object_ious(table) >= IOU_THRESHOLDS[0]
    return table.true[table.pixels.row[pairs]], table.predicted[table.pixels.col[pairs]]


def _table(found: NDArray, truth: NDArray, target: str) -> Overlaps:
    check_shapes(found, truth)
    counted = truth > 0 if target == "membranes" else truth != VOID
    return overlap_table(truth[counted], found[counted])


def _object_ious(table: Overlaps) -> NDArray:
    """The IoU of each entry of a table; 0 if either side is the background."""
    rows, columns, shared = table.pixels.row, table.pixels.col, table.pixels.data
    iou = shared / (_totals(rows, shared) + _totals(columns, shared) - shared)
    return iou * (table.true[rows] > 0) * (table.predicted[columns] > 0)


def count_table(table: Overlaps) -> InstanceCounts:
    """The counts of a table of true and predicted ids."""
    rows, columns, shared = table.pixels.row, table.pixels.col, table.pixels.data.astype(float)
    iou, in_true = _object_ious(table), table.true[rows] > 0
    matched = []
    for threshold in IOU_THRESHOLDS:
        pairs = iou >= threshold
        # Only an object that is cut into exact halves is in two pairs, and it matches once.
        matched.append(len(set(rows[pairs])) + len(set(columns[pairs])) - np.count_nonzero(pairs))
    n_true, n_predicted = (int(np.count_nonzero(ids)) for ids in (table.true, table.predicted))
    agreement = _agreement(rows[in_true], columns[in_true], shared[in_true])
    return InstanceCounts(np.array(matched), n_true, n_predicted, *agreement)


def _agreement(rows: NDArray, columns: NDArray, shared: NDArray) -> tuple[float, float, float]:
    """Rand F, and the bits that splits and merges each cost."""
    true_areas, areas = _totals(rows, shared), _totals(columns, shared)
    both, truly, predicted = (shared @ (sizes - 1) for sizes in (shared, true_areas, areas))
    split, merge = (shared @ np.log2(one / shared) for one in (true_areas, areas))
    pixels = max(shared.sum(), 1)
    rand_f = 2 * both / (truly + predicted) if truly + predicted else 1.0
    return float(rand_f), float(split / pixels), float(merge / pixels)


def _totals(regions: NDArray, shared: NDArray) -> NDArray:
    """For each entry of a table, the area of its region."""
    return np.bincount(regions, shared)[regions]


def stack_counts(rows: Sequence[InstanceCounts]) -> dict[str, NDArray]:
    """The fields of `InstanceCounts`, each with one row an image."""
    return dict(zip(InstanceCounts._fields, map(np.array, zip(*rows, strict=True)), strict=True))


def match_curves(counts: Mapping[str, NDArray]) -> tuple[NDArray, NDArray]:
    """F1 and average precision at each threshold. Finding nothing where nothing is scores 1."""
    matched = counts["matched"].sum(axis=0)
    objects = counts["n_true"].sum() + counts["n_predicted"].sum()
    if not objects:
        return np.ones(len(matched)), np.ones(len(matched))
    return 2 * matched / objects, matched / (objects - matched)


def pool_instances(counts: Mapping[str, NDArray]) -> dict[str, Any]:
    """The numbers of `InstanceScores`, for any selection of images."""
    f1, average_precision = match_curves(counts)
    n_true, n_predicted = int(counts["n_true"].sum()), int(counts["n_predicted"].sum())
    matched = int(counts["matched"][:, 0].sum())
    # An image with no object has no pixel that Rand and VI would count.
    weights = counts["n_true"] > 0 if n_true else None
    rand_f, split, merge = (
        float(np.average(counts[name], weights=weights)) for name in InstanceCounts._fields[3:]
    )
    return {
        "f1": float(f1[0]),
        "precision": matched / n_predicted if n_predicted else float(not n_true),
        "recall": matched / n_true if n_true else 1.0,
        "average_precision": float(average_precision.mean()),
        "rand_f": rand_f,
        "vi": split + merge,
        "vi_split": split,
        "vi_merge": merge,
        "n_true": n_true,
        "n_predicted": n_predicted,
    }
