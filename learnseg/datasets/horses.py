"""The Weizmann horses, with their masks as outlines to find."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset, Source
from learnseg.datasets.numbered import numbered_dataset

_SPLITS = {
    # The five left out are photographs that the test split also has; 318 is black.
    "train": sorted(set(range(1, 201)) - {71, 75, 175, 180, 193}),
    "test": sorted(set(range(201, 329)) - {318}),
}


def _load(folder: Path, split: str) -> Dataset:
    stored = numbered_dataset(
        "horses",
        folder / "rgb",
        folder / "figure_ground",
        _SPLITS[split],
        target="outline",
        credit="Weizmann Horse Database, by Eran Borenstein",
    )
    images = LazySequence(partial(_at_mask_size, stored), range(len(stored)))
    return replace(stored, images=images)


def _at_mask_size(stored: Dataset, index: int) -> np.ndarray:
    height, width = stored.labels[index].shape
    photograph = Image.fromarray(stored.images[index])
    return np.array(photograph.resize((width, height), Image.Resampling.LANCZOS))


HORSES = Source(
    tuple(_SPLITS),
    ("rgb", "figure_ground"),
    "https://www.msri.org/people/members/eranb/weizmann_horse_db.tar.gz",
    _load,
)
