"""A folder of results, with one record of what each file was made from.

A rerun replaces its own results, a new batch adds to them, and anything else needs `overwrite`.

The record, ``.learnseg-outputs``, only grows, by a line of JSON for each new version of a file.
It knows files by their name within the folder and their checksum, and sources by digests, so it
survives a move and shows no path. A line is written before its file is put in place, and earlier
lines stay valid, so a run may be killed at any moment. Processes take turns through a lock.
"""

import errno
import json
import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from learnseg._temporaries import scratch_folder
from learnseg.io.decoding import split_slice
from learnseg.io.digests import digest, file_digest
from learnseg.io.files import PathLike, atomic_write, check_writable

_RECORD = ".learnseg-outputs"

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Claim:
    """The results of one item, such as an image or a video, in an output folder.

    Attributes
    ----------
    item : str
        What the results are named after.
    identify : callable
        Returns digests of the source. It is the same source as before if any of them is the same.
    files : sequence of str
        The names within the folder that the run will write, or must not leave outdated.
    keys : sequence of str
        What the item's rows are called in shared tables.
    """

    item: str
    identify: Callable[[], list[str]]
    files: Sequence[str]
    keys: Sequence[str] = ()

    @cached_property
    def source(self) -> list[str]:
        return self.identify()


class Table(NamedTuple):
    """A file that all items share. The column `key` tells whose a row is."""

    name: str
    key: str
    read: Callable[[Path], list[Row]]
    write: Callable[[Path, list[Row]], None]


@dataclass(frozen=True)
class _Entry:
    """A line of the record: a version of a file, or with no checksum an item's rows in a table."""

    file: str
    checksum: str | None
    command: str
    item: str | None = None
    source: list[str] = field(default_factory=list)
    recipe: str | None = None
    keys: list[str] = field(default_factory=list)
    orientation: int = 1
    seen: list[int] = field(default_factory=list)


