"""Six public tasks with 4 to 9 training images each, labelled in full and with strokes."""

from functools import partial
from pathlib import Path

import numpy as np

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.manifest import Manifest, files_named
from learnseg.io import read_image

FEW_LABEL_TASKS = tuple(
    f"few-{name}" for name in ("alloy", "cracks", "membranes", "nuclei", "roads", "scenes")
)
_VOID = 255


def load_few_labels(manifest: Manifest, folder: Path, split: str) -> Dataset:
    """Classes are 0 to K − 1 in every split; `ignore` covers what is void or has no stroke."""
    strokes, drawn_as = split == "strokes", manifest.members.get("instances")
    part = "train" if strokes else split
    ids = manifest.members[part]
    files = files_named(folder / part / ("scribbles" if strokes else "labels"), ids)
    read = partial(_read_classes, strokes=strokes, numbered=drawn_as == "ids")
    return Dataset(
        name=manifest.name,
        ids=ids,
        images=LazySequence(read_image, files_named(folder / part / "images", ids)),
        labels=LazySequence(partial(_known, read), files),
        ignore=LazySequence(partial(_unknown, read), files),
        instances=LazySequence(read_image, files) if drawn_as and not strokes else None,
        class_names=dict(enumerate(manifest.members["classes"])),
        task="classes",
    )


def _read_classes(file: Path, strokes: bool, numbered: bool) -> np.ndarray:
    values = read_image(file)
    if strokes:  # 0 is unlabelled, and k + 1 is class k.
        return np.where(values, values - 1, _VOID).astype(np.uint8)
    return (values > 0).astype(np.uint8) if numbered else values


def _known(read: partial[np.ndarray], file: Path) -> np.ndarray:
    classes = read(file)
    return classes * (classes != _VOID)


def _unknown(read: partial[np.ndarray], file: Path) -> np.ndarray | None:
    void = read(file) == _VOID
    return void if void.any() else None
