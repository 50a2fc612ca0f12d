"""Numbered objects, from instance ids, from a mask, or from the membranes drawn around cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from learnseg.labels.arrays import label_array, naming_errors
from learnseg.labels.targets import is_on_white
from learnseg.labels.values import marks, value_kind

OBJECT_TARGETS = {
    "objects": "objects, one for each id or each piece of a mask, on a background of 0",
    "membranes": "membranes, and each area that they enclose as a cell",
}
_WITH_CORNERS = np.ones((3, 3), bool)


def resolve_object_target(
    labels: Sequence[Any], target: str = "auto", names: Sequence[str] | None = None
) -> str:
    """Return a key of `OBJECT_TARGETS` for a whole set of labels.

    Under "auto", labels of two values are membranes if the marks cut the rest into more pieces
    than they have themselves, and enclose more than their own area.
    """
    if target not in ("auto", *OBJECT_TARGETS):
        raise ValueError(f"the target of instances is objects or membranes, not {target!r}")
    if target != "auto":
        return target
    surplus = np.zeros(2)
    for index, label in enumerate(labels):
        with naming_errors(index, names):
            array = one_map(label)
        if (kind := value_kind(array)) == "classes":
            return "objects"
        drawn = marks(array, kind)
        areas = np.sort(np.bincount(ndimage.label(~drawn)[0].ravel())[1:])[:-1]
        surplus += len(areas) + 1 - ndimage.label(drawn)[1], areas.sum() - np.count_nonzero(drawn)
    return "membranes" if (surplus > 0).all() else "objects"


def number_objects(label: Any, target: str = "objects") -> np.ndarray:
    """Return a label's objects as `(H, W)` ids. The background or the membranes are 0."""
    array = one_map(label)
    kind = value_kind(array)
    if target == "membranes":
        if kind == "classes":
            raise ValueError('membranes have one value, but this has several; use "objects"')
        drawn = marks(array, kind)
        # A membrane one pixel wide closes a cell at its corners too.
        return ndimage.label(drawn if is_on_white(drawn) else ~drawn)[0]
    if kind == "binary":
        return ndimage.label(marks(array, kind), _WITH_CORNERS)[0]
    if array.min() < 0 or (array.dtype.kind == "f" and (array != np.rint(array)).any()):
        raise ValueError("objects are numbered with whole numbers from 1, and the background is 0")
    return array


def one_map(label: Any) -> np.ndarray:
    """Return a label as `(H, W)`. A list with one mask an object becomes ids."""
    if not isinstance(label, list | tuple) or np.ndim(label[0]) == 1:
        return label_array(label)
    masks = [label_array(one) for one in label]
    if len(masks) == 1:
        return masks[0]
    ids = np.zeros(masks[0].shape, np.int32)
    for number, mask in enumerate(masks, 1):
        ids[marks(mask, value_kind(mask))] = number
    return ids
