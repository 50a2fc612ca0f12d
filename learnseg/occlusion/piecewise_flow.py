"""Flow that jumps at the image's edges: one motion for each superpixel.

This step is our own design. Dense flow smears a figure's motion over its background. Here each
superpixel may take a neighbour's motion if that explains its pixels better, either in the earlier
frames or in the later ones: what is hidden on one side of the reference is seen on the other.
"""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from learnseg._jit import kernel
from learnseg.features.filters import blur, derivatives
from learnseg.features.sites import Sites
from learnseg.grouping import basins
from learnseg.grouping.inputs import frame_values
from learnseg.occlusion.flow import Motion, lengths

STRIPS = (3.0, 1.5, 0.0, -1.5, -3.0)  # Their distances from the edge, along its normal.
NEIGHBOURS = np.ones((3, 3), np.uint8)
_PASSES = 2  # Over all superpixels, forward and backward in turn.
_SAMPLES = 14  # The pixels that are matched in each.
_SMOOTHNESS = 3.0
_SAME_MOTION = 0.3  # Pixels. A motion this near to one that was tried is skipped.
# In grey levels: the most that one pixel's error counts, and the error of one outside the frame.
_MAX_ERROR, _OUTSIDE_ERROR = np.float32(14), np.float32(4)
_THIRD = np.float32(1 / 3)


@dataclass(frozen=True)
class SuperpixelFlow:
    """Small regions at the size of the flow.

    Attributes
    ----------
    labels : (h, w) int array
    borders : sparse (k, k) array
        The length of each border, discounted where it lies on a strong edge.
    flows : (k, n, 2) float32 array
        Each superpixel's flow to each other frame, less the camera's.
    """

    labels: np.ndarray
    borders: csr_array
    flows: np.ndarray
    _frames: tuple

    @classmethod
    def of(cls, motion: Motion, edges: np.ndarray) -> "SuperpixelFlow":
        """Split the frame along `edges`, a thin float32 map of its size, and choose the motions."""
        relief = blur(cv2.pyrDown(edges), 0.6) if motion.halvings else blur(edges, 0.8)
        labels, count = rippled_basins(np.sqrt(relief), 0.004)
        borders = _borders(labels, count, relief)
        # Pixels on an edge move with the figure wherever they belong, so they are not matched.
        heights = np.bincount(labels.ravel(), relief.ravel()) / np.bincount(labels.ravel())
        inner = np.flatnonzero(relief <= (heights + 0.01).astype(np.float32).take(labels))
        owners = labels.take(inner)
        pixels = inner[np.argsort(owners.astype(np.min_scalar_type(count)), kind="stable")]
        starts = np.append(0, np.cumsum(np.bincount(owners)))
        flows = _mean_flows(labels, count, motion.flows)
        neighbours = borders.indptr.astype(np.int64), borders.indices.astype(np.int64), borders.data
        frames = motion.colours, motion.cameras, motion.offsets, motion.exposure_gains
        _adopt_motions(frames, pixels, starts, *neighbours, flows)
        return cls(labels, borders, flows, frames)

    def enclosure(self, velocities: np.ndarray, slack: float) -> np.ndarray:
        """Return each superpixel's least sum of jumps in motion on a path from the ground."""
        graph = self.borders.tocoo()
        jumps = lengths(velocities[graph.row] - velocities[graph.col])
        graph.data = np.maximum(jumps - slack, 1e-6)
        # Figures often touch the frame's edge, so only its slower half counts as ground.
        rim = frame_values(self.labels)
        speeds = lengths(velocities[rim])
        ground = np.unique(rim[speeds <= np.median(speeds)])
        return dijkstra(graph.tocsr(), indices=ground, min_only=True).astype(np.float32)

    def strip_errors(
        self, places: np.ndarray, normals: np.ndarray, superpixels: np.ndarray
    ) -> np.ndarray:
        """Return how badly a superpixel's motion explains short strips parallel to an edge.

        The result is `(2, len(STRIPS), n_places)`: in the better direction of time, then the worse.
        """
        places, normals = (np.ascontiguousarray(one, np.float32) for one in (places, normals))
        return _strip_errors(self._frames, places, normals, self.flows[superpixels])


