"""COCO JSON: detectors' results, annotation files, and run-length masks."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from learnseg.io.files import PathLike, atomic_write, file_version, naming, read_json, reading
from learnseg.io.folders import name_key, stem_key
from learnseg.io.legend import ask
from learnseg.io.outputs import Table
from learnseg.io.shapes import Drawing, Shape, box_around, polygon_mask, run_mask
from learnseg.io.windows import Detection, match_names

_MARK = {"software": "learnseg"}

# A mask as COCO's compressed run lengths.
Runs = dict[str, Any]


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
        return _index(read_json(file))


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
        entries = read_json(file)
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


def is_coco(file: Path) -> bool:
    """Whether this is a COCO annotation file."""
    return file.suffix.lower() == ".json" and file.is_file() and _catalogue(file) is not None


def listed_files(file: Path) -> list[Path]:
    """An annotation file's images, as if it were their folder."""
    catalogue = _catalogue(file)
    images = catalogue.index.images.values() if catalogue else ()
    return [file / PureWindowsPath(image["file_name"]).name for image in images]


def listed_image(file: Path, image: Path) -> dict[str, Any] | None:
    """An annotation file's entry for an image, or for a prediction of the same stem."""
    catalogue = _catalogue(file)
    assert catalogue is not None
    entries = catalogue.by_stem.get(stem_key(image), [])
    if len(entries) > 1:
        names = match_names([one["file_name"] for one in entries], [image], file.parent)
        entries = [one for one in entries if one["file_name"] in names]
        if len(entries) != 1:
            raise ValueError(f"{file} lists several images that could be {image}; keep one")
    return entries[0] if entries else None


def coco_drawing(file: Path, image: Path | None) -> Drawing:
    """An image's polygons and run lengths. Crowds are void."""
    if image is None:
        raise ValueError(f"{file} holds the labels of many images; give the image to read")
    catalogue, entry = _catalogue(file), listed_image(file, image)
    if catalogue is None or entry is None:
        raise ValueError(f"{file} does not list {image}")
    index, shapes = catalogue.index, []
    with naming(file):
        for one in catalogue.annotations.get(str(entry["id"]), []):
            key, outline = str(_whole(one.get("category_id"))), one.get("segmentation")
            shapes.append(
                Shape(
                    index.categories[key]["name"] if key in index.categories else key,
                    _corners(_segmentation_box(outline)) if outline else (0, 0, 0, 0),
                    partial(_segmentation_mask, outline) if outline else None,
                    is_crowd=one.get("iscrowd") in (1, "1"),
                )
            )
    numbered = {int(key): one["name"] for key, one in index.categories.items() if key.isdecimal()}
    # 0 is the background's value.
    shift = int(numbered.get(0, "background").strip("_").casefold() != "background")
    names = {number + shift: name for number, name in numbered.items()}
    size = index.with_image(Detection("", ""), entry["id"]).size
    return Drawing(shapes, size, names, layered=False)


@dataclass(frozen=True)
class _Catalogue:
    index: CocoIndex
    by_stem: dict[str, list[dict[str, Any]]]
    annotations: dict[str, list[dict[str, Any]]]  # By their image's id.


def _catalogue(file: Path) -> _Catalogue | None:
    return _read_catalogue(file, file_version(file))


@lru_cache(maxsize=2)
def _read_catalogue(file: Path, version: object) -> _Catalogue | None:
    with reading(file):
        content = read_json(file)
        if not isinstance(content, dict) or not content.keys() >= {"images", "annotations"}:
            return None
        found = _Catalogue(_index(content), {}, {})
        for image in found.index.images.values():
            stem = stem_key(Path(PureWindowsPath(image["file_name"]).name))
            found.by_stem.setdefault(stem, []).append(image)
        for one in content["annotations"]:
            if "segments_info" in one:
                raise ValueError(
                    "learnseg does not read COCO's panoptic format; give its PNG files"
                )
            found.annotations.setdefault(str(_whole(one.get("image_id"))), []).append(one)
        return found


