"""The decorator that compiles every kernel."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# No kernel is called through a C pointer, and the wrapper for that takes time to compile.
_compile = partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


def kernel(function: Function) -> Function:
    """Compile a serial kernel that releases the GIL; threads come from `_parallel`.

    The disk cache only notices changes to the kernel's own file, so keep a kernel and the kernels
    that it calls together.
    """
    try:
        compiled = _compile(function, cache=True)
    except RuntimeError:  # No cache folder is writable.
        compiled = _compile(function)
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """Compile a step of a kernel into its caller, where passing it many arrays would cost more."""
    return cast(Function, _compile(function, forceinline=True))


class _Explainer(event.Listener):
    """Logs why the program waits, the first time that a kernel is not found in the cache."""

    explained = False

    def on_start(self, started: Any) -> None:
        compiling = started.data["dispatcher"]
        if self.explained or not compiling.py_func.__module__.startswith("learnseg."):
            return
        self.explained = True
        logging.getLogger("learnseg.kernels").debug(
            "Compiling kernels for this machine. Later runs reuse them and start sooner."
            if compiling.stats.cache_path
            else "Compiling kernels. To keep them, set NUMBA_CACHE_DIR to a writable folder."
        )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Explainer())
