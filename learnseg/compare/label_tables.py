"""Tables of classes: each one's IoU, and what it is taken for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learnseg.compare.tables import write_table
from learnseg.metrics.classes import class_iou

CLASS_FILES = ("classes.csv", "confusion.csv")

Table = tuple[list[str], list[list[Any]]]


def iou_table(names: Sequence[str], confusions: Mapping[str, NDArray]) -> Table:
    """A row for each class: its true pixels, and its IoU in each named confusion matrix."""
    pixels = next(iter(confusions.values())).sum(axis=1).tolist()
    ious = np.transpose([class_iou(one) for one in confusions.values()]).tolist()
    rows = [[name, count, *own] for name, count, own in zip(names, pixels, ious, strict=True)]
    return ["Class", "Pixels", *confusions], rows


def confusion_table(names: Sequence[str], confusion: NDArray) -> Table:
    """The share of each true class's pixels that got each class, or any other value."""
    columns = [*names, *["other"] * bool(confusion[:, -1].any())]
    totals = confusion.sum(axis=1, keepdims=True)
    shares = (confusion[:, : len(columns)] / np.where(totals, totals, np.nan)).tolist()
    rows = [[name, *row] for name, row in zip(names, shares, strict=True)]
    return ["True, taken for", *columns], rows


def write_class_tables(
    folder: Path, names: Sequence[str], confusions: Mapping[str, NDArray]
) -> None:
    """Write `CLASS_FILES`: the IoU by class, and every method's confusion matrix in pixels."""
    rows = [
        [method, name, *row]
        for method, confusion in confusions.items()
        for name, row in zip(names, confusion.tolist(), strict=True)
    ]
    tables = iou_table(names, confusions), (["Method", "True class", *names, "other"], rows)
    for file, table in zip(CLASS_FILES, tables, strict=True):
        write_table(folder / Path(file).stem, *table, formats=["csv"])
