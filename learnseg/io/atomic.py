"""Writing a file whole or not at all."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from learnseg._drafts import draft
from learnseg.io.reading import PathLike


def check_writable(path: PathLike) -> None:
    """Raise OSError now if the file `path` could not be written later. Nothing is left behind."""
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
    """
    check_writable(path)
    file = Path(path).resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile: its files are private to their owner, whatever the umask.
    try:
        with draft(file.with_name(f".{uuid.uuid4().hex}.tmp")) as unfinished:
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
