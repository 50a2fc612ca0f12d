"""The default occlusion detector: a pixel classifier, and a forest for the front side.

It is our own design. `detector.py` lists its steps, and `dense_cues.py` measures its cues.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import cv2
import numpy as np

from learnseg._checks import require
from learnseg._parallel import thread_map
from learnseg.boosting import Chunk, GradientBoosting
from learnseg.boosting.forest import Forest
from learnseg.boosting.pools import ArraySource, OneClassError
from learnseg.edges import BEL
from learnseg.edges.ridges import ridges_from_candidates
from learnseg.edges.shipped import SHIPPED, quick_detector
from learnseg.features.filters import blur
from learnseg.features.sites import Sites
from learnseg.features.steered import N_FACTS
from learnseg.features.views import ChannelCache
from learnseg.io.clips import Clip
from learnseg.occlusion.clips import LabelledClip, augmented
from learnseg.occlusion.dense_cues import (
    FIGURES,
    FIRST_MOTION,
    MOTION,
    MOVING_REGIONS,
    N_JOINT_CUES,
    N_SIDE_CUES,
    DenseCues,
    run_stages,
)
from learnseg.occlusion.flow import Motion
from learnseg.occlusion.network import MotionNetwork
from learnseg.occlusion.parallax import small_enough
from learnseg.persistence import read_estimator
from learnseg.pixels import (
    Design,
    Example,
    PixelClassifier,
    SteeredFeatures,
    storable,
)
from learnseg.pixels.contexts import StageInputs
from learnseg.pixels.training import hold_some, train_classifier

_VIEWS = ("gradients",)
CONTEXTS = (MOTION, FIGURES)
_LATER_CONTEXTS = ("edges", MOVING_REGIONS)
_SETTLED = 0.005  # Later stages skip the candidates that are already this near to 0 or 1.
_CLOSURE = 0.5  # How much closed regions count in the soft map.
_STEPS = 0.3  # And the sweep's steps, if it is sure of the order in depth.
_OUTLINES = 0.7  # How much the outlines of the figure map count where there is no sweep.
_UNOUTLINED = 0.85  # And what is then left of a boundary that is on none of them.
# A candidate within two or three pixels of a label is on the boundary.
_NEAR = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
# Large frames are not swept for parallax, so one training example in seven is not either.
_SWEPT = (True,) * 6 + (False,)

_N_SIDE_FEATURES = N_JOINT_CUES + 3 * N_SIDE_CUES + 4
_LEAST_PROBABILITY = 0.004  # Less likely boundaries do not vote on the front.
_POOLING = ((1.5, 1.0), (5.0, 6.0))  # The σ and weight of two blurs that pool those votes.


@storable(name="DenseModel")
@dataclass(frozen=True)
class DenseModel:
    """The fitted parts of the default detector.

    Attributes
    ----------
    edges : BEL
        Finds the image's edges. It is a copy of `edges-fast`, and is not trained here.
    boundaries : PixelClassifier
        Picks the occlusions among the edge candidates.
    sides : Forest or None
        Tells which side is in front. None if no training clip showed that.
    network : MotionNetwork or None
        Marks the moving objects. It is the shipped one, and is not trained here. None in the
        models of version 0.1.0.
    """

    edges: BEL
    boundaries: PixelClassifier
    sides: Forest | None
    network: MotionNetwork | None = None

    def __post_init__(self) -> None:
        stages = (*self.edges.classifier_.stages, *self.boundaries.stages)
        kinds = {(one.design.siting, one.design.features.n_channels) for one in stages}
        require(kinds == {("candidates", 3)}, "a stage is not for the edges of colour frames")
        sides = self.sides
        require(sides is None or (sides.features < _N_SIDE_FEATURES).all(), "a cue is missing")
        require(self.edges.view_ is None, "the detector of edges has a backbone")
        for stage in self.boundaries.stages:
            stage.check_inputs(3, [*(CONTEXTS if self.network else [FIRST_MOTION]), MOVING_REGIONS])
            require(stage.design.output == "marks", "a stage is not for boundaries")

    @classmethod
    def fit(
        cls,
        clips: Iterable[LabelledClip],
        *,
        n_stages: int,
        n_trees: int,
        augment: int,
        seed: int,
        n_jobs: int | None,
    ) -> "DenseModel":
        """Measure the clips and their copies, and learn the boundaries and their front sides."""
        edges, network = quick_detector(), shipped_network()
        examples = measure_examples(clips, edges, network, augment, seed, n_jobs)
        require(any(example.labelled.any() for example in examples), "every pixel is ignored")
        trainer = Trainer(examples, n_trees, seed, n_jobs)
        try:
            boundaries = trainer.fit_boundaries(n_stages)
        except OneClassError as error:
            raise ValueError(
                "the labels must mark some of the frames' edges, but not all"
            ) from error
        return cls(edges, boundaries, trainer.fit_sides(), network)

    def measure_motion(self, clip: Clip) -> Motion:
        """Return the flow to the frames that this model reads."""
        return _motion(clip, sweep=True) if self.network else Motion.of(clip)

    def predict(
        self, clip: Clip, motion: Motion, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return the reference frame's soft map, its front directions and its halved figure map."""
        image = clip.frames[clip.reference]
        channels = ChannelCache(image)
        cues = DenseCues.measure(image, channels, motion, self.edges, self.network)
        marks = run_stages(self.boundaries, StageInputs(channels, {}, cues.given), n_jobs)
        return soft_map(marks, cues), _front_directions(self.sides, cues, marks), cues.figure


