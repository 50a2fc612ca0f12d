"""A user's own images and labels, in folders paired by file stem."""

import logging
from dataclasses import replace
from pathlib import Path

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.io import read_image
from learnseg.io.files import PathLike
from learnseg.io.folders import SPLITS, subfolders
from learnseg.io.label_folders import open_labels
from learnseg.io.legend import LabelOptions

logger = logging.getLogger("learnseg")

_KINDS = ("images", "labels", "ignore")


def load_folders(
    images: PathLike,
    labels: PathLike,
    ignore: PathLike | None = None,
    *,
    label_options: LabelOptions | None = None,
) -> Dataset:
    """Open a folder of images and a folder of their labels.

    Parameters
    ----------
    images, labels : path
        Paired as in `learnseg.io.pair_files`. `labels` may also be a COCO file.
    ignore : path, optional
        Masks of pixels to leave out. An image without a mask is used whole.
    label_options : LabelOptions, optional
        How to read labels that could mean several things.

    Returns
    -------
    Dataset
        Its target is "auto" and its split is None.

    Examples
    --------
    >>> import numpy as np
    >>> from learnseg.io import write_image
    >>> for folder in "images", "labels":
    ...     write_image(f"{folder}/a.png", np.eye(8))
    >>> load_folders("images", "labels").ids
    ['a']
    """
    options = label_options or LabelOptions()
    if options.images is not None:
        raise ValueError("the option images applies only to scoring a folder of predictions")
    # Absolute, for workers that start in another directory.
    images, labels = Path(images).absolute(), Path(labels).absolute()
    ignore = None if ignore is None else Path(ignore).absolute()
    found = open_labels(images, labels, ignore, options)
    return Dataset(
        name=Path(images).resolve().name,
        ids=[image.stem for image in found.files],
        images=LazySequence(read_image, found.files),
        labels=found.labels,
        ignore=found.ignore,
    )


def is_own_dataset(folder: Path) -> bool:
    """Whether the folder has labels where `load_own_dataset` looks for them."""
    return folder.is_dir() and any("labels" in parts for parts in _layout(folder).values())


def load_own_dataset(
    folder: Path, split: str | None, label_options: LabelOptions | None
) -> Dataset:
    """Open ``images/``, ``labels/`` and ``ignore/``, in `folder` or in a split's subfolder."""
    layout = _layout(folder)
    if None in layout:
        if split is not None and "images" in layout[None]:
            logger.warning("%s has no train/ and test/, so all of its images are used", folder)
        split = None
    elif split not in layout:
        problem = "needs a split" if split is None else f"has no split {split!r}"
        raise ValueError(f"{folder} {problem}; choose from {', '.join(map(str, layout))}")
    parts = layout[split]
    if missing := [f"{kind}/" for kind in ("images", "labels") if kind not in parts]:
        raise FileNotFoundError(
            f"{folder / (split or '')} has no {' or '.join(missing)}; a data set's folder holds "
            "images/ and labels/, optionally under train/ and test/"
        )
    # An empty ignore/ means that this split has nothing to leave out.
    has_masks = "ignore" in parts and any(
        not e.name.startswith(".") for e in parts["ignore"].iterdir()
    )
    data = load_folders(
        parts["images"],
        parts["labels"],
        parts["ignore"] if has_masks else None,
        label_options=label_options,
    )
    return replace(data, name=folder.resolve().name, split=split)


def _layout(folder: Path) -> dict[str | None, dict[str, Path]]:
    """Each split's subfolders by name; under None if the folder is not divided."""
    top = _subfolders(folder)
    if not any(split in top for split in SPLITS):
        # YOLO has images/train/ and labels/train/.
        below = {kind: _subfolders(top[kind]) for kind in _KINDS if kind in top}
        splits = [s for s in SPLITS if all(s in below.get(kind, ()) for kind in _KINDS[:2])]
        by_split: dict[str | None, dict[str, Path]] = {
            s: {kind: one[s] for kind, one in below.items() if s in one} for s in splits
        }
        return by_split or {None: top}
    layout: dict[str | None, dict[str, Path]] = {
        split: _subfolders(top[split]) for split in SPLITS if split in top
    }
    if "images" in top and "labels" in top:
        raise ValueError(f"{folder} has both images/ and {next(iter(layout))}/; keep one layout")
    return layout


def _subfolders(folder: Path) -> dict[str, Path]:
    return {entry.name.lower(): entry for entry in subfolders(folder)}
