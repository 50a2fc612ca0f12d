"""Checks on stored arrays. Kernels index with them unchecked, so a bad one must not get in."""

import numpy as np

# Numba lacks half and long floats, and makes floats of uint64 indices.
_DTYPES: dict[type, tuple[str, ...]] = {
    int: ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"),
    float: ("float32", "float64"),
    np.float16: ("float16", "float32", "float64"),
}


def require(condition: object, fault: str) -> None:
    """Raise a ValueError that states `fault` unless `condition` holds."""
    if not condition:
        raise ValueError(fault)


def require_table(
    name: str,
    table: np.ndarray,
    shape: tuple[int, ...],
    kind: type[int] | type[float] | type[np.float16],
    lowest: float = -np.inf,
    highest: float = np.inf,
) -> None:
    """Require an array of this shape whose values are finite, of this kind and within bounds."""
    require(
        isinstance(table, np.ndarray)
        and table.shape == shape
        and table.dtype.name in _DTYPES[kind],
        f"{name} must be an array of {kind.__name__} with shape {shape}",
    )
    require(
        (np.isfinite(table) & (table >= lowest) & (table <= highest)).all(),
        f"{name} must be finite and lie in [{lowest}, {highest}]",
    )
