"""From labelled clips to the stages that find boundaries, and the forest that finds their front."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from learnseg._consistency import require
from learnseg.boosting import Chunk, GradientBoosting
from learnseg.boosting.forest import Forest
from learnseg.boosting.pools import OneClassError
from learnseg.edges import BEL
from learnseg.features.picture import Picture
from learnseg.occlusion.evidence import MOTION, MOVING_REGIONS, MotionEvidence
from learnseg.occlusion.flow import Motion
from learnseg.occlusion.labelled_clips import LabelledClip
from learnseg.occlusion.sides import side_samples, true_sides
from learnseg.pixels import Design, Example, PixelClassifier, SteeredFeatures, train_classifier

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
    evidence = MotionEvidence.measure(image, Picture(image), Motion.of(item.clip), edges, sweep)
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
