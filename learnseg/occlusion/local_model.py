"""Stein and Hebert's method: edge pixels, classified by their appearance and the motion beside."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from learnseg._consistency import require
from learnseg._progress import track
from learnseg.boosting import ArraySource, Forest, GradientBoosting
from learnseg.features.gradients import blur
from learnseg.occlusion.flow import Motion, lengths
from learnseg.occlusion.frames import as_clip, excerpt
from learnseg.occlusion.local_cues import N_APPEARANCE, N_MOTION, EdgeCues, pool_along_edges, spread
from learnseg.pixels import storable

_WIDTHS = {"appearance": N_APPEARANCE, "motion": N_MOTION, "both": N_APPEARANCE + N_MOTION}
_NEAR = 2.5  # An edge pixel this close to a label is on the boundary.
_SAMPLES_A_CLIP = 12_000
# Votes for the front are pooled nearby, and round the contour, as pairs of σ and weight.
_POOLING = ((1.5, 1.0), (5.0, 2.0))
_CONTOUR_POOLING = ((0.07, 1.0), (0.28, 3.0))  # σ is a share of the diagonal.


@storable
@dataclass(frozen=True)
class LocalModel:
    """Tells occlusion boundaries from other edges, pixel by pixel.

    Attributes
    ----------
    forest : Forest
    cues : {"both", "appearance", "motion"}

    Examples
    --------
    >>> from learnseg.datasets import make_layered_clips
    >>> scene = make_layered_clips(1, 64)[0]
    >>> model = LocalModel.learn([scene.clip], [scene.boundaries], n_trees=5)
    >>> soft, front = model.analyze(scene.frames, scene.reference)
    >>> soft.shape, front.shape
    ((64, 64), (64, 64, 2))
    """

    forest: Forest
    cues: str

    def __post_init__(self) -> None:
        _check_cues(self.cues)
        require(isinstance(self.forest, Forest), "forest must be a Forest")
        require((self.forest.features < _WIDTHS[self.cues]).all(), "the forest reads unknown cues")

    @classmethod
    def learn(
        cls,
        clips: Sequence[Any],
        labels: Sequence[np.ndarray],
        cues: str = "both",
        *,
        ignore: Sequence[np.ndarray | None] | None = None,
        n_trees: int = 100,
        random_state: Any = 0,
        n_jobs: int | None = 1,
    ) -> "LocalModel":
        """Learn from clips and the boundaries of their reference frames.

        Parameters
        ----------
        clips : sequence of Clip, of lists of frames, or of EdgeCues that are already measured
        labels : sequence of (H, W) arrays
            Nonzero on the boundaries.
        cues : {"both", "appearance", "motion"}
        ignore : sequence of (H, W) bool arrays or None, optional
        n_trees, random_state, n_jobs
            As for `GradientBoosting`.
        """
        ignored: Iterable[np.ndarray | None] = [None] * len(clips) if ignore is None else ignore
        require(0 < len(clips) == len(labels), "there must be clips, and one label for each")
        examples = zip(track(clips, "Measuring"), labels, ignored, strict=True)
        return cls.learn_from(examples, cues, n_trees, random_state, n_jobs)

    @classmethod
    def learn_from(
        cls,
        examples: Iterable[tuple[Any, np.ndarray, np.ndarray | None]],
        cues: str,
        n_trees: int,
        random_state: Any,
        n_jobs: int | None,
    ) -> "LocalModel":
        """`learn` from a stream of (clip, label, ignore), holding one clip at a time."""
        _check_cues(cues)
        tables, targets = [], []
        for clip, label, left_out in examples:
            edges = clip if isinstance(clip, EdgeCues) else measure_edges(clip, n_jobs=n_jobs)
            kept = np.arange(len(edges.points))
            if left_out is not None:
                kept = kept[~_same_size(left_out, edges)[tuple(edges.points.T)]]
            kept = kept[:: len(kept) // _SAMPLES_A_CLIP + 1]
            tables.append(edges.table(cues)[kept])
            targets.append(on_boundary(edges, label)[kept])
        truth = np.concatenate(targets)
        require(truth.any(), "no edge of the reference frames lies on a labelled boundary")
        require(not truth.all(), "every edge of the reference frames lies on a labelled boundary")
        booster = GradientBoosting(
            n_trees, max_depth=5, l2_penalty=50, random_state=random_state, n_jobs=n_jobs
        )
        forest = booster.fit(np.vstack(tables), truth).models_[0]
        assert isinstance(forest, Forest)
        return cls(forest, cues)

    def analyze(
        self, frames: Any, reference: int | None = None, *, n_jobs: int | None = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what `judge` does, for a list of frames or a `Clip`."""
        return self.judge(measure_edges(frames, reference, n_jobs=n_jobs))

    def judge(self, edges: EdgeCues) -> tuple[np.ndarray, np.ndarray]:
        """Classify measured edges.

        Returns
        -------
        soft : (H, W) float32 array
            The probability of a boundary, as ridges that `suppress` thins.
        front : (H, W, 2) float32 array
            (row, column) toward the figure. Its length, up to 1, is the confidence.
        """
        shape, source = tuple(edges.shape), ArraySource(edges.table(self.cues))
        chance = self.forest.predict(source, np.arange(source.n_samples))[:, None]
        lines = spread(chance, edges.points, shape, 1)[..., 0]
        soft = np.minimum(blur(lines, 1.2) * np.float32(2.5), 1)  # Restores a line's height.
        return soft, _front_directions(edges, chance)


