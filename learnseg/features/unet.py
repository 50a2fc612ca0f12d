"""A small U-Net (O. Ronneberger, P. Fischer and T. Brox, MICCAI 2015) that runs with numpy alone.

On the way up it sorts the pixels into soft clusters by their look, and tells each pixel what it
believes of the whole cluster. Arrays are (H, W, C) float32, and each layer is one matrix product.
`experiments/objects/training/descent.py` trains such layers.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg.io.storage import storable

# Each level halves the size.
N_LEVELS, N_PLANES = 5, 16
STEP = 2**N_LEVELS


@storable(name="Convolution")
@dataclass(frozen=True, eq=False)
class Convolution:
    """A layer's weights, in 8 bits.

    Attributes
    ----------
    kernel : (side, side, inputs, outputs) int8 array
        Its side is 1 or 3.
    scales, bias : (outputs,) float32 arrays
        An output's weights are its kernel times its scale.
    """

    kernel: np.ndarray
    scales: np.ndarray
    bias: np.ndarray

    def __post_init__(self) -> None:
        require(self.kernel.ndim == 4 and self.kernel.shape[:2] in ((1, 1), (3, 3)), "bad kernel")
        require_table("kernel", self.kernel, self.kernel.shape, int, -127, 127)
        for name, values in ("scales", self.scales), ("bias", self.bias):
            require_table(name, values, self.kernel.shape[3:], float, -1e3, 1e3)

    @classmethod
    def of(cls, kernel: np.ndarray, bias: np.ndarray) -> "Convolution":
        """Round a float kernel to 8 bits."""
        scales = (np.abs(kernel).max(axis=(0, 1, 2)) / 127 + 1e-12).astype(np.float32)
        return cls(np.rint(kernel / scales).astype(np.int8), scales, bias.astype(np.float32))

    def __call__(self, x: np.ndarray, stride: int = 1) -> np.ndarray:
        """Correlate an (H, W, inputs) array, which is 0 beyond its border."""
        require(x.shape[2] == self.kernel.shape[2], "the network's layers do not fit one another")
        if len(self.kernel) == 3:
            x = _neighbourhoods(np.ascontiguousarray(x, np.float32), stride)
        out = x.reshape(-1, len(self._matrix)) @ self._matrix
        out += self.bias
        return out.reshape(*x.shape[:2], -1)

    @cached_property
    def _matrix(self) -> np.ndarray:
        return (self.kernel * self.scales).astype(np.float32).reshape(-1, len(self.bias))


@kernel
def _neighbourhoods(x: np.ndarray, stride: int) -> np.ndarray:
    """Each 3×3 neighbourhood as a row. Its three pixels in a line are copied as one run."""
    height, width, depth = x.shape
    rows, columns, run = -(-height // stride), -(-width // stride), 3 * depth
    out = np.empty((rows, columns, 3 * run), np.float32)
    line, flat = np.zeros((width + 2) * depth, np.float32), out.reshape(-1)
    for row in range(rows):
        for down in range(3):
            y, inner = row * stride + down - 1, line[depth:-depth]
            source = x[min(max(y, 0), height - 1)].reshape(-1)
            for k in range(len(source)):
                inner[k] = source[k] if 0 <= y < height else 0
            for column in range(columns):
                start = np.uint64(column * stride * depth)
                target = np.uint64(((row * columns + column) * 3 + down) * run)
                for k in range(np.uint64(run)):
                    flat[target + k] = line[start + k]
    return out


def check_layers(layers: Mapping[str, Convolution]) -> None:
    """Raise ValueError unless `run_layers` can run them."""
    require(all(isinstance(one, Convolution) for one in layers.values()), "bad layers")
    # Layers that fit one another on the smallest grid do so on any.
    trial = run_layers(layers, np.ones((STEP, STEP, N_PLANES), np.float32))
    require(np.isfinite(trial).all(), "bad layers")


def run_layers(layers: Mapping[str, Convolution], planes: np.ndarray) -> np.ndarray:
    """Return log-odds for `(H, W, N_PLANES)` planes whose sides divide by `STEP`."""

    def residual_block(name: str, x: np.ndarray) -> np.ndarray:
        if f"{name}_a" not in layers:
            return x
        return _rectify(x + layers[f"{name}_b"](_rectify(layers[f"{name}_a"](x))))

    x, skips = planes, []
    for level in range(N_LEVELS):
        x = residual_block(f"down{level}", _rectify(layers[f"down{level}"](x, stride=2)))
        skips.append(x)
    for level, skip in reversed(list(enumerate(skips[:-1]))):
        x = skip + cv2.resize(layers[f"up{level}"](x), skip.shape[1::-1])
        x += _pool_alike(x, layers[f"clusters{level}"](skip), layers[f"alike{level}"])
        x = residual_block(f"up{level}", _rectify(x))
    quarters = layers["output"](_rectify(layers["outline"](x)))
    return quarters.reshape(*x.shape[:2], 2, 2).swapaxes(1, 2).reshape(planes.shape[:2])


def _rectify(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, np.float32(0), out=x)


def _pool_alike(values: np.ndarray, scores: np.ndarray, layer: Convolution) -> np.ndarray:
    """Give each pixel a `layer`'s view of the mean values of the clusters that it belongs to."""
    shares = np.ascontiguousarray(scores.reshape(-1, scores.shape[2]).T)
    shares -= shares.max(axis=0)
    # The floor keeps denormal numbers, which are slow, out of the products.
    np.exp(np.maximum(shares, np.float32(-20), out=shares), out=shares)
    shares /= shares.sum(axis=0)
    means = shares @ values.reshape(-1, values.shape[2]) / (shares.sum(axis=1, keepdims=True) + 1)
    return (shares.T @ layer(means[None])[0]).reshape(values.shape)
