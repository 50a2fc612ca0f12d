"""Convolutional layers in integer arithmetic, for networks that run at an image's full size.

Values are (H, W, C) int16 arrays, in which `UNIT` stands for one. Sums of integers are the same in
any order, so every machine gets the same bits, and a processor does twice as many as with floats.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._vectors import FLOAT, Vectors, vector_step
from learnseg.io.storage import storable

UNIT = 256
# One step keeps the sums of this many pixels and outputs in registers.
_PIXELS, _LANES = 12, 16
_SHORT, _WHOLE, _LARGEST = ir.IntType(16), ir.IntType(32), 2**15 - 1


@storable(name="IntegerConvolution")
@dataclass(frozen=True, eq=False)
class IntegerConvolution:
    """A layer's weights, in 8 bits.

    Attributes
    ----------
    kernel : (side, side, inputs, outputs) int8 array
        Its side is 1 or 3, and its inputs are an even number.
    scales, bias : (outputs,) float32 arrays
        An output's weights are its kernel times its scale.
    """

    kernel: np.ndarray
    scales: np.ndarray
    bias: np.ndarray

    def __post_init__(self) -> None:
        shape = self.kernel.shape
        require(len(shape) == 4 and shape[:2] in ((1, 1), (3, 3)), "bad kernel")
        require(self.kernel.size and shape[2] % 2 == 0, "bad kernel")
        require_table("kernel", self.kernel, shape, int, -127, 127)
        for name, values in ("scales", self.scales), ("bias", self.bias):
            require_table(name, values, shape[3:], float, -1e3, 1e3)

    @classmethod
    def of(cls, kernel: np.ndarray, bias: np.ndarray) -> "IntegerConvolution":
        """Round a float kernel to 8 bits."""
        scales = (np.abs(kernel).max(axis=(0, 1, 2)) / 127 + 1e-12).astype(np.float32)
        return cls(np.rint(kernel / scales).astype(np.int8), scales, bias.astype(np.float32))

    def __call__(
        self, x: np.ndarray, stride: int = 1, rectify: bool = True, plus: np.ndarray | None = None
    ) -> np.ndarray:
        """Correlate `x`, which is 0 beyond its border; add `plus`; and perhaps drop what is < 0."""
        side, _, n_inputs, n_outputs = self.kernel.shape
        require(x.shape[2] == n_inputs, "the network's layers do not fit one another")
        rows, columns = -(-x.shape[0] // stride), -(-x.shape[1] // stride)
        if side == 3:
            padded = np.empty((x.shape[0] + 2, x.shape[1] + 2, n_inputs), np.int16)
            padded[0] = padded[-1] = padded[:, 0] = padded[:, -1] = 0
            padded[1:-1, 1:-1], x = x, padded
        weights, scales, bias = self._in_lanes
        room = np.empty((-(-rows * columns // _PIXELS) * _PIXELS, len(bias)), np.int16)
        out = room[: rows * columns].reshape(rows, columns, -1)[..., :n_outputs]
        if plus is not None:
            require(plus.shape == out.shape, "the network's layers do not fit one another")
            out[...] = plus
        x, least = np.ascontiguousarray(x, np.int16), 0 if rectify else -_LARGEST
        _correlate(x, weights, scales, bias, stride, rows, columns, least, plus is not None, room)
        return out

    @cached_property
    def _in_lanes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Weights as (group of outputs, row, pair of inputs, lane, 2); then scales and bias."""
        spare = 0, -len(self.bias) % _LANES
        weights = np.pad(self.kernel.astype(np.int16), [(0, 0), (0, 0), (0, 0), spare])
        weights = weights.reshape(len(weights), -1, 2, weights.shape[3] // _LANES, _LANES)
        terms = (np.pad(one, spare).astype(np.float32) for one in (self.scales, UNIT * self.bias))
        return np.ascontiguousarray(weights.transpose(3, 0, 1, 4, 2)), next(terms), next(terms)


@kernel
def _correlate(
    x: np.ndarray,
    weights: np.ndarray,
    scales: np.ndarray,
    bias: np.ndarray,
    stride: int,
    rows: int,
    columns: int,
    least: int,
    adding: bool,
    out: np.ndarray,
) -> None:
    n_groups, side, n_pairs = weights.shape[:3]
    starts, row_length = np.empty(_PIXELS, np.int64), x.shape[1] * x.shape[2]
    row = column = 0
    for first in range(0, len(out), _PIXELS):
        for pixel in range(_PIXELS):  # Spare pixels repeat the last row.
            starts[pixel] = stride * (min(row, rows - 1) * row_length + column * x.shape[2])
            row, column = (row, column + 1) if column + 1 < columns else (row + 1, 0)
        for group in range(n_groups):
            sizes = side, n_pairs, row_length, n_groups
            _block(x, starts, weights, scales, bias, out, first, group, least, adding, *sizes)


@vector_step
def _block(
    v: Vectors,
    x: Any,
    starts: Any,
    weights: Any,
    scales: Any,
    bias: Any,
    out: Any,
    first: Any,
    group: Any,
    least: Any,
    adding: Any,
    side: Any,
    n_pairs: Any,
    row_length: Any,
    n_groups: Any,
) -> None:
    """Write one group of outputs for the pixels from `first` on."""
    code, wholes, floats = v.code, ir.VectorType(_WHOLE, _LANES), ir.VectorType(FLOAT, _LANES)
    wide = ir.VectorType(_WHOLE, 2 * _LANES)
    patches = [v.at(x, v.item(starts, pixel)) for pixel in range(_PIXELS)]
    sums = [cgutils.alloca_once_value(code, wholes(0)) for _ in patches]
    with cgutils.for_range(code, side) as row, cgutils.for_range(code, n_pairs) as pair:
        place = code.add(code.mul(code.add(code.mul(group, side), row.index), n_pairs), pair.index)
        factors = code.sext(v.load(v.at(weights, place, 2 * _LANES), 2 * _LANES, _SHORT), wide)
        for patch, total in zip(patches, sums, strict=True):
            both = v.load(
                v.at(v.at(patch, code.mul(row.index, row_length)), pair.index, 2), 2, _SHORT
            )
            both = v.repeat(code.bitcast(both, _WHOLE), _LANES)
            both = code.bitcast(both, ir.VectorType(_SHORT, 2 * _LANES))
            # LLVM knows these products, added in pairs, as one instruction.
            products = code.mul(code.sext(both, wide), factors)
            halves = (v.pick(products, products, range(k, 2 * _LANES, 2)) for k in (0, 1))
            code.store(code.add(code.load(total), code.add(*halves)), total)

    scales, bias = (v.load(v.at(one, group, _LANES), _LANES, FLOAT) for one in (scales, bias))
    lowest = v.repeat(code.sitofp(least, FLOAT), _LANES)
    for pixel, total in enumerate(sums):
        place = code.add(code.mul(code.add(first, first.type(pixel)), n_groups), group)
        target = v.at(out, place, _LANES)
        before = code.select(adding, code.sitofp(v.load(target, _LANES, _SHORT), floats), floats(0))
        values = code.fmul(code.sitofp(code.load(total), floats), scales)
        values = code.fadd(values, code.fadd(bias, before))
        for beyond, limit in ("<", lowest), (">", floats(_LARGEST)):
            values = code.select(code.fcmp_ordered(beyond, values, limit), limit, values)
        rounded = code.fptosi(v.apply(f"rint.v{_LANES}f32", values), wholes)
        v.store(target, code.trunc(rounded, ir.VectorType(_SHORT, _LANES)))
