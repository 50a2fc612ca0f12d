"""Windows in a CSV file, as programs and spreadsheets save it."""

import csv
import io
import json
import logging
import math
import re
from itertools import islice
from typing import Any

from learnseg.io.detections import Detection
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
# 1,234 or 1.234: a coordinate whose mark may set off either thousands or decimals.
_TWO_FACED = re.compile(r"[-+]?[1-9]\d?[.,]\d{3}")


def read_window_table(path: PathLike) -> list[Detection]:
    """Read a CSV file with the columns ``image,x0,y0,x1,y1`` and perhaps ``score,category``.

    Parameters
    ----------
    path : path

    Returns
    -------
    list of Detection
        One a row. A row that cannot be read has a `problem`.
    """
    with reading(path) as file:
        raw = file.read_bytes()
        if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise ValueError("this is a workbook; save the sheet as CSV")
        text = raw.decode(json.detect_encoding(raw), errors="replace")
        delimiter, n_above, header = _find_header(text)
        columns = _columns(header)
        reader = _rows(text, delimiter)
        rows = [
            (f"{path}, line {reader.line_num}", [cell.strip() for cell in row])
            for row in islice(reader, n_above + 1, None)
            if "".join(row).strip() and _keys(row) != header
        ]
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
