"""Public sets of objects: ECSSD, Penn-Fudan, Graz-02 cars, Weizmann horses and MSRC cows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset, Window, numbered_objects
from learnseg.datasets.manifest import Manifest, files_named
from learnseg.io import read_image, read_labels
from learnseg.io.files import reading
from learnseg.io.legend import VOID
from learnseg.io.matlab import read_variables
from learnseg.labels import marked_pixels


def read_mask(file: Path) -> np.ndarray:
    """Return what a file marks, cutting JPEG noise and soft edges at half the range."""
    return marked_pixels(read_labels(file))


def read_instance(instance: tuple[Path, int]) -> np.ndarray:
    """Return the pixels of a file that have a given id."""
    file, number = instance
    mask = np.asarray(read_labels(file)) == number
    if not mask.any():
        raise ValueError(
            f"{file} has no pixel of value {number}; it is not the data set's own mask"
        )
    return mask


def read_photograph(instances: list[tuple[Path, int]]) -> np.ndarray:
    """Number these objects of a photograph. All else that its mask files mark is void."""
    first = instances[0][0]
    # Graz-02 has a file for each car, and Penn-Fudan one for all.
    files = first.parent.glob(first.name.partition(".")[0] + ".mask.*")
    ids = np.where(
        np.any([np.asarray(read_labels(f)) > 0 for f in {first, *files}], axis=0), VOID, 0
    )
    for number, instance in enumerate(instances, 1):
        ids[read_instance(instance)] = number
    return numbered_objects(ids)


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


# In a car's mask. Its hidden parts are 2.
_VISIBLE = 1


def load_pedestrians(manifest: Manifest, folder: Path, split: str, loose: bool = False) -> Dataset:
    rows = manifest.rows(split)
    images = files_named(folder / "PNGImages", [row["image"] for row in rows])
    masks = files_named(folder / "PedMasks", [f"{row['image']}_mask" for row in rows])
    instances = [(mask, int(row["instance"])) for mask, row in zip(masks, rows, strict=True)]
    return _numbered(manifest.name, rows, images, instances, loose)


def load_cars(manifest: Manifest, folder: Path, split: str, loose: bool = False) -> Dataset:
    rows = manifest.rows(split)
    images = files_named(folder, [f"{row['image']}.image" for row in rows])
    masks = files_named(folder, [f"{row['image']}.mask.{row['instance']}" for row in rows])
    return _numbered(manifest.name, rows, images, [(mask, _VISIBLE) for mask in masks], loose)


def load_ecssd(manifest: Manifest, folder: Path, split: str, loose: bool = False) -> Dataset:
    rows = manifest.rows(split)
    ids = [row["image"] for row in rows]
    masks = folder / ("masks" if (folder / "masks").is_dir() else "ground_truth_mask")
    labels = LazySequence(read_mask, files_named(masks, ids))
    return _objects(manifest.name, rows, files_named(folder / "images", ids), labels, loose)


def _numbered(
    name: str,
    rows: list[dict[str, str]],
    images: list[Path],
    instances: list[tuple[Path, int]],
    loose: bool,
) -> Dataset:
    """A set in which a photograph may hold several objects."""
    together: dict[Path, list[tuple[Path, int]]] = {}
    for image, instance in zip(images, instances, strict=True):
        together.setdefault(image, []).append(instance)
    data = _objects(name, rows, images, LazySequence(read_instance, instances), loose)
    return replace(data, instances=LazySequence(read_photograph, [together[i] for i in images]))


def _objects(
    name: str, rows: list[dict[str, str]], images: list[Path], labels: Sequence[Any], loose: bool
) -> Dataset:
    return Dataset(
        name=name,
        ids=["_".join(row[key] for key in ("image", "instance") if key in row) for row in rows],
        images=LazySequence(read_image, images),
        labels=labels,
        target="outline",
        task="masks",
        windows=[_window(row, "loose_" if loose else "") for row in rows],
        window_kind="loose" if loose else "tight",
    )


def _window(row: dict[str, str], prefix: str) -> Window:
    x0, y0, x1, y1 = (int(row[prefix + side]) for side in ("x0", "y0", "x1", "y1"))
    return x0, y0, x1, y1
