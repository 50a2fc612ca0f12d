"""Model coordinates, and the similarity transforms between them and an image.

In model coordinates a figure's centroid is at 0 and its area is `UNIT` squared. Points are complex
numbers x + iy, so a similarity transform is ``factor * point + shift``: the factor's modulus is the
scale, and its argument the rotation. A crop is an image resampled on the grid of model coordinates,
with the origin at its central pixel.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from learnseg._jit import kernel
from learnseg.features.geometry import Box, Roi, as_box

UNIT = 48
MAX_HALF_SIZE = 8 * UNIT
_LONGEST_SIDE = 1200
ZOOM_TOLERANCE = 1.25  # An image within this factor of its working size is not resampled.

# A crop has 2 * half_size + 1 columns and rows.
HalfSize = tuple[int, int]


@dataclass(frozen=True)
class Placement:
    """Where model coordinates lie in an image.

    `centre` is the figure's centroid, and `scale` the number of image pixels in one model pixel.
    """

    centre: complex
    scale: float
    mirrored: bool = False

    @classmethod
    def of(cls, mask: np.ndarray) -> "Placement":
        """Return the placement of the figure that a mask shows."""
        points = points_of(mask)
        return cls(complex(points.mean()), len(points) ** 0.5 / UNIT)

    def to_image(self, points: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * (-np.conj(points) if self.mirrored else points)

    def to_model(self, points: np.ndarray) -> np.ndarray:
        points = (points - self.centre) / self.scale
        return -np.conj(points) if self.mirrored else points

    def crop(
        self, plane: np.ndarray, half_size: HalfSize, border: int = cv2.BORDER_CONSTANT
    ) -> np.ndarray:
        """Resample `plane` in model coordinates, `half_size` pixels each way from the origin."""
        sides = 2 * np.array(half_size) + 1
        extent = self.scale * sides * (-1 if self.mirrored else 1, 1)
        corners = to_xy(np.array(self.centre)) + 0.5 + np.outer((-0.5, 0.5), extent)
        reduced = np.ceil(np.divide(plane.shape[1::-1], self.scale)).astype(int).tolist()
        roi = Roi(as_box(corners), (int(sides[1]), int(sides[0])))
        return roi.sample(plane, border, reduced if self.scale > 1.3 else None)

    def crop_mask(self, mask: np.ndarray, half_size: HalfSize) -> np.ndarray:
        return self.crop(mask.astype(np.float32), half_size) >= 0.5


def crop_half_size(masks: Sequence[np.ndarray], margin: float = 0.2) -> HalfSize:
    """Return the half size of a crop that holds nearly all figures, plus `margin * UNIT`."""
    extents = [abs(to_xy(Placement.of(m).to_model(points_of(m)))).max(axis=0) for m in masks]
    across, down = np.minimum(np.quantile(extents, 0.97, axis=0) + margin * UNIT, MAX_HALF_SIZE)
    return int(across), int(down)


def origin_of(crop: np.ndarray) -> complex:
    """Return the position of the origin of model coordinates in a crop."""
    return complex(crop.shape[1] // 2, crop.shape[0] // 2)


def fill_outline(canvas: np.ndarray, outline: np.ndarray) -> None:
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
        position, factor, exemplar = positions[pose] + origin, factors[pose], exemplars[pose]
        total = 0.0
        for index in range(points.shape[1]):
            point = position + factor * points[exemplar, index]
            row = min(max(int(point.imag), 0), height - 1)
            column = min(max(int(point.real), 0), width - 1)
            total += plane[row, column]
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
    """As `mean_under`, but each point reads the orientation channel of its rotated normal.

    Angles are in radians, and the number of channels is a power of two.
    """
    height, width, count = planes.shape
    origin = complex(width // 2 + 0.5, height // 2 + 0.5)
    means = np.empty(len(positions))
    for pose in range(len(positions)):
        position, factor, exemplar = positions[pose] + origin, factors[pose], exemplars[pose]
        total = 0.0
        for index in range(points.shape[1]):
            point = position + factor * points[exemplar, index]
            # Adding 8 * count keeps the value positive, so that `int` rounds down.
            normal = normals[exemplar, index] + angles[pose]
            channel = int(normal * (count / np.pi) + 8 * count + 0.5)
            row = min(max(int(point.imag), 0), height - 1)
            column = min(max(int(point.real), 0), width - 1)
            total += planes[row, column, channel & (count - 1)]
        means[pose] = total / points.shape[1]
    return means


def points_of(mask: np.ndarray) -> np.ndarray:
    """Return the pixels of a mask as x + iy."""
    rows, columns = np.nonzero(mask)
    return columns + 1j * rows


def to_xy(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


def from_xy(pairs: np.ndarray) -> np.ndarray:
    return pairs[..., 0].astype(float) + 1j * pairs[..., 1].astype(float)


def to_row_col(points: np.ndarray) -> np.ndarray:
    return np.stack([points.imag, points.real], axis=-1)


def from_row_col(pairs: np.ndarray) -> np.ndarray:
    """Turn (row, column) points into x + iy."""
    return pairs[..., 1] + 1j * pairs[..., 0]


def values_at(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the image's values at the pixels nearest to the points."""
    rows = (points.imag + 0.5).astype(np.intp).clip(0, image.shape[0] - 1)
    columns = (points.real + 0.5).astype(np.intp).clip(0, image.shape[1] - 1)
    return image[rows, columns]


