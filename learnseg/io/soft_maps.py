"""The range of a boundary map, from the type that it is stored in."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from learnseg._checks import check_image
from learnseg.io.decoding import is_grey

_ROUNDING = 1e-6  # How far arithmetic may carry a probability outside [0, 1].


def as_soft_map(prediction: ArrayLike) -> NDArray[np.floating]:
    """Return a 2-D float map in [0, 1]. uint8 and uint16 are scaled, unless they hold only 0/1."""
    array = (
        check_image(prediction) if isinstance(prediction, Image.Image) else np.asarray(prediction)
    )
    if array.ndim == 3 and array.shape[2] in (1, 3) and is_grey(array):
        array = array[..., 0]
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"a boundary map must be 2-D and not empty, but has shape {array.shape}")
    if array.dtype.kind not in "buif":
        raise ValueError(f"a boundary map must hold real numbers, not {array.dtype}")
    low, high = float(array.min()), float(array.max())
    if np.isnan(high):
        raise ValueError("the boundary map holds NaN")
    if array.dtype.kind == "u" and array.itemsize <= 2 and high > 1:
        return array / np.iinfo(array.dtype).max
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise ValueError(
            f"the boundary map ({array.dtype}) runs from {low:g} to {high:g}; scale it to [0, 1], "
            "or give it as uint8 or uint16"
        )
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)
