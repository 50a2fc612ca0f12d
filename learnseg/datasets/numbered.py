"""Data sets whose splits are ranges of the numbers that end their file names."""

import re
from collections.abc import Sequence
from pathlib import Path

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.io import pair_files, read_image, read_labels


def numbered_dataset(
    name: str, images: Path, labels: Path, numbers: Sequence[int], *, target: str, credit: str
) -> Dataset:
    by_number = {
        int(ending[0]): (image, partners[0])
        for image, partners in pair_files(images, labels)
        if (ending := re.search(r"\d+$", image.stem))
    }
    if missing := [number for number in numbers if number not in by_number]:
        raise FileNotFoundError(f"{images} lacks image number {missing[0]} of {name}")
    image_files, label_files = zip(*(by_number[number] for number in numbers), strict=True)
    return Dataset(
        name=name,
        ids=[file.stem for file in image_files],
        images=LazySequence(read_image, image_files),
        labels=LazySequence(read_labels, label_files),
        target=target,
        credit=credit,
    )
