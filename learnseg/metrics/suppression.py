"""The recipes of non-maximum suppression that edge papers apply before the benchmark.

All but "hessian" are Dollár's step, from Dollár and Zitnick, "Fast edge detection using structured
forests", 2015:

1. Estimate each pixel's normal from the second derivatives of the map, blurred with radius 4.
2. Drop a pixel if 1.01 times its value is below the map at a whole distance along the normal.
3. Fade the outer 5 pixels, and round to 8 bits, as saving a PNG does.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from learnseg._jit import kernel
from learnseg.features.suppression import fade_border, keep_crests, suppress, triangle_blur

_MARGIN, _FADE = 1.01, 5
_TINY = np.float32(1e-5)  # The recipe adds it to a denominator.
_DIFFERENCE = np.array([-0.5, 0, 0.5], np.float32)


class Recipe(NamedTuple):
    """The radius of the triangle blur that comes first, and how far along the normal to look."""

    blur: int
    reach: int


RECIPES = {"standard": Recipe(1, 1), "rcf": Recipe(0, 2), "rcf-nyud": Recipe(0, 4)}
SUPPRESSIONS = (*RECIPES, "hessian")


def suppress_by_recipe(soft_map: NDArray, name: str) -> NDArray:
    """Apply one of `SUPPRESSIONS` to a map in [0, 1]. The result is uint8, but for "hessian"."""
    if name == "hessian":
        return suppress(soft_map)
    return cv2.convertScaleAbs(_crests(soft_map, RECIPES[name]), alpha=255)


def map_crispness(soft_map: NDArray) -> float | None:
    """The share of a map's sum that RCF's suppression leaves; None for a blank map."""
    total = soft_map.sum(dtype=float)
    return float(_crests(soft_map, RECIPES["rcf"]).sum(dtype=float) / total) if total else None


def _crests(soft_map: NDArray, recipe: Recipe) -> NDArray[np.float32]:
    strength = np.ascontiguousarray(soft_map, np.float32)
    if recipe.blur:
        strength = triangle_blur(strength, recipe.blur)
    smooth = triangle_blur(strength, 4)
    across, down = _derivative(smooth, 1), _derivative(smooth, 0)
    cosine, sine = _normals(_derivative(across, 1), _derivative(down, 1), _derivative(down, 0))
    crests = keep_crests(strength, cosine, sine, _MARGIN)
    if recipe.reach > 1:
        _drop_outshone(crests, strength, cosine, sine, recipe.reach)
    return fade_border(crests, _FADE)


def _derivative(values: NDArray, axis: int) -> NDArray:
    """`np.gradient`, at several times its speed."""
    weights = _DIFFERENCE[None] if axis else _DIFFERENCE[:, None]
    slopes = cv2.filter2D(values, -1, weights, borderType=cv2.BORDER_REPLICATE)
    np.moveaxis(slopes, axis, 0)[[0, -1]] *= 2
    return slopes


@kernel
def _normals(xx: NDArray, xy: NDArray, yy: NDArray) -> tuple[NDArray, NDArray]:
    """The unit vector whose slope is −sign(xy) yy / xx.

    It only approximates the Hessian's eigenvector, but published scores depend on it. The sign of
    0 counts as 1, or an exactly level ridge would not be thinned.
    """
    cosine, sine = np.empty_like(xx), np.empty_like(xx)
    zero, one = np.float32(0), np.float32(1)
    for y in range(xx.shape[0]):
        for x in range(xx.shape[1]):
            run = xx[y, x] + _TINY
            rise = yy[y, x] if xy[y, x] < zero else -yy[y, x]
            length = np.sqrt(run * run + rise * rise)
            cosine[y, x] = run / length if length > zero else one
            sine[y, x] = rise / length if length > zero else zero
    return cosine, sine


@kernel
def _drop_outshone(
    crests: NDArray, strength: NDArray, cosine: NDArray, sine: NDArray, reach: int
) -> None:
    """Drop the crests that have a stronger point 2 to `reach` pixels away along the normal."""
    height, width = crests.shape
    for y in range(height):
        for x in range(width):
            for step in range(-reach, reach + 1):
                if crests[y, x] == 0:
                    break
                if abs(step) < 2:
                    continue
                row = min(max(y + step * sine[y, x], 0), height - 1)
                column = min(max(x + step * cosine[y, x], 0), width - 1)
                top, left = int(row), int(column)
                bottom, right = min(top + 1, height - 1), min(left + 1, width - 1)
                share = column - left
                upper = (1 - share) * strength[top, left] + share * strength[top, right]
                lower = (1 - share) * strength[bottom, left] + share * strength[bottom, right]
                if crests[y, x] * _MARGIN < upper + (row - top) * (lower - upper):
                    crests[y, x] = 0
