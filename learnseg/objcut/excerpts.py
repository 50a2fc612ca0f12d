"""A part of an image at a working size, and the ways there and back."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from learnseg.features.resampling import resized, zoomed
from learnseg.features.spreading import snap_to_colours
from learnseg.objcut.shapes import Shape
from learnseg.segmenters.base import Patch
from learnseg.segmenters.boxes import Box, pixel_spans

_LONGEST_SIDE = 1200
# Within this factor of the wanted size, an image is better left as it is.
_TOLERANCE = 1.25


@dataclass(frozen=True, eq=False)
class Excerpt:
    """`pixels` show the rectangle of `image` at `place`."""

    image: np.ndarray
    place: tuple[slice, slice]
    pixels: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, box: Box, side: float, most_zoom: float) -> "Excerpt":
        """Show what lies under `box` with about the area of a square of this `side`."""
        place = pixel_spans(box, image.shape)
        part = image[place]
        zoom = side / np.sqrt(part.shape[0] * part.shape[1])
        zoom = min(zoom, most_zoom, _LONGEST_SIDE / max(part.shape[:2]))
        zoom = 1 if 1 / _TOLERANCE < zoom < _TOLERANCE else zoom
        return cls(image, place, np.ascontiguousarray(zoomed(part, zoom)))

    @property
    def corner(self) -> np.ndarray:
        return np.array([self.place[1].start, self.place[0].start])

    @property
    def pitch(self) -> np.ndarray:
        """The image's pixels to one of the excerpt's, across and down."""
        return np.divide(self.image[self.place].shape[1::-1], self.pixels.shape[1::-1])

    def box_here(self, box: Box) -> Box:
        return tuple(((np.reshape(box, (2, 2)) - self.corner) / self.pitch).ravel().tolist())

    def box_in_image(self, box: Box) -> Box:
        return tuple((np.reshape(box, (2, 2)) * self.pitch + self.corner).ravel().tolist())

    def shape_in_image(self, shape: Shape) -> Shape:
        def moved(points: np.ndarray) -> np.ndarray:
            return (points + 0.5) * self.pitch + self.corner - 0.5

        places, scales, turns = np.split(shape.poses, [2, 3], axis=1)
        poses = np.hstack([moved(places), scales * self.pitch.mean(), turns])
        outlines = tuple(map(moved, shape.outlines))
        return replace(shape, size=self.image.shape[:2], outlines=outlines, poses=poses)

    def nearest_labels(self, labels: np.ndarray) -> np.ndarray:
        """Bring labels to the image's size, with each -1 replaced by the nearest other label."""
        nearest = ndimage.distance_transform_edt(labels < 0, None, False, True)
        size = self.image[self.place].shape[1::-1]
        return cv2.resize(labels[tuple(nearest)], size, interpolation=cv2.INTER_NEAREST_EXACT)

    def patch(self, probabilities: np.ndarray) -> Patch:
        """Bring a map to the image's size. If that is larger, its steps move to the image's."""
        part = self.image[self.place]
        values = resized(probabilities.astype(np.float32), part.shape[1::-1])
        if self.pitch.min() > _TOLERANCE:
            values = snap_to_colours(values, part, float(self.pitch.mean())).clip(0, 1)
        return Patch(self.place[0].start, self.place[1].start, values)
