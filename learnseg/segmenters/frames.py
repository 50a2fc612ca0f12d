"""The grid on which a class's windows are lined up, whatever their size in the image."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from learnseg._consistency import require
from learnseg.features.resampling import in_fours
from learnseg.pixels.storage import storable
from learnseg.segmenters.boxes import Box, median_aspect, pixel_spans, widened

_MARGINS = (0.25, 0.14)


@storable
@dataclass(frozen=True)
class Frame:
    """A window with a margin around it, stretched to `height` × `width` cells.

    The margins are shares of the window's width and height, on each side.
    """

    height: int
    width: int
    side_margin: float = _MARGINS[0]
    top_margin: float = _MARGINS[1]

    def __post_init__(self) -> None:
        sized = all(isinstance(side, int) and 1 <= side <= 1024 for side in self.shape)
        require(sized and 0 <= self.side_margin <= 1 and 0 <= self.top_margin <= 1, "bad frame")

    @classmethod
    def around(cls, windows: Sequence[Box], n_cells: int) -> "Frame":
        """Return a frame of about `n_cells`, which are square for the median window."""
        aspect = median_aspect(windows) * (1 + 2 * _MARGINS[0]) / (1 + 2 * _MARGINS[1])
        width = np.sqrt(n_cells * np.clip(aspect, 0.2, 5))
        return cls(4 * round(n_cells / width / 4), 4 * round(width / 4))

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    def extent(self, window: Box) -> Box:
        """The window with its margins."""
        return widened(window, self.side_margin, self.top_margin)

    def window_of_view(self, window: Box, view: Box) -> Box:
        """The window whose extent is `view`, which is in shares of this `window`'s extent."""
        low, high = np.reshape(self.extent(window), (2, 2))
        start, stop = np.reshape(view, (2, 2))
        corners = low + start * (high - low) + (np.reshape(window, (2, 2)) - low) * (stop - start)
        x0, y0, x1, y1 = corners.ravel().tolist()
        return x0, y0, x1, y1

    def crop(self, array: np.ndarray, window: Box) -> np.ndarray:
        """Resample a uint8 image, whose border repeats, or a mask or map, which is 0 outside.

        A bool mask gives each cell's float32 share.
        """
        x0, y0, x1, y1 = self.extent(window)
        # Two pixels more, for the interpolation.
        rows, columns = pixel_spans((x0 - 2, y0 - 2, x1 + 2, y1 + 2), array.shape)
        is_image, part = array.dtype == np.uint8, array[rows, columns]
        part = part if is_image else part.astype(np.float32)
        steps, size = np.array([x1 - x0, y1 - y0]) / self.shape[::-1], part.shape[1::-1]
        # Averaging first keeps fine texture from aliasing.
        reduced = np.ceil(size / np.maximum(steps / 1.25, 1)).astype(int)
        zoom = reduced / size
        origin = (np.array([x0 - columns.start, y0 - rows.start]) + steps / 2) * zoom - 0.5
        matrix = np.column_stack([np.diag(steps * zoom), origin])
        border = cv2.BORDER_REPLICATE if is_image else cv2.BORDER_CONSTANT

        def resample(some: np.ndarray) -> np.ndarray:
            small = cv2.resize(some, reduced.tolist(), interpolation=cv2.INTER_AREA)
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(small, matrix, self.shape[::-1], None, flags, border)

        return in_fours(resample, part)

    def inside(self, window: Box, shape: tuple[int, ...]) -> np.ndarray:
        """Return which cells lie in an image of `shape`."""
        x0, y0, x1, y1 = self.extent(window)
        y = y0 + (np.arange(self.height) + 0.5) * (y1 - y0) / self.height
        x = x0 + (np.arange(self.width) + 0.5) * (x1 - x0) / self.width
        return np.outer((y >= 0) & (y <= shape[0]), (x >= 0) & (x <= shape[1]))

    def paste(
        self, cells: np.ndarray, window: Box, shape: tuple[int, ...]
    ) -> tuple[int, int, np.ndarray]:
        """Return the top, the left and the float32 values of the pixels that a map covers."""
        x0, y0, x1, y1 = extent = self.extent(window)
        rows, columns = pixel_spans(extent, shape)
        zoom = np.divide(cells.shape[::-1], (x1 - x0, y1 - y0))
        origin = (np.array([columns.start - x0, rows.start - y0]) + 0.5) * zoom - 0.5
        size = columns.stop - columns.start, rows.stop - rows.start
        matrix = np.column_stack([np.diag(zoom), origin])
        flags, border = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        values = cv2.warpAffine(cells.astype(np.float32), matrix, size, None, flags, border)
        return rows.start, columns.start, values
