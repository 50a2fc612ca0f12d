"""The arguments that the generators of clips share."""

from typing import Any

import numpy as np


def frame_shape(
    n: int, size: Any, n_frames: int, *, fewest_frames: int, shortest_side: int
) -> tuple[int, int]:
    """Return the height and width that `size` means, unless too little is asked for."""
    height, width = (int(side) for side in np.broadcast_to(size, 2))
    if n < 1 or n_frames < fewest_frames or min(height, width) < shortest_side:
        raise ValueError(
            f"need at least 1 clip of at least {fewest_frames} frame{'s' * (fewest_frames > 1)} "
            f"and {shortest_side} pixels, not {n} of {n_frames} frames and {size} pixels"
        )
    return height, width
