"""Belief propagation for a truncated prior, on probabilities, with no logarithm in the loop.

With h what the sender knows, f a compatible pair's probability and z the ceiling's, a message is
z Σh + Σ (f − z) h, or max(z max h, max f h). As f ≥ z, no sum cancels, and no message falls below z
times its peak: that is what keeps products of messages from rounding to 0.
"""

import numpy as np

from learnseg._jit import kernel
from learnseg.inference.energy import Energy
from learnseg.inference.graph_messages import UNIT, GraphMessages

_HEAVIEST_NODE = 300.0  # The most that the cost ranges of a node's edges may add up to.


class TruncatedMessages(GraphMessages):
    """Sweeps on probabilities where they are safe. All else is left to the general messages."""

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
def _peak(values: np.ndarray) -> float:
    """The largest of values that are 0 or more. Their bits sort alike, and integers vectorise."""
    bits, peak = values.view(np.int64), 0
    for index in range(len(bits)):
        peak = max(peak, bits[index])
    return np.int64(peak).view(np.float64)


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
