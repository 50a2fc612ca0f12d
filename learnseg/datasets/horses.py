"""The Weizmann horses: masks to find, whose outlines also train boundary detectors."""

from pathlib import Path

import numpy as np
from PIL import Image

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.locating import files_named
from learnseg.datasets.manifest import Manifest
from learnseg.datasets.masks import read_mask
from learnseg.io import read_image


def load_horses(manifest: Manifest, folder: Path, split: str) -> Dataset:
    ids = [f"horse{number:03}" for number in manifest.numbers(split)]
    images, masks = files_named(folder / "rgb", ids), files_named(folder / "figure_ground", ids)
    return Dataset(
        name=manifest.name,
        ids=ids,
        images=LazySequence(_read_at_mask_size, list(zip(images, masks, strict=True))),
        labels=LazySequence(read_mask, masks),
        target="outline",
        task="masks",
    )


def _read_at_mask_size(files: tuple[Path, Path]) -> np.ndarray:
    photograph, mask = map(read_image, files)
    return np.array(Image.fromarray(photograph).resize(mask.shape[1::-1], Image.Resampling.LANCZOS))
