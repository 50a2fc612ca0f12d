"""Excerpts of DAVIS 2016, with the main object's outline as the true occlusion boundary."""

from pathlib import Path

import cv2
import numpy as np

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.locating import files_named
from learnseg.datasets.manifest import Manifest
from learnseg.datasets.masks import read_mask
from learnseg.features.thinning import thin
from learnseg.io import read_image
from learnseg.io.clips import Clip


def load_davis(manifest: Manifest, folder: Path, split: str) -> Dataset:
    rows = [manifest.members[split]] if split in manifest.members else manifest.rows(split)
    ids, clips, images, masks = [], [], [], []
    for row in rows:
        first, reference, last = (int(row[key]) for key in ("first", "reference", "last"))
        stems = [f"{number:05}" for number in range(first, last + 1)]
        frames = files_named(folder / "JPEGImages/480p" / row["clip"], stems)
        ids.append(f"{row['clip']}_{reference:05}")
        clips.append(Clip(LazySequence(read_image, frames), reference - first))
        images.append(frames[reference - first])
        masks += files_named(folder / "Annotations/480p" / row["clip"], [f"{reference:05}"])
    return Dataset(
        name=manifest.name,
        ids=ids,
        images=LazySequence(read_image, images),
        labels=LazySequence(_read_boundary, masks),
        target="lines",
        clips=clips,
        masks=LazySequence(read_mask, masks),
    )


def _read_boundary(file: Path) -> np.ndarray:
    mask = read_mask(file)
    # OpenCV does not erode from outside the image, whose edge is no occlusion.
    inner = cv2.erode(mask.astype(np.uint8), np.ones((3, 3), np.uint8))
    return thin(mask & (inner == 0))
