"""Each object's opacity along its outline, by the closed-form matting of Levin et al. (2008)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from learnseg.grouping.inputs import (
    as_rgb,
)
from learnseg.grouping.trimaps import UNKNOWN, as_trimap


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
