"""Fill in a tri-map with a CRF whose labels are the segmentations of small patches.

Stein and Hebert, "Detecting & Using Object Boundaries" (project page), propose this use of Ross
and Kaelbling's model. The formulas are our own.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from learnseg.grouping.cut_outs import fill_trimap
from learnseg.grouping.inputs import (
    WorkingImage,
)
from learnseg.inference import FOUR_NEIGHBOURS, Energy, belief_propagation

_PATCH = 6  # A patch's side, in pixels of the working size.
_DIRECTIONS = 12
_SHIFTS = (-1.7, 0.0, 1.7)
_LENGTH = 6.0  # The cost of each pixel of outline that has no boundary under it.
_FRONT = 3.0  # The reward for each pixel of outline with the figure on its front side.
_MISMATCH = 7.0  # The cost of each pixel where neighbours disagree along their common side.
_MAX_PIXEL_COST = 10.0  # Finite even for known pixels, as no straight split may fit them all.


def patch_crf(
    image: ArrayLike, trimap: ArrayLike, boundaries: ArrayLike, front: ArrayLike | None = None
) -> np.ndarray:
    """Fill in a tri-map with local segmentations that agree with their neighbours.

    This is a CRF on a grid of 6×6 patches. A patch's label is all figure, all ground or a straight
    split, which is cheap along a boundary that has the figure on its front side.

    Parameters
    ----------
    image : (H, W) or (H, W, 3) array
    trimap : (H, W) int array
        −1 for unknown, 0 for the background, and objects from 1. It gives the colour models.
    boundaries : (H, W) array
    front : (H, W, 2) array, optional
        On boundaries, the (row, column) direction toward the figure.

    Returns
    -------
    (H, W) int32 array
        The tri-map with no unknown pixel.

    References
    ----------
    Stein and Hebert, "Detecting & Using Object Boundaries" (project page), which proposes the
    CRF of Ross and Kaelbling with occlusion boundaries in place of background subtraction.

    Examples
    --------
    >>> image, trimap = np.zeros((12, 18), np.uint8), np.full((12, 18), -1)
    >>> image[:, 9:], trimap[:, 0], trimap[:, -1] = 200, 0, 1
    >>> bool((patch_crf(image, trimap, np.zeros((12, 18))) == image // 200).all())
    True
    """
    return fill_trimap(WorkingImage.of(image, boundaries, front), trimap, _solve_patch_crf)


def _solve_patch_crf(working: WorkingImage, costs: np.ndarray) -> np.ndarray:
    """Solve for each object against all else. Colours settle what several objects claim."""
    height, width, n_labels = costs.shape
    splits, outline_costs = _local_segmentations(), _outline_costs(working)
    claimed = np.zeros(costs.shape, bool)
    for label in range(1, n_labels):
        extra = costs[..., label] - np.delete(costs, label, axis=2).min(axis=2)
        unary = outline_costs + _patch_products(
            extra.clip(-_MAX_PIXEL_COST, _MAX_PIXEL_COST), splits
        )
        energy = Energy.grid(unary, FOUR_NEIGHBOURS, _mismatches(splits))
        tiles = splits[belief_propagation(energy, "max", max_iter=6, tolerance=0.1).labels]
        claimed[..., label] = np.concatenate(np.concatenate(tiles, 1), 1)[:height, :width]
    # Where two objects meet, their separate outlines would leave a crack.
    near = ndimage.maximum_filter(claimed, (5, 5, 1))
    near[..., 0] = seams = near.sum(axis=2) > 1
    claimed[seams] = near[seams]
    return np.where(claimed, costs, np.inf).argmin(axis=2)


@cache
def _local_segmentations() -> np.ndarray:
    """The labels, (L, _PATCH, _PATCH) with 1 for figure: ground, figure, and straight splits."""
    rows, columns = np.indices((_PATCH, _PATCH)) - (_PATCH - 1) / 2
    angles = np.arange(_DIRECTIONS) * 2 * np.pi / _DIRECTIONS
    splits = [
        np.sin(angle) * rows + np.cos(angle) * columns > shift
        for angle in angles
        for shift in (-_PATCH, *_SHIFTS, _PATCH)
    ]
    return np.unique(splits, axis=0).astype(np.float32)


def _outline_costs(working: WorkingImage) -> np.ndarray:
    """A split is cheap along a boundary, and cheaper with its figure on the front side."""
    rises = np.gradient(_local_segmentations(), axis=(1, 2))
    costs = _LENGTH * _patch_products(np.exp(-3 * working.strength), np.hypot(*rises))
    for axis, rise in enumerate(rises):
        costs -= _FRONT * _patch_products(working.strength * working.front[..., axis], rise)
    return costs


def _patch_products(plane: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """The inner product of every patch with every pattern."""
    padded = np.pad(plane, [(0, -size % _PATCH) for size in plane.shape], "edge")
    patches = padded.reshape(len(padded) // _PATCH, _PATCH, -1, _PATCH)
    return np.einsum("aibj,lij->abl", patches, patterns)


def _mismatches(splits: np.ndarray) -> np.ndarray:
    """The tables toward the patch on the right and the one below."""
    seams = (splits[:, :, -1], splits[:, :, 0]), (splits[:, -1], splits[:, 0])
    return _MISMATCH * np.array([np.abs(one[:, None] - other).sum(2) for one, other in seams])
