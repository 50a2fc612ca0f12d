"""What every loader returns, and what describes a public data set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Dataset:
    """Images and their labels, each read from disk when it is asked for.

    Attributes
    ----------
    name : str
    ids : list of str
        The images' file stems.
    images : sequence of ndarray
    labels : sequence
        For each image an array, or a list with one an annotator.
    target : str
        What the labels mean; "auto" if that is not known.
    credit : str
        Who made the data, and its terms.
    ignore : sequence or None
        For each image a mask of pixels to leave out, or None.
    segmentations : sequence or None
        For each image its annotators' regions, if the set has them beside its labels.
    """

    name: str
    ids: list[str] = field(repr=False)
    images: Sequence[np.ndarray] = field(repr=False)
    labels: Sequence[Any] = field(repr=False)
    target: str = "auto"
    credit: str = ""
    ignore: Sequence[Any] | None = field(default=None, repr=False)
    segmentations: Sequence[Any] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Source:
    """A public data set.

    Attributes
    ----------
    splits : tuple of str
    landmarks : tuple of str
        Paths that all exist in the set's own folder, by which that folder is found.
    address : str
        Where its makers publish it.
    load : callable
        Takes that folder and a split.
    """

    splits: tuple[str, ...]
    landmarks: tuple[str, ...]
    address: str
    load: Callable[[Path, str], Dataset]
