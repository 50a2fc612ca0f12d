"""Covering, Rand index and variation of information, from a sparse table of overlaps."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from learnseg._jit import kernel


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
    """Entries of (region, true region, pixels), which may repeat, and the true regions' areas.

    The regions of all annotators are numbered in one series.
    """
    regions, entries, n_columns = regions[counted], [], 0
    changes = regions[1:] != regions[:-1]
    for annotator in truths:
        truth = annotator[counted]
        runs = np.flatnonzero(np.r_[True, changes | (truth[1:] != truth[:-1])])
        values, columns = np.unique(truth[runs], return_inverse=True)
        entries.append(np.c_[regions[runs], columns + n_columns, np.diff(runs, append=len(truth))])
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
