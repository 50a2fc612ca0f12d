"""An input that is larger than memory: predicted lazily into a scratch store, and then written
tile by tile."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from skimage.segmentation import relabel_sequential

from learnseg._checks import missing_pixels
from learnseg._parallel import blocks, thread_count
from learnseg._progress import track
from learnseg._temporaries import scratch_folder
from learnseg.cli.options import Format
from learnseg.cli.predictors import FoundObjects, Prediction, Predictor, WindowMasks
from learnseg.cli.results import Input, ResultWriter, Slice
from learnseg.io.forms import TILE
from learnseg.io.measurements import measure_regions, pool_rows
from learnseg.io.outputs import Row
from learnseg.io.slides import read_slide
from learnseg.pixels.blocks import OBJECT_REACH

_WHOLE_FORMATS = {Format.PNG, Format.OVERLAY, Format.COCO}
# Each block in progress takes a few hundred megabytes, so more threads must be asked for.
_USUAL_THREADS = 4


class SlideWriter(ResultWriter):
    """Predicts and writes one slide or mosaic. Its "slices" are the tiles of the results."""

    def run(self, jobs: int, client: Any) -> dict[str, list[Row]]:
        """Work on threads, or on a cluster whose workers can open the file; then `finish`."""
        _refuse_whole_work(self.source, self.predictor)
        self._image = read_slide(self.source.file)
        found = self.predictor(self._image, self.source.file, [])
        wanted: list[Any] = [found.map]
        if Format.PROBABILITIES in self.source.formats and found.probabilities is not found.map:
            wanted.append(found.probabilities)
        self._ids: dict[int, int] = {0: 0}
        self._parts: dict[int, list[Row]] = defaultdict(list)
        with scratch_folder(".blocks-", self.drafts) as scratch:
            stores = _compute(wanted, scratch, jobs, client, self.source.file.name)
            self._stored = stores[0]
            places = list(product(*(blocks(side, TILE) for side in self._image.shape[:2])))
            tiles = zip(places, self._image_tiles(places), strict=True)
            for place, image in track(tiles, "Writing", len(places)):
                self._place = place
                tile = Prediction(self._next_map(), stores[-1][place])
                self.add(Slice(self.source.file, image, missing_pixels(image), tile))
        return self.finish(self._image.shape[:2])

    def _image_tiles(self, places: list[tuple[slice, ...]]) -> Iterator[Any]:
        """The image is read again only for its intensities or its nodata."""
        image = self._image
        needed = Format.CSV in self.source.formats or np.ma.isMaskedArray(image._meta)
        band, loaded = np.zeros(0), None
        for rows, columns in places:
            if not (needed or image.dtype.kind == "f"):
                yield band
                continue
            if rows != loaded:
                band, loaded = image[rows].compute(scheduler="synchronous"), rows
            yield band[:, columns]

    def _next_map(self) -> np.ndarray:
        values = self._stored[self._place]
        if not self.predictor.links:
            return values
        present, places = np.unique(values, return_inverse=True)
        numbers = [self._ids.setdefault(one, len(self._ids)) for one in present.tolist()]
        return np.array(numbers, np.int32)[places].reshape(values.shape)

    def _measure(self, one: Slice) -> list[Row]:
        """Measure the tile's part of each region. Only an object's shape needs it whole."""
        compact, _, numbers = relabel_sequential(self._regions(one))
        measured = measure_regions(compact, one.image, self.source.form, convex=False, shape=False)
        whole = self._whole_objects() if self.predictor.links else {}
        top, left = np.multiply([span.start for span in self._place], self.source.form.spacing)
        for k, row in measured.items():
            place = {"centroid_y": row["centroid_y"] + top, "centroid_x": row["centroid_x"] + left}
            self._parts[number := int(numbers[k])].append(whole.get(number, {}) | row | place)
        return []

    def _whole_objects(self) -> dict[int, Row]:
        """The shapes of the objects that are new in this tile."""
        around = tuple(
            slice(max(s.start - OBJECT_REACH, 0), s.stop + OBJECT_REACH) for s in self._place
        )
        compact, _, ids = relabel_sequential(self._stored[around])
        numbers = [0, *(self._ids.get(int(ids[k]), 0) for k in range(1, compact.max() + 1))]
        is_new = np.array([number > 0 and number not in self._parts for number in numbers])
        new = compact * is_new[compact]
        rows = measure_regions(new, new > 0, self.source.form, convex=True)
        return {
            numbers[k]: {key: value for key, value in row.items() if "intensity" not in key}
            for k, row in rows.items()
        }

    def _table_rows(self) -> list[Row]:
        measured = {k: parts[0] | pool_rows(parts) for k, parts in sorted(self._parts.items())}
        if self.predictor.links:
            return self._object_rows(measured, {})
        # A class's pieces run from tile to tile, and are not counted.
        rows = self._class_rows(measured, self._counted)
        return [{key: value for key, value in row.items() if key != "count"} for row in rows]


def _refuse_whole_work(source: Input, predictor: Predictor) -> None:
    if isinstance(predictor, WindowMasks | FoundObjects):
        raise ValueError("a model of one object needs an image that fits in memory; crop it first")
    asked = [f"--format {one}" for one in sorted(_WHOLE_FORMATS & {*source.formats})]
    if asked := asked + ["--regions"] * getattr(predictor, "regions", False):
        raise ValueError(
            f"it is read block by block, so {asked[0]} does not apply; "
            "ask for tiff, mask, probabilities or csv"
        )


def _compute(arrays: list[Any], folder: Path, jobs: int, client: Any, name: str) -> list[Any]:
    """Compute Dask arrays together, into Zarr arrays in a folder that only this process sees."""
    import dask.array as da
    import zarr
    from dask.diagnostics import ProgressBar

    stores: list[Any] = [
        zarr.create_array(
            folder / str(k), shape=one.shape, dtype=one.dtype, chunks=(TILE, TILE, *one.shape[2:])
        )
        for k, one in enumerate(arrays)
    ]
    if client is None:
        threads = jobs if jobs > 0 else min(thread_count(jobs), _USUAL_THREADS)
        with ProgressBar(out=sys.stderr) if sys.stderr.isatty() else nullcontext():
            da.store(arrays, stores, scheduler="threads", num_workers=threads)
        return stores

    from distributed import as_completed

    places = [
        (s, p)
        for s, one in zip(stores, arrays, strict=True)
        for p in da.core.slices_from_chunks(one.chunks)
    ]
    parts = [part for one in arrays for part in one.to_delayed(optimize_graph=False).ravel()]
    # A block is let go once it is stored here, so a lost worker costs only what it held.
    waiting = dict(zip(client.compute(parts), places, strict=True))
    for future in track(as_completed(waiting, loop=client.loop), name, len(waiting)):
        store, place = waiting.pop(future)
        store[place] = future.result()
        future.release()
    return stores
