"""Tri-maps from the two sides of occlusion boundaries, in place of a user's strokes.

Hard masks and soft mattes from a tri-map.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from learnseg.grouping.colours import ColourModel
from learnseg.grouping.evidence import (
    Evidence,
    as_lines,
    as_rgb,
    as_vectors,
    enlarge_mask,
    image_edge,
    mean_front,
    resize_labels,
    usual_peak,
)
from learnseg.grouping.hierarchy import segment_regions
from learnseg.grouping.merging import merge_regions
from learnseg.grouping.proposals import SMALLEST, check_max_objects
from learnseg.inference import EIGHT_NEIGHBOURS, Energy, contrast_weights, graph_cut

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


_SMOOTHNESS = 12.0
_FORBIDDEN = 1e4
_FADE = 0.03  # At this many diagonals from the nearest swath, other labels than its pay 1.

# Takes the evidence and each label's (h, w, L) costs, and returns (h, w) labels.
Solver = Callable[[Evidence, np.ndarray], np.ndarray]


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

    Examples
    --------
    >>> image = np.array([[0, 0, 0, 200, 200, 200]], np.uint8)
    >>> cut_out(image, [[0, -1, -1, -1, -1, 1]]).tolist()
    [[0, 0, 0, 1, 1, 1]]
    """
    return fill_trimap(Evidence.of(image, boundaries), trimap, _cut)


def _cut(evidence: Evidence, costs: np.ndarray) -> np.ndarray:
    weights = (0.1 + contrast_weights(evidence.colours)) * np.exp(-3 * evidence.strength)
    return graph_cut(Energy.grid(costs, EIGHT_NEIGHBOURS, potts=_SMOOTHNESS * weights)).labels


def fill_trimap(evidence: Evidence, trimap: ArrayLike, solve: Solver) -> np.ndarray:
    """Give the unknown pixels the labels that `solve` finds at the working size."""
    given = as_trimap(trimap, evidence.full_shape)
    if given.max() < 1:
        return np.zeros_like(given)
    if not (given == 0).any():
        raise ValueError("the tri-map marks no background (0), so nothing limits the objects")
    seeds = resize_labels(given, evidence.strength.shape)
    names = np.union1d([0], seeds[seeds > 0])
    labels = np.zeros_like(given)
    if len(names) > 1:
        found = solve(evidence, np.dstack([_costs(evidence, seeds, name) for name in names]))
        for index, name in enumerate(names[1:], 1):
            # A patch of the same colour elsewhere is not the object.
            mask = ndimage.binary_propagation(seeds == name, mask=found == index)
            labels[enlarge_mask(mask, given.shape)] = name
    return np.where(given == UNKNOWN, labels, given)


def _costs(evidence: Evidence, seeds: np.ndarray, label: int) -> np.ndarray:
    own, known = seeds == label, seeds != UNKNOWN
    costs = ColourModel.fit(evidence.colours[own]).cost(evidence.colours)
    # Swaths show only nearby colours. Beyond them, a pixel is likelier the nearest swath's.
    distances, nearest = ndimage.distance_transform_edt(~known, return_indices=True)
    costs += ~own[tuple(nearest)] * np.minimum(distances / (_FADE * np.hypot(*own.shape)), 2)
    return np.where(known, np.float32(_FORBIDDEN) * ~own, costs)


def soft_mattes(image: ArrayLike, labels: ArrayLike, band: int = 3) -> np.ndarray:
    """Return each object's opacity, by the closed-form matting of Levin et al. (2008).

    Needs `pip install "learnseg[matting]"`.

    Parameters
    ----------
    image : (H, W) or (H, W, 3) array
    labels : (H, W) int or bool array
        The result of `cut_out`, a mask, or a tri-map, whose wide unknown areas take much longer.
    band : int
        Pixels this near another label are unknown too.

    Returns
    -------
    (labels.max(), H, W) float32 array
        Object k is at index k − 1. At each pixel the opacities add up to 1 at most.
    """
    colours = as_rgb(image)
    trimap = as_trimap(labels, colours.shape[:2])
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


def _cores(inside: np.ndarray, outside: np.ndarray, band: int) -> list[np.ndarray]:
    """Pull each side back from the other, unless nothing would be left of it."""
    cores = []
    for side, other in (inside, outside), (outside, inside):
        core = side & ~ndimage.maximum_filter(other, 2 * band + 1)
        cores.append(core if core.any() else side)
    return cores
