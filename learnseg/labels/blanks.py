"""Catching sets in which one value is both a mark and the background."""

from collections.abc import Sequence
from typing import Any

from learnseg._checks import check_sequence
from learnseg.labels.arrays import annotator_arrays, label_name, naming_errors
from learnseg.labels.values import value_kind


def check_blank_labels(labels: Sequence[Any], names: Sequence[str] | None = None) -> None:
    """Refuse a set in which a label marks the nonzero background of another.

    Alone, a label of ones is a full 0/1 mask as much as an empty 1/2 mask. A set that mixes 0/1 and
    1/2 could as well hold three classes.
    """
    # The first label in which each value has each part.
    constant: dict[float, int] = {}
    marked: dict[float, int] = {}
    backgrounds: dict[float, int] = {}
    for index, label in enumerate(check_sequence(labels, "labels")):
        with naming_errors(index, names):
            arrays = annotator_arrays(label)
        for array in arrays:
            low, high = float(array.min()), float(array.max())
            if low == high:
                constant.setdefault(low, index)
            elif (high not in marked or low != 0) and value_kind(array) == "binary":
                marked.setdefault(high, index)
                backgrounds.setdefault(low, index)
        if clashes := (backgrounds.keys() & {*constant, *marked}) - {0}:
            value = min(clashes)
            cause = f"{label_name({**marked, **constant}[value], names)} "
            if value in constant:
                cause += f"is {value:g} at every labelled pixel, which reads as all marked"
            else:
                cause += f"marks with {value:g}"
            raise ValueError(
                f"{cause}, but {value:g} is the background of "
                f"{label_name(backgrounds[value], names)}; save the labels with 0 for background"
            )
