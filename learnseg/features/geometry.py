"""Boxes, regions of interest, and resizing arrays with any number of channels.

A box is `(x0, y0, x1, y1)` in pixels, half-open. A shape is (height, width); a size is
(width, height), as OpenCV takes it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from learnseg.features.filters import snap_to_colours

Box = tuple[float, float, float, float]

# Bilinear sampling aliases little up to this many pixels a step.
_LONGEST_STEP = 1.25


@dataclass(frozen=True)
class Roi:
    """A region of interest: a box of an image, resampled to a grid of cells.

    Parameters
    ----------
    box : (x0, y0, x1, y1)
        It may be fractional and stick out of the image. For `sample`, x1 < x0 mirrors the grid.
    shape : (height, width)
        Of the grid.
    aligned : bool, default False
        The box holds whole pixels inside the image, so `crop` and `paste` only have to resize.

    Examples
    --------
    >>> roi = Roi((10, 0, 30, 20), (10, 10))
    >>> roi.crop(np.zeros((40, 40, 3), np.uint8)).shape
    (10, 10, 3)
    >>> roi.map_box((0, 0, 5, 5))
    (10.0, 0.0, 20.0, 10.0)
    """

    box: Box
    shape: tuple[int, int]
    aligned: bool = False

    @classmethod
    def of_pixels(cls, box: Box, image_shape: tuple[int, ...], zoom: float = 1) -> "Roi":
        """Return the aligned region of the image's pixels under `box`, enlarged `zoom` times."""
        rows, columns = pixel_spans(box, image_shape)
        height, width = (max(1, round((one.stop - one.start) * zoom)) for one in (rows, columns))
        return cls((columns.start, rows.start, columns.stop, rows.stop), (height, width), True)

    @property
    def corner(self) -> np.ndarray:
        """The image's (x, y) at the grid's top left corner."""
        return np.array(self.box[:2])

    @property
    def pitch(self) -> np.ndarray:
        """The image's pixels to one cell, across and down."""
        return np.subtract(self.box[2:], self.box[:2]) / self.shape[::-1]

    def crop(self, array: np.ndarray) -> np.ndarray:
        """Resample a uint8 image, whose border repeats, or a mask or map, which is 0 outside.

        A bool mask gives each cell's float32 share.
        """
        is_image = array.dtype == np.uint8
        x0, y0, x1, y1 = self.box
        margin = 0 if self.aligned else 2  # For the interpolation.
        wider = x0 - margin, y0 - margin, x1 + margin, y1 + margin
        rows, columns = pixel_spans(wider, array.shape)
        part = array[rows, columns] if is_image else array[rows, columns].astype(np.float32)
        if self.aligned:
            return resized(part, self.shape[::-1])
        reduced = np.ceil(part.shape[1::-1] / np.maximum(self.pitch / _LONGEST_STEP, 1))
        border = cv2.BORDER_REPLICATE if is_image else cv2.BORDER_CONSTANT
        return self.sample(part, border, reduced.astype(int).tolist(), (columns.start, rows.start))

    def sample(
        self,
        array: np.ndarray,
        border: int = cv2.BORDER_CONSTANT,
        reduced: Sequence[int] | None = None,
        offset: tuple[int, int] = (0, 0),
    ) -> np.ndarray:
        """Interpolate an array at the cells' centres: `crop`, with the caller's own anti-aliasing.

        The array is first averaged down to the size `reduced`, if that is given. Its first pixel
        is at the image's (x, y) `offset`, and OpenCV's `border` rule extends it.
        """
        size = array.shape[1::-1]
        zoom = np.divide(reduced or size, size)
        origin = (self.corner - offset + self.pitch / 2) * zoom - 0.5

        def resample(some: np.ndarray) -> np.ndarray:
            if reduced:
                some = cv2.resize(some, reduced, interpolation=cv2.INTER_AREA)
            return _warp(some, origin, self.pitch * zoom, self.shape[::-1], border)

        return in_fours(resample, array)

    def paste(self, cells: np.ndarray, image_shape: tuple[int, ...]) -> tuple[int, int, np.ndarray]:
        """Return the top, the left and the float32 values of the pixels that a map covers.

        The map spans the box, at any resolution.
        """
        rows, columns = pixel_spans(self.box, image_shape)
        size = columns.stop - columns.start, rows.stop - rows.start
        values = cells.astype(np.float32)
        if self.aligned:
            return rows.start, columns.start, resized(values, size)
        step = cells.shape[::-1] / np.subtract(self.box[2:], self.box[:2])
        origin = ((columns.start, rows.start) - self.corner + 0.5) * step - 0.5
        return rows.start, columns.start, _warp(values, origin, step, size, cv2.BORDER_REPLICATE)

    def inside(self, image_shape: tuple[int, ...]) -> np.ndarray:
        """Return which cells lie in the image."""
        (x0, y0, x1, y1), (height, width) = self.box, self.shape
        y = y0 + (np.arange(height) + 0.5) * (y1 - y0) / height
        x = x0 + (np.arange(width) + 0.5) * (x1 - x0) / width
        return np.outer((y >= 0) & (y <= image_shape[0]), (x >= 0) & (x <= image_shape[1]))

    def map_box(self, box: Box) -> Box:
        """Return where a box of the grid lies in the image."""
        return as_box(np.reshape(box, (2, 2)) * self.pitch + self.corner)

    def unmap_box(self, box: Box) -> Box:
        """Return where a box of the image lies in the grid."""
        return as_box((np.reshape(box, (2, 2)) - self.corner) / self.pitch)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Return where (..., 2) points of the grid, as (x, y), lie in the image."""
        return (points + 0.5) * self.pitch + self.corner - 0.5


def as_box(corners: np.ndarray) -> Box:
    """Return four numbers, or two (x, y) corners, as a box."""
    x0, y0, x1, y1 = np.ravel(corners).tolist()
    return x0, y0, x1, y1


def mask_box(mask: np.ndarray) -> tuple[int, int, int, int]:
    """Return the smallest box around a mask's pixels, or four zeros if it has none."""
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask, bool).view(np.uint8))
    return x, y, x + width, y + height


