"""Keep the place of a backbone's folder out of model files, which get shared.

A file holds the folder's name and a short key. The user's cache folder says which place the key
stands for, so the model opens at once on the machine that saved it.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs

from learnseg.io.digests import digest
from learnseg.io.files import atomic_write

_HIDDEN = re.compile(r"<folder ([0-9a-f]{8})>([^/\\]*)")


def hide_folders(stored: Any) -> Any:
    """Return a stored model in which each backbone that is a folder has only its name and key."""
    return _with_sources(stored, _hide)


def find_folders(stored: Any, file: Path) -> Any:
    """Undo `hide_folders` where a folder is in its old place, or else beside the model's file."""
    return _with_sources(stored, partial(_find, file.absolute().parent))


def lost_folder(source: Any) -> str | None:
    """The name of the folder that `source` stands for, if `find_folders` did not find it."""
    hidden = _HIDDEN.fullmatch(str(source))
    return hidden[2] if hidden else None


def _with_sources(node: Any, change: Callable[[str], str], is_source: bool = False) -> Any:
    if isinstance(node, list):
        return [_with_sources(item, change) for item in node]
    if isinstance(node, dict):
        key = "source" if is_source else "backbone"
        return {name: _with_sources(item, change, name == key) for name, item in node.items()}
    return change(node) if is_source and isinstance(node, str) else node


def _hide(source: str) -> str:
    folder = Path(source).expanduser()
    if not (folder.is_absolute() or folder.is_dir()):  # A name on the hub.
        return source
    folder = Path(os.path.abspath(folder))  # noqa: PTH100 (a link keeps its own name)
    key = digest(str(folder))[:8]
    with suppress(OSError), atomic_write(_note(key)) as stream:  # `load` can also be told.
        stream.write(os.fsencode(folder))
    return f"<folder {key}>{folder.name}"


def _find(beside: Path, source: str) -> str:
    if not (hidden := _HIDDEN.fullmatch(source)):
        return source
    note, places = _note(hidden[1]), [beside / hidden[2]]
    if note.is_file():
        places.insert(0, Path(os.fsdecode(note.read_bytes())))
    return next((str(place) for place in places if place.is_dir()), source)


def _note(key: str) -> Path:
    return platformdirs.user_cache_path("learnseg", False) / "backbone-folders" / key
