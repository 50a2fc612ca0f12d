"""Split a relief into the basins that rain would drain to."""

import numpy as np

from learnseg._jit import kernel


@kernel
def basins(relief: np.ndarray) -> tuple[np.ndarray, int]:
    """Label each pixel with the minimum that steepest descent over 4-neighbours leads it to.

    Among equal heights, water runs toward the earlier pixel, so a plateau may hold several basins.
    Returns int32 labels from 0, and their number.
    """
    height, width = relief.shape
    labels = np.empty((height, width), np.int32)
    # A framed copy of the row leaves the inner loop without special cases, so it vectorises.
    framed = np.empty(width + 2, relief.dtype)
    for y in range(height):
        above, level, below = relief[max(y - 1, 0)], relief[y], relief[min(y + 1, height - 1)]
        for x in range(width):
            framed[x + 1] = level[x]
        framed[0], framed[-1] = level[0], level[-1]
        drains = labels[y]
        for x in range(width):
            lowest, step = framed[x + 1], 0
            left, right, up, down = framed[x], framed[x + 2], above[x], below[x]
            if right < lowest:
                lowest, step = right, 1
            if down < lowest:
                lowest, step = down, width
            if (x > 0) & (left <= lowest):
                lowest, step = left, -1
            if (y > 0) & (up <= lowest):
                step = -width
            drains[x] = y * width + x + step

    # Labels are written as their complements, to tell them from pointers.
    flat, count = labels.ravel(), 0
    for pixel in range(len(flat)):
        end = pixel
        while flat[end] >= 0 and flat[end] != end:
            end = flat[end]
        label = flat[end]
        if label >= 0:
            label, count = ~count, count + 1
        on_path = pixel
        while on_path != end:
            following = flat[on_path]
            flat[on_path], on_path = label, following
        flat[end] = label
    for pixel in range(len(flat)):
        flat[pixel] = ~flat[pixel]
    return labels, count