def pixel_spans(box: Box, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the rows and columns under a box; the nearest pixel's if it is outside."""
    last = np.array(shape[1::-1]) - 1
    left, top = np.floor(box[:2]).clip(0, last).astype(int).tolist()
    right, bottom = (np.ceil(box[2:]) - 1).clip(0, last).astype(int).tolist()
    return slice(top, bottom + 1), slice(left, right + 1)


def resized(array: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Return an `(H, W)` or `(H, W, C)` array at `size`, which is (width, height)."""
    shrinking = size[0] * size[1] < array.shape[0] * array.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return in_fours(partial(cv2.resize, dsize=size, interpolation=method), array)


def zoomed(array: np.ndarray, zoom: float) -> np.ndarray:
    """Return an array with its height and width multiplied by `zoom`."""
    if zoom == 1:
        return array
    return resized(array, [max(1, round(side * zoom)) for side in array.shape[1::-1]])


def budget_zoom(shape: tuple[int, ...], n_pixels: int, largest: float = 1.0) -> float:
    """Return the zoom that gives an image of `shape` about `n_pixels`, or `largest` if less."""
    return min(float(np.sqrt(n_pixels / (shape[0] * shape[1]))), largest)


def budget_shape(shape: tuple[int, ...], n_pixels: int) -> tuple[int, int]:
    """Return the shape of the same proportions with at most about `n_pixels`."""
    zoom = budget_zoom(shape, n_pixels)
    height, width = (max(min(side, 2), int(side * zoom)) for side in shape[:2])
    return height, width


def enlarge_and_snap(probabilities: np.ndarray, pixels: np.ndarray, reach: float) -> np.ndarray:
    """Bring a map to the size of an (H, W, C) uint8 image, and move its steps onto the image's.

    They move by about `reach` pixels, which should be the size of one of the map's cells.
    """
    enlarged = resized(probabilities.astype(np.float32, copy=False), pixels.shape[1::-1])
    return snap_to_colours(enlarged, pixels, reach).clip(0, 1)


def in_fours(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """Apply an OpenCV function, which takes four channels at most and drops a lone one."""
    if array.ndim == 2:
        return function(array)
    return np.dstack([function(array[..., c : c + 4]) for c in range(0, array.shape[2], 4)])


def _warp(
    array: np.ndarray, origin: np.ndarray, step: np.ndarray, size: Sequence[int], border: int
) -> np.ndarray:
    """Interpolate an array at `origin + step * (x, y)` for each (x, y) of a grid of `size`."""
    matrix = np.column_stack([np.diag(step), origin])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(array, matrix, size, None, flags, border)
