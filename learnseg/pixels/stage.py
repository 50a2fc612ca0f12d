"""One stage of a pixel classifier: sites, their features, and a booster's verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from learnseg._consistency import require
from learnseg._lazy import LazySequence
from learnseg._parallel import blocks, thread_count, thread_each
from learnseg.boosting import BinaryModel, Booster, Chunk
from learnseg.features.sites import Sites
from learnseg.pixels.context import Given
from learnseg.pixels.examples import Example
from learnseg.pixels.scene import Scene
from learnseg.pixels.siting import SITINGS
from learnseg.pixels.steered import SteeredFeatures
from learnseg.pixels.upright import UprightFeatures

_SITES_TOGETHER = 40_000
# Half precision holds nothing between this and zero, which would mean "not a site".
_LEAST = 1e-7


@dataclass(frozen=True)
class Design:
    """A stage before it is trained.

    Attributes
    ----------
    output : {"marks", "areas"}
        The map of a `Scene` that it writes.
    siting : str
        A key of `SITINGS`.
    features : SteeredFeatures or UprightFeatures
    settled : float
        Sites that the previous stage put this near to 0 or 1 keep that value.
    """

    output: str
    siting: str
    features: SteeredFeatures | UprightFeatures
    settled: float = 0.0

    def __post_init__(self) -> None:
        known = self.output in ("marks", "areas") and self.siting in SITINGS
        require(known and 0 <= self.settled < 0.5, "a stage is of an unknown kind")

    @property
    def _steering(self) -> str:
        if isinstance(self.features, UprightFeatures):
            return "none"
        steering = (name for name in ("continuation", "outline") if name in self.features.contexts)
        return next(steering, "structure")

    def sites(self, scene: Scene) -> tuple[Sites, np.ndarray]:
        """Return the sites, and which of them are still open."""
        sites = SITINGS[self.siting].find(scene, self._steering)
        if not self.settled:
            return sites, np.ones(len(sites), bool)
        return sites, np.abs(sites.read(scene.maps[self.output]) - 0.5) < 0.5 - self.settled

    def fit(self, examples: Sequence[tuple[Example, Scene]], booster: Booster) -> "Stage":
        """Train `booster` on the labelled sites, and keep the features that it chose."""

        # A grid only saves time in detection; in training it would miss most of a scribble.
        everywhere = replace(self, siting="all") if self.siting == "grid" else self

        def chunk(index: int) -> Chunk:
            example, scene = examples[index]
            sites, is_open = everywhere.sites(scene)
            chosen = np.flatnonzero(is_open & sites.read(example.labelled))
            targets = sites.read(example.targets[self.output])[chosen].astype(np.float32)
            source = self.features.source(scene, sites, chosen, n_jobs=1)
            return Chunk(source, targets, np.ones_like(targets))

        model = booster.fit_pool(LazySequence(chunk, range(len(examples)))).models_[0]
        used = np.unique(model.features)
        return Stage(replace(self, features=self.features.subset(used)), model.renumbered(used))


@dataclass(frozen=True)
class Stage:
    design: Design
    model: BinaryModel

    def __post_init__(self) -> None:
        require((self.model.features < len(self.design.features)).all(), "a feature is missing")

    def check_inputs(self, n_channels: int, given: Sequence[Given]) -> None:
        """Raise ValueError unless images of `n_channels` and these contexts are what it reads."""
        features = self.design.features
        require(features.n_channels == n_channels, "the stages differ in channels")
        offered = {(one.name, one.n_planes, one.n_cues) for one in given}
        read = {(c.name, c.n_planes, c.n_cues) for c in features.contexts if isinstance(c, Given)}
        require(read <= offered, "a stage reads evidence that the model does not give")

    def apply(self, scene: Scene, n_jobs: int | None) -> np.ndarray:
        """Return this stage's `(H, W)` float32 map."""
        design = self.design
        sites, is_open = design.sites(scene)
        chosen = np.flatnonzero(is_open)
        found = sites.read(scene.maps[design.output]) if design.settled else np.zeros(len(sites))
        source = design.features.source(scene, sites, chosen, n_jobs)

        def predict(block: slice) -> None:
            found[chosen[block]] = self.model.predict(source, np.arange(block.start, block.stop))

        size = min(_SITES_TOGETHER, len(chosen) // thread_count(n_jobs) + 1)
        thread_each(predict, blocks(len(chosen), size), n_jobs)
        painted = sites.paint(np.maximum(found, _LEAST), scene.shape, np.float32)
        return SITINGS[design.siting].spread(painted)
