"""Pictures without the object, made from pictures with it."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

from learnseg.features.resampling import resized
from learnseg.segmenters.objects import TrainingObject

_TILE = (220, 170)
_SHAPE_SIZE = (24, 24)
# A class is taken to look the same when turned if its masks keep this share of their likeness.
_SAME_TURNED = 0.88


class Clutter:
    """Training images on their sides and upside down.

    If the object looks much the same that way, as a ball does, it is painted out.
    """

    def __init__(self, objects: Sequence[TrainingObject]) -> None:
        self._objects, self._paint_out = objects, _survives_turning(objects)

    def image(self, rng: np.random.Generator) -> np.ndarray:
        one = self._objects[int(rng.integers(len(self._objects)))]
        pixels = _painted_out(one.pixels, one.mask) if self._paint_out else one.pixels
        return turned_over(pixels, rng)

    def scene(self, rng: np.random.Generator) -> np.ndarray:
        """Return a mosaic of four images, which is about as busy as a street."""
        rows = [np.hstack([resized(self.image(rng), _TILE) for _ in range(2)]) for _ in range(2)]
        return np.vstack(rows)


def turned_over(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An image on its side or upside down is clutter, with no upright figure."""
    return np.ascontiguousarray(np.rot90(pixels, int(rng.integers(1, 4))))


def _survives_turning(objects: Sequence[TrainingObject]) -> bool:
    def boxed(one: TrainingObject) -> np.ndarray:
        x0, y0, x1, y1 = map(int, one.window)
        return resized(one.mask[y0:y1, x0:x1].astype(np.float32), _SHAPE_SIZE)

    masks = np.array([boxed(one) for one in objects])
    mean = masks.mean(axis=0)

    def likeness(some: np.ndarray) -> float:
        sides = mean, mean[:, ::-1]
        return max(np.minimum(some, side).sum() / np.maximum(some, side).sum() for side in sides)

    turned = max(likeness(np.rot90(masks, turns, (1, 2))) for turns in (1, 2, 3))
    return bool(turned > _SAME_TURNED * likeness(masks))


def _painted_out(pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fill the mask with the background, reflected in its outline."""
    hole = cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    hole = mask if hole.all() else hole
    nearest = ndimage.distance_transform_edt(hole, None, False, True)
    beyond = (2 * nearest - np.indices(mask.shape)).clip(0, np.reshape(mask.shape, (2, 1, 1)) - 1)
    return pixels[tuple(np.where(hole[tuple(beyond)], nearest, beyond))]
