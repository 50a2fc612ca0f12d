"""The exponentials of a softmax over rows of bfloat16 numbers, which numpy holds as 16 bits.

A result has only 8 significant bits, so a cubic is exact enough, and several times quicker than
a library's exponential.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from learnseg._jit import kernel
from learnseg._vectors import FLOAT, Vectors, vector_step

LANES = 32
_SHORT = ir.IntType(16)
_FLOATS, _WHOLES = ir.VectorType(FLOAT, LANES), ir.VectorType(ir.IntType(32), LANES)
_MINUS_INFINITY = -128  # As bfloat16's bits.
# Lower powers would make denormal products, which are slow.
_LEAST_POWER = -60
# 2 ** x for x from −½ to ½, to within 0.0001.
_CUBIC = (0.055171, 0.242611, 0.693261, 0.999928)


@kernel
def exponentiate(scores: np.ndarray, n_used: int) -> np.ndarray:
    """Replace each row x with 2 ** (x − max x), and return the float32 sums of the results.

    A row's length is a multiple of `LANES`. Only its first `n_used` scores count.
    """
    n_rows, length = scores.shape
    if length % LANES or not 0 < n_used <= length:
        raise ValueError("the rows must be whole vectors, and hold the scores")
    sums = np.empty(n_rows, np.float32)
    for row in range(n_rows):
        for column in range(n_used, length):
            scores[row, column] = _MINUS_INFINITY
        _exponentiate_row(scores, row, length // LANES, sums)
    return sums


@vector_step
def _exponentiate_row(v: Vectors, scores: Any, row: Any, n_vectors: Any, sums: Any) -> None:
    code, scores = v.code, v.at(scores, v.code.mul(row, n_vectors), LANES)

    def load(index: Any) -> Any:
        bits = code.zext(v.load(v.at(scores, index, LANES), LANES, _SHORT), _WHOLES)
        return code.bitcast(code.shl(bits, _WHOLES(16)), _FLOATS)

    def larger(one: Any, other: Any) -> Any:
        return code.select(code.fcmp_ordered(">", one, other), one, other)

    def in_every_lane(combine: Any, values: Any) -> Any:
        for bit in range(LANES.bit_length() - 1):
            values = combine(values, v.pick(values, values, [k ^ 1 << bit for k in range(LANES)]))
        return values

    peaks = cgutils.alloca_once_value(code, _FLOATS(-np.inf))
    with cgutils.for_range(code, n_vectors) as vector:
        code.store(larger(load(vector.index), code.load(peaks)), peaks)
    peak, total = (
        in_every_lane(larger, code.load(peaks)),
        cgutils.alloca_once_value(code, _FLOATS(0)),
    )
    rounding = _FLOATS(1.5 * 2**23)  # Adding it leaves the nearest integer in the lowest bits.
    with cgutils.for_range(code, n_vectors) as vector:
        power = larger(code.fsub(load(vector.index), peak), _FLOATS(_LEAST_POWER))
        whole = code.fadd(power, rounding)
        fraction, value = code.fsub(power, code.fsub(whole, rounding)), _FLOATS(_CUBIC[0])
        for term in _CUBIC[1:]:
            value = v.apply(f"fmuladd.v{LANES}f32", value, fraction, _FLOATS(term))
        exponent = code.shl(code.bitcast(whole, _WHOLES), _WHOLES(23))
        bits = code.add(code.bitcast(value, _WHOLES), exponent)
        code.store(code.fadd(code.load(total), code.bitcast(bits, _FLOATS)), total)
        upper = code.lshr(code.add(bits, _WHOLES(2**15)), _WHOLES(16))
        v.store(v.at(scores, vector.index, LANES), code.trunc(upper, ir.VectorType(_SHORT, LANES)))
    found = in_every_lane(code.fadd, code.load(total))
    code.store(code.extract_element(found, row.type(0)), v.at(sums, row))
