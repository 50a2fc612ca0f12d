"""Making Ctrl-C prompt.

Python raises KeyboardInterrupt only between bytecodes of the main thread, loses it inside the
compiler's callbacks, and waits for pool threads before it exits. So a thread keeps a deadline.
"""

import atexit
import os
import signal
import socket
import sys
import threading
import time
from typing import Any

from learnseg._progress import on_terminal
from learnseg._temporaries import remove_temporaries

_SECONDS_TO_UNWIND = 0.75
INTERRUPTED = 130
_SHOW_CURSOR = "\x1b[?25h\n"

_pressed = threading.Event()


def end_soon_after_ctrl_c() -> None:
    """From now on, end this process if it outlasts a Ctrl-C. Call it on the main thread."""
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())
    threading.Thread(target=_watch, args=(heard,), daemon=True).start()
    sys.unraisablehook = _report_unless_interrupt
    # Tearing the interpreter down under threads that are still in compiled code can crash it.
    atexit.register(_end_if_pressed)


def was_interrupted() -> bool:
    """Whether Ctrl-C has been pressed. Libraries may turn it into an error of another kind."""
    return _pressed.is_set()


def _watch(heard: socket.socket) -> None:
    while (number := heard.recv(1)) != bytes([signal.SIGINT]):
        if not number:
            return
    _pressed.set()
    time.sleep(_SECONDS_TO_UNWIND)
    _end_if_pressed()


def _report_unless_interrupt(lost: Any) -> None:
    if lost.exc_type is not KeyboardInterrupt:
        sys.__unraisablehook__(lost)


def _end_if_pressed() -> None:
    if not was_interrupted():
        return
    try:
        if on_terminal():  # A progress bar hides the cursor.
            os.write(sys.stderr.fileno(), _SHOW_CURSOR.encode())
        remove_temporaries()
    finally:
        os._exit(INTERRUPTED)
