"""Training images, held as a bounded number of tiles."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from learnseg.features.geometry import zoomed
from learnseg.pixels.contexts import Evidence
from learnseg.pixels.tiles import tiles

# Beyond this many bytes, a random choice of tiles stands for the training set.
_HELD_BYTES = 1_000_000_000
_ZOOMS = (0.7, 1.3)


@dataclass(frozen=True)
class Example:
    """An image to learn from.

    Attributes
    ----------
    image : (H, W, C) uint8 array
    targets : dict of (H, W) arrays
        For each map of a `StageInputs`, the value that each pixel should get.
    labelled : (H, W) bool array
        The pixels that count.
    group : int
        Tiles and copies of one image share a group, which cross-validation keeps together.
    given : dict
        As in `StageInputs`.
    """

    image: np.ndarray
    targets: dict[str, np.ndarray]
    labelled: np.ndarray
    group: int
    given: Mapping[str, Evidence] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(one.nbytes for one in (self.image, self.labelled, *self.targets.values()))


def cut_into_tiles(example: Example) -> Iterator[Example]:
    """Yield tiles that are labelled in their cores only, less those with no labels."""
    for tile in tiles(example.image.shape):
        labelled = np.zeros_like(example.labelled[tile.extent])
        labelled[tile.inner] = example.labelled[tile.core]
        if labelled.any():
            targets = {k: v[tile.extent].astype(np.float16) for k, v in example.targets.items()}
            image = example.image[tile.extent].copy()
            yield replace(example, image=image, targets=targets, labelled=labelled)


def with_zoomed_copies(example: Example, count: int, rng: np.random.Generator) -> Iterator[Example]:
    """Yield the example, then `count` copies that are smaller and larger in turn."""
    yield example
    for copy in range(count):
        zoom = _ZOOMS[copy % 2] * rng.uniform(0.88, 1.12)
        targets = {k: zoomed(v.astype(np.float32), zoom) for k, v in example.targets.items()}
        labelled = zoomed(example.labelled.astype(np.float32), zoom) > 0.99
        targets = {name: np.where(labelled, v, 0).astype(np.float16) for name, v in targets.items()}
        if labelled.any():
            yield Example(zoomed(example.image, zoom), targets, labelled, example.group)


def hold_some(examples: Iterable[Example], rng: np.random.Generator) -> list[Example]:
    """Return the examples in order; a random choice of them if they would fill too much memory."""
    held: list[tuple[float, int, Example]] = []
    held_bytes = 0
    for position, example in enumerate(examples):
        heapq.heappush(held, (rng.random(), position, example))
        held_bytes += example.nbytes
        while held_bytes > _HELD_BYTES and len(held) > 1:
            held_bytes -= heapq.heappop(held)[2].nbytes
    return [example for _, _, example in sorted(held, key=lambda entry: entry[1])]
