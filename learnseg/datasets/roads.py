"""Roads in aerial images, from the EPFL machine learning course."""

from pathlib import Path

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.locating import files_named
from learnseg.datasets.manifest import Manifest
from learnseg.io import read_image, read_labels


def load_roads(manifest: Manifest, folder: Path, split: str) -> Dataset:
    ids = [f"satImage_{number:03}" for number in manifest.numbers(split)]
    return Dataset(
        name=manifest.name,
        ids=ids,
        images=LazySequence(read_image, files_named(folder / "images", ids)),
        labels=LazySequence(read_labels, files_named(folder / "groundtruth", ids)),
        target="areas",
    )
