"""Progress bars, shown on a terminal and silent otherwise."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
# Takes the description, the number of items done, and their total if that is known.
Observer = Callable[[str, int, int | None], None]

_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Wrap `items` in a bar on standard error that disappears when it is done."""
    if observer := _observer.get():
        return _reporting(
            items, description, len(items) if isinstance(items, Sized) else total, observer
        )
    if not on_terminal() or threading.current_thread() is not threading.main_thread():
        return items

    from rich.console import Console
    from rich.progress import track as rich_track

    return rich_track(items, description, total, console=Console(stderr=True), transient=True)


@contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """Report this thread's progress to `observer` instead, which may raise to stop the work."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def _reporting(
    items: Iterable[Item], description: str, total: int | None, observer: Observer
) -> Iterator[Item]:
    for done, item in enumerate(items):
        observer(description, done, total)
        yield item
