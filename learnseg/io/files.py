"""Safe access to files: errors that name the file, and writing whole or not at all."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from learnseg._temporaries import temporary_path
from learnseg.io.decoding import split_slice

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Turn a failure to make sense of the file into a ValueError that starts with its path."""
    file = Path(path)
    # A missing or forbidden file keeps the system's own error, which names it.
    with split_slice(file)[0].open("rb") as stream:
        if not stream.read(1):
            raise ValueError(f"{file}: the file is empty")
    with naming(file):
        yield file


@contextmanager
def naming(file: Path) -> Iterator[None]:
    """`reading`, for a file that may be empty."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise nearly every type on a damaged file.
        raise ValueError(f"{file}: {error}") from error


def read_text(file: Path) -> str:
    """Return a text file's content, in whatever encoding it has."""
    from charset_normalizer import from_bytes

    return str(from_bytes(file.read_bytes()).best() or "")


def read_json(file: Path) -> Any:
    """Return a JSON file's content."""
    try:
        return json.loads(file.read_bytes())
    except UnicodeDecodeError:
        raise ValueError("the text is not in UTF-8, as JSON must be") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None


def file_version(path: Path) -> tuple[Any, ...]:
    """A key for caches, which changes when the file does."""
    status = split_slice(path)[0].stat()
    return path.absolute(), status.st_ino, status.st_mtime_ns, status.st_size


def check_version(version: object, supported: int) -> None:
    """Refuse a format version that this release cannot read."""
    if not isinstance(version, int) or version < 1:
        raise ValueError("the format version is missing or damaged")
    if version > supported:
        raise ValueError(
            f"format version {version} is newer than this learnseg reads ({supported}); "
            "upgrade learnseg"
        )


def check_writable(path: PathLike) -> None:
    """Raise OSError now if the file `path` could not be written later. Nothing is left behind.

    Parameters
    ----------
    path : path

    Examples
    --------
    >>> check_writable(".")
    Traceback (most recent call last):
    OSError: cannot write .: it is a folder
    """
    file = Path(path).resolve()
    if file.exists() and not file.is_file():
        what = "a folder" if file.is_dir() else "not an ordinary file"
        raise OSError(f"cannot write {path}: it is {what}")
    if file.exists() and not os.access(file, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    folder = next(parent for parent in file.parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(f"cannot write {path}: {folder}: {error.strerror}") from error


def as_spreadsheet_text(text: str) -> str:
    """Return a cell that no spreadsheet runs as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


@contextmanager
def atomic_write(path: PathLike, mode: str = "wb") -> Iterator[IO[Any]]:
    """Open a file that replaces `path` only once the block has finished.

    Parameters
    ----------
    path : path
        Missing folders are made. A file that is replaced keeps its permissions.
    mode : {"wb", "w"}
        Bytes, or UTF-8 text.

    Yields
    ------
    file object

    Examples
    --------
    >>> with atomic_write("notes/a.txt", "w") as stream:
    ...     _ = stream.write("whole")
    >>> Path("notes/a.txt").read_text()
    'whole'
    """
    check_writable(path)
    file = Path(path).resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile: its files are private to their owner, whatever the umask.
    try:
        with temporary_path(file.with_name(f".{uuid.uuid4().hex}.tmp")) as unfinished:
            with unfinished.open(mode, encoding=None if "b" in mode else "utf-8") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if file.exists():
                shutil.copymode(file, unfinished)
            unfinished.replace(file)
    except OSError as error:
        if error.errno and error.filename is None:  # A full disk names no file.
            error.filename = str(path)
        raise
