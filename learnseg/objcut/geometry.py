"""A part of an image at a working size, and the ways there and back.

Points as complex numbers x + iy, and the motions of points and pictures.

The model's own frame, and where it lies in an image.

In that frame a figure's centroid is at 0 and its area is `UNIT` squared. Points are complex numbers
x + iy, so that a pose is a position and one factor for scale and rotation.

Means of a crop's values under posed point sets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from learnseg._jit import kernel
from learnseg.features.filters import snap_to_colours
from learnseg.features.geometry import Box, pixel_spans, resized, zoomed
from learnseg.objcut.shapes import Shape
from learnseg.segmenters.base import Patch


def points_of(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(mask)
    return columns + 1j * rows


def to_xy(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


def from_xy(pairs: np.ndarray) -> np.ndarray:
    return pairs[..., 0].astype(float) + 1j * pairs[..., 1].astype(float)


def as_complex(pairs: np.ndarray) -> np.ndarray:
    """Turn (row, column) points into x + iy."""
    return pairs[..., 1] + 1j * pairs[..., 0]


def as_pairs(points: np.ndarray) -> np.ndarray:
    return np.stack([points.imag, points.real], axis=-1)


def at(picture: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Read the pixels nearest to some points."""
    rows = (points.imag + 0.5).astype(np.intp).clip(0, picture.shape[0] - 1)
    columns = (points.real + 0.5).astype(np.intp).clip(0, picture.shape[1] - 1)
    return picture[rows, columns]


def moved(
    picture: np.ndarray, turn: complex, shift: complex, shape: tuple[int, ...], fill: float = 0
) -> np.ndarray:
    """Draw a picture with each point z at `turn * z + shift`."""
    columns = np.array([turn, 1j * turn, shift])
    matrix, size = np.array([columns.real, columns.imag]), (int(shape[1]), int(shape[0]))
    return cv2.warpAffine(picture, matrix, size, borderValue=(fill,) * 4)


def rigid_motion(
    starts: np.ndarray, ends: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The turn and shift that best take `starts` to `ends`, along the last axis."""
    weights = (weights + 1e-6) / (weights + 1e-6).sum(axis=-1, keepdims=True)
    start, end = (weights * starts).sum(axis=-1), (weights * ends).sum(axis=-1)
    spin = (weights * ends * starts.conj()).sum(axis=-1) - end * start.conj()
    turn = np.exp(1j * np.angle(spin + 1e-2))
    return turn, end - turn * start


UNIT = 48
MAX_REACH = 8 * UNIT

Reach = tuple[int, int]


@dataclass(frozen=True)
class Placement:
    """A figure's centroid in an image, the image's pixels to one of the frame's, and its facing."""

    centre: complex
    scale: float
    mirrored: bool = False

    @classmethod
    def of(cls, mask: np.ndarray, mirrored: bool = False) -> "Placement":
        points = points_of(mask)
        return cls(complex(points.mean()), len(points) ** 0.5 / UNIT, mirrored)

    def to_image(self, points: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * (-np.conj(points) if self.mirrored else points)

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        moved = (points - self.centre) / self.scale
        return -np.conj(moved) if self.mirrored else moved

    def crop(
        self, plane: np.ndarray, reach: Reach, border: int = cv2.BORDER_CONSTANT
    ) -> np.ndarray:
        """Resample `plane` on the frame's pixels, to `reach` on each side of the origin."""
        shrink = np.ones(2)
        if self.scale > 1.3:
            size = np.array(plane.shape[1::-1])
            smaller = np.ceil(size / self.scale).astype(int)
            plane, shrink = cv2.resize(plane, smaller, interpolation=cv2.INTER_AREA), smaller / size
        steps = self.scale * np.array([-1 if self.mirrored else 1, 1]) * shrink
        corner = (to_xy(np.array(self.centre)) + 0.5) * shrink - 0.5 - steps * reach
        matrix = np.column_stack([np.diag(steps), corner])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            plane, matrix, (2 * reach[0] + 1, 2 * reach[1] + 1), None, flags, border
        )

    def crop_mask(self, mask: np.ndarray, reach: Reach) -> np.ndarray:
        return self.crop(mask.astype(np.float32), reach) >= 0.5


def origin_of(crop: np.ndarray) -> complex:
    """Where the frame's origin lies in one of its crops."""
    return complex(crop.shape[1] // 2, crop.shape[0] // 2)


def reach_of(masks: Sequence[np.ndarray], margin: float = 0.2) -> Reach:
    """How far from their centroids nearly all of these figures reach, plus `margin` units."""
    extents = [abs(to_xy(Placement.of(m).to_frame(points_of(m)))).max(axis=0) for m in masks]
    across, down = np.minimum(np.quantile(extents, 0.97, axis=0) + margin * UNIT, MAX_REACH)
    return int(across), int(down)


def paint(canvas: np.ndarray, outline: np.ndarray) -> None:
    """Set the pixels of a crop that lie inside an outline to 1."""
    corners = np.rint(16 * to_xy(outline + origin_of(canvas))).astype(np.int32)
    cv2.fillPoly(canvas, [corners], (1,), shift=4)


@kernel
def mean_under(
    plane: np.ndarray,
    points: np.ndarray,
    exemplars: np.ndarray,
    positions: np.ndarray,
    factors: np.ndarray,
) -> np.ndarray:
    """For each pose, average a float32 crop at ``position + factor * points[exemplar]``."""
    height, width = plane.shape
    origin = complex(width // 2 + 0.5, height // 2 + 0.5)
    means = np.empty(len(positions))
    for pose in range(len(positions)):
        total, position, factor, own = 0.0, positions[pose] + origin, factors[pose], exemplars[pose]
        for index in range(points.shape[1]):
            at = position + factor * points[own, index]
            total += plane[
                min(max(int(at.imag), 0), height - 1), min(max(int(at.real), 0), width - 1)
            ]
        means[pose] = total / points.shape[1]
    return means


@kernel
def mean_along(
    planes: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    exemplars: np.ndarray,
    positions: np.ndarray,
    factors: np.ndarray,
    angles: np.ndarray,
) -> np.ndarray:
    """As `mean_under`, but each point reads the channel of its turned normal, in radians."""
    height, width, count = planes.shape
    origin = complex(width // 2 + 0.5, height // 2 + 0.5)
    means = np.empty(len(positions))
    for pose in range(len(positions)):
        total, position, factor, own = 0.0, positions[pose] + origin, factors[pose], exemplars[pose]
        for index in range(points.shape[1]):
            at = position + factor * points[own, index]
            # The count is a power of two; whole turns are added to round negative angles rightly.
            channel = int((normals[own, index] + angles[pose]) * (count / np.pi) + 8 * count + 0.5)
            row, column = (
                min(max(int(at.imag), 0), height - 1),
                min(max(int(at.real), 0), width - 1),
            )
            total += planes[row, column, channel & (count - 1)]
        means[pose] = total / points.shape[1]
    return means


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
