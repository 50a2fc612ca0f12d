"""The estimator of occlusion boundaries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np

from learnseg._checks import check_sequence
from learnseg.edges.shipped import quick_detector
from learnseg.features import suppress
from learnseg.features.gradients import derivatives
from learnseg.metrics import evaluate_boundaries
from learnseg.occlusion.flow import Motion, lengths
from learnseg.occlusion.frames import as_clip, excerpt
from learnseg.pixels import Saveable


@dataclass(frozen=True)
class OcclusionAnalysis:
    """What is known about the reference frame; `front` and `flow` are (row, column)."""

    boundaries: np.ndarray
    soft: np.ndarray
    front: np.ndarray
    flow: np.ndarray
    moving: bool


class OcclusionDetector(Saveable):
    """Image edges weighted by the jump in flow across them. It does not learn yet."""

    _FITTED = ()

    def __init__(self, *, random_state: Any = 0, n_jobs: int | None = -1) -> None:
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, clips: Any, labels: Any, fronts: Any = None, ignore: Any = None) -> Self:
        return self

    def analyze(self, frames: Any, reference: int | None = None) -> OcclusionAnalysis:
        clip = excerpt(as_clip(frames, reference))
        image, motion = clip.frames[clip.reference], Motion.of(clip)
        flow = motion.velocity(image.shape) * np.float32(motion.moving)
        jump = sum(cv2.magnitude(*derivatives(flow[..., axis], 4)) for axis in (0, 1))
        soft = np.sqrt(quick_detector()._soft(image, 1)) * jump / (jump + jump.mean() * 4 + 1e-3)
        front = np.dstack(derivatives(lengths(flow), 4)[::-1])
        front *= (soft / (lengths(front) + 1e-9))[..., None]
        return OcclusionAnalysis(suppress(soft, fade=2), soft, front, flow, motion.moving)

    def detect(self, frames: Any, reference: int | None = None, thin: bool = True) -> np.ndarray:
        found = self.analyze(frames, reference)
        return found.boundaries if thin else found.soft

    def predict(self, clips: Sequence[Any]) -> list[np.ndarray]:
        return [self.detect(clip) for clip in check_sequence(clips, "clips")]

    def score(self, clips: Sequence[Any], labels: Sequence[Any], ignore: Any = None) -> float:
        return evaluate_boundaries(self.predict(clips), labels, ignore=ignore).ods
