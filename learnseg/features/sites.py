"""Sites: the pixels to classify, each with the direction that features are steered to."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from learnseg._jit import kernel
from learnseg.features.filters import Slopes, blur
from learnseg.features.suppression import keep_crests
from learnseg.features.views import ChannelCache

_CANDIDATE_SCALE = 1.6
_COLOUR_GAIN = np.float32(2.0**2)
# Grey levels a pixel. A step of about two levels is the faintest that gives a candidate.
_FAINTEST_SLOPE = 0.35
# Plain literals would turn the kernels' arithmetic into float64.
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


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
        flat = np.flatnonzero(mask)
        rows, columns = np.divmod(flat.astype(np.int32), np.int32(mask.shape[1]))
        return cls(rows, columns, cosine.take(flat), sine.take(flat))


def edge_strength(channels: ChannelCache) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the colour gradient's size, and its direction's cosine and sine."""
    slopes = channels.all_slopes(_CANDIDATE_SCALE)
    return _principal_direction(_tensor(slopes), *slopes[0])


def edge_candidates(channels: ChannelCache) -> Sites:
    """Return the maxima of the colour gradient, with normals toward the brighter side."""
    strength, cosine, sine = edge_strength(channels)
    crests = keep_crests(strength, cosine, sine, 1.0)
    return Sites.marked(crests > _FAINTEST_SLOPE, cosine, sine)


def prevailing_normals(slopes: list[Slopes], scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosine and sine of the way that `slopes` mostly point near each pixel."""
    tensor = np.array([blur(part, scale) for part in _tensor(slopes)])
    return _principal_direction(tensor, *slopes[0])[1:]


def _tensor(slopes: list[Slopes]) -> np.ndarray:
    """The structure tensor's xx, xy and yy, of brightness and then colours."""
    tensor = np.zeros((3, *slopes[0][0].shape), np.float32)
    for index, (across, down) in enumerate(slopes):
        gain = _COLOUR_GAIN if index else _ONE
        _add_products(across.ravel(), down.ravel(), gain, *tensor.reshape(3, -1))
    return tensor


@kernel
def _moved(starts: np.ndarray, steps: np.ndarray, distance: np.float32, size: int) -> np.ndarray:
    ends = np.empty(len(starts), np.int32)
    for i in range(len(ends)):
        ends[i] = min(max(starts[i] + np.int32(np.rint(distance * steps[i])), 0), size - 1)
    return ends


@kernel
def _add_products(
    x: np.ndarray, y: np.ndarray, gain: np.float32, xx: np.ndarray, xy: np.ndarray, yy: np.ndarray
) -> None:
    for i in range(len(x)):
        across, down = x[i], y[i]
        xx[i] += gain * across * across
        xy[i] += gain * across * down
        yy[i] += gain * down * down


@kernel
def _principal_direction(
    tensor: np.ndarray, across: np.ndarray, down: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The root of the larger eigenvalue, and its eigenvector on the side of `(across, down)`."""
    xx, xy, yy = tensor[0], tensor[1], tensor[2]
    # Three loops, because one would touch too many arrays to be vectorised.
    strength, cosine, sine = np.empty_like(xx), np.empty_like(xx), np.empty_like(xx)
    for y in range(xx.shape[0]):
        for x in range(xx.shape[1]):
            u, v = xx[y, x] - yy[y, x], xy[y, x] + xy[y, x]
            strength[y, x] = np.sqrt(_HALF * (xx[y, x] + yy[y, x] + np.sqrt(u * u + v * v)))
    for y in range(xx.shape[0]):
        for x in range(xx.shape[1]):
            u, v = xx[y, x] - yy[y, x], xy[y, x] + xy[y, x]
            length = np.sqrt(u * u + v * v)
            half = min(max(_HALF * u / length, -_HALF), _HALF) if length > _ZERO else _HALF
            cosine[y, x], sine[y, x] = np.copysign(np.sqrt(_HALF + half), v), np.sqrt(_HALF - half)
    for y in range(xx.shape[0]):
        for x in range(xx.shape[1]):
            c, s = cosine[y, x], sine[y, x]
            sign = -_ONE if c * across[y, x] + s * down[y, x] < _ZERO else _ONE
            cosine[y, x], sine[y, x] = sign * c, sign * s
    return strength, cosine, sine
