"""Several objects in one map, and a picture of them."""

from collections.abc import Iterable, Sequence
from colorsys import hsv_to_rgb
from typing import TYPE_CHECKING, Any

import numpy as np

from learnseg.features.intensity import fit_window, to_uint8
from learnseg.labels import region_borders
from learnseg.segmenters.boxes import Box

if TYPE_CHECKING:
    from learnseg.segmenters.base import Patch

# The probability that a contested pixel loses by lying at a window's side and not at its centre.
_OFF_CENTRE = 0.25
# Steps of this size around the circle of hues keep any few successive colours apart.
_GOLDEN = 0.618034


def instance_map(
    patches: Iterable["Patch"], windows: Sequence[Box], scores: Any, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the map that `Segmenter.segment_instances` describes."""
    scores = np.zeros(len(windows)) if scores is None else np.asarray(scores, float)
    if scores.shape != (len(windows),) or not np.isfinite(scores).all():
        raise ValueError(f"scores must be one finite number for each of {len(windows)} windows")
    instances, strongest = np.zeros(shape[:2], np.int32), np.zeros(shape[:2], np.float32)
    for index, patch in enumerate(patches):
        claim = _claim(patch, windows[index]) + np.float32(scores[index])
        owners, rivals = instances[patch.place], strongest[patch.place]
        won = patch.mask & ((owners == 0) | (claim > rivals))
        owners[won], rivals[won] = index + 1, claim[won]
    return instances


def draw_overlay(image: np.ndarray, instances: np.ndarray) -> np.ndarray:
    """Return an RGB uint8 image in which each instance, or a mask, is tinted and outlined.

    Examples
    --------
    >>> draw_overlay(np.zeros((8, 8), np.uint8), np.eye(8, dtype=bool)).shape
    (8, 8, 3)
    """
    pixels = to_uint8(image, fit_window([image]))
    picture = pixels[..., [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]]
    inside = instances > 0
    ids = instances[inside].astype(int)
    hues = np.arange(ids.max(initial=1)) * _GOLDEN % 1
    colours = np.array([hsv_to_rgb(hue, 0.9, 255) for hue in hues], np.uint8)[ids - 1]
    # Borders are marked on one side only; turning the map gives the other.
    outline = region_borders(instances) | region_borders(instances[::-1, ::-1])[::-1, ::-1]
    picture[inside] = np.where(outline[inside, None], colours, picture[inside] // 2 + colours // 2)
    return picture


def _claim(patch: "Patch", window: Box) -> np.ndarray:
    x0, y0, x1, y1 = window
    rows, columns = np.ogrid[patch.place]
    y, x = (2 * rows + 1 - y0 - y1) / (y1 - y0), (2 * columns + 1 - x0 - x1) / (x1 - x0)
    return patch.values - _OFF_CENTRE * ((y**2).astype(np.float32) + (x**2).astype(np.float32))
