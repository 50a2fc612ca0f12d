"""Rarity: two colours that meet all over an image are a texture, and two that seldom do, an edge.

After the pointwise mutual information of Isola et al., "Crisp boundary detection", 2014.
"""

import cv2
import numpy as np

from learnseg.features.picture import Picture
from learnseg.features.sites import Sites

N_COLOUR_CUES = 4
_BINS = (6, 4, 4)


def colour_cues(picture: Picture, strengths: np.ndarray, sites: Sites) -> list[np.ndarray]:
    """Return, scaled for a byte, how usual each site's two colours are, alone and together."""
    colours = palette(picture, _BINS)
    one, other = (sites.beside(step, colours.shape).read(colours).astype(int) for step in (3, -3))
    pair = np.minimum(one, other) * 256 + np.maximum(one, other)
    together, alone = np.bincount(pair)[pair], np.bincount(np.append(one, other))
    log_together, log_one, log_other = (
        np.log(count / np.float32(len(pair)), dtype=np.float32)
        for count in (together, alone[one], alone[other])
    )
    return [
        220 + 20 * log_together,
        220 + 20 * np.minimum(log_one, log_other),
        128 + 20 * (log_together - log_one - log_other),
        255 * np.sqrt(np.bincount(pair, strengths)[pair] / together),
    ]


def palette(picture: Picture, n_bins: tuple[int, ...]) -> np.ndarray:
    """Number each pixel's colour, with bins over two deviations about this image's own mean."""
    colours = np.zeros(picture.luma.shape, np.uint16)
    for plane, count in zip([picture.luma, *picture.colours], n_bins, strict=False):
        mean, deviation = (value.item() for value in cv2.meanStdDev(plane))
        position = (np.arange(256) - mean) / (deviation + 3) / 4 + 0.5
        bins = (position * count).clip(0, count - 1).astype(np.uint8)
        colours = colours * np.uint16(count) + cv2.LUT(cv2.blur(plane, (3, 3)), bins)
    return colours
