"""Loopy belief propagation, and sampling from its messages.

Yedidia, Freeman and Weiss, "Constructing free-energy approximations and generalized belief
propagation algorithms", IEEE Transactions on Information Theory, 2005.

The loop is the same for every energy. The messages take the quickest form that is safe for it:
odds on a two-label grid (`binary_messages`), probabilities for a truncated prior (below), and
otherwise costs (`graph_messages`).
"""

from collections.abc import Callable
from numbers import Integral
from typing import Protocol

import numpy as np

from learnseg._jit import kernel
from learnseg.inference.binary_messages import binary_messages
from learnseg.inference.energy import Energy, Result
from learnseg.inference.graph_messages import UNIT, GraphMessages

_HEAVIEST_NODE = 300.0  # The most that the cost ranges of a node's edges may add up to.
_ATTEMPTS = 100  # For one draw that the hard constraints allow.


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
    mode : {"sum", "max"}, default "sum"
        "sum" gives marginals, each node's likeliest label and `log_z`. "max" seeks the labelling
        of least energy.
    max_iter : int, default 50
        The most iterations. Each sends every message once.
    tolerance : float, default 0.001
        Stop once no message changes by more than this, in units of cost.
    damping : float in [0, 1), default 0.0
        The share of the old message kept in each update. Try 0.5 if messages oscillate.

    Returns
    -------
    Result
        With `marginals`, and for sum-product Bethe's `log_z`.

    References
    ----------
    Yedidia, Freeman and Weiss, "Constructing free-energy approximations and generalized belief
    propagation algorithms", IEEE Transactions on Information Theory, 2005.

    Examples
    --------
    >>> energy = Energy.grid([[[0, 3], [1, 0], [0, 3]]], [(0, 1)], potts=2)
    >>> result = belief_propagation(energy)
    >>> result.labels.tolist(), result.energy, result.converged
    ([[0, 0, 0]], 1.0, True)
    """
    if mode not in ("sum", "max"):
        raise ValueError(f'mode must be "sum" or "max", not {mode!r}')
    maximise = mode == "max"
    messages: _Messages = binary_messages(energy, maximise) or _graph_messages(energy, maximise)
    changes, converged = iterate(messages.sweep, max_iter, tolerance, damping)
    labels, marginals, log_z = messages.read()
    labels, marginals = labels.reshape(energy.shape), marginals.reshape(energy.unary.shape)
    return Result(labels, energy(labels), marginals, converged, changes, log_z)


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
    n : int, default 1
        How many labellings.
    random_state : int, Generator or None, default 0
    gibbs_sweeps : int, default 1
        How often each node is then drawn again given all others, which lessens the error on loops.
    max_iter : int, default 10
        The most iterations of belief propagation.
    tolerance : float, default 0.001
        As in `belief_propagation`.
    damping : float in [0, 1), default 0.0
        As in `belief_propagation`.

    Returns
    -------
    ndarray of shape (n, *energy.shape)
        Independent draws of equal weight, which may repeat.

    References
    ----------
    Kumar, Torr and Zisserman, "OBJ CUT", CVPR 2005.

    Examples
    --------
    >>> draws = sample(Energy.graph([[0, 0], [0, 0]], [(0, 1)], potts=np.inf), 50)
    >>> np.unique(draws, axis=0).tolist()
    [[0, 0], [1, 1]]
    """
    for name, count in ("n", n), ("gibbs_sweeps", gibbs_sweeps):
        if not isinstance(count, Integral) or count < 0:
            raise ValueError(f"{name} must be a whole number, 0 or more, not {count!r}")
    rng, messages = np.random.default_rng(random_state), _graph_messages(energy, maximise=False)
    iterate(messages.sweep, max_iter, tolerance, damping)
    draws = np.empty((n, energy.n_nodes), np.int64)
    for draw in draws:
        # On a loop, hard constraints can leave a late node with no label.
        if not any(
            messages.draw(rng.random((1 + gibbs_sweeps, len(draw))), draw) for _ in range(_ATTEMPTS)
        ):
            raise ValueError("sampling found no labelling that the infinite costs allow")
    return draws.reshape(n, *energy.shape)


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


