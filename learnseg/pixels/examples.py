"""Training images, held as a bounded number of tiles."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from learnseg.pixels.tiles import tiles

# Beyond this many bytes, a random choice of tiles stands for the training set.
_HELD_BYTES = 800_000_000


@dataclass(frozen=True)
class Example:
    """An `(H, W, C)` image, each pixel's probability of being positive, and which pixels count."""

    image: np.ndarray
    targets: np.ndarray
    labelled: np.ndarray


def collect_tiles(
    examples: Iterable[Example], reach: int, rng: np.random.Generator
) -> list[Example]:
    """Cut examples into tiles that are labelled in their cores only, and drop unlabelled ones."""
    held: list[tuple[float, int, Example]] = []
    held_bytes = seen = 0
    for example in examples:
        for tile in tiles(example.image.shape, reach):
            labelled = np.zeros_like(example.labelled[tile.extent])
            labelled[tile.inner] = example.labelled[tile.core]
            if not labelled.any():
                continue
            targets = example.targets[tile.extent].astype(np.float16)
            part = Example(example.image[tile.extent].copy(), targets, labelled)
            heapq.heappush(held, (rng.random(), seen, part))
            held_bytes, seen = held_bytes + _size(part), seen + 1
            while held_bytes > _HELD_BYTES and len(held) > 1:
                held_bytes -= _size(heapq.heappop(held)[2])
    return [part for _, _, part in sorted(held, key=lambda entry: entry[1])]


def _size(example: Example) -> int:
    return example.image.nbytes + example.targets.nbytes + example.labelled.nbytes
