"""Cut a large image into overlapping tiles, so that memory does not grow with the image."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

# Tiles start on multiples of this, so that reduced copies of them line up with the whole image's.
ALIGNMENT = 32
_LARGEST_CORE = 768

Window = tuple[slice, slice]


@dataclass(frozen=True)
class Tile:
    """`core` is the part of the image that a tile answers for, and `extent` the part it reads."""

    core: Window
    extent: Window

    @property
    def inner(self) -> Window:
        """The core, within the extent."""
        rows, columns = (
            slice(core.start - extent.start, core.stop - extent.start)
            for core, extent in zip(self.core, self.extent, strict=True)
        )
        return rows, columns


def tiles(shape: tuple[int, ...], reach: int) -> list[Tile]:
    """Cover an image with cores, each with at least `reach` pixels of context around it."""
    halo = -(-reach // ALIGNMENT) * ALIGNMENT
    return [
        Tile((rows, columns), (row_extent, column_extent))
        for (rows, row_extent), (columns, column_extent) in product(
            _spans(shape[0], halo), _spans(shape[1], halo)
        )
    ]


def _spans(length: int, halo: int) -> list[tuple[slice, slice]]:
    count = max(1, -(-(length - 2 * halo) // _LARGEST_CORE))
    starts = np.arange(count) * length // count // ALIGNMENT * ALIGNMENT
    return [
        (slice(start, stop), slice(max(start - halo, 0), min(stop + halo, length)))
        for start, stop in pairwise([*starts.tolist(), length])
    ]