def read_scored_masks(
    results: Path, names: Sequence[str], others: bool = False
) -> list[list[tuple[float, Runs]]]:
    """Return the (score, mask) pairs of each named image. `others` allows results of more images.

    `results` is a file of COCO results, or a folder that holds one as `segment` writes it.
    """
    file, entries = _scored_entries(results)
    by_stem: dict[str, list[dict[str, Any]]] = {}
    for one in entries:
        name = str(one.get("file_name") or f"{one['image_id']}.png")
        by_stem.setdefault(stem_key(Path(PureWindowsPath(name).name)), []).append(one)
    stems = [name_key(name) for name in names]
    if (strays := by_stem.keys() - stems) and not (others and by_stem.keys() & stems):
        raise ValueError(f"{file} has results for the image {min(strays)}, which has no truth")
    with naming(file):
        _one_category(entries, None)
        return [_scored(by_stem.get(stem, [])) for stem in stems]


def read_coco_objects(
    annotations: Path, results: Path, category: Any
) -> tuple[dict[str, tuple[Any, ...]], list[list[tuple[float, Runs]]]]:
    """Return one category's truth by image, as (size, objects, crowds), and the results."""
    catalogue, (file, entries) = _catalogue(annotations), _scored_entries(results)
    assert catalogue is not None
    index = catalogue.index
    everything = [one for some in catalogue.annotations.values() for one in some]
    names = {str(_whole(one.get("category_id"))): "" for one in everything}
    names |= {key: one["name"] for key, one in index.categories.items() if key in names}
    wanted = {str(one).casefold() for one in np.ravel([] if category is None else category)}
    chosen = [key for key, name in names.items() if not wanted or wanted & {key, name.casefold()}]
    if len(chosen) != 1 or len(wanted) > 1:
        choices = {name or key: f"for its objects of id {key}" for key, name in names.items()}
        if not choices:
            raise ValueError(f"{annotations} holds no object, so there is no recall")
        ask("mask AP is for one category at a time", "category", dict(list(choices.items())[:5]))
    found: dict[str, list[dict[str, Any]]] = {key: [] for key in index.images}
    with naming(file):
        for one in _one_category(entries, chosen[0]):
            key = str(_whole(one["image_id"]))
            # Without the annotation file, `segment` names an image by its stem.
            if "file_name" in one and (image := listed_image(annotations, Path(one["file_name"]))):
                key = str(image["id"])
            if key not in found:
                raise ValueError(f"it has results for the image {key}, which {annotations} lacks")
            found[key].append(one)
        # COCO's tools go through the images in the order of their ids, which breaks tied scores.
        keys = sorted(found, key=lambda key: (len(key), key))
        scored = [_scored(found[key]) for key in keys]
    truth = {}
    with naming(annotations):
        for key in keys:
            name, size = (
                index.images[key]["file_name"],
                index.with_image(Detection("", ""), key).size,
            )
            if size is None:
                raise ValueError(f"it does not give the size of {name}")
            kinds: tuple[list[Runs], list[Runs]] = [], []
            for one in catalogue.annotations.get(key, []):
                if str(_whole(one.get("category_id"))) == chosen[0]:
                    if not one.get("segmentation"):
                        raise ValueError(f"an object of {name} has a box, but no mask")
                    mask = _segmentation_mask(one["segmentation"], size)
                    kinds[one.get("iscrowd") in (1, "1")].append(encode_mask(mask, 0, 0, size))
            truth[name if name not in truth else f"{name} ({key})"] = size, *kinds
    return truth, scored


def _scored_entries(results: Path) -> tuple[Path, list[dict[str, Any]]]:
    with reading(results / RESULTS.name if results.is_dir() else results) as file:
        entries = read_json(file)
        if not isinstance(entries, list):
            raise ValueError("not COCO results, which are a list of objects")
        for number, one in enumerate(entries, 1):
            runs = one.get("segmentation") if isinstance(one, dict) else None
            if not (isinstance(runs, dict) and runs.keys() >= {"size", "counts"}):
                raise ValueError(f'entry {number} has no "segmentation" in run lengths')
            if "image_id" not in one or not _is_number(one.get("score")):
                raise ValueError(f'entry {number} lacks its "image_id" or its "score"')
        return file, entries


def _one_category(entries: list[dict[str, Any]], wanted: str | None) -> list[dict[str, Any]]:
    """A model of one class may give it any id. Of several, the truth's is kept."""
    keys = [str(_whole(one.get("category_id"))) for one in entries]
    if len(set(keys)) < 2:
        return entries
    if wanted is None:
        raise ValueError("it has several categories; score it against a COCO annotation file")
    return [one for one, key in zip(entries, keys, strict=True) if key == wanted]


