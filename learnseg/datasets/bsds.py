"""The Berkeley Segmentation Data Set: BSDS500, and the BSDS300 split of its images."""

from pathlib import Path

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.manifest import Manifest
from learnseg.io import pair_files, read_image, read_labels, read_segmentations


def load_bsds(manifest: Manifest, folder: Path, split: str) -> Dataset:
    pairs = [
        pair
        for part in manifest.members[split]
        for pair in pair_files(folder / "images" / part, folder / "groundTruth" / part)
    ]
    return Dataset(
        name=manifest.name,
        ids=[image.stem for image, _ in pairs],
        images=LazySequence(read_image, [image for image, _ in pairs]),
        labels=LazySequence(read_labels, [truth for _, truth in pairs]),
        target="lines",
        segmentations=LazySequence(read_segmentations, [truths[0] for _, truths in pairs]),
    )
