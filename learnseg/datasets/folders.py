"""A user's own images and labels, in folders paired by file stem."""

from pathlib import Path

import numpy as np

from learnseg._lazy import LazySequence
from learnseg.datasets.dataset import Dataset
from learnseg.io import pair_files, read_image, read_labels
from learnseg.io.reading import PathLike


def load_folders(images: PathLike, labels: PathLike, ignore: PathLike | None = None) -> Dataset:
    """Open a folder of images and a folder of their labels.

    Parameters
    ----------
    images, labels : path
        Paired as in `learnseg.io.pair_files`.
    ignore : path, optional
        Masks of pixels to leave out. An image without a mask is used whole.

    Returns
    -------
    Dataset
        Its target is "auto".
    """
    pairs = pair_files(images, labels)
    masks = None
    if ignore is not None:
        mask_pairs = dict(pair_files(images, ignore, required=False))
        if not any(mask_pairs.values()):
            raise ValueError(f"{ignore} holds no masks")
        masks = LazySequence(_read_partners, [(image, mask_pairs[image]) for image, _ in pairs])
    return Dataset(
        name=Path(images).resolve().name,
        ids=[image.stem for image, _ in pairs],
        images=LazySequence(read_image, [image for image, _ in pairs]),
        labels=LazySequence(_read_partners, pairs),
        ignore=masks,
    )


def _read_partners(pair: tuple[Path, list[Path]]) -> np.ndarray | list[np.ndarray] | None:
    image, files = pair
    if not files:
        return None
    return read_labels(files[0] if len(files) == 1 else files, image)
