"""The motion on each side of an edge, how sure it is, and whether the two sides agree.

Stein and Hebert, "Local detection of occlusion boundaries in video", BMVC 2006. Each side's patch
is sheared through time to follow the edge, and Lucas–Kanade over all frames finds the motion left.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from learnseg._jit import kernel
from learnseg.occlusion.half_spheres import check_frames

_DIRECTIONS = 32
_GAP = 1.5  # Nearer pixels are blurred with the edge, and move with it.
_STRIP_HALF_WIDTH = 1.25
_PRIOR_VARIANCE = 4.0  # Of a velocity about its starting point, in (pixels a frame)².
_LEAST_NOISE = 1 / 12  # The variance of rounding to whole grey levels.
_STEPS = 3


@dataclass(frozen=True, eq=False)
class SideFlows:
    """Motion beside N edge pixels. Side 0 is the one that the normal points to.

    Attributes
    ----------
    velocity : (N, 2, 2) array
        Each side's (row, column) motion in pixels a frame.
    covariance : (N, 2, 2, 2) array
        Each velocity's covariance.
    noise : (N, 2) array
        The variance in grey levels² that each side's motion leaves unexplained.
    edge_mismatch : (N, 2) array
        The error in grey levels if the edge itself is taken to move with each side.
    """

    velocity: np.ndarray
    covariance: np.ndarray
    noise: np.ndarray
    edge_mismatch: np.ndarray

    @property
    def disagreement(self) -> np.ndarray:
        """dᵀ(S₀ + S₁)⁻¹d, for the difference d of the velocities and their covariances S.

        If both sides are one surface, it follows χ² with two degrees of freedom.
        """
        down, right = (self.velocity[:, 0] - self.velocity[:, 1]).T
        (a, b), (_, c) = (self.covariance[:, 0] + self.covariance[:, 1]).transpose(1, 2, 0)
        return np.maximum((c * down**2 - 2 * b * down * right + a * right**2) / (a * c - b * b), 0)

    @property
    def score(self) -> np.ndarray:
        """From 0 where the sides may well move together, to 1 where they surely do not."""
        return -np.expm1(-self.disagreement / 2)

    @property
    def front(self) -> np.ndarray:
        """Toward 1 where the edge moves with side 0, toward −1 with side 1; 0 if it is unclear."""
        first, second = self.edge_mismatch.T
        return (second - first) / (second + first + 1)


def estimate_side_flows(
    frames: Sequence[np.ndarray] | np.ndarray,
    reference: int,
    points: np.ndarray,
    orientation: np.ndarray,
    speed: np.ndarray,
    *,
    guesses: np.ndarray | None = None,
    times: Sequence[float] | np.ndarray | None = None,
    radius: int = 7,
) -> SideFlows:
    """Fit one constant velocity to the half disc on each side of some edge pixels.

    A frame that fits far worse than the best one counts less, as the patch may be hidden in it.

    Parameters
    ----------
    frames : (T, H, W) array
        At least two, in grey levels from 0 to 255.
    reference : int
        The index of the frame in which the points lie.
    points : (N, 2) int array
        Rows and columns in the reference frame.
    orientation, speed : (N,) arrays
        The edges' normals and normal speeds, as `detect_moving_edges` gives them.
    guesses : (N, 2, K, 2) array, optional
        Other velocities to start each side from, such as a coarse flow's; the best fit is taken.
        Without them, a side must move within about a pixel a frame of its edge.
    times : (T,) array, optional
        When each frame was taken, if not one after another.
    radius : int, default 7
        Of the half discs, in pixels. At least 3.

    Returns
    -------
    SideFlows
        Its `score` says how surely the two sides move apart, and its `front` which one is nearer.

    References
    ----------
    Stein and Hebert, "Local detection of occlusion boundaries in video", BMVC 2006.

    Examples
    --------
    >>> rows, columns = np.mgrid[:32, :32]
    >>> frames = [50 * np.sin(rows / 2) + 50 * np.sin((columns - t / 2) / 2) for t in range(3)]
    >>> flows = estimate_side_flows(frames, 0, np.array([[16, 16]]), np.zeros(1), np.zeros(1))
    >>> abs(flows.velocity[0]).round(1).tolist()
    [[0.0, 0.5], [0.0, 0.5]]
    """
    clip, points = check_frames(frames, reference), np.asarray(points)
    orientation, speed, count = np.asarray(orientation), np.asarray(speed), len(points)
    guesses = np.empty((count, 2, 0, 2)) if guesses is None else np.asarray(guesses)
    times = np.array(range(len(clip)) if times is None else times, np.float64)
    if times.shape != (len(clip),) or not np.isfinite(times).all():
        raise ValueError("times must hold a finite number for each frame")
    times -= times[reference]
    if clip.ndim != 3 or radius < 3:
        raise ValueError("the frames must be grey, and the radius at least 3")
    if points.shape != (count, 2) or points.dtype.kind not in "iu":
        raise ValueError("points must be an (N, 2) array of whole rows and columns")
    if ((points < 0) | (points >= clip.shape[1:])).any():
        raise ValueError("points must lie inside the frames")
    shapes = orientation.shape, speed.shape, guesses.shape[:2] + guesses.shape[3:]
    if shapes != ((count,), (count,), (count, 2, 2)):
        raise ValueError("orientation and speed must be (N,), and guesses (N, 2, K, 2)")
    if not all(np.isfinite(values).all() for values in (clip, orientation, speed, guesses)):
        raise ValueError("frames, orientation, speed and guesses must be finite")
    margin = radius + 2
    padded = np.pad(clip.astype(np.float32), [(0, 0), (margin, margin), (margin, margin)], "edge")
    places, halves, strips = points.astype(np.int64), *_patches(radius)
    turns = np.rint(orientation % (2 * np.pi) * _DIRECTIONS / (2 * np.pi)).astype(np.int64)
    shear = speed[:, None] * np.column_stack([np.sin(orientation), np.cos(orientation)])

    def track(patches: np.ndarray, side: int, starts: np.ndarray, steps: int) -> np.ndarray:
        offsets = patches @ [padded.shape[2], 1]
        facing = (turns + side * _DIRECTIONS // 2) % _DIRECTIONS
        starts = np.ascontiguousarray(starts, np.float64)
        return _lucas_kanade(
            padded, margin, int(reference), times, places, offsets, facing, starts, steps
        )

    fits = np.stack(
        [track(halves, s, np.hstack([shear[:, None], guesses[:, s]]), _STEPS) for s in (0, 1)], 1
    )
    along = np.stack([track(strips, 0, fits[:, s, None, :2], 0)[:, 6] for s in (0, 1)], 1)
    covariance = fits[..., [2, 3, 3, 4]].reshape(count, 2, 2, 2)
    return SideFlows(fits[..., :2], covariance, fits[..., 5], along)


@cache
def _patches(radius: int) -> tuple[np.ndarray, np.ndarray]:
    """For each direction, the (row, column) offsets of a half disc and of a strip on the edge."""
    grid = np.mgrid[-radius : radius + 1, -radius : radius + 1].reshape(2, -1).T
    angles = np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS
    heights = np.column_stack([np.sin(angles), np.cos(angles)]) @ grid.T
    nearest_first = []
    for allowed in heights >= _GAP, np.abs(heights) <= _STRIP_HALF_WIDTH:
        distances = np.where(allowed, np.hypot(*grid.T), np.inf)
        size = (distances <= radius).sum(axis=1).min()
        nearest_first.append(grid[np.sort(np.argsort(distances, kind="stable")[:, :size])])
    return nearest_first[0], nearest_first[1]


@kernel
def _lucas_kanade(
    padded: np.ndarray,
    margin: int,
    reference: int,
    lags: np.ndarray,
    points: np.ndarray,
    offsets: np.ndarray,
    facing: np.ndarray,
    starts: np.ndarray,
    steps: int,
) -> np.ndarray:
    """Fit a constant velocity to a patch at each point, over all frames at once.

    The best of `starts` is refined by `steps` Gauss–Newton steps. A row of the result holds the
    velocity (2), its covariance (3), the noise, and the mean error of the frames.
    """
    n_frames, height, width = padded.shape
    flat, size, n_starts = padded.ravel(), offsets.shape[1], starts.shape[1]
    fits = np.zeros((len(points), 7))
    model = np.empty((3, size), np.float32)
    sums = np.zeros((n_frames, 4))
    for n in range(len(points)):
        patch, row, column = offsets[facing[n]], points[n, 0] + margin, points[n, 1] + margin
        gyy = gxy = gxx = 0.0
        for i in range(size):
            at = (reference * height + row) * width + column + patch[i]
            gy, gx = (flat[at + width] - flat[at - width]) / 2, (flat[at + 1] - flat[at - 1]) / 2
            model[0, i], model[1, i], model[2, i] = flat[at], gy, gx
            gyy, gxy, gxx = gyy + gy * gy, gxy + gy * gx, gxx + gx * gx
        least, first_y, first_x, next_y, next_x = np.inf, 0.0, 0.0, 0.0, 0.0
        for trial in range(n_starts + steps):
            vy, vx = next_y, next_x
            if trial < n_starts:
                vy, vx = starts[n, trial, 0], starts[n, trial, 1]
            best, mismatch, seen = np.inf, 0.0, 0
            for frame in range(n_frames):
                y, x = row + lags[frame] * vy, column + lags[frame] * vx
                inside = margin - 1 <= y < height - margin and margin - 1 <= x < width - margin
                sums[frame, 0] = -1
                if inside and frame != reference:
                    _compare(flat, frame * height, width, y, x, patch, model, sums[frame])
                    best = min(best, sums[frame, 0])
                    mismatch, seen = mismatch + np.sqrt(sums[frame, 0]), seen + 1
            # Each pixel is regressed on time, so that the reference's noise counts only once.
            total, times, squares, error, gain = 1.0, 0.0, 0.0, 1e-9 * 255**2, 1e-9
            by = bx = timed_y = timed_x = 0.0
            for frame in range(n_frames):
                if sums[frame, 0] >= 0:
                    w, t = min(1.0, 2 * best / sums[frame, 0]) ** 2, lags[frame]
                    total, times, squares = total + w, times + w * t, squares + w * t * t
                    error, gain = error + w * sums[frame, 0], gain + w * sums[frame, 3]
                    by, bx = by + w * sums[frame, 1], bx + w * sums[frame, 2]
                    timed_y += w * t * sums[frame, 1]
                    timed_x += w * t * sums[frame, 2]
            noise, mismatch = max(error / gain, _LEAST_NOISE), mismatch / seen if seen else 255.0
            if trial < n_starts:
                if trial and not mismatch < least:
                    continue
                least, first_y, first_x = mismatch, vy, vx
            information, ridge = (squares - times * times / total) / noise, 1 / _PRIOR_VARIANCE
            a, b, c = information * gyy + ridge, information * gxy, information * gxx + ridge
            pull_y = (timed_y - times / total * by) / noise + ridge * (vy - first_y)
            pull_x = (timed_x - times / total * bx) / noise + ridge * (vx - first_x)
            determinant = a * c - b * b
            syy, sxy, sxx = c / determinant, -b / determinant, a / determinant
            next_y, next_x = vy - syy * pull_y - sxy * pull_x, vx - sxy * pull_y - sxx * pull_x
            fits[n, 0], fits[n, 1], fits[n, 2], fits[n, 3] = next_y, next_x, syy, sxy
            fits[n, 4], fits[n, 5], fits[n, 6] = sxx, noise, mismatch
    return fits


@kernel
def _compare(
    flat: np.ndarray,
    first_row: int,
    width: int,
    y: float,
    x: float,
    patch: np.ndarray,
    model: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Store the mean squared difference, its products with the gradient, and its noise's gain."""
    down, right, one = np.float32(y - int(y)), np.float32(x - int(x)), np.float32(1)
    nw, ne = (one - down) * (one - right), (one - down) * right
    sw, se = down * (one - right), down * right
    origin, below, beside = (first_row + int(y)) * width + int(x), np.uint64(width), np.uint64(1)
    squares = along_y = along_x = np.float32(0)
    for i in range(len(patch)):
        at = np.uint64(origin + patch[i])
        upper = nw * flat[at] + ne * flat[at + beside]
        difference = upper + sw * flat[at + below] + se * flat[at + below + beside] - model[0, i]
        squares += difference * difference
        along_y += difference * model[1, i]
        along_x += difference * model[2, i]
    sums[0], sums[1], sums[2] = squares / len(patch) + 1e-6, along_y, along_x
    sums[3] = 1 + nw * nw + ne * ne + sw * sw + se * se
