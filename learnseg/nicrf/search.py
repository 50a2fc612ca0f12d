"""The local search: try windows near the given one, and keep the likeliest result."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np

from learnseg.inference import Result
from learnseg.segmenters.frames import Box

# Moves of the centre as shares of the width and the height, and the log of a change of scale.
_STEPS = np.array([0.08, 0.04, 0.08])
_MOVES = np.vstack([np.diag(_STEPS), -np.diag(_STEPS)])


class Solved(Protocol):
    @property
    def likelihood(self) -> float: ...


Trial = TypeVar("Trial", bound=Solved)


def normalised_likelihood(result: Result) -> float:
    """The log-probability of BP's labels, over the number of the object's cells."""
    assert result.log_z is not None
    return -(result.energy + result.log_z) / max(int(result.labels.sum()), 1)


def local_search(attempt: Callable[[Box], Trial], window: Box, n_steps: int) -> Trial:
    """Climb from `window` by at most `n_steps` moves, to a window likelier than its neighbours."""
    best, place = attempt(window), np.zeros(3)
    for _ in range(n_steps):
        trials = [attempt(moved(window, place + move)) for move in _MOVES]
        index = int(np.argmax([trial.likelihood for trial in trials]))
        if trials[index].likelihood <= best.likelihood:
            break
        best, place = trials[index], place + _MOVES[index]
    return best


def moved(window: Box, move: np.ndarray) -> Box:
    corners = np.reshape(window, (2, 2))
    size = corners[1] - corners[0]
    centre, half = corners.mean(axis=0) + move[:2] * size, size / 2 * np.exp(move[2])
    x0, y0, x1, y1 = np.append(centre - half, centre + half).tolist()
    return x0, y0, x1, y1
