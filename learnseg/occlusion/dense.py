"""The default occlusion detector: a pixel classifier on dense cues, and a forest for the front.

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
from learnseg.features.views import ChannelCache
from learnseg.io.clips import Clip
from learnseg.occlusion.clips import LabelledClip, augmented
from learnseg.occlusion.dense_cues import (
    MOTION,
    MOVING_REGIONS,
    N_JOINT_CUES,
    N_SIDE_CUES,
    DenseCues,
    run_stages,
)
from learnseg.occlusion.flow import Motion
from learnseg.pixels import (
    Design,
    Example,
    PixelClassifier,
    SteeredFeatures,
    storable,
    train_classifier,
)
from learnseg.pixels.contexts import StageInputs
from learnseg.pixels.training import hold_some

_VIEWS = ("gradients",)
_LATER_CONTEXTS: tuple[Any, ...] = (MOTION, "edges", MOVING_REGIONS, "coarse-regions", "colours")
_SETTLED = 0.015  # Later stages skip the candidates that are already this near to 0 or 1.
_CLOSURE = 0.5  # How much closed regions count in the soft map.
# A candidate within two or three pixels of a label is on the boundary.
_NEAR = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
# Large frames are not swept for parallax, so one training example in seven is not either.
_SWEPT = (True,) * 6 + (False,)

_N_SIDE_FEATURES = N_JOINT_CUES + 3 * N_SIDE_CUES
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
    """

    edges: BEL
    boundaries: PixelClassifier
    sides: Forest | None

    def __post_init__(self) -> None:
        stages = (*self.edges.classifier_.stages, *self.boundaries.stages)
        kinds = {(one.design.siting, one.design.features.n_channels) for one in stages}
        require(kinds == {("candidates", 3)}, "a stage is not for the edges of colour frames")
        require(
            self.sides is None or (self.sides.features < _N_SIDE_FEATURES).all(), "a cue is missing"
        )
        require(self.edges.view_ is None, "the detector of edges has a backbone")
        for stage in self.boundaries.stages:
            stage.check_inputs(3, (MOTION, MOVING_REGIONS))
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
        """Measure the clips and their augmented copies, and learn the boundaries and the front."""
        edges, (augmenting, holding) = quick_detector(), np.random.default_rng(seed).spawn(2)
        copies = (copy for clip in clips for copy in augmented(clip, augment, augmenting))
        jobs = zip(copies, cycle(_SWEPT))
        examples = hold_some(
            thread_map(lambda job: _example(job[0], edges, job[1]), jobs, n_jobs), holding
        )
        boundaries = _train_boundaries(examples, n_stages, n_trees, seed, n_jobs)
        return cls(edges, boundaries, _train_sides(examples, n_trees, seed, n_jobs))

    def predict(
        self, clip: Clip, motion: Motion, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the soft map and the front directions of the reference frame."""
        image = clip.frames[clip.reference]
        channels = ChannelCache(image)
        cues = DenseCues.measure(image, channels, motion, self.edges)
        probabilities = run_stages(self.boundaries, StageInputs(channels, {}, cues.given), n_jobs)
        soft = ridges_from_candidates(probabilities, _CLOSURE, 2, probabilities.shape).clip(0, 1)
        return soft, _front_directions(self.sides, cues, probabilities)


def _front_directions(
    forest: Forest | None, cues: DenseCues, probabilities: np.ndarray
) -> np.ndarray:
    """Return `(H, W, 2)` vectors toward the figure, which are longer where nearby votes agree.

    Without a forest, the front is the side that the edge moves with.
    """
    weights = cues.sites.read(probabilities)
    likely = np.flatnonzero(weights > _LEAST_PROBABILITY)
    if forest is None:
        ahead, behind = cues.sides[:, 1, likely].astype(np.float32)
        votes = np.tanh((behind - ahead) / 20)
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
    tables = [
        np.vstack(
            [joint, one, other, (128 + one.astype(np.int16) - other).clip(0, 255).astype(np.uint8)]
        )
        for one, other in (sides, sides[::-1])
    ]
    return ArraySource(np.ascontiguousarray(np.hstack(tables).T))


@dataclass(frozen=True)
class _ClipExample(Example):
    """An example with its measurements, and its samples for the front side if that is known."""

    sides: Chunk | None = None
    cue_bytes: int = 0

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.cue_bytes


def _example(item: LabelledClip, edges: BEL, sweep: bool) -> _ClipExample:
    """Measure one training clip. Candidates near a label count as boundaries."""
    image = item.clip.frames[item.clip.reference]
    cues = DenseCues.measure(image, ChannelCache(image), Motion.of(item.clip), edges, sweep)
    marks, labelled = cv2.dilate(item.marks * item.labelled, _NEAR), item.labelled > 0
    sides = None
    if item.front is not None:
        truth = _true_sides(item.front, cues.sites) * cues.sites.read(labelled & (marks > 0))
        sides = _side_samples(cues, truth) if truth.any() else None
    targets = {"marks": marks.astype(np.float16)}
    return _ClipExample(image, targets, labelled, item.group, cues.given, sides, cues.nbytes)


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


def _side_samples(cues: DenseCues, truth: np.ndarray) -> Chunk:
    """Return each site with a known side twice, once either way round."""
    known = np.flatnonzero(truth)
    ahead = (truth[known] > 0).astype(np.float32)
    targets = np.append(ahead, 1 - ahead)
    return Chunk(_both_ways(cues, known), targets, np.ones_like(targets))


def _train_boundaries(
    examples: Sequence[Example], n_stages: int, n_trees: int, seed: int, n_jobs: int | None
) -> PixelClassifier:
    require(any(example.labelled.any() for example in examples), "every pixel is ignored")
    plan = []
    for stage in range(n_stages):
        contexts = _LATER_CONTEXTS if stage else (MOTION,)
        features = SteeredFeatures.design(_VIEWS, 3, contexts, upright=False, light=True)
        # Earlier stages are fitted three times, for cross-validation, so they get fewer trees.
        trees = n_trees if stage == n_stages - 1 else max(n_trees // 3, 1)
        design = Design("marks", "candidates", features, _SETTLED if stage else 0.0)
        booster = _booster(trees, len(examples), seed, n_jobs)
        # The first stage reads its features at every candidate, so it gets fewer.
        plan.append((design, booster.set_params(feature_budget=200 if stage else 90)))
    try:
        return train_classifier(examples, plan, np.random.default_rng(seed), n_jobs)
    except OneClassError as error:
        raise ValueError("the labels must mark some of the frames' edges, but not all") from error


def _train_sides(
    examples: Sequence[Any], n_trees: int, seed: int, n_jobs: int | None
) -> Forest | None:
    chunks = [example.sides for example in examples if example.sides is not None]
    if not chunks:
        return None
    return _booster(max(n_trees // 2, 1), len(chunks), seed, n_jobs).fit_pool(chunks).models_[0]


def _booster(n_trees: int, n_examples: int, seed: int, n_jobs: int | None) -> GradientBoosting:
    return GradientBoosting(
        n_trees,
        max_depth=4 + (n_examples >= 25) + (n_examples >= 80),
        learning_rate=min(14 / n_trees, 0.25),
        l2_penalty=min(2.0 * n_examples, 200),
        n_samples=400_000,
        batch_samples=50_000,
        batch_features=100,
        random_state=seed,
        n_jobs=n_jobs,
    )
