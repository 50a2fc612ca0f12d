"""The Berkeley Segmentation Data Set: BSDS500, and the BSDS300 split of its images."""

from functools import partial
from pathlib import Path

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset, Source
from learnseg.io import pair_files, read_image, read_labels, read_segmentations

_ADDRESS = "https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/BSR/BSR_bsds500.tgz"
_CREDIT = "Berkeley Segmentation Data Set, by Arbeláez, Maire, Fowlkes and Malik; for research use"


def _load(name: str, parts: dict[str, list[str]], folder: Path, split: str) -> Dataset:
    pairs = [
        pair
        for part in parts[split]
        for pair in pair_files(folder / "images" / part, folder / "groundTruth" / part)
    ]
    return Dataset(
        name=name,
        ids=[image.stem for image, _ in pairs],
        images=LazySequence(read_image, [image for image, _ in pairs]),
        labels=LazySequence(read_labels, [truth for _, truth in pairs]),
        target="lines",
        credit=_CREDIT,
        segmentations=LazySequence(read_segmentations, [truths[0] for _, truths in pairs]),
    )


def _source(name: str, **parts: list[str]) -> Source:
    landmarks = ("images/train", "groundTruth/train", "groundTruth/val")
    return Source(tuple(parts), landmarks, _ADDRESS, partial(_load, name, parts))


BSDS500 = _source("bsds500", train=["train"], val=["val"], trainval=["train", "val"], test=["test"])
BSDS300 = _source("bsds300", train=["train"], test=["val"])
