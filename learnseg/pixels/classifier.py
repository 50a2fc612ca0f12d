"""The one pixel classifier: stages of views, sites, Haar features and a booster.

A stage is the classifier of Dollár, Tu and Belongie, "Supervised learning of edges and object
boundaries", CVPR 2006. Stages after the first also read the maps before them, as in Tu's
auto-context (2008). `Stage.apply` lists the steps of one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import cv2
import numpy as np

from learnseg._checks import require
from learnseg._lazy import LazySequence
from learnseg._parallel import blocks, thread_count, thread_each, together
from learnseg.boosting import BinaryModel, Chunk
from learnseg.features.filters import derivatives, magnitude
from learnseg.features.gradients import Slopes
from learnseg.features.sites import Sites, edge_candidates, prevailing_normals
from learnseg.features.views import ChannelCache, cached_channels
from learnseg.io.cache import FeatureCache
from learnseg.io.storage import storable
from learnseg.pixels.boosters import PoolLearner
from learnseg.pixels.contexts import CONTEXTS, ContextFunction, ExternalFeatures, StageInputs
from learnseg.pixels.features import SteeredFeatures, UprightFeatures
from learnseg.pixels.network import BoundaryNetwork

# Wide enough to carry the direction of a road's sides to its middle.
_STEERING_SCALE = 8.0

_SITES_TOGETHER = 40_000
_STRIP = 64
# With fewer, handing out the work takes longer than doing it.
_PIXELS_A_THREAD = 40_000
# Half precision holds nothing between this and zero, which would mean "not a site".
_LEAST = 1e-7
# A network gives no more than this to most candidates, and to hardly any that lie on a line.
_HOPELESS = 0.04


@storable(name="PixelClassifier")
@dataclass(frozen=True)
class PixelClassifier:
    """Fitted stages, each of which may see the maps of those before it.

    Attributes
    ----------
    stages : tuple of Stage
    start : BoundaryNetwork or None
        A network whose map comes before the first stage's, and rules out most edge candidates.

    Examples
    --------
    >>> import learnseg
    >>> classifier = learnseg.load("edges-fast").classifier_
    >>> len(classifier.stages), classifier.probabilities(np.zeros((30, 40, 3), np.uint8), 1).shape
    (2, (30, 40))
    """

    stages: tuple["Stage", ...]
    start: BoundaryNetwork | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.start, BoundaryNetwork | None), "bad network")
        written = {"start", "marks"} if self.start else set()
        for design in (stage.design for stage in self.stages):
            read = {CONTEXTS[c].reads for c in design.features.contexts if isinstance(c, str)}
            read |= {design.output} if design.settled else set()
            require(read <= written, "a stage reads a map that no earlier stage writes")
            written.add(design.output)
        require(self.stages and "marks" in written, "no stage writes the result")

    def probabilities(
        self,
        image: np.ndarray,
        n_jobs: int | None,
        cache: FeatureCache | None = None,
        given: Mapping[str, ContextFunction] | None = None,
    ) -> np.ndarray:
        """Run the stages in turn, and return the last map of "marks".

        Parameters
        ----------
        image : (H, W, C) uint8 array
        n_jobs : int or None
            Threads.
        cache : FeatureCache, optional
            Keeps the image's views.
        given : dict, optional
            The function of each of the stages' `ExternalFeatures`, by name.

        Returns
        -------
        (H, W) float32 array
            Zero off the sites.
        """
        n_jobs = min(thread_count(n_jobs), image[..., 0].size // _PIXELS_A_THREAD + 1)
        views = (view for stage in self.stages for view in stage.design.features.views)
        scene = StageInputs(cached_channels(image, views, cache, n_jobs), {}, given or {})
        # What needs only the image can be done side by side.
        early = [step for stage in self.stages for step in stage.design.early_steps(scene.channels)]
        if self.start:
            start_from(self.start.probabilities(image, n_jobs, beside=early), scene)
        elif n_jobs > 1:  # The steps are so short that further threads would queue for the GIL.
            together(*early, n_jobs=2)
        for stage in self.stages:
            scene.maps[stage.design.output] = stage.apply(scene, n_jobs)
        return scene.maps["marks"]


def start_from(soft: np.ndarray, scene: StageInputs) -> None:
    """Give a scene a network's map, which also marks the candidates until a stage has."""
    scene.maps["start"] = soft
    if "marks" not in scene.maps:
        sites = _candidates(scene, "none")
        scene.maps["marks"] = sites.paint(sites.read(soft), scene.shape, np.float32)


