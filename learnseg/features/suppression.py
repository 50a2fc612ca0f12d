"""Non-maximum suppression of a soft boundary map.

The customary step before the Berkeley benchmark, after Dollár and Zitnick, "Fast edge detection
using structured forests", 2015. Both kernels are free of branches and trigonometry, so that whole
rows vectorise.
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from learnseg._jit import kernel

# Plain literals would turn the kernels' arithmetic into float64.
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


def suppress(
    soft_map: ArrayLike,
    orientation: ArrayLike | None = None,
    *,
    margin: float = 1.01,
    fade: int = 5,
) -> NDArray[np.float32]:
    """Keep the crest of each ridge and set the other pixels to zero.

    Parameters
    ----------
    soft_map : (H, W) array
        Boundary strength, not negative.
    orientation : (H, W) array, optional
        The normal's angle in radians, as `normal_orientation` gives it, which is the default.
    margin : float
        A pixel is dropped if `margin` times its value is below the map one pixel away along the
        normal, on either side.
    fade : int
        Values fall linearly to zero over this many pixels at the image's border; 0 for none.

    Returns
    -------
    (H, W) array of float32

    Examples
    --------
    >>> ridge = np.tile([0, 0.25, 0.5, 1, 0.5, 0.25, 0], (7, 1))
    >>> suppress(ridge, fade=0)[3]
    array([0., 0., 0., 1., 0., 0., 0.], dtype=float32)
    """
    soft_map = _as_map(soft_map)
    if fade < 0 or not margin > 0:
        raise ValueError(f"fade must be 0 or more and margin positive, not {fade} and {margin}")
    if orientation is None:
        cosine, sine = _normals(soft_map)
    else:
        angle = np.ascontiguousarray(orientation, dtype=np.float32)
        if angle.shape != soft_map.shape:
            raise ValueError(f"orientation has shape {angle.shape}, but the map {soft_map.shape}")
        cosine, sine = np.cos(angle), np.sin(angle)
    return fade_border(keep_crests(soft_map, cosine, sine, margin), fade)


def normal_orientation(soft_map: ArrayLike) -> NDArray[np.float32]:
    """Estimate the direction across the ridges: that of the blurred map's strongest curvature.

    Parameters
    ----------
    soft_map : (H, W) array

    Returns
    -------
    (H, W) array of float32
        Angles in [0, π), from the column axis toward the row axis: 0 for a vertical line.

    Examples
    --------
    >>> level = np.zeros((21, 21))
    >>> level[10] = 1
    >>> round(float(normal_orientation(level)[10, 10]), 2)
    1.57
    """
    cosine, sine = _normals(_as_map(soft_map))
    angle: NDArray = cv2.phase(cosine, sine)  # Within 0.001 of np.arctan2, and far quicker.
    angle[angle >= np.float32(np.pi)] = 0
    return angle


def keep_crests(soft_map: NDArray, cosine: NDArray, sine: NDArray, margin: float) -> NDArray:
    """`suppress` without its checks and fade, for float32 arrays and a unit normal."""
    framed = cv2.copyMakeBorder(soft_map, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    return _keep_crests(framed, cosine, sine, np.float32(margin))


def fade_border(crests: NDArray, fade: int) -> NDArray:
    """Let the values fall linearly to zero over the outer `fade` pixels, in place."""
    fade = min(fade, min(crests.shape) // 2)
    if fade:
        ramp = np.arange(fade, dtype=np.float32)[:, None] / fade
        for from_border in (crests, crests[::-1], crests.T, crests.T[::-1]):
            from_border[:fade] *= ramp
    return crests


def triangle_blur(soft_map: NDArray, radius: int) -> NDArray:
    """Blur a float32 map with weights that fall linearly along each axis."""
    peak = radius + 1
    weights = (peak - np.abs(np.arange(-radius, peak))).astype(np.float32) / peak**2
    return cv2.sepFilter2D(soft_map, -1, weights, weights, borderType=cv2.BORDER_REFLECT)


def _as_map(soft_map: ArrayLike) -> NDArray[np.float32]:
    array = np.ascontiguousarray(soft_map, dtype=np.float32)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"a soft map must be 2-D and not empty, but has shape {array.shape}")
    return array


def _normals(soft_map: NDArray) -> tuple[NDArray, NDArray]:
    blurred = triangle_blur(soft_map, 4)
    return _strongest_curvature(cv2.copyMakeBorder(blurred, 2, 2, 2, 2, cv2.BORDER_REFLECT))


@kernel
def _strongest_curvature(framed: NDArray) -> tuple[NDArray, NDArray]:
    """The cosine and sine of the Hessian's eigenvector with the larger absolute eigenvalue."""
    height, width = framed.shape[0] - 4, framed.shape[1] - 4
    cosine = np.empty((height, width), np.float32)
    sine = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            centre = framed[y + 2, x + 2]
            xx = (framed[y + 2, x] - centre) + (framed[y + 2, x + 4] - centre)
            yy = (framed[y, x + 2] - centre) + (framed[y + 4, x + 2] - centre)
            xy = (framed[y + 3, x + 3] - framed[y + 3, x + 1]) - (
                framed[y + 1, x + 3] - framed[y + 1, x + 1]
            )
            # (u, v) points at twice the angle; the half-angle formulas bring it back.
            sign = _ONE if xx + yy > _ZERO else -_ONE
            u, v = sign * (xx - yy), sign * (xy + xy)
            length = np.sqrt(u * u + v * v)
            half = min(max(_HALF * u / length, -_HALF), _HALF) if length > _ZERO else _HALF
            cosine[y, x] = np.copysign(np.sqrt(_HALF + half), v)
            sine[y, x] = np.sqrt(_HALF - half)
    return cosine, sine


@kernel
def _keep_crests(framed: NDArray, cosine: NDArray, sine: NDArray, margin: np.float32) -> NDArray:
    height, width = cosine.shape
    crests = np.empty((height, width), np.float32)
    for y in range(height):
        above, level, below = framed[y], framed[y + 1], framed[y + 2]
        for x in range(width):
            across, down = abs(cosine[y, x]), abs(sine[y, x])
            falls = cosine[y, x] * sine[y, x] >= _ZERO  # The normal runs from NW to SE.
            north_west, north, north_east = above[x], above[x + 1], above[x + 2]
            west, centre, east = level[x], level[x + 1], level[x + 2]
            south_west, south, south_east = below[x], below[x + 1], below[x + 2]
            lower = _blend(
                _blend(centre, east if falls else west, across),
                _blend(south, south_east if falls else south_west, across),
                down,
            )
            upper = _blend(
                _blend(centre, west if falls else east, across),
                _blend(north, north_west if falls else north_east, across),
                down,
            )
            crests[y, x] = _ZERO if centre * margin < max(lower, upper) else centre
    return crests


@kernel
def _blend(near: np.float32, far: np.float32, share: np.float32) -> np.float32:
    return near + share * (far - near)
