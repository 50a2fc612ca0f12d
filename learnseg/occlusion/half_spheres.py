"""An edge's strength, orientation and normal speed at once, from a sphere of voxels cut in two.

Stein and Hebert, "Using spatio-temporal patches for simultaneous estimation of edge strength,
orientation, and motion", 2006. The planes are ordered so that each differs from the last by a thin
wedge, and only that wedge is counted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg.features.half_discs import Cuts, histogram_gradients, normal_angles, value_bins

SPEEDS = (-2.0, -1.0, 0.0, 1.0, 2.0)


@dataclass(frozen=True, eq=False)
class MovingEdges:
    """The best plane at each pixel of the reference frame, as (H, W) float32 arrays.

    Attributes
    ----------
    strength
        The χ² distance between the halves, in [0, 1], averaged over the channels.
    orientation
        The normal's angle in [0, π), from the column axis toward the row axis.
    speed
        Pixels a frame along that normal.
    """

    strength: np.ndarray
    orientation: np.ndarray
    speed: np.ndarray


def detect_moving_edges(
    frames: Sequence[np.ndarray] | np.ndarray,
    reference: int,
    *,
    radius: int = 4,
    reach: int = 1,
    n_orientations: int = 8,
    speeds: Sequence[float] = SPEEDS,
    n_bins: int = 8,
    n_jobs: int | None = 1,
) -> MovingEdges:
    """Find the plane through space and time that best separates each pixel's surroundings.

    Parameters
    ----------
    frames : (T, H, W) or (T, H, W, C) uint8 array
        At least two. Each channel has its own histogram.
    reference : int
        The index of the frame to describe.
    radius : int, default 4
        In pixels.
    reach : int, default 1
        The sphere spans the `2 * reach + 1` frames nearest to the reference, or all there are.
    n_orientations : int, default 8
    speeds : sequence of float, default (-2, -1, 0, 1, 2)
        The normal speeds to try, rising. The result is interpolated between them.
    n_bins : int, default 8
    n_jobs : int or None, default 1

    Returns
    -------
    MovingEdges

    References
    ----------
    Stein and Hebert, "Using spatio-temporal patches for simultaneous estimation of edge
    strength, orientation, and motion", 2006.

    Examples
    --------
    >>> frames = np.zeros((3, 16, 16), np.uint8)
    >>> for time in range(3):
    ...     frames[time, :, 7 + time :] = 200
    >>> edges = detect_moving_edges(frames, 1)
    >>> float(edges.orientation[8, 8]), round(float(edges.speed[8, 8]))
    (0.0, 1)
    """
    clip = check_frames(frames, reference)
    speeds = tuple(map(float, speeds))
    if min(radius, reach, n_orientations, n_bins - 1) < 1:
        raise ValueError("radius, reach and n_orientations must be at least 1, and n_bins 2")
    if not (speeds and np.isfinite(speeds).all() and (np.diff(speeds) > 0).all()):
        raise ValueError(f"speeds must be finite and rising, not {speeds}")
    window = _nearest_frames(len(clip), reference, reach)
    clip = clip[window].reshape(-1, *clip.shape[1:3], clip[0, 0, 0].size)
    cuts, bins = _half_spheres(radius, len(clip), n_orientations, speeds), value_bins(n_bins, 0.6)
    distances = histogram_gradients(clip[..., 0], bins, cuts, n_jobs)
    for channel in range(1, clip.shape[3]):
        distances += histogram_gradients(clip[..., channel], bins, cuts, n_jobs)
    distances = distances.reshape(n_orientations, len(speeds), *clip.shape[1:3])
    distances[1::2] = distances[1::2, ::-1]
    angles = normal_angles(n_orientations).astype(np.float32)
    # The sphere is centred on its frames, so that its halves are equal. If the reference is not
    # their middle, shift each plane's distances to where its edge would be in the reference.
    if lead := window.start + (len(clip) - 1) / 2 - reference:
        for planes, angle in zip(distances, angles, strict=True):
            for plane, speed in zip(planes, speeds, strict=True):
                shift = -lead * speed * np.array([np.cos(angle), np.sin(angle)])
                matrix = np.column_stack([np.eye(2), shift])
                plane[:] = cv2.warpAffine(
                    plane, matrix, plane.shape[::-1], borderMode=cv2.BORDER_REPLICATE
                )
    strength, turn, step = _best_planes(distances)
    found = np.interp(step, np.arange(len(speeds)), speeds).astype(np.float32)
    return MovingEdges(strength / clip.shape[3], angles[turn], found)


@cache
def _half_spheres(
    radius: int, n_frames: int, n_orientations: int, speeds: tuple[float, ...]
) -> Cuts:
    """Return a sphere that just spans `n_frames`, cut by the planes x·cosθ + y·sinθ = v·t.

    The planes are listed by orientation and then by speed. The speeds run backward at every other
    orientation, so that each plane is close to the one before.
    """
    y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    t = (np.arange(n_frames) - (n_frames - 1) / 2)[:, None, None]
    support = (x**2 + y**2) / (radius + 0.25) ** 2 + (2 * t / (n_frames + 1)) ** 2 <= 1
    heights = [
        x * np.cos(angle) + y * np.sin(angle) - speed * t
        for number, angle in enumerate(normal_angles(n_orientations))
        for speed in speeds[:: -1 if number % 2 else 1]
    ]
    return Cuts(support, np.sign(np.round(heights, 6)).astype(int) * support)


def check_frames(frames: Sequence[np.ndarray] | np.ndarray, reference: int) -> np.ndarray:
    """Return the frames as one array, or say what is wrong with them."""
    if len({np.shape(frame) for frame in frames}) > 1:
        raise ValueError("the frames must all have the same shape")
    clip = np.asarray(frames)
    if clip.ndim not in (3, 4) or len(clip) < 2 or not clip.size:
        raise ValueError(f"motion needs at least two frames, not an array of shape {clip.shape}")
    if not 0 <= reference < len(clip):
        raise ValueError(f"reference {reference} is not one of the {len(clip)} frames")
    return clip


def _nearest_frames(n_frames: int, reference: int, reach: int) -> slice:
    """The `2 * reach + 1` frames nearest to the reference, or all of them."""
    first = max(0, min(reference - reach, n_frames - 2 * reach - 1))
    return slice(first, min(first + 2 * reach + 1, n_frames))


@kernel
def _best_planes(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The greatest distance, its orientation's index, and its speed's, refined by a parabola."""
    n_turns, n_speeds, height, width = distances.shape
    best = np.zeros((height, width), np.float32)
    turns = np.zeros((height, width), np.int32)
    steps = np.empty((height, width), np.float32)
    for y in range(height):
        chosen = np.full(width, n_speeds // 2, np.int32)
        for turn in range(n_turns):
            for step in range(n_speeds):
                for x in range(width):
                    if distances[turn, step, y, x] > best[y, x]:
                        best[y, x], turns[y, x], chosen[x] = distances[turn, step, y, x], turn, step
        for x in range(width):
            steps[y, x] = chosen[x]
            if 0 < chosen[x] < n_speeds - 1:
                slower = best[y, x] - distances[turns[y, x], chosen[x] - 1, y, x]
                faster = best[y, x] - distances[turns[y, x], chosen[x] + 1, y, x]
                steps[y, x] += 0.5 * (slower - faster) / (slower + faster + 1e-12)
    return best, turns, steps
