"""Roads in aerial images, from the EPFL machine learning course."""

from pathlib import Path

from learnseg.datasets.dataset import Dataset, Source
from learnseg.datasets.numbered import numbered_dataset

_SPLITS = {"train": range(1, 41), "test": range(41, 61)}


def _load(folder: Path, split: str) -> Dataset:
    return numbered_dataset(
        "roads",
        folder / "images",
        folder / "groundtruth",
        _SPLITS[split],
        target="areas",
        credit="EPFL road segmentation course set; no licence is stated",
    )


ROADS = Source(
    tuple(_SPLITS),
    ("images", "groundtruth/satImage_001.png"),
    "https://www.aicrowd.com/challenges/epfl-ml-road-segmentation",
    _load,
)
