"""Standing cows from MSRC v2, with masks as images or as Malisiewicz and Efros's MATLAB files."""

from pathlib import Path

import numpy as np

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.locating import files_named
from learnseg.datasets.manifest import Manifest
from learnseg.datasets.masks import read_mask
from learnseg.io import read_image
from learnseg.io.matlab import read_variables
from learnseg.io.reading import reading

_COW_CLASS = 4


def load_cows(manifest: Manifest, folder: Path, split: str) -> Dataset:
    ids = [f"5_{number}_s" for number in manifest.members[split]]
    if (folder / "masks").is_dir():
        images = folder / "images"
        labels = LazySequence(read_mask, files_named(folder / "masks", ids))
    else:
        images = min(folder.glob("*/Images/5_12_s.*")).parent
        segments = min(folder.glob("**/newsegmentations_mats"), key=lambda path: len(path.parts))
        labels = LazySequence(_read_cow, files_named(segments, [f"{stem}_GT" for stem in ids]))
    return Dataset(
        name=manifest.name,
        ids=ids,
        images=LazySequence(read_image, files_named(images, ids)),
        labels=labels,
        target="outline",
        task="masks",
    )


def _read_cow(file: Path) -> np.ndarray:
    """`newseg` numbers the segments from 1, and `newlabels` gives the class of each."""
    with reading(file):
        variables = read_variables(file)
        cows = np.flatnonzero(variables["newlabels"].ravel() == _COW_CLASS) + 1
        if not cows.size:
            raise ValueError("no segment is a cow")
        return np.ascontiguousarray(np.isin(variables["newseg"], cows))
