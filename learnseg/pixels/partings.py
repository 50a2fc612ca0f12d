"""Where in a watershed hierarchy the two sides of each site come together."""

import cv2
import numpy as np

from learnseg.features.gradients import blur
from learnseg.features.sites import Sites
from learnseg.grouping.merging import MergeTree, merge_regions
from learnseg.grouping.watershed import basins


def partings(
    edges: np.ndarray, sites: Sites, sigma: float, halved: bool
) -> tuple[np.ndarray, MergeTree, np.ndarray]:
    """Return the basins of thin `edges` blurred by `sigma`, their tree, and each site's merge.

    The merge is −1 for a site inside one basin. With `halved`, the basins are half the size.
    """
    # The gain makes a blurred line as high as it was.
    relief = blur(cv2.pyrDown(edges), np.sqrt(sigma**2 - 1) / 2) if halved else blur(edges, sigma)
    relief *= np.float32(np.sqrt(2 * np.pi) * sigma)
    labels, n_basins = basins(relief)
    tree = merge_regions(labels, n_basins, relief)
    sides = (sites.beside(step, edges.shape) for step in (2 + halved, -2 - halved))
    first, second = (labels[side.rows >> halved, side.columns >> halved] for side in sides)
    return labels, tree, tree.joining(first, second)
