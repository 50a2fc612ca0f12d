"""What every reader shares: errors that name the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from learnseg.io.stacks import split_slice

PathLike = str | os.PathLike[str]


@contextmanager
def reading(path: PathLike) -> Iterator[Path]:
    """Turn a failure to make sense of the file into a ValueError that starts with its path."""
    file = Path(path)
    # A missing or forbidden file keeps the system's own error, which names it.
    with split_slice(file)[0].open("rb") as stream:
        if not stream.read(1):
            raise ValueError(f"{file}: the file is empty")
    try:
        yield file
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise nearly every type on a damaged file.
        raise ValueError(f"{file}: {error}") from error


def check_version(version: object, supported: int) -> None:
    """Refuse a format version that this release cannot read."""
    if not isinstance(version, int) or version < 1:
        raise ValueError("the format version is missing or damaged")
    if version > supported:
        raise ValueError(
            f"format version {version} is newer than this learnseg reads ({supported}); "
            "upgrade learnseg"
        )
