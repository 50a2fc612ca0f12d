"""The default occlusion detector: a pixel classifier, and forests for the figures and the front.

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
from learnseg.edges.shipped import quick_detector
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
)
from learnseg.occlusion.figures import N_FIGURE_CUES, Regions
from learnseg.occlusion.flow import Motion
from learnseg.occlusion.parallax import small_enough
from learnseg.pixels import (
    Design,
    Example,
    PixelClassifier,
    SteeredFeatures,
    storable,
)
from learnseg.pixels.classifier import Stage
from learnseg.pixels.contexts import StageInputs
from learnseg.pixels.training import cross_fit, draw_folds, hold_some, in_two_groups_or_more

_VIEWS = ("gradients",)
LATER_CONTEXTS: tuple[Any, ...] = (MOTION, "edges", MOVING_REGIONS, FIGURES)
_SETTLED = 0.005  # Later stages skip the candidates that are already this near to 0 or 1.
_CLOSURE = 0.5  # How much closed regions count in the soft map.
_STEPS = 0.3  # And the sweep's steps, if it is sure of the order in depth.
# A candidate within two or three pixels of a label is on the boundary.
_NEAR = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
# Large frames are not swept for parallax, so one training example in seven is not either.
_SWEPT = (True,) * 6 + (False,)

_N_SIDE_FEATURES = N_JOINT_CUES + 3 * N_SIDE_CUES + 4
_LEAST_GROUND = 1 / 3  # A map of depth is a mask if its least value covers this share of it.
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
    figures : Forest or None
        Tells which regions are moving objects. None if no training clip had a mask of them.
    revision : {1, 2}
        The form of the cues. Revision 1 has no figure map.
    """

    edges: BEL
    boundaries: PixelClassifier
    sides: Forest | None
    figures: Forest | None = None
    revision: int = 1

    def __post_init__(self) -> None:
        stages = (*self.edges.classifier_.stages, *self.boundaries.stages)
        kinds = {(one.design.siting, one.design.features.n_channels) for one in stages}
        require(kinds == {("candidates", 3)}, "a stage is not for the edges of colour frames")
        for forest, count in (self.sides, _N_SIDE_FEATURES), (self.figures, N_FIGURE_CUES):
            require(forest is None or (forest.features < count).all(), "a cue is missing")
        require(self.edges.view_ is None, "the detector of edges has a backbone")
        require(self.revision in (1, 2), "the cues are of an unknown revision; update learnseg")
        for number, stage in enumerate(self.boundaries.stages):
            given = [FIRST_MOTION] if self.revision == 1 else [MOTION, *[FIGURES] * number]
            stage.check_inputs(3, [*given, MOVING_REGIONS])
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
        """Measure the clips and their copies, and learn the boundaries, figures and front."""
        edges = quick_detector()
        examples = measure_examples(clips, edges, augment, seed, n_jobs)
        require(any(example.labelled.any() for example in examples), "every pixel is ignored")
        trainer = Trainer(in_two_groups_or_more(examples), n_trees, seed, n_jobs)
        plan = [trainer.stage(number, n_stages) for number in range(n_stages)]
        try:
            stages = trainer.fit_stages(plan[:1], map_last=True)
            figures = trainer.fit_figures()[0]
            stages += trainer.fit_stages(plan[1:], map_last=False)
        except OneClassError as error:
            raise ValueError(
                "the labels must mark some of the frames' edges, but not all"
            ) from error
        return cls(edges, PixelClassifier(stages), trainer.fit_sides(), figures, revision=2)

    def measure_motion(self, clip: Clip) -> Motion:
        """Return the flow to the frames that this model reads."""
        return Motion.of(clip) if self.revision == 1 else _motion(clip, sweep=True)

    def predict(
        self, clip: Clip, motion: Motion, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return the reference frame's soft map, its front directions and its halved figure map."""
        image = clip.frames[clip.reference]
        channels = ChannelCache(image)
        cues = DenseCues.measure(image, channels, motion, self.edges, revision=self.revision)
        inputs = StageInputs(channels, {}, cues.given)
        for number, stage in enumerate(self.boundaries.stages):
            marks = inputs.maps["marks"] = stage.apply(inputs, n_jobs)
            if number == 0 and self.revision > 1:
                inputs.maps["areas"] = cues.regions(marks).figure(self.figures)
        figure = inputs.maps.get("areas")
        return soft_map(marks, cues), _front_directions(self.sides, cues, marks, figure), figure


def soft_map(
    marks: np.ndarray, cues: DenseCues, closure: float = _CLOSURE, steps: float = _STEPS
) -> np.ndarray:
    """Return the ridges of a stage's verdicts, mixed with the closed borders that they imply.

    A step in depth with no contrast has no candidate, so the sweep's own steps are mixed in too.
    """
    soft = ridges_from_candidates(marks, closure, 2, marks.shape)
    if share := np.float32(steps * cues.depth_order):
        soft += share * (cues.step_ridges() - soft)
    return soft.clip(0, 1)


def _motion(clip: Clip, sweep: bool) -> Motion:
    """The sweep needs the far frames at any speed."""
    height, width = clip.frames[0].shape[:2]
    return Motion.of(clip, always_far=sweep and small_enough(height * width))


def _front_directions(
    forest: Forest | None, cues: DenseCues, probabilities: np.ndarray, figure: np.ndarray | None
) -> np.ndarray:
    """Return `(H, W, 2)` vectors toward the figure, which are longer where nearby votes agree.

    Without a forest, the front is the side that the edge moves with, or that the sweep puts nearer.
    """
    weights = cues.sites.read(probabilities)
    likely = np.flatnonzero(weights > _LEAST_PROBABILITY)
    if forest is None:
        ahead, behind = cues.sides[:, 1, likely].astype(np.float32)
        votes = np.tanh((behind - ahead) / 20)
        if figure is not None:
            votes = np.tanh(votes + 3 * cues.rises[0, likely])
    else:
        source = _both_ways(cues, likely, figure)
        votes = np.subtract(*forest.predict(source, np.arange(source.n_samples)).reshape(2, -1))
    sites, (height, width) = cues.sites[likely], probabilities.shape
    sums = np.zeros(((height + 1) // 2, (width + 1) // 2, 3), np.float32)
    weighted = np.column_stack([votes * sites.sine, votes * sites.cosine, np.ones_like(votes)])
    np.add.at(
        sums, (sites.rows // 2, sites.columns // 2), weighted * np.sqrt(weights[likely, None])
    )
    pooled = np.sum([blur(sums, sigma) * np.float32(weight) for sigma, weight in _POOLING], axis=0)
    return cv2.resize(pooled[..., :2] / (pooled[..., 2:] + np.float32(0.01)), (width, height))


def _both_ways(cues: DenseCues, chosen: np.ndarray, figure: np.ndarray | None) -> ArraySource:
    """Return the front forest's features of some sites, and then those with the sides swapped."""
    joint, sides = cues.joint[:, chosen], cues.sides[..., chosen]
    rises = np.vstack([cues.rises, 0 * cues.rises])
    if figure is not None:
        rises[2:] = [np.subtract(*cues.figure_sides(figure, step)) for step in (4, 10)]
    rises = 127 * np.tanh(2 * rises[:, chosen])
    tables = [
        np.vstack([joint, one, other, 128 + one.astype(np.int16) - other, 128 + sign * rises])
        for sign, (one, other) in ((1, sides), (-1, sides[::-1]))
    ]
    return ArraySource(np.hstack(tables).clip(0, 255).T.astype(np.uint8, order="C"))


@dataclass(frozen=True, kw_only=True)
class ClipExample(Example):
    """An example with its cues, each site's true side or 0, and any mask of its figures."""

    cues: DenseCues
    sides: np.ndarray
    figure: np.ndarray | None

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.cues.nbytes


def measure_examples(
    clips: Iterable[LabelledClip], edges: BEL, augment: int, seed: int, n_jobs: int | None
) -> list[ClipExample]:
    """Measure the clips and their augmented copies, and hold as many as memory allows."""
    augmenting, holding = np.random.default_rng(seed).spawn(2)
    copies = (copy for clip in clips for copy in augmented(clip, augment, augmenting))
    jobs = zip(copies, cycle(_SWEPT))
    return hold_some(
        thread_map(lambda job: measure_example(job[0], edges, job[1]), jobs, n_jobs), holding
    )


def measure_example(item: LabelledClip, edges: BEL, sweep: bool = True) -> ClipExample:
    """Measure one training clip. Candidates near a label count as boundaries."""
    image = item.clip.frames[item.clip.reference]
    cues = DenseCues.measure(image, ChannelCache(image), _motion(item.clip, sweep), edges, sweep)
    marks, labelled = cv2.dilate(item.marks * item.labelled, _NEAR), item.labelled > 0
    sides, figure = np.zeros(len(cues.sites)), None
    if item.front is not None:
        sides = _true_sides(item.front, cues.sites) * cues.sites.read(labelled & (marks > 0))
        raised = item.front > item.front.min()
        figure = raised if raised.ndim == 2 and 0 < raised.mean() < 1 - _LEAST_GROUND else None
    targets = {"marks": marks.astype(np.float16)}
    return ClipExample(
        image, targets, labelled, item.group, cues.given, cues=cues, sides=sides, figure=figure
    )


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


class Trainer:
    """Fits the parts in turn. Each learns from `maps` by models that did not see that example."""

    def __init__(
        self, examples: Sequence[Any], n_trees: int, seed: int, n_jobs: int | None
    ) -> None:
        self.examples: Sequence[ClipExample] = examples
        self.n_trees, self.seed, self.n_jobs = n_trees, seed, n_jobs
        self.folds = draw_folds([one.group for one in examples], 2, np.random.default_rng(seed))
        self.maps: list[dict[str, np.ndarray]] = [{} for _ in examples]

    def stage(
        self, number: int, n_stages: int, later: Sequence[Any] = LATER_CONTEXTS, haar: bool = False
    ) -> tuple[Design, GradientBoosting]:
        """Return a stage's design and its booster."""
        contexts = later if number else (MOTION,)
        features = SteeredFeatures.design(_VIEWS, 3, contexts, upright=False, light=True)
        if number and not haar:  # With Haar features, later stages learn the clips by heart.
            features = features.subset(N_FACTS + np.arange(features.pool.n_cues))
        # Earlier stages are fitted three times, for cross-validation, so they get fewer trees.
        booster = self._booster(self.n_trees if number == n_stages - 1 else self.n_trees // 3)
        # The first stage reads its features at every candidate, so it gets few.
        booster.set_params(**{"max_depth": 4} if number else {"feature_budget": 90})
        return Design("marks", "candidates", features, _SETTLED if number else 0.0), booster

    def fit_stages(self, plan: Sequence[Any], map_last: bool) -> tuple[Stage, ...]:
        """Fit some of the pairs from `stage`."""
        return cross_fit(self.examples, self.maps, plan, self.folds, self.n_jobs, None, map_last)

    def fit_figures(self) -> tuple[Forest | None, list[Forest | None]]:
        """Fit the figure map's forest on the boundaries so far: to all, and without each fold."""

        def measure(index: int) -> Regions:
            return self.examples[index].cues.regions(self.maps[index]["marks"].astype(np.float32))

        everything = range(len(self.examples))
        regions = list(thread_map(measure, everything, self.n_jobs))
        chunks = {
            index: regions[index].samples(one.figure, one.labelled)
            for index, one in enumerate(self.examples)
            if one.figure is not None
        }

        def fit(indices: Iterable[int]) -> Forest | None:
            booster = self._booster(self.n_trees // 3).set_params(max_depth=4)
            return _fit_forest(booster, [chunks[index] for index in indices if index in chunks])

        held_out = [fit(seen) for seen in self.folds[::-1]]
        for forest, unseen in zip(held_out, self.folds, strict=True):
            for index in unseen:
                self.maps[index]["areas"] = regions[index].figure(forest).astype(np.float16)
        return fit(everything), held_out

    def fit_sides(self) -> Forest | None:
        """Fit the forest of the front. Each site with a known side counts once either way round."""
        chunks = []
        for one, maps in zip(self.examples, self.maps, strict=True):
            figure = maps["areas"].astype(np.float32)
            known = np.flatnonzero(one.sides * one.cues.sites.read(one.labelled))
            targets = np.append(one.sides[known] > 0, one.sides[known] < 0).astype(np.float32)
            if len(known):
                chunks.append(Chunk(_both_ways(one.cues, known, figure), targets, targets**0))
        return _fit_forest(self._booster(self.n_trees // 2), chunks)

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


def _fit_forest(booster: GradientBoosting, chunks: list[Chunk]) -> Forest | None:
    """Return None if the samples do not show both answers."""
    if not chunks or not np.all(sum(chunk.masses() for chunk in chunks) > 0):
        return None
    return booster.fit_pool(chunks).models_[0]