class _Messages(Protocol):
    """The messages of one run, in the form that suits its energy."""

    def sweep(self, backwards: bool, damping: float) -> float:
        """Send every message once, and return the largest change."""

    def read(self) -> tuple[np.ndarray, np.ndarray, float | None]:
        """Return labels (n,), marginals (n, L) and, for sum-product, Bethe's log Z."""


def _graph_messages(energy: Energy, maximise: bool) -> GraphMessages:
    """Return messages that suit any number of labels."""
    return (GraphMessages if energy.truncated is None else _TruncatedMessages)(energy, maximise)


class _TruncatedMessages(GraphMessages):
    """Messages for a truncated prior as probabilities, with no logarithm in the loop.

    With h what the sender knows, f a compatible pair's probability and z the ceiling's, a message
    is z Σh + Σ (f − z) h, or max(z max h, max f h). As f ≥ z, no sum cancels, and no message falls
    below z times its peak, which keeps products of messages from rounding to 0. Where ceilings are
    too high for that, the general messages take over.
    """

    def __init__(self, energy: Energy, maximise: bool) -> None:
        super().__init__(energy, maximise)
        assert energy.truncated is not None
        self.prior = energy.truncated
        depths = self.costs.ravel().clip(max=2 * _HEAVIEST_NODE / UNIT) * UNIT
        loads = np.bincount(energy.links.ravel(), depths.repeat(2))
        self.is_safe = loads.max(initial=0) <= _HEAVIEST_NODE
        self.floors, self.odds = np.exp(-depths), np.ones_like(self.heard)
        self.own = np.exp(self.unary.clip(max=1000 / UNIT) * -UNIT)
        self.is_ahead = False

    def sweep(self, backwards: bool, damping: float) -> float:
        if not self.is_safe:
            return super().sweep(backwards, damping)
        self.is_ahead = True
        return _sweep(
            self.order if backwards else self.order[::-1].copy(),
            self.own,
            self.odds,
            (self.starts, self.replies, self.sides),
            (self.prior.firsts, self.prior.ends, self.lists[4], self.floors),
            self.maximise,
            damping,
        )

    def settle(self) -> None:
        if self.is_ahead:
            self.heard, self.is_ahead = np.log(self.odds) / -UNIT, False


@kernel
def _sweep(
    order: np.ndarray,
    own: np.ndarray,
    odds: np.ndarray,
    slots: tuple[np.ndarray, ...],
    prior: tuple[np.ndarray, ...],
    maximise: bool,
    damping: float,
) -> float:
    """Send every message, and return the largest change in units of cost."""
    starts, replies, sides = slots
    firsts, ends, gains, floors = prior
    size, largest = own.shape[1], 1.0
    belief, known, fresh = np.empty(size), np.empty(size), np.empty(size)
    for node in order:
        for a in range(size):
            belief[a] = own[node, a]
        for slot in range(starts[node], starts[node + 1]):
            for a in range(size):
                belief[a] *= odds[slot, a]
        for slot in range(starts[node], starts[node + 1]):
            edge, end = sides[slot] // 2, sides[slot] % 2
            low, high = firsts[edge], firsts[edge + 1]
            senders, receivers, gain = ends[end, low:high], ends[1 - end, low:high], gains[low:high]
            for a in range(size):
                known[a] = belief[a] / odds[slot, a]
            if maximise:
                floor = floors[edge]
                fresh[:] = floor * _peak(known)
                for pair in range(len(gain)):
                    offer = (gain[pair] + floor) * known[senders[pair]]
                    fresh[receivers[pair]] = max(fresh[receivers[pair]], offer)
            else:
                fresh[:] = floors[edge] * known.sum()
                for pair in range(len(gain)):
                    fresh[receivers[pair]] += gain[pair] * known[senders[pair]]
            scale, old = 1 / _peak(fresh), odds[replies[slot]]
            if damping:
                for b in range(size):
                    fresh[b] *= (old[b] / (scale * fresh[b])) ** damping
            for b in range(size):
                new = scale * fresh[b]
                known[b], old[b] = max(new, old[b]) / min(new, old[b]), new
            largest = max(largest, _peak(known))
    return np.log(largest)


@kernel
def _peak(values: np.ndarray) -> float:
    """The largest of values that are 0 or more. Their bits sort alike, and integers vectorise."""
    bits, peak = values.view(np.int64), 0
    for index in range(len(bits)):
        peak = max(peak, bits[index])
    return np.int64(peak).view(np.float64)
