"""The published detector: edge pixels, classified by their appearance and the motion beside them.

Stein and Hebert, "Local detection of occlusion boundaries in video", BMVC 2006. `detector.py` lists
the steps. The edges come from `half_spheres.py`, and the motion on their sides from `side_flow.py`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from learnseg._checks import require
from learnseg.boosting import ArraySource, Forest, GradientBoosting
from learnseg.features import suppress
from learnseg.features.filters import blur
from learnseg.features.half_discs import half_discs, histogram_gradients, value_bins
from learnseg.features.suppression import normal_orientation
from learnseg.features.views import brightness
from learnseg.io.clips import Clip
from learnseg.io.storage import storable
from learnseg.occlusion.clips import LabelledClip, as_clip, augmented, nearby_frames
from learnseg.occlusion.flow import Motion, lengths, warp
from learnseg.occlusion.half_spheres import detect_moving_edges
from learnseg.occlusion.side_flow import SideFlows, estimate_side_flows

N_APPEARANCE, N_MOTION = 20, 43
_LEAST_STRENGTH = 0.03  # The least √χ² of an edge pixel.
_SPHERE_RADIUS = 3
_CHROMA_GAIN = 3.0  # Lab's a and b are stretched, as they fill little of their range.
# How far from the edge the dense flow is read. It is smeared over the first few pixels.
_DISTANCES = (4, 9, 18)
_JITTER_SIGMA = 12.0  # Unsteady motion that is smooth at this σ is the camera's shake.
# The choices of `cues`, and how many features each has.
LOCAL_CUES = {"appearance": N_APPEARANCE, "motion": N_MOTION, "both": N_APPEARANCE + N_MOTION}
_NEAR = 2.5  # An edge pixel this close to a label is on the boundary.
_SAMPLES_PER_CLIP = 12_000
# Votes for the front are pooled nearby, and round the contour, as pairs of σ and weight.
_POOLING = ((1.5, 1.0), (5.0, 2.0))
_CONTOUR_POOLING = ((0.07, 1.0), (0.28, 3.0))  # σ is a share of the diagonal.


@storable(name="LocalModel")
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
    >>> edges = measure_edges(scene.clip)
    >>> model = LocalModel.fit_measured([(edges, scene.boundaries, None)], n_trees=5)
    >>> soft, front = model.predict_measured(edges)
    >>> soft.shape, front.shape
    ((64, 64), (64, 64, 2))
    """

    forest: Forest
    cues: str

    def __post_init__(self) -> None:
        known = isinstance(self.cues, str) and self.cues in LOCAL_CUES
        require(known, f"unknown cues {self.cues!r}; choose from {', '.join(LOCAL_CUES)}")
        require(isinstance(self.forest, Forest), "forest must be a Forest")
        require(
            (self.forest.features < LOCAL_CUES[self.cues]).all(), "the forest reads unknown cues"
        )

    @classmethod
    def fit(
        cls,
        clips: Iterable[LabelledClip],
        *,
        cues: str,
        n_trees: int,
        augment: int,
        seed: int,
        n_jobs: int | None,
    ) -> "LocalModel":
        """Measure the clips and their augmented copies, one at a time, and learn from them."""
        rng = np.random.default_rng(seed)
        examples = (
            (measure_edges(copy.clip, n_jobs=n_jobs), copy.marks, copy.labelled == 0)
            for clip in clips
            for copy in augmented(clip, augment, rng)
        )
        return cls.fit_measured(examples, cues, n_trees, seed, n_jobs)

    def measure_motion(self, clip: Clip) -> Motion:
        """Return the flow to the frames that this model reads."""
        return Motion.of(clip)

    def predict(
        self, clip: Clip, motion: Motion, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray, None]:
        """Return the reference frame's soft map and front directions. There is no figure map."""
        return (*self.predict_measured(LocalCues.measure(clip, motion, n_jobs)), None)

    @classmethod
    def fit_measured(
        cls,
        examples: Iterable[tuple["LocalCues", np.ndarray, np.ndarray | None]],
        cues: str = "both",
        n_trees: int = 100,
        random_state: Any = 0,
        n_jobs: int | None = 1,
    ) -> "LocalModel":
        """Learn from triples: `measure_edges` of a clip, its label, and a mask to skip or None."""
        tables, targets = [], []
        for edges, label, left_out in examples:
            kept = np.arange(len(edges.points))
            if left_out is not None:
                kept = kept[~_same_size(left_out, edges)[tuple(edges.points.T)]]
            kept = kept[:: len(kept) // _SAMPLES_PER_CLIP + 1]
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

    def predict_measured(self, edges: "LocalCues") -> tuple[np.ndarray, np.ndarray]:
        """Classify measured edges.

        Returns
        -------
        soft : (H, W) float32 array
            The probability of a boundary, as ridges that `suppress` thins.
        front : (H, W, 2) float32 array
            (row, column) toward the figure. Its length, up to 1, is the confidence.
        """
        shape, source = tuple(edges.shape), ArraySource(edges.table(self.cues))
        probabilities = self.forest.predict(source, np.arange(source.n_samples))[:, None]
        lines = _sum_in_cells(probabilities, edges.points, shape, 1)[..., 0]
        soft = np.minimum(blur(lines, 1.2) * np.float32(2.5), 1)  # Undo the blur's fading.
        return soft, _front_directions(edges, probabilities)


@dataclass(frozen=True, eq=False)
class LocalCues:
    """What is measured at the N edge pixels of a reference frame.

    Attributes
    ----------
    shape : (2,) int array
    points : (N, 2) int array
    appearance : (N, N_APPEARANCE) float32 array
        The first column is the edge's strength.
    motion : (N, N_MOTION) float32 array
        The first column is log(1 + the sides' disagreement).
    normals, slips : (N, 2) float32 arrays
        As (row, column): the edge's normal, and the motion on its side less that on the other.
    votes : (N,) float32 array
        Toward 1 if the edge moves with the normal's side, and toward −1 if with the other.
    """

    shape: np.ndarray
    points: np.ndarray
    appearance: np.ndarray
    motion: np.ndarray
    normals: np.ndarray
    slips: np.ndarray
    votes: np.ndarray

    @classmethod
    def measure(cls, clip: Clip, motion: Motion, n_jobs: int | None = 1) -> "LocalCues":
        """Measure the frames that `nearby_frames` has read, whose dense flow is `motion`."""
        shape = clip.frames[0].shape[:2]
        coarse = motion.velocity(shape)

        # 1. Edge pixels, with their normals and normal speeds, from half spheres.
        strength, speeds = _sphere_edges(clip, motion, n_jobs)
        crests = suppress(strength, fade=0)
        points = np.argwhere(crests > _LEAST_STRENGTH)
        angle = _read(normal_orientation(strength), points)
        normals = np.column_stack([np.sin(angle), np.cos(angle)])
        speed = _dot(_read(speeds + blur(coarse, 2), points), normals)

        # 2. The flow on each side, at full and half size. The dense flow gives starting points.
        beside = np.array(
            [[_read(coarse, points + s * d * normals) for d in _DISTANCES] for s in (1, -1)]
        ).transpose(2, 0, 1, 3)
        top_speed = np.percentile(lengths(coarse[::4, ::4]), 95) + 0.1
        frames, times = _stabilized(clip, motion), [0, *motion.offsets]
        cues, slips, votes = [], np.zeros_like(normals), np.zeros(len(points))
        for zoom in 1, 2:
            # Neighbours that fall on one pixel of the halved frames share its estimate.
            _, kept, shared = np.unique(
                points // zoom @ [shape[1], 1], return_index=True, return_inverse=True
            )
            flows = estimate_side_flows(
                frames,
                0,
                points[kept] // zoom,
                angle[kept],
                speed[kept] / zoom,
                guesses=beside[kept, :, zoom - 1 : zoom + 1] / zoom,
                times=times,
            )
            cues += [cue[shared] for cue in _side_cues(flows, normals[kept], top_speed / zoom)]
            slips += (flows.velocity[shared, 0] - flows.velocity[shared, 1]) * zoom / 2
            votes += flows.front[shared] / 2
            frames = [cv2.pyrDown(frame) for frame in frames]

        # 3. More cues: jumps in the dense flow, means along the edge, and the edge's own speed.
        for one, other in beside.transpose(2, 1, 0, 3):
            cues += [lengths(one - other), lengths(one - other) / top_speed]
        arrows = votes[:, None] * normals
        # The sides' disagreement and their relative slip, at both sizes.
        alike = [cues[0], np.log(cues[2] + 0.01), cues[12], np.log(cues[14] + 0.01)]
        for sigma in 3, 10:
            around = _pool_along_edges(np.column_stack([*alike, arrows]), points, shape, sigma)
            cues += [*around.T[:4], lengths(around[:, 4:])]
        own = _read(coarse, points)
        cues += [one / top_speed for one in (lengths(own), abs(_dot(own, normals)), abs(speed))]
        looks = _appearance(clip.frames[clip.reference], strength, points, angle, n_jobs)
        tables = looks, np.column_stack(cues), normals, slips, votes
        return cls(np.array(shape), points, *(table.astype(np.float32) for table in tables))

    def table(self, cues: str) -> np.ndarray:
        """The features for "appearance", "motion" or "both"."""
        if cues == "both":
            return np.hstack([self.appearance, self.motion])
        return self.appearance if cues == "appearance" else self.motion


def measure_edges(
    frames: Any, reference: int | None = None, *, n_jobs: int | None = 1
) -> LocalCues:
    """Find the edges of a clip's reference frame, and measure their cues."""
    clip = nearby_frames(as_clip(frames, reference))
    return LocalCues.measure(clip, Motion.of(clip), n_jobs)


def on_boundary(edges: LocalCues, label: np.ndarray) -> np.ndarray:
    """Return which edge pixels lie on the labelled boundaries."""
    blank = (~_same_size(label, edges)).astype(np.uint8)
    distances = cv2.distanceTransform(blank, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return distances[tuple(edges.points.T)] <= _NEAR


def _sphere_edges(clip: Clip, motion: Motion, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return edge strength, and the (row, column) normal motion that the dense flow missed."""
    frames = {0: _lab(clip.frames[clip.reference])}
    for offset, camera, flow in zip(motion.offsets, motion.cameras, motion.flows, strict=True):
        if abs(offset) == 1:
            frames[offset] = _lab(warp(clip.frames[clip.reference + offset], camera + flow))
    edges = detect_moving_edges(
        [frames[offset] for offset in sorted(frames)],
        -min(frames),
        radius=_SPHERE_RADIUS,
        speeds=(-1.5, 0, 1.5),
        n_jobs=n_jobs,
    )
    normals = np.dstack([np.sin(edges.orientation), np.cos(edges.orientation)])
    return blur(np.sqrt(edges.strength), 0.8), edges.speed[..., None] * normals


def _stabilized(clip: Clip, motion: Motion) -> list[np.ndarray]:
    """Grey frames without the camera's motion or shake, so that velocities are constant."""
    frames = [brightness(clip.frames[clip.reference]).astype(np.float32)]
    steady = motion.velocity(motion.reference.shape)[..., ::-1]
    for offset, camera, flow in zip(motion.offsets, motion.cameras, motion.flows, strict=True):
        jitter = blur(flow - np.float32(offset) * steady, _JITTER_SIGMA)
        grey = brightness(clip.frames[clip.reference + offset]).astype(np.float32)
        frames.append(warp(grey, camera + jitter))
    return frames


def _side_cues(flows: SideFlows, normals: np.ndarray, top_speed: float) -> list[np.ndarray]:
    """Twelve cues, none of which depends on which side is called the first."""
    difference = flows.velocity[:, 0] - flows.velocity[:, 1]
    slip, speeds = lengths(difference), np.sort(lengths(flows.velocity)) / top_speed
    variances = flows.covariance[..., 0, 0] + flows.covariance[..., 1, 1]
    noise = np.sort(flows.noise)
    return [
        *(np.log1p(flows.disagreement), slip, slip / top_speed, np.abs(_dot(difference, normals))),
        *(speeds[:, 0], speeds[:, 1], variances.max(axis=1), variances.min(axis=1)),
        *(noise[:, 0], noise[:, 1] / noise[:, 0]),
        *(abs(flows.front), flows.edge_mismatch.min(axis=1)),
    ]


def _appearance(
    image: np.ndarray,
    strength: np.ndarray,
    points: np.ndarray,
    angle: np.ndarray,
    n_jobs: int | None,
) -> np.ndarray:
    """Edge strength, its local means, and half discs of colour and edges at three scales."""
    own = _read(strength, points)
    around = [_read(blur(strength, sigma), points) for sigma in (3, 8)]
    cues = [own, *around, *(own / mean for mean in around)]
    planes = np.dstack([_lab(image), (strength * 500).clip(0, 255).astype(np.uint8)])
    turns = np.rint(angle * 8 / np.pi).astype(int) % 8
    for zoom in 2, 4, 8:
        planes = cv2.pyrDown(planes)
        for plane in planes.transpose(2, 0, 1):
            contrasts = histogram_gradients(plane, value_bins(12, 0.6), half_discs(4), n_jobs)
            cues.append(contrasts[turns, points[:, 0] // zoom, points[:, 1] // zoom])
        cues.append(sum(cues[-4:]))
    return np.column_stack(cues)


def _front_directions(edges: LocalCues, probabilities: np.ndarray) -> np.ndarray:
    """Pool the edge pixels' votes into `(H, W, 2)` vectors toward the figure.

    An edge that moves along itself covers nothing, so its own vote is weak. But a figure moves past
    its ground in the same direction all round its outline. So the votes first estimate that
    direction over a wide area, and each pixel then adds a vote for the side that moves that way.
    """
    shape, votes = tuple(edges.shape), edges.votes[:, None]
    ways = edges.slips / (lengths(edges.slips)[:, None] + 0.3)
    weighted = np.hstack([votes * ways, np.abs(votes) + 0.01]) * (probabilities**2 + 1e-6)
    for share, weight in _CONTOUR_POOLING:
        reach = max(int(share * np.hypot(*shape)), 2)
        around = _pool_along_edges(weighted, edges.points, shape, reach)
        votes = votes + weight * (ways * around[:, :2] / around[:, 2:]).sum(axis=1, keepdims=True)
    weighted = np.hstack([votes * edges.normals, np.abs(votes) + 0.2]) * probabilities
    sums = _sum_in_cells(weighted, edges.points, shape, 2)
    pooled = np.sum([blur(sums, sigma) * np.float32(weight) for sigma, weight in _POOLING], axis=0)
    front = pooled[..., :2] / (pooled[..., 2:] + np.float32(0.002))
    return cv2.resize(front, None, fx=2, fy=2)[: shape[0], : shape[1]]


def _pool_along_edges(
    values: np.ndarray, points: np.ndarray, shape: tuple[int, ...], sigma: int
) -> np.ndarray:
    """Give each point the Gaussian mean of the (N, C) values of the points around it."""
    cell = max(sigma // 2, 2)
    sums = _sum_in_cells(np.column_stack([values, np.ones(len(points))]), points, shape, cell)
    means = _read(blur(sums, sigma / cell), points // cell)
    return means[:, :-1] / means[:, -1:]


def _sum_in_cells(
    values: np.ndarray, points: np.ndarray, shape: tuple[int, ...], cell: int
) -> np.ndarray:
    """Sum the (N, C) values of points over square cells."""
    height, width = (-(-side // cell) for side in shape)
    places = points // cell @ [width, 1]
    sums = [np.bincount(places, column, height * width) for column in values.T]
    return np.stack(sums, axis=1, dtype=np.float32).reshape(height, width, -1)


def _lab(image: np.ndarray) -> np.ndarray:
    gains = np.array([1, _CHROMA_GAIN, _CHROMA_GAIN])
    stretch = np.column_stack([np.diag(gains), 128 * (1 - gains)])
    return cv2.transform(cv2.cvtColor(image, cv2.COLOR_RGB2Lab), stretch)


def _read(plane: np.ndarray, points: np.ndarray) -> np.ndarray:
    rows, columns = np.rint(points).astype(int).clip(0, np.subtract(plane.shape[:2], 1)).T
    return plane[rows, columns]


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[:, 0] * second[:, 0] + first[:, 1] * second[:, 1]


def _same_size(mask: np.ndarray, edges: LocalCues) -> np.ndarray:
    shape = tuple(edges.shape.tolist())
    require(np.shape(mask) == shape, f"a label has shape {np.shape(mask)}, but its frames {shape}")
    return np.asarray(mask) > 0
