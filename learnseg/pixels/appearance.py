"""What the objects look like in this one image, judged from a rough map of where they are."""

import cv2
import numpy as np

from learnseg.features.picture import Picture
from learnseg.pixels.colour_cues import palette

_BINS = (12, 10, 10)
# The widths over which the map is spread among like pixels.
_SPREADS = (8.0, 24.0)
_COARSE_BINS = (4, 3, 3)
_SHRINK = 4


def appearance_planes(picture: Picture, areas: np.ndarray) -> list[np.ndarray]:
    """Return the mean of `areas` over pixels of each pixel's colour: everywhere, then nearby."""
    colours = palette(picture, _BINS).ravel()
    # The extra pixel pulls rare colours toward the mean.
    shares = (np.bincount(colours, areas.ravel()) + areas.mean()) / (np.bincount(colours) + 1)
    planes = [shares[colours].reshape(areas.shape)]

    coarse, n_colours = palette(picture, _COARSE_BINS), int(np.prod(_COARSE_BINS))
    rows, columns = np.ogrid[: areas.shape[0], : areas.shape[1]]
    shape = -(-areas.shape[0] // _SHRINK), -(-areas.shape[1] // _SHRINK), n_colours
    cells = ((rows // _SHRINK * shape[1] + columns // _SHRINK) * n_colours + coarse).ravel()
    sums, counts = (
        np.bincount(cells, weights, np.prod(shape)).astype(np.float32).reshape(shape)
        for weights in (areas.ravel(), None)
    )
    for spread in _SPREADS:
        total, count = (cv2.GaussianBlur(one, (0, 0), spread / _SHRINK) for one in (sums, counts))
        planes.append((total.take(cells) / count.take(cells)).reshape(areas.shape))
    return [cv2.convertScaleAbs(plane, alpha=255) for plane in planes]
