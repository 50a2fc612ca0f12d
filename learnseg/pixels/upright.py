"""Upright Haar features over views, as the BEL paper has them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from learnseg._consistency import require
from learnseg.features import HaarPool, HaarSource, haar_pool, integral_images
from learnseg.features.sites import Sites
from learnseg.features.views import full_planes, list_planes
from learnseg.pixels.context import Given, find_context
from learnseg.pixels.scene import Scene


@dataclass(frozen=True)
class UprightFeatures:
    """A pool of Haar features. Its planes are those of `views`, then those of `contexts`."""

    views: tuple[str, ...]
    n_channels: int
    contexts: tuple[str | Given, ...]
    pool: HaarPool

    def __post_init__(self) -> None:
        n_planes = _count_planes(self.views, self.n_channels, self.contexts)
        require((self.pool.views < n_planes).all(), "a plane is missing")

    @classmethod
    def draw(
        cls,
        views: Sequence[str],
        n_channels: int,
        contexts: Sequence[str | Given],
        n_features: int,
        patch_size: int,
        seed: int,
    ) -> "UprightFeatures":
        pool = haar_pool(_count_planes(views, n_channels, contexts), n_features, patch_size, seed)
        return cls(tuple(views), n_channels, tuple(contexts), pool)

    @property
    def bytes_per_site(self) -> int:
        return 4 * len(self)

    def __len__(self) -> int:
        return len(self.pool)

    def subset(self, features: np.ndarray) -> "UprightFeatures":
        return replace(self, pool=self.pool[features])

    def source(
        self, scene: Scene, sites: Sites, chosen: np.ndarray, n_jobs: int | None
    ) -> HaarSource:
        planes = full_planes(scene.picture, self.views, n_jobs)
        for context in self.contexts:
            planes += find_context(context).compute(scene, sites)[0]
        integrals = integral_images(np.array(planes), self.pool.patch_size // 2, n_jobs)
        return HaarSource(self.pool, integrals, sites.rows[chosen], sites.columns[chosen])


def _count_planes(views: Sequence[str], n_channels: int, contexts: Sequence[str | Given]) -> int:
    return len(list_planes(views, n_channels)) + sum(
        find_context(name).n_planes for name in contexts
    )
