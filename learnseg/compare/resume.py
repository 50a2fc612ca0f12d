"""What lets an interrupted comparison resume: scored items and trained models, kept by content.

Only learnseg's own estimators can be told by their content. A user's code may read anything, so
it is always run again.
"""

import json
import os
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import learnseg
from learnseg.compare.methods import is_built_in
from learnseg.io import atomic_write
from learnseg.io.digests import digest, file_digest
from learnseg.io.records import describe_environment
from learnseg.registry import load

FOLDER = ".learnseg-resume"

Row = dict[str, Any]  # One item's counts, seconds and so on, as JSON values.


class Trained(NamedTuple):
    """A model, its training time, and, if it is kept, a key to its content."""

    model: Any
    seconds: float
    key: str | None = None


class ResumeFolder:
    """A folder of work in progress. Without a folder or a key, nothing is kept or found.

    Whatever is damaged or cut short counts as absent, and so is computed again.
    """

    def __init__(self, output: Path | None) -> None:
        self.folder = None if output is None else output / FOLDER

    def read_rows(self, key: str) -> dict[int, Row]:
        """The latest row of each item in a journal."""
        rows = {}
        if (journal := self._path(key, ".jsonl")) and journal.exists():
            for line in journal.read_bytes().splitlines():
                with suppress(TypeError, ValueError):
                    index, row, checksum = json.loads(line)
                    if checksum == _checksum(index, row):
                        rows[index] = row
        return rows

    def add_row(self, key: str, index: int, row: Row) -> None:
        if journal := self._path(key, ".jsonl"):
            with journal.open("a", encoding="ascii") as stream:
                # The line break comes first, to close a line that a kill cut short.
                stream.write("\n" + json.dumps([index, row, _checksum(index, row)]))

    def find_model(self, key: str | None) -> Trained | None:
        if file := self._path(key, ".h5"):
            with suppress(OSError, TypeError, ValueError):
                seconds, content = json.loads(file.with_suffix(".json").read_bytes())
                if file_digest(file) == content:
                    return Trained(load(file), seconds, digest(key, content))
        return None

    def keep_model(self, key: str | None, trained: Trained) -> Trained:
        if not (file := self._path(key, ".h5")):
            return trained
        trained.model.save(file)
        content = file_digest(file)
        with atomic_write(file.with_suffix(".json"), "w") as stream:
            json.dump([trained.seconds, content], stream)
        return trained._replace(key=digest(key, content))

    def _path(self, key: str | None, suffix: str) -> Path | None:
        if self.folder is None or key is None:
            return None
        if not self.folder.exists():
            # It is of no use elsewhere.
            with atomic_write(self.folder / ".gitignore", "w") as stream:
                stream.write("*\n")
        return self.folder / f"{key[:32]}{suffix}"


def estimator_key(method: Any, *context: Any) -> str | None:
    """A digest of an estimator's parameters and fitted state, the software, and the `context`.

    None unless the estimator is learnseg's own throughout, with no user's function or class in it.
    """
    try:
        return digest(_content(method), software_digest(), context) if is_built_in(method) else None
    except TypeError:
        return None


@cache
def software_digest() -> str:
    """Of the libraries' versions, and of learnseg's files, which change between releases too."""
    package = Path(learnseg.__file__).parent
    files = sorted([*package.rglob("*.py"), *package.rglob("*.h5")])
    return digest(describe_environment()["versions"], [*map(file_digest, files)])


def _content(value: Any) -> Any:
    """Our estimators and parts as plain values. What is left over makes `digest` raise."""
    name = type(value).__name__
    if is_built_in(value):
        learned = {key: item for key, item in vars(value).items() if key.endswith("_")}
        state = value.get_params(deep=False) | learned
        return name, {k: _content(v) for k, v in state.items() if k not in ("n_jobs", "cache")}
    if is_dataclass(value):
        if not type(value).__module__.startswith("learnseg."):
            raise TypeError(f"the methods of {name} are a user's code")
        return name, [_content(getattr(value, one.name)) for one in fields(value) if one.init]
    if isinstance(value, dict):
        return {key: _content(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [*map(_content, value)]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _checksum(index: int, row: Row) -> str:
    return digest(json.dumps([index, row]))[:8]
