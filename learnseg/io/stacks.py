"""The slices of a TIFF stack as files: the third of ``a.tif`` is ``a.tif/a_page003.tif``.

With a path of its own, a slice is listed, paired, read and named in messages like any image.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from learnseg.io.tiff_slices import is_tiff, tiff_slices

PAGE_ENDING = re.compile(r"_page(\d{3,})$")


def with_slices(files: Iterable[Path]) -> list[Path]:
    """Return the files, with each stack replaced by its slices."""
    return [one for file in files for one in _slice_paths(file)]


def split_slice(path: Path) -> tuple[Path, int | None]:
    """Return the file on disk, and the slice's index in it if the path is a slice's."""
    ending = PAGE_ENDING.search(path.stem)
    if ending and int(ending[1]) and path.parent.is_file():
        return path.parent, int(ending[1]) - 1
    return path, None


def _slice_paths(file: Path) -> list[Path]:
    try:
        count = len(tiff_slices(file)) if file.is_file() and is_tiff(file) else 1
    except Exception:  # Reading the file will say what is wrong, without stopping a batch.
        return [file]
    if count == 1:
        return [file]
    return [file / f"{file.stem}_page{n:03}{file.suffix}" for n in range(1, count + 1)]
