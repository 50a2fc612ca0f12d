"""A picture of masks on their image."""

from colorsys import hsv_to_rgb

import numpy as np

from learnseg.features.intensity import fit_window, to_uint8
from learnseg.labels import region_borders

# Steps of this size around the circle of hues keep any few successive colours apart.
_GOLDEN = 0.618034


def draw_overlay(image: np.ndarray, instances: np.ndarray) -> np.ndarray:
    """Return an RGB uint8 image in which each instance, or a mask, is tinted and outlined.

    Parameters
    ----------
    image : (H, W) or (H, W, C) array
    instances : (H, W) int or bool array
        0 for the background, as `segment_instances` and `segment` give it.

    Returns
    -------
    (H, W, 3) uint8 array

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
