"""One input's results, in each format that was asked for."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from learnseg import segmenters
from learnseg.cli.options import Format
from learnseg.cli.predictors import FoundObjects, Prediction, Predictor, Strengths
from learnseg.grouping.linking import Linker
from learnseg.io import write_image, write_ucm
from learnseg.io.coco import RESULTS, coco_result, encode_mask
from learnseg.io.files import as_spreadsheet_text
from learnseg.io.forms import Form, ResultTiff, smallest_type
from learnseg.io.measurements import (
    MEASUREMENTS,
    measure_regions,
    pool_sections,
    with_map_coordinates,
)
from learnseg.io.orientation import as_stored
from learnseg.io.outputs import Row
from learnseg.io.predictions import HIERARCHY_FOLDER
from learnseg.io.windows import Detection
from learnseg.labels.classes import Classes

_LARGEST_PNG_VALUE = 2**16 - 1


@dataclass(frozen=True, eq=False)
class Input:
    """An image or a stack, and the formats of its results."""

    file: Path
    slices: list[Path]
    form: Form
    formats: Collection[Format]
    as_tiff: bool  # Whether its masks are TIFFs.


class Slice(NamedTuple):
    """An image, which of its pixels are nodata, and what was found in it."""

    path: Path
    image: np.ndarray
    missing: np.ndarray | None
    found: Prediction
    orientation: int = 1


class _Layer(NamedTuple):
    """A PNG for each slice, or one TIFF for all, in a folder of the output."""

    folder: str
    draw: Callable[[Slice], np.ndarray]
    tiff: ResultTiff | None = None


class ResultWriter:
    """Takes an input's slices in order, and writes its files into `drafts`."""

    def __init__(self, command: str, source: Input, predictor: Predictor, drafts: Path) -> None:
        self.command, self.source, self.predictor, self.drafts = command, source, predictor, drafts
        self.found_something, self._seen_ids = False, {0}
        self._layers = self._plan_layers()
        self._linker, self._number, self._counted = Linker(), 0, 0
        # Classes and areas lie scattered, and get a row each whatever their number of pieces.
        self._scattered = bool(predictor.classes) or isinstance(predictor, Strengths)
        self._entries: list[Row] = []
        self._rows: list[Row] = []

    @property
    def n_objects(self) -> int:
        """How many objects a finder has found. One that goes on through slices counts once."""
        return len(self._seen_ids) - 1

    def names_and_keys(self) -> tuple[list[str], list[str]]:
        """Its files, with any hierarchies that would go stale, and its names in shared tables."""
        stems, names = [path.stem for path in self.source.slices], []
        for folder, _, tiff in self._layers:
            own = [f"{self.source.file.stem}.tif"] if tiff else [f"{stem}.png" for stem in stems]
            names += [folder + name for name in own]
        if isinstance(self.predictor, Strengths):
            names += [f"{HIERARCHY_FOLDER}/{stem}.mat" for stem in stems]
        keys = [
            *(path.name for path in self.source.slices),
            as_spreadsheet_text(self.source.file.name),
        ]
        return names, list(dict.fromkeys(keys))

    def add(self, one: Slice) -> None:
        """Write the next slice."""
        if one.missing is not None:
            one.found.map[one.missing] = -1 if self.predictor.classes else 0
        if self.predictor.links and self.source.form.axes:
            one = one._replace(found=self._linked(one.found))
        if isinstance(self.predictor, FoundObjects):
            self._seen_ids.update(np.unique(one.found.map).tolist())
        self.found_something |= bool(self._marked(one).any())
        for folder, draw, tiff in self._layers:
            if tiff:
                tiff.add(draw(one), one.missing)
            else:
                path = self.drafts / folder / f"{one.path.stem}.png"
                write_image(path, draw(one), made_by=self.command)
        if one.found.ucm2 is not None:
            write_ucm(self.drafts / HIERARCHY_FOLDER / f"{one.path.stem}.mat", one.found.ucm2)
        if Format.COCO in self.source.formats:
            self._entries += self._coco_entries(one)
        if Format.CSV in self.source.formats:
            self._rows += self._measure(one)
        self._number += 1
        self._counted += _count_known(one)

    def finish(self, size: Sequence[int] | None = None) -> dict[str, list[Row]]:
        """Save the TIFFs, and return the rows for each shared table."""
        for layer in self._layers:
            if layer.tiff:
                layer.tiff.save(size)
        tables = {RESULTS.name: self._entries} if Format.COCO in self.source.formats else {}
        if Format.CSV in self.source.formats:
            form = self.source.form
            about = {"image": self.source.file.name, "unit": form.unit}
            rows = [with_map_coordinates(about | row, form) for row in self._table_rows()]
            tables[MEASUREMENTS.name] = rows
        return tables

    # Maps

    def _plan_layers(self) -> list[_Layer]:
        source, classes = self.source, self.predictor.classes

        def tiff(folder: str, **options: Any) -> ResultTiff:
            path = self.drafts / folder / f"{source.file.stem}.tif"
            return ResultTiff(path, source.form, **options)

        def mask(folder: str, draw: Callable[[Slice], np.ndarray]) -> _Layer:
            return _Layer(folder, draw, tiff(folder) if source.as_tiff else None)

        names = dict(enumerate(classes.names)) if classes else None
        layers = {
            Format.PNG: [_Layer("", self._png_map)],
            Format.TIFF: [_Layer("", lambda one: one.found.map, tiff("", rounded=True))],
            Format.OVERLAY: [
                _Layer("overlays/", lambda s: segmenters.draw_overlay(s.image, self._marked(s)))
            ],
            Format.MASK: [mask("masks/", lambda one: self._marked(one) > 0)],
            Format.PROBABILITIES: [
                _Layer("probabilities/", _probabilities, tiff("probabilities/", names=names))
            ],
        }
        if classes:
            numbers = _class_numbers(classes)
            by_number = dict(zip(numbers.tolist(), classes.names, strict=True))
            palette = classes.values if classes.values.ndim == 2 else None
            numbered = tiff("", names=by_number, palette=palette)
            layers[Format.TIFF] = [_Layer("", lambda one: numbers[one.found.map], numbered)]
            layers[Format.MASK] = [
                mask(f"masks/{number}/", lambda one, k=k: one.found.map == k)  # type: ignore[misc]
                for k, number in enumerate(numbers)
            ]
        return [layer for one in layers if one in source.formats for layer in layers[one]]

    def _png_map(self, one: Slice) -> np.ndarray:
        values, classes = one.found.map, self.predictor.classes
        if classes and classes.values.ndim == 2:
            if one.missing is not None:
                raise ValueError("a PNG of colours cannot show its nodata; use --format tiff")
            return classes.values[values]
        if not classes and values.dtype.kind in "bf":
            return values
        numbers = _class_numbers(classes) if classes else values
        low, high = int(numbers.min()), int(numbers.max()) + (one.missing is not None)
        if low < 0 or high > _LARGEST_PNG_VALUE:
            raise ValueError(f"a PNG cannot hold values from {low} to {high}; use --format tiff")
        dtype = smallest_type(low, high)
        if not classes:
            return values.astype(dtype)
        # Nodata has the index -1, and becomes void.
        return np.append(numbers, np.iinfo(dtype).max).astype(dtype)[values]

    def _marked(self, one: Slice) -> np.ndarray:
        """A mask, or ids, in which 0 is the background."""
        values, classes = one.found.map, self.predictor.classes
        if isinstance(self.predictor, Strengths):
            return values >= self.predictor.threshold
        if classes:
            first_is_background = not np.any(classes.values[0])
            return np.maximum(values + (not first_is_background), 0)
        return values

    def _linked(self, found: Prediction) -> Prediction:
        ids = self._linker.new_ids(found.map, self._number % self.source.form.run_length > 0)
        categories = {int(ids[k]): name for k, name in found.categories.items() if k < len(ids)}
        return replace(found, map=ids[found.map], categories=categories)

    # Tables

    def _regions(self, one: Slice) -> np.ndarray:
        """Each class or object under a number from 1."""
        return one.found.map + 1 if self.predictor.classes else self._marked(one).astype(np.int32)

    def _coco_entries(self, one: Slice) -> list[Row]:
        if one.found.entries is not None:
            return one.found.entries
        regions, classes, entries = self._regions(one), self.predictor.classes, []
        for k, place in enumerate(ndimage.find_objects(regions)):
            if place is None or (classes and not np.any(classes.values[k])):
                continue
            rows, columns = place
            window = columns.start, rows.start, columns.stop, rows.stop
            number = int(_class_numbers(classes)[k]) if classes else 1
            mask = encode_mask(regions[place] == k + 1, rows.start, columns.start, regions.shape)
            entry = coco_result(Detection("", "", window, category_id=number), one.path, mask)
            more = {"category_name": classes.names[k]} if classes else {"instance_id": k + 1}
            entries.append(entry | more)
        return entries

    def _measure(self, one: Slice) -> list[Row]:
        form = self.source.form
        regions, image = (as_stored(a, form.orientation) for a in (self._regions(one), one.image))
        measured = measure_regions(regions, image, form, convex=not self._scattered)
        if self._scattered:
            for k, row in measured.items():
                row["count"] = ndimage.label(regions == k, np.ones((3, 3)))[1]
            rows = self._class_rows(measured, _count_known(one))
        else:
            rows = self._object_rows(measured, one.found.categories)
        return [row | {"slice": self._number + 1} for row in rows] if form.axes else rows

    def _class_rows(self, measured: dict[int, Row], n_pixels: int) -> list[Row]:
        classes, rows = self.predictor.classes, []
        for k, number in enumerate(_class_numbers(classes).tolist() if classes else [1]):
            row = {"label": number, **_NOTHING, **measured.get(k + 1, {})}
            row["fraction"] = row["pixels"] / max(n_pixels, 1)
            rows.append(row | ({"class": classes.names[k]} if classes else {}))
        return rows

    def _object_rows(self, measured: dict[int, Row], categories: dict[int, str]) -> list[Row]:
        named = {k: {"class": name} for k, name in categories.items()}
        rows = [{"label": k, "count": 1, **row, **named.get(k, {})} for k, row in measured.items()]
        return rows or [_NOTHING]

    def _table_rows(self) -> list[Row]:
        """An object gets one row for all its depth, but one for each time."""
        form = self.source.form
        if self._scattered or form.run_length == 1 or form.axes[-1] == "T":
            return self._rows
        objects: dict[tuple[int, int], list[Row]] = defaultdict(list)
        for row in self._rows:
            if row["count"]:
                objects[(row["slice"] - 1) // form.run_length, row["label"]].append(row)
        return [pool_sections(sections, form) for sections in objects.values()] or [_NOTHING]


# The row of an image with no object, which would otherwise drop out of a mean of counts.
_NOTHING = {"count": 0, "pixels": 0, "area": 0}


def _count_known(one: Slice) -> int:
    return one.found.map.size - (0 if one.missing is None else int(one.missing.sum()))


def _probabilities(one: Slice) -> np.ndarray:
    assert one.found.probabilities is not None
    return one.found.probabilities


def _class_numbers(classes: Classes) -> np.ndarray:
    """The labels' own values, or for colours their places in the palette."""
    values = classes.values
    return np.arange(len(values)) if values.ndim == 2 else values.astype(np.int64)
