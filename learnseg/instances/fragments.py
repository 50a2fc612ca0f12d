"""Watershed fragments of the objects, as a graph that holds all that merging needs to know."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg.features.filters import blur
from learnseg.grouping.watershed import basins
from learnseg.instances.zones import BACKGROUND, CONTACT, CORE, RIM

_SMOOTHING = 1.0
# Distances are cut off here, so that nothing depends on what lies further away.
_DEEPEST = 256

# The columns of sums are the moments, and then the cues. The first cues are heights, whose greatest
# values are kept too: the smoothed core, and the log of the distance from the background and from
# anything that is no object's own. The other zones follow.
N_MOMENTS, N_HEIGHTS = 7, 3
# A region's reach in each of these directions gives its convex hull.
ANGLES = np.arange(16) * np.pi / 8
_DOWN, _ACROSS = np.sin(ANGLES), np.cos(ANGLES)


@dataclass(frozen=True)
class RegionGraph:
    """Regions and their borders. Region 0 is the background, which may be empty.

    Attributes
    ----------
    sums : (n, N_MOMENTS + n_cues) array
        Over each region's pixels: 1, y, x, y², x², xy, whether on the image's frame, and the cues.
    peaks : (n, N_HEIGHTS + len(ANGLES)) array
        The greatest heights, and the furthest pixel in each direction.
    ends : (m, 2) int array
        The two regions of each border, the lower first.
    border_sums : (m, 1 + n_cues) array
        Its length, and the cues along it.
    passes : (m, N_HEIGHTS) array
        Its highest points.
    """

    sums: np.ndarray
    peaks: np.ndarray
    ends: np.ndarray
    border_sums: np.ndarray
    passes: np.ndarray

    def __len__(self) -> int:
        return len(self.sums)

    @cached_property
    def perimeters(self) -> np.ndarray:
        """The length of all of each region's borders."""
        return np.bincount(self.ends.ravel(), self.border_sums[:, 0].repeat(2), len(self))

    def sides(self, borders: np.ndarray) -> np.ndarray:
        """Return the `(2, m)` regions of some borders, the smaller first."""
        one, other = self.ends[borders].T
        return np.where(self.sums[one, 0] <= self.sums[other, 0], (one, other), (other, one))

    def merged(self, groups: np.ndarray) -> "RegionGraph":
        """Return the graph in which each region has become part of its group, from 0."""
        ends = np.sort(groups[self.ends], axis=1).astype(np.int64)
        apart = ends[:, 0] != ends[:, 1]
        keys, borders = np.unique(ends[apart] @ [len(self), 1], return_inverse=True)
        return RegionGraph(
            *_pool(groups, groups.max() + 1, self.sums, self.peaks),
            np.c_[np.divmod(keys, len(self))],
            *_pool(borders, len(keys), self.border_sums[apart], self.passes[apart]),
        )


def find_fragments(zones: np.ndarray) -> tuple[np.ndarray, RegionGraph]:
    """Cut what is probably not background into the hills of the cores' probability.

    Parameters
    ----------
    zones : (H, W, N_ZONES) float32 array
        The probability of each zone.

    Returns
    -------
    fragments : (H, W) int32 array
        0 for the background.
    graph : RegionGraph
    """
    outside = zones[..., BACKGROUND] >= 0.5
    height = blur(np.ascontiguousarray(zones[..., CORE]), _SMOOTHING)
    # With the background as a wall, every fragment is connected.
    fragments, count = basins(np.where(outside, np.float32(1), -height))
    fragments += 1
    fragments[outside] = 0
    present = np.zeros(count + 1, np.int32)
    present[fragments] = present[0] = 1
    fragments = (np.cumsum(present, dtype=np.int32) - 1)[fragments]

    depths = _log_depth(~outside), _log_depth(~outside & (zones[..., CONTACT] < 0.5))
    return fragments, RegionGraph(
        *_measure(fragments, int(present.sum()), (height, *depths), zones)
    )


def _log_depth(mask: np.ndarray) -> np.ndarray:
    depth = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5)
    depth = blur(np.minimum(depth, _DEEPEST, out=depth), _SMOOTHING)
    return np.log1p(depth, out=depth)


@kernel
def _measure(
    fragments: np.ndarray, count: int, heights: tuple[np.ndarray, ...], zones: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return `RegionGraph`'s fields. Along a border, a cue is the mean of its two sides."""
    n_cues = N_HEIGHTS + 3
    sums = np.zeros((count, N_MOMENTS + n_cues))
    peaks = np.full((count, N_HEIGHTS + len(ANGLES)), -np.inf)
    most = 4 * count  # Three for each fragment of a planar graph, and one with the background.
    ends, border_sums = np.empty((most, 2), np.int32), np.zeros((most, 1 + n_cues))
    passes = np.full((most, N_HEIGHTS), -np.inf)
    # Each region lists its borders with lower ones.
    first, following, n_borders = np.full(count, -1), np.empty(most, np.int64), 0
    width = fragments.shape[1]
    rows = np.empty((2, width, n_cues), np.float32)
    for y in range(len(fragments)):
        cues = rows[y % 2]
        for x in range(width):
            for k, plane in enumerate(heights):
                cues[x, k] = plane[y, x]
            for k, zone in enumerate((BACKGROUND, RIM, CONTACT)):
                cues[x, N_HEIGHTS + k] = zones[y, x, zone]
            own = fragments[y, x]
            if own:
                on_frame = int(min(y, x, len(fragments) - 1 - y, width - 1 - x) == 0)
                for k, moment in enumerate((1, y, x, y * y, x * x, x * y, on_frame)):
                    sums[own, k] += moment
                for k in range(n_cues):
                    sums[own, N_MOMENTS + k] += cues[x, k]
                for k in range(N_HEIGHTS):
                    peaks[own, k] = max(peaks[own, k], cues[x, k])
                # Only the ends of a run can be corners of the hull.
                if on_frame or own != fragments[y, x - 1] or own != fragments[y, x + 1]:
                    for k in range(len(ANGLES)):
                        reach = y * _DOWN[k] + x * _ACROSS[k]
                        peaks[own, N_HEIGHTS + k] = max(peaks[own, N_HEIGHTS + k], reach)
            for v, u in ((y, max(x - 1, 0)), (max(y - 1, 0), x)):
                low, high = min(own, fragments[v, u]), max(own, fragments[v, u])
                if low == high:
                    continue
                border = first[high]
                while border >= 0 and ends[border, 0] != low:
                    border = following[border]
                if border < 0:
                    border, n_borders = n_borders, n_borders + 1
                    ends[border, 0], ends[border, 1] = low, high
                    following[border], first[high] = first[high], border
                border_sums[border, 0] += 1
                for k in range(n_cues):
                    mean = (cues[x, k] + rows[v % 2, u, k]) / 2
                    border_sums[border, 1 + k] += mean
                    if k < N_HEIGHTS:
                        passes[border, k] = max(passes[border, k], mean)
    return sums, peaks, ends[:n_borders], border_sums[:n_borders], passes[:n_borders]


@kernel
def _pool(
    groups: np.ndarray, count: int, sums: np.ndarray, peaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Add up the rows of `sums` in each group, and keep the greatest of its `peaks`."""
    added, greatest = np.zeros((count, sums.shape[1])), np.full((count, peaks.shape[1]), -np.inf)
    for row, group in enumerate(groups):
        for k in range(sums.shape[1]):
            added[group, k] += sums[row, k]
        for k in range(peaks.shape[1]):
            greatest[group, k] = max(greatest[group, k], peaks[row, k])
    return added, greatest
