"""Stein and Hebert's method: edge pixels, classified by their appearance and the motion beside.

A clip's edge pixels, each with its cues of appearance and of motion.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from learnseg._checks import require
from learnseg._progress import track
from learnseg.boosting import ArraySource, Forest, GradientBoosting
from learnseg.features import suppress
from learnseg.features.filters import blur
from learnseg.features.half_discs import half_discs, histogram_gradients, value_bins
from learnseg.features.suppression import normal_orientation
from learnseg.features.views import brightness
from learnseg.io.clips import Clip
from learnseg.io.storage import storable
from learnseg.occlusion.flow import Motion, as_clip, excerpt, lengths, pixel_grid
from learnseg.occlusion.half_spheres import detect_moving_edges
from learnseg.occlusion.side_flow import SideFlows, estimate_side_flows

N_APPEARANCE, N_MOTION = 20, 43
_LEAST_STRENGTH = 0.03  # Of the square root of χ².
_SPHERE_RADIUS = 3
_CHROMA_GAIN = 3.0  # Lab's a and b fill little of their range.
# How far from the edge the coarse flow is read. It is smeared over the first few pixels.
_DISTANCES = (4, 9, 18)
_JITTER_SIGMA = 12.0


@dataclass(frozen=True, eq=False)
class EdgeCues:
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
    def of(cls, clip: Clip, motion: Motion, n_jobs: int | None = 1) -> "EdgeCues":
        """Measure an `excerpt`, whose coarse flow is `motion`."""
        shape = clip.frames[0].shape[:2]
        coarse = motion.velocity(shape)
        strength, speeds = _sphere_edges(clip, motion, n_jobs)
        crests = suppress(strength, fade=0)
        points = np.argwhere(crests > _LEAST_STRENGTH)
        angle = _read(normal_orientation(strength), points)
        normals = np.column_stack([np.sin(angle), np.cos(angle)])
        speed = _dot(_read(speeds + blur(coarse, 2), points), normals)
        beside = np.array(
            [[_read(coarse, points + s * d * normals) for d in _DISTANCES] for s in (1, -1)]
        ).transpose(2, 0, 1, 3)
        typical = np.percentile(lengths(coarse[::4, ::4]), 95) + 0.1
        frames, times = _steadied(clip, motion), [0, *motion.offsets]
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
            cues += [cue[shared] for cue in _side_cues(flows, normals[kept], typical / zoom)]
            slips += (flows.velocity[shared, 0] - flows.velocity[shared, 1]) * zoom / 2
            votes += flows.front[shared] / 2
            frames = [cv2.pyrDown(frame) for frame in frames]
        for one, other in beside.transpose(2, 1, 0, 3):
            cues += [lengths(one - other), lengths(one - other) / typical]
        arrows = votes[:, None] * normals
        alike = [cues[0], np.log(cues[2] + 0.01), cues[12], np.log(cues[14] + 0.01)]
        for sigma in 3, 10:
            around = pool_along_edges(np.column_stack([*alike, arrows]), points, shape, sigma)
            cues += [*around.T[:4], lengths(around[:, 4:])]
        own = _read(coarse, points)
        cues += [lengths(own) / typical, np.abs(_dot(own, normals)) / typical, abs(speed) / typical]
        looks = _appearance(clip.frames[clip.reference], strength, points, angle, n_jobs)
        tables = looks, np.column_stack(cues), normals, slips, votes
        return cls(np.array(shape), points, *(table.astype(np.float32) for table in tables))

    def table(self, cues: str) -> np.ndarray:
        """The features for "appearance", "motion" or "both"."""
        if cues == "both":
            return np.hstack([self.appearance, self.motion])
        return self.appearance if cues == "appearance" else self.motion


def spread(values: np.ndarray, points: np.ndarray, shape: tuple[int, ...], cell: int) -> np.ndarray:
    """Sum the (N, C) values of points over square cells."""
    height, width = (-(-side // cell) for side in shape)
    places = points // cell @ [width, 1]
    sums = [np.bincount(places, column, height * width) for column in values.T]
    return np.stack(sums, axis=1, dtype=np.float32).reshape(height, width, -1)


def pool_along_edges(
    values: np.ndarray, points: np.ndarray, shape: tuple[int, ...], sigma: int
) -> np.ndarray:
    """Give each point the Gaussian mean of the (N, C) values of the points around it."""
    cell = max(sigma // 2, 2)
    sums = spread(np.column_stack([values, np.ones(len(points))]), points, shape, cell)
    means = _read(blur(sums, sigma / cell), points // cell)
    return means[:, :-1] / means[:, -1:]


def _sphere_edges(clip: Clip, motion: Motion, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Edge strength, and the (row, column) normal motion that the coarse flow has left over."""
    frames = {0: _lab(clip.frames[clip.reference])}
    for offset, camera, flow in zip(motion.offsets, motion.cameras, motion.flows, strict=True):
        if abs(offset) == 1:
            frames[offset] = _lab(_warped(clip.frames[clip.reference + offset], camera + flow))
    edges = detect_moving_edges(
        [frames[offset] for offset in sorted(frames)],
        -min(frames),
        radius=_SPHERE_RADIUS,
        speeds=(-1.5, 0, 1.5),
        n_jobs=n_jobs,
    )
    normals = np.dstack([np.sin(edges.orientation), np.cos(edges.orientation)])
    return blur(np.sqrt(edges.strength), 0.8), edges.speed[..., None] * normals