class OutputFolder:
    """One command's access to a folder of results. Threads may share it.

    Parameters
    ----------
    path : path
    command : str
        A command never replaces the results of another.
    recipe : callable, optional
        Gives for a file's name a digest of the model and the options that decide its content. An
        item's earlier files stay beside its new ones only while that is the same.
    overwrite : bool, default False
        Also replace files that were edited, have another source, or are not in the record.
    inputs : iterable of Path, default ()
        These are never replaced or removed.
    tables : sequence of Table, default ()
        Every table that the command can write, whether or not this run does.

    Examples
    --------
    >>> def save(text):
    ...     claim = Claim("a", lambda: [digest(text)], ["a.txt"])
    ...     with OutputFolder("out", "shout").writing(claim) as drafts:
    ...         (drafts / "a.txt").write_text(text.upper())
    >>> save("one"), save("one")
    (None, None)
    >>> save("two")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    FileExistsError: ...a.txt, which was made from another or a changed input, would be ...
    """

    def __init__(
        self,
        path: PathLike,
        command: str,
        recipe: Callable[[str], str] | None = None,
        *,
        overwrite: bool = False,
        inputs: Iterable[Path] = (),
        tables: Sequence[Table] = (),
    ) -> None:
        self.path, self.command, self.recipe = Path(path), command, recipe
        self.removed: list[str] = []
        self._overwrite, self._tables = overwrite, tables
        self._inputs = {file.resolve() for file in inputs}
        self._record = _Record(self.path)
        self._renewed: set[Claim] = set()

    def check(self, claims: Iterable[Claim], tables: Collection[str] = ()) -> None:
        """Raise OSError now if a claim, or one of the named tables, could not be written later."""
        self._record.refresh()
        claims, folders = list(claims), set()
        for name in [*(name for claim in claims for name in claim.files), *tables]:
            path = self.path / name
            if path.resolve() in self._inputs:
                raise FileExistsError(
                    f"the input {path} would be overwritten; choose another folder"
                )
            if path.parent not in folders or path.exists():
                check_writable(path)
                folders.add(path.parent)
        check_writable(self._record.file)
        for claim in claims:
            self._check_files(claim, {*claim.files, *self._outdated(claim, ())})
        for table in self._tables:
            self._check_table(table, claims, table.name in tables)

    @contextmanager
    def writing(
        self, claim: Claim, orientation: int = 1, seen: Callable[[str], list[int]] = lambda _: []
    ) -> Iterator[Path]:
        """Yield an empty folder, whose files become the item's results if the block finishes.

        The first time for each claim, the item's outdated files go too. `orientation` is the EXIF
        code by which the source was turned upright. `seen` gives at the end, for a file's name, the
        indices of its slices whose source the model was trained on.
        """
        with self._drafts() as drafts:
            yield drafts
            files = sorted(file for file in drafts.rglob("*") if file.is_file())
            checksums = {file.relative_to(drafts).as_posix(): file_digest(file) for file in files}
            entries = [
                replace(
                    self._entry(claim, name, checksum), orientation=orientation, seen=seen(name)
                )
                for name, checksum in checksums.items()
            ]
            with self._record.locked():
                # Checked again: a person or another process may have written in the meantime.
                outdated = [] if claim in self._renewed else self._outdated(claim, checksums)
                self._check_files(claim, [*checksums, *outdated])
                self._record.add(entries)
                for name in outdated:
                    self._remove(name)
                for name in checksums:
                    _move(drafts / name, self.path / name)
                self._renewed.add(claim)

    def update_tables(self, rows: Mapping[Claim, Mapping[str, list[Row]]]) -> None:
        """Given each finished item's rows by table, replace its earlier or outdated ones."""
        for table in self._tables if rows else ():
            wanted = any(table.name in own for own in rows.values())
            with self._drafts() as drafts, self._record.locked():
                if not (claims := self._check_table(table, rows, wanted)):
                    continue
                kept = self._other_rows(table, claims)
                new = [row for claim in claims for row in rows[claim].get(table.name, ())]
                entries = [
                    self._entry(c, table.name, None, c.keys if wanted else ()) for c in claims
                ]
                if not (wanted or kept):
                    self._record.add(entries)
                    self._remove(table.name)
                    continue
                table.write(draft := drafts / table.name, kept + new)
                self._record.add([*entries, _Entry(table.name, file_digest(draft), self.command)])
                _move(draft, self.path / table.name)

    def _outdated(self, claim: Claim, written: Collection[str]) -> list[str]:
        """The item's files that would not go with its new ones."""
        outdated = []
        for name in sorted({*claim.files, *self._record.files[self.command, claim.item]}):
            path = self.path / name
            if name in written or not path.is_file() or path.resolve() in self._inputs:
                continue
            versions = list(self._record.versions[name].values())
            entry = self._unedited(name) or (versions[-1] if versions else None)
            ours = entry and (entry.command, entry.item) == (self.command, claim.item)
            if not self._is_current(entry, claim) if entry and ours else name in claim.files:
                outdated.append(name)
        return outdated

    def _is_current(self, entry: _Entry, claim: Claim) -> bool:
        return bool(self.recipe and entry.recipe == self.recipe(entry.file)) and _same(entry, claim)

    def _unedited(self, name: str) -> _Entry | None:
        versions = self._record.versions[name]
        return versions.get(file_digest(self.path / name)) if versions else None

    def _check_files(self, claim: Claim | None, names: Iterable[str]) -> None:
        for name in () if self._overwrite else sorted(names):
            if not (self.path / name).exists():
                continue
            if (entry := self._unedited(name)) is None and self._record.versions[name]:
                raise self._refusal(name, "has been edited")
            if entry is None or entry.command != self.command:
                raise self._refusal(name, f"`learnseg {self.command}` did not write or record")
            if claim is not None and not _same(entry, claim):
                raise self._refusal(name, "was made from another or a changed input")

    def _check_table(self, table: Table, claims: Iterable[Claim], wanted: bool) -> list[Claim]:
        """Raise unless the table may change, and return the claims whose rows will."""
        path = self.path / table.name
        earlier = self._record.rows[table.name] if path.exists() else {}
        changing = []
        for claim in claims:
            entry = earlier.get(claim.item)
            outdated = entry and entry.keys and not self._is_current(entry, claim)
            if entry and outdated and not (self._overwrite or _same(entry, claim)):
                reason = f"has results for another or a changed {entry.keys[0]}"
                raise self._refusal(table.name, reason)
            if wanted or (outdated and path.resolve() not in self._inputs):
                changing.append(claim)
        self._check_files(None, [table.name] if changing else [])
        return changing

    def _other_rows(self, table: Table, claims: list[Claim]) -> list[Row]:
        """The rows of other items. Even `overwrite` keeps them, if the table is still readable."""
        earlier = self._record.rows[table.name]
        keys = {key for claim in claims for key in claim.keys}
        keys |= {
            key for claim in claims if claim.item in earlier for key in earlier[claim.item].keys
        }
        if earlier:
            with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
                rows = table.read(self.path / table.name)
                return [row for row in rows if row[table.key] not in keys]
        return []

    def _entry(
        self, claim: Claim, name: str, checksum: str | None, keys: Iterable[str] = ()
    ) -> _Entry:
        recipe = self.recipe(name) if self.recipe else None
        return _Entry(name, checksum, self.command, claim.item, claim.source, recipe, [*keys])

    def _refusal(self, name: str, reason: str) -> FileExistsError:
        python = " (overwrite=True in Python)" * (self.command == "compare")
        return FileExistsError(
            f"{self.path / name}, which {reason}, would be overwritten or removed; "
            f"choose another folder, or pass --overwrite{python}"
        )

    @contextmanager
    def _drafts(self) -> Iterator[Path]:
        self.path.mkdir(parents=True, exist_ok=True)
        with scratch_folder(".learnseg-draft-", self.path) as drafts:
            yield drafts

    def _remove(self, name: str) -> None:
        (self.path / name).unlink()
        self.removed.append(name)
        if "/" in name:  # `eval` would take an empty ucm2/ for a folder of hierarchies.
            with suppress(OSError):
                (self.path / name).parent.rmdir()


