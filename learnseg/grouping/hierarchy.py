"""A hierarchy of closed regions from a boundary map.

The result is the ultrametric contour map of Arbeláez et al., "Contour detection and hierarchical
image segmentation", 2011. Here a plain watershed gives the finest regions. They then merge, weakest
border first, and the borders of small regions count as weaker.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg._parallel import blocks
from learnseg.features.filters import blur
from learnseg.grouping.watershed import MergeTree, basins, merge_small_first, region_sizes
from learnseg.io.predictions import as_soft_map

# Chosen for covering on the validation images of BSDS500.
SMOOTHING = 1.5  # The Gaussian's σ before the watershed, in pixels.
REACH = 1  # A border takes the strongest value within this many pixels: smoothing moves crests.
FULL_SHARE = 0.03  # Regions under this share of one of them have their borders weakened,
SIZE_POWER = 0.15  # by this power of their size.
BSDS_SHAPE = (321, 481)
FULL_SIZE = FULL_SHARE * (BSDS_SHAPE[0] * BSDS_SHAPE[1])
_ROWS_AT_ONCE = 256  # Bounds the temporary arrays on a large image.


def segment_regions(boundary_map: ArrayLike, full_size: float = FULL_SIZE) -> RegionHierarchy:
    """Turn a boundary map into a hierarchy of closed regions.

    Parameters
    ----------
    boundary_map : (H, W) array
        Thin or soft, with boundaries bright: floats in [0, 1], bool, uint8 or uint16.
    full_size : float, default 4632.03
        The borders of a region of fewer pixels count as weaker. The image's size plays no part.

    Returns
    -------
    RegionHierarchy
        Its `labels(threshold)` gives one segmentation, and its `ucm2` all of them.

    References
    ----------
    Arbeláez, Maire, Fowlkes and Malik, "Contour detection and hierarchical image segmentation",
    2011.

    Examples
    --------
    >>> wall = np.zeros((20, 30))
    >>> wall[:, 15] = 0.8
    >>> wall[8:12] = 0  # A gap, which the hierarchy closes.
    >>> regions = segment_regions(wall)
    >>> int(regions.labels(0.3).max()), int(regions.labels(0.9).max())
    (2, 1)
    """
    if not full_size > 0:
        raise ValueError(f"full_size must be positive, not {full_size}")
    soft_map = np.clip(as_soft_map(boundary_map), 0, 1, dtype=np.float32, order="C")
    return _hierarchy(soft_map, full_size)


def closed_borders(soft_map: NDArray, full_size: float, n_jobs: int) -> NDArray[np.float32]:
    """Return the `boundaries` of `segment_regions`, for a float32 map that needs no checks."""
    regions = _hierarchy(soft_map, full_size)
    return regions._tree.corners(regions._basins, regions._levels, n_jobs)


def _hierarchy(soft_map: NDArray, full_size: float) -> RegionHierarchy:
    strength = cv2.dilate(soft_map, np.ones((2 * REACH + 1,) * 2, np.uint8))
    return watershed_hierarchy(_smoothed_relief(soft_map), strength, full_size, SIZE_POWER)


def watershed_hierarchy(
    relief: NDArray, strength: NDArray, full_size: float, size_power: float
) -> RegionHierarchy:
    """Merge the basins of `relief` in the order of their borders' mean `strength`."""
    labels, count = basins(relief)
    sizes = region_sizes(labels, count) / full_size
    tree = merge_small_first(labels, count, strength, sizes, size_power)
    return RegionHierarchy(labels, tree, tree.levels.astype(np.float32))


@dataclass(frozen=True, eq=False)
class RegionHierarchy:
    """Nested segmentations of one image, from `segment_regions`.

    `ucm2` and `boundaries` are computed each time that they are read.

    Examples
    --------
    >>> regions = segment_regions(np.eye(12))
    >>> regions.labels(1.0).shape, regions.ucm2.shape
    ((12, 12), (25, 25))
    """

    _basins: NDArray[np.int32] = field(repr=False)
    _tree: MergeTree = field(repr=False)
    _levels: NDArray[np.float32] = field(repr=False)

    def labels(self, threshold: float) -> NDArray[np.int32]:
        """Return the regions that remain when borders up to `threshold` are removed.

        Parameters
        ----------
        threshold : float
            From 0, for the finest regions, to 1, for a single one.

        Returns
        -------
        (H, W) int32 array
            Connected regions, numbered from 1 in raster order.
        """
        if not 0 <= threshold <= 1:
            raise ValueError(f"the threshold must be in [0, 1], not {threshold}")
        groups = self._tree.cut(int(np.count_nonzero(self._levels <= threshold)))
        return (groups + 1)[self._basins]

    @property
    def ucm2(self) -> NDArray[np.float32]:
        """The level of every border, in Berkeley's (2H + 1, 2W + 1) layout.

        Pixels are at `[1::2, 1::2]` and hold 0; the cells between them hold their border's level.
        """
        height, width = self._basins.shape
        ucm2 = np.zeros((2 * height + 1, 2 * width + 1), np.float32)
        for rows in blocks(height, _ROWS_AT_ONCE):
            ucm2[1::2, 2::2][rows], ucm2[2::2, 1::2][rows] = self._sides(rows)
        ucm2[2::2, 2::2] = self.boundaries
        # The frame repeats its neighbours, so that borders reach the edge of the array.
        ucm2[0] = ucm2[1]
        ucm2[:, 0] = ucm2[:, 1]
        return ucm2

    @property
    def boundaries(self) -> NDArray[np.float32]:
        """The (H, W) map of closed boundaries, equal to `ucm2[2::2, 2::2]`."""
        return self._tree.corners(self._basins, self._levels)

    def _sides(self, rows: slice) -> tuple[NDArray, NDArray]:
        """The levels to the right of each pixel, and below it."""
        is_last = rows.stop == len(self._basins)
        ids = np.pad(self._basins[rows.start : rows.stop + 1], ((0, int(is_last)), (0, 1)), "edge")
        levels = np.append(self._levels, np.float32(0))  # For merge −1: inside a basin.
        own = ids[:-1, :-1]
        right, below = (self._tree.joining(own, other) for other in (ids[:-1, 1:], ids[1:, :-1]))
        return levels[right], levels[below]


def _smoothed_relief(soft_map: NDArray) -> NDArray:
    relief = blur(soft_map - soft_map.min(), SMOOTHING)  # Flat ground stays exactly 0.
    # Blank ground slopes away from the lines, or water would leak through their gaps.
    if 0 < np.count_nonzero(blank := relief == 0) < blank.size:
        relief -= cv2.distanceTransform(blank.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    return relief
