"""COCO's mask AP, for objects of one class that come with scores.

Lin et al., "Microsoft COCO: common objects in context", ECCV 2014. Masks are compared as COCO's run
lengths, since they may overlap. Each image keeps a few numbers, from which any selection of images
can be pooled, as a comparison's intervals need.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from learnseg._checks import check_sequence, require
from learnseg.io import IMAGE_SUFFIXES, list_files
from learnseg.io.coco import Runs, encode_mask, is_coco, read_coco_objects, read_scored_masks
from learnseg.io.label_folders import open_labels, prediction_canvases
from learnseg.io.legend import VOID, LabelOptions
from learnseg.io.shapes import run_mask
from learnseg.labels.objects import predicted_objects, read_objects
from learnseg.metrics.inputs import Source
from learnseg.metrics.instances import IOU_THRESHOLDS
from learnseg.metrics.masks import mask_iou

LOWEST_SCORE = 0.05
"""A comparison asks a finder for the objects down to this score, as COCO's detectors give them."""

_MOST_COUNTED = 100
_RECALLS = np.linspace(0, 1, 101)
_SURE = 0.5
_BITS = 1 << np.arange(len(IOU_THRESHOLDS))

ScoredMasks = list[tuple[float, Runs]]


@dataclass(frozen=True, eq=False)
class DetectionScores:
    """How well the scored masks of all images match the true objects.

    Attributes
    ----------
    ap, ap50, ap75 : float
        COCO's mask AP: the mean over IoU thresholds from 0.5 to 0.95, and at 0.5 and 0.75.
    recall : float
        The share of objects that are matched at an IoU of 0.5, at any score.
    union_iou : float
        The mean over images of the IoU of all objects with all the masks that score 0.5 or more.
    n_true, n_predicted : int
    names : tuple of str
        File stems, or positions in the sequence.
    per_image : tuple of dict
        Each image's own scores, under the names above.

    Examples
    --------
    >>> truth = np.array([[1, 1, 0, 2, 2]])
    >>> round(evaluate_detections([[(0.9, truth == 1)]], [truth]).ap50, 2)
    0.5
    """

    ap: float
    ap50: float
    ap75: float
    recall: float
    union_iou: float
    n_true: int
    n_predicted: int
    names: tuple[str, ...] = field(repr=False)
    per_image: tuple[dict[str, float], ...] = field(repr=False)


def evaluate_detections(
    predictions: Source,
    truths: Source,
    *,
    ignore: Source | None = None,
    label_options: LabelOptions | None = None,
) -> DetectionScores:
    """Score objects of one class by COCO's mask AP.

    The 100 best masks of each image count. One that matches no object and lies mostly on void
    pixels, ignored pixels or a COCO crowd counts neither way.

    Parameters
    ----------
    predictions : sequence or path
        For each image a list from `find`, or of (score, mask) pairs. Or a file of COCO results, or
        a folder that holds one as ``segments.json``.
    truths : sequence or path
        For each image its instance ids. For a path of results, a COCO annotation file or a folder
        of labels. Those pair with the maps beside the results, or else with `label_options.images`.
    ignore : sequence or folder, optional
        For each image None, or a mask of pixels to leave out.
    label_options : LabelOptions, optional
        How to read labels that could mean several things. `categories` chooses the class.

    Returns
    -------
    DetectionScores

    References
    ----------
    Lin et al., "Microsoft COCO: common objects in context", ECCV 2014.

    Examples
    --------
    >>> truth = np.array([[1, 1, 0, 2, 2]])
    >>> found = [(0.9, truth == 1), (0.8, truth == 0), (0.7, truth == 2)]
    >>> round(evaluate_detections([found], [truth]).ap50, 2)
    0.83
    """
    options = label_options or LabelOptions()
    if isinstance(predictions, str | os.PathLike):
        names, found, objects = _from_files(Path(predictions), truths, ignore, options)
    else:
        found, labels = check_sequence(predictions, "predictions"), check_sequence(truths, "truths")
        counts = f"there are {len(found)} predictions but {len(labels)} truths"
        require(len(found) == len(labels), counts)
        names = [str(index) for index in range(len(found))]
        masks = None if ignore is None else check_sequence(ignore, "ignore")
        objects = map(TrueObjects.of, read_objects(options.apply(labels), masks, "objects")[0])
    rows = []
    for name, some, truth in zip(names, found, objects, strict=True):
        try:
            rows.append(count_detections(scored_masks(some), truth))
        except ValueError as error:
            raise ValueError(f"image {name}: {error}") from error
    require(any(row.n_true for row in rows), "the truth holds no object, so there is no recall")
    each = tuple(pool_detections(_stacked([row])) for row in rows)
    return DetectionScores(**pool_detections(_stacked(rows)), names=tuple(names), per_image=each)