def _scored(entries: list[dict[str, Any]]) -> list[tuple[float, Runs]]:
    return [(float(one["score"]), _compressed(one["segmentation"])) for one in entries]


def _segmentation_mask(segmentation: Any, size: tuple[int, int]) -> np.ndarray:
    if not isinstance(segmentation, dict):
        return polygon_mask(segmentation if np.ndim(segmentation[0]) else [segmentation], size)
    if tuple(segmentation["size"]) != size:
        raise ValueError(f"run lengths of size {segmentation['size']} are on an image of {size}")
    return run_mask(_compressed(segmentation))


def _compressed(runs: dict[str, Any]) -> Any:
    from pycocotools import mask as coco_masks

    height, width = map(int, runs["size"])
    if isinstance(runs["counts"], list):
        if sum(runs["counts"]) != height * width:
            raise ValueError("the run lengths do not add up to their image")
        return coco_masks.frPyObjects(runs, height, width)
    return runs


def _segmentation_box(segmentation: Any) -> list[float]:
    """As a "bbox"."""
    from pycocotools import mask as coco_masks

    if isinstance(segmentation, dict):
        return list(coco_masks.toBbox(_compressed(segmentation)).tolist())
    x0, y0, x1, y1 = box_around(np.hstack(segmentation))
    return [x0, y0, x1 - x0, y1 - y0]


def _corners(box: Sequence[Any]) -> tuple[float, ...]:
    x, y, width, height = map(float, box)
    return x, y, x + width, y + height


def encode_mask(mask: np.ndarray, top: int, left: int, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the compressed run lengths of an image of `shape` that is empty but for a part.

    Examples
    --------
    >>> encode_mask(np.ones((2, 1), bool), 1, 1, (4, 3))
    {'size': [4, 3], 'counts': '525'}
    """
    # The runs come from the part alone, as an image may be huge and hold thousands of objects.
    height, width = shape[:2]
    columns, rows = np.nonzero(np.diff(mask.T, prepend=False, append=False))
    places, times = np.unique((columns + left) * height + rows + top, return_counts=True)
    # A run that ends at the foot of a column goes on if the next column starts with one.
    changes = places[(times == 1) & (places < height * width)]
    runs = np.diff(changes, prepend=0, append=height * width).tolist()
    counts = _compressed({"size": [height, width], "counts": runs})["counts"]
    return {"size": [height, width], "counts": counts.decode()}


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


RESULTS = Table("segments.json", "file_name", read_json, write_coco_results)


def _index(content: Any) -> CocoIndex:
    if not isinstance(content, dict) or "images" not in content:
        raise ValueError('not a COCO annotation file, which lists "images"')
    tables = []
    for kind, name in (("images", "file_name"), ("categories", "name")):
        entries = content.get(kind) or []
        for number, entry in enumerate(entries, 1):
            if not (isinstance(entry, dict) and "id" in entry and isinstance(entry.get(name), str)):
                raise ValueError(f'entry {number} of "{kind}" lacks its "id" or its "{name}"')
        entries = [one | {"id": _whole(one["id"]), name: one[name].strip()} for one in entries]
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
    if not box and entry.get("segmentation"):
        try:
            box = _segmentation_box(entry["segmentation"])
        except (KeyError, TypeError, ValueError) as error:
            return replace(found, problem=f'its "segmentation" cannot be read: {error}')
    if found.size is None and isinstance(runs := entry.get("segmentation"), dict):
        size = runs.get("size")
        found = replace(
            found, size=tuple(size) if isinstance(size, list) and len(size) == 2 else None
        )
    if not (isinstance(box, list) and len(box) == 4 and all(map(_is_number, box))):
        return replace(found, problem=f'"bbox" must be [x, y, width, height], not {box!r:.80}')
    if score is not None and not _is_number(score):
        return replace(found, problem=f'"score" must be a number, not {score!r:.80}')
    score = None if score is None else float(score)
    return replace(found, window=_corners(box), score=score)


def _whole(value: Any) -> Any:
    """Ids that went through a float array come out as 3.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_number(value: Any) -> bool:
    with suppress(OverflowError, TypeError, ValueError):
        return math.isfinite(float(value))
    return False
