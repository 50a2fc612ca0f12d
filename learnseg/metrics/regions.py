"""The Berkeley region benchmark: covering, Rand index and variation of information.

Arbeláez et al., "Contour detection and hierarchical image segmentation", 2011.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from learnseg._jit import kernel
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.io.predictions import HIERARCHY_FOLDER, as_soft_map, read_regions
from learnseg.labels import LabelOptions, resolve_target
from learnseg.labels.arrays import annotator_arrays
from learnseg.labels.values import clear_ignored, covered_pixels, value_kind
from learnseg.metrics.boundaries import plain_scores, write_tables
from learnseg.metrics.counts import is_segmentation_list
from learnseg.metrics.inputs import Source, check_same_thresholds, line_up
from learnseg.metrics.overlaps import overlap_table
from learnseg.metrics.protocols import Thresholds, resolve_protocol


def nested_components(ucm2: NDArray, thresholds: NDArray) -> tuple[NDArray, Iterator[NDArray]]:
    """Follow the 8-connected components of `ucm2 <= t`.

    Returns
    -------
    finest : (H, W) int array
        The pixels' components at the first threshold.
    groups : iterator of int arrays
        For each threshold, the lowest-numbered of those that each has been joined to.
    """
    thresholds = thresholds.astype(ucm2.dtype)  # Or a float32 0.3 would exceed the threshold 0.3.
    nodes, count = ndimage.label(ucm2 <= thresholds[0], np.ones((3, 3)))
    finest = nodes[1::2, 1::2].copy()
    if not finest.all():
        raise ValueError("ucm2 must be 0 at its pixels, [1::2, 1::2]; see segment_regions")
    cells = np.flatnonzero(nodes == 0)
    levels = ucm2.ravel()[cells]
    order = np.argsort(levels)
    steps = np.split(cells[order], np.searchsorted(levels[order], thresholds, side="right"))

    def groups() -> Iterator[NDArray]:
        parents, used = np.arange(count + 1 + len(cells), dtype=np.int32), count + 1
        for opening in steps[:-1]:
            used = _open_cells(opening, nodes, parents, used)
            yield parents[: count + 1].copy()

    return finest, groups()


@kernel
def _open_cells(cells: NDArray, nodes: NDArray, parents: NDArray, used: int) -> int:
    """Join each cell to its open neighbours, leave every node pointing at its root, and count them.

    Closed cells have the node 0.
    """
    height, width = nodes.shape
    for cell in cells:
        row, column = divmod(cell, width)
        own = 0
        for y in range(max(row - 1, 0), min(row + 2, height)):
            for x in range(max(column - 1, 0), min(column + 2, width)):
                other = int(nodes[y, x])
                while parents[other] != other:
                    parents[other] = parents[parents[other]]
                    other = int(parents[other])
                if own and other:
                    parents[max(own, other)] = min(own, other)
                    own = min(own, other)
                elif other:
                    own = other
        if not own:
            own, used = used, used + 1
        nodes[row, column] = own
    for node in range(used):  # A parent has the lower number, so it is already done.
        parents[node] = parents[parents[node]]
    return used


class Agreement(NamedTuple):
    """One segmentation against all of its annotators."""

    scores: tuple[float, float, float, float]  # Covering, reverse covering, PRI and VI.
    best_overlaps: NDArray  # For each true region, its greatest IoU times its area.


def agreements(
    finest: NDArray, groupings: Iterable[NDArray], truths: list[NDArray], counted: NDArray
) -> Iterator[Agreement]:
    """Score ever coarser groupings of the regions of `finest`, looking at the pixels only once.

    Parameters
    ----------
    finest : (H, W) int array
    groupings : iterable of int arrays
        Each maps every region to one member of its group.
    truths : list of (H, W) arrays
    counted : (H, W) bool array
    """
    table, true_areas = _count_overlaps(finest, truths, counted)
    for groups in groupings:
        table = _merge_rows(table, groups, len(true_areas))
        yield Agreement(*_score(table, len(groups), true_areas, len(truths)))


def _count_overlaps(
    regions: NDArray, truths: list[NDArray], counted: NDArray
) -> tuple[NDArray, NDArray]:
    """Entries of (region, true region, pixels), and the true regions' areas.

    The regions of all annotators are numbered in one series.
    """
    regions, entries, n_columns = regions[counted], [], 0
    for annotator in truths:
        values, present, pixels = overlap_table(annotator[counted], regions)
        entries.append(np.c_[present[pixels.col], pixels.row + n_columns, pixels.data])
        n_columns += len(values)
    table = np.ascontiguousarray(np.concatenate(entries), np.int64)
    return table, np.bincount(table[:, 1], table[:, 2])


@kernel
def _merge_rows(table: NDArray, groups: NDArray, n_columns: int) -> NDArray:
    """Rename each entry's region to its group, and add up the entries that then repeat."""
    first, following = np.full(len(groups), -1), np.empty(len(table), np.int64)
    for entry in range(len(table)):
        group = groups[table[entry, 0]]
        following[entry], first[group] = first[group], entry
    merged, place, count = np.empty_like(table), np.full(n_columns, -1), 0
    for group in range(len(groups)):
        entry, own_entries = first[group], count
        while entry >= 0:
            column = table[entry, 1]
            if place[column] < own_entries:
                merged[count, 0], merged[count, 1], merged[count, 2] = group, column, 0
                place[column], count = count, count + 1
            merged[place[column], 2] += table[entry, 2]
            entry = following[entry]
    return merged[:count]