@storable(name="Stage")
@dataclass(frozen=True)
class Stage:
    """A trained stage: its design, cut down to the features that its `model` reads."""

    design: "Design"
    model: BinaryModel

    def __post_init__(self) -> None:
        require((self.model.features < len(self.design.features)).all(), "a feature is missing")

    def check_inputs(self, n_channels: int, given: Sequence[ExternalFeatures]) -> None:
        """Raise ValueError unless images of `n_channels` and these contexts are what it reads."""
        features = self.design.features
        require(features.n_channels == n_channels, "the stages differ in channels")
        offered = {(one.name, one.n_planes, one.n_cues) for one in given}
        read = {
            (c.name, c.n_planes, c.n_cues)
            for c in features.contexts
            if isinstance(c, ExternalFeatures)
        }
        require(read <= offered, "a stage reads evidence that the model does not give")

    def apply(self, scene: StageInputs, n_jobs: int | None) -> np.ndarray:
        """Return this stage's `(H, W)` float32 map."""
        design = self.design
        # The sites to classify. Those that the stage before settled keep its answer.
        sites, is_open = design.sites(scene)
        chosen = np.flatnonzero(is_open)
        if design.siting == "candidates":  # Taken in strips, they share what the processor caches.
            strips = (sites.columns.take(chosen) // _STRIP).astype(np.uint16)
            chosen = chosen.take(np.argsort(strips, kind="stable"))
        found = sites.read(scene.maps[design.output]) if design.settled else np.zeros(len(sites))
        # Their Haar features, which are computed only as the booster asks for them.
        source = design.features.source(scene, sites, chosen, n_jobs)

        def predict(block: slice) -> None:
            found[chosen[block]] = self.model.predict(source, np.arange(block.start, block.stop))

        size = min(_SITES_TOGETHER, len(chosen) // thread_count(n_jobs) + 1)
        thread_each(predict, blocks(len(chosen), size), n_jobs)
        # The booster's probabilities, as a map.
        painted = sites.paint(np.maximum(found, _LEAST), scene.shape, np.float32)
        return SITE_SELECTORS[design.siting].fill(painted)


@storable(name="Design")
@dataclass(frozen=True)
class Design:
    """A stage before it is trained.

    Attributes
    ----------
    output : {"marks", "areas"}
        The map of a `StageInputs` that it writes.
    siting : str
        A key of `SITE_SELECTORS`.
    features : SteeredFeatures or UprightFeatures
    settled : float
        Sites that the previous stage put this near to 0 or 1 keep that value.

    Examples
    --------
    >>> features = UprightFeatures.draw(["grey"], 1, [], n_features=50, patch_size=9, seed=0)
    >>> len(Design("marks", "all", features).features)
    50
    """

    output: str
    siting: str
    features: SteeredFeatures | UprightFeatures
    settled: float = 0.0

    def __post_init__(self) -> None:
        known = self.output in ("marks", "areas") and self.siting in SITE_SELECTORS
        require(known and 0 <= self.settled < 0.5, "a stage is of an unknown kind")

    @property
    def _steering(self) -> str:
        if isinstance(self.features, UprightFeatures):
            return "none"
        steering = (name for name in ("continuation", "outline") if name in self.features.contexts)
        return next(steering, "structure")

    def early_steps(self, channels: ChannelCache) -> list[Callable[[], object]]:
        """Return the work of this stage that needs only the image, which `channels` remembers."""
        steps = (
            self.features.early_steps(channels)
            if isinstance(self.features, SteeredFeatures)
            else []
        )
        return (
            [partial(_all_candidates, channels), *steps] if self.siting == "candidates" else steps
        )

    def sites(self, scene: StageInputs) -> tuple[Sites, np.ndarray]:
        """Return the sites, and which of them are still open."""
        sites = SITE_SELECTORS[self.siting].find(scene, self._steering)
        if not self.settled:
            return sites, np.ones(len(sites), bool)
        return sites, np.abs(sites.read(scene.maps[self.output]) - 0.5) < 0.5 - self.settled

    def fit(self, examples: Sequence[tuple["Example", StageInputs]], booster: PoolLearner) -> Stage:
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

    Examples
    --------
    >>> image, lines = np.zeros((8, 8, 1), np.uint8), np.eye(8, dtype=np.float16)
    >>> Example(image, {"marks": lines}, np.ones((8, 8), bool), group=0).nbytes
    256
    """

    image: np.ndarray
    targets: dict[str, np.ndarray]
    labelled: np.ndarray
    group: int
    given: Mapping[str, ContextFunction] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(one.nbytes for one in (self.image, self.labelled, *self.targets.values()))


@dataclass(frozen=True)
class SiteSelector:
    """`find` takes a scene and a key of `_STEERINGS`; `fill` completes a painted map."""

    find: Callable[[StageInputs, str], Sites]
    fill: Callable[[np.ndarray], np.ndarray]


def _all_candidates(channels: ChannelCache) -> Sites:
    return channels.remember("all candidates", partial(edge_candidates, channels))


def _candidates(scene: StageInputs, steering: str) -> Sites:
    def find() -> Sites:
        sites = _all_candidates(scene.channels)
        if "start" not in scene.maps:
            return sites
        return sites[np.flatnonzero(sites.read(scene.maps["start"]) > _HOPELESS)]

    return scene.channels.remember("candidates", find)


def _lattice(step: int, scene: StageInputs, steering: str) -> Sites:
    mask = np.zeros(scene.shape, bool)
    mask[::step, ::step] = True
    return Sites.marked(mask, *_STEERINGS[steering](scene))


def _between_grid_points(painted: np.ndarray) -> np.ndarray:
    tent = np.array([0.5, 1, 0.5], np.float32)
    height, width = painted.shape
    # An even side ends half-way to a grid point, which repeats the last one.
    padded = np.pad(painted, ((0, 1 - height % 2), (0, 1 - width % 2)), "reflect")
    filled = cv2.sepFilter2D(padded, -1, tent, tent, borderType=cv2.BORDER_CONSTANT)
    return filled[:height, :width]


SITE_SELECTORS = {
    "candidates": SiteSelector(_candidates, lambda painted: painted),
    "grid": SiteSelector(partial(_lattice, 2), _between_grid_points),
    "all": SiteSelector(partial(_lattice, 1), lambda painted: painted),
}


def _not_at_all(scene: StageInputs) -> Slopes:
    return np.ones(scene.shape, np.float32), np.zeros(scene.shape, np.float32)


def _by_structure(scene: StageInputs) -> Slopes:
    """Across the prevailing edges of the latest map, or before there is one, of the image."""
    if not scene.maps:
        return prevailing_normals(scene.channels.all_slopes(1.6), _STEERING_SCALE)
    latest = scene.maps["marks" if "marks" in scene.maps else "areas"]
    return prevailing_normals([derivatives(latest, 1.6)], _STEERING_SCALE)


def _by_continuation(scene: StageInputs) -> Slopes:
    return scene.continuation().cosine, scene.continuation().sine


def _into_areas(scene: StageInputs) -> Slopes:
    across, down = derivatives(scene.maps["areas"], 2.0)
    across += np.float32(1e-9)  # Where the map is flat, any direction will do.
    length = magnitude(across, down) + np.float32(1e-20)
    return across / length, down / length


# Where the normals come from when sites are not edge candidates, which have their own.
_STEERINGS = {
    "none": _not_at_all,
    "structure": _by_structure,
    "continuation": _by_continuation,
    "outline": _into_areas,
}
