"""Occlusion boundaries in video: where one surface passes in front of another.

Stein and Hebert, "Local detection of occlusion boundaries in video", BMVC 2006, and their project
page, "Detecting & Using Object Boundaries". The two sides of a painted edge move together, and
those of an occlusion do not. So a classifier that sees an edge's appearance and the motion on both
its sides can tell them apart. The edge itself moves with the nearer surface, the figure.

`find_occlusions` lists the steps. Steps 3 to 6 are the model's, and there are two models.

The published method is `OcclusionDetector.paper()`, whose model is a `LocalModel` (local.py):

3. Edges. A small sphere of space and time is cut in two at each pixel. The cut whose halves differ
   most gives the edge's strength, orientation and normal speed (half_spheres.py).
4. Motion. Lucas–Kanade fits a velocity, with a covariance, to a half disc on each side of the edge.
   The sides disagree if their velocities differ by more than the covariances allow (side_flow.py).
5. Boundaries. Boosted trees classify each edge pixel by its appearance, its motion, or both.
6. Front. It is the side that the edge moves with, pooled round the contour. It is not learned.

Our version also uses the dense flow of step 2: it steadies the frames, starts Lucas–Kanade, and
gives some of the motion cues.

The default is our own design, whose model is a `DenseModel` (dense.py):

3. Edges. A trained BEL detector rates the frame's edge candidates.
4. Motion. The dense flow is sharpened. If all of it runs along one axis, as under parallax, a plane
   sweep finds each pixel's speed (parallax.py). Then each superpixel takes its own or a neighbour's
   motion, whichever matches the frames better, so that jumps lie on edges (piecewise_flow.py).
5. Boundaries. A small network marks the objects that move on their own (network.py). The pixel
   classifier reads that map at each candidate, the jumps in motion, and how well each side's motion
   matches the frames (dense_cues.py).
6. Front. A forest reads the same cues with the sides in both orders, and its votes are pooled.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import check_sequence, require
from learnseg._progress import track
from learnseg.edges.detector import detect_each
from learnseg.features import suppress
from learnseg.features.enlarging import enlarge_lines
from learnseg.features.geometry import budget_zoom, resized, zoomed
from learnseg.fingerprints import Fingerprints, check_score
from learnseg.io.clips import Clip
from learnseg.metrics import evaluate_boundaries
from learnseg.occlusion.clips import (
    REACH,
    WORKING_PIXELS,
    as_clip,
    frames_within,
    labelled_clips,
    nearby_frames,
)
from learnseg.occlusion.dense import DenseModel
from learnseg.occlusion.local import LOCAL_CUES, LocalModel
from learnseg.persistence import Saveable

logger = logging.getLogger("learnseg")


def find_occlusions(
    clip: Clip, model: DenseModel | LocalModel, n_jobs: int | None
) -> "OcclusionAnalysis":
    """Run the method's steps on a clip's reference frame."""
    # 1. Read the frames near the reference, at the working size.
    clip = nearby_frames(clip)
    image = clip.frames[clip.reference]
    shape = image.shape[:2]
    zoom = budget_zoom(shape, WORKING_PIXELS)
    clip = Clip([zoomed(frame, zoom) for frame in clip.frames], clip.reference)

    # 2. Measure the flow to them, and take out the camera's motion.
    motion = model.measure_motion(clip)
    if not motion.moving:
        logger.info("Nothing moves against the rest of the scene, so no occlusion shows.")
        thin, soft = np.zeros((2, *shape), np.float32)
        front, flow = np.zeros((2, *shape, 2), np.float32)
        return OcclusionAnalysis(thin, soft, front, flow, moving=False)

    # 3–6. Find edges, measure the motion on their sides, classify them, and tell their front.
    soft, front, figure = model.predict(clip, motion, n_jobs)

    # 7. Thin the boundaries, and return to the frames' size.
    thin = suppress(soft, fade=2)
    if soft.shape != shape:
        thin = enlarge_lines(thin, soft, image)
        soft, front = resized(soft, shape[::-1]), resized(front, shape[::-1])
    figure = None if figure is None else resized(figure, shape[::-1]).clip(0, 1)
    return OcclusionAnalysis(thin, soft, front, motion.velocity(shape), True, figure)


class OcclusionDetector(Saveable):
    """Find where one surface passes in front of another in a video, and which one is in front.

    The pixel classifier reads dense flow, BEL's boundaries and a small network's map of moving
    objects. `learnseg.load("occlusions")` gives a trained one. At most three frames on either side
    of the reference are read.

    Parameters
    ----------
    cues : {"dense", "both", "appearance", "motion"}, default "dense"
        The last three choose the published method; see `paper`.
    n_stages : int, optional
        From 1 to 8; by default 1. Each stage after the first sees the regions that the one before
        outlines. The published method has one stage, and refuses more.
    n_trees : int, default 240
        The boosted trees of the last stage.
    augment : int, default 4
        How many altered copies of each clip to learn from too, up to 16.
    random_state : int, RandomState or None, default 0
    n_jobs : int or None, default -1
        Threads; -1 is every core. The result does not depend on it. All the other parameters act
        in `fit`, so a fitted detector must be fitted again after one of them is changed.

    Attributes
    ----------
    model_ : DenseModel or LocalModel
        What `fit` learned.

    References
    ----------
    Stein and Hebert, "Local detection of occlusion boundaries in video", BMVC 2006.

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

    stored_name = "OcclusionDetector"
    stored_version = 2
    fitted_attributes = ("model_",)

    def __init__(
        self,
        *,
        cues: str = "dense",
        n_stages: int | None = None,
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
        """Return Stein and Hebert's method, untrained: half spheres, and flow on each side.

        Parameters
        ----------
        cues : {"both", "appearance", "motion"}, default "both"
            What the classifier sees of each edge pixel.
        **parameters
            As for the constructor, but by default `n_trees` is 100 and `augment` 0.

        Returns
        -------
        OcclusionDetector

        Examples
        --------
        >>> from learnseg.datasets import make_layered_clips
        >>> train, test = make_layered_clips(2, size=64)
        >>> detector = OcclusionDetector.paper(n_trees=5).fit([train.clip], [train.boundaries])
        >>> detector.detect(test.clip).shape
        (64, 64)
        """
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
            neither in any clip, the front is the side that the edge moves with. The published
            method always takes that side, and refuses `fronts`.
        ignore : sequence, optional
            For each clip None, or a mask of the pixels to leave out.

        Returns
        -------
        OcclusionDetector
        """
        self.check_parameters()
        clips = check_sequence(clips, "clips")
        items = labelled_clips(clips, labels, fronts, ignore)
        fit: Callable[..., DenseModel | LocalModel]
        if self.cues == "dense":
            fit = partial(DenseModel.fit, n_stages=self.n_stages or 1)
        else:
            fit = partial(LocalModel.fit, cues=self.cues)
            require(
                fronts is None or all(front is None for front in fronts),
                "the published method does not learn the front side; leave out fronts",
            )
        self.model_ = fit(
            track(items, "Measuring", len(items)),
            n_trees=self.n_trees,
            augment=self.augment,
            seed=check_random_state(self.random_state).randint(2**31),
            n_jobs=self.n_jobs,
        )
        self.seen_ = Fingerprints.of(frames_within(clips, REACH))
        return self

    def analyze(self, frames: Any, reference: int | None = None) -> "OcclusionAnalysis":
        """Return the boundaries, the front side and the motion in one frame.

        Parameters
        ----------
        frames : sequence of (H, W) or (H, W, C) arrays, or Clip
            Two or more, in order.
        reference : int, optional
            The frame to describe, from 0. The default is a `Clip`'s own, or else the middle one.

        Returns
        -------
        OcclusionAnalysis
        """
        return find_occlusions(as_clip(frames, reference), self._fitted_model(), self.n_jobs)

    def detect(self, frames: Any, reference: int | None = None, thin: bool = True) -> np.ndarray:
        """Return the probability of an occlusion boundary at each pixel of one frame.

        Parameters
        ----------
        frames : sequence of (H, W) or (H, W, C) arrays, or Clip
        reference : int, optional
            As for `analyze`.
        thin : bool, default True
            Keep only the crest of each line.

        Returns
        -------
        (H, W) float32 array in [0, 1]
        """
        found = self.analyze(frames, reference)
        return found.boundaries if thin else found.soft

    def predict(self, clips: Sequence[Any]) -> list[np.ndarray]:
        """Return `detect` of each clip.

        Parameters
        ----------
        clips : sequence
            Each is a `Clip`, or frames of which the middle one is the reference.

        Returns
        -------
        list of (H, W) float32 arrays
        """
        model = self._fitted_model()

        def detect(clip: Any, n_jobs: int | None) -> np.ndarray:
            return find_occlusions(as_clip(clip), model, n_jobs).boundaries

        return detect_each(detect, check_sequence(clips, "clips"), self.n_jobs)

    def score(
        self,
        clips: Sequence[Any],
        labels: Sequence[Any],
        ignore: Sequence[Any] | None = None,
        *,
        allow_seen: bool = False,
    ) -> float:
        """Return the Berkeley benchmark's ODS on the clips' reference frames.

        Parameters
        ----------
        clips, labels : sequence
        ignore : sequence, optional
            All three as for `fit`.
        allow_seen : bool, default False
            Give a score, with no warning, on images that the model learned from. Otherwise one on
            a shipped model's training images is refused.

        Returns
        -------
        float
        """
        clips = check_sequence(clips, "clips")
        maps = self.predict(clips)
        check_score(self, frames_within(clips, 0), allow_seen)
        return evaluate_boundaries(maps, labels, ignore=ignore, n_jobs=self.n_jobs).ods

    def adjustable_parameters(self) -> set[str]:
        return {"n_jobs"}

    def check_parameters(self) -> None:
        """Raise ValueError for a parameter that is bad or does not apply."""
        choices = ("dense", *LOCAL_CUES)
        known = isinstance(self.cues, str) and self.cues in choices
        require(known, f"unknown cues {self.cues!r}; choose from {', '.join(choices)}")
        if self.n_stages is not None:
            check_scalar(self.n_stages, "n_stages", Integral, min_val=1, max_val=8)
            require(
                self.cues == "dense" or self.n_stages == 1,
                f"the published method has one stage, so n_stages={self.n_stages} does not apply",
            )
        check_scalar(self.n_trees, "n_trees", Integral, min_val=1)
        check_scalar(self.augment, "augment", Integral, min_val=0, max_val=16)

    def check_fitted_state(self) -> None:
        """Raise ValueError if a file's model is not one of the two kinds."""
        require(isinstance(self.model_, DenseModel | LocalModel), "the model is of an unknown kind")

    @classmethod
    def migrate(
        cls, parameters: dict[str, Any], state: dict[str, Any] | None, version: int
    ) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """Take `cues` and `n_stages` from the model: version 1 could store values it never used."""
        model = (state or {}).get("model_")
        if isinstance(model, DenseModel):
            parameters |= {"cues": "dense", "n_stages": len(model.boundaries.stages)}
        elif isinstance(model, LocalModel):
            parameters |= {"cues": model.cues, "n_stages": 1}
        return parameters, state

    def _fitted_model(self) -> DenseModel | LocalModel:
        check_is_fitted(self)
        self.check_parameters()
        self.check_unchanged()
        return self.model_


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
    figure : (H, W) array or None
        How likely each pixel is to belong to a moving object. None if nothing moves, and from the
        published method and models that version 0.1.0 trained.

    Examples
    --------
    >>> import learnseg as ls
    >>> from learnseg.datasets import make_layered_clips
    >>> found = ls.load("occlusions").analyze(make_layered_clips(1)[0].frames)
    >>> found.front[found.boundaries > 0.5].shape[1]  # A direction for each boundary pixel.
    2
    """

    boundaries: np.ndarray
    soft: np.ndarray
    front: np.ndarray
    flow: np.ndarray
    moving: bool
    figure: np.ndarray | None = None
