"""A sequence that computes its items on demand, so that a data set need not fit in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, overload

Item = TypeVar("Item")


class LazySequence(Sequence[Item]):
    """`[function(key) for key in keys]`, with each item computed whenever it is asked for."""

    def __init__(self, function: Callable[[Any], Item], keys: Sequence[Any]) -> None:
        self.function = function
        self.keys = keys

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Item]:
        # The inherited iterator would take an IndexError in `function` for the end.
        return map(self.function, self.keys)

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> "LazySequence[Item]": ...

    def __getitem__(self, index: int | slice) -> "Item | LazySequence[Item]":
        if isinstance(index, slice):
            return LazySequence(self.function, self.keys[index])
        return self.function(self.keys[index])
