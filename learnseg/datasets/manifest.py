"""The facts about each public data set, read from its TOML file."""

import csv
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).with_name("manifests")
_INHERITED = ("credit", "terms", "address", "folder", "layouts")


@dataclass(frozen=True)
class Manifest:
    """A public data set.

    Attributes
    ----------
    name, title, credit, terms : str
    address : str
        Where its makers publish it: an archive, unless there is `by_hand`.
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
    by_hand: str = ""
    part_of: str = ""
    sizes: dict[str, int] = field(default_factory=dict)
    validation: list[str] = field(default_factory=list, repr=False)
    members: dict[str, Any] = field(default_factory=dict, repr=False)
    table: str = ""
    thresholds: int | None = None

    @property
    def attribution(self) -> str:
        """Title, credit and terms in one line."""
        return f"{self.title}, by {self.credit}; {self.terms}"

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
        return f"download {self.address} and unpack it in {place}"


def read_manifest(name: str) -> Manifest:
    """Read the manifest that comes with the package."""
    facts = tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8"))
    if "part_of" in facts:
        whole = read_manifest(facts["part_of"])
        facts |= {key: getattr(whole, key) for key in _INHERITED}
    return Manifest(name, **facts)
