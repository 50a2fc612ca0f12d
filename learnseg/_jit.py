"""The decorator that compiles every kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a serial kernel that releases the GIL; threads come from `_parallel`.

    The disk cache only notices changes to the kernel's own file, so keep a kernel and the kernels
    that it calls together.
    """
    try:
        compiled = numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # No cache folder is writable.
        compiled = numba.njit(function, nogil=True, error_model="numpy")
    return cast(Function, compiled)
