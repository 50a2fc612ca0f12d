"""Fill in a tri-map by graph cuts, with a colour model for each of its labels."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from learnseg.grouping.colours import ColourModel
from learnseg.grouping.inputs import (
    WorkingImage,
    enlarge_mask,
    resize_labels,
)
from learnseg.grouping.trimaps import UNKNOWN, as_trimap
from learnseg.inference import contrast_weights
from learnseg.inference.smoothing import contrast_cut

_SMOOTHNESS = 12.0
_FORBIDDEN = 1e4
# At this many diagonals from the nearest known pixel, any label but that pixel's costs 1 more.
_FADE = 0.03
# Takes the image and each label's (h, w, L) costs, and returns (h, w) labels.
_Solver = Callable[[WorkingImage, np.ndarray], np.ndarray]


def cut_out(image: ArrayLike, trimap: ArrayLike, boundaries: ArrayLike | None = None) -> np.ndarray:
    """Fill in a tri-map by graph cuts, with a colour model for each of its labels.

    Parameters
    ----------
    image : (H, W) or (H, W, 3) array
    trimap : (H, W) int array
        −1 for unknown, 0 for the background, and objects from 1.
    boundaries : (H, W) array, optional
        Cuts are cheap along them, as along the image's edges.

    Returns
    -------
    (H, W) int32 array
        The tri-map with no unknown pixel.

    References
    ----------
    Stein and Hebert, "Detecting & Using Object Boundaries" (project page), which proposes this
    step and gives no formulas.

    Examples
    --------
    >>> image = np.array([[0, 0, 0, 200, 200, 200]], np.uint8)
    >>> cut_out(image, [[0, -1, -1, -1, -1, 1]]).tolist()
    [[0, 0, 0, 1, 1, 1]]
    """
    return fill_trimap(WorkingImage.of(image, boundaries), trimap, _solve_graph_cut)


def fill_trimap(working: WorkingImage, trimap: ArrayLike, solve: _Solver) -> np.ndarray:
    """Give the unknown pixels the labels that `solve` finds at the working size."""
    given = as_trimap(trimap, working.full_shape)
    if given.max() < 1:
        return np.zeros_like(given)
    if not (given == 0).any():
        raise ValueError("the tri-map marks no background (0), so nothing limits the objects")
    seeds = resize_labels(given, working.strength.shape)
    names = np.union1d([0], seeds[seeds > 0])
    labels = np.zeros_like(given)
    if len(names) > 1:
        found = solve(working, np.dstack([_label_costs(working, seeds, name) for name in names]))
        for index, name in enumerate(names[1:], 1):
            # A patch of the same colour elsewhere is not the object.
            mask = ndimage.binary_propagation(seeds == name, mask=found == index)
            labels[enlarge_mask(mask, given.shape)] = name
    return np.where(given == UNKNOWN, labels, given)


def _label_costs(working: WorkingImage, seeds: np.ndarray, label: int) -> np.ndarray:
    """Return each pixel's cost of taking `label`, from its colour and the nearest known pixel."""
    own, known = seeds == label, seeds != UNKNOWN
    costs = ColourModel.fit(working.colours[own]).cost(working.colours)
    # The colour models say little far from the swaths, so there the nearest swath is preferred.
    distances, nearest = ndimage.distance_transform_edt(~known, return_indices=True)
    costs += ~own[tuple(nearest)] * np.minimum(distances / (_FADE * np.hypot(*own.shape)), 2)
    return np.where(known, np.float32(_FORBIDDEN) * ~own, costs)


def _solve_graph_cut(working: WorkingImage, costs: np.ndarray) -> np.ndarray:
    weights = (0.1 + contrast_weights(working.colours)) * np.exp(-3 * working.strength)
    return contrast_cut(costs, _SMOOTHNESS * weights).labels
