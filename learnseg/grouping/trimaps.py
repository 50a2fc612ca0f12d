"""From occlusion boundaries to a tri-map, and from a tri-map to masks and mattes.

Stein and Hebert, "Detecting & Using Object Boundaries" (project page), propose that the two
sides of occlusion boundaries take the place of a user's strokes. The formulas are our own.

1. `make_trimap` labels a swath on each side of the boundaries.
2. `cut_out` or `patch_crf` fits a colour model to each label and fills in the other pixels.
3. `soft_mattes` gives each object an opacity along its outline.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from learnseg.grouping.colours import ColourModel
from learnseg.grouping.hierarchy import FULL_SHARE, merge_regions, segment_regions
from learnseg.grouping.inputs import (
    WorkingImage,
    as_boundary_map,
    as_rgb,
    as_vectors,
    enlarge_mask,
    frame_values,
    mean_front,
    resize_labels,
    robust_peak,
)
from learnseg.grouping.proposals import MIN_AREA_SHARE, check_max_objects
from learnseg.inference import FOUR_NEIGHBOURS, Energy, belief_propagation, contrast_weights
from learnseg.inference.smoothing import contrast_cut

UNKNOWN = -1
_MAX_LABEL = 32
# Making a tri-map.
_CLOSED = 0.4  # The mean strength of a border that separates two surfaces.
_APART = 0.7  # And of one that separates two objects.
_LEAST_CONFIDENCE = 0.1  # The least length of a front vector.
_IN_FRONT = 0.3  # An object is on the front side of this share of its boundaries.
# Filling it in.
_SMOOTHNESS = 12.0
_FORBIDDEN = 1e4
# At this many diagonals from the nearest known pixel, any label but that pixel's costs 1 more.
_FADE = 0.03
# Takes the image and each label's (h, w, L) costs, and returns (h, w) labels.
_Solver = Callable[[WorkingImage, np.ndarray], np.ndarray]
# The patch CRF.
_PATCH = 6  # A patch's side, in pixels of the working size.
_DIRECTIONS = 12
_SHIFTS = (-1.7, 0.0, 1.7)
_LENGTH = 6.0  # The cost of each pixel of outline that has no boundary under it.
_FRONT = 3.0  # The reward for each pixel of outline with the figure on its front side.
_MISMATCH = 7.0  # The cost of each pixel where neighbours disagree along their common side.
_MAX_PIXEL_COST = 10.0  # Finite even for known pixels, as no straight split may fit them all.


def make_trimap(
    boundaries: ArrayLike,
    front: ArrayLike,
    *,
    threshold: float = 0.3,
    gap: float = 2.0,
    width: float = 8.0,
    max_objects: int = 5,
) -> np.ndarray:
    """Label a swath on each side of the boundaries with the object that it lies on.

    Parameters
    ----------
    boundaries : (H, W) array
        Thin occlusion boundaries, in [0, 1].
    front : (H, W, 2) array
        On them, the (row, column) direction toward the figure, with the confidence as its length.
    threshold : float, default 0.3
        Boundaries count from this share of the strongest ones' strength.
    gap, width : float, default 2 and 8
        A swath starts `gap` pixels from its boundary, and is `width` wide.
    max_objects : int, default 5

    Returns
    -------
    (H, W) int32 array
        `UNKNOWN` (−1), 0 for the background, and objects from 1, most boundary first.

    References
    ----------
    Stein and Hebert, "Detecting & Using Object Boundaries" (project page), which proposes this
    step and gives no formulas.

    Examples
    --------
    >>> from learnseg.datasets import make_layered_clips
    >>> scene = make_layered_clips(1)[0]
    >>> np.unique(make_trimap(scene.boundaries, scene.front))[:3].tolist()
    [-1, 0, 1]
    """
    check_max_objects(max_objects)
    if not (0 < threshold <= 1 and gap >= 0 and width > 0 and max_objects <= _MAX_LABEL):
        raise ValueError(
            "threshold must be in (0, 1], gap 0 or more, width positive, "
            f"and max_objects at most {_MAX_LABEL}"
        )
    lines = as_boundary_map(boundaries)
    vectors = as_vectors(front, lines.shape, "front")
    if not lines.any():
        return np.full(lines.shape, UNKNOWN, np.int32)
    lines = np.minimum(lines / np.float32(robust_peak(lines)), 1)
    vectors = mean_front(lines, vectors, lines.shape)
    ahead, behind = _swaths(lines >= threshold, vectors, gap, width)
    regions = segment_regions(lines, FULL_SHARE * lines.size).labels(_CLOSED)
    objects = _joined(_figures(regions, ahead, behind), lines)
    fronts = np.bincount(objects[ahead & (objects > 0)], minlength=objects.max() + 1)
    count = min(int(np.count_nonzero(fronts >= MIN_AREA_SHARE * lines.size)), max_objects)
    numbers = np.zeros(len(fronts), np.int32)
    numbers[np.argsort(-fronts, kind="stable")[:count]] = np.arange(1, count + 1)
    owners = numbers[objects]
    # A swath behind takes the label of what it lies on, which may be another object. A swath in
    # front that lies on no object contradicts itself, and stays unknown.
    return np.where(behind | (ahead & (owners > 0)), owners, np.int32(UNKNOWN))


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
    return _fill_trimap(WorkingImage.of(image, boundaries), trimap, _solve_graph_cut)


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
    return _fill_trimap(WorkingImage.of(image, boundaries, front), trimap, _solve_patch_crf)


def soft_mattes(image: ArrayLike, labels: ArrayLike, band: int = 3) -> np.ndarray:
    """Return each object's opacity, by the closed-form matting of Levin et al. (2008).

    Needs `pip install "learnseg[matting]"`.

    Parameters
    ----------
    image : (H, W) or (H, W, 3) array
    labels : (H, W) int or bool array
        The result of `cut_out`, a mask, or a tri-map, whose wide unknown areas take much longer.
    band : int, default 3
        Pixels this near another label are unknown too.

    Returns
    -------
    (labels.max(), H, W) float32 array
        Object k is at index k − 1. At each pixel the opacities add up to 1 at most.

    References
    ----------
    Levin, Lischinski and Weiss, "A closed-form solution to natural image matting", 2008.

    Examples
    --------
    >>> image = np.zeros((12, 20), np.uint8)
    >>> image[:, 10:] = 200
    >>> soft_mattes(image, image > 0).shape  # doctest: +SKIP
    (1, 12, 20)
    """
    colours = as_rgb(image)
    trimap = _as_trimap(labels, colours.shape[:2])
    if min(trimap.shape) < 3:
        raise ValueError(f"a matte needs at least 3×3 pixels, not {trimap.shape}")
    if not isinstance(band, int | np.integer) or band < 0:
        raise ValueError(f"band must be a whole number, 0 or more, not {band!r}")
    try:
        from pymatting import estimate_alpha_cf
    except ImportError as error:
        raise ImportError('mattes need pymatting: pip install "learnseg[matting]"') from error
    mattes = np.zeros((max(trimap.max(), 0), *trimap.shape), np.float32)
    for label, matte in enumerate(mattes, 1):
        own = trimap == label
        inside, outside = _cores(own, ~own & (trimap != UNKNOWN), int(band))
        matte[:] = own
        if inside.any() and outside.any() and not (inside | outside).all():
            # The solver's memory goes with the area, so it sees only the object's surroundings.
            box = ndimage.find_objects(ndimage.maximum_filter(~outside, 5).view(np.uint8))[0]
            known = (1.0 + inside[box] - outside[box]) / 2
            matte[box] = estimate_alpha_cf(colours[box] / 255, known)
    return mattes / np.maximum(mattes.sum(axis=0), 1)


def _swaths(
    edges: np.ndarray, front: np.ndarray, gap: float, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the swaths in front of the boundaries and behind them.

    A pixel is placed by its nearest boundary alone, so no swath crosses another boundary.
    """
    distances, nearest = ndimage.distance_transform_edt(~edges, return_indices=True)
    vectors = np.moveaxis(front[tuple(nearest)], 2, 0)
    along, certainty = ((np.indices(edges.shape) - nearest) * vectors).sum(0), np.hypot(*vectors)
    is_sure = certainty > _LEAST_CONFIDENCE * certainty.max()
    near = is_sure & (distances > gap) & (distances <= gap + width)
    # Past the end of a boundary, pixels are on neither side.
    square_on = 0.7 * distances * certainty
    return near & (along > square_on), near & (along < -square_on)


