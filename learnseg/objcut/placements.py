"""The model's own frame, and where it lies in an image.

In that frame a figure's centroid is at 0 and its area is `UNIT` squared. Points are complex numbers
x + iy, so that a pose is a position and one factor for scale and rotation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from learnseg.objcut.points import points_of, to_xy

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