def _front_directions(edges: EdgeCues, chance: np.ndarray) -> np.ndarray:
    """An edge that slides along itself cannot tell its front, but the rest of its contour can.

    Round an object the figure slips the same way over the ground, so the votes are pooled on that.
    """
    shape, votes = tuple(edges.shape), edges.votes[:, None]
    ways = edges.slips / (lengths(edges.slips)[:, None] + 0.3)
    ballots = np.hstack([votes * ways, np.abs(votes) + 0.01]) * (chance**2 + 1e-6)
    for share, weight in _CONTOUR_POOLING:
        reach = max(int(share * np.hypot(*shape)), 2)
        around = pool_along_edges(ballots, edges.points, shape, reach)
        votes = votes + weight * (ways * around[:, :2] / around[:, 2:]).sum(axis=1, keepdims=True)
    ballots = np.hstack([votes * edges.normals, np.abs(votes) + 0.2]) * chance
    sums = spread(ballots, edges.points, shape, 2)
    pooled = np.sum([blur(sums, sigma) * np.float32(weight) for sigma, weight in _POOLING], axis=0)
    front = pooled[..., :2] / (pooled[..., 2:] + np.float32(0.002))
    return cv2.resize(front, None, fx=2, fy=2)[: shape[0], : shape[1]]


def measure_edges(frames: Any, reference: int | None = None, *, n_jobs: int | None = 1) -> EdgeCues:
    """Find the edges of a clip's reference frame, and measure their cues."""
    clip = excerpt(as_clip(frames, reference))
    return EdgeCues.of(clip, Motion.of(clip), n_jobs)


def on_boundary(edges: EdgeCues, label: np.ndarray) -> np.ndarray:
    """Return which edge pixels lie on the labelled boundaries."""
    blank = (~_same_size(label, edges)).astype(np.uint8)
    distances = cv2.distanceTransform(blank, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return distances[tuple(edges.points.T)] <= _NEAR


def _same_size(mask: np.ndarray, edges: EdgeCues) -> np.ndarray:
    shape = tuple(edges.shape.tolist())
    require(np.shape(mask) == shape, f"a label has shape {np.shape(mask)}, but its frames {shape}")
    return np.asarray(mask) > 0


def _check_cues(cues: str) -> None:
    known = isinstance(cues, str) and cues in _WIDTHS
    require(known, f"unknown cues {cues!r}; choose from {', '.join(_WIDTHS)}")
