"""The container of fitted models: HDF5 with a JSON header and numeric arrays, and no pickle."""

import io
import json
import math
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from learnseg.io.files import PathLike, atomic_write, check_version, reading

FORMAT = "learnseg-model"
FORMAT_VERSION = 1
MAX_MODEL_BYTES = 10**9

_ARRAY = "$array"
_NUMERIC = "biuf"
_MAX_HEADER_BYTES = 10**7


def write_model(
    path: PathLike, kind: str, parameters: Mapping[str, Any], state: Mapping[str, Any]
) -> None:
    """Write a model atomically. The same model gives the same bytes.

    Parameters
    ----------
    path : path
    kind : str
        Which estimator this is.
    parameters : dict
        Its constructor's arguments, as JSON values. Tuples are read back as lists.
    state : dict
        What it learned: nested dicts and lists whose leaves are numeric arrays or JSON values.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_model(f"{folder}/model.h5", "Mine", {"size": 3}, {"weights_": np.ones(2)})
    ...     read_model(f"{folder}/model.h5")
    ('Mine', {'size': 3}, {'weights_': array([1., 1.])})
    """
    arrays: list[np.ndarray] = []

    def set_aside(value: object) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in _NUMERIC:
            what = getattr(value, "dtype", type(value).__name__)
            raise TypeError(f"a model file holds numeric arrays and JSON values, not {what}")
        arrays.append(value)
        return {_ARRAY: len(arrays) - 1, "shape": value.shape}

    contents = {"kind": kind, "parameters": parameters, "state": state}
    header = json.dumps(contents, default=set_aside, sort_keys=True)
    _check_size(len(header), _MAX_HEADER_BYTES)
    _check_size(sum(array.nbytes for array in arrays), MAX_MODEL_BYTES)
    buffer = io.BytesIO()
    # From its 1.10 format on, HDF5 has checksums on its own structures too.
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        file.attrs["format"] = np.bytes_(FORMAT)
        file.attrs["format_version"] = FORMAT_VERSION
        _write_array(file, "header", np.frombuffer(header.encode(), np.uint8))
        for number, array in enumerate(arrays):
            _write_array(file, f"array_{number}", array)
    with atomic_write(path) as stream:
        stream.write(buffer.getbuffer())


def read_model(path: PathLike) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Read what `write_model` wrote, as plain values. `learnseg.load` builds the estimator.

    Parameters
    ----------
    path : path

    Returns
    -------
    kind : str
    parameters, state : dict

    Raises
    ------
    ValueError
        If the file is truncated, damaged, not a model, of a newer format or over `MAX_MODEL_BYTES`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_model(f"{folder}/model.h5", "Mine", {"size": 3}, {})
    ...     read_model(f"{folder}/model.h5")
    ('Mine', {'size': 3}, {})
    """
    with reading(path) as source:
        if not h5py.is_hdf5(source):
            raise ValueError("not a learnseg model file")
        try:
            with h5py.File(source, "r", locking=False) as file:
                return _read_contents(file)
        except (OSError, KeyError, RuntimeError, TypeError) as error:
            raise ValueError(f"the model file is truncated or damaged: {error}") from error


def _read_contents(file: h5py.File) -> tuple[str, dict[str, Any], dict[str, Any]]:
    if file.attrs.get("format") != FORMAT.encode():
        raise ValueError("not a learnseg model file")
    check_version(np.asarray(file.attrs["format_version"]).item(), FORMAT_VERSION)

    header = _find_array(file, "header", _MAX_HEADER_BYTES)[()].tobytes()
    # Every mention of an array is counted before any is unpacked.
    datasets: list[h5py.Dataset] = []

    def find(node: dict[str, Any]) -> None:
        if _ARRAY in node:
            datasets.append(_find_array(file, f"array_{node[_ARRAY]}", MAX_MODEL_BYTES))

    json.loads(header, object_hook=find)
    _check_size(sum(dataset.nbytes for dataset in datasets), MAX_MODEL_BYTES)
    unread = iter(datasets)

    def restore(node: dict[str, Any]) -> Any:
        if _ARRAY not in node:
            return node
        values = next(unread)[()]
        if values.size != math.prod(node["shape"]):
            raise TypeError("an array does not have the shape that the header gives")
        array = values.reshape(node["shape"])
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    contents = json.loads(header, object_hook=restore)
    return str(contents["kind"]), dict(contents["parameters"]), dict(contents["state"])


def _write_array(file: h5py.File, name: str, array: np.ndarray) -> None:
    # Flat, because HDF5 cannot compress a scalar.
    file.create_dataset(
        name,
        data=array.ravel(),
        compression="gzip",
        shuffle=True,
        fletcher32=True,
        track_times=False,
    )


def _find_array(file: h5py.File, name: str, max_bytes: int) -> h5py.Dataset:
    # HDF5 can point at other files, which a model from a stranger must not make us read.
    if not isinstance(file.get(name, getlink=True), h5py.HardLink):
        raise KeyError(f"{name} is missing")
    dataset = file[name]
    if not isinstance(dataset, h5py.Dataset) or dataset.ndim != 1:
        raise TypeError(f"{name} is not a flat array")
    if dataset.dtype.kind not in _NUMERIC or not dataset.fletcher32:
        raise TypeError(f"{name} is not a numeric array with a checksum")
    _check_size(max(dataset.size, *dataset.chunks) * dataset.dtype.itemsize, max_bytes)
    # HDF5 reads a chunk that was never written as zeros.
    if dataset.id.get_num_chunks() * dataset.chunks[0] < dataset.size:
        raise KeyError(f"a part of {name} is missing")
    return dataset


def _check_size(n_bytes: int, limit: int) -> None:
    if n_bytes > limit:
        raise ValueError(f"the model has {n_bytes:,} bytes of data, over the limit of {limit:,}")
