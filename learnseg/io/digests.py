"""Digests of content, which are equal in every process. Records hold them: keep them stable."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes)


def digest(*values: Any) -> str:
    """Return the SHA-256 of numbers, text, arrays, and containers or dataclasses of them.

    Raises
    ------
    TypeError
        For any other value, such as a function, whose content cannot be seen.
    """
    hashed = hashlib.sha256()
    for label, content in _pieces(values):
        hashed.update(f"{label}:{len(content)}:".encode())
        hashed.update(content)
    return hashed.hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _pieces(value: Any) -> Iterator[tuple[str, bytes]]:
    if isinstance(value, np.generic) and value.dtype.kind in "biufcSU":
        value = value.item()
    if type(value) in _PLAIN:
        yield type(value).__name__, value if type(value) is bytes else ascii(value).encode()
    elif isinstance(value, np.ma.MaskedArray):
        yield from _bracketed("masked", [value.data, np.ma.getmaskarray(value)])
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype.descr}{value.shape}", value.tobytes()
    elif isinstance(value, tuple | list):
        yield from _bracketed("list" if isinstance(value, list) else "tuple", value)
    elif isinstance(value, set | frozenset):
        yield from _bracketed("set", sorted(map(digest, value)))
    elif isinstance(value, Mapping):
        yield from _bracketed("dict", sorted(map(digest, value.items())))
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _bracketed(type(value).__name__, [getattr(value, f.name) for f in fields(value)])
    elif isinstance(value, np.dtype | range | slice):
        yield type(value).__name__, repr(value).encode()
    else:
        raise TypeError(
            f"a {type(value).__name__} has no stable form to key a result by; describe it with "
            "numbers, text or arrays, such as a version number or a file's checksum"
        )


def _bracketed(label: str, values: Iterable[Any]) -> Iterator[tuple[str, bytes]]:
    yield label, b"("
    for value in values:
        yield from _pieces(value)
    yield label, b")"
