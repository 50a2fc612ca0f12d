"""The temporary files and folders in use, which a process that must end at once can remove."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_in_use: set[Path] = set()


@contextmanager
def temporary_path(path: Path) -> Iterator[Path]:
    """Remove whatever the block leaves at `path`."""
    _in_use.add(path)
    try:
        yield path
    finally:
        _remove(path)
        _in_use.discard(path)


@contextmanager
def scratch_folder(prefix: str, parent: Path | None = None) -> Iterator[Path]:
    """A new folder that lasts as long as the block."""
    with temporary_path(Path(tempfile.mkdtemp(prefix=prefix, dir=parent))) as folder:
        yield folder


def remove_temporaries() -> None:
    """Remove those of every thread."""
    for path in _in_use.copy():
        _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