def _steadied(clip: Clip, motion: Motion) -> list[np.ndarray]:
    """Grey frames without the camera's motion or its shake, so that velocities are constant."""
    frames = [brightness(clip.frames[clip.reference]).astype(np.float32)]
    steady = motion.velocity(motion.reference.shape)[..., ::-1]
    for offset, camera, flow in zip(motion.offsets, motion.cameras, motion.flows, strict=True):
        jitter = blur(flow - np.float32(offset) * steady, _JITTER_SIGMA)
        grey = brightness(clip.frames[clip.reference + offset]).astype(np.float32)
        frames.append(_warped(grey, camera + jitter))
    return frames


def _warped(frame: np.ndarray, flow: np.ndarray) -> np.ndarray:
    size = frame.shape[1::-1]
    zooms = np.divide(size, flow.shape[1::-1]).astype(np.float32)
    places = pixel_grid(frame.shape) + cv2.resize(flow * zooms, size)
    return cv2.remap(frame, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _lab(image: np.ndarray) -> np.ndarray:
    gains = np.array([1, _CHROMA_GAIN, _CHROMA_GAIN])
    stretch = np.column_stack([np.diag(gains), 128 * (1 - gains)])
    return cv2.transform(cv2.cvtColor(image, cv2.COLOR_RGB2Lab), stretch)


def _side_cues(flows: SideFlows, normals: np.ndarray, typical: float) -> list[np.ndarray]:
    """Twelve cues, none of which depends on which side is called the first."""
    difference = flows.velocity[:, 0] - flows.velocity[:, 1]
    slip, speeds = lengths(difference), np.sort(lengths(flows.velocity)) / typical
    doubt = flows.covariance[..., 0, 0] + flows.covariance[..., 1, 1]
    noise = np.sort(flows.noise)
    return [
        *(np.log1p(flows.disagreement), slip, slip / typical, np.abs(_dot(difference, normals))),
        *(speeds[:, 0], speeds[:, 1], doubt.max(axis=1), doubt.min(axis=1)),
        *(
            noise[:, 0],
            noise[:, 1] / noise[:, 0],
            abs(flows.front),
            flows.edge_mismatch.min(axis=1),
        ),
    ]


def _appearance(
    image: np.ndarray,
    strength: np.ndarray,
    points: np.ndarray,
    angle: np.ndarray,
    n_jobs: int | None,
) -> np.ndarray:
    """Edge strength, its surroundings, and half discs of colour and busyness at three scales."""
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


def _read(plane: np.ndarray, points: np.ndarray) -> np.ndarray:
    rows, columns = np.rint(points).astype(int).clip(0, np.subtract(plane.shape[:2], 1)).T
    return plane[rows, columns]


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[:, 0] * second[:, 0] + first[:, 1] * second[:, 1]


_WIDTHS = {"appearance": N_APPEARANCE, "motion": N_MOTION, "both": N_APPEARANCE + N_MOTION}
_NEAR = 2.5  # An edge pixel this close to a label is on the boundary.
_SAMPLES_A_CLIP = 12_000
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
