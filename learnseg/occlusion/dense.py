"""The default configuration's fitted parts.

Which side of a boundary is in front.

From labelled clips to the stages that find boundaries, and the forest that finds their front.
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
from learnseg.edges.bel import ridges_from_candidates
from learnseg.edges.shipped import quick_detector
from learnseg.features.filters import blur
from learnseg.features.sites import Sites
from learnseg.features.views import ChannelCache
from learnseg.occlusion.dense_cues import (
    MOTION,
    MOVING_REGIONS,
    N_JOINT_CUES,
    N_SIDE_CUES,
    MotionEvidence,
)
from learnseg.occlusion.flow import Motion
from learnseg.occlusion.labelled_clips import LabelledClip, with_altered_copies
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

N_FEATURES = N_JOINT_CUES + 3 * N_SIDE_CUES
_LEAST_PROBABILITY = 0.004
# Votes are pooled along the contour at two scales, as pairs of σ and weight.
_POOLING = ((1.5, 1.0), (5.0, 6.0))


def true_sides(front: np.ndarray, sites: Sites) -> np.ndarray:
    """Return 1 where a site's normal points to the front, −1 where away, and 0 if unknown.

    `front` is an `(H, W)` map in which larger is nearer, or `(H, W, 2)` directions on boundaries.
    """
    if front.ndim == 2:
        ahead, behind = (sites.beside(step, front.shape).read(front) for step in (4, -4))
        return np.sign(ahead - behind)
    down, across = (sites.read(blur(front[..., axis], 1.5)) for axis in (0, 1))
    along_normal = down * sites.sine + across * sites.cosine
    return np.sign(along_normal) * (np.abs(along_normal) > 0.5 * np.hypot(down, across))


def side_samples(evidence: MotionEvidence, truth: np.ndarray) -> Chunk:
    """Return each site with a known side twice, once either way round."""
    known = np.flatnonzero(truth)
    ahead = (truth[known] > 0).astype(np.float32)
    targets = np.append(ahead, 1 - ahead)
    return Chunk(_both_ways(evidence, known), targets, np.ones_like(targets))


def front_directions(
    forest: Forest | None, evidence: MotionEvidence, verdicts: np.ndarray
) -> np.ndarray:
    """Return `(H, W, 2)` vectors toward the figure, as long as the votes near them agree.

    Without a forest, the front is the side that the edge moves with.
    """
    weights = evidence.sites.read(verdicts)
    likely = np.flatnonzero(weights > _LEAST_PROBABILITY)
    if forest is None:
        ahead, behind = evidence.sides[:, 1, likely].astype(np.float32)
        votes = np.tanh((behind - ahead) / 20)
    else:
        source = _both_ways(evidence, likely)
        votes = np.subtract(*forest.predict(source, np.arange(source.n_samples)).reshape(2, -1))
    sites, (height, width) = evidence.sites[likely], verdicts.shape
    sums = np.zeros(((height + 1) // 2, (width + 1) // 2, 3), np.float32)
    ballots = np.column_stack([votes * sites.sine, votes * sites.cosine, np.ones_like(votes)])
    np.add.at(sums, (sites.rows // 2, sites.columns // 2), ballots * np.sqrt(weights[likely, None]))
    pooled = np.sum([blur(sums, sigma) * np.float32(weight) for sigma, weight in _POOLING], axis=0)
    return cv2.resize(pooled[..., :2] / (pooled[..., 2:] + np.float32(0.01)), (width, height))


def _both_ways(evidence: MotionEvidence, chosen: np.ndarray) -> ArraySource:
    joint, sides = evidence.joint[:, chosen], evidence.sides[..., chosen]
    tables = [
        np.vstack(
            [joint, one, other, (128 + one.astype(np.int16) - other).clip(0, 255).astype(np.uint8)]
        )
        for one, other in (sides, sides[::-1])
    ]
    return ArraySource(np.ascontiguousarray(np.hstack(tables).T))


# A candidate within two or three pixels of a label is on the boundary.
_NEAR = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
_VIEWS = ("gradients",)
_LATER_CONTEXTS: tuple[Any, ...] = (MOTION, "edges", MOVING_REGIONS, "coarse-regions", "colours")
_SETTLED = 0.015


@dataclass(frozen=True)
class ClipExample(Example):
    """An example with its measurements, and its samples for the front side if that is known."""

    sides: Chunk | None = None
    evidence_bytes: int = 0

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.evidence_bytes


def measured(item: LabelledClip, edges: BEL, sweep: bool) -> ClipExample:
    image = item.clip.frames[item.clip.reference]
    evidence = MotionEvidence.measure(
        image, ChannelCache(image), Motion.of(item.clip), edges, sweep
    )
    marks, labelled = cv2.dilate(item.marks * item.labelled, _NEAR), item.labelled > 0
    sides = None
    if item.front is not None:
        truth = true_sides(item.front, evidence.sites) * evidence.sites.read(labelled & (marks > 0))
        sides = side_samples(evidence, truth) if truth.any() else None
    targets = {"marks": marks.astype(np.float16)}
    return ClipExample(image, targets, labelled, item.group, evidence.given, sides, evidence.nbytes)


def train_boundaries(
    examples: Sequence[Example], n_stages: int, n_trees: int, seed: int, n_jobs: int | None
) -> PixelClassifier:
    require(any(example.labelled.any() for example in examples), "every pixel is ignored")
    plan = []
    for stage in range(n_stages):
        contexts = _LATER_CONTEXTS if stage else (MOTION,)
        features = SteeredFeatures.design(_VIEWS, 3, contexts, upright=False, light=True)
        # Earlier stages only prepare the ground, and are fitted three times over.
        trees = n_trees if stage == n_stages - 1 else max(n_trees // 3, 1)
        design = Design("marks", "candidates", features, _SETTLED if stage else 0.0)
        booster = _booster(trees, len(examples), seed, n_jobs)
        # The first stage reads its features at every candidate, so it gets fewer.
        plan.append((design, booster.set_params(feature_budget=200 if stage else 90)))
    try:
        return train_classifier(examples, plan, np.random.default_rng(seed), n_jobs)
    except OneClassError as error:
        raise ValueError("the labels must mark some of the frames' edges, but not all") from error


def train_sides(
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


_CLOSURE = 0.5
# Large frames are not swept for parallax, so some of the examples must do without.
_SWEPT = (True,) * 6 + (False,)


@storable(name="DenseModel")
@dataclass(frozen=True)
class DenseModel:
    """A detector of image edges, stages that pick the occlusions among them, and the front side."""

    edges: BEL
    boundaries: PixelClassifier
    sides: Forest | None

    def __post_init__(self) -> None:
        stages = (*self.edges.classifier_.stages, *self.boundaries.stages)
        kinds = {(one.design.siting, one.design.features.n_channels) for one in stages}
        require(kinds == {("candidates", 3)}, "a stage is not for the edges of colour frames")
        require(self.sides is None or (self.sides.features < N_FEATURES).all(), "a cue is missing")
        require(self.edges.view_ is None, "the detector of edges has a backbone")
        for stage in self.boundaries.stages:
            stage.check_inputs(3, (MOTION, MOVING_REGIONS))
            require(stage.design.output == "marks", "a stage is not for boundaries")

    @classmethod
    def learn(
        cls,
        items: Iterable[LabelledClip],
        augment: int,
        n_stages: int,
        n_trees: int,
        seed: int,
        n_jobs: int | None,
    ) -> "DenseModel":
        edges, (altering, holding) = quick_detector(), np.random.default_rng(seed).spawn(2)
        copies = (copy for item in items for copy in with_altered_copies(item, augment, altering))
        jobs = zip(copies, cycle(_SWEPT))
        examples = hold_some(
            thread_map(lambda job: measured(job[0], edges, job[1]), jobs, n_jobs), holding
        )
        boundaries = train_boundaries(examples, n_stages, n_trees, seed, n_jobs)
        return cls(edges, boundaries, train_sides(examples, n_trees, seed, n_jobs))

    def analyze(
        self, image: np.ndarray, motion: Motion, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the soft map and the front directions of the reference frame."""
        picture = ChannelCache(image)
        evidence = MotionEvidence.measure(image, picture, motion, self.edges)
        scene = StageInputs(picture, {}, evidence.given)
        for stage in self.boundaries.stages:
            scene.maps["marks"] = stage.apply(scene, n_jobs)
        verdicts = scene.maps["marks"]
        soft = ridges_from_candidates(verdicts, _CLOSURE, 2).clip(0, 1)
        return soft, front_directions(self.sides, evidence, verdicts)
