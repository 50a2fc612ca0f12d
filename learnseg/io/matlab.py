"""MATLAB files, v7.3 included, as the Berkeley data set and its tools write them.

The sizes that a file declares are checked before SciPy sets memory aside for them.
"""

import io
import math
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import h5py
import imagecodecs
import numpy as np

from learnseg._checks import MAX_PIXELS, MAX_VALUES, check_size

_MAX_CELLS = 100_000

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_CONTAINERS, _OPAQUE = (1, 2, 3), 17  # Cells, structures and objects; an opaque one has no shape.
_NUMERIC = range(6, 16)
_BLOCK = 2**16
_MOST_INFLATED = 2**26  # Bytes of a file that are inflated before its sizes are known.

Read = Callable[[int], bytes]


def check_declared_sizes(file: Path | io.BytesIO) -> None:
    """Refuse a file of versions 5 to 7 if an array, at any depth, or their sum is over a limit."""
    total = 0
    with file.open("rb") if isinstance(file, Path) else nullcontext(file) as stream:
        order = "<" if stream.read(_HEADER_BYTES).endswith(b"IM") else ">"
        while len(tag := stream.read(8)) == 8:
            kind, length = struct.unpack(f"{order}II", tag)
            start = stream.tell()
            if kind != _COMPRESSED:
                stream.seek(start - len(tag))
            read = _reader(stream, start + length, kind == _COMPRESSED)
            for array_class, shape, name in _arrays(read, order):
                _check_array(array_class, shape, name)
                total += math.prod(shape)
                if total > MAX_VALUES:
                    raise ValueError(f"the file is over the limit of {MAX_VALUES:,} values")
            stream.seek(start + length)


def _inflated(file: Path) -> Path | io.BytesIO:
    """A small file without its compression, so that the check and SciPy need not each undo it.

    One that is large or damaged stays as it is.
    """
    if file.stat().st_size > _MOST_INFLATED:
        return file
    stored = file.read_bytes()
    order = "<" if stored[:_HEADER_BYTES].endswith(b"IM") else ">"
    parts: list[Any] = [stored[:_HEADER_BYTES]]
    start, room = _HEADER_BYTES, _MOST_INFLATED
    while start < len(stored):
        try:
            kind, length = struct.unpack_from(f"{order}II", stored, start)
            packed, start = stored[start + 8 : start + 8 + length], start + 8 + length
            size = 8 + struct.unpack(f"{order}II", zlib.decompressobj().decompress(packed, 8))[1]
            if kind != _COMPRESSED or (room := room - size) < 0:
                return file
            parts.append(imagecodecs.deflate_decode(packed, out=size))  # Far faster than zlib.
        except (struct.error, zlib.error, imagecodecs.DeflateError):
            return file
    return io.BytesIO(b"".join(parts))


def _check_array(array_class: int, shape: tuple[int, ...], name: bytes) -> None:
    if array_class in _CONTAINERS and math.prod(shape) > _MAX_CELLS:
        raise ValueError(f"a cell array is over the limit of {_MAX_CELLS:,} cells")
    sides = [side // 2 for side in shape] if name == b"ucm2" else shape
    if math.prod(sides) > MAX_PIXELS:
        raise ValueError(
            f"an array of shape {shape} is over the limit of {MAX_PIXELS // 10**6} megapixels"
        )


def _arrays(read: Read, order: str) -> Iterator[tuple[int, tuple[int, ...], bytes]]:
    """Yield the class, shape and name of a variable and of those in it, which simply follow it."""

    def element() -> tuple[int, bytes]:
        """The next type, and the start of its data. A matrix's data are the next elements."""
        if len(tag := read(8)) < 8:
            return 0, b""
        kind, length = struct.unpack(f"{order}II", tag)
        if kind >> 16:  # Up to four bytes share the tag.
            return kind & 0xFFFF, tag[4 : 4 + (kind >> 16)]
        if kind == _MATRIX:
            return kind, tag if length else b""
        left = length + -length % 8
        start = block = read(min(left, _BLOCK))
        while block and (left := left - len(block)):
            block = read(min(left, _BLOCK))
        return kind, start[:length]

    outermost = True
    while (found := element())[0]:
        if found[0] != _MATRIX or not found[1]:
            continue
        array_class = struct.unpack_from(f"{order}I", element()[1])[0] & 0xFF
        if array_class != _OPAQUE:
            sides, name = element()[1], element()[1]
            yield array_class, struct.unpack(f"{order}{len(sides) // 4}I", sides), name
        if outermost and array_class in _NUMERIC:
            return
        outermost = False


def _reader(stream: BinaryIO, end: int, compressed: bool) -> Read:
    """Read the stream up to `end`, inflating no more than is asked for."""
    inflater = zlib.decompressobj()

    def stored(count: int) -> bytes:
        return stream.read(min(count, end - stream.tell()))

    def inflated(count: int) -> bytes:
        found = b""
        while len(found) < count and not inflater.eof:
            packed = inflater.unconsumed_tail or stored(_BLOCK)
            found += inflater.decompress(packed, count - len(found))
            if not packed:
                break
        return found

    return inflated if compressed else stored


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


def is_matlab(file: Path) -> bool:
    """Whether the extension is .mat."""
    return file.suffix.lower() == ".mat"


def read_variables(file: Path) -> dict[str, Any]:
    """Return the file's variables by name."""
    from scipy.io import matlab
    from scipy.sparse import issparse

    version = matlab.matfile_version(file)[0]
    if version == 2:
        from learnseg.io.matlab import read_hdf5_variables

        return read_hdf5_variables(file)
    source = _inflated(file) if version == 1 else file
    if version == 1:
        check_declared_sizes(source)
    stored = {name: value for name, value in matlab.loadmat(source).items() if name[:2] != "__"}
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
    if field is not None and not has_field(cells, field):
        raise ValueError(f"groundTruth must hold structures with the field {field}")
    maps = [cell if field is None else cell[field] for cell in cells.ravel()]
    return [_by_rows(m.item() if m.dtype == object else m) for m in maps]


def _by_rows(matrix: Any) -> np.ndarray:
    """MATLAB stores columns first, and OpenCV turns small integers round far faster than NumPy."""
    array = np.asarray(matrix)
    if array.ndim == 2 and array.size and array.dtype in (np.uint8, np.uint16):
        return cv2.transpose(array.T)
    return np.ascontiguousarray(array)


def has_field(cells: np.ndarray, field: str) -> bool:
    """Whether each of an array's structures has the field."""
    return all(field in _fields(cell) for cell in cells.ravel())


def _fields(cell: Any) -> Any:
    return cell if isinstance(cell, dict) else cell.dtype.names or ()
