"""Steered Haar features over views and over what earlier stages found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from learnseg._consistency import require
from learnseg._parallel import thread_map
from learnseg.features.sites import Sites
from learnseg.features.steered import SteeredPool
from learnseg.features.steered_shapes import Group, steered_pool
from learnseg.features.steered_source import SteeredSource
from learnseg.features.views import VIEWS, compute_plane, list_planes, load_views
from learnseg.pixels.context import Given, find_context
from learnseg.pixels.scene import Scene

# Only these views say enough at the finest or the coarsest boxes to earn the features.
_LEVELS = {"grey": range(7), "colour": range(1, 7), "gradients": range(1, 7), "slopes": range(1, 6)}
_OTHER_LEVELS = range(2, 6)


@dataclass(frozen=True)
class SteeredFeatures:
    """A pool of steered features. Its planes are those of `views`, then those of `contexts`."""

    views: tuple[str, ...]
    n_channels: int
    contexts: tuple[str | Given, ...]
    pool: SteeredPool

    def __post_init__(self) -> None:
        contexts = list(map(find_context, self.contexts))
        n_planes = len(self._planes) + sum(context.n_planes for context in contexts)
        require((self.pool.maps_read[0][:, 0] < n_planes).all(), "a plane is missing")
        require(self.pool.n_cues == sum(context.n_cues for context in contexts), "a cue is missing")

    @classmethod
    def design(
        cls,
        views: Sequence[str],
        n_channels: int,
        contexts: Sequence[str | Given],
        upright: bool,
        light: bool,
    ) -> "SteeredFeatures":
        """Return all the candidate features; the options are those of `steered_pool`."""
        list_planes(views, n_channels)
        # Oriented planes go first, so that each four starts at a multiple of four.
        views = sorted(views, key=lambda name: not VIEWS[name].oriented)
        planes, groups = list_planes(views, n_channels), []
        for name, members in groupby(range(len(planes)), lambda index: planes[index][0]):
            indices, oriented = list(members), VIEWS[name].oriented
            for family in np.reshape(indices, (-1, 4 if oriented else len(indices))).tolist():
                groups.append(Group(family, _LEVELS.get(name, _OTHER_LEVELS), oriented))
        n_planes, n_cues = len(planes), 0
        for context in map(find_context, contexts):
            groups += [Group([n_planes + i], context.levels) for i in range(context.n_planes)]
            n_planes, n_cues = n_planes + context.n_planes, n_cues + context.n_cues
        return cls(
            tuple(views), n_channels, tuple(contexts), steered_pool(groups, n_cues, upright, light)
        )

    @property
    def bytes_per_site(self) -> int:
        return len(self)

    def __len__(self) -> int:
        return len(self.pool)

    def subset(self, features: np.ndarray) -> "SteeredFeatures":
        return replace(self, pool=self.pool[features])

    def source(
        self, scene: Scene, sites: Sites, chosen: np.ndarray, n_jobs: int | None
    ) -> SteeredSource:
        """Return the features of the `chosen` sites; contexts describe those among all `sites`."""
        load_views(scene.picture, self.views, n_jobs)
        contexts = map(find_context, self.contexts)
        found = list(thread_map(lambda context: context.compute(scene, sites), contexts, n_jobs))
        context_planes = [plane for planes, _ in found for plane in planes]
        cues = [cue.take(chosen) for _, cues in found for cue in cues]
        cue_table = np.clip(cues, 0, 255).astype(np.uint8).reshape(len(cues), len(chosen))

        def plane(index: int) -> np.ndarray:
            if index < len(self._planes):
                return compute_plane(scene.picture, self._planes[index])
            return context_planes[index - len(self._planes)]

        return SteeredSource(self.pool, plane, scene.shape, sites[chosen], cue_table, n_jobs)

    @cached_property
    def _planes(self) -> list[tuple[str, tuple]]:
        return list_planes(self.views, self.n_channels)
