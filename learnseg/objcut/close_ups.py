"""A moving object alone, centred and at a standard size. Points here are x + iy."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage

from learnseg.features.picture import brightness
from learnseg.objcut.points import as_complex, as_pairs, moved, points_of
from learnseg.objcut.shape_context import outline_points
from learnseg.occlusion.flow import dense_flow

SIDE = 70  # The object has the area of a square of this side.
_MARGIN = 10


@dataclass(frozen=True, eq=False)
class CloseUps:
    """The point z of close-up t shows the point `z / zoom + corners[t]` of frame t.

    Attributes
    ----------
    colours : (T, h, w, 3) uint8 array
    masks : (T, h, w) bool array
    zoom : float
    corners : (T,) complex array
    """

    colours: np.ndarray
    masks: np.ndarray
    zoom: float
    corners: np.ndarray

    @classmethod
    def of(cls, frames: np.ndarray, masks: np.ndarray) -> "CloseUps":
        """Follow the object, which must show in every frame."""
        zoom = SIDE / float(np.sqrt(np.median(masks.sum(axis=(1, 2)))))
        points = [points_of(mask) for mask in masks]
        centres = ndimage.gaussian_filter1d([own.mean() for own in points], 1, mode="nearest")
        spread = as_pairs(np.concatenate([p - c for p, c in zip(points, centres, strict=True)]))
        low, high = spread.min(axis=0) - _MARGIN / zoom, spread.max(axis=0) + _MARGIN / zoom
        height, width = np.ceil((high - low) * zoom).astype(int)
        corners = centres + as_complex(low)
        layers = np.array(
            [
                moved(
                    cv2.GaussianBlur(np.dstack([frame, mask * np.uint8(255)]), (0, 0), 0.4 / zoom),
                    zoom,
                    -zoom * corner,
                    (height, width),
                )
                for frame, mask, corner in zip(frames, masks, corners, strict=True)
            ]
        )
        return cls(np.ascontiguousarray(layers[..., :3]), layers[..., 3] > 127, zoom, corners)

    @cached_property
    def outlines(self) -> list[np.ndarray]:
        return [outline_points(mask, 110) for mask in self.masks]

    @cached_property
    def key(self) -> int:
        """The frame with the longest outline, where limbs are spread and hide the least."""
        smooth = ndimage.binary_opening(self.masks, np.ones((1, 3, 3)))
        rims = (smooth & ~ndimage.minimum_filter(smooth, (1, 3, 3))).sum(axis=(1, 2))
        times = np.arange(len(rims))
        # Near the ends of the clip, motion shows on one side only.
        room = np.minimum(times, times[::-1]).clip(0, 4)
        return int(np.argmax(ndimage.median_filter(rims, 3) * (1 + 0.02 * room)))

    @cached_property
    def flows(self) -> dict[tuple[int, int], np.ndarray]:
        """The flow from each close-up to its neighbours, as complex numbers."""
        # On a blank background, nothing drags at the flow of thin limbs.
        greys = np.array([brightness(picture) for picture in self.colours])
        greys[~self.masks] = (int(greys[self.masks].mean()) + 128) % 256
        pairs = [(t, t + 1) for t in range(len(greys) - 1)]
        return {
            (first, second): dense_flow(greys[first], greys[second]).view(np.complex64)[..., 0]
            for first, second in pairs + [pair[::-1] for pair in pairs]
        }
