"""The facts about each public data set, from its TOML file, and finding its files on disk."""

import csv
import os
import tomllib
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from learnseg.io import list_files
from learnseg.io.files import PathLike

_FOLDER = Path(__file__).with_name("manifests")
_INHERITED = ("credit", "terms", "address", "checksum", "folder", "layouts", "protocol")


@dataclass(frozen=True)
class Manifest:
    """A public data set.

    Attributes
    ----------
    name, title, credit, terms : str
    address : str
        Where its makers publish it: an archive, unless there is `by_hand`.
    mirrors : list of str
        Their other addresses of the same archive.
    scenes : list of str
        If there is an archive for each, the names that stand for SCENE in `address`.
    checksum : str
        Of the archive, if it is known, as ``"sha256:..."`` or ``"md5:..."``.
    folder : str
        The folder that it is fetched into, and another name for it.
    layouts : list of list of str
        For each known layout, glob patterns that all match in the set's own folder.
    by_hand : str
        What to do at `address`, if that is a page.
    part_of : str
        The set whose archive holds this one.
    sizes : dict
        The number of items in each split.
    validation : list of str
        Glob patterns for the ids of "train" that make up "val". The rest are "fit".
    members : dict
        What each split holds, in its loader's terms.
    table : str
        The CSV file that lists its windows or clips.
    protocol : str
        The key of `PROTOCOLS` that its papers use, if there is one.
    thresholds : int or None
        How many its benchmark has, if not Berkeley's 99.
    """

    name: str
    title: str
    credit: str
    terms: str
    address: str
    folder: str
    layouts: list[list[str]] = field(repr=False)
    mirrors: list[str] = field(default_factory=list, repr=False)
    scenes: list[str] = field(default_factory=list, repr=False)
    checksum: str = field(default="", repr=False)
    by_hand: str = ""
    part_of: str = ""
    sizes: dict[str, int] = field(default_factory=dict)
    validation: list[str] = field(default_factory=list, repr=False)
    members: dict[str, Any] = field(default_factory=dict, repr=False)
    table: str = ""
    protocol: str = ""
    thresholds: int | None = None

    @property
    def attribution(self) -> str:
        """Title, credit and terms in one line."""
        return f"{self.title}, by {self.credit}; {self.terms}"

    def archives(self) -> list[list[str]]:
        """For each archive that is needed, the addresses to try in turn."""
        addresses = [self.address, *self.mirrors]
        return [[one.replace("SCENE", scene) for one in addresses] for scene in self.scenes or [""]]

    def rows(self, split: str) -> list[dict[str, str]]:
        """Return a split's rows of the table."""
        with (_FOLDER / self.table).open(encoding="utf-8", newline="") as stream:
            return [row for row in csv.DictReader(stream) if row["split"] == split]

    def numbers(self, split: str) -> list[int]:
        """Return the image numbers of a split that is given as a range."""
        span = self.members[split]
        return sorted(set(range(span["first"], span["last"] + 1)) - set(span.get("without", ())))

    def instructions(self, root: Path) -> str:
        """Say how to get the set into `root`."""
        command = "" if self.by_hand else f"run `learnseg datasets fetch {self.name}`, or "
        return command + self.steps_by_hand(root)

    def steps_by_hand(self, root: Path) -> str:
        """Say how to get the set into `root` with a browser."""
        place = root / self.folder
        if self.by_hand:
            return f"go to {self.address}, {self.by_hand}, and unpack everything in {place}"
        each = f" for each SCENE of {', '.join(self.scenes)}," if self.scenes else ""
        return (
            f"download {' or '.join([self.address, *self.mirrors])}{each} and unpack it in {place}"
        )


def read_manifest(name: str) -> Manifest:
    """Read the manifest that comes with the package."""
    facts = tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8"))
    if "part_of" in facts:
        whole = read_manifest(facts["part_of"])
        facts |= {key: getattr(whole, key) for key in _INHERITED}
    return Manifest(name, **facts)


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
