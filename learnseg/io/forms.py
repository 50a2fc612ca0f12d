"""A TIFF's form: its axes, pixel size, place on the earth and nodata. Results are written in it."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from learnseg._checks import MAX_PIXELS, MAX_VALUES, missing_pixels
from learnseg.io.decoding import decode, is_tiff, split_slice, with_slices
from learnseg.io.files import atomic_write, reading
from learnseg.io.orientation import as_stored

_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_GDAL_METADATA, _GDAL_NODATA, _ORIENTATION = 42112, 42113, 274
_IMAGEJ_KEYS = (
    *("unit", "yunit", "zunit", "tunit", "spacing", "finterval", "fps"),
    *("xorigin", "yorigin", "zorigin"),
)
_LINEAR_UNITS = {9001: "m", 9002: "ft", 9003: "US survey ft"}
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "µm"}
_MICRONS = ("micron", "microns", "um", "μm", "\\u00B5m")
_METRES = {"nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0}
# Coarser figures in dots per inch are the size of a print, which every camera writes.
_LEAST_SCANNER_DPI = 600
_PROJECTED, _PIXEL_IS_POINT = 1, 2
_CLASSIC_TIFF_BYTES = 3 * 2**30
TILE = 512


@dataclass(frozen=True)
class Form:
    """What a file knows besides its pixels. The default is that of a plain picture.

    Attributes
    ----------
    axes, lengths
        Of the slices, less channels: "TZ" and (3, 5), say. Empty for a single image.
    alike : bool
        Whether all slices have one size, so that one TIFF can hold their results.
    unit : str
    spacing : (height, width)
        Of a pixel, in that unit.
    depth : float or None
        The distance between slices in that unit, if it is known.
    transform : (2, 3) array or None
        From the (column, row, 1) of a pixel's centre to map coordinates.
    has_nodata : bool
        Whether the file names a value that marks missing pixels.
    large : bool
        Whether it must be read block by block.
    orientation : int
        The EXIF code. Results are stored the same way up as the input, which its tags describe.
    dialect : {"plain", "imagej", "ome"}
    options, metadata, tags
        For tifffile's writer.
    """

    axes: str = ""
    lengths: tuple[int, ...] = ()
    alike: bool = True
    unit: str = "pixel"
    spacing: tuple[float, float] = (1.0, 1.0)
    depth: float | None = 1.0
    transform: np.ndarray | None = None
    has_nodata: bool = False
    large: bool = False
    orientation: int = 1
    dialect: str = "plain"
    options: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    tags: tuple[tuple[Any, ...], ...] = ()

    @property
    def needs_tiff(self) -> bool:
        """Whether a PNG would lose some of it."""
        described = self.axes or self.tags or self.has_nodata or self.unit != "pixel"
        return self.large or (self.alike and bool(described))

    @property
    def run_length(self) -> int:
        """How many successive slices are neighbours in depth or time."""
        return self.lengths[-1] if self.lengths else 1


def read_form(path: Path) -> Form:
    """Read the form of any image file."""
    with reading(path) as file:
        file, index = split_slice(file)
        if not is_tiff(file):
            return Form(has_nodata=file.suffix.lower() == ".npy" and _holds_nan(path))
        n_slices = len(with_slices([file])) if index is None else 1
        with tifffile.TiffFile(file) as tiff:
            if not tiff.series:
                return Form()
            page = tiff.series[0].keyframe
            tags = tuple(
                (tag.code, tag.dtype, tag.count, _tag_value(tag.value), True)
                for tag in page.tags
                if tag.code in _GEO_TAGS
            )
            described = _stack_axes(tiff, n_slices) | _pixel_size(tiff, page)
            described |= _georeferencing(page) if tags else {}
            series = tiff.series[0]
            large = page.imagelength * page.imagewidth > MAX_PIXELS
            large |= n_slices == 1 and series.size > MAX_VALUES
            has_nodata = _GDAL_NODATA in page.tags
            form = Form(**described, tags=tags, has_nodata=has_nodata, large=large)
            orientation = int(page.tags.valueof(_ORIENTATION, 1)) if form.needs_tiff else 1
        if not form.needs_tiff and n_slices == 1 and series.dtype.kind == "f":
            return replace(form, has_nodata=_holds_nan(path))
    return replace(form, orientation=orientation)


def _holds_nan(path: Path) -> bool:
    return missing_pixels(decode(path).colour) is not None


def _tag_value(value: Any) -> Any:
    return value.encode() if isinstance(value, str) else value


def _stack_axes(tiff: tifffile.TiffFile, n_slices: int) -> dict[str, Any]:
    if n_slices == 1:
        return {}
    first = tiff.series[0]
    kept = [(a, n) for a, n in zip(first.axes, first.shape, strict=True) if a not in "YXCS"]
    axes, lengths = "".join(axis for axis, _ in kept), tuple(length for _, length in kept)
    if prod(lengths) == n_slices:
        return {"axes": axes, "lengths": lengths}
    # Several series: the positions of a plate, or pages that were written one by one.
    n_series = sum(series.shape == first.shape for series in tiff.series)
    if n_series * prod(lengths) != n_slices:
        return {"axes": "QZ", "lengths": (n_slices, 1), "alike": False}
    if tiff.is_ome:
        return {"axes": "R" + (axes or "Z"), "lengths": (n_series, *(lengths or (1,)))}
    return {"axes": "Q" + axes, "lengths": (n_series, *lengths)}


def _pixel_size(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> dict[str, Any]:
    found: dict[str, Any] = {}
    unit: Any = None
    sizes: list[Any] = [None, 1.0, 1.0]  # Depth, height and width.
    per_unit = [page.tags.valueof(f"{axis}Resolution", (0, 1)) for axis in "XY"]
    if all(map(all, per_unit)):
        found["options"] = {"resolution": per_unit, "resolutionunit": page.resolutionunit}
        sizes[1:] = [length / count for count, length in per_unit[::-1]]
        unit = _RESOLUTION_UNITS.get(page.resolutionunit)
        unit = None if unit == "inch" and sizes[2] * _LEAST_SCANNER_DPI > 1.001 else unit
    units = [unit] * 3
    if tiff.is_ome:
        pixels = ElementTree.fromstring(str(tiff.ome_metadata)).find(".//{*}Pixels")
        given = {} if pixels is None else pixels.attrib
        notes = {k: v for k, v in given.items() if k.startswith(("PhysicalSize", "TimeIncrement"))}
        found |= {"dialect": "ome", "metadata": notes}
        if "PhysicalSizeX" in notes:
            sizes = [notes.get(f"PhysicalSize{axis}") for axis in "ZYX"]
            sizes[1] = sizes[1] or sizes[2]
            units = [notes.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"]
    elif notes := tiff.imagej_metadata or (tiff.shaped_metadata or [{}])[0]:
        notes = {key: notes[key] for key in _IMAGEJ_KEYS if key in notes}
        found |= {"dialect": "imagej" if tiff.is_imagej else "plain", "metadata": notes}
        if tiff.is_imagej:
            found["metadata"] = {key: _ascii(value) for key, value in notes.items()}
        unit = notes.get("unit", unit)
        sizes[0] = notes.get("spacing", 1.0 if tiff.is_imagej else None)
        units = [notes.get(key, unit) for key in ("zunit", "yunit", "unit")]
    *others, unit = ["µm" if one in _MICRONS else one for one in units]
    if unit in (None, "", "pixel", "pixels"):
        return found
    depth, height = (_converted(size, own, unit) for size, own in zip(sizes, others, strict=False))
    if not height:
        return found
    return found | {"unit": unit, "spacing": (height, float(sizes[2])), "depth": depth}


def _ascii(value: Any) -> Any:
    """Text as ImageJ itself writes it."""
    if not isinstance(value, str):
        return value
    return "".join(letter if letter.isascii() else f"\\u{ord(letter):04X}" for letter in value)


def _converted(size: Any, unit: Any, wanted: str) -> float | None:
    if size is None or (unit != wanted and not {unit, wanted} <= _METRES.keys()):
        return None
    return abs(float(size)) * (1 if unit == wanted else _METRES[unit] / _METRES[wanted])


def _georeferencing(page: tifffile.TiffPage) -> dict[str, Any]:
    keys, value = page.geotiff_tags or {}, page.tags.valueof
    if matrix := value("ModelTransformationTag"):
        transform = np.reshape(matrix, (4, 4))[:2, [0, 1, 3]]
    elif (scale := value("ModelPixelScaleTag")) and (tie := value("ModelTiepointTag")):
        transform = np.array([[scale[0], 0, tie[3]], [0, -scale[1], tie[4]]])
        transform[:, 2] -= transform[:, :2] @ tie[:2]
    else:  # Control points are copied, but give no pixel size.
        return {}
    if keys.get("GTRasterTypeGeoKey") != _PIXEL_IS_POINT:
        transform[:, 2] += transform[:, :2] @ [0.5, 0.5]
    if keys.get("GTModelTypeGeoKey") != _PROJECTED:  # A degree has no one length.
        return {"transform": transform, "unit": "pixel", "spacing": (1.0, 1.0)}
    width, height = np.hypot(*transform[:, :2]).tolist()
    unit = _LINEAR_UNITS.get(keys.get("ProjLinearUnitsGeoKey", 0), "map unit")
    return {"transform": transform, "unit": unit, "spacing": (height, width), "depth": None}


class ResultTiff:
    """A result that grows slice by slice, or tile by tile, and is then saved in a form.

    The parts wait on disk, since only the last one settles the type and the nodata value.

    | Parts | Are saved as | Or, with nodata |
    |---|---|---|
    | bool | 0 and 255 | 0 and 1, and 255 |
    | integers | The smallest type | The same, and its greatest value |
    | floats | float32; 8 bits if `rounded` | float32, and NaN |

    Parameters
    ----------
    path : Path
    form : Form
    rounded : bool, default False
    names : dict, optional
        The name of each integer value, or of each channel of floats.
    palette : (K, 3) uint8 array, optional
    """

    def __init__(
        self,
        path: Path,
        form: Form,
        *,
        rounded: bool = False,
        names: Mapping[int, str] | None = None,
        palette: np.ndarray | None = None,
    ) -> None:
        self.path, self.form = path, form
        self._rounded, self._names, self._palette = rounded, names or {}, palette
        self._parts: Any = None
        self._count, self._has_nodata = 0, form.has_nodata
        self._range = [0, *self._names]

    def add(self, values: np.ndarray, missing: np.ndarray | None) -> None:
        """Add the next upright (H, W) or (H, W, K) part, and which of its pixels are nodata."""
        if self._parts is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._parts = tempfile.TemporaryFile(dir=self.path.parent)  # noqa: SIM115
        values = as_stored(values, self.form.orientation)
        missing = (
            np.zeros(0, bool) if missing is None else as_stored(missing, self.form.orientation)
        )
        np.save(self._parts, values)
        np.save(self._parts, missing)
        self._shape, self._kind = values.shape, values.dtype.kind
        self._count, self._has_nodata = self._count + 1, self._has_nodata or bool(missing.any())
        self._range = [min(*self._range, values.min()), max(*self._range, values.max())]

    def save(self, size: Sequence[int] | None = None) -> None:
        """Write the file. Given an image's `size`, the parts are its tiles, row by row."""
        form, (dtype, nodata) = self.form, self._encoding()
        n_channels, size_of_all = prod(self._shape[2:]), tuple(size or self._shape[:2])
        # ImageJ's dialect has no tiles, few types, and only channels stored as pages.
        dialect = "plain" if size and form.dialect == "imagej" else form.dialect
        if dialect == "imagej" and dtype not in (np.uint8, np.uint16):
            dtype = np.dtype(np.float32)
        as_pages = n_channels > 1 and not size and (dialect != "plain" or bool(form.axes))
        n_series = form.lengths[0] if dialect == "ome" and form.axes[:1] == "R" else 1
        axes, shape = form.axes[n_series > 1 :], form.lengths[n_series > 1 :]
        if as_pages:
            axes, shape = axes + "CYX", (*shape, n_channels, *size_of_all)
        else:
            axes += "YX" + "S" * (n_channels > 1)
            shape = (*shape, *size_of_all, *(n_channels,) * (n_channels > 1))
        options: dict[str, Any] = dict(form.options, photometric="minisblack", compression="zlib")
        options |= {"planarconfig": "contig"} if axes[-1] == "S" else {}
        options |= {"tile": (TILE, TILE)} if size else {}
        if self._palette is not None and dtype == np.uint8:
            colours = np.zeros((3, 256), np.uint16)
            colours[:, : len(self._palette)] = self._palette.T * np.uint16(257)
            options |= {"photometric": "palette", "colormap": colours}
        parts = self._encoded(dtype, nodata)
        if as_pages:
            parts = (page for part in parts for page in np.moveaxis(part, 2, 0))
        big = n_series * prod(shape) * dtype.itemsize > _CLASSIC_TIFF_BYTES
        flags: dict[str, Any] = {
            "bigtiff": big,
            "imagej": dialect == "imagej",
            "ome": dialect == "ome",
        }
        with (
            self._parts,
            atomic_write(self.path) as stream,
            tifffile.TiffWriter(stream, **flags) as tiff,
        ):
            for _ in range(n_series):
                tiff.write(
                    islice(parts, self._count * (n_channels if as_pages else 1) // n_series),
                    shape=shape,
                    dtype=dtype,
                    metadata={**form.metadata, "axes": axes},
                    extratags=self._tags(nodata),
                    maxworkers=1,
                    **options,
                )

    def _encoding(self) -> tuple[np.dtype, float | None]:
        if self._kind == "f" and (self._has_nodata or not self._rounded):
            return np.dtype(np.float32), np.nan if self._has_nodata else None
        low, high = map(int, self._range)
        dtype = smallest_type(low, high + self._has_nodata)
        return dtype, np.iinfo(dtype).max if self._has_nodata else None

    def _encoded(self, dtype: np.dtype, nodata: float | None) -> Iterator[np.ndarray]:
        self._parts.seek(0)
        for _ in range(self._count):
            values, missing = np.load(self._parts), np.load(self._parts)
            if self._kind in "bf" and dtype == np.uint8 and nodata is None:
                values = np.rint(values * np.float32(255))
            values = values.astype(dtype)
            if missing.any():
                values[missing] = nodata
            yield values

    def _tags(self, nodata: float | None) -> list[tuple[Any, ...]]:
        tags = list(self.form.tags)
        if nodata is not None:
            tags.append((_GDAL_NODATA, "s", 0, str(nodata), True))
        if self.form.orientation != 1:
            tags.append((_ORIENTATION, "H", 1, self.form.orientation, False))
        if self._names:
            notes = ElementTree.Element("GDALMetadata")
            for value, name in self._names.items():
                band = {"name": "DESCRIPTION", "sample": str(value), "role": "description"}
                about = band if self._kind == "f" else {"name": f"CLASS_{value}"}
                # GDAL unescapes the text twice.
                ElementTree.SubElement(notes, "Item", about).text = escape(name, quote=False)
            tags.append((_GDAL_METADATA, "s", 0, ElementTree.tostring(notes, "utf-8"), True))
        return tags


def smallest_type(low: int, high: int) -> np.dtype:
    """The smallest integer type that holds both values. Few programs open signed bytes."""
    signed = np.promote_types(np.min_scalar_type(min(low, -high - 1)), np.int16)
    return signed if low < 0 else np.min_scalar_type(high)
