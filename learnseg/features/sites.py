"""Sites: the pixels to classify, each with the direction that features are steered to."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from learnseg._checks import require
from learnseg._jit import kernel
from learnseg.features.filters import blur
from learnseg.features.gradients import (
    Slopes,
    colour_gradient,
    principal_direction,
    structure_tensor,
)
from learnseg.features.suppression import keep_crests
from learnseg.features.views import ChannelCache

_CANDIDATE_SCALE = 1.6
# Grey levels a pixel. A step of about two levels is the faintest that gives a candidate.
_FAINTEST_SLOPE = 0.35


@dataclass(frozen=True)
class Sites:
    """Pixels, with a unit normal `(cosine, sine)` along columns and rows."""

    rows: np.ndarray
    columns: np.ndarray
    cosine: np.ndarray
    sine: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: np.ndarray) -> "Sites":
        return Sites(*(getattr(self, field.name).take(indices) for field in fields(self)))

    def read(self, plane: np.ndarray) -> np.ndarray:
        """Return a plane's value at each site."""
        return plane.take(self._flat(plane.shape[1]))

    def paint(self, values: np.ndarray, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        """Return a plane with `values` at the sites and zero elsewhere."""
        plane: np.ndarray = np.zeros(shape, dtype)
        plane.ravel()[self._flat(shape[1])] = values
        return plane

    def beside(self, distance: int, shape: tuple[int, ...]) -> "Sites":
        """Return the sites moved along their normals, but not out of an image of `shape`."""
        rows = _moved(self.rows, self.sine, np.float32(distance), shape[0])
        columns = _moved(self.columns, self.cosine, np.float32(distance), shape[1])
        return Sites(rows, columns, self.cosine, self.sine)

    def _flat(self, width: int) -> np.ndarray:
        if width not in self._flat_by_width:
            self._flat_by_width[width] = np.multiply(self.rows, width, dtype=np.intp) + self.columns
        return self._flat_by_width[width]

    @cached_property
    def _flat_by_width(self) -> dict[int, np.ndarray]:
        return {}

    @classmethod
    def marked(cls, mask: np.ndarray, cosine: np.ndarray, sine: np.ndarray) -> "Sites":
        """Return the pixels of a mask, with their normals from two `(H, W)` maps."""
        require(mask.shape == cosine.shape == sine.shape, "the maps differ in shape")
        normals = (np.ascontiguousarray(one, np.float32) for one in (cosine, sine))
        return cls(*_marked(np.ascontiguousarray(mask, bool), *normals))


def edge_strength(channels: ChannelCache) -> tuple[np.ndarray, ...]:
    """Return the colour gradient's size, and its direction's cosine and sine."""
    luma, colours = (channels.smoothed(colour, _CANDIDATE_SCALE) for colour in (False, True))
    return colour_gradient(luma[0], colours)


def edge_candidates(channels: ChannelCache) -> Sites:
    """Return the maxima of the colour gradient, with normals toward the brighter side."""
    strength, cosine, sine = edge_strength(channels)
    crests = keep_crests(strength, cosine, sine, 1.0)
    return Sites.marked(crests > _FAINTEST_SLOPE, cosine, sine)


def prevailing_normals(slopes: list[Slopes], scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosine and sine of the way that `slopes` mostly point near each pixel."""
    tensor = np.array([blur(part, scale) for part in structure_tensor(slopes)])
    _, cosine, sine = principal_direction(tensor, slopes[0])
    return cosine, sine


@kernel
def _moved(starts: np.ndarray, steps: np.ndarray, distance: np.float32, size: int) -> np.ndarray:
    ends = np.empty(len(starts), np.int32)
    for i in range(len(ends)):
        ends[i] = min(max(starts[i] + np.int32(np.rint(distance * steps[i])), 0), size - 1)
    return ends


@kernel
def _marked(mask: np.ndarray, cosine: np.ndarray, sine: np.ndarray) -> tuple[np.ndarray, ...]:
    count = 0
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            count += mask[y, x]
    rows, columns = np.empty(count, np.int32), np.empty(count + 1, np.int32)
    cosines, sines = np.empty(count, np.float32), np.empty(count, np.float32)
    start = end = np.uint64(0)
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):  # A branch here would often be mispredicted.
            columns[end] = x
            end += np.uint64(mask[y, x])
        for site in range(start, end):
            column = np.uint32(columns[site])
            rows[site], cosines[site], sines[site] = y, cosine[y, column], sine[y, column]
        start = end
    return rows, columns[:count], cosines, sines
