"""Tri-maps from the two sides of occlusion boundaries, in place of a user's strokes."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from learnseg.grouping.candidates import SMALLEST
from learnseg.grouping.evidence import as_lines, as_vectors, image_edge, mean_front, usual_peak
from learnseg.grouping.hierarchy import segment_regions
from learnseg.grouping.merging import merge_regions
from learnseg.grouping.proposals import check_max_objects

UNKNOWN = -1
MAX_LABEL = 32

_CLOSED = 0.4  # The mean strength of a border that separates two surfaces.
_APART = 0.7  # And of one that separates two objects.
_SURE = 0.1  # The least length of a front vector.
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
        On them, the (row, column) direction toward the figure, as long as it is certain.
    threshold : float
        Boundaries count from this share of the strongest ones' strength.
    gap, width : float
        A swath starts `gap` pixels from its boundary, and is `width` wide.
    max_objects : int

    Returns
    -------
    (H, W) int32 array
        `UNKNOWN` (−1), 0 for the background, and objects from 1, most boundary first.

    Examples
    --------
    >>> from learnseg.datasets import make_layered_clips
    >>> scene = make_layered_clips(1)[0]
    >>> np.unique(make_trimap(scene.boundaries, scene.front))[:3].tolist()
    [-1, 0, 1]
    """
    check_max_objects(max_objects)
    if not (0 < threshold <= 1 and gap >= 0 and width > 0 and max_objects <= MAX_LABEL):
        raise ValueError(
            "threshold must be in (0, 1], gap 0 or more, width positive, "
            f"and max_objects at most {MAX_LABEL}"
        )
    lines = as_lines(boundaries)
    vectors = as_vectors(front, lines.shape, "front")
    if not lines.any():
        return np.full(lines.shape, UNKNOWN, np.int32)
    lines = np.minimum(lines / np.float32(usual_peak(lines)), 1)
    vectors = mean_front(lines, vectors, lines.shape)
    ahead, behind = _swaths(lines >= threshold, vectors, gap, width)
    objects = _joined(_figures(segment_regions(lines).labels(_CLOSED), ahead, behind), lines)
    fronts = np.bincount(objects[ahead & (objects > 0)], minlength=objects.max() + 1)
    count = min(int(np.count_nonzero(fronts >= SMALLEST * lines.size)), max_objects)
    numbers = np.zeros(len(fronts), np.int32)
    numbers[np.argsort(-fronts, kind="stable")[:count]] = np.arange(1, count + 1)
    owners = numbers[objects]
    # The swath behind one object may lie on another. A front on the background is in doubt.
    return np.where(behind | (ahead & (owners > 0)), owners, np.int32(UNKNOWN))


def _swaths(
    edges: np.ndarray, front: np.ndarray, gap: float, width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel asks only its nearest boundary, so no swath crosses another boundary."""
    distances, nearest = ndimage.distance_transform_edt(~edges, return_indices=True)
    vectors = np.moveaxis(front[tuple(nearest)], 2, 0)
    along, certainty = ((np.indices(edges.shape) - nearest) * vectors).sum(0), np.hypot(*vectors)
    near = (distances > gap) & (distances <= gap + width) & (certainty > _SURE * certainty.max())
    # Past the end of a boundary, pixels are on neither side.
    square_on = 0.7 * distances * certainty
    return near & (along > square_on), near & (along < -square_on)


def _figures(regions: np.ndarray, ahead: np.ndarray, behind: np.ndarray) -> np.ndarray:
    """Number the regions that are in front from 1, and give the others 0."""
    fronts, backs, rims = (
        np.bincount(some, minlength=regions.max() + 1)
        for some in (regions[ahead], regions[behind], image_edge(regions))
    )
    is_figure = (fronts > _IN_FRONT * (fronts + backs)) & (rims <= rims.sum() / 2)
    return (is_figure.cumsum() * is_figure)[regions]


def _joined(figures: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Join an object's parts: limbs occlude it too, but more faintly than other objects do."""
    framed = np.pad(figures, 1)  # So that there is a background, which stays 0.
    strength = np.where(framed > 0, np.pad(ndimage.maximum_filter(lines, 3), 1), 1)
    tree = merge_regions(framed, int(framed.max()) + 1, strength)
    return tree.cut(int(np.count_nonzero(tree.levels < _APART)))[figures]


def as_trimap(trimap: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return a tri-map, label image or bool mask as int32."""
    array = np.asarray(trimap)
    if array.shape != shape:
        raise ValueError(f"the tri-map has shape {array.shape}, but the image {shape}")
    if array.dtype.kind not in "biu" or array.min() < UNKNOWN or array.max() > MAX_LABEL:
        raise ValueError(
            "a tri-map holds integers: −1 for unknown, 0 for the background, "
            f"and 1 to {MAX_LABEL} for objects"
        )
    return array.astype(np.int32)
