"""The estimator of occlusion boundaries."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import check_sequence, require
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.features import suppress
from learnseg.features.geometry import resized, zoomed
from learnseg.io.clips import Clip
from learnseg.metrics import evaluate_boundaries
from learnseg.occlusion.dense import DenseModel
from learnseg.occlusion.flow import Motion, as_clip, excerpt, working_zoom
from learnseg.occlusion.labelled_clips import LabelledClip, labelled_clips, with_altered_copies
from learnseg.occlusion.local import EdgeCues, LocalModel
from learnseg.pixels import Saveable

logger = logging.getLogger("learnseg")


@dataclass(frozen=True)
class OcclusionAnalysis:
    """What a clip shows about its reference frame. The arrays are float32.

    Attributes
    ----------
    boundaries : (H, W) array
        What `detect` returns.
    soft : (H, W) array
        The same before thinning.
    front : (H, W, 2) array
        On and near boundaries, the (row, column) direction toward the figure. Its length, up to 1,
        is the confidence in that side.
    flow : (H, W, 2) array
        The (row, column) motion in pixels a frame, less the camera's.
    moving : bool
        Whether anything moves against the rest of the scene. If not, the arrays are zero.
    """

    boundaries: np.ndarray
    soft: np.ndarray
    front: np.ndarray
    flow: np.ndarray
    moving: bool


class OcclusionDetector(Saveable):
    """Find where one surface passes in front of another in a video, and which one is in front.

    Dense flow and BEL's boundaries are views of the pixel classifier. `learnseg.load("occlusions")`
    gives a trained one. At most three frames on either side of the reference are read.

    Parameters
    ----------
    cues : {"dense", "both", "appearance", "motion"}
        The last three are those of `paper`, which has one stage and does not learn the front.
    n_stages : int
        Each stage after the first sees the regions that the one before outlines.
    n_trees : int
        Of the last stage.
    augment : int
        How many altered copies of each clip to learn from too.
    random_state : int, RandomState or None
    n_jobs : int or None
        Threads; -1 is every core. The result does not depend on it.

    Examples
    --------
    >>> import learnseg as ls
    >>> from skimage import data
    >>> frames = [data.chelsea()[:120, :160].copy() for _ in range(3)]
    >>> for time, frame in enumerate(frames):
    ...     frame[30:90, 40 + 3 * time : 100 + 3 * time] = data.astronaut()[100:160, 190:250]
    >>> found = ls.load("occlusions").analyze(frames)
    >>> found.moving, found.boundaries.shape
    (True, (120, 160))
    """

    _FITTED = ("model_",)

    def __init__(
        self,
        *,
        cues: str = "dense",
        n_stages: int = 2,
        n_trees: int = 240,
        augment: int = 4,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.cues = cues
        self.n_stages = n_stages
        self.n_trees = n_trees
        self.augment = augment
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def paper(cls, cues: str = "both", **parameters: Any) -> Self:
        """Return Stein and Hebert's method, untrained: half spheres, and flow on each side."""
        return cls(cues=cues, **{"n_stages": 1, "n_trees": 100, "augment": 0, **parameters})

    def fit(
        self,
        clips: Sequence[Any],
        labels: Sequence[Any],
        fronts: Sequence[Any] | None = None,
        ignore: Sequence[Any] | None = None,
    ) -> Self:
        """Learn from clips and the labels of their reference frames.

        Parameters
        ----------
        clips : sequence
            Each is a `Clip`, or frames of which the middle one is labelled.
        labels : sequence
            For each clip the boundaries as lines, or the objects' masks.
        fronts : sequence, optional
            For each clip None, an `(H, W)` map in which larger is nearer, or `(H, W, 2)` directions
            as in `OcclusionAnalysis.front`. Where there is none, a mask's object is in front. With
            neither in any clip, the front is the side that the edge moves with.
        ignore : sequence, optional
            For each clip None, or a mask of the pixels to leave out.
        """
        self._check_parameters()
        items = labelled_clips(clips, labels, fronts, ignore)
        seed = check_random_state(self.random_state).randint(2**31)
        if self.cues != "dense":
            self.model_: DenseModel | LocalModel = self._learn_local(items, seed)
            return self
        settings = self.augment, self.n_stages, self.n_trees, seed, self.n_jobs
        self.model_ = DenseModel.learn(track(items, "Measuring", len(items)), *settings)
        return self

    def analyze(self, frames: Any, reference: int | None = None) -> OcclusionAnalysis:
        """Return the boundaries, the front side and the motion in one frame.

        Parameters
        ----------
        frames : sequence of (H, W) or (H, W, C) arrays, or Clip
            Two or more, in order.
        reference : int, optional
            The frame to describe, from 0. The default is a `Clip`'s own, or else the middle one.
        """
        return self._analyze(as_clip(frames, reference), self.n_jobs)

    def detect(self, frames: Any, reference: int | None = None, thin: bool = True) -> np.ndarray:
        """Return the `boundaries` of `analyze`, or without `thin` its `soft` map."""
        found = self.analyze(frames, reference)
        return found.boundaries if thin else found.soft

    def predict(self, clips: Sequence[Any]) -> list[np.ndarray]:
        """Return `detect` of each clip in a sequence."""
        clips = check_sequence(clips, "clips")
        maps = thread_map(
            lambda clip: self._analyze(as_clip(clip), 1).boundaries, clips, self.n_jobs
        )
        return list(track(maps, "Detecting", len(clips)))

    def score(
        self, clips: Sequence[Any], labels: Sequence[Any], ignore: Sequence[Any] | None = None
    ) -> float:
        """Return the Berkeley benchmark's ODS."""
        maps = self.predict(clips)
        return evaluate_boundaries(maps, labels, ignore=ignore, n_jobs=self.n_jobs).ods

    def _learn_local(self, items: Sequence[LabelledClip], seed: int) -> LocalModel:
        rng = np.random.default_rng(seed)
        copies = (
            copy
            for item in track(items, "Measuring", len(items))
            for copy in with_altered_copies(item, self.augment, rng)
        )
        examples = ((copy.clip, copy.marks, copy.labelled == 0) for copy in copies)
        return LocalModel.learn_from(examples, self.cues, self.n_trees, seed, self.n_jobs)

    def _analyze(self, clip: Clip, n_jobs: int | None) -> OcclusionAnalysis:
        check_is_fitted(self)
        clip = excerpt(clip)
        shape = clip.frames[0].shape[:2]
        clip = Clip([zoomed(frame, working_zoom(shape)) for frame in clip.frames], clip.reference)
        motion = Motion.of(clip)
        if not motion.moving:
            logger.info("Nothing moves against the rest of the scene, so no occlusion shows.")
            thin, soft = np.zeros((2, *shape), np.float32)
            front, flow = np.zeros((2, *shape, 2), np.float32)
            return OcclusionAnalysis(thin, soft, front, flow, False)
        if isinstance(self.model_, LocalModel):
            found = self.model_.judge(EdgeCues.of(clip, motion, n_jobs))
        else:
            found = self.model_.analyze(clip.frames[clip.reference], motion, n_jobs)
        soft, front = (
            one if one.shape[:2] == shape else resized(one, shape[::-1]) for one in found
        )
        return OcclusionAnalysis(suppress(soft, fade=2), soft, front, motion.velocity(shape), True)

    def _check_parameters(self) -> None:
        check_scalar(self.n_stages, "n_stages", Integral, min_val=1, max_val=8)
        check_scalar(self.n_trees, "n_trees", Integral, min_val=1)
        check_scalar(self.augment, "augment", Integral, min_val=0, max_val=16)

    def _check_fitted_state(self) -> None:
        require(isinstance(self.model_, DenseModel | LocalModel), "the model is of an unknown kind")
