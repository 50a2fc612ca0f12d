"""Work on a large image in overlapping tiles, so that memory does not grow with the image."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product
from math import prod

import numpy as np

from learnseg._parallel import thread_count, thread_map

_LARGEST_CORE = 768
HALO = 128
# Neighbouring tiles fade into each other over this distance on either side of their border.
FADE = 32
# Tiles start on multiples of this, so that reduced copies of them line up with one another.
ALIGNMENT = 16
# Each megapixel in progress takes up to a few hundred megabytes; further threads share a tile.
_MOST_PIXELS_AT_ONCE = 3 * 1024**2

Slices = tuple[slice, slice]


@dataclass(frozen=True)
class Tile:
    """`core` is the part of the image that a tile answers for, and `extent` the part it reads."""

    core: Slices
    extent: Slices

    @property
    def inner(self) -> Slices:
        """The core, within the extent."""
        rows, columns = (
            slice(core.start - extent.start, core.stop - extent.start)
            for core, extent in zip(self.core, self.extent, strict=True)
        )
        return rows, columns

    def weights(self) -> np.ndarray:
        """This tile's share of each pixel of its extent. All tiles' shares add up to one."""
        ramps = []
        for core, extent in zip(self.core, self.extent, strict=True):
            centres = np.arange(extent.start, extent.stop) + 0.5
            start = core.start if core.start > extent.start else -np.inf
            stop = core.stop if core.stop < extent.stop else np.inf
            depth = np.minimum(centres - start, stop - centres)
            ramps.append((0.5 + depth / (2 * FADE)).clip(0, 1).astype(np.float32))
        return np.outer(*ramps)


def tiles(
    shape: tuple[int, ...], core: int = _LARGEST_CORE, halo: int = HALO, step: int = ALIGNMENT
) -> list[Tile]:
    """Cover an image with cores that have context around them, and start on multiples of `step`."""
    spans = (_spans(length, core, halo, step) for length in shape[:2])
    return [
        Tile((rows, columns), (row_extent, column_extent))
        for (rows, row_extent), (columns, column_extent) in product(*spans)
    ]


def wide_tiles(shape: tuple[int, ...]) -> list[Tile]:
    """Tiles for a model that looks at all of an image: one, if memory allows, or else large."""
    whole = prod(shape[:2]) <= (2 * _LARGEST_CORE + 4 * HALO) ** 2
    return tiles(shape, max(shape[:2]) if whole else 2 * _LARGEST_CORE, 2 * HALO)


def busiest_extent(marks: np.ndarray) -> Slices:
    """Return the extent of the tile in which `marks` add up to most."""
    return max((tile.extent for tile in tiles(marks.shape)), key=lambda extent: marks[extent].sum())


def map_in_tiles(
    function: Callable[[np.ndarray, int], np.ndarray],
    image: np.ndarray,
    n_jobs: int | None,
    parts: list[Tile] | None = None,
) -> np.ndarray:
    """Return `function(image, n_jobs)`, an `(H, W)` float32 map, blended from tiles if large."""
    parts, threads = parts or tiles(image.shape), thread_count(n_jobs)
    if len(parts) == 1:
        return function(image, threads)
    largest = max(prod(image[tile.extent].shape[:2]) for tile in parts)
    at_once = min(threads, len(parts), max(_MOST_PIXELS_AT_ONCE // largest, 1))

    def weighted(tile: Tile) -> np.ndarray:
        return function(image[tile.extent].copy(), threads // at_once) * tile.weights()

    blended = np.zeros(image.shape[:2], np.float32)
    for tile, part in zip(parts, thread_map(weighted, parts, at_once), strict=True):
        blended[tile.extent] += part
    return blended


def _spans(length: int, core: int, halo: int, step: int) -> list[tuple[slice, slice]]:
    count = max(1, -(-(length - 2 * halo) // core))
    starts = np.arange(count) * length // count // step * step
    return [
        (slice(start, stop), slice(max(start - halo, 0), min(stop + halo, length)))
        for start, stop in pairwise([*starts.tolist(), length])
    ]
