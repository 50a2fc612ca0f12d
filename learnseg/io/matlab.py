"""MATLAB files, as the Berkeley data set and its tools write them."""

from pathlib import Path
from typing import Any

import numpy as np

from learnseg._checks import check_size
from learnseg.io.matlab_sizes import check_declared_sizes


def is_matlab(file: Path) -> bool:
    """Whether the extension is .mat."""
    return file.suffix.lower() == ".mat"


def read_variables(file: Path) -> dict[str, Any]:
    """Return the file's variables by name."""
    from scipy.io import matlab
    from scipy.sparse import issparse

    version = matlab.matfile_version(file)[0]
    if version == 2:
        from learnseg.io.matlab_hdf5 import read_hdf5_variables

        return read_hdf5_variables(file)
    if version == 1:
        check_declared_sizes(file)
    stored = {name: value for name, value in matlab.loadmat(file).items() if name[:2] != "__"}
    for value in filter(issparse, stored.values()):
        check_size(*value.shape)
    return {name: value.toarray() if issparse(value) else value for name, value in stored.items()}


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
    if field is not None and not all(field in _fields(cell) for cell in cells.ravel()):
        raise ValueError(f"groundTruth must hold structures with the field {field}")
    maps = [cell if field is None else cell[field] for cell in cells.ravel()]
    return [np.ascontiguousarray(m.item() if m.dtype == object else m) for m in maps]


def _fields(cell: Any) -> Any:
    return cell if isinstance(cell, dict) else cell.dtype.names or ()
