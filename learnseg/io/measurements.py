"""The table of measurements: a row for each object or class, and its CSV file."""

import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from skimage import measure

from learnseg.io.files import as_spreadsheet_text, atomic_write
from learnseg.io.forms import Form
from learnseg.io.outputs import Row, Table

_SHAPE = ("axis_major_length", "axis_minor_length", "eccentricity", "orientation")
_INTENSITY = ("intensity_mean", "intensity_std", "intensity_min", "intensity_max")
# The columns' order. Those of each channel follow.
_FIRST = (
    *("image", "slice", "label", "class", "count", "unit", "pixels", "area", "fraction"),
    *("volume", "slices", "centroid_x", "centroid_y", "centroid_z", "map_x", "map_y"),
    *("perimeter", *_SHAPE, "solidity"),
)


def measure_regions(
    labels: np.ndarray, image: np.ndarray, form: Form, *, convex: bool, shape: bool = True
) -> dict[int, Row]:
    """Measure the pixels of each label but 0, in the form's unit.

    `convex` adds solidity, which suits objects and not scattered classes.
    """
    height, width = form.spacing
    image = np.atleast_3d(np.asarray(image))
    image = image if image.dtype.kind in "iu" else image.astype(np.float64)
    properties = ["label", "num_pixels", "area", "centroid", *_INTENSITY]
    properties += [*_SHAPE, *["solidity"] * convex] if shape else []
    # scikit-image has no perimeter for oblong pixels.
    if shape and np.isclose(height, width):
        properties, height = [*properties, "perimeter"], width
    columns = measure.regionprops_table(labels, image, properties, spacing=(height, width))
    names = {"num_pixels": "pixels", "centroid-0": "centroid_y", "centroid-1": "centroid_x"}
    for name in _INTENSITY:
        names |= {f"{name}-{c}": f"{name}_{c + 1}" for c in range(image.shape[2])}
    keys = [names.get(key, key) for key in columns]
    rows = [
        dict(zip(keys, row, strict=True))
        for row in zip(*map(np.ndarray.tolist, columns.values()), strict=True)
    ]
    return {row.pop("label"): row | {"pixels": int(row["pixels"])} for row in rows}


def pool_rows(parts: Sequence[Row]) -> Row:
    """The size, centroid and intensities of a region, from those of its parts."""
    weights = [part["pixels"] for part in parts]
    pooled: Row = {}
    for key in parts[0]:
        values = np.array([part.get(key) for part in parts])
        if key in ("pixels", "area"):
            pooled[key] = values.sum().item()
        elif key.startswith(("centroid", "intensity_mean")):
            pooled[key] = np.average(values, weights=weights).item()
        elif key.startswith(("intensity_min", "intensity_max")):
            pooled[key] = (values.min() if "min" in key else values.max()).item()
        elif key.startswith("intensity_std"):
            mean = key.replace("std", "mean")
            offsets = np.array([part[mean] for part in parts]) - pooled[mean]
            pooled[key] = np.sqrt(np.average(values**2 + offsets**2, weights=weights)).item()
    return pooled


def pool_sections(sections: Sequence[Row], form: Form) -> Row:
    """Measure an object of a volume. Its area and shape are those of its largest section."""
    largest, pooled = max(sections, key=lambda row: row["pixels"]), pool_rows(sections)
    places = [(row["slice"] - 1) % form.run_length for row in sections]
    depth = np.average(places, weights=[row["pixels"] for row in sections])
    row = largest | pooled | {"area": largest["area"], "slices": len(sections)}
    if form.depth is not None:
        row |= {"volume": pooled["area"] * form.depth, "centroid_z": depth.item() * form.depth}
    return row | {"slice": sections[0]["slice"]}


def with_map_coordinates(row: Row, form: Form) -> Row:
    """Add where the centroid lies on the earth, if the form says."""
    if form.transform is None or "centroid_x" not in row:
        return row
    x, y = row["centroid_x"] / form.spacing[1], row["centroid_y"] / form.spacing[0]
    return row | dict(zip(("map_x", "map_y"), (form.transform @ [x, y, 1]).tolist(), strict=True))


def _write(path: Path, rows: list[Row]) -> None:
    present = dict.fromkeys(key for row in rows for key in row)
    header = [key for key in _FIRST if key in present]
    header += [key for key in present if key not in _FIRST]
    # Text is quoted and numbers are not, so that a class called 007 is read as it was written.
    text = io.StringIO()
    table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    table.writerows([header, *([_cell(row.get(key, "")) for key in header] for row in rows)])
    content = text.getvalue()
    with atomic_write(path) as stream:
        # Without the mark, Excel reads the file in the machine's legacy code page.
        stream.write(content.encode("utf-8" if content.isascii() else "utf-8-sig", "replace"))


def _cell(value: str | float) -> str | float:
    if isinstance(value, str):
        return as_spreadsheet_text(value)
    return int(value) if float(value).is_integer() else float(f"{value:.10g}")


def _read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        # A spreadsheet that has saved the file has dropped its quotes.
        rows = csv.DictReader(stream, restval="")
        return [{key: _parsed(key, text) for key, text in row.items()} for row in rows]


def _parsed(column: str, text: str) -> str | float:
    with suppress(ValueError):
        return text if column in ("image", "class", "unit") else float(text)
    return text


MEASUREMENTS = Table("measurements.csv", "image", _read, _write)
