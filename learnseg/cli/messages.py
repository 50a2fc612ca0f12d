"""What commands say on standard error: plain text, one line a message."""

import codecs
import io
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

# Stand-ins for the signs in our own messages that Windows' code pages lack.
_PLAIN_SIGNS = {
    "Δ": "d",
    "−": "-",
    "σ": "sigma",
    "≤": "<=",
    "≥": ">=",
    "†": "+",
    "‡": "++",
    "×": "x",
}


def _plain_or_escaped(error: Any) -> tuple[str, int]:
    character = error.object[error.start]
    return _PLAIN_SIGNS.get(character) or ascii(character)[1:-1], error.start + 1


codecs.register_error("learnseg", _plain_or_escaped)


@contextmanager
def printing_any_text() -> Iterator[None]:
    """Escape what the output's encoding lacks, as when Windows redirects it, instead of failing."""
    streams = [one for one in (sys.stdout, sys.stderr) if isinstance(one, io.TextIOWrapper)]
    before = [stream.errors for stream in streams]
    for stream in streams:
        stream.reconfigure(errors="learnseg")
    try:
        yield
    finally:
        for stream, errors in zip(streams, before, strict=True):
            with suppress(OSError, ValueError):  # The pipe is closed.
                stream.reconfigure(errors=errors)


def say(message: str) -> None:
    """Print one line on standard error."""
    print(" ".join(line.strip() for line in message.splitlines()), file=sys.stderr, flush=True)


def some_of(names: Sequence[object]) -> str:
    """The first few of a list, for a message."""
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(map(str, names[:3])) + more


def report_error(error: Exception, subject: object = None) -> None:
    """Print an error, and the file that it concerns unless its message already names that."""
    if isinstance(error, ExceptionGroup):
        for each in error.exceptions:
            report_error(each, subject)
        return
    message = _describe(error)
    named = subject is None or str(subject) in message
    say(f"error: {message}" if named else f"error: {subject}: {message}")


def _describe(error: Exception) -> str:
    if hasattr(error, "format_message"):  # A usage error, whose class moves between typer releases.
        return str(error.format_message())
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return "out of memory; try fewer --jobs or smaller images"
    if isinstance(error, OSError | TypeError | ValueError):
        return str(error)
    return f"unexpected {type(error).__name__}: {error} (LEARNSEG_DEBUG=1 shows the traceback)"


class _LogLines(logging.Handler):
    """Each warning shows once, though lazy data sets read a file several times."""

    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            say(message)
        elif message not in self.warned:
            self.warned.add(message)
            say(f"warning: {message}")


@contextmanager
def showing_log() -> Iterator[None]:
    """Show the library's log messages and warnings while a command runs."""
    logger, handler = logging.getLogger("learnseg"), _LogLines()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            # Pillow warns below our own limit on pixels.
            warnings.filterwarnings("ignore", message=".*decompression bomb")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