@kernel
def _score(table: NDArray, n_rows: int, true_areas: NDArray, n_annotators: int) -> tuple:
    areas, best_of_row = np.zeros(n_rows), np.zeros(n_rows)
    best_overlaps = np.zeros(len(true_areas))
    for entry in range(len(table)):
        areas[table[entry, 0]] += table[entry, 2]
    covered = reverse = disagreeing = information = total = 0.0
    for entry in range(len(table)):
        row, column, shared = table[entry, 0], table[entry, 1], table[entry, 2]
        area, true_area = areas[row] / n_annotators, true_areas[column]
        iou = shared / (area + true_area - shared)
        best_of_row[row] = max(best_of_row[row], iou)
        best_overlaps[column] = max(best_overlaps[column], iou * true_area)
        # Ordered pairs of pixels that one side joins and the other separates.
        disagreeing += shared * (area + true_area - 2 * shared)
        information += shared * np.log2(area / shared * (true_area / shared))
        total += shared
    for column in range(len(true_areas)):
        covered += best_overlaps[column]
    for row in range(n_rows):
        reverse += best_of_row[row] * areas[row]
    pri = 1 - disagreeing / (total * max(total / n_annotators - 1, 1.0))
    return (covered / total, reverse / total, pri, information / total), best_overlaps


class RegionCurves(NamedTuple):
    """One image's scores, with one entry a threshold."""

    thresholds: NDArray
    covering: NDArray
    reverse_covering: NDArray
    pri: NDArray
    vi: NDArray
    covering_best: float
    weight: int  # Pixels times annotators.


class ImageRegionScores(NamedTuple):
    """One image's best scores. PRI and VI are each at their own best threshold."""

    threshold: float
    covering: float
    reverse_covering: float  # Of the prediction by the true regions, at `threshold`.
    pri: float
    vi: float


