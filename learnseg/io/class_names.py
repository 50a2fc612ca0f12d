"""The lists of class names that annotation tools save beside their labels."""

import re
from pathlib import Path
from typing import Any

from learnseg.io.files import naming, read_json, read_text
from learnseg.io.paint import colour_numbers

_YOLO_LISTS = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")
# Ours, CVAT's, and LabelMe's two.
_MASK_LISTS = ("class_names.json", "labelmap.txt", "class_names.txt", "label_names.txt")
NAME_LISTS = frozenset({*_YOLO_LISTS, *_MASK_LISTS})


def yolo_names(label: Path) -> dict[int, str]:
    """The names by class number, from the nearest list up to ``ROOT/train/labels/``'s root."""
    file = _nearest(label, _YOLO_LISTS, 3)
    if file is None:
        return {}
    with naming(file):
        names: Any
        if file.suffix == ".yaml":
            import yaml

            names = (yaml.safe_load(file.read_bytes()) or {}).get("names", [])
        else:
            names = _lines(file)
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): str(name) for number, name in pairs}


def mask_names(label: Path) -> dict[str, dict[int, str]]:
    """A `Legend`'s `names` and `colour_names`, from a list in the label's folder or above it."""
    file = _nearest(label, _MASK_LISTS[:1], 1) or _nearest(label, _MASK_LISTS[1:], 2)
    if file is None:
        return {}
    with naming(file):
        if file.suffix == ".json":
            listed = read_json(file)
            pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
            keyed = {str(key): str(name) for key, name in pairs}
            return {
                "names": {int(key): name for key, name in keyed.items() if key.isdecimal()},
                "colour_names": {int(k[1:], 16): name for k, name in keyed.items() if k[0] == "#"},
            }
        lines = [line for line in _lines(file) if line[:1] != "#" and line != "__ignore__"]
        # CVAT writes name:r,g,b:parts:actions.
        rows = [line.split(":") for line in lines]
        coloured = [row for row in rows if len(row) == 4 and row[1]]
        if odd := [row for row in coloured if not re.fullmatch(r" *\d+( *, *\d+){2} *", row[1])]:
            raise ValueError(f"the colour of {odd[0][0]} is {odd[0][1]!r}, and not like 255,0,0")
        return {
            "names": {k: row[0] if len(row) == 4 else lines[k] for k, row in enumerate(rows)},
            "colour_names": {int(colour_numbers(row[1].split(","))): row[0] for row in coloured},
        }


def _nearest(label: Path, names: tuple[str, ...], levels: int) -> Path | None:
    files = (folder / name for folder in label.absolute().parents[:levels] for name in names)
    return next(filter(Path.is_file, files), None)


def _lines(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).splitlines() if line.strip()]
