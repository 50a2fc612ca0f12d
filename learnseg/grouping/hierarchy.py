"""A hierarchy of closed regions from a boundary map.

The result is the ultrametric contour map of Arbeláez et al., "Contour detection and hierarchical
image segmentation", 2011, here from a plain watershed and with a term for size.
"""

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg._parallel import blocks
from learnseg.features.filters import blur
from learnseg.grouping.merging import MergeTree, basins, merge_small_first
from learnseg.io.predictions import as_soft_map

# Chosen for covering on the validation images of BSDS500.
SMOOTHING = 1.5  # The Gaussian's σ before the watershed, in pixels.
REACH = 1  # A border takes the strongest value within this many pixels: smoothing moves crests.
FULL_SIZE = 0.03  # Regions under this share of the image have their borders weakened,
SIZE_POWER = 0.15  # by this power of their size.

_ROWS_AT_ONCE = 256  # Bounds the temporary arrays on a large image.


@dataclass(frozen=True, eq=False)
class RegionHierarchy:
    """Nested segmentations of one image, from `segment_regions`.

    `ucm2` and `boundaries` are computed each time that they are read.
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
            ucm2[1::2, 2::2][rows], ucm2[2::2, 1::2][rows], ucm2[2::2, 2::2][rows] = self._cells(
                rows
            )
        # The frame repeats its neighbours, so that borders reach the edge of the array.
        ucm2[0] = ucm2[1]
        ucm2[:, 0] = ucm2[:, 1]
        return ucm2

    @property
    def boundaries(self) -> NDArray[np.float32]:
        """The (H, W) map of closed boundaries, equal to `ucm2[2::2, 2::2]`."""
        boundaries = np.empty(self._basins.shape, np.float32)
        for rows in blocks(len(boundaries), _ROWS_AT_ONCE):
            boundaries[rows] = self._cells(rows)[2]
        return boundaries

    def _cells(self, rows: slice) -> tuple[NDArray, NDArray, NDArray]:
        """The levels to the right of, below, and at the lower right corner of each pixel."""
        is_last = rows.stop == len(self._basins)
        ids = np.pad(self._basins[rows.start : rows.stop + 1], ((0, int(is_last)), (0, 1)), "edge")
        levels = np.append(self._levels, np.float32(0))  # For merge −1: inside a basin.
        right = levels[self._tree.joining(ids[:, :-1], ids[:, 1:])]
        below = levels[self._tree.joining(ids[:-1], ids[1:])]
        # Of a corner's four borders the highest is never alone, so three of them will do.
        corner = np.maximum(np.maximum(right[:-1], right[1:]), below[:, :-1])
        return right[:-1], below[:, :-1], corner


def segment_regions(boundary_map: ArrayLike) -> RegionHierarchy:
    """Turn a boundary map into a hierarchy of closed regions.

    Parameters
    ----------
    boundary_map : (H, W) array
        Thin or soft, with boundaries bright: floats in [0, 1], bool, uint8 or uint16.

    Returns
    -------
    RegionHierarchy

    Examples
    --------
    >>> wall = np.zeros((20, 30))
    >>> wall[:, 15] = 0.8
    >>> wall[8:12] = 0  # A gap, which the hierarchy closes.
    >>> regions = segment_regions(wall)
    >>> int(regions.labels(0.3).max()), int(regions.labels(0.9).max())
    (2, 1)
    """
    soft_map = np.clip(as_soft_map(boundary_map), 0, 1, dtype=np.float32, order="C")
    strength = cv2.dilate(soft_map, np.ones((2 * REACH + 1,) * 2, np.uint8))
    return watershed_hierarchy(_relief(soft_map), strength, SIZE_POWER)


def watershed_hierarchy(relief: NDArray, strength: NDArray, size_power: float) -> RegionHierarchy:
    """Merge the basins of one float32 map in the order of their borders' mean in another."""
    labels, count = basins(relief)
    sizes = np.bincount(labels.ravel()) / (FULL_SIZE * labels.size)
    tree = merge_small_first(labels, count, strength, sizes, size_power)
    return RegionHierarchy(labels, tree, tree.levels.astype(np.float32))


def _relief(soft_map: NDArray) -> NDArray:
    relief = blur(soft_map - soft_map.min(), SMOOTHING)  # Only zeros blur without rounding.
    # Blank ground slopes away from the lines, or water would leak through their gaps.
    blank = (relief == 0).view(np.uint8)
    if blank.any() and not blank.all():
        relief -= cv2.distanceTransform(blank, cv2.DIST_L2, cv2.DIST_MASK_5)
    return relief
