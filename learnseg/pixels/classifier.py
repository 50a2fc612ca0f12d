"""The one pixel classifier: views, Haar features at sites, and a booster."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learnseg._consistency import require
from learnseg._lazy import LazySequence
from learnseg._parallel import blocks, thread_each
from learnseg.boosting import BinaryModel, Booster, Chunk
from learnseg.pixels.examples import Example
from learnseg.pixels.tiles import Tile, tiles
from learnseg.pixels.upright import UprightFeatures

_SITES_TOGETHER = 40_000


@dataclass(frozen=True)
class PixelClassifier:
    """A fitted classifier of the pixels of `(H, W, C)` uint8 images."""

    features: UprightFeatures
    model: BinaryModel

    def __post_init__(self) -> None:
        require((self.model.features < len(self.features)).all(), "a feature is missing")

    @classmethod
    def fit(
        cls, examples: Sequence[Example], features: UprightFeatures, booster: Booster
    ) -> "PixelClassifier":
        """Train `booster` on the labelled pixels, and keep the features that it chose."""

        def chunk(example: Example) -> Chunk:
            rows, columns = np.nonzero(example.labelled)
            source = features.source(example.image, rows, columns, n_jobs=1)
            targets = example.targets[example.labelled].astype(np.float32)
            return Chunk(source, targets, np.ones_like(targets))

        model = booster.fit_pool(LazySequence(chunk, examples)).models_[0]
        chosen = np.unique(model.features)
        return cls(features.subset(chosen), model.renumbered(chosen))

    def probabilities(self, image: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return each pixel's probability of being positive, as `(H, W)` float32."""
        result = np.empty(image.shape[:2], np.float32)
        parts = tiles(image.shape, self.features.reach)
        jobs_in_tile, jobs_over_tiles = (n_jobs, 1) if len(parts) == 1 else (1, n_jobs)

        def classify(tile: Tile) -> None:
            result[tile.core] = self._classify(image[tile.extent], tile, jobs_in_tile)

        thread_each(classify, parts, jobs_over_tiles)
        return result

    def _classify(self, image: np.ndarray, tile: Tile, n_jobs: int | None) -> np.ndarray:
        rows, columns = np.mgrid[tile.inner]
        source = self.features.source(image, rows.ravel(), columns.ravel(), n_jobs)
        samples, found = np.arange(rows.size), np.empty(rows.size, np.float32)

        def predict(block: slice) -> None:
            found[block] = self.model.predict(source, samples[block])

        thread_each(predict, blocks(rows.size, _SITES_TOGETHER), n_jobs)
        return found.reshape(rows.shape)