class MotionFields:
    """The maps that the cues are read from, at the size of the flow.

    Velocities are in pixels a frame, as complex numbers, so that `abs` gives their length.

    Attributes
    ----------
    smooth, near, sharp
        The velocity by the dense flow to all frames, by that to the nearest, and by superpixel.
    unsteadiness
        How far the velocities to the nearest frames are from `smooth`.
    top_speed : float
        The speed of the fastest 2% of the frame. It is the unit of the next three.
    motions
        Four channels by superpixel: the velocity's two components, the speed and the enclosure.
    jumps, smooth_jumps
        How much `sharp` and `smooth` change round each pixel.
    errors
        Two channels: the dense flow's least and greatest matching error over the frames.
    """

    def __init__(self, motion: Motion, superpixels: SuperpixelFlow) -> None:
        self.motion, self.superpixels = motion, superpixels
        offsets = motion.offsets.astype(np.float32)
        # Least squares, under which the far frames count most.
        weights, is_near = offsets / np.square(offsets).sum(), np.abs(offsets) == 1
        flows = motion.flows.view(np.complex64)[..., 0]
        self.smooth: Any = sum(flow * weight for flow, weight in zip(flows, weights, strict=True))
        near = flows[is_near] * offsets[is_near, None, None]
        self.near = (near[0] + near[-1]) * np.float32(0.5)
        self.unsteadiness = np.abs(near[0] - self.smooth) + np.abs(near[-1] - self.smooth)
        velocities = np.einsum("knc,n->kc", superpixels.flows, weights)
        speeds = lengths(velocities)
        self.top_speed = np.float32(
            np.percentile(speeds.take(superpixels.labels[::4, ::4]), 98) + 0.05
        )
        enclosure = superpixels.enclosure(velocities, 0.008 * float(self.top_speed))
        by_superpixel = np.column_stack([velocities, speeds, enclosure]) / self.top_speed
        self.motions = by_superpixel.take(superpixels.labels, axis=0)
        self.sharp = velocities.view(np.complex64)[:, 0].take(superpixels.labels)
        ranges = cv2.morphologyEx(self.motions[..., :2].copy(), cv2.MORPH_GRADIENT, NEIGHBOURS)
        self.jumps = lengths(ranges)
        slopes = (derivatives(np.asarray(part(self.smooth)), 1) for part in (np.real, np.imag))
        self.smooth_jumps = (
            cv2.magnitude(*(cv2.magnitude(*pair) for pair in slopes)) / self.top_speed
        )
        errors = np.array([blur(cv2.patchNaNs(error.copy(), 4), 1) for error in motion.errors])
        self.errors = np.dstack([errors.min(axis=0), errors.max(axis=0)])

    def places(self, sites: Sites, distance: float) -> np.ndarray:
        """Return the flat indices of the pixels this far along the normals."""
        height, width = self.jumps.shape
        shrink, half = np.float32(0.5**self.motion.halvings), np.float32(0.5)
        rows = sites.rows.astype(np.float32) * shrink + distance * sites.sine + half
        columns = sites.columns.astype(np.float32) * shrink + distance * sites.cosine + half
        rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
        return rows.astype(np.intp) * width + columns.astype(np.intp)


def rippled_basins(relief: np.ndarray, ripple: float) -> tuple[np.ndarray, int]:
    """Return `basins` after adding a faint ripple, so that blank areas are split too."""
    waves = (np.cos(np.arange(side, dtype=np.float32) / 2) for side in relief.shape)
    return basins(relief + np.float32(ripple) * np.add.outer(*waves))


