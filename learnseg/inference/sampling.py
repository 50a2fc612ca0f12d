"""Labellings drawn from an energy's distribution."""

from numbers import Integral

import numpy as np

from learnseg.inference.energy import Energy
from learnseg.inference.propagation import graph_messages, iterate

_ATTEMPTS = 100


def sample(
    energy: Energy,
    n: int = 1,
    random_state: int | np.random.Generator | None = 0,
    *,
    gibbs_sweeps: int = 1,
    max_iter: int = 10,
    tolerance: float = 1e-3,
    damping: float = 0.0,
) -> np.ndarray:
    """Draw labellings with probability proportional to exp(-energy).

    After sum-product belief propagation, each node is drawn given the neighbours already drawn and
    the messages of the rest. That is exact on trees, and approximate elsewhere.

    Parameters
    ----------
    energy : Energy
    n : int
    random_state : int, Generator or None
    gibbs_sweeps : int
        How often each node is then drawn again given all others, which lessens the error on loops.
    max_iter, tolerance, damping
        As in `belief_propagation`.

    Returns
    -------
    ndarray of shape (n, *energy.shape)
        Independent draws of equal weight, which may repeat.

    Examples
    --------
    >>> draws = sample(Energy.graph([[0, 0], [0, 0]], [(0, 1)], potts=np.inf), 50)
    >>> np.unique(draws, axis=0).tolist()
    [[0, 0], [1, 1]]
    """
    for name, count in ("n", n), ("gibbs_sweeps", gibbs_sweeps):
        if not isinstance(count, Integral) or count < 0:
            raise ValueError(f"{name} must be a whole number, 0 or more, not {count!r}")
    rng, messages = np.random.default_rng(random_state), graph_messages(energy, maximise=False)
    iterate(messages.sweep, max_iter, tolerance, damping)
    draws = np.empty((n, energy.n_nodes), np.int64)
    for draw in draws:
        # On a loop, hard constraints can leave a late node with no label.
        if not any(
            messages.draw(rng.random((1 + gibbs_sweeps, len(draw))), draw) for _ in range(_ATTEMPTS)
        ):
            raise ValueError("sampling found no labelling that the infinite costs allow")
    return draws.reshape(n, *energy.shape)
