"""Progress bars, shown on a terminal and silent otherwise."""

import sys
import threading
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Wrap `items` in a bar on standard error that disappears when it is done."""
    if not on_terminal() or threading.current_thread() is not threading.main_thread():
        return items

    from rich.console import Console
    from rich.progress import track as rich_track

    return rich_track(items, description, total, console=Console(stderr=True), transient=True)
