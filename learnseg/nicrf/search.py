"""The local search: try windows near the given one, and keep the likeliest result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from learnseg.inference import Result
from learnseg.segmenters.windows import Box

# Moves of the centre as shares of the width and the height, and the log of a change of scale.
_STEPS = np.array([0.08, 0.04, 0.08])
_MOVES = np.vstack([np.diag(_STEPS), -np.diag(_STEPS)])
# The prior against a blind move, in the likelihood's units. Without it, good windows drift.
_MOVE_COST = 0.08
# No side of a window is refitted by more than this share of its size.
_REACH = 0.25


@dataclass(frozen=True, eq=False)
class Trial:
    """One window's (kinds, H, W) unaries, BP's result, and its `normalised_likelihood`."""

    window: Box
    unaries: np.ndarray
    result: Result
    likelihood: float


def normalised_likelihood(log_odds: np.ndarray, labels: np.ndarray) -> float:
    """The log-probability of BP's labels under the unaries, for each cell of the object.

    Energies of different crops cannot be compared, and a plain sum favours finding nothing.
    """
    if not labels.any():
        return -np.inf
    against = np.where(labels, -log_odds, log_odds)
    costs = np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))
    return -float(costs.sum() / labels.sum())


def relative_box(mask: np.ndarray) -> np.ndarray:
    """The (2, 2) corners of a mask's box, as shares of its frame; all of it if it is empty."""
    columns, rows = np.max(mask, axis=0), np.max(mask, axis=1)
    ends = [(line.argmax(), len(line) - line[::-1].argmax()) for line in (columns, rows)]
    return np.transpose(ends) / mask.shape[::-1]


def local_search(
    attempt: Callable[[Box], Trial],
    refit: Callable[[Trial], Box],
    window: Box,
    n_steps: int,
) -> Trial:
    """Each step tries the window that fits the best mask so far, then shifts and scales of it."""
    best = attempt(window)
    for _ in range(n_steps):
        fitted = attempt(_within_reach(refit(best), window))
        centre = max(best, fitted, key=lambda trial: trial.likelihood)
        nearby = (attempt(_moved(centre.window, move)) for move in _MOVES)
        rival = max(nearby, key=lambda trial: trial.likelihood)
        winner = rival if rival.likelihood - _MOVE_COST > centre.likelihood else centre
        if winner is best:
            break
        best = winner
    return best


def _within_reach(box: Box, window: Box) -> Box:
    reach = _REACH * np.tile(np.subtract(window[2:], window[:2]), 2)
    x0, y0, x1, y1 = np.clip(box, np.subtract(window, reach), np.add(window, reach)).tolist()
    return x0, y0, x1, y1


def _moved(window: Box, move: np.ndarray) -> Box:
    corners = np.reshape(window, (2, 2))
    size = corners[1] - corners[0]
    centre, half = corners.mean(axis=0) + move[:2] * size, size / 2 * np.exp(move[2])
    x0, y0, x1, y1 = np.append(centre - half, centre + half).tolist()
    return x0, y0, x1, y1
