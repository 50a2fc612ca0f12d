"""Windows in a CSV file, as programs and spreadsheets save it."""

import csv
import io
import json
import logging
import math
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from learnseg.io.detections import Detection, match_names
from learnseg.io.reading import PathLike, reading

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
_OPTIONAL = {
    "score": ("score", "confidence"),
    "category": ("category", "categoryid", "class", "label"),
}
_TOTALS = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|count|mean|average)\W*", re.I
)
# What spreadsheets on Windows and macOS call plain CSV.
_CODE_PAGES = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1257"),
    *("mac_roman", "cp850", "cp932", "gbk", "cp949", "cp950"),
)
# 1,234 or 1.234: a coordinate whose mark may set off either thousands or decimals.
_TWO_FACED = re.compile(r"[-+]?[1-9]\d?[.,]\d{3}")


def read_window_table(path: PathLike, images: Collection[Path] = ()) -> list[Detection]:
    """Read a CSV file with the columns ``image,x0,y0,x1,y1`` and perhaps ``score,category``.

    Parameters
    ----------
    path : path
    images : collection of Path, optional
        The files that it should name. They tell the encoding of a table that is not in Unicode.

    Returns
    -------
    list of Detection
        One a row. A row that cannot be read has a `problem`.
    """
    with reading(path) as file:
        raw = file.read_bytes()
        if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise ValueError("this is a workbook; save the sheet as CSV")
        text = raw.decode(_encoding(raw, images, file.parent), errors="replace")
        delimiter, n_above, header = _find_header(text)
        columns = _columns(header)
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
    detections = []
    for place, row in rows:
        cells = {key: row[column] if column < len(row) else "" for key, column in columns.items()}
        if not any(cells[side] for side in _CORNERS[0]):
            logger.warning("%s has no window, and is skipped", place)
        elif any(row[len(header) :]):
            problem = "the row has more cells than the header; are its decimal commas unquoted?"
            detections.append(Detection(cells["image"], place, problem=problem))
        else:
            detections.append(_detection(cells, place, mark))
    return detections


def _encoding(raw: bytes, images: Collection[Path], base: Path) -> str:
    """Unicode if the bytes are that, and else the code page that finds the most images."""
    unicode = json.detect_encoding(raw)
    with suppress(UnicodeDecodeError):
        raw.decode(unicode)
        return unicode
    if unicode != "utf-8":
        return unicode
    text = raw.decode("latin-1")  # One character a byte, so that a cell gives its bytes back.
    delimiter, _, header = _find_header(text)
    column = _columns(header)["image"]
    cells = {row[column].encode("latin-1") for row in _rows(text, delimiter) if column < len(row)}
    foreign = sorted(cell.strip() for cell in cells if not cell.isascii())
    found = {}
    for encoding in (unicode, *_CODE_PAGES):
        names = [cell.decode(encoding, errors="replace") for cell in foreign]
        owners = match_names(names, images, base)
        found[encoding] = [owners.get(name) for name in names]
    counts = {encoding: len(foreign) - some.count(None) for encoding, some in found.items()}
    best = [encoding for encoding in found if counts[encoding] == max(counts.values())]
    return best[0] if all(found[encoding] == found[best[0]] for encoding in best) else unicode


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
            if set(keys) & set(_IMAGE) and any(set(keys) >= set(names) for names in _CORNERS):
                return delimiter, number, keys
    first = text.strip().partition("\n")[0].strip()
    raise ValueError(
        "found no header with the columns image,x0,y0,x1,y1 (corners, not a width and height), "
        f"separated by commas, semicolons or tabs; the file starts with {first[:80]!r}"
    )


def _columns(header: list[str]) -> dict[str, int]:
    corners = next(names for names in _CORNERS if set(header) >= set(names))
    names = dict(zip(_CORNERS[0], corners, strict=True))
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


def _detection(cells: dict[str, str], place: str, mark: str | None) -> Detection:
    image = cells["image"]
    try:
        if not image:
            raise ValueError("the image's name is missing")
        if "\N{REPLACEMENT CHARACTER}" in image:
            raise ValueError(f"the name {image} is not in UTF-8; save the file as CSV UTF-8")
        window = tuple(_number(cells[side], side, mark) for side in _CORNERS[0])
        score = _number(cells["score"], "score", mark) if cells.get("score") else None
    except ValueError as error:
        return Detection(image, place, problem=str(error))
    return Detection(image, place, window, score, cells.get("category") or None)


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