def _figures(regions: np.ndarray, ahead: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """Number the regions that are in front from 1, and give the others 0."""
    fronts, backs, on_frame = (
        np.bincount(some, minlength=regions.max() + 1)
        for some in (regions[ahead], regions[behind], frame_values(regions))
    )
    is_figure = (fronts > _IN_FRONT * (fronts + backs)) & (on_frame <= on_frame.sum() / 2)
    return (is_figure.cumsum() * is_figure)[regions]


def _joined(figures: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Join the parts of one object.

    A limb occludes its own body too, but that boundary is fainter than one between two objects.
    """
    framed = np.pad(figures, 1)  # So that there is a background, which stays 0.
    strength = np.where(framed > 0, np.pad(ndimage.maximum_filter(lines, 3), 1), 1)
    tree = merge_regions(framed, int(framed.max()) + 1, strength)
    return tree.cut(int(np.count_nonzero(tree.levels < _APART)))[figures]


def _fill_trimap(working: WorkingImage, trimap: ArrayLike, solve: _Solver) -> np.ndarray:
    """Give the unknown pixels the labels that `solve` finds at the working size."""
    given = _as_trimap(trimap, working.full_shape)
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


def _as_trimap(trimap: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return a tri-map, label image or bool mask as int32."""
    array = np.asarray(trimap)
    if array.shape != shape:
        raise ValueError(f"the tri-map has shape {array.shape}, but the image {shape}")
    if array.dtype.kind not in "biu" or array.min() < UNKNOWN or array.max() > _MAX_LABEL:
        raise ValueError(
            "a tri-map holds integers: −1 for unknown, 0 for the background, "
            f"and 1 to {_MAX_LABEL} for objects"
        )
    return array.astype(np.int32)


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


def _cores(inside: np.ndarray, outside: np.ndarray, band: int) -> list[np.ndarray]:
    """Pull each side back from the other, unless nothing would be left of it."""
    cores = []
    for side, other in (inside, outside), (outside, inside):
        core = side & ~ndimage.maximum_filter(other, 2 * band + 1)
        cores.append(core if core.any() else side)
    return cores
