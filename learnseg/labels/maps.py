"""The maps to train and score on, given a label and its target."""

from typing import Any

import cv2
import numpy as np

from learnseg.labels.arrays import annotator_arrays
from learnseg.labels.borders import object_outlines, region_borders
from learnseg.labels.ignoring import covered_pixels
from learnseg.labels.scribbles import scribble_votes
from learnseg.labels.strokes import line_pixels, thin_if_thick
from learnseg.labels.targets import check_target
from learnseg.labels.values import marks, value_kind


def annotator_maps(label: Any, target: str) -> list[np.ndarray]:
    """Return the pixels that each annotator wants found.

    Parameters
    ----------
    label : array of shape (H, W), or a list with one an annotator
    target : str
        As `resolve_target` returns it.

    Returns
    -------
    list of bool ndarray of shape (H, W)
        Lines are thinned if they are thick, and otherwise exactly as stored. Several annotators'
        scribbles are merged into one map by vote.
    """
    arrays = annotator_arrays(label)
    if check_target(target) == "scribbles":
        return [scribble_votes(arrays) > 0]
    return [_wanted_pixels(array, target) for array in arrays]


def soft_labels(label: Any, target: str) -> list[np.ndarray]:
    """Return `annotator_maps` as float32, keeping the strength of soft lines.

    Parameters
    ----------
    label : array of shape (H, W), or a list with one an annotator
        A mean of several annotators' lines, saved as one grey image, keeps its values.
    target : str

    Returns
    -------
    list of float32 ndarray of shape (H, W), in [0, 1]
    """
    if target != "lines":
        return [mask.astype(np.float32) for mask in annotator_maps(label, target)]
    lines = (line_pixels(array, value_kind(array)) for array in annotator_arrays(label))
    return [thin_if_thick(mask).astype(np.float32) if ink is None else ink for mask, ink in lines]


def ignored_pixels(label: Any, target: str, ignore: Any = None) -> np.ndarray | None:
    """Return the pixels to leave out of training and scoring.

    Parameters
    ----------
    label : array of shape (H, W), or a list with one an annotator
    target : str
        The unlabelled pixels of "scribbles" are left out.
    ignore : array of shape (H, W), a list of them, or None
        Its marked pixels are left out, and for "outline" and "regions" their neighbours too.

    Returns
    -------
    bool ndarray of shape (H, W), or None
        None if there is no mask and the labels are not scribbles.
    """
    if check_target(target) != "scribbles" and ignore is None:
        return None
    arrays = annotator_arrays(label)
    covered = covered_pixels(ignore, arrays[0].shape)
    if target == "scribbles":
        return covered | (scribble_votes(arrays) == 0)
    if target in ("outline", "regions"):
        # An object that was drawn only as far as the mask seems to end there.
        return cv2.dilate(covered.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    return covered


def _wanted_pixels(label: np.ndarray, target: str) -> np.ndarray:
    kind = value_kind(label)
    if target == "lines":
        return thin_if_thick(line_pixels(label, kind)[0])
    if target == "areas":
        return marks(label, kind)
    if target == "outline":
        return object_outlines(label if kind == "classes" else marks(label, kind))
    if kind == "soft":
        raise ValueError(
            "a segmentation needs one exact value a region, but this one is blurred or "
            'JPEG-damaged; save it as PNG, or use the target "outline" for a mask'
        )
    return region_borders(label)