def border_pixels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of each two neighbouring pixels whose labels differ."""
    beside = np.flatnonzero(np.diff(labels, axis=1, append=labels[:, -1:]))
    above = np.flatnonzero(labels[:-1] != labels[1:])
    return np.append(beside, above), np.append(beside + 1, above + labels.shape[1])


def _borders(labels: np.ndarray, count: int, relief: np.ndarray) -> csr_array:
    flat, (here, there) = labels.ravel(), border_pixels(labels)
    weights = np.exp(-12 * relief.take(here)) + np.float32(0.05)
    one_way = csr_array((weights, (flat[here], flat[there])), shape=(count, count))
    return one_way + one_way.T


@kernel
def _mean_flows(labels: np.ndarray, count: int, flows: np.ndarray) -> np.ndarray:
    means, sizes = np.zeros((count, len(flows), 2), np.float32), np.zeros(count, np.float32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            superpixel = labels[y, x]
            sizes[superpixel] += 1
            for frame in range(len(flows)):
                means[superpixel, frame, 0] += flows[frame, y, x, 0]
                means[superpixel, frame, 1] += flows[frame, y, x, 1]
    for superpixel in range(count):
        for frame in range(len(flows)):
            means[superpixel, frame, 0] /= sizes[superpixel]
            means[superpixel, frame, 1] /= sizes[superpixel]
    return means


@kernel
def _adopt_motions(
    frames: tuple,
    pixels: np.ndarray,
    starts: np.ndarray,
    firsts: np.ndarray,
    neighbours: np.ndarray,
    borders: np.ndarray,
    flows: np.ndarray,
) -> None:
    """Give each superpixel the cheapest of its own motion and its neighbours', in place.

    The cost is the matching error on a sample of its pixels, plus the jumps along its borders.
    """
    width, n_superpixels = frames[0].shape[2], len(flows)
    columns, rows = np.empty(_SAMPLES, np.uint32), np.empty(_SAMPLES, np.uint32)
    for number in range(_PASSES):
        for turn in range(n_superpixels):
            superpixel = n_superpixels - 1 - turn if number % 2 else turn
            size = starts[superpixel + 1] - starts[superpixel]
            count = min(size, _SAMPLES)
            for i in range(count):
                pixel = pixels[starts[superpixel] + (2 * i + 1) * size // (2 * count)]
                rows[i], columns[i] = pixel // width, pixel % width
            best, least = superpixel, np.inf
            for link in range(firsts[superpixel] - 1, firsts[superpixel + 1]):
                donor = superpixel if link < firsts[superpixel] else neighbours[link]
                if donor != superpixel:
                    from_own = _flow_distance(flows, donor, superpixel)
                    if min(from_own, _flow_distance(flows, donor, best)) < _SAME_MOTION:
                        continue
                cost = 0.0
                for other in range(firsts[superpixel], firsts[superpixel + 1]):
                    jump = min(_flow_distance(flows, donor, neighbours[other]), 8)
                    cost += _SMOOTHNESS * borders[other] * jump
                if cost < least:
                    better, worse = _match_errors(frames, columns, rows, count, flows, donor)
                    cost += size * (0.9 * better + 0.1 * worse)
                if cost < least:
                    best, least = donor, cost
            for frame in range(flows.shape[1]):
                flows[superpixel, frame, 0] = flows[best, frame, 0]
                flows[superpixel, frame, 1] = flows[best, frame, 1]


@kernel
def _flow_distance(flows: np.ndarray, one: int, other: int) -> float:
    """How far two superpixels' flows differ in the farthest frame."""
    across = abs(flows[one, -1, 0] - flows[other, -1, 0])
    return across + abs(flows[one, -1, 1] - flows[other, -1, 1])


@kernel
def _strip_errors(
    frames: tuple, places: np.ndarray, normals: np.ndarray, flows: np.ndarray
) -> np.ndarray:
    height, width = frames[0].shape[1:3]
    errors = np.empty((2, len(STRIPS), len(places)), np.float32)
    columns, rows = np.empty(3, np.uint32), np.empty(3, np.uint32)
    for site in range(len(places)):
        cosine, sine = normals[site, 0], normals[site, 1]
        for strip, across in enumerate(STRIPS):
            for i in range(3):
                along = 1.5 * (i - 1)
                x = places[site, 0] + across * cosine - along * sine
                y = places[site, 1] + across * sine + along * cosine
                columns[i] = min(max(int(x + 0.5), 0), width - 1)
                rows[i] = min(max(int(y + 0.5), 0), height - 1)
            better, worse = _match_errors(frames, columns, rows, np.int64(3), flows, np.int64(site))
            errors[0, strip, site], errors[1, strip, site] = better, worse
    return errors


@kernel
def _match_errors(
    frames: tuple, columns: np.ndarray, rows: np.ndarray, count: Any, flows: np.ndarray, which: Any
) -> tuple:
    """The mean error of `flows[which]` at some pixels: in the better direction, and the worse."""
    colours, cameras, offsets, gains = frames
    last_row, last_column = np.float32(colours.shape[1] - 1), np.float32(colours.shape[2] - 1)
    before = after = np.float32(0)
    n_before = n_after = 0
    for frame in range(len(offsets)):
        total = np.float32(0)
        across = flows[which, frame, 0] + cameras[frame, rows[0], columns[0], 0]
        down = flows[which, frame, 1] + cameras[frame, rows[0], columns[0], 1]
        other, one = np.uint32(frame + 1), np.uint32(1)
        for i in range(count):
            x, y = np.float32(columns[i]) + across, np.float32(rows[i]) + down
            if not (0 <= x < last_column and 0 <= y < last_row):
                total += _OUTSIDE_ERROR
                continue
            left, top = np.uint32(x), np.uint32(y)
            x, y = x - np.float32(left), y - np.float32(top)
            error = np.float32(0)
            for channel in range(3):
                upper = np.float32(colours[other, top, left, channel])
                lower = np.float32(colours[other, top + one, left, channel])
                upper += x * (np.float32(colours[other, top, left + one, channel]) - upper)
                lower += x * (np.float32(colours[other, top + one, left + one, channel]) - lower)
                seen = (upper + y * (lower - upper)) * gains[frame]
                error += abs(seen - np.float32(colours[0, rows[i], columns[i], channel]))
            total += min(error * _THIRD, _MAX_ERROR)
        if offsets[frame] < 0:
            before, n_before = before + total, n_before + count
        else:
            after, n_after = after + total, n_after + count
    first = before / n_before if n_before else after / n_after
    second = after / n_after if n_after else first
    return min(first, second), max(first, second)
