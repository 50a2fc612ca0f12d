"""Finding a public data set's folder, and its files by stem."""

import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from learnseg.datasets.manifest import Manifest
from learnseg.io import list_files
from learnseg.io.reading import PathLike


def data_root(root: PathLike | None = None) -> Path:
    """Return `root`, or ``$LEARNSEG_DATA``, or ``~/learnseg-data``."""
    return (
        Path(root or os.environ.get("LEARNSEG_DATA") or "~/learnseg-data").expanduser().absolute()
    )


def find_folder(manifest: Manifest, top: Path) -> Path | None:
    """Return the shallowest folder laid out as the set, following links but not in circles."""
    queue, seen = deque([top]), set()
    while queue:
        folder = queue.popleft()
        if folder.resolve() in seen or not os.access(folder, os.R_OK | os.X_OK):
            continue
        seen.add(folder.resolve())
        if any(all(any(folder.glob(mark)) for mark in layout) for layout in manifest.layouts):
            return folder
        with os.scandir(folder) as entries:
            children = [e.name for e in entries if e.is_dir() and e.name[:1] not in "._"]
        queue.extend(folder / child for child in sorted(children))
    return None


def require_folder(manifest: Manifest, root: PathLike | None) -> Path:
    """Return the set's folder, or raise an error that says how to get it."""
    top = data_root(root)
    if (folder := find_folder(manifest, top)) is None:
        raise FileNotFoundError(
            f"{manifest.name} was not found; {manifest.instructions(top)}; "
            "or set LEARNSEG_DATA to a folder that holds it"
        )
    return folder


def files_named(folder: Path, stems: Iterable[str]) -> list[Path]:
    """Return the one file with each stem, whatever its format."""
    by_stem: dict[str, list[Path]] = {}
    for file in list_files(folder):
        by_stem.setdefault(file.stem.casefold(), []).append(file)
    files = []
    for stem in stems:
        found = by_stem.get(stem.casefold())
        if not found:
            raise FileNotFoundError(f"{folder} lacks {stem}, which the data set's protocol needs")
        if len(found) > 1:
            raise ValueError(f"{found[0]} and {found[1]} have the same stem; keep one")
        files.append(found[0])
    return files
