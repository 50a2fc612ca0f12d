"""The photograph that comes with learnseg, for trying a model with no download."""

from pathlib import Path

import numpy as np

from learnseg.io import read_image


def pasture() -> np.ndarray:
    """Return a photograph of three cows, one near and two far.

    It is Cow-IMG_2050.JPG of Wikimedia Commons, by Dohduhdah, who put it in the public domain.
    This is a smaller copy of the one in GCompris, whose README for `explore_farm_animals` gives
    that credit. No shipped model learned from it.

    Returns
    -------
    (480, 640, 3) uint8 array

    Examples
    --------
    >>> pasture().shape
    (480, 640, 3)
    """
    return read_image(Path(__file__).with_name("pasture.jpg"))
