"""Public sets for boundary detectors, and the published curves on BSDS500."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.manifest import Manifest, files_named, read_manifest, require_folder
from learnseg.io import list_files, pair_files, read_image, read_labels, read_segmentations
from learnseg.io.curves import CURVE_ENDING, read_curve
from learnseg.io.files import PathLike, reading


def load_roads(manifest: Manifest, folder: Path, split: str) -> Dataset:
    ids = [f"satImage_{number:03}" for number in manifest.numbers(split)]
    return Dataset(
        name=manifest.name,
        ids=ids,
        images=LazySequence(read_image, files_named(folder / "images", ids)),
        labels=LazySequence(read_labels, files_named(folder / "groundtruth", ids)),
        target="areas",
    )


PUBLISHED: Manifest = read_manifest("bsds500-published")


def load_published_curves(root: PathLike | None = None) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Read the published curves of eight methods on BSDS500's test split.

    Parameters
    ----------
    root : path, optional
        As in `load_dataset`.

    Returns
    -------
    dict
        Each method's (recall, precision), from the lowest threshold up.

    Raises
    ------
    FileNotFoundError
        With the address to download the curves from and the folder to put them in.

    Examples
    --------
    >>> recall, precision = load_published_curves()["HED"]  # doctest: +SKIP
    """
    folder = require_folder(PUBLISHED, root)
    methods = PUBLISHED.members["methods"]
    return {name: read_curve(folder / f"{name}{CURVE_ENDING}") for name in methods}


def load_bsds(manifest: Manifest, folder: Path, split: str) -> Dataset:
    pairs = [
        pair
        for part in manifest.members[split]
        for pair in pair_files(folder / "images" / part, folder / "groundTruth" / part)
    ]
    regions = LazySequence(read_segmentations, [truths[0] for _, truths in pairs])
    return replace(_of_lines(manifest, pairs), segmentations=regions)


def load_paired_folders(manifest: Manifest, folder: Path, split: str) -> Dataset:
    """BIPED and UDED: a folder of images, and one of labels."""
    images, labels = manifest.members[split]
    return _of_lines(manifest, pair_files(folder / images, folder / labels))


def load_brind(manifest: Manifest, folder: Path, split: str) -> Dataset:
    with reading(folder / f"{split}_pair.lst") as file:
        pairs = [
            (folder / image, [folder / label]) for image, label in json.loads(file.read_bytes())
        ]
    return _of_lines(manifest, sorted(pairs))


def load_multicue(manifest: Manifest, folder: Path, split: str) -> Dataset:
    """One frame of each clip is labelled, as FRAME.1.png, FRAME.2.png and so on."""
    labels: dict[str, list[Path]] = {}
    for file in list_files(folder / "ground-truth" / "images" / manifest.members["labels"]):
        labels.setdefault(file.name.partition(".")[0], []).append(file)
    held_out = read_manifest("multicue").members[split.replace("train", "test")]
    ids = [name for name in labels if (name in held_out) == split.startswith("test")]
    images = files_named(folder / "images", ids)
    return _of_lines(
        manifest, [(image, labels[name]) for image, name in zip(images, ids, strict=True)]
    )


def _of_lines(manifest: Manifest, pairs: list[tuple[Path, list[Path]]]) -> Dataset:
    return Dataset(
        name=manifest.name,
        ids=[image.stem for image, _ in pairs],
        images=LazySequence(read_image, [image for image, _ in pairs]),
        labels=LazySequence(read_labels, [truth for _, truth in pairs]),
        target="lines",
    )
