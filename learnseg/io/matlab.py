"""MATLAB files, as the Berkeley data set and its tools write them."""

from pathlib import Path
from typing import Any

import numpy as np


def is_matlab(file: Path) -> bool:
    """Whether the extension is .mat."""
    return file.suffix.lower() == ".mat"


def read_variables(file: Path) -> dict[str, Any]:
    """Return the file's variables by name."""
    from scipy.io import matlab

    if matlab.matfile_version(file)[0] == 2:
        raise ValueError("MATLAB v7.3 files are not read; save it again with save(..., '-v7')")
    return {name: value for name, value in matlab.loadmat(file).items() if name[:2] != "__"}


def pick(variables: dict[str, Any], *names: str) -> tuple[str, np.ndarray]:
    """Return the first of `names` that the file holds, or else its only matrix."""
    for name in names:
        if name in variables:
            return name, variables[name]
    if len(variables) == 1:
        ((name, value),) = variables.items()
        if name != "ucm2" and value.dtype.kind in "biuf" and value.ndim == 2:
            return name, np.ascontiguousarray(value)
    held = ", ".join(variables) or "nothing"
    raise ValueError(f"expected {', '.join(names)} or a single matrix, but the file holds {held}")


def cell_maps(cells: np.ndarray, field: str | None = None) -> list[np.ndarray]:
    """Return the matrices of a cell array, or one field of each of its structures."""
    if cells.dtype.kind in "biuf":
        return [np.ascontiguousarray(cells)]
    if cells.size == 0:
        raise ValueError("the cell array is empty")
    maps = [cell if field is None else cell[field] for cell in cells.ravel()]
    return [np.ascontiguousarray(m.item() if m.dtype == object else m) for m in maps]
