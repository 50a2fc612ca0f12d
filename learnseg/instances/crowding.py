"""Training images in which more objects touch, as few do in a few labelled images.

After Ghiasi et al., "Simple copy-paste is a strong data augmentation method for instance
segmentation", CVPR 2021. Here each copy is set down against another object of the same image.
"""

import numpy as np
from scipy import ndimage

from learnseg.features.filters import blur

# A copy takes this many pixels of its surroundings along, and fades out in them.
_MARGIN = 3
_MOST_COPIES = 300
# A copy may lie behind others with up to this share of its area.
_MOST_HIDDEN = 0.12


def crowd(
    pixels: np.ndarray, ids: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return an `(H, W, C)` image and its ids, with a copy of some object beside each object."""
    picture, crowded = pixels.astype(np.float32), ids.copy()
    boxes = {k: box for k, box in enumerate(ndimage.find_objects(ids.clip(0)), 1) if box}
    free = [one for k, box in boxes.items() if (one := _cut_out(pixels, ids, k, box))]
    hosts = rng.permutation(list(boxes))[:_MOST_COPIES] if free else ()
    for number, host in enumerate(hosts, int(ids.max()) + 1):
        turns = int(rng.integers(4))
        patch, mask, opacity = (np.rot90(part, turns) for part in free[rng.integers(len(free))])
        if place := _place_beside(boxes[host], mask, crowded, rng):
            empty = crowded[place] == 0
            opacity = opacity * blur(empty.astype(np.float32), 0.8)
            picture[place] += opacity[..., None] * (patch - picture[place])
            crowded[place][mask & empty] = number
    return (picture if pixels.dtype.kind == "f" else picture.round()).astype(pixels.dtype), crowded


def _cut_out(
    pixels: np.ndarray, ids: np.ndarray, number: int, box: tuple[slice, ...]
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """An object's patch, mask and opacity, or None unless it is whole and stands free."""
    place = tuple(slice(span.start - _MARGIN, span.stop + _MARGIN) for span in box)
    if not _is_inside(place, ids.shape):
        return None
    mask = ids[place] == number
    others = (ids[place] != 0) & ~mask
    if others[ndimage.binary_dilation(mask, iterations=2)].any():
        return None
    return pixels[place], mask, blur(ndimage.binary_dilation(mask).astype(np.float32), 1.0)


def _place_beside(
    host: tuple[slice, ...], mask: np.ndarray, ids: np.ndarray, rng: np.random.Generator
) -> tuple[slice, ...] | None:
    """Slide a mask out from the host's middle, in some direction, until it has room."""
    start = np.array([span.start + span.stop for span in host]) / 2 - np.array(mask.shape) / 2
    angle, hidden = rng.uniform(0, 2 * np.pi), rng.uniform(0, _MOST_HIDDEN)
    for distance in range(2, 4 * max(mask.shape)):
        corner = (start + distance * np.array([np.sin(angle), np.cos(angle)])).astype(int)
        place = tuple(slice(at, at + side) for at, side in zip(corner, mask.shape, strict=True))
        if not _is_inside(place, ids.shape):
            break
        if np.mean(ids[place][mask] != 0) <= hidden:
            return place
    return None


def _is_inside(place: tuple[slice, ...], shape: tuple[int, ...]) -> bool:
    return all(span.start >= 0 and span.stop <= n for span, n in zip(place, shape, strict=True))
