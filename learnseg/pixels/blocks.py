"""Images as Dask arrays: the same tiles as in memory, but lazily, and on any number of machines.

`map_tiles` first measures what a model must know of the whole image, on a sample. Then it gives
the model each tile with a margin, by `dask.array.map_overlap`.
"""

import copy
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from learnseg._checks import MAX_PIXELS, masking_nan, require
from learnseg.features.intensity import strided
from learnseg.pixels.input_format import InputFormat
from learnseg.pixels.tiles import FADE, Tile, tiles

# How far an object may reach out of a block and still be seen whole from it.
OBJECT_REACH = 256
WHOLE_VIEWS = "a view of your own gets the whole image; stack its planes as channels instead"


def map_tiles(
    function: Callable[..., np.ndarray],
    image: Any,
    parts: Sequence[Tile],
    statistics: Sequence[Any] = (),
    *,
    dtype: Any = np.float32,
    depth: tuple[int, ...] = (),
    blend: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Any:
    """Return a Dask array of `function(block, *statistics)` for the extent of each tile.

    The function returns `(h, w, *depth)` values, and each tile gives its core. With `blend` the
    values fade into those of the next tiles instead, as in `map_in_tiles`, and then go through
    `blend`, which may look `FADE` pixels far.
    """
    import dask

    rows, columns = chunks = _chunks(parts)
    halo = {axis: parts[0].extent[axis].stop - chunks[axis][0] for axis in (0, 1)}
    margins = [FADE * (blend is not None and len(sides) > 1) for sides in chunks]
    kept = [tuple(side + 2 * m for side in sides) for sides, m in zip(chunks, margins, strict=True)]
    # One task holds the model, so that a cluster gets it once.
    work = dask.delayed(_Work)(_opaque(function, parts, len(columns), margins), *statistics)
    if any(map(dask.is_dask_collection, statistics)):
        # Otherwise idle workers would read the whole image while the statistics are not ready.
        image = _with_own_tasks(image, work)
    pieces = image.rechunk((rows, columns, *image.shape[2:])).map_overlap(
        _run_tile,
        halo,
        boundary="none",
        trim=False,
        work=work,
        chunks=(*kept, *depth),
        drop_axis=[2] if image.ndim == 3 and not depth else [],
        new_axis=[2] if image.ndim == 2 and depth else None,
        meta=np.empty((0,) * (2 + len(depth)), dtype),
    )
    if not any(margins):
        return pieces if blend is None else pieces.map_blocks(blend, meta=pieces._meta)
    return pieces.map_overlap(
        _add_margins,
        {axis: 2 * margin for axis, margin in enumerate(margins)},
        boundary=0,
        trim=False,
        plan=_opaque(blend, margins, pieces.numblocks),
        chunks=chunks,
        meta=np.empty((0, 0), dtype),
    )


def map_whole(function: Callable[[Any], np.ndarray], image: Any, reason: str, **kind: Any) -> Any:
    """`map_tiles` for a function that needs all of the image at once."""
    height, width = image.shape[:2]
    require(
        height * width <= MAX_PIXELS,
        f"an image of {width}×{height} pixels must be taken block by block, but {reason}",
    )
    return map_tiles(function, image, tiles(image.shape, core=max(height, width)), **kind)


def number_objects(function: Callable[..., np.ndarray], maps: Any) -> Any:
    """Return lazy instance ids, given a local function from a block of `maps` to its own ids.

    An object's id is one more than the flat index of its first pixel. Every block that sees the
    whole object finds the same id, so the blocks need not hear from one another.
    """
    shape = maps.shape[:2]
    dtype = np.int32 if shape[0] * shape[1] < 2**31 else np.int64
    parts = tiles(shape, 4 * OBJECT_REACH, OBJECT_REACH)
    return map_tiles(
        _Placed(partial(_global_ids, function, shape, dtype)), maps, parts, dtype=dtype
    )


def lazy_limits(input_format: InputFormat, image: Any) -> Any:
    """`input_format.limits` of a Dask array, for `map_tiles`. Most 8-bit images need none."""
    if input_format.window is None and image.dtype == np.uint8:
        return None
    return measure_sample(input_format.limits, strided(image))


def measure_sample(measure: Callable[[np.ndarray], Any], sample: Any) -> Any:
    """Return `measure` of a small Dask array, as a delayed value."""
    import dask

    # Shared reading tasks would keep every block in memory until its second use.
    return dask.delayed(_measure, pure=False)(_opaque(measure), _with_own_tasks(sample, None))


def for_blocks(model: Any, image: Any) -> Any:
    """Check an image's shape. Return a copy of the model for one thread, safe from later fits."""
    require(image.ndim in (2, 3), f"expected one image, (H, W) or (H, W, C), not {image.shape}")
    require(not np.isnan(image.shape).any(), "the size is unknown; call compute_chunk_sizes()")
    if input_format := getattr(model, "input_format_", None):
        require(
            image.ndim == 2 or image.shape[2] <= max(4, input_format.n_channels + 1),
            f"the model takes (H, W, {input_format.n_channels}), not {image.shape}; "
            "put the channels last with dask.array.moveaxis",
        )
    model = copy.copy(model)
    model.n_jobs = 1
    return model


class _Placed:
    """Marks a function that takes the block's `Tile` too."""

    def __init__(self, function: Callable[[np.ndarray, Tile], np.ndarray]) -> None:
        self.function = function

    def __call__(self, block: np.ndarray, tile: Tile) -> np.ndarray:
        return self.function(block, tile)


class _Work:
    """What every tile's task needs."""

    def __init__(self, plan: Callable[[], tuple[Any, ...]], *statistics: Any) -> None:
        self.function, self.parts, self.n_columns, self.margins = plan()
        self.statistics = statistics


def _opaque(*values: Any) -> Callable[[], tuple[Any, ...]]:
    """Dask would take apart, and search, every list and dataclass within an argument."""
    return lambda: values


def _with_own_tasks(array: Any, first: Any) -> Any:
    """Return an equal array whose tasks are its own, and start after the delayed value `first`.

    This is `dask.graph_manipulation.bind`, which fails on sliced and rechunked arrays.
    """
    import dask
    from dask.core import flatten, get_dependencies
    from dask.highlevelgraph import HighLevelGraph

    if any(hasattr(task, "client") for task in array.__dask_graph__().values()):
        return array  # A cluster holds it already.
    tasks = dict(dask.optimize(array)[0].__dask_graph__())
    name = f"reread-{uuid.uuid4().hex}"
    renamed: dict[Any, Any] = {key: (f"part-{name}", number) for number, key in enumerate(tasks)}
    renamed |= {key: (name, *key[1:]) for key in flatten(array.__dask_keys__())}
    gates, layer = [] if first is None else [first], {}
    for key, task in tasks.items():
        needs = list(get_dependencies(tasks, key))
        inputs = [renamed[need] for need in needs] or [gate.key for gate in gates]
        layer[renamed[key]] = (partial(_run_task, key, task, needs), *inputs)
    graph = HighLevelGraph.from_collections(name, layer, gates)
    return type(array)(graph, name, array.chunks, meta=array._meta)


def _run_task(key: Any, task: Any, needs: list[Any], *values: Any) -> Any:
    from dask.core import get

    return get({key: task}, [key], cache=dict(zip(needs, values, strict=False)))[0]


def _measure(measure: Callable[[], tuple[Any, ...]], sample: np.ndarray) -> Any:
    return measure()[0](masking_nan(sample))


def _chunks(parts: Sequence[Tile]) -> list[tuple[int, ...]]:
    spans = [{part.core[axis].start: part.core[axis].stop for part in parts} for axis in (0, 1)]
    return [tuple(stop - start for start, stop in span.items()) for span in spans]


def _run_tile(block: np.ndarray, work: _Work, block_id: tuple[int, ...]) -> np.ndarray:
    tile = work.parts[block_id[0] * work.n_columns + block_id[1]]
    more = (tile,) if isinstance(work.function, _Placed) else work.statistics
    values = work.function(masking_nan(block), *more)
    if not any(work.margins):
        return values[tile.inner].copy()
    padded = np.pad(values * tile.weights(), [(margin, margin) for margin in work.margins])
    rows, columns = (
        slice(inner.start, inner.stop + 2 * margin)
        for inner, margin in zip(tile.inner, work.margins, strict=True)
    )
    return padded[rows, columns].copy()


def _add_margins(
    block: np.ndarray, plan: Callable[[], tuple[Any, ...]], block_id: tuple[int, ...]
) -> np.ndarray:
    """Add to a tile's weighted values those of its neighbours, finish them, and keep the core."""
    finish, margins, counts = plan()
    core = [slice(None)] * 2
    for axis, m in enumerate(margins):
        if m:
            block = np.moveaxis(block, axis, 0)
            own = block[2 * m : -2 * m].copy()
            own[: 2 * m] += block[: 2 * m]
            own[-2 * m :] += block[-2 * m :]
            before, after = m * (block_id[axis] > 0), m * (block_id[axis] < counts[axis] - 1)
            core[axis] = slice(before, before + len(own) - 2 * m)
            block = np.moveaxis(own[m - before : len(own) - m + after], 0, axis)
    return finish(np.ascontiguousarray(block))[*core].copy()


def _global_ids(
    function: Callable[..., np.ndarray],
    shape: tuple[int, ...],
    dtype: type,
    block: np.ndarray,
    tile: Tile,
) -> np.ndarray:
    ids = function(block)
    table, places = np.zeros(ids.max() + 1, dtype), ndimage.find_objects(ids)
    for number in np.unique(ids[tile.inner][ids[tile.inner] > 0]):
        place = places[number - 1]
        top, left = (span.start + tile.extent[axis].start for axis, span in enumerate(place))
        for span, extent, side in zip(place, tile.extent, shape, strict=True):
            is_cut = (
                span.start == 0 < extent.start or span.stop + extent.start == extent.stop < side
            )
            require(
                not is_cut,
                f"the object near row {top}, column {left} is over {OBJECT_REACH} pixels across, "
                "too large to be joined across blocks; segment a part of the image in memory",
            )
        table[number] = top * shape[1] + left + np.argmax(ids[place][0] == number) + 1
    return table[ids]
