"""Loopy belief propagation: the loop and its report. Other modules hold the messages."""

from collections.abc import Callable
from numbers import Integral
from typing import Protocol

import numpy as np

from learnseg.inference.binary_messages import binary_messages
from learnseg.inference.energy import Energy
from learnseg.inference.graph_messages import GraphMessages
from learnseg.inference.result import Result, is_max
from learnseg.inference.truncated_messages import TruncatedMessages


class Messages(Protocol):
    """The messages of one run, in the form that suits its energy."""

    def sweep(self, backwards: bool, damping: float) -> float:
        """Send every message once, and return the largest change."""

    def read(self) -> tuple[np.ndarray, np.ndarray, float | None]:
        """Return labels (n,), marginals (n, L) and, for sum-product, Bethe's log Z."""


def belief_propagation(
    energy: Energy,
    mode: str = "sum",
    max_iter: int = 50,
    tolerance: float = 1e-3,
    damping: float = 0.0,
) -> Result:
    """Run loopy belief propagation, which is exact on trees and approximate elsewhere.

    Parameters
    ----------
    energy : Energy
    mode : {"sum", "max"}
        "sum" gives marginals, each node's likeliest label and `log_z`. "max" seeks the labelling
        of least energy.
    max_iter : int
        The most iterations. Each sends every message once.
    tolerance : float
        Stop once no message changes by more than this, in units of cost.
    damping : float in [0, 1)
        The share of the old message kept in each update. Try 0.5 if messages oscillate.

    Returns
    -------
    Result

    Examples
    --------
    >>> energy = Energy.grid([[[0, 3], [1, 0], [0, 3]]], [(0, 1)], potts=2)
    >>> result = belief_propagation(energy)
    >>> result.labels.tolist(), result.energy, result.converged
    ([[0, 0, 0]], 1.0, True)
    """
    maximise = is_max(mode)
    messages: Messages = binary_messages(energy, maximise) or graph_messages(energy, maximise)
    changes, converged = iterate(messages.sweep, max_iter, tolerance, damping)
    labels, marginals, log_z = messages.read()
    labels, marginals = labels.reshape(energy.shape), marginals.reshape(energy.unary.shape)
    return Result(labels, energy(labels), marginals, converged, changes, log_z)


def graph_messages(energy: Energy, maximise: bool) -> GraphMessages:
    """Return messages that suit any number of labels."""
    return (GraphMessages if energy.truncated is None else TruncatedMessages)(energy, maximise)


def iterate(
    sweep: Callable[[bool, float], float], max_iter: int, tolerance: float, damping: float
) -> tuple[np.ndarray, bool]:
    """Sweep to and fro. Return each sweep's largest change, and whether the messages settled."""
    if not isinstance(max_iter, Integral) or max_iter < 0:
        raise ValueError(f"max_iter must be a whole number, 0 or more, not {max_iter!r}")
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance!r}")
    if not 0 <= damping < 1:
        raise ValueError(f"damping must be at least 0 and below 1, not {damping!r}")
    changes: list[float] = []
    converged = False
    while len(changes) < max_iter and not converged:
        # The first messages have no predecessors worth keeping.
        changes.append(sweep(len(changes) % 2 == 1, float(damping) if changes else 0.0))
        converged = bool(changes[-1] <= tolerance)
    return np.array(changes), converged
