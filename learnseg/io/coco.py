"""COCO JSON: detectors' results, annotation files, and run-length masks."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from learnseg.io.files import PathLike, atomic_write, reading
from learnseg.io.outputs import Table
from learnseg.io.windows import Detection

_MARK = {"software": "learnseg"}


@dataclass(frozen=True)
class CocoIndex:
    """An annotation file's images and categories, by the text of their ids."""

    images: dict[str, dict[str, Any]] = field(default_factory=dict)
    categories: dict[str, dict[str, Any]] = field(default_factory=dict)

    def with_image(self, detection: Detection, image_id: object) -> Detection:
        """Return `detection` with the id and the size that the file gives an image."""
        image = self.images[str(image_id)]
        sides = [image.get("height", 0), image.get("width", 0)]
        height, width = (int(float(side)) if _is_number(side) else 0 for side in sides)
        size = (height, width) if min(height, width) > 0 else None
        return replace(detection, image_id=image["id"], size=size)

    def with_category(self, detection: Detection) -> Detection:
        """Return `detection` with both the name and the id of its category, if they are known."""
        found = self.categories.get(str(detection.category_id))
        if found is None and detection.category_id is None:
            keys, known = detection.category_keys, self.categories.items()
            fitting = [c for key, c in known if not keys or keys & {key, c["name"].casefold()}]
            found = fitting[0] if len(fitting) == 1 else None
        if found is None:
            return detection
        return replace(detection, category=found["name"], category_id=found["id"])


def read_coco_index(path: PathLike) -> CocoIndex:
    """Read the images and the categories of a COCO annotation file."""
    with reading(path) as file:
        return _index(_parse(file))


def read_coco_windows(path: PathLike, index: CocoIndex | None = None) -> list[Detection]:
    """Read the boxes of a COCO results file, or those of an annotation file less its crowds.

    Parameters
    ----------
    path : path
    index : CocoIndex, optional
        Resolves the ids of results, from `read_coco_index`.

    Returns
    -------
    list of Detection
        An entry that cannot be read has a `problem`.
    """
    with reading(path) as file:
        entries = _parse(file)
        if isinstance(entries, dict) and "annotations" in entries:
            index = _index(entries) if index is None and "images" in entries else index
            entries = entries["annotations"]
        if not isinstance(entries, list) or not all(isinstance(one, dict) for one in entries):
            raise ValueError("not COCO results, which are a list of objects with image_id and bbox")
        return [
            _detection(entry, f"{path}, entry {number}", index)
            for number, entry in enumerate(entries, 1)
            if entry.get("iscrowd") not in (1, "1")
        ]


def encode_mask(mask: np.ndarray, top: int, left: int, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the compressed run lengths of an image of `shape` that is empty but for a part.

    Examples
    --------
    >>> encode_mask(np.ones((2, 1), bool), 1, 1, (4, 3))
    {'size': [4, 3], 'counts': '525'}
    """
    height, width = shape[:2]
    columns, rows = np.nonzero(np.diff(mask.T, prepend=False, append=False))
    places, times = np.unique((columns + left) * height + rows + top, return_counts=True)
    # A run that ends at the foot of a column goes on if the next column starts with one.
    changes = places[(times == 1) & (places < height * width)]
    runs = np.diff(changes, prepend=0, append=height * width)
    runs[3:] = runs[3:] - runs[1:-2]
    return {"size": [height, width], "counts": "".join(map(_letters, runs.tolist()))}


def coco_result(detection: Detection, image: Path, segmentation: dict[str, Any]) -> dict[str, Any]:
    """Return a window's entry in a results file."""
    x0, y0, x1, y1 = detection.window
    category = detection.category if detection.category_id is None else detection.category_id
    if detection.category_id is None and str(category).isdecimal():
        category = int(str(category))
    return {
        "image_id": image.stem if detection.image_id is None else detection.image_id,
        "file_name": image.name,
        "category_id": 1 if category is None else category,
        "bbox": [x0, y0, round(x1 - x0, 9), round(y1 - y0, 9)],
        "score": 1.0 if detection.score is None else detection.score,
        "segmentation": segmentation,
        **_MARK,
    }


def write_coco_results(path: PathLike, results: Sequence[dict[str, Any]]) -> None:
    """Write entries of `coco_result` atomically, one a line."""
    with atomic_write(path, "w") as stream:
        stream.write("[" + ",\n".join(map(json.dumps, results)) + "]\n")


def _parse(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except UnicodeDecodeError:
        raise ValueError("the text is not in UTF-8, as JSON must be") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None


RESULTS = Table("segments.json", "file_name", _parse, write_coco_results)


def _index(content: Any) -> CocoIndex:
    if not isinstance(content, dict) or "images" not in content:
        raise ValueError('not a COCO annotation file, which lists "images"')
    tables = []
    for kind, name in (("images", "file_name"), ("categories", "name")):
        entries = content.get(kind) or []
        for number, entry in enumerate(entries, 1):
            if not (isinstance(entry, dict) and "id" in entry and isinstance(entry.get(name), str)):
                raise ValueError(f'entry {number} of "{kind}" lacks its "id" or its "{name}"')
        tables.append({str(entry["id"]): entry for entry in entries})
        if any(tables[-1][str(entry["id"])][name] != entry[name] for entry in entries):
            raise ValueError(f'two different "{kind}" have the same id')
    return CocoIndex(*tables)


def _detection(entry: dict[str, Any], place: str, index: CocoIndex | None) -> Detection:
    image_id, category_id = (_whole(entry.get(key)) for key in ("image_id", "category_id"))
    name = entry.get("file_name", image_id)
    found = Detection(str(name), place, category_id=category_id, image_id=image_id)
    if name is None:
        return replace(found, problem='it has no "image_id"')
    if index is None and not isinstance(name, str):
        raise ValueError("its images are numbered; give the annotation file that names them")
    if index is not None:
        found = index.with_category(found)
        if str(image_id) not in index.images:
            return replace(found, problem=f"the annotation file has no image of id {image_id}")
        name = index.images[str(image_id)]["file_name"]
        found = replace(index.with_image(found, image_id), image=name)
    box, score = entry.get("bbox"), entry.get("score")
    if not (isinstance(box, list) and len(box) == 4 and all(map(_is_number, box))):
        return replace(found, problem=f'"bbox" must be [x, y, width, height], not {box!r:.80}')
    if score is not None and not _is_number(score):
        return replace(found, problem=f'"score" must be a number, not {score!r:.80}')
    x, y, width, height = map(float, box)
    score = None if score is None else float(score)
    return replace(found, window=(x, y, x + width, y + height), score=score)


def _whole(value: Any) -> Any:
    """Ids that went through a float array come out as 3.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_number(value: Any) -> bool:
    with suppress(OverflowError, TypeError, ValueError):
        return math.isfinite(float(value))
    return False


def _letters(number: int) -> str:
    """Five bits a letter, the lowest first, in two's complement; a sixth says that more follow."""
    groups = (number if number >= 0 else ~number).bit_length() // 5 + 1
    codes = ((number >> 5 * k & 31) + 32 * (k < groups - 1) for k in range(groups))
    return "".join(chr(48 + code) for code in codes)
