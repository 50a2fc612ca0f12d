"""The candidate features of a stage: Haar features over its views and its contexts.

Upright ones are those of Dollár, Tu and Belongie, 2006. Steered ones turn with each site's normal.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np

from learnseg._checks import require
from learnseg._parallel import thread_each
from learnseg.features import HaarPool, HaarSource, haar_pool, integral_images
from learnseg.features.pyramid import at_full_size, pyramid_of
from learnseg.features.sites import Sites
from learnseg.features.steered import N_FACTS, Group, SteeredPool, steered_pool
from learnseg.features.steered_source import Program, SteeredSource
from learnseg.features.views import VIEWS, ChannelCache, full_planes, list_planes, view_pyramid
from learnseg.io.storage import storable
from learnseg.pixels.contexts import CONTEXTS, ExternalFeatures, StageInputs, find_context

# Only these views say enough at the finest or the coarsest boxes to earn the features.
_LEVELS = {"grey": range(7), "colour": range(1, 7), "gradients": range(1, 7), "slopes": range(1, 6)}
_OTHER_LEVELS = range(2, 6)


@storable(name="SteeredFeatures")
@dataclass(frozen=True)
class SteeredFeatures:
    """A pool of steered Haar features, and the planes that they read.

    Attributes
    ----------
    views : tuple of str
        Names from `learnseg.features.VIEWS`. Their planes come first.
    n_channels : int
        Of the images.
    contexts : tuple of str or ExternalFeatures
        Maps of earlier stages and what the caller gives. Their planes follow.
    pool : SteeredPool

    Examples
    --------
    >>> import learnseg
    >>> features = learnseg.load("edges-fast").classifier_.stages[0].design.features
    >>> features.n_channels, len(features.subset(np.arange(5)))
    (3, 5)
    """

    views: tuple[str, ...]
    n_channels: int
    contexts: tuple[str | ExternalFeatures, ...]
    pool: SteeredPool

    def __post_init__(self) -> None:
        contexts = list(map(find_context, self.contexts))
        n_planes = _count_planes(self.views, self.n_channels, self.contexts)
        require((self.pool.planes_read < n_planes).all(), "a plane is missing")
        require(self.pool.n_cues == sum(context.n_cues for context in contexts), "a cue is missing")

    @classmethod
    def design(
        cls,
        views: Sequence[str],
        n_channels: int,
        contexts: Sequence[str | ExternalFeatures],
        upright: bool,
        light: bool,
    ) -> "SteeredFeatures":
        """Return all the candidate features; the options are those of `steered_pool`."""
        _count_planes(views, n_channels, contexts)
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
        """The memory that all the responses at one site take."""
        return len(self)

    def __len__(self) -> int:
        return len(self.pool)

    def subset(self, features: np.ndarray) -> "SteeredFeatures":
        """Return only the features of these numbers."""
        return replace(self, pool=self.pool[features])

    def source(
        self, scene: StageInputs, sites: Sites, chosen: np.ndarray, n_jobs: int | None
    ) -> SteeredSource:
        """Return the features of the `chosen` sites; contexts describe those among all `sites`."""
        contexts = map(find_context, self.contexts)
        found = thread_each(lambda context: context.compute(scene, sites), contexts, n_jobs)
        context_planes = [plane for planes, _ in found for plane in planes]
        cues = [cue for _, cues in found for cue in cues]
        cue_table = np.zeros((len(cues), len(chosen)), np.uint8)
        for number in self._cues_read:
            cue = cues[number].take(chosen)
            cue_table[number] = cue if cue.dtype == np.uint8 else cue.clip(0, 255)

        def pyramid(index: int, fine: bool) -> np.ndarray:
            if index < len(self._planes):
                return view_pyramid(scene.channels, self._planes[index], fine)
            plane = context_planes[index - len(self._planes)]
            return pyramid_of(at_full_size(plane, scene.shape) if fine else plane, scene.shape)

        program = self._program
        pyramids = {index: pyramid(index, fine) for index, fine in program.planes.items()}
        return SteeredSource(program, pyramids, scene.shape, sites, chosen, cue_table, n_jobs)

    def early_steps(self, channels: ChannelCache) -> list[Callable[[], object]]:
        """Return the work of `source` that needs only the image, which `channels` remembers."""
        steps: list[Callable[[], object]] = [
            partial(view_pyramid, channels, self._planes[index], fine)
            for index, fine in self._program.planes.items()
            if index < len(self._planes)
        ]
        contexts = (CONTEXTS[name] for name in self.contexts if isinstance(name, str))
        return steps + [partial(one.early, channels) for one in contexts if one.early]

    @cached_property
    def _cues_read(self) -> np.ndarray:
        read = np.append(self.pool.outputs, self.pool.steps[:, 1:]) - N_FACTS
        return np.intersect1d(read, np.arange(self.pool.n_cues))

    @cached_property
    def _program(self) -> Program:
        return Program.of(self.pool)

    @cached_property
    def _planes(self) -> list[tuple[str, tuple]]:
        return list_planes(self.views, self.n_channels)


@storable(name="UprightFeatures")
@dataclass(frozen=True)
class UprightFeatures:
    """A pool of upright Haar features, and the planes that they read.

    Attributes
    ----------
    views : tuple of str
        Names from `learnseg.features.VIEWS`. Their planes come first.
    n_channels : int
        Of the images.
    contexts : tuple of str or ExternalFeatures
        Maps of earlier stages and what the caller gives. Their planes follow.
    pool : HaarPool

    Examples
    --------
    >>> features = UprightFeatures.draw(["grey"], 1, [], n_features=50, patch_size=9, seed=0)
    >>> len(features), len(features.subset(np.arange(5)))
    (50, 5)
    """

    views: tuple[str, ...]
    n_channels: int
    contexts: tuple[str | ExternalFeatures, ...]
    pool: HaarPool

    def __post_init__(self) -> None:
        n_planes = _count_planes(self.views, self.n_channels, self.contexts)
        require((self.pool.views < n_planes).all(), "a plane is missing")

    @classmethod
    def draw(
        cls,
        views: Sequence[str],
        n_channels: int,
        contexts: Sequence[str | ExternalFeatures],
        n_features: int,
        patch_size: int,
        seed: int,
    ) -> "UprightFeatures":
        """Return `n_features` distinct features, drawn at random within a patch."""
        pool = haar_pool(_count_planes(views, n_channels, contexts), n_features, patch_size, seed)
        return cls(tuple(views), n_channels, tuple(contexts), pool)

    @property
    def bytes_per_site(self) -> int:
        """The memory that all the responses at one site take."""
        return 4 * len(self)

    def __len__(self) -> int:
        return len(self.pool)

    def subset(self, features: np.ndarray) -> "UprightFeatures":
        """Return only the features of these numbers."""
        return replace(self, pool=self.pool[features])

    def source(
        self, scene: StageInputs, sites: Sites, chosen: np.ndarray, n_jobs: int | None
    ) -> HaarSource:
        """Return the features of the `chosen` sites; contexts describe those among all `sites`."""
        planes = full_planes(scene.channels, self.views, n_jobs)
        for context in self.contexts:
            planes += find_context(context).compute(scene, sites)[0]
        integrals = integral_images(np.array(planes), self.pool.patch_size // 2, n_jobs)
        return HaarSource(self.pool, integrals, sites.rows[chosen], sites.columns[chosen])


def _count_planes(
    views: Sequence[str], n_channels: int, contexts: Sequence[str | ExternalFeatures]
) -> int:
    count = len(list_planes(views, n_channels))
    count += sum(find_context(context).n_planes for context in contexts)
    require(count, f"The views {views!r} give nothing for {n_channels}-channel images.")
    return count