def shipped_network() -> MotionNetwork:
    """Return the network of `occlusions`."""
    return read_estimator(SHIPPED / "occlusions.h5").model_.network


def soft_map(
    marks: np.ndarray,
    cues: DenseCues,
    closure: float = _CLOSURE,
    steps: float = _STEPS,
    outlines: float = _OUTLINES,
) -> np.ndarray:
    """Return the ridges of a stage's verdicts, mixed with the closed borders that they imply.

    A boundary with no contrast has no candidate. So the sweep's steps are mixed in too, or with no
    sweep the outlines of the figures.
    """
    soft = ridges_from_candidates(marks, closure, 2, marks.shape).clip(0, 1)
    if share := np.float32(steps * cues.depth_order):
        soft += share * (cues.step_ridges() - soft)
    if outlines and cues.figure is not None and not cues.swept:
        soft = 1 - (1 - _UNOUTLINED * soft) * (1 - outlines * cues.figure_ridges())
    return soft


def _motion(clip: Clip, sweep: bool) -> Motion:
    """The sweep needs the far frames at any speed."""
    height, width = clip.frames[0].shape[:2]
    return Motion.of(clip, always_far=sweep and small_enough(height * width))


def _front_directions(
    forest: Forest | None, cues: DenseCues, probabilities: np.ndarray
) -> np.ndarray:
    """Return `(H, W, 2)` vectors toward the figure, which are longer where nearby votes agree.

    Without a forest, the front is the side that the edge moves with, or that the sweep puts nearer.
    """
    weights = cues.sites.read(probabilities)
    likely = np.flatnonzero(weights > _LEAST_PROBABILITY)
    if forest is None:
        ahead, behind = cues.sides[:, 1, likely].astype(np.float32)
        votes = np.tanh((behind - ahead) / 20)
        if cues.figure is not None:
            votes = np.tanh(votes + 3 * cues.rises[0, likely])
    else:
        source = _both_ways(cues, likely)
        votes = np.subtract(*forest.predict(source, np.arange(source.n_samples)).reshape(2, -1))
    sites, (height, width) = cues.sites[likely], probabilities.shape
    sums = np.zeros(((height + 1) // 2, (width + 1) // 2, 3), np.float32)
    weighted = np.column_stack([votes * sites.sine, votes * sites.cosine, np.ones_like(votes)])
    np.add.at(
        sums, (sites.rows // 2, sites.columns // 2), weighted * np.sqrt(weights[likely, None])
    )
    pooled = np.sum([blur(sums, sigma) * np.float32(weight) for sigma, weight in _POOLING], axis=0)
    return cv2.resize(pooled[..., :2] / (pooled[..., 2:] + np.float32(0.01)), (width, height))


def _both_ways(cues: DenseCues, chosen: np.ndarray) -> ArraySource:
    """Return the front forest's features of some sites, and then those with the sides swapped."""
    joint, sides = cues.joint[:, chosen], cues.sides[..., chosen]
    rises = np.vstack([cues.rises, 0 * cues.rises])
    if cues.figure is not None:
        rises[2:] = [np.subtract(*cues.figure_sides(cues.figure, step)) for step in (4, 10)]
    rises = 127 * np.tanh(2 * rises[:, chosen])
    tables = [
        np.vstack([joint, one, other, 128 + one.astype(np.int16) - other, 128 + sign * rises])
        for sign, (one, other) in ((1, sides), (-1, sides[::-1]))
    ]
    return ArraySource(np.hstack(tables).clip(0, 255).T.astype(np.uint8, order="C"))


@dataclass(frozen=True, kw_only=True)
class ClipExample(Example):
    """An example with its cues, and each site's true side or 0."""

    cues: DenseCues
    sides: np.ndarray

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.cues.nbytes


def measure_examples(
    clips: Iterable[LabelledClip],
    edges: BEL,
    network: MotionNetwork,
    augment: int,
    seed: int,
    n_jobs: int | None,
) -> list[ClipExample]:
    """Measure the clips and their augmented copies, and hold as many as memory allows."""
    augmenting, holding = np.random.default_rng(seed).spawn(2)
    copies = (copy for clip in clips for copy in augmented(clip, augment, augmenting))
    jobs = zip(copies, cycle(_SWEPT))
    return hold_some(
        thread_map(lambda job: measure_example(job[0], edges, network, job[1]), jobs, n_jobs),
        holding,
    )


def measure_example(
    item: LabelledClip, edges: BEL, network: MotionNetwork, sweep: bool = True
) -> ClipExample:
    """Measure one training clip. Candidates near a label count as boundaries."""
    image = item.clip.frames[item.clip.reference]
    motion = _motion(item.clip, sweep)
    cues = DenseCues.measure(image, ChannelCache(image), motion, edges, network, sweep)
    marks, labelled = cv2.dilate(item.marks * item.labelled, _NEAR), item.labelled > 0
    sides = np.zeros(len(cues.sites))
    if item.front is not None:
        sides = _true_sides(item.front, cues.sites) * cues.sites.read(labelled & (marks > 0))
    targets = {"marks": marks.astype(np.float16)}
    return ClipExample(image, targets, labelled, item.group, cues.given, cues=cues, sides=sides)


def _true_sides(front: np.ndarray, sites: Sites) -> np.ndarray:
    """Return 1 where a site's normal points to the front, −1 where away, and 0 if unknown.

    `front` is an `(H, W)` map in which larger is nearer, or `(H, W, 2)` directions on boundaries.
    """
    if front.ndim == 2:
        ahead, behind = (sites.beside(step, front.shape).read(front) for step in (4, -4))
        return np.sign(ahead - behind)
    down, across = (sites.read(blur(front[..., axis], 1.5)) for axis in (0, 1))
    along_normal = down * sites.sine + across * sites.cosine
    return np.sign(along_normal) * (np.abs(along_normal) > 0.5 * np.hypot(down, across))


@dataclass(frozen=True)
class Trainer:
    """Fits the two parts that learn from the user's clips."""

    examples: Sequence[ClipExample]
    n_trees: int
    seed: int
    n_jobs: int | None

    def fit_boundaries(
        self, n_stages: int, contexts: Sequence[Any] = CONTEXTS, haar: bool = False
    ) -> PixelClassifier:
        """Fit the stages. With `haar`, the first also reads Haar features, besides the cues."""
        plan = []
        for number in range(n_stages):
            read = [*contexts, *(_LATER_CONTEXTS if number else ())]
            features = SteeredFeatures.design(_VIEWS, 3, read, upright=False, light=True)
            if number or not haar:
                features = features.subset(N_FACTS + np.arange(features.pool.n_cues))
            # Earlier stages are fitted three times, for cross-validation, so they get fewer trees.
            booster = self._booster(self.n_trees if number == n_stages - 1 else self.n_trees // 3)
            design = Design("marks", "candidates", features, _SETTLED if number else 0.0)
            plan.append((design, booster))
        return train_classifier(self.examples, plan, np.random.default_rng(self.seed), self.n_jobs)

    def fit_sides(self) -> Forest | None:
        """Fit the forest of the front. Each site with a known side counts once either way round."""
        chunks = []
        for one in self.examples:
            known = np.flatnonzero(one.sides * one.cues.sites.read(one.labelled))
            targets = np.append(one.sides[known] > 0, one.sides[known] < 0).astype(np.float32)
            if len(known):
                chunks.append(Chunk(_both_ways(one.cues, known), targets, targets**0))
        return self._booster(self.n_trees // 2).fit_pool(chunks).models_[0] if chunks else None

    def _booster(self, n_trees: int) -> GradientBoosting:
        n_trees, n_examples = max(n_trees, 1), len(self.examples)
        return GradientBoosting(
            n_trees,
            max_depth=4 + (n_examples >= 25) + (n_examples >= 80),
            learning_rate=min(14 / n_trees, 0.25),
            l2_penalty=min(2.0 * n_examples, 200),
            n_samples=300_000,
            batch_samples=50_000,
            batch_features=100,
            random_state=self.seed,
            n_jobs=self.n_jobs,
        )
