"""Catching empty labels that would pass for full ones."""

from collections.abc import Sequence
from typing import Any

from learnseg._checks import check_sequence
from learnseg.labels.arrays import annotator_arrays, label_name, naming_errors
from learnseg.labels.values import value_kind


def check_blank_labels(labels: Sequence[Any], names: Sequence[str] | None = None) -> None:
    """Refuse a set in which a label holds only the nonzero background of the others.

    Alone, a label of ones is a full 0/1 mask as much as an empty 1/2 mask.
    """
    constant: dict[float, int] = {}
    backgrounds: set[float] = set()
    for index, label in enumerate(check_sequence(labels, "labels")):
        with naming_errors(index, names):
            arrays = annotator_arrays(label)
        for array in arrays:
            low = float(array.min())
            if low == array.max():
                constant.setdefault(low, index)
            elif low == 0 and not backgrounds:
                return  # The usual case, which need not read the rest of the set.
            elif value_kind(array) == "binary":
                backgrounds.add(low)
        if clashes := (backgrounds & constant.keys()) - {0}:
            value = min(clashes)
            raise ValueError(
                f"{label_name(constant[value], names)} is {value:g} at every labelled pixel, "
                f"which reads as all marked, but {value:g} is the background of other labels; "
                "save the labels with 0 for background"
            )
