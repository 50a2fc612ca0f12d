"""The slopes of smoothed float32 planes, and what is made of them.

The structure tensor is after Di Zenzo, "A note on the gradient of a multi-image", 1986. The
kernels take a row's slopes as they need them, since whole planes of them would leave the cache.
"""

import numpy as np

from learnseg._jit import inlined, kernel

# Along columns and along rows.
Slopes = tuple[np.ndarray, np.ndarray]

_COLOUR_GAIN = np.float32(2.0**2)
# Plain literals would turn the kernels' arithmetic into float64.
_ZERO, _HALF, _ONE, _FULL = np.float32(0), np.float32(0.5), np.float32(1), np.float32(255)


@kernel
def central_differences(plane: np.ndarray) -> Slopes:
    """Return the slopes of a plane, whose border is repeated."""
    across, down = np.empty_like(plane), np.empty_like(plane)
    for y in range(len(plane)):
        _slopes_of_row(plane, y, across[y], down[y])
    return across, down


@kernel
def slope_sizes(planes: np.ndarray, gain: np.float32) -> np.ndarray:
    """Return, as uint8, `gain` times the length of the slopes of all of `(n, H, W)` planes."""
    _, height, width = planes.shape
    sizes = np.empty((height, width), np.uint8)
    across, down, total = _row(width), _row(width), _row(width)
    for y in range(height):
        for index in range(len(planes)):
            _slopes_of_row(planes[index], y, across, down)
            for x in range(width):
                size = np.sqrt(across[x] * across[x] + down[x] * down[x])
                total[x] = np.sqrt(total[x] * total[x] + size * size) if index else size
        for x in range(width):
            sizes[y, x] = _byte(gain * total[x])
    return sizes


@kernel
def directed_slopes(plane: np.ndarray, directions: np.ndarray, gain: np.float32) -> np.ndarray:
    """Return a uint8 plane for each float32 (cosine, sine): `gain` times the slope's size there."""
    height, width = plane.shape
    sizes = np.empty((len(directions), height, width), np.uint8)
    across, down = _row(width), _row(width)
    for y in range(height):
        _slopes_of_row(plane, y, across, down)
        for turn in range(len(directions)):
            cosine, sine = directions[turn, 0], directions[turn, 1]
            for x in range(width):
                sizes[turn, y, x] = _byte(gain * abs(across[x] * cosine + down[x] * sine))
    return sizes


@kernel
def colour_gradient(luma: np.ndarray, colours: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the `principal_direction` of the structure tensor of a plane and `(n, H, W)` more."""
    height, width = luma.shape
    strength, cosine, sine = np.empty_like(luma), np.empty_like(luma), np.empty_like(luma)
    across, down, colour_across, colour_down = _row(width), _row(width), _row(width), _row(width)
    xx, xy, yy = _row(width), _row(width), _row(width)
    for y in range(height):
        for x in range(width):
            xx[x] = xy[x] = yy[x] = 0
        _slopes_of_row(luma, y, across, down)
        _add_products(across, down, _ONE, xx, xy, yy)
        for index in range(len(colours)):
            _slopes_of_row(colours[index], y, colour_across, colour_down)
            _add_products(colour_across, colour_down, _COLOUR_GAIN, xx, xy, yy)
        _write_direction(xx, xy, yy, across, down, strength[y], cosine[y], sine[y])
    return strength, cosine, sine


def structure_tensor(slopes: list[Slopes]) -> np.ndarray:
    """Return the tensor's xx, xy and yy, from the slopes of brightness and then colours."""
    tensor = np.zeros((3, *slopes[0][0].shape), np.float32)
    for index, (across, down) in enumerate(slopes):
        gain = _COLOUR_GAIN if index else _ONE
        _add_products(across.ravel(), down.ravel(), gain, *tensor.reshape(3, -1))
    return tensor


def principal_direction(tensor: np.ndarray, side: Slopes) -> np.ndarray:
    """Return the root of the larger eigenvalue, and its eigenvector that points along `side`."""
    found = np.empty_like(tensor)
    _write_direction(*tensor.reshape(3, -1), *map(np.ravel, side), *found.reshape(3, -1))
    return found


@inlined
def _row(width: int) -> np.ndarray:
    return np.zeros(width, np.float32)


@inlined
def _byte(value: np.float32) -> np.uint8:
    return np.uint8(np.int32(np.rint(min(value, _FULL))))


@kernel
def _slopes_of_row(plane: np.ndarray, y: int, across: np.ndarray, down: np.ndarray) -> None:
    height, width = plane.shape
    above, below = max(y - 1, 0), min(y + 1, height - 1)
    for x in range(width):
        down[x] = _HALF * (plane[below, x] - plane[above, x])
    for x in range(width - 2):
        across[x + 1] = _HALF * (plane[y, x + 2] - plane[y, x])
    across[0] = _HALF * (plane[y, min(1, width - 1)] - plane[y, 0])
    across[width - 1] = _HALF * (plane[y, width - 1] - plane[y, max(width - 2, 0)])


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
def _write_direction(
    xx: np.ndarray,
    xy: np.ndarray,
    yy: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
    strength: np.ndarray,
    cosine: np.ndarray,
    sine: np.ndarray,
) -> None:
    # Three loops, because one would touch too many arrays to be vectorised.
    for i in range(len(xx)):
        u, v = xx[i] - yy[i], xy[i] + xy[i]
        strength[i] = np.sqrt(_HALF * (xx[i] + yy[i] + np.sqrt(u * u + v * v)))
    for i in range(len(xx)):
        u, v = xx[i] - yy[i], xy[i] + xy[i]
        length = np.sqrt(u * u + v * v)
        half = min(max(_HALF * u / length, -_HALF), _HALF) if length > _ZERO else _HALF
        cosine[i], sine[i] = np.copysign(np.sqrt(_HALF + half), v), np.sqrt(_HALF - half)
    for i in range(len(xx)):
        c, s = cosine[i], sine[i]
        sign = -_ONE if c * across[i] + s * down[i] < _ZERO else _ONE
        cosine[i], sine[i] = sign * c, sign * s
