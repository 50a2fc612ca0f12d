"""What lets an interrupted comparison resume: finished items and trained models, kept by key."""

import json
import logging
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from learnseg.compare.identity import digest, file_digest
from learnseg.compare.methods import is_built_in
from learnseg.io import atomic_write
from learnseg.registry import load

FOLDER = ".learnseg-resume"

logger = logging.getLogger("learnseg")


class Trained(NamedTuple):
    """A model, its training time, and, if it is kept, a digest of its key and file."""

    model: Any
    seconds: float
    digest: str | None = None


class Progress:
    """A folder of work in progress. Without a folder or a key, nothing is kept or found.

    Whatever is damaged or cut short counts as absent, and so is computed again.
    """

    def __init__(self, output: Path | None) -> None:
        self.folder = None if output is None else output / FOLDER

    def finished_items(self, key: str | None) -> dict[int, dict[str, Any]]:
        rows = {}
        if (journal := self._path(key, ".jsonl")) and journal.exists():
            for line in journal.read_bytes().splitlines():
                with suppress(TypeError, ValueError):
                    index, row, check = json.loads(line)
                    if check == _check(index, row):
                        rows[index] = row
        return rows

    def add_item(self, key: str | None, index: int, row: dict[str, Any]) -> None:
        if journal := self._path(key, ".jsonl"):
            with journal.open("a", encoding="ascii") as stream:
                # The line break comes first, to close a line that a kill cut short.
                stream.write("\n" + json.dumps([index, row, _check(index, row)]))

    def find_model(self, key: str | None, estimator: Any) -> Trained | None:
        if files := self._model_files(key, estimator):
            file, note = files
            with suppress(Exception):  # Unpickling can raise anything.
                seconds, expected = json.loads(note.read_bytes())
                if file_digest(file) == expected:
                    model = load(file) if file.suffix == ".h5" else pickle.loads(file.read_bytes())
                    return Trained(model, seconds, digest(key, expected))
        return None

    def keep_model(self, key: str | None, trained: Trained) -> Trained:
        if not (files := self._model_files(key, trained.model)):
            return trained
        file, note = files
        if file.suffix == ".h5":
            trained.model.save(file)
        else:
            try:
                pickled = pickle.dumps(trained.model)
            except Exception as error:
                logger.warning("a model cannot be kept, and would be trained again: %s", error)
                return trained
            with atomic_write(file) as stream:
                stream.write(pickled)
        contents = file_digest(file)
        with atomic_write(note, "w") as stream:
            json.dump([trained.seconds, contents], stream)
        return trained._replace(digest=digest(key, contents))

    def _model_files(self, key: str | None, estimator: Any) -> tuple[Path, Path] | None:
        if not (note := self._path(key, ".json")):
            return None
        if is_built_in(estimator) and hasattr(estimator, "save"):
            return note.with_suffix(".h5"), note
        # A pickle can run code, so one that came with a copy of the folder is never found.
        place = digest(key, str(note.resolve()), note.parent.stat().st_ino)
        return note.with_name(f"{place[:32]}.pickle"), note

    def _path(self, key: str | None, suffix: str) -> Path | None:
        if self.folder is None or key is None:
            return None
        if not self.folder.exists():
            # It is of no use elsewhere, and models' parameters may name private folders.
            with atomic_write(self.folder / ".gitignore", "w") as stream:
                stream.write("*\n")
        return self.folder / f"{key[:32]}{suffix}"


def _check(index: int, row: dict[str, Any]) -> str:
    return digest(json.dumps([index, row]))[:8]
