"""From occlusion boundaries to a tri-map, which labels a swath on each side of them.

Stein and Hebert, "Detecting & Using Object Boundaries" (project page), propose that the two
sides of occlusion boundaries take the place of a user's strokes. The formulas are our own.
`cut_outs.py` and `patchwise.py` fill a tri-map in, and `mattes.py` softens the result.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from learnseg.grouping.hierarchy import FULL_SHARE, segment_regions
from learnseg.grouping.inputs import (
    as_boundary_map,
    as_vectors,
    frame_values,
    mean_front,
    robust_peak,
)
from learnseg.grouping.proposals import MIN_AREA_SHARE, check_max_objects
from learnseg.grouping.watershed import merge_regions

UNKNOWN = -1
_MAX_LABEL = 32
_CLOSED = 0.4  # The mean strength of a border that separates two surfaces.
_APART = 0.7  # And of one that separates two objects.
_LEAST_CONFIDENCE = 0.1  # The least length of a front vector.
_IN_FRONT = 0.3  # An object is on the front side of this share of its boundaries.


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


def as_trimap(trimap: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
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
