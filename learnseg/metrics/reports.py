"""Scores as JSON values, and as the Berkeley benchmark's text files."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from learnseg.io import atomic_write


def plain_scores(scores: Any) -> dict[str, Any]:
    """The numbers, curves and per-image scores of a result, in types that JSON can hold."""
    values = vars(scores).items()
    return {
        **{name: value for name, value in values if isinstance(value, float)},
        "curve": {name: v.tolist() for name, v in values if isinstance(v, np.ndarray)},
        "per_image": [
            {"name": name, **point._asdict()}
            for name, point in zip(scores.names, scores.per_image, strict=True)
        ],
    }


def write_tables(folder: str | PathLike[str], tables: Mapping[str, Any]) -> None:
    """Write each table of numbers into `folder`, under its name."""
    for name, rows in tables.items():
        with atomic_write(Path(folder) / name) as stream:
            np.savetxt(stream, rows, fmt="%10g")
