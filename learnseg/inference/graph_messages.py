"""Belief propagation on any energy, with messages held as costs.

Nothing is ever subtracted from a belief: what a node knows apart from one neighbour is summed
afresh, so that an infinite or huge message cannot erase the small ones beside it.
"""

import numpy as np

from learnseg._jit import kernel
from learnseg.inference.energy import INFEASIBLE, Energy

# Costs are held in this unit, a power of two, so that sums of the largest floats stay finite.
UNIT = 2.0**64
# Hard constraints on a loop make messages grow without end, but only a proof may forbid a label.
_CEILING = 2.0**990
_ROUNDING = 1e-13  # A smaller relative change in a message is none.
_MAX_IMPROVEMENTS = 20


class GraphMessages:
    """Slots `starts[i]` to `starts[i + 1]` hold node i's neighbours and what it hears from them."""

    def __init__(self, energy: Energy, maximise: bool) -> None:
        self.maximise = maximise
        edges, rows = energy.pairs()
        ends = edges.ravel()
        order = np.argsort(ends, kind="stable")
        slots = np.empty_like(order)
        slots[order] = np.arange(len(order))
        self.starts = np.append(0, np.bincount(ends, minlength=energy.n_nodes).cumsum())
        self.neighbours, self.replies = ends[order ^ 1], slots[order ^ 1]
        self.sides = order
        self.rows, self.is_second = rows[order // 2], order % 2 == 1
        self.order = _breadth_first(self.starts, self.neighbours)

        # Taking out each table's least cost keeps a huge constant from hiding small differences.
        unary = np.divide(energy.unary.reshape(energy.n_nodes, -1), UNIT, dtype=np.float64)
        self.costs = np.divide(energy.pairwise, UNIT, dtype=np.float64)
        least = unary.min(axis=1, keepdims=True)
        self.unary, self.constant = unary - least, least.sum()
        none = np.empty(0, np.int64)
        self.lists = np.empty((0, 0), np.int64), none, none, np.empty(0), np.empty(0)
        if (prior := energy.truncated) is not None:
            counts, least = np.diff(prior.firsts), np.where(np.isinf(self.costs), 0, self.costs)
            listed = prior.costs / UNIT
            least[counts > 0] = np.minimum.reduceat(listed, prior.firsts[:-1][counts > 0])
            listed -= least.repeat(counts)
            self.costs = (self.costs - least).reshape(-1, 1, 1)
            # What a pair's probability has over the ceiling's: never negative, so no sum cancels.
            with np.errstate(over="ignore"):
                gains = listed * -UNIT
                np.exp(gains, out=gains)
                gains -= np.exp(self.costs * -UNIT).repeat(counts)
            heads, partners, numbers = energy.lists
            self.lists = heads, partners, numbers, listed, gains
            self.constant += least.sum()
        elif energy.is_potts:
            # A Potts table has one row: the costs of equal and of different labels.
            self.constant += np.minimum(self.costs, 0)[rows].sum()
            self.costs = np.column_stack([-self.costs, self.costs]).clip(0).reshape(-1, 1, 2)
        else:
            least = self.costs.min(axis=(1, 2), keepdims=True)
            self.costs -= np.where(np.isinf(least), 0, least)
            self.constant += least[rows].sum()
        self.potts = energy.is_potts
        self.heard = np.zeros((len(ends), energy.n_labels))

    def sweep(self, backwards: bool, damping: float) -> float:
        """Send every message once, and return the largest change."""
        # Leaves first and then root first, which solves a tree in two sweeps.
        order = self.order if backwards else self.order[::-1].copy()
        change = _sweep(order, self.unary, self.heard, *self._graph(), self.maximise, damping)
        if np.isnan(change):
            raise ValueError(INFEASIBLE)
        return change

    def settle(self) -> None:
        """Bring `heard` up to date, where sweeps keep the messages in another form."""

    def read(self) -> tuple[np.ndarray, np.ndarray, float | None]:
        """Return labels (n,), marginals (n, L) and, for sum-product, Bethe's log Z."""
        self.settle()
        beliefs = _beliefs(self.unary, self.heard, self.starts)
        least = beliefs.min(axis=1, keepdims=True)
        if np.isinf(least).any():
            raise ValueError(INFEASIBLE)
        with np.errstate(over="ignore"):
            marginals = np.exp((least - beliefs) * UNIT)
        marginals /= marginals.sum(axis=1, keepdims=True)
        if self.maximise:
            labels = np.empty(len(beliefs), np.int64)
            self.draw(np.empty((0, len(labels))), labels)
            return labels, marginals, None
        free_energy = _free_energy(self.unary, self.heard, *self._graph()) + self.constant
        return beliefs.argmin(axis=1), marginals, -float(free_energy) * UNIT

    def draw(self, chances: np.ndarray, labels: np.ndarray) -> bool:
        """Fill `labels` from (sweeps, n) uniform numbers. Return False at a dead end."""
        self.settle()
        labels[:] = -1
        return self._label(self.order, self.heard, chances, labels)

    def decode(self, messages: np.ndarray, backwards: bool) -> np.ndarray:
        """Label nodes by their numbers, given what each end of each edge hears, (2 m, L)."""
        labels, order = np.full(len(self.order), -1), np.arange(len(self.order))
        order = order[::-1].copy() if backwards else order
        self._label(order, messages[self.sides] / UNIT, np.empty((0, 0)), labels)
        return labels

    def improve(self, labels: np.ndarray) -> np.ndarray:
        """Give each node its best label given all others, until none changes."""
        labels = labels.copy()
        for _ in range(_MAX_IMPROVEMENTS):
            before = labels.copy()
            self._label(self.order, self.heard, np.empty((0, 0)), labels)
            if (labels == before).all():
                break
        return labels

    def _label(
        self, order: np.ndarray, heard: np.ndarray, chances: np.ndarray, labels: np.ndarray
    ) -> bool:
        return _label_in_turn(order, self.unary, heard, *self._graph(), chances, labels)

    def _graph(self) -> tuple[tuple[np.ndarray, ...], np.ndarray, bool, tuple[np.ndarray, ...]]:
        slots = self.starts, self.neighbours, self.replies, self.rows, self.is_second
        return slots, self.costs, self.potts, self.lists


@kernel
def _breadth_first(starts: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    order = np.empty(len(starts) - 1, np.int64)
    seen = np.zeros(len(order), np.bool_)
    head = tail = 0
    for root in range(len(order)):
        if not seen[root]:
            order[tail], seen[root] = root, True
            tail += 1
        while head < tail:
            for slot in range(starts[order[head]], starts[order[head] + 1]):
                if not seen[neighbours[slot]]:
                    order[tail], seen[neighbours[slot]] = neighbours[slot], True
                    tail += 1
            head += 1
    return order


@kernel
def _either(a: float, b: float, maximise: bool) -> float:
    """The cost of two alternatives: the lesser, or that of their summed probability."""
    gap = abs(a - b) * UNIT
    if maximise or not gap < 37:
        return min(a, b)
    return min(a, b) - np.log(1 + np.exp(-gap)) / UNIT


@kernel
def _send(
    known: np.ndarray,
    table: np.ndarray,
    potts: bool,
    is_second: bool,
    maximise: bool,
    out: np.ndarray,
) -> None:
    """Write the cost of each of a neighbour's labels, given the costs `known` of the sender's."""
    size = len(known)
    if potts and not maximise and table[0, 0] == 0 and table[0, 1] * UNIT < 600:
        # The usual Potts pair is safe as probabilities, which take a third of the logarithms.
        least, total, leak = _least(known), 0.0, np.exp(-table[0, 1] * UNIT)
        for a in range(size):
            out[a] = np.exp((least - known[a]) * UNIT)
            total += out[a]
        for b in range(size):
            out[b] = least - np.log(leak * total + (1 - leak) * out[b]) / UNIT
        return
    if potts:  # Linear in the labels: all others are those before and those after.
        before = after = np.inf
        for b in range(size):
            out[b] = before
            before = _either(before, known[b], maximise) if b < size - 1 else before
        for b in range(size - 1, -1, -1):
            others = _either(out[b], after, maximise)
            out[b] = _either(known[b] + table[0, 0], others + table[0, 1], maximise)
            after = _either(after, known[b], maximise) if b else after
        return
    for b in range(size):
        least = np.inf
        for a in range(size):
            least = min(least, known[a] + (table[b, a] if is_second else table[a, b]))
        if not maximise and least < np.inf:
            total = 0.0
            for a in range(size):
                cost = known[a] + (table[b, a] if is_second else table[a, b])
                total += np.exp((least - cost) * UNIT)
            least -= np.log(total) / UNIT
        out[b] = least


@kernel
def _send_along(
    known: np.ndarray,
    costs: np.ndarray,
    potts: bool,
    lists: tuple[np.ndarray, ...],
    row: int,
    is_second: bool,
    maximise: bool,
    out: np.ndarray,
) -> None:
    """Like `_send`, but a truncated prior visits only its listed pairs."""
    heads, partners, numbers, listed, gains = lists
    if not len(heads):
        _send(known, costs[row], potts, is_second, maximise, out)
        return
    size, side = len(known), 2 * row + 1 - is_second
    least, ceiling = _least(known), costs[row, 0, 0]
    if not maximise and ceiling * UNIT < 600:
        # The ceiling's share of every message keeps these probabilities from rounding to 0.
        odds, total = np.empty(size), 0.0
        for a in range(size):
            odds[a] = np.exp((least - known[a]) * UNIT)
            total += odds[a]
        floor = total * np.exp(-ceiling * UNIT)
        unlisted = least - np.log(floor) / UNIT
        for b in range(size):
            gain = 0.0
            for entry in range(heads[side, b], heads[side, b + 1]):
                gain += gains[numbers[entry]] * odds[partners[entry]]
            out[b] = least - np.log(floor + gain) / UNIT if gain else unlisted
        return
    for a in range(0 if maximise else size):
        least = _either(least, known[a], maximise) if a else known[0]
    for b in range(size):
        best = least + ceiling
        for entry in range(heads[side, b], heads[side, b + 1]):
            cost = listed[numbers[entry]]
            if not maximise:
                cost -= np.log(-np.expm1((cost - ceiling) * UNIT)) / UNIT
            best = _either(best, known[partners[entry]] + cost, maximise)
        out[b] = best


@kernel
def _leave_one_out(
    unary: np.ndarray, heard: np.ndarray, first: int, last: int, out: np.ndarray
) -> None:
    """Write to `out[k]` a node's costs without the message in slot `first + k`."""
    for label in range(len(unary)):
        before, after = unary[label], 0.0
        for slot in range(first, last):
            out[slot - first, label] = before
            before += heard[slot, label]
        for slot in range(last - 1, first - 1, -1):
            out[slot - first, label] += after
            after += heard[slot, label]


@kernel
def _least(costs: np.ndarray) -> float:
    least = np.inf
    for label in range(len(costs)):
        least = min(least, costs[label])
    return least


@kernel
def _lower_to_zero(costs: np.ndarray) -> float:
    least = _least(costs)
    for label in range(len(costs)):
        costs[label] -= least
    return least


@kernel
def _sweep(
    order: np.ndarray,
    unary: np.ndarray,
    heard: np.ndarray,
    slots: tuple[np.ndarray, ...],
    costs: np.ndarray,
    potts: bool,
    lists: tuple[np.ndarray, ...],
    maximise: bool,
    damping: float,
) -> float:
    """Send every message. Return the largest change, or NaN if a node is left with no label."""
    starts, _, replies, rows, is_second = slots
    size = unary.shape[1]
    known, fresh = np.empty((0, size)), np.empty(size)
    change = 0.0
    for node in order:
        first, last = starts[node], starts[node + 1]
        if last - first > len(known):
            known = np.empty((last - first, size))
        _leave_one_out(unary[node], heard, first, last, known)
        for slot in range(first, last):
            own, reply = known[slot - first], replies[slot]
            if _lower_to_zero(own) == np.inf:
                return np.nan
            _send_along(own, costs, potts, lists, rows[slot], is_second[slot], maximise, fresh)
            if _lower_to_zero(fresh) == np.inf:
                return np.nan
            for label in range(size):
                old, new = heard[reply, label], fresh[label]
                if new < np.inf:
                    new = min(new, _CEILING)
                    # A gap that no probability survives would take for ever to close by halves.
                    if abs(new - old) * UNIT < 745:
                        new += damping * (old - new)
                if abs(new - old) > _ROUNDING * min(old, new):
                    change = max(change, min(abs(new - old) * UNIT, 1e308))
                heard[reply, label] = new
    return change


@kernel
def _beliefs(unary: np.ndarray, heard: np.ndarray, starts: np.ndarray) -> np.ndarray:
    beliefs = unary.copy()
    for node in range(len(unary)):
        for slot in range(starts[node], starts[node + 1]):
            for label in range(unary.shape[1]):
                beliefs[node, label] += heard[slot, label]
    return beliefs


@kernel
def _label_in_turn(
    order: np.ndarray,
    unary: np.ndarray,
    heard: np.ndarray,
    slots: tuple[np.ndarray, ...],
    costs: np.ndarray,
    potts: bool,
    lists: tuple[np.ndarray, ...],
    chances: np.ndarray,
    labels: np.ndarray,
) -> bool:
    """Label each node given those labelled before it. Return whether all had a permitted label.

    Each row of `chances` draws every node once. With no row, each takes its best label, and ties
    do not mix two optima.
    """
    starts, neighbours, _, rows, is_second = slots
    heads, partners, numbers, listed, _ = lists
    size, permitted = unary.shape[1], True
    own, pair = np.empty(size), np.empty(size)
    for turn in range(max(1, len(chances))):
        for node in order:
            for a in range(size):
                own[a] = unary[node, a]
            for slot in range(starts[node], starts[node + 1]):
                b, row = labels[neighbours[slot]], rows[slot]
                if b < 0:
                    for a in range(size):
                        own[a] += heard[slot, a]
                elif len(heads):
                    side = 2 * row + 1 - is_second[slot]
                    pair[:] = costs[row, 0, 0]
                    for entry in range(heads[side, b], heads[side, b + 1]):
                        pair[partners[entry]] = listed[numbers[entry]]
                    for a in range(size):
                        own[a] += pair[a]
                elif potts:
                    for a in range(size):
                        own[a] += costs[row, 0, int(a != b)]
                else:
                    for a in range(size):
                        own[a] += costs[row, b, a] if is_second[slot] else costs[row, a, b]
            best = 0
            for a in range(size):
                if own[a] < own[best]:
                    best = a
            least = own[best]
            permitted = permitted and least < np.inf
            if len(chances) and permitted:
                total = 0.0
                for a in range(size):
                    gap = (own[a] - least) * UNIT
                    total += np.exp(-gap) if gap < 45 else 0.0
                    own[a] = total
                for a in range(size):
                    if own[a] > chances[turn, node] * total:
                        best = a
                        break
            labels[node] = best
    return permitted


@kernel
def _free_energy(
    unary: np.ndarray,
    heard: np.ndarray,
    slots: tuple[np.ndarray, ...],
    costs: np.ndarray,
    potts: bool,
    lists: tuple[np.ndarray, ...],
) -> float:
    """Bethe's free energy: that of every pair, less each node's as often as it is overcounted."""
    starts, _, replies, rows, is_second = slots
    known, sent = np.empty_like(heard), np.empty(unary.shape[1])
    beliefs = _beliefs(unary, heard, starts)
    total = 0.0
    for node in range(len(unary)):
        first, last = starts[node], starts[node + 1]
        _leave_one_out(unary[node], heard, first, last, known[first:last])
        alone = np.inf
        for label in range(len(sent)):
            alone = _either(alone, beliefs[node, label], False)
        total += (1 - (last - first)) * alone
    for slot in range(len(heard)):
        if is_second[slot]:
            _send_along(known[slot], costs, potts, lists, rows[slot], is_second[slot], False, sent)
            pair = np.inf
            for label in range(len(sent)):
                pair = _either(pair, sent[label] + known[replies[slot], label], False)
            total += pair
    return total
