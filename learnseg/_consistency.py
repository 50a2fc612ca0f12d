"""Checks on stored arrays. Kernels index with them unchecked, so a bad one must not get in."""

import numpy as np


def require(condition: object, fault: str) -> None:
    """Raise a ValueError that states `fault` unless `condition` holds."""
    if not condition:
        raise ValueError(fault)


def require_table(
    name: str,
    table: np.ndarray,
    shape: tuple[int, ...],
    kind: type[int] | type[float],
    lowest: float = -np.inf,
    highest: float = np.inf,
) -> None:
    """Require an array of this shape whose values are finite, of this kind and within bounds."""
    kinds = "iu" if kind is int else "f"
    require(
        isinstance(table, np.ndarray) and table.shape == shape and table.dtype.kind in kinds,
        f"{name} must be an array of {kind.__name__} with shape {shape}",
    )
    require(
        (np.isfinite(table) & (table >= lowest) & (table <= highest)).all(),
        f"{name} must be finite and lie in [{lowest}, {highest}]",
    )
