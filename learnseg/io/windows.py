"""Detection windows as files list them: reading a CSV file, and finding the images it names."""

import csv
import filecmp
import io
import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile
from math import nan
from operator import eq
from os.path import isfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from charset_normalizer import from_bytes

from learnseg.io.decoding import decode
from learnseg.io.files import PathLike, reading
from learnseg.io.folders import (
    IMAGE_SUFFIXES,
    SHAPE_SUFFIXES,
    assign_partners,
    list_files,
    name_key,
    stem_key,
)
from learnseg.io.orientation import swaps_sides, upright_window
from learnseg.io.shapes import read_drawing


@dataclass(frozen=True)
class Detection:
    """One entry of a file of windows.

    Attributes
    ----------
    image : str
        The image's stem, name or path.
    place : str
        Where the entry stands, for messages.
    window : (x0, y0, x1, y1)
    score, category, category_id, image_id
        None where the file has none.
    size : (height, width) or None
        The image's, according to the file.
    relative : bool
        The window is in shares of the image's sides, until `upright_detections` is given those.
    problem : str or None
        Why the entry could not be read. Its window is then NaN.
    turned : (EXIF orientation, Detection) or None
        If the window was turned with its image: how, and the entry as it is listed.
    """

    image: str
    place: str
    window: tuple[float, ...] = (nan,) * 4
    score: float | None = None
    category: str | None = None
    category_id: int | str | None = None
    image_id: int | str | None = None
    size: tuple[int, int] | None = None
    relative: bool = False
    problem: str | None = None
    turned: "tuple[int, Detection] | None" = None

    @property
    def category_keys(self) -> set[str]:
        """The category's name and id, in lower case."""
        return {str(key).casefold() for key in (self.category, self.category_id) if key is not None}


def select_detections(
    detections: Sequence[Detection],
    categories: Collection[str] = (),
    min_score: float | None = None,
) -> list[Detection]:
    """Keep the entries of some categories, by name or id, whose score is at least `min_score`."""
    wanted = {category.strip().casefold() for category in categories}
    readable = [one for one in detections if one.problem is None]
    known = {key for one in readable for key in one.category_keys}
    if readable and wanted and not wanted & known:
        raise ValueError(
            f"no window has the category {' or '.join(categories)}; "
            f"they have {', '.join(sorted(known)[:200]) or 'no categories'}"
        )
    unscored = [one for one in readable if one.score is None]
    if min_score is not None and unscored:
        raise ValueError(f"{unscored[0].place} has no score to filter by")

    def is_kept(one: Detection) -> bool:
        other_kind = wanted and not wanted & one.category_keys
        if other_kind and (one.category_keys or one.problem is None):
            return False
        return min_score is None or one.score is None or one.score >= min_score

    return list(filter(is_kept, detections))


def match_names(names: Iterable[str], images: Iterable[Path], base: Path) -> dict[str, Path]:
    """Map those names that belong to one of `images`, whose stems differ, to their image.

    A name is a stem, a file name or a path, which may be relative to `base`.
    """
    by_stem = {stem_key(image): image for image in images}
    by_number = defaultdict(list)
    for stem, image in by_stem.items():
        if stem.isdigit():
            by_number[stem.lstrip("0")].append(image)
    rivals = defaultdict(list)
    for name in dict.fromkeys(names):
        path = _folded(name)
        found = by_stem.get(path.stem) if path.suffix in IMAGE_SUFFIXES else None
        found = found or by_stem.get(path.name)
        # Spreadsheets drop the leading zeros of a stem that looks like a number.
        if found is None and path.name.isdigit() and len(by_number[path.name]) == 1:
            found = by_number[path.name][0]
        if found is not None and not _is_another_file(name, found, base):
            rivals[found].append(name)
    return {name: image for image, some in rivals.items() for name in _likeliest(some, image)}


def _folded(name: str) -> PurePosixPath:
    return PurePosixPath(name_key(name).replace("\\", "/"))


def _is_another_file(name: str, image: Path, base: Path) -> bool:
    if len(_folded(name).parts) == 1 or not image.is_file():
        return False
    places = (folder / name.replace("\\", "/") for folder in (base, Path()))
    # Unlike Path.is_file, this does not raise for a name that is too long.
    files = list(filter(isfile, places))
    return bool(files) and not any(filecmp.cmp(file, image, shallow=False) for file in files)


