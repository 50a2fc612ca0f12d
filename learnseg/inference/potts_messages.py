"""Sum-product belief propagation for Potts weights on a grid, with no logarithm in the loop.

With h what a pixel knows apart from one neighbour, and e = exp(−weight), it sends that neighbour
e + (1 − e) h / Σh. A whole row of pixels sends at once, so the loops vectorise for any number of
labels. Pairs that leave the grid have e = 1, which sends the neutral message.
"""

from typing import Any

import numpy as np

from learnseg._jit import kernel
from learnseg.inference.propagation import iterate

# The most that the weights at a pixel may add up to, if their product is not to round to zero.
_LIMITS = {np.float32: 50.0, np.float64: 500.0}


def potts_marginals(
    shares: np.ndarray, weights: np.ndarray, offsets: np.ndarray, max_iter: int, tolerance: float
) -> np.ndarray | None:
    """Return `(H, W, L)` marginals, or None if the weights are too heavy for this form.

    `shares` are each pixel's own probabilities, scaled to a peak of 1. `weights` are `(n, H, W)`,
    not negative, and zero for pairs that leave the grid.
    """
    load = 2 * weights.max(axis=(1, 2), initial=0).sum()
    if (dtype := next((kind for kind, most in _LIMITS.items() if load <= most), None)) is None:
        return None
    height, width, n_labels = shares.shape
    inside = (np.abs(offsets) < (height, width)).all(axis=1)
    offsets, margin = offsets[inside], int(np.abs(offsets[inside, 1]).max(initial=0))
    own = np.ascontiguousarray(shares.transpose(0, 2, 1), dtype)
    floors = np.pad(
        np.exp(-weights[inside], dtype=dtype), [(0,), (0,), (margin,)], constant_values=1
    )
    heard = np.ones((height, 2 * len(offsets), n_labels, width + 2 * margin), dtype)
    stale = np.ones(height, bool)

    def sweep(backwards: bool, damping: float) -> float:
        _sweep(own, floors, offsets, heard, stale, dtype(tolerance), backwards)
        return float(stale.any())

    iterate(sweep, max_iter, 0.0, 0.0)
    beliefs = own * heard.prod(axis=1)[..., margin : margin + width]
    return (beliefs / beliefs.sum(axis=1, keepdims=True)).transpose(0, 2, 1)


@kernel
def _sweep(
    own: np.ndarray,
    floors: np.ndarray,
    offsets: np.ndarray,
    heard: np.ndarray,
    stale: np.ndarray,
    tolerance: Any,
    backwards: bool,
) -> None:
    """Let each `stale` row send. A row turns stale if a message changes by over `tolerance`.

    `heard[y, 2k]` comes from the pixels at offset k, and `heard[y, 2k + 1]` from the other way.
    """
    height, n_labels, width = own.shape
    n_sides, margin = heard.shape[1], (heard.shape[3] - width) // 2
    belief, known = np.empty_like(own[0]), np.empty((2, n_labels, width), own.dtype)
    gain, one = np.empty(width, own.dtype), np.ones(1, own.dtype)[0]
    for y in range(height - 1, -1, -1) if backwards else range(height):
        if not stale[y]:
            continue
        stale[y] = False
        for label in range(n_labels):
            for x in range(width):
                belief[label, x] = own[y, label, x]
            for side in range(n_sides):
                for x in range(width):
                    belief[label, x] *= heard[y, side, label, np.uint64(margin + x)]
        for link in range(len(offsets)):
            # Both ways first, since a link within the row overwrites what it has heard.
            for way in range(2):
                for label in range(n_labels):
                    for x in range(width):
                        message = heard[y, 2 * link + way, label, np.uint64(margin + x)]
                        known[way, label, x] = belief[label, x] / message
            for way in range(2):
                row = y + offsets[link, 0] * (1 - 2 * way)
                start = margin + offsets[link, 1] * (1 - 2 * way)
                if not 0 <= row < height:
                    continue
                floor = floors[link, row, start:] if way else floors[link, y, margin:]
                gain[:], n_changed = 0, np.int32(0)
                for label in range(n_labels):
                    for x in range(width):
                        gain[x] += known[way, label, x]
                for x in range(width):
                    gain[x] = (one - floor[x]) / gain[x]
                for label in range(n_labels):
                    told, fresh = heard[row, 2 * link + 1 - way, label, start:], known[way, label]
                    for x in range(width):
                        fresh[x] = floor[x] + gain[x] * fresh[x]
                    for x in range(width):
                        old, new = told[x], fresh[x]
                        n_changed += np.int32(abs(new - old) > tolerance * old)
                        told[x] = new
                stale[row] |= n_changed > 0
