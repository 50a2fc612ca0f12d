"""The sizes that a MATLAB file declares, checked before scipy sets memory aside for them."""

import math
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from learnseg._checks import MAX_PIXELS, MAX_VALUES

_MAX_CELLS = 100_000

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_CONTAINERS, _OPAQUE = (1, 2, 3), 17  # Cells, structures and objects; an opaque one has no shape.
_NUMERIC = range(6, 16)
_BLOCK = 2**16

Read = Callable[[int], bytes]


def check_declared_sizes(file: Path) -> None:
    """Refuse a file of versions 5 to 7 if an array, at any depth, or their sum is over a limit."""
    total = 0
    with file.open("rb") as stream:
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
