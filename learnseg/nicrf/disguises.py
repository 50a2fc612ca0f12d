"""Crops of a few objects in other colours and on other backgrounds.

A model that sees the same ten objects again and again would learn their colours by heart.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import ndimage

from learnseg.features.filters import blur
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import CanonicalWindow

# About so many crops of each object stay as they are.
_PLAIN = 12
_SHARE_PASTED, _SHARE_OF_BACKGROUNDS_TONED, _SHARE_PERMUTED = 0.5, 0.5, 0.3
# A mask may leave out so many pixels of its object's rim.
_RIM = 3


class Disguiser:
    """Disguises some of the `n_each` crops of each object, and none if there are few."""

    def __init__(
        self, objects: Sequence[TrainingObject], grid: CanonicalWindow, n_each: int
    ) -> None:
        self.share, self.n_objects = 1 - _PLAIN / n_each, len(objects)

        @cache
        def background(index: int) -> np.ndarray:
            one = objects[index]
            roi = grid.roi(one.window)
            return emptied(roi.crop(one.pixels), roi.crop(one.mask) > 0)

        self.background = background

    def __call__(self, image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a uint8 crop, or a disguise of it. `mask` is the object's share of each pixel."""
        if self.share <= 0 or rng.random() > self.share:
            return image
        behind = image
        if rng.random() < _SHARE_PASTED:
            behind = self.background(int(rng.integers(self.n_objects)))[:, :: rng.choice([1, -1])]
        if rng.random() < _SHARE_OF_BACKGROUNDS_TONED:
            behind = _toned(behind, rng)
        opacity = blur(mask.clip(0, 1).astype(np.float32), 0.5)[..., None]
        return (opacity * _toned(image, rng) + (1 - opacity) * behind).astype(np.uint8)


def emptied(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Cover an object with its surroundings, mirrored in its outline."""
    hole = ndimage.binary_dilation(mask, iterations=_RIM)
    if hole.all():
        return image
    nearest = ndimage.distance_transform_edt(hole, return_distances=False, return_indices=True)
    last = np.subtract(hole.shape, 1)[:, None, None]
    mirrored = (2 * nearest - np.indices(hole.shape)).clip(0, last)
    return image[*np.where(hole[*mirrored], nearest, mirrored)]


def _toned(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Change the hues, the saturation, the gamma and the gain."""
    values, n_channels = image / np.float32(255), image.shape[2]
    if rng.random() < _SHARE_PERMUTED and n_channels == 3:
        values = values[..., rng.permutation(3)]
    grey = values.mean(axis=2, keepdims=True)
    values = (grey + rng.uniform(0, 1.3) * (values - grey)).clip(0, 1)
    gains = np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.06, n_channels))
    return 255 * (values ** np.exp(rng.normal(0, 0.5)) * gains).clip(0, 1)
