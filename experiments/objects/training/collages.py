"""New scenes from old objects, since a thousand photographs are soon learned by heart.

An object is a pair from `crops.reduced`: its photograph, and the labels of its mask and its extent.
"""

import cv2
import numpy as np

from learnseg.features.filters import blur
from learnseg.features.geometry import Roi, mask_box

# The share of the objects that get each change.
NEW_GROUND, NEW_HUES, NEIGHBOUR = 0.3, 0.25, 0.35
# Of the neighbours, those that stand in front, and those that count as part of the object.
IN_FRONT, JOINED = 0.25, 0.15


def collage(image, labels, others, rng, joined=JOINED):
    """Maybe give an object other hues, the ground of one of the `others`, and one as neighbour."""
    share, figure, ground = soft(labels[..., 0]), image, image
    if rng.random() < NEW_HUES:
        figure = cv2.transform(image, cv2.Rodrigues(np.full(3, rng.normal(0, 0.8)))[0])
    if rng.random() < NEW_GROUND:
        ground = camouflage(others[rng.integers(len(others))], figure, share, rng)
    mask, picture = labels[..., 0], cv2.blendLinear(figure, ground, share, 1 - share)
    if rng.random() < NEIGHBOUR:
        colours, own = placed(others[rng.integers(len(others))], mask, rng)
        role, hidden = rng.random(), cv2.min(own, mask).mean() / mask.mean()
        cover = soft(own)
        if role < joined:
            mask = cv2.max(mask, own)
        elif role < joined + IN_FRONT and hidden < 0.25:
            mask = cv2.subtract(mask, own)
        else:
            cover *= 1 - share
        picture = cv2.blendLinear(colours, picture, cover, 1 - cover)
    return picture, np.dstack([mask, labels[..., 1]])


def soft(mask):
    return blur(mask / np.float32(255), 0.7).clip(0, 1)


def camouflage(other, figure, share, rng):
    """A part of another photograph, with colours drawn toward the figure's so that it is hard."""
    pixels, labels = other
    room, size = np.array(pixels.shape[1::-1]), np.array(share.shape[::-1])
    sizes = size * (room / size).min() * rng.uniform(0.6, 1, (6, 1))
    corners = rng.random((6, 2)) * (room - sizes)
    boxes = np.hstack([corners, corners + sizes])
    emptiest = min(boxes, key=lambda box: Roi(tuple(box), (8, 8)).crop(labels)[..., 0].mean())
    part = Roi(tuple(emptiest), share.shape).crop(pixels)
    gap = np.subtract(cv2.mean(figure, (share > 0.5).view(np.uint8)), cv2.mean(part))
    return cv2.add(part, tuple(rng.random() * gap))


def placed(other, mask, rng):
    """The colours and the mask of another object, of a like size, beside the one of `mask`."""
    pixels, labels = other
    here, there = (np.reshape(mask_box(one > 127), (2, 2)) for one in (mask, labels[..., 0]))
    size, own = np.ptp(here, axis=0), np.ptp(there, axis=0)
    zoom = rng.uniform(0.6, 1.15) * np.sqrt(size.prod() / own.prod())
    angle = rng.choice([0, np.pi]) + rng.normal(0, 0.5)
    shift = rng.uniform(0.5, 1) * (size + zoom * own) / 2 * (np.cos(angle), np.sin(angle) / 2)
    matrix = np.column_stack([zoom * np.eye(2), here.mean(0) + shift - zoom * there.mean(0)])
    colours = cv2.warpAffine(pixels, matrix, mask.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    return colours, cv2.warpAffine(labels[..., 0], matrix, mask.shape[::-1])
