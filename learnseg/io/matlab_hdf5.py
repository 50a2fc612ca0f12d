"""MATLAB v7.3 files, which are HDF5, in the form that SciPy gives the older ones."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from learnseg._checks import MAX_PIXELS

_MOST_VALUES = 5 * MAX_PIXELS  # A ucm2 has about four values a pixel.


def read_hdf5_variables(file: Path) -> dict[str, np.ndarray]:
    """Return matrices as they are, and cells and structures as arrays of objects."""
    if not h5py.is_hdf5(file):
        raise ValueError("the MATLAB v7.3 file is damaged or cut short")
    with h5py.File(file, "r", locking=False) as root:
        values = {name: _value(root[name]) for name in root if not name.startswith("#")}
    return {name: np.atleast_2d(value) for name, value in values.items()}


def _value(node: Any) -> Any:
    if isinstance(node, h5py.Group):
        return _sparse(node) if "MATLAB_sparse" in node.attrs else _structure(node)
    if node.attrs.get("MATLAB_empty"):
        return np.empty((0, 0), object)
    if node.attrs.get("MATLAB_class") in (b"char", "char"):
        return np.array("text")
    _check_count(node.size)
    stored = np.asarray(node).T  # MATLAB stores columns first.
    if h5py.check_ref_dtype(node.dtype) is None:
        return stored
    cells = np.empty(stored.shape, object)
    for index, reference in np.ndenumerate(stored):
        cells[index] = _value(node.file[reference])
    return cells


def _structure(group: Any) -> Any:
    fields = {name: _value(group[name]) for name in group}
    # The fields of an array of structures have no class, and hold a value for each element.
    if not fields or any("MATLAB_class" in group[name].attrs for name in group):
        return fields
    if any(getattr(values, "dtype", None) != np.dtype(object) for values in fields.values()):
        return fields
    rows = zip(*(values.ravel() for values in fields.values()), strict=True)
    return np.array([[dict(zip(fields, row, strict=True)) for row in rows]], object)


def _sparse(group: Any) -> np.ndarray:
    starts = np.asarray(group["jc"], np.int64)
    shape = int(group.attrs["MATLAB_sparse"]), len(starts) - 1
    _check_count(shape[0] * shape[1])
    values = np.asarray(group.get("data", []))
    dense = np.zeros(shape, values.dtype)
    columns = np.repeat(np.arange(shape[1]), np.diff(starts))
    dense[np.asarray(group.get("ir", []), np.int64), columns] = values
    return dense


def _check_count(count: int) -> None:
    if count > _MOST_VALUES:
        raise ValueError(f"a matrix is over the limit of {MAX_PIXELS // 10**6} megapixels")