@dataclass(frozen=True, eq=False)
class RegionScores:
    """The result of the Berkeley region benchmark.

    ODS uses one threshold for all images, and OIS each image's best.

    Attributes
    ----------
    covering_ods, covering_ois : float
        Each true region's best IoU, weighted by area over all annotators and images.
    covering_best : float
        The same, with each true region at its own best threshold.
    pri_ods, pri_ois : float
        The probabilistic Rand index.
    vi_ods, vi_ois : float
        The variation of information in bits; lower is better.
    covering_threshold, pri_threshold, vi_threshold : float
        Where each ODS is reached.
    thresholds, covering, pri, vi : arrays of float
        The curves. For lists of segmentations, the thresholds are their numbers from 1.
    names : tuple of str
        File stems, or positions in the sequence.
    per_image : tuple of ImageRegionScores

    Examples
    --------
    >>> truth = np.array([[1, 1, 2, 2]])
    >>> evaluate_regions([[truth, np.ones_like(truth)]], [truth]).covering.tolist()
    [1.0, 0.5]
    """

    covering_ods: float
    covering_ois: float
    covering_best: float
    pri_ods: float
    pri_ois: float
    vi_ods: float
    vi_ois: float
    covering_threshold: float
    pri_threshold: float = field(repr=False)
    vi_threshold: float = field(repr=False)
    thresholds: NDArray[np.float64] = field(repr=False)
    covering: NDArray[np.float64] = field(repr=False)
    pri: NDArray[np.float64] = field(repr=False)
    vi: NDArray[np.float64] = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    per_image: tuple[ImageRegionScores, ...] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Everything, in types that JSON can hold."""
        return plain_scores(self)

    def write_berkeley_files(self, folder: str | PathLike[str]) -> None:
        """Write the three `eval_cover*.txt` and the two `eval_RI_VOI*.txt` into `folder`."""
        covering = self.covering_threshold, self.covering_ods, self.covering_ois, self.covering_best
        pri = self.pri_threshold, self.pri_ods, self.pri_ois
        tables = {
            "eval_cover.txt": [covering],
            "eval_cover_th.txt": np.c_[self.thresholds, self.covering],
            "eval_cover_img.txt": [(i, *best[:3]) for i, best in enumerate(self.per_image, 1)],
            "eval_RI_VOI.txt": [(*pri, self.vi_threshold, self.vi_ods, self.vi_ois)],
            "eval_RI_VOI_thr.txt": np.c_[self.thresholds, self.pri, self.vi],
        }
        write_tables(folder, tables)


def pool_curves(images: Sequence[RegionCurves], names: Sequence[str]) -> RegionScores:
    """Score a set of images. Covering pools their pixels; PRI and VI are means over images."""
    thresholds = images[0].thresholds
    for name, image in zip(names, images, strict=True):
        check_same_thresholds(names[0], thresholds, name, image.thresholds)
    columns = RegionCurves._make(map(np.array, zip(*images, strict=True)))._asdict()
    pooled = pool_columns(columns)
    return RegionScores(
        **pooled,
        covering_threshold=float(thresholds[pooled["covering"].argmax()]),
        pri_threshold=float(thresholds[pooled["pri"].argmax()]),
        vi_threshold=float(thresholds[pooled["vi"].argmin()]),
        thresholds=thresholds,
        names=tuple(names),
        per_image=tuple(map(_best_scores, images)),
    )


def pool_columns(images: Mapping[str, NDArray]) -> dict[str, Any]:
    """The scores and curves of `RegionScores`, from `RegionCurves` fields stacked by image."""
    weights = images["weight"]
    covering = np.average(images["covering"], axis=0, weights=weights)
    pri, vi = images["pri"].mean(axis=0), images["vi"].mean(axis=0)
    return {
        "covering_ods": float(covering.max()),
        "covering_ois": float(np.average(images["covering"].max(axis=1), weights=weights)),
        "covering_best": float(np.average(images["covering_best"], weights=weights)),
        "pri_ods": float(pri.max()),
        "pri_ois": float(images["pri"].max(axis=1).mean()),
        "vi_ods": float(vi.min()),
        "vi_ois": float(images["vi"].min(axis=1).mean()),
        "covering": covering,
        "pri": pri,
        "vi": vi,
    }


def _best_scores(image: RegionCurves) -> ImageRegionScores:
    best = image.covering.argmax()
    at_best = image.thresholds[best], image.covering[best], image.reverse_covering[best]
    return ImageRegionScores(*map(float, (*at_best, image.pri.max(), image.vi.min())))


def evaluate_regions(
    predictions: Source,
    truths: Source,
    thresholds: Thresholds = 99,
    n_jobs: int | None = -1,
    *,
    ignore: Source | None = None,
    subset: bool = False,
    label_options: LabelOptions | None = None,
) -> RegionScores:
    """Score hierarchies or segmentations by covering, PRI and VI.

    Parameters
    ----------
    predictions : sequence or folder
        For each image an object with a `ucm2`, such as a `RegionHierarchy`; a (2H + 1, 2W + 1)
        array; or a list of segmentations. A folder holds ``ucm2`` or ``segs`` files; if it has a
        subfolder ``ucm2``, that is read instead.
    truths : sequence or folder
        For each image a segmentation, or a list with one an annotator. A folder holds label images
        or ``groundTruth`` files, paired with the predictions by stem.
    thresholds : int or sequence of float
        A count N stands for k / (N + 1), k = 1, ..., N. Segmentations take their place.
    n_jobs : int
        The number of threads; -1 for every core. It does not change the result.
    ignore : sequence or folder, optional
        For each image None, or a mask of pixels to leave out.
    subset : bool, default False
        Let the folder of predictions cover only some of the truth.
    label_options : LabelOptions, optional
        How to read labels that could mean several things.

    Returns
    -------
    RegionScores

    References
    ----------
    Arbeláez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation",
    IEEE TPAMI, 2011.

    Examples
    --------
    >>> truth = np.array([[1, 1, 2, 2]])
    >>> scores = evaluate_regions([[np.array([[1, 1, 1, 1]])]], [truth])
    >>> scores.covering_ods, scores.vi_ods
    (0.5, 1.0)
    """
    values = np.array(resolve_protocol(thresholds=thresholds).thresholds)
    if isinstance(predictions, str | os.PathLike) and Path(predictions, HIERARCHY_FOLDER).is_dir():
        predictions = Path(predictions, HIERARCHY_FOLDER)
    images = line_up(predictions, truths, ignore, "regions", read_regions, subset, label_options)
    total = len(images.names)
    compare = partial(region_curves, thresholds=values)
    work = thread_map(partial(images.apply, compare), range(total), n_jobs)
    return pool_curves(list(track(work, "Comparing regions", total)), images.names)


def region_curves(stored: Any, truth: Any, *, thresholds: NDArray, ignore: Any) -> RegionCurves:
    """Compare one image's hierarchy or segmentations with its annotators' regions."""
    truths = _true_segmentations(clear_ignored(truth, ignore))
    # No borders are derived here, so the mask needs no margin.
    counted = ~covered_pixels(ignore, truths[0].shape)
    if not counted.any():
        raise ValueError("every pixel is ignored")
    if is_segmentation_list(stored):
        thresholds = np.arange(1.0, len(stored) + 1)
        found = [_compare_segmentation(one, truths, counted) for one in stored]
    else:
        found = _compare_hierarchy(getattr(stored, "ucm2", stored), thresholds, truths, counted)
    covering, reverse, pri, vi = np.transpose([one.scores for one in found])
    weight = int(np.count_nonzero(counted)) * len(truths)
    best = np.max([one.best_overlaps for one in found], axis=0).sum() / weight
    return RegionCurves(thresholds, covering, reverse, pri, vi, best, weight)


def _true_segmentations(truth: Any) -> list[NDArray]:
    truths = annotator_arrays(truth)
    if any(one.dtype.kind == "f" and (one != np.rint(one)).any() for one in truths):
        raise ValueError("the truth needs one whole number a region, but holds fractions")
    # Drawn lines would pass for two regions, and score nonsense.
    drawn = all(one.min() == 0 < one.max() and value_kind(one) == "binary" for one in truths)
    if drawn and resolve_target([truths]) == "lines":
        raise ValueError(
            "the truth looks like drawn lines, but region scores need one value a region; "
            "read_segmentations gives that from a groundTruth file"
        )
    return truths


def _compare_segmentation(segmentation: Any, truths: list[NDArray], counted: NDArray) -> Agreement:
    if np.shape(segmentation) != counted.shape:
        raise ValueError(
            f"a segmentation has shape {np.shape(segmentation)} but the truth {counted.shape}"
        )
    values, regions = np.unique(segmentation, return_inverse=True)
    unmerged = np.arange(len(values), dtype=np.int32)
    return next(agreements(regions.reshape(counted.shape), [unmerged], truths, counted))


def _compare_hierarchy(
    ucm2: Any, thresholds: NDArray, truths: list[NDArray], counted: NDArray
) -> list[Agreement]:
    expected = tuple(2 * side + 1 for side in counted.shape)
    if np.shape(ucm2) != expected:
        raise ValueError(
            f"the truth has shape {counted.shape}, so ucm2 must have {expected} and not "
            f"{np.shape(ucm2)}; pass a boundary map through segment_regions, and put a single "
            "segmentation in a list"
        )
    finest, groupings = nested_components(as_soft_map(ucm2), thresholds)
    return list(agreements(finest, groupings, truths, counted))
