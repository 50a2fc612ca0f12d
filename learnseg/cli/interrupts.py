"""Making Ctrl-C prompt.

Python raises KeyboardInterrupt only between bytecodes of the main thread, loses it inside the
compiler's callbacks, and waits for pool threads before it exits. So a thread keeps a deadline.
"""

import os
import signal
import socket
import sys
import threading
import time

from learnseg._drafts import remove_drafts
from learnseg._progress import on_terminal

_SECONDS_TO_UNWIND = 0.75
_INTERRUPTED = 130
_SHOW_CURSOR = "\x1b[?25h\n"


def end_soon_after_ctrl_c() -> None:
    """From now on, end this process if it outlasts a Ctrl-C. Call it on the main thread."""
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())
    threading.Thread(target=_watch, args=(heard,), daemon=True).start()


def _watch(heard: socket.socket) -> None:
    while (number := heard.recv(1)) != bytes([signal.SIGINT]):
        if not number:
            return
    time.sleep(_SECONDS_TO_UNWIND)
    try:
        if on_terminal():  # A progress bar hides the cursor.
            os.write(sys.stderr.fileno(), _SHOW_CURSOR.encode())
        remove_drafts()
    finally:
        os._exit(_INTERRUPTED)
