"""Thin lines from filled regions."""

from typing import Any

import numpy as np

from learnseg.features.thinning import thin
from learnseg.labels.arrays import label_array


def region_borders(segmentation: Any) -> np.ndarray:
    """Return the borders between regions, as the Berkeley data set derives them.

    A pixel is on a border if the 2×2 block with it at top left holds two labels. The result is
    thinned.

    Parameters
    ----------
    segmentation : array of shape (H, W)
        One value a region.

    Returns
    -------
    bool ndarray of shape (H, W)

    Examples
    --------
    >>> region_borders([[1, 1, 2, 2]] * 2).astype(int)
    array([[0, 1, 0, 0],
           [0, 1, 0, 0]])
    """
    ids = label_array(segmentation)
    padded = np.pad(ids, (0, 1), mode="edge")
    return thin((ids != padded[1:, :-1]) | (ids != padded[:-1, 1:]) | (ids != padded[1:, 1:]))


def object_outlines(ids: np.ndarray) -> np.ndarray:
    """Return each object less its 3×3 erosion, thinned. The image's frame is no outline."""
    height, width = ids.shape
    padded = np.pad(ids, 1, mode="edge")
    touches_other = np.zeros(ids.shape, bool)
    for row, column in np.ndindex(3, 3):
        touches_other |= ids != padded[row : row + height, column : column + width]
    return thin(touches_other & (ids > 0))
