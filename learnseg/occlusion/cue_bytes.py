"""The scales on which cues are stored as bytes."""

import numpy as np
from numpy.typing import ArrayLike


def as_bytes(values: ArrayLike) -> np.ndarray:
    return np.clip(values, 0, 255).astype(np.uint8)


def log_bytes(values: np.ndarray | np.floating) -> np.ndarray:
    """A byte for anything from 0.005 to 50."""
    return as_bytes(27 * np.log(np.asarray(values, np.float32) * 200 + 1))


def root_bytes(values: np.ndarray) -> np.ndarray:
    return as_bytes(255 * np.sqrt(values))
