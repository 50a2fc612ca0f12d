"""Reading the mask of one object."""

from pathlib import Path

import numpy as np

from learnseg.io import read_labels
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
