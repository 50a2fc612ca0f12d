"""Hard masks and soft mattes from a tri-map."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from learnseg.grouping.colours import ColourModel
from learnseg.grouping.evidence import Evidence, as_rgb, enlarge_mask, resize_labels
from learnseg.grouping.trimaps import UNKNOWN, as_trimap
from learnseg.inference import EIGHT_NEIGHBOURS, Energy, contrast_weights, graph_cut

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
