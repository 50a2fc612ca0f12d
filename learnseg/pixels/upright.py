"""Upright Haar features over views, as the BEL paper has them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from learnseg.features import HaarPool, HaarSource, compute_views, haar_pool, integral_images
from learnseg.features.views import VIEW_REACH


@dataclass(frozen=True)
class UprightFeatures:
    """A pool of Haar features, and the names of the views that it reads."""

    views: tuple[str, ...]
    pool: HaarPool

    @classmethod
    def draw(
        cls, views: Sequence[str], n_channels: int, n_features: int, patch_size: int, seed: int
    ) -> "UprightFeatures":
        n_planes = len(compute_views(np.zeros((8, 8, n_channels), np.uint8), views))
        return cls(tuple(views), haar_pool(n_planes, n_features, patch_size, seed))

    @property
    def reach(self) -> int:
        return VIEW_REACH + self.pool.patch_size // 2

    def __len__(self) -> int:
        return len(self.pool)

    def subset(self, features: np.ndarray) -> "UprightFeatures":
        return replace(self, pool=self.pool[features])

    def source(
        self, image: np.ndarray, rows: np.ndarray, columns: np.ndarray, n_jobs: int | None
    ) -> HaarSource:
        views = compute_views(image, self.views, n_jobs)
        integrals = integral_images(views, self.pool.patch_size // 2, n_jobs)
        return HaarSource(self.pool, integrals, rows, columns)