class TrueObjects(NamedTuple):
    """An image's size, its objects, and the regions in which a mask counts neither way."""

    shape: tuple[int, ...]
    objects: list[Runs]
    crowds: list[Runs]

    @classmethod
    def of(cls, ids: NDArray) -> "TrueObjects":
        """From the ids that `read_objects` gives."""
        crowds = [encode_mask(ids == VOID, 0, 0, ids.shape)] if (ids == VOID).any() else []
        return cls(ids.shape, _each_object(ids), crowds)


class DetectionCounts(NamedTuple):
    """What one image adds to the scores. The arrays have a place for each mask that may count."""

    scores: NDArray
    hits: NDArray  # Bit k is set if it matches an object at the k-th threshold.
    false_alarms: NDArray  # The same, if it matches neither an object nor a crowd.
    n_true: int
    n_predicted: int
    union_iou: float


def scored_masks(prediction: Any) -> ScoredMasks:
    """Return one image's objects as (score, run lengths). Those of a map of ids all score 1."""
    if isinstance(prediction, np.ndarray):
        return [(1.0, runs) for runs in _each_object(predicted_objects(prediction))]
    found = []
    for one in prediction:
        score, mask = (one.score, one.mask) if hasattr(one, "mask") else one
        require(0 <= score < np.inf, f"a score must be finite and 0 or more, not {score}")
        if not isinstance(mask, Mapping):
            require(np.ndim(mask) == 2, f"a mask has two axes, not {np.ndim(mask)}")
            mask = encode_mask(np.asarray(mask) > 0.5, 0, 0, np.shape(mask))
        found.append((float(score), mask))
    return found


def sure_ids(found: ScoredMasks, shape: tuple[int, ...]) -> NDArray:
    """Number the masks that score 0.5 or more. Where they overlap, the better one shows."""
    ids = np.zeros(shape, np.int32)
    for number, (score, runs) in enumerate(sorted(found, key=lambda one: one[0]), 1):
        if score >= _SURE:
            ids[run_mask(runs)] = number
    return ids


def count_detections(found: ScoredMasks, truth: TrueObjects) -> DetectionCounts:
    """Match each mask, best first, with the free object that it overlaps most."""
    from pycocotools import mask as coco_masks

    for height, width in {tuple(runs["size"]) for _, runs in found} - {truth.shape}:
        raise ValueError(
            f"a mask is {width}×{height} but the truth is {truth.shape[1]}×{truth.shape[0]}"
        )
    best = sorted(found, key=lambda one: -one[0])[:_MOST_COUNTED]
    n_true, regions = len(truth.objects), [*truth.objects, *truth.crowds]
    is_crowd = [index >= n_true for index in range(len(regions))]
    ious = np.reshape(
        coco_masks.iou([m for _, m in best], regions, is_crowd), (len(best), len(regions))
    )
    scores, (hits, false_alarms) = np.zeros(_MOST_COUNTED), np.zeros((2, _MOST_COUNTED), int)
    # A last column, which no mask overlaps, stands in when no object is free.
    free = np.ones((len(IOU_THRESHOLDS), n_true + 1), bool)
    for index, row in enumerate(ious):
        offers = free * np.append(row[:n_true], 0)
        chosen, is_hit = offers.argmax(axis=1), offers.max(axis=1) >= IOU_THRESHOLDS
        free[is_hit, chosen[is_hit]] = False
        is_false = ~is_hit & (row[n_true:].max(initial=0) < IOU_THRESHOLDS)
        scores[index], hits[index], false_alarms[index] = (
            best[index][0],
            is_hit @ _BITS,
            is_false @ _BITS,
        )

    sure = [runs for score, runs in found if score >= _SURE]
    marked, true, void = (
        run_mask(coco_masks.merge(some)) if some else np.zeros(truth.shape, bool)
        for some in (sure, truth.objects, truth.crowds)
    )
    union_iou = mask_iou(marked & (true | ~void), true)
    return DetectionCounts(scores, hits, false_alarms, n_true, len(best), union_iou)


