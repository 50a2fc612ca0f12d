"""One 2-D array an annotator, from whatever a caller passes as a label."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image

from learnseg._checks import check_image
from learnseg.io.decoding import Raster, decode_picture, is_grey
from learnseg.io.legend import legend_of, with_legend, with_void
from learnseg.io.paint import label_values


def label_array(label: Any) -> np.ndarray:
    """Return one annotator's label as (H, W). Colours are treated as they are in files."""
    if isinstance(label, str | os.PathLike):
        raise TypeError(f"expected a label but got the path {str(label)!r}; use read_labels first")
    if isinstance(label, Image.Image):
        return label_values(decode_picture(label))
    array = with_legend(label) if isinstance(label, np.ma.MaskedArray) else np.asanyarray(label)
    if array.ndim != 2 and not _is_picture(array):
        raise ValueError(
            f"a label must have shape (H, W), not {array.shape}; "
            "several annotators are a list of labels, never an array axis"
        )
    if array.dtype.kind == "f":
        array = with_void(array, ~np.isfinite(array))
    checked = check_image(np.asarray(array))
    if array.ndim == 2 and array.dtype.isnative:
        return array
    if checked.shape[2] > 1 and checked.dtype.itemsize > 2 and 1 < checked.max() <= 255:
        checked = checked.astype(np.uint8)  # Colours in int64 or float.
    values = label_values(
        Raster(checked[..., :3], checked[..., 3] if checked.shape[2] == 4 else None)
    )
    return legend_of(array).options.attach(values)


def _is_picture(array: np.ndarray) -> bool:
    """Whether the last axis is colour. Differing channels of 0 and 1 are stacked masks."""
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4):
        return False
    return is_grey(array[..., :3]) or not ((array == 0) | (array == 1)).all()


def annotator_arrays(label: Any) -> list[np.ndarray]:
    """Return a label, or a list of several annotators' labels, as a list of equal-sized arrays."""
    is_list = isinstance(label, Sequence) and not isinstance(label, str)
    if is_list and len(label) == 0:
        raise ValueError("the list of annotators is empty")
    several = is_list and np.ndim(label[0]) != 1
    arrays = [label_array(one) for one in (label if several else [label])]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(f"the annotators' labels differ in size: {sorted(shapes)}")
    return arrays


def label_name(index: int, names: Sequence[str] | None) -> str:
    """What a message calls one label of a set."""
    return f"the label of {names[index]}" if names else f"labels[{index}]"


@contextmanager
def naming_errors(index: int, names: Sequence[str] | None, in_set: bool = True) -> Iterator[None]:
    """Say which label of a set a ValueError concerns."""
    try:
        yield
    except ValueError as error:
        if not in_set:
            raise
        raise ValueError(f"{label_name(index, names)}: {error}") from error
