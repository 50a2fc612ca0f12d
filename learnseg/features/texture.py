"""What kind of texture surrounds a pixel, whatever its contrast.

Colour and contrast change from one photograph to the next. Whether edges are straight, upright,
sparse or spotty changes much less, and tells a wall from a tree. Each statistic is a ratio of
pooled moments of the gradient and the Hessian, after Bigün and Granlund's structure tensor (1987).
"""

import cv2
import numpy as np

from learnseg._jit import kernel
from learnseg.features.scale_space import Octaves

# The edges of the octaves before this one are described in this one and in all later ones.
_FIRST_POOLED = 3
_N_MOMENTS = 7
# Slopes under about this size have no kind.
_FAINT, _TINY = np.float32(1e-3), np.float32(1e-6)
# Padding and saturation are flatter than anything that a model has learned, so they get these.
_OF_FAINT_NOISE = np.array([-3.7, 0, 0.2, 0, 0.9, 0.3, 0], np.float32)[:, None, None]


def texture_octaves(octaves: Octaves, n_planes: int) -> list[tuple[int, np.ndarray]]:
    """Describe the texture of the first plane that `filter_octaves` was given.

    Parameters
    ----------
    octaves : list of (n_filters, h, w) arrays
        From octave 0 on.
    n_planes : int
        So many planes were filtered.

    Returns
    -------
    list of (int, (21, h, w) array)
        The coarse octaves' numbers, and seven statistics for each of the three finest octaves.
    """
    described = []
    pooled: list[list[np.ndarray]] = []
    for number, found in enumerate(octaves):
        pooled = [list(map(cv2.pyrDown, moments)) for moments in pooled]
        if number < _FIRST_POOLED:
            # Before the jet come the planes themselves in octave 0, their means, and one detail.
            pooled.append(list(_moments(found[n_planes * (1 if number else 2) + 1 :])))
        else:
            described.append((number, np.concatenate([_ratios(*one) for one in pooled])))
    return described


def _ratios(slope: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Contrast, uprightness, coherence, squareness, evenness, spottiness and polarity."""
    upright, oblique, square, root, spots, valleys = others
    total = slope + _FAINT
    shares = np.array([upright, np.hypot(upright, oblique), square, spots, valleys]) / total
    found = np.array([np.log(total + 0.01), *shares[:3], root / np.sqrt(total), *shares[3:]])
    return found + (1 - slope / (2 * _FAINT)).clip(0) * (_OF_FAINT_NOISE - found)


@kernel
def _moments(jet: np.ndarray) -> np.ndarray:
    """The slope; its products with cos 2θ, sin 2θ and cos 4θ; its root; spots; and valleys.

    The jet's values are about the roots of the derivatives, so they are squared first.
    """
    out = np.empty((_N_MOMENTS, jet.shape[1], jet.shape[2]), np.float32)
    for y in range(jet.shape[1]):
        dx, dy, upper, lower = jet[0, y], jet[1, y], jet[3, y], jet[4, y]
        slope, upright, oblique, square = out[0, y], out[1, y], out[2, y], out[3, y]
        root, spots, valleys = out[4, y], out[5, y], out[6, y]
        for x in range(len(dx)):
            a, b = dx[x] * abs(dx[x]), dy[x] * abs(dy[x])
            slope[x] = length = np.sqrt(a * a + b * b) + _TINY
            upright[x], oblique[x] = (a * a - b * b) / length, (a + a) * b / length
        for x in range(len(dx)):
            square[x] = (upright[x] * upright[x] - oblique[x] * oblique[x]) / slope[x]
        for x in range(len(dx)):
            root[x] = np.sqrt(slope[x])
        for x in range(len(dx)):
            a, b = upper[x] * abs(upper[x]), lower[x] * abs(lower[x])
            spots[x], valleys[x] = abs(a) if abs(a) < abs(b) else abs(b), a + b
    return out
