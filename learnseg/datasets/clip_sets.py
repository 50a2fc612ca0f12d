"""Public sets for occlusion boundaries: excerpts of DAVIS 2016, and Middlebury's 2006 scenes."""

from pathlib import Path

import cv2
import numpy as np

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.manifest import Manifest, files_named
from learnseg.datasets.object_sets import read_mask
from learnseg.features.thinning import thin
from learnseg.io import read_image
from learnseg.io.clips import Clip


def load_davis(manifest: Manifest, folder: Path, split: str) -> Dataset:
    rows = [manifest.members[split]] if split in manifest.members else manifest.rows(split)
    ids, clips, images, masks, clip_masks = [], [], [], [], []
    for row in rows:
        first, reference, last = (int(row[key]) for key in ("first", "reference", "last"))
        stems = [f"{number:05}" for number in range(first, last + 1)]
        frames = files_named(folder / "JPEGImages/480p" / row["clip"], stems)
        ids.append(f"{row['clip']}_{reference:05}")
        clips.append(Clip(LazySequence(read_image, frames), reference - first))
        images.append(frames[reference - first])
        annotations = files_named(folder / "Annotations/480p" / row["clip"], stems)
        masks.append(annotations[reference - first])
        clip_masks.append(LazySequence(read_mask, annotations))
    return Dataset(
        name=manifest.name,
        ids=ids,
        images=LazySequence(read_image, images),
        labels=LazySequence(_mask_outline, masks),
        target="lines",
        clips=clips,
        masks=LazySequence(read_mask, masks),
        clip_masks=clip_masks,
    )


def _mask_outline(file: Path) -> np.ndarray:
    mask = read_mask(file)
    # OpenCV does not erode from outside the image, whose edge is no occlusion.
    inner = cv2.erode(mask.astype(np.uint8), np.ones((3, 3), np.uint8))
    return thin(mask & (inner == 0))


_VIEWS = 7
_REFERENCES = (1, 5)
_LEAST_JUMP = 6
# Third-size scenes are at most 465 pixels wide, and half-size ones at least 620.
_WIDEST = 500


def load_middlebury(manifest: Manifest, folder: Path, split: str) -> Dataset:
    ids, clips, images, disparities = [], [], [], []
    for scene in manifest.members[split]:
        views = files_named(folder / scene, [f"view{number}" for number in range(_VIEWS)])
        for reference in _REFERENCES:
            ids.append(f"{scene}_{reference}")
            clips.append(Clip(LazySequence(read_image, views), reference))
            images.append(views[reference])
            disparities += files_named(folder / scene, [f"disp{reference}"])
    return Dataset(
        name=manifest.name,
        ids=ids,
        images=LazySequence(read_image, images),
        labels=LazySequence(_disparity_jumps, disparities),
        target="lines",
        clips=clips,
        disparities=LazySequence(_read_filled, disparities),
    )


def _read_disparity(file: Path) -> np.ndarray:
    disparity = read_image(file)
    if disparity.ndim != 2 or disparity.dtype != np.uint8 or not disparity.any():
        raise ValueError(f"{file} is not an 8-bit grey map with known disparities")
    if disparity.shape[1] > _WIDEST:
        raise ValueError(f"{file} is too wide: the protocol needs the third-size scenes")
    # Signed, as differences are what it is used for.
    return disparity.astype(np.int16)


def _read_filled(file: Path) -> np.ndarray:
    return _filled(_read_disparity(file))


def _disparity_jumps(file: Path) -> np.ndarray:
    disparity = _read_disparity(file)
    filled = _filled(disparity)
    farthest_neighbour = cv2.erode(filled, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    return thin((disparity > 0) & (filled - farthest_neighbour >= _LEAST_JUMP))


def _filled(disparity: np.ndarray) -> np.ndarray:
    """A hole is mostly background that one camera cannot see, so it takes the farther side."""
    left, right = _carried(disparity), _carried(disparity[:, ::-1])[:, ::-1]
    filled = np.where((left > 0) & (right > 0), np.minimum(left, right), np.maximum(left, right))
    known_rows = np.flatnonzero(disparity.any(axis=1))
    nearest = np.abs(np.arange(len(disparity))[:, None] - known_rows).argmin(axis=1)
    return filled[known_rows[nearest]]


def _carried(disparity: np.ndarray) -> np.ndarray:
    """The last known value up to each pixel of its row, or 0."""
    columns = np.where(disparity > 0, np.arange(disparity.shape[1]), 0)
    return np.take_along_axis(disparity, np.maximum.accumulate(columns, axis=1), axis=1)
