"""Opening a public data set by its name, or a user's own by its path."""

import logging
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from learnseg.datasets.boundary_sets import (
    PUBLISHED,
    load_brind,
    load_bsds,
    load_multicue,
    load_paired_folders,
    load_roads,
)
from learnseg.datasets.clip_sets import load_davis, load_middlebury
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.few_labels import FEW_LABEL_TASKS, load_few_labels
from learnseg.datasets.folders import is_own_dataset, load_own_dataset
from learnseg.datasets.manifest import Manifest, read_manifest, require_folder
from learnseg.datasets.object_sets import (
    load_cars,
    load_cows,
    load_ecssd,
    load_horses,
    load_pedestrians,
)
from learnseg.io.files import PathLike
from learnseg.io.legend import LabelOptions
from learnseg.metrics.protocols import resolve_protocol

logger = logging.getLogger("learnseg")

_WINDOWED = {"pedestrians": load_pedestrians, "cars": load_cars, "ecssd": load_ecssd}
_LOADERS: dict[str, Callable[[Manifest, Path, str], Dataset]] = {
    "bsds500": load_bsds,
    "bsds300": load_bsds,
    "nyud": load_bsds,
    "biped": load_paired_folders,
    "multicue": load_multicue,
    "multicue-edges": load_multicue,
    "brind": load_brind,
    "uded": load_paired_folders,
    "horses": load_horses,
    "roads": load_roads,
    **_WINDOWED,
    "cows": load_cows,
    "davis": load_davis,
    "middlebury": load_middlebury,
    **dict.fromkeys(FEW_LABEL_TASKS, load_few_labels),
}
DATASETS = {name: read_manifest(name) for name in _LOADERS}
MANIFESTS = {**DATASETS, PUBLISHED.name: PUBLISHED}
_BY_ANY_NAME = {one.folder: one for one in MANIFESTS.values() if not one.part_of} | MANIFESTS


def load_dataset(
    name: PathLike,
    split: str | None = None,
    root: PathLike | None = None,
    *,
    windows: str = "tight",
    label_options: LabelOptions | None = None,
) -> Dataset:
    """Open a public data set that has been unpacked on this machine, or a folder of your own.

    Parameters
    ----------
    name : str or path
        A key of `DATASETS`: "bsds500", "bsds300", "nyud", "biped", "multicue", "multicue-edges",
        "brind", "uded", "horses", "roads", "pedestrians", "cars", "ecssd",
        "cows", "davis", "middlebury", or a few-label task such as "few-nuclei". Or a folder with
        ``images/``, ``labels/`` and perhaps ``ignore/``, which may be under ``train/``, ``val/``
        and ``test/``.
    split : str
        "train" or "test"; to tune, "fit" and "val". A folder that is not divided needs none: it
        is returned whole, and its `split` is None.
    root : path, optional
        A folder with the public set at any depth below it. The default is ``$LEARNSEG_DATA``, or
        else ``~/learnseg-data``.
    windows : {"tight", "loose"}
        For a set with windows: each object's own box, or one that errs as a detector's would.
    label_options : LabelOptions, optional
        How to read labels that could mean several things.

    Returns
    -------
    Dataset

    Raises
    ------
    FileNotFoundError
        With the address to download the set from and the folder to put it in.

    Examples
    --------
    >>> test = load_dataset("bsds500", "test")  # doctest: +SKIP
    >>> len(test.images), test.target  # doctest: +SKIP
    (200, 'lines')
    """
    manifest = _public_set(name, root)
    if windows not in ("tight", "loose"):
        raise ValueError(f"windows must be tight or loose, not {windows!r}")
    if windows == "loose" and (manifest is None or manifest.name not in _WINDOWED):
        raise ValueError(f"{name} has no windows; only {', '.join(_WINDOWED)} have")
    if manifest is None:
        return load_own_dataset(Path(name).expanduser(), split, label_options)
    if split is None or split not in manifest.sizes:
        problem = "needs a split" if split is None else f"has no split {split!r}"
        raise ValueError(f"{name} {problem}; choose from {', '.join(manifest.sizes)}")
    folder = require_folder(manifest, root)
    data = open_split(manifest, folder, split, loose=windows == "loose")
    if len(data) != manifest.sizes[split]:
        logger.warning("%s, so scores are not comparable", describe_miscount(data, folder))
    return replace(data, labels=label_options.apply(data.labels)) if label_options else data


def find_manifest(name: str) -> Manifest:
    """Look a public set up by its name or its folder's."""
    if name.lower() not in _BY_ANY_NAME:
        raise ValueError(f"unknown data set {name!r}; choose from {', '.join(MANIFESTS)}")
    return _BY_ANY_NAME[name.lower()]


def open_split(manifest: Manifest, folder: Path, split: str, loose: bool = False) -> Dataset:
    """Open a split of the public set in `folder`."""
    is_carved = bool(manifest.validation) and split in ("fit", "val")
    stored = "train" if is_carved else split
    if loose:
        data = _WINDOWED[manifest.name](manifest, folder, stored, loose=True)
    else:
        data = _LOADERS[manifest.name](manifest, folder, stored)
    if is_carved:
        held_out = [any(fnmatchcase(one, rule) for rule in manifest.validation) for one in data.ids]
        data = data.subset(held == (split == "val") for held in held_out)
    protocol = resolve_protocol(manifest.protocol or None, thresholds=manifest.thresholds)
    return replace(data, split=split, credit=manifest.attribution, protocol=protocol)


def describe_miscount(data: Dataset, folder: Path) -> str:
    """Say how a split's size differs from its manifest's."""
    expected = DATASETS[data.name].sizes[str(data.split)]
    return f"{folder} holds {len(data)} items of {data.name}'s {data.split} split, not {expected}"


def _public_set(name: PathLike, root: PathLike | None) -> Manifest | None:
    """Return the set that `name` stands for, or None if it is a folder."""
    if not isinstance(name, str) or name.lower() not in _BY_ANY_NAME:
        if not Path(name).expanduser().is_dir():
            raise ValueError(
                f"{str(name)!r} is neither a folder nor a data set; "
                f"choose from {', '.join(DATASETS)}"
            )
        return None
    manifest = find_manifest(name)
    if manifest is PUBLISHED:
        raise ValueError(f"{name} holds curves, not images; use load_published_curves")
    if root is None and is_own_dataset(Path(name)):
        raise ValueError(
            f"{name} is both a public data set and a folder here; write ./{name} for the folder, "
            "or work in another directory for the public set"
        )
    return manifest
