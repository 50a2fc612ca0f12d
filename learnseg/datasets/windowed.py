"""Objects in detection windows: Penn-Fudan's pedestrians and Graz-02's cars."""

from pathlib import Path

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset, Window
from learnseg.datasets.locating import files_named
from learnseg.datasets.manifest import Manifest
from learnseg.datasets.masks import read_instance
from learnseg.io import read_image

# In a car's mask. Its hidden parts are 2.
_VISIBLE = 1


def load_pedestrians(manifest: Manifest, folder: Path, split: str, loose: bool = False) -> Dataset:
    rows = manifest.rows(split)
    images = files_named(folder / "PNGImages", [row["image"] for row in rows])
    masks = files_named(folder / "PedMasks", [f"{row['image']}_mask" for row in rows])
    instances = [(mask, int(row["instance"])) for mask, row in zip(masks, rows, strict=True)]
    return _objects(manifest.name, rows, images, instances, loose)


def load_cars(manifest: Manifest, folder: Path, split: str, loose: bool = False) -> Dataset:
    rows = manifest.rows(split)
    images = files_named(folder, [f"{row['image']}.image" for row in rows])
    masks = files_named(folder, [f"{row['image']}.mask.{row['instance']}" for row in rows])
    return _objects(manifest.name, rows, images, [(mask, _VISIBLE) for mask in masks], loose)


def _objects(
    name: str,
    rows: list[dict[str, str]],
    images: list[Path],
    instances: list[tuple[Path, int]],
    loose: bool,
) -> Dataset:
    return Dataset(
        name=name,
        ids=[f"{row['image']}_{row['instance']}" for row in rows],
        images=LazySequence(read_image, images),
        labels=LazySequence(read_instance, instances),
        target="outline",
        task="masks",
        windows=[_window(row, "loose_" if loose else "") for row in rows],
    )


def _window(row: dict[str, str], prefix: str) -> Window:
    x0, y0, x1, y1 = (int(row[prefix + side]) for side in ("x0", "y0", "x1", "y1"))
    return x0, y0, x1, y1
