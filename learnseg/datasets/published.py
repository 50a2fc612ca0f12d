"""Other methods' published precision-recall curves on BSDS500."""

from pathlib import Path

import numpy as np

from learnseg.datasets.locating import require_folder
from learnseg.datasets.manifest import read_manifest
from learnseg.io.reading import PathLike, reading

PUBLISHED = read_manifest("bsds500-published")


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
    """
    folder = require_folder(PUBLISHED, root)
    methods = PUBLISHED.members["methods"]
    return {name: _read_curve(folder / f"{name}_bdry_thr.txt") for name in methods}


def _read_curve(file: Path) -> tuple[np.ndarray, np.ndarray]:
    with reading(file):
        rows = np.loadtxt(file, ndmin=2, encoding="utf-8-sig")
        if rows.shape[1] != 3 or not ((rows >= 0) & (rows <= 1)).all():
            raise ValueError("expected rows of recall, precision and F, each from 0 to 1")
    return rows[:, 0], rows[:, 1]
