"""The classes that the pixel model learns, made from numbered objects."""

import cv2
import numpy as np

BACKGROUND, CORE, RIM, CONTACT = range(4)
N_ZONES = 4

_NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_NEARBY = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))


def object_zones(ids: np.ndarray) -> np.ndarray:
    """Return each pixel's zone, and −1 where `ids` is negative.

    An object's core is what lies deeper than half its greatest depth, so that small objects have
    cores and large ones have wide rims. A contact is within two pixels of another object.
    """
    depth = cv2.distanceTransform((~_near_two(ids, 0, _NEIGHBOURS)).view("u1"), cv2.DIST_L2, 5) + 1
    inside = ids > 0
    greatest = np.zeros(max(ids.max(), 0) + 1, np.float32)
    np.maximum.at(greatest, ids[inside], depth[inside])
    zones = np.minimum(ids, BACKGROUND).astype(np.int8)
    zones[inside] = np.where(depth[inside] > greatest[ids[inside]] / 2, CORE, RIM)
    zones[inside & _near_two(ids, 1, _NEARBY)] = CONTACT
    return zones


def cell_zones(ids: np.ndarray) -> np.ndarray:
    """`object_zones` for cells whose drawn membranes are 0: those are contacts, the rest cores."""
    between = (ids == 0) | _near_two(ids, 1, _NEARBY)
    return np.select([ids < 0, between], [np.int8(-1), np.int8(CONTACT)], np.int8(CORE))


def _near_two(ids: np.ndarray, least: int, window: np.ndarray) -> np.ndarray:
    """Where the window holds two different ids of at least `least`."""
    values = ids.astype(np.float32)
    greatest = cv2.dilate(values, window)
    values[ids < least] = np.inf
    return greatest > cv2.erode(values, window)
