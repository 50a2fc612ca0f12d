"""Steps of a kernel written as operations on vectors.

numba vectorises plain loops only. It cannot keep a tree's partial results in registers, or
transpose a block. These steps are portable LLVM, which picks each processor's own instructions.
They check no index. numba's disk cache does not watch this file, so clear it after a change here.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BYTE, FLOAT, _INDEX = ir.IntType(8), ir.FloatType(), ir.IntType(64)
# Processors shuffle bytes quickly only within runs of this many.
RUN = 16


def vector_step(write: Callable[..., None]) -> Any:
    """Turn `write(Vectors, *arguments)` into a step that a kernel calls with those arguments.

    An array must be C-contiguous, and arrives as a pointer. An integer arrives with 64 bits.
    """

    def typed(typing: Any, *kinds: Any) -> Any:
        if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in kinds):
            return None

        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            def lowered(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                is_integer = isinstance(kind, types.Integer)
                return context.cast(builder, value, kind, types.int64) if is_integer else value

            write(Vectors(builder), *map(lowered, kinds, cgutils.unpack_tuple(builder, packed[0])))
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(kinds)), generate

    return intrinsic(typed)


class Vectors:
    """Writes the code of a `vector_step`. `code` is llvmlite's builder, for any other operation."""

    def __init__(self, code: ir.IRBuilder) -> None:
        self.code = code

    def at(self, array: Any, index: Any, stride: int = 1) -> Any:
        """The part of an array from `index * stride` on."""
        index = _INDEX(index) if isinstance(index, int) else index
        return self.code.gep(array, [self.code.mul(index, _INDEX(stride))])

    def item(self, array: Any, index: int) -> Any:
        return self.code.load(self.at(array, index))

    def index(self, array: Any, index: int) -> Any:
        """An item of an array of unsigned integers, for use in `at`."""
        return self.code.zext(self.item(array, index), _INDEX)

    def load(self, array: Any, count: int, kind: Any = BYTE) -> Any:
        vector = ir.VectorType(kind, count)
        return self.code.load(self.code.bitcast(array, vector.as_pointer()), align=1)

    def store(self, array: Any, vector: Any) -> None:
        self.code.store(vector, self.code.bitcast(array, vector.type.as_pointer()), align=1)

    def repeat(self, value: Any, count: int) -> Any:
        single = self.code.insert_element(ir.VectorType(value.type, 1)(None), value, _INDEX(0))
        return self.pick(single, single, [0] * count)

    def pick(self, first: Any, second: Any, items: Sequence[int]) -> Any:
        """Some items of two vectors laid end to end."""
        mask = ir.VectorType(ir.IntType(32), len(items))(list(items))
        return self.code.shuffle_vector(first, second, mask)

    def apply(self, name: str, *values: Any, result: Any = None) -> Any:
        """One of LLVM's own functions. By default, its result is like its first argument."""
        kind = ir.FunctionType(result or values[0].type, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.code.module, kind, f"llvm.{name}")
        return self.code.call(function, values)

    def bytewise(self, name: str, first: Any, second: Any) -> Any:
        """A function of two vectors of bytes, such as "umin" or "uadd.sat"."""
        return self.apply(f"{name}.v{first.type.count}i8", first, second)

    def total(self, integers: Any) -> Any:
        kind = integers.type
        name = f"vector.reduce.add.v{kind.count}{kind.element}"
        return self.apply(name, integers, result=kind.element)

    def mean(self, first: Any, second: Any) -> Any:
        """The mean of unsigned bytes, rounded up."""
        wide = ir.VectorType(ir.IntType(16), first.type.count)
        total = self.code.add(self.code.zext(first, wide), self.code.zext(second, wide))
        return self.code.trunc(self.code.lshr(self.code.add(total, wide(1)), wide(1)), first.type)

    def when(self, value: Any, constant: int) -> AbstractContextManager:
        """A block that runs if an integer has this value."""
        return self.code.if_then(self.code.icmp_signed("==", value, _INDEX(int(constant))))

    def transposed(self, rows: list[Any]) -> list[Any]:
        """Transpose both square blocks of `RUN` vectors of `2 * RUN` bytes."""
        half = RUN // 2
        lower = [run + i + k for run in (0, RUN) for i in range(half) for k in (0, 2 * RUN)]
        upper = [item + half for item in lower]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [self.pick(*pair, items) for pair in pairs for items in (lower, upper)]
        return rows