def warp_similarity(
    image: np.ndarray, factor: complex, shift: complex, shape: tuple[int, ...], fill: float = 0
) -> np.ndarray:
    """Warp an image so that each point z moves to ``factor * z + shift``."""
    columns = np.array([factor, 1j * factor, shift])
    matrix, size = np.array([columns.real, columns.imag]), (int(shape[1]), int(shape[0]))
    return cv2.warpAffine(image, matrix, size, borderValue=(fill,) * 4)


def rigid_motion(
    starts: np.ndarray, ends: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the least-squares rotation factor and shift from `starts` to `ends` (last axis)."""
    weights = (weights + 1e-6) / (weights + 1e-6).sum(axis=-1, keepdims=True)
    start, end = (weights * starts).sum(axis=-1), (weights * ends).sum(axis=-1)
    covariance = (weights * ends * starts.conj()).sum(axis=-1) - end * start.conj()
    factor = np.exp(1j * np.angle(covariance + 1e-2))
    return factor, end - factor * start


def nearest_known(unknown: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the index that replaces each `unknown` pixel of an image by the nearest other one."""
    return tuple(
        ndimage.distance_transform_edt(unknown, return_distances=False, return_indices=True)
    )


def dilated(mask: np.ndarray, side: int = 3) -> np.ndarray:
    """Dilate a mask with a square."""
    return cv2.dilate(mask.astype(np.uint8), np.ones((side, side), np.uint8)).view(bool)


def largest_piece(mask: np.ndarray) -> np.ndarray:
    """Return the largest connected component of a mask. Diagonal neighbours are connected."""
    pieces, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    return pieces == np.bincount(pieces[mask]).argmax() if count else mask


def working_roi(box: Box, shape: tuple[int, ...], side: float, largest_zoom: float = 1) -> Roi:
    """Return the pixels under a box, zoomed to about the area of a square of this `side`."""
    height, width = Roi.of_pixels(box, shape).shape
    zoom = min(side / np.sqrt(height * width), largest_zoom, _LONGEST_SIDE / max(height, width))
    return Roi.of_pixels(box, shape, 1 if 1 / ZOOM_TOLERANCE < zoom < ZOOM_TOLERANCE else zoom)


def distance_inside(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's approximate distance to the nearest one outside a bool mask."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3)


def meeting_point(part: np.ndarray, parent: np.ndarray) -> complex:
    """Return the middle of where a part meets its parent, or else comes nearest to it."""
    if not parent.any():
        parent = part
    gaps = distance_inside(~parent)[part]
    return points_of(part)[gaps <= gaps.min()].mean()