def content_digest(*paths: Path) -> str:
    """A digest of what files, or the files within folders, hold. It does not change in a move."""

    def content(path: Path) -> Any:
        if not path.is_dir():
            return file_digest(path)
        return {one.name: content(one) for one in path.iterdir() if one.name[0] != "."}

    return digest([*map(content, paths)])


def place_or_content(output: Path, *folders: Path) -> list[str]:
    """Identify folders that are meant to change between runs: by where they are, or if that has
    changed by what they hold."""
    base = output.resolve()
    places = [f.resolve() for f in folders]
    relative = [os.path.relpath(one, base) if one.anchor == base.anchor else one for one in places]
    return [digest([*map(str, relative)]), content_digest(*folders)]


def source_orientation(result: Path) -> int:
    """The EXIF orientation of the image that a file of results was made from, or else 1."""
    return [1, *(entry.orientation for entry in _versions(result))][-1]


def made_from_seen(result: Path) -> bool:
    """Whether a file of results, or a slice of one, is of an image that its model learned from."""
    file, index = split_slice(result)
    seen = {one.checksum for one in _versions(file) if one.seen and index in (None, *one.seen)}
    return bool(seen) and file_digest(file) in seen


def _versions(result: Path) -> list[_Entry]:
    """What the record of a file's folder says of it, the latest last."""
    for folder in result.absolute().parents[:3]:
        if (file := folder / _RECORD).is_file():
            record = _read_record(file.parent, file.stat().st_size)
            return [*record.versions[result.absolute().relative_to(folder).as_posix()].values()]
    return []


@lru_cache(maxsize=4)
def _read_record(folder: Path, size: int) -> "_Record":
    record = _Record(folder)
    record.refresh()
    return record


def _same(entry: _Entry, claim: Claim) -> bool:
    return not set(entry.source).isdisjoint(claim.source)


def _move(draft: Path, path: Path) -> None:
    check_writable(path)
    file = path.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.exists():
        shutil.copymode(file, draft)
    try:
        draft.replace(file)
    except OSError as error:
        if error.errno != errno.EXDEV:  # A link may lead to another disk.
            raise
        with draft.open("rb") as content, atomic_write(file) as stream:
            shutil.copyfileobj(content, stream)


class _Record:
    """The record's lines so far, indexed. Later lines prevail."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / _RECORD
        self.versions: dict[str, dict[str, _Entry]] = defaultdict(dict)  # By file and checksum.
        self.rows: dict[str, dict[str | None, _Entry]] = defaultdict(dict)  # By table and item.
        self.files: dict[tuple[str, str | None], set[str]] = defaultdict(set)  # By owner.
        self._offset, self._threads = 0, threading.Lock()

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._threads, FileLock(f"{self.file}.lock"):
            self.refresh()
            yield

    def refresh(self) -> None:
        """Read the lines that are new. A damaged one vouches for nothing."""
        if not self.file.is_file():
            return
        with self.file.open("rb") as stream:
            stream.seek(self._offset)
            text = stream.read()
        whole = text[: text.rfind(b"\n") + 1]
        self._offset += len(whole)
        for line in whole.splitlines():
            with suppress(TypeError, ValueError):
                self._index(_Entry(**json.loads(line)))

    def add(self, entries: Iterable[_Entry]) -> None:
        if not (lines := [json.dumps(vars(one)) + "\n" for one in entries if self._is_news(one)]):
            return
        with self.file.open("ab") as stream:
            cut_short = stream.tell() > self._offset
            stream.write(b"\n" * cut_short + "".join(lines).encode())
            stream.flush()
            os.fsync(stream.fileno())
        self.refresh()

    def _is_news(self, entry: _Entry) -> bool:
        if entry.checksum is None:
            return entry != self.rows[entry.file].get(entry.item)
        return [entry] != list(self.versions[entry.file].values())[-1:]

    def _index(self, entry: _Entry) -> None:
        name = Path(entry.file)
        if name.anchor or ".." in name.parts:  # A record that came with a folder is not trusted.
            return
        if entry.checksum is None:
            self.rows[entry.file][entry.item] = entry
            return
        self.versions[entry.file].pop(entry.checksum, None)
        self.versions[entry.file][entry.checksum] = entry
        self.files[entry.command, entry.item].add(entry.file)