def precision_and_recall(counts: Mapping[str, NDArray]) -> tuple[NDArray, NDArray]:
    """Both after each mask of all images, best first, with a row for each IoU threshold."""
    used = (counts["hits"] | counts["false_alarms"]) > 0
    order = np.argsort(-counts["scores"][used], kind="stable")
    hits, false_alarms = (
        np.cumsum(counts[name][used][order] & _BITS[:, None] > 0, axis=1)
        for name in ("hits", "false_alarms")
    )
    return hits / np.maximum(hits + false_alarms, 1), hits / max(counts["n_true"].sum(), 1)


def pool_detections(counts: Mapping[str, NDArray]) -> dict[str, Any]:
    """The numbers of `DetectionScores`, for any selection of images."""
    precisions, recalls = precision_and_recall(counts)
    ap = []
    for precision, recall in zip(precisions, recalls, strict=True):
        best_later = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
        ap.append(float(best_later[np.searchsorted(recall, _RECALLS)].mean()))
    return {
        "ap": float(np.mean(ap)),
        "ap50": ap[0],
        "ap75": ap[5],
        "recall": float(recalls[0].max(initial=0)),
        "union_iou": float(counts["union_iou"].mean()),
        "n_true": int(counts["n_true"].sum()),
        "n_predicted": int(counts["n_predicted"].sum()),
    }


def _stacked(rows: Sequence[DetectionCounts]) -> dict[str, NDArray]:
    return dict(zip(DetectionCounts._fields, map(np.array, zip(*rows, strict=True)), strict=True))


def _each_object(ids: NDArray) -> list[Runs]:
    places = enumerate(ndimage.find_objects(np.maximum(ids, 0).astype(np.int32)), 1)
    return [encode_mask(ids[p] == k, p[0].start, p[1].start, ids.shape) for k, p in places if p]


def _from_files(results: Path, truths: Any, ignore: Any, options: LabelOptions) -> Any:
    """The images' names, their scored masks, and their true objects."""
    if not (isinstance(truths, str | os.PathLike) and isinstance(ignore, str | os.PathLike | None)):
        raise TypeError("the predictions are a path, so truths and ignore must be paths too")
    if is_coco(Path(truths)):
        others = [*{*options.given()} - {"categories"}, *["ignore"] * (ignore is not None)]
        require(not others, f"{''.join(others[:1])} does not apply to a COCO annotation file")
        images, found = read_coco_objects(Path(truths), results, options.categories)
        return list(images), found, [TrueObjects(*one) for one in images.values()]
    # Results do not list the images in which nothing was found. Their maps or photographs do.
    if options.images is not None:
        labelled = open_labels(options.images, truths, ignore, options)
    else:
        has_maps = results.is_dir() and list_files(results, IMAGE_SUFFIXES)
        require(has_maps, f"{results} has no maps to pair with the labels; give --images")
        labelled = open_labels(results, truths, ignore, options, prediction_canvases(results, None))
    names = [file.stem for file in labelled.files]
    ids = read_objects(labelled.labels, labelled.ignore, "objects", names)[0]
    return names, read_scored_masks(results, names), map(TrueObjects.of, ids)