def _likeliest(names: list[str], image: Path) -> list[str]:
    """Of `train/1.jpg` and `val/1.jpg`, or of `a.jpg` and `a.png`, only one can be the image."""
    own = _folded(str(image.absolute()))
    paths = {name: _folded(name) for name in names}
    if any(path.name == own.name for path in paths.values()):
        paths = {
            n: p
            for n, p in paths.items()
            if p.name == own.name or p.stem != own.stem or not p.suffix
        }
    folders = {path.parts[-2::-1] for path in paths.values() if len(path.parts) > 1}
    shared = {
        folder: sum(takewhile(bool, map(eq, folder, own.parts[-2::-1]))) for folder in folders
    }
    best = [folder for folder in folders if shared[folder] == max(shared.values())]
    exact = [folder for folder in folders if shared[folder] == len(folder)]
    if len(best) > 1 and not exact:
        raise ValueError(f"{' and '.join(list(paths)[:2])} could both be {image}; keep one")
    kept = {*exact, *(best if len(best) == 1 else ())}
    return [n for n, path in paths.items() if len(path.parts) == 1 or path.parts[-2::-1] in kept]


logger = logging.getLogger("learnseg")

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_IMAGE = ("image", "filename", "file", "imagename", "imagepath", "path", "imageid")
_CORNERS = (
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("left", "top", "right", "bottom"),
)
# A corner and a size, or a centre and a size.
_CORNER_AND_SIZE = [
    (*start, *size)
    for start in (
        ("x", "y"),
        ("x0", "y0"),
        ("x1", "y1"),
        ("xmin", "ymin"),
        ("left", "top"),
        ("bx", "by"),
    )
    for size in (("w", "h"), ("width", "height"))
]
# ImageJ's X and Y are a centroid, so its BX and BY come first.
_CORNER_AND_SIZE = [*_CORNER_AND_SIZE[::-1], ("bboxx", "bboxy", "bboxwidth", "bboxheight")]
_CENTRE_AND_SIZE = [
    (*centre, *size)
    for centre in (("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("xcentre", "ycentre"))
    for size in (("w", "h"), ("width", "height"))
]
_LAYOUTS = (*_CORNERS, *_CORNER_AND_SIZE, *_CENTRE_AND_SIZE)
_IMAGE_SIZES = (("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("width", "height"))
_OPTIONAL = {
    "score": ("score", "confidence"),
    "category": ("category", "categoryid", "class", "classname", "label", "labelname"),
}
_TOTALS = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|count|mean|average)\W*", re.I
)
# 1,234 or 1.234: a coordinate whose mark may set off either thousands or decimals.
_TWO_FACED = re.compile(r"[-+]?[1-9]\d?[.,]\d{3}")


def read_window_table(path: PathLike, images: Collection[Path] = ()) -> list[Detection]:
    """Read a CSV file with the columns ``image,x0,y0,x1,y1`` or ``image,x,y,w,h``.

    It may also have ``score``, ``category``, and the image's ``width`` and ``height``.

    Parameters
    ----------
    path : path
    images : collection of Path, optional
        The files that it should name. A name in a code page must be among them.

    Returns
    -------
    list of Detection
        One a row. A row that cannot be read has a `problem`.
    """
    with reading(path) as file:
        raw = file.read_bytes()
        if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise ValueError("this is a workbook; save the sheet as CSV")
        decoded = from_bytes(raw).best()
        text = str(decoded or "")
        delimiter, n_above, header = _find_header(text)
        layout = next(names for names in _LAYOUTS if set(header) >= set(names))
        columns = _columns(header, layout)
        reader = _rows(text, delimiter)
        rows = [
            (f"{path}, line {reader.line_num}", [cell.strip() for cell in row])
            for row in islice(reader, n_above + 1, None)
            if "".join(row).strip() and _keys(row) != header
        ]
        rows = [row for row in rows if not _is_total(row[1], columns["image"], images, file.parent)]
    numeric = [columns[key] for key in columns if key not in ("image", "category")]
    numbers = [row[column] for _, row in rows for column in numeric if column < len(row)]
    mark = _decimal_mark(numbers, delimiter)
    is_unicode = decoded is not None and decoded.encoding.startswith("utf")
    detections = []
    for place, row in rows:
        cells = {key: row[column] if column < len(row) else "" for key, column in columns.items()}
        name = cells["image"]
        if not any(cells[side] for side in _CORNERS[0]):
            logger.warning("%s has no window, and is skipped", place)
        elif any(row[len(header) :]):
            problem = "the row has more cells than the header; are its decimal commas unquoted?"
            detections.append(Detection(name, place, problem=problem))
        elif not (is_unicode or name.isascii() or match_names([name], images, file.parent)):
            # A few accented letters are too little to tell one code page from another.
            problem = (
                f"the name {name} is not in UTF-8 and fits no image; save the file as CSV UTF-8"
            )
            detections.append(Detection(name, place, problem=problem))
        else:
            detections.append(_detection(cells, place, mark, layout))
    return detections


def _is_total(row: list[str], column: int, images: Collection[Path], base: Path) -> bool:
    """Whether a row is a spreadsheet's summary, and not an image that is called so."""
    name = (row[column] if column < len(row) else "") or next(filter(None, row))
    return bool(_TOTALS.fullmatch(name)) and not match_names([name], images, base)


def _rows(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _keys(row: list[str]) -> list[str]:
    keys = [re.sub(r"\(.*\)|[\W_]", "", cell).casefold() for cell in row]
    while keys and not keys[-1]:
        keys.pop()
    return keys


def _find_header(text: str) -> tuple[str, int, list[str]]:
    for delimiter in _DELIMITERS:
        for number, row in enumerate(islice(_rows(text, delimiter), _TITLE_ROWS)):
            keys = _keys(row)
            if set(keys) & set(_IMAGE) and any(set(keys) >= set(names) for names in _LAYOUTS):
                return delimiter, number, keys
    first = text.strip().partition("\n")[0].strip()
    raise ValueError(
        "found no header with the columns image,x0,y0,x1,y1 or image,x,y,w,h, "
        f"separated by commas, semicolons or tabs; the file starts with {first[:80]!r}"
    )


def _columns(header: list[str], layout: tuple[str, ...]) -> dict[str, int]:
    names = dict(zip(_CORNERS[0], layout, strict=True))
    for size in _IMAGE_SIZES[::-1]:
        if set(size) <= set(header) - set(layout):
            names["width"], names["height"] = size
    for key, choices in {"image": _IMAGE, **_OPTIONAL}.items():
        if present := [name for name in choices if name in header]:
            names[key] = present[0]
    if twice := [name for name in names.values() if header.count(name) > 1]:
        raise ValueError(f"the header has the column {twice[0]} twice")
    return {key: header.index(name) for key, name in names.items()}


def _decimal_mark(cells: list[str], delimiter: str) -> str | None:
    """The mark that the file's unambiguous numbers agree on."""
    if delimiter != ";" and not any("," in cell for cell in cells):
        return "."
    clear = (cell for cell in cells if not _TWO_FACED.fullmatch(cell))
    marks = {found[1] for cell in clear if (found := re.search(r"([.,])\d+$", cell))}
    return marks.pop() if len(marks) == 1 else None


def _detection(
    cells: dict[str, str], place: str, mark: str | None, layout: tuple[str, ...]
) -> Detection:
    image = cells["image"]
    try:
        if not image:
            raise ValueError("the image's name is missing")
        named = zip(_CORNERS[0], layout, strict=True)
        x0, y0, x1, y1 = (_number(cells[side], column, mark) for side, column in named)
        sides = [_number(cells[s], s, mark) for s in ("height", "width") if cells.get(s)]
        score = _number(cells["score"], "score", mark) if cells.get("score") else None
    except ValueError as error:
        return Detection(image, place, problem=str(error))
    if layout in _CENTRE_AND_SIZE:
        x0, y0 = x0 - x1 / 2, y0 - y1 / 2
    window = (x0, y0, x1, y1) if layout in _CORNERS else (x0, y0, x0 + x1, y0 + y1)
    # Beside corners, a width and a height may also be the window's own.
    is_own = np.allclose(sides or 0, [window[3] - window[1], window[2] - window[0]], atol=1)
    size = (round(sides[0]), round(sides[1])) if len(sides) == 2 and not is_own else None
    category = cells.get("category") or None
    return Detection(image, place, window, score, category, size=size)


def read_window_files(path: Path, images: Collection[Path]) -> list[Detection]:
    """Read the boxes in a Pascal VOC, YOLO or LabelMe file, or in a folder with one an image."""
    files = list_files(path, SHAPE_SUFFIXES) if path.is_dir() else [path]
    owners: dict[str, list[Path]] = {stem_key(image): [] for image in images}
    # Beside a.xml, a_2.xml is another image's file, which may not have been given.
    assign_partners(
        [f for f in files if {stem_key(f), stem_key(Path(f.stem))} & owners.keys()], owners
    )
    if not any(owners.values()):
        raise ValueError(
            f"{path} holds no Pascal VOC .xml, YOLO .txt or LabelMe .json file that is named like "
            f"an image, such as {next(iter(images))}; a CSV or COCO file is given by its own name"
        )
    found = []
    for image in images:
        for file in owners[stem_key(image)]:
            try:
                drawing = read_drawing(file)
            except ValueError as error:
                problem = str(error).removeprefix(f"{file}: ")
                found.append(Detection(image.name, str(file), problem=problem))
                continue
            found += [
                Detection(
                    image.name,
                    f"{file}, object {number}",
                    *(shape.box, shape.score, shape.name, shape.number),
                    size=drawing.size,
                    relative=drawing.relative,
                )
                for number, shape in enumerate(drawing.objects(), 1)
            ]
    return found


def _number(cell: str, column: str, mark: str | None) -> float:
    text = cell.replace("−", "-")
    if _TWO_FACED.fullmatch(text):
        if mark is None:
            raise ValueError(
                f"{column} is {cell}, whose mark may set off thousands or decimals; "
                "write it without the mark, or with another number of decimals"
            )
        text = text if mark in text else re.sub("[.,]", "", text)
    # Marks of thousands: spaces, or whichever of the point and the comma comes first.
    text = re.sub(r"(?<=\d)(?:[\s'](?=\d{3}\b)|,(?=\d{3}\.)|\.(?=\d{3},))", "", text)
    try:
        number = float(text.replace(",", ".").replace("%", "e-2" if column == "score" else "%"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(
            f"{column} is {cell!r}, not a finite number" if cell else f"{column} is missing"
        )
    return number


_SLACK = 0.05  # Detectors' windows stick out by up to this share of a side.


def upright_detections(
    detections: Sequence[Detection], image: Path, shape: tuple[int, ...]
) -> list[Detection]:
    """Turn an image's windows if their annotation file gives its stored size.

    `shape` is the upright image's. Windows that come with no size, and fit only the stored pixels,
    get a `problem`: the windows of other images in their file could be wrong unnoticed.
    """
    shown, swapped = shape[:2], shape[1::-1]
    detections = [_in_pixels(one, swapped) for one in detections]
    good = [one for one in detections if one.problem is None]
    if shown == swapped or not good or not all(_fits(one, swapped) for one in good):
        return list(detections)
    stated = all(one.size == swapped for one in good)
    if not stated and all(one.size or _fits(one, shown) for one in good):
        return list(detections)
    with reading(image) as file:
        orientation = decode(file).orientation
    if not swaps_sides(orientation):
        return list(detections)

    def turned(one: Detection) -> Detection:
        if not stated:
            problem = (
                f"the image's windows fit its stored pixels, but its EXIF rotation makes it "
                f"{shown[1]}×{shown[0]}; give windows inside the image as viewers show it"
            )
            return replace(one, problem=problem)
        window = upright_window(one.window, orientation, shown)
        return replace(one, window=window, size=(shown[0], shown[1]), turned=(orientation, one))

    return [one if one.problem else turned(one) for one in detections]


def _in_pixels(detection: Detection, sides: tuple[int, ...]) -> Detection:
    if not detection.relative:
        return detection
    # Six decimals of a share are a thousandth of a pixel off.
    window = np.round(np.multiply(detection.window, sides * 2), 2)
    return replace(detection, window=tuple(window.tolist()), relative=False)


def _fits(detection: Detection, shape: tuple[int, ...]) -> bool:
    _, _, right, bottom = detection.window
    return right <= (1 + _SLACK) * shape[1] and bottom <= (1 + _SLACK) * shape[0]
