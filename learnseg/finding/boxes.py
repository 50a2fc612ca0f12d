"""Arrays of boxes, a row `(x0, y0, x1, y1)` for each: overlaps and non-maximum suppression."""

import numpy as np


def box_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the (width, height) of each box."""
    return boxes[..., 2:] - boxes[..., :2]


def box_ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of every box of `first` with every box of `second`."""
    (a0, b0, a1, b1), (x0, y0, x1, y1) = first.T[..., None], second.T
    width = np.maximum(np.minimum(a1, x1) - np.maximum(a0, x0), 0)
    shared = width * np.maximum(np.minimum(b1, y1) - np.maximum(b0, y0), 0)
    return shared / ((a1 - a0) * (b1 - b0) + (x1 - x0) * (y1 - y0) - shared)


def suppress(boxes: np.ndarray, scores: np.ndarray, overlap: float, most: int) -> np.ndarray:
    """Return the indices of the best boxes, best first, no two with an IoU over `overlap`."""
    left = np.argsort(-scores, kind="stable")
    kept: list[int] = []
    while len(left) and len(kept) < most:
        kept.append(left[0])
        left = left[box_ious(boxes[left[:1]], boxes[left])[0] <= overlap]
    return np.array(kept, int)
