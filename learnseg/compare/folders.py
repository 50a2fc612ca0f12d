"""Someone else's predictions, in a folder whose files are named after a data set's items."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from learnseg.compare.identity import digest, file_digest
from learnseg.io import read_prediction, read_regions
from learnseg.io.folders import annotator_groups, assign_partners, stem_key
from learnseg.io.matlab import is_matlab
from learnseg.io.predictions import HIERARCHY_FOLDER
from learnseg.io.stacks import split_slice


class PredictionFolder:
    """One file an item. Files of other items, such as another split's, are left alone."""

    def __init__(self, folder: Path, ids: Sequence[str], regions: bool) -> None:
        self.maps = _one_each(folder, ids)
        self.hierarchies: list[Path] = []
        if regions and (folder / HIERARCHY_FOLDER).is_dir():
            self.hierarchies = _one_each(folder / HIERARCHY_FOLDER, ids)
        elif regions and all(map(is_matlab, self.maps)):
            self.hierarchies = self.maps

    def read(self, index: int) -> tuple[Any, Any]:
        """An item's map, and its regions if there are any."""
        regions = read_regions(self.hierarchies[index]) if self.hierarchies else None
        return read_prediction(self.maps[index]), regions

    def digest(self) -> str:
        maps = dict.fromkeys(split_slice(path)[0] for path in self.maps)
        return digest([*map(file_digest, maps)], [*map(file_digest, self.hierarchies)])


def files_by_item(folder: Path, ids: Sequence[str]) -> list[list[Path]]:
    """Each item's files, by the rules of `pair_files`."""
    stems = [stem_key(Path(f"{name}.png")) for name in ids]
    partners: dict[str, list[Path]] = {stem: [] for stem in stems}
    if len(partners) < len(ids):
        raise ValueError(f"the items' names repeat, so the files in {folder} cannot be paired")
    for group in annotator_groups(folder):
        # Beside a.png, a_2.png is another item's file, which may not be among those scored.
        exact = {stem_key(file) for file in group} & partners.keys()
        assign_partners([file for file in group if stem_key(file) in exact], partners)
        rest = {stem: files for stem, files in partners.items() if stem not in exact}
        assign_partners([file for file in group if stem_key(file) not in exact], rest)
    return list(partners.values())


def _one_each(folder: Path, ids: Sequence[str]) -> list[Path]:
    files = files_by_item(folder, ids)
    if missing := [name for name, some in zip(ids, files, strict=True) if not some]:
        more = f", nor for {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ValueError(f"{folder} holds no prediction for {missing[0]}{more}")
    if several := next((some for some in files if len(some) > 1), None):
        raise ValueError(f"{several[0]} and {several[1]} are predictions for the same item")
    return [some[0] for some in files]
