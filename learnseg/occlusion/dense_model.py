"""The default configuration's fitted parts."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from learnseg._consistency import require
from learnseg._parallel import thread_map
from learnseg.boosting.forest import Forest
from learnseg.edges import BEL
from learnseg.edges.ridges import ridges_from_candidates
from learnseg.edges.shipped import quick_detector
from learnseg.features.picture import Picture
from learnseg.occlusion.dense_training import (
    measured,
    train_boundaries,
    train_sides,
)
from learnseg.occlusion.evidence import MOTION, MOVING_REGIONS, MotionEvidence
from learnseg.occlusion.flow import Motion
from learnseg.occlusion.labelled_clips import LabelledClip, with_altered_copies
from learnseg.occlusion.sides import N_FEATURES, front_directions
from learnseg.pixels import PixelClassifier, storable
from learnseg.pixels.examples import hold_some
from learnseg.pixels.scene import Scene

_CLOSURE = 0.5
# Large frames are not swept for parallax, so some of the examples must do without.
_SWEPT = (True,) * 6 + (False,)


@storable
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
        picture = Picture(image)
        evidence = MotionEvidence.measure(image, picture, motion, self.edges)
        scene = Scene(picture, {}, evidence.given)
        for stage in self.boundaries.stages:
            scene.maps["marks"] = stage.apply(scene, n_jobs)
        verdicts = scene.maps["marks"]
        soft = ridges_from_candidates(verdicts, _CLOSURE, 2).clip(0, 1)
        return soft, front_directions(self.sides, evidence, verdicts)
