"""Belief propagation on two-label grids, with one number a message and no logarithm in the loop.

Any finite 2×2 table is a constant, a cost for each pixel's label 1, and a coupling J paid where
the labels differ. With w = exp(-J), a pixel with odds b that was sent the odds m answers
(w m + b) / (m + w b). Pixels lie in one flat row, and pairs that leave the grid have w = 1, which
sends the neutral message 1: the loops have no border cases.
"""

import math

import numpy as np

from learnseg._jit import kernel
from learnseg.inference.energy import Energy

_BLOCK = 128  # Pixels that send together. Later blocks already hear from earlier ones.
_CERTAIN = 20.0  # Log-odds this far beyond all couplings no longer alter a message.
_LARGEST_COST = 1e6  # Splitting a table with larger entries would round small costs away.
_FLOAT32_RANGE = 85.0
_FLOAT64_COUPLING = 160.0  # The most at one pixel, for which no product overflows.
_TIE = 1e-4


def binary_messages(energy: Energy, maximise: bool) -> "BinaryMessages | None":
    """Return messages for a two-label grid, or None if odds cannot represent this energy."""
    if not energy.is_grid or energy.n_labels != 2:
        return None
    if max(energy.pairwise.max(initial=0), -energy.pairwise.min(initial=0)) > _LARGEST_COST:
        return None
    height, width = energy.shape
    inside = (np.abs(energy.links) < energy.shape).all(axis=1)
    shifts = np.where(inside, energy.links @ (width, 1), 0)
    margin = -(-int(np.abs(shifts).max(initial=0)) // _BLOCK) * _BLOCK
    length = -(-energy.n_nodes // _BLOCK) * _BLOCK + 2 * margin
    couplings = np.zeros((len(shifts), length))
    field, load = np.zeros(length), np.zeros(length)
    constant = _split(
        energy.pairwise.ravel(),
        energy.is_potts,
        *energy.steps,
        energy.links,
        height,
        width,
        margin,
        couplings,
        field,
        load,
    )
    if (heaviest := load.max()) > _FLOAT64_COUPLING:
        return None
    return BinaryMessages(energy, maximise, shifts, margin, couplings, field, constant, heaviest)


class BinaryMessages:
    """`odds[2k, p]` is what pixel p hears from p + offset k, `odds[2k + 1, p]` from p - offset."""

    def __init__(
        self,
        energy: Energy,
        maximise: bool,
        shifts: np.ndarray,
        margin: int,
        couplings: np.ndarray,
        field: np.ndarray,
        constant: float,
        heaviest: float,
    ) -> None:
        self.maximise, self.shifts, self.margin = maximise, shifts, margin
        self.pixels = slice(margin, margin + energy.n_nodes)
        self.unary, self.field, self.constant = energy.unary.reshape(-1, 2), field, constant
        strongest = max(couplings.max(initial=0), -couplings.min(initial=0))
        fits = 2 * (heaviest + strongest) + _CERTAIN < _FLOAT32_RANGE
        dtype = np.float32 if fits else np.float64
        self.logit = -field
        with np.errstate(over="ignore"):
            self.logit[self.pixels] += np.subtract(*self.unary.T, dtype=np.float64)
        bound = heaviest + _CERTAIN
        self.prior = np.exp(self.logit.clip(-bound, bound), dtype=dtype)
        self.weights = np.negative(couplings, dtype=dtype)
        np.exp(self.weights, out=self.weights)
        self.odds = np.ones((2 * len(shifts), len(field)), dtype)

    def sweep(self, backwards: bool, damping: float) -> float:
        shares = np.array([damping, 1 - damping], self.odds.dtype)
        arrays = self.prior, self.weights, self.odds, self.shifts, shares
        return math.log(_sweep(*arrays, self.margin, self.maximise, backwards))

    def read(self) -> tuple[np.ndarray, np.ndarray, float | None]:
        heard = np.log(self.odds.prod(axis=0), dtype=np.float64)
        logit = self.logit + heard
        with np.errstate(over="ignore"):
            off, on = 1 / (1 + np.exp(logit)), 1 / (1 + np.exp(-logit))
        marginals = np.column_stack([off[self.pixels], on[self.pixels]])
        labels = (logit > 0).astype(np.int64)
        if self.maximise:
            _break_ties(labels, logit, self.weights, self.odds, self.shifts, self.margin)
            return labels[self.pixels], marginals, None
        # A pixel's normaliser is its likelier label's weight over that label's probability.
        cost = np.minimum(self.unary[:, 0], self.unary[:, 1] + (self.field - heard)[self.pixels])
        terms = _pair_terms(off, on, self.weights, self.odds, self.shifts, self.margin)
        log_z = np.log((terms / np.maximum(off, on))[self.pixels]).sum() - cost.sum()
        return labels[self.pixels], marginals, float(log_z - self.constant)


@kernel
def _split(
    costs: np.ndarray,
    potts: bool,
    link_step: int,
    pixel_step: int,
    offsets: np.ndarray,
    height: int,
    width: int,
    margin: int,
    couplings: np.ndarray,
    field: np.ndarray,
    load: np.ndarray,
) -> float:
    """Fill in couplings, label 1's costs and each pixel's sum of |J|; return the constant."""
    constant = 0.0
    for link in range(len(offsets)):
        dy, dx = offsets[link, 0], offsets[link, 1]
        for y in range(max(0, -dy), min(height, height - dy)):
            for x in range(max(0, -dx), min(width, width - dx)):
                # Unsigned indices spare the test for negative ones.
                row = link * link_step + (y * width + x) * pixel_step
                first = np.uint64(margin + y * width + x)
                second = np.uint64(margin + (y + dy) * width + x + dx)
                if potts:
                    coupling = np.float64(costs[np.uint64(row)])
                else:
                    neither = np.float64(costs[np.uint64(4 * row)])
                    second_on = costs[np.uint64(4 * row + 1)] - neither
                    first_on = costs[np.uint64(4 * row + 2)] - neither
                    both = costs[np.uint64(4 * row + 3)] - neither
                    coupling = (first_on + second_on - both) / 2
                    field[first] += first_on - coupling
                    field[second] += second_on - coupling
                    constant += neither
                couplings[link, first] = coupling
                load[first] += abs(coupling)
                load[second] += abs(coupling)
    return constant


@kernel
def _sweep(
    prior: np.ndarray,
    weights: np.ndarray,
    odds: np.ndarray,
    shifts: np.ndarray,
    shares: np.ndarray,
    margin: int,
    maximise: bool,
    backwards: bool,
) -> float:
    """Send every message, and return the largest factor by which one changed."""
    keep, take = shares[0], shares[1]
    belief = np.empty(_BLOCK, odds.dtype)
    fresh = np.empty(_BLOCK, odds.dtype)
    heard = np.empty((len(odds), _BLOCK), odds.dtype)
    change = np.ones(_BLOCK, odds.dtype)
    n_blocks = (len(prior) - 2 * margin) // _BLOCK
    for block in range(n_blocks):
        start = margin + _BLOCK * (n_blocks - 1 - block if backwards else block)
        here = np.uint64(start)
        for i in range(_BLOCK):
            belief[i] = prior[here + np.uint64(i)]
        for side in range(len(odds)):
            for i in range(_BLOCK):
                heard[side, i] = odds[side, here + np.uint64(i)]
                belief[i] *= heard[side, i]
        for side in range(len(odds)):
            link, back = side // 2, side ^ 1
            there = np.uint64(start - shifts[link] if side % 2 else start + shifts[link])
            pair = there if side % 2 else here
            if maximise:
                for i in range(_BLOCK):
                    w, m, b = weights[link, pair + np.uint64(i)], heard[side, i], belief[i]
                    fresh[i] = max(w * m, b) / max(m, w * b)
            else:
                for i in range(_BLOCK):
                    w, m, b = weights[link, pair + np.uint64(i)], heard[side, i], belief[i]
                    fresh[i] = (w * m + b) / (m + w * b)
            if keep > 0:  # Mix probabilities, as mixing odds would favour label 1.
                for i in range(_BLOCK):
                    old, new = odds[back, there + np.uint64(i)], fresh[i]
                    kept, taken = keep + keep * new, take + take * old
                    fresh[i] = (kept * old + taken * new) / (kept + taken)
            for i in range(_BLOCK):
                old, new = odds[back, there + np.uint64(i)], fresh[i]
                change[i] = max(change[i], max(old, new) / min(old, new))
                odds[back, there + np.uint64(i)] = new
    largest = 1.0
    for i in range(_BLOCK):
        largest = max(largest, change[i])
    return largest


@kernel
def _pair_terms(
    off: np.ndarray,
    on: np.ndarray,
    weights: np.ndarray,
    odds: np.ndarray,
    shifts: np.ndarray,
    margin: int,
) -> np.ndarray:
    """Multiply, at each first pixel, its pairs' normalisers over those of their two pixels."""
    terms = np.ones(len(on))
    for link in range(len(shifts)):
        here, there = np.uint64(margin), np.uint64(margin + shifts[link])
        for i in range(len(on) - 2 * margin):
            p, q = here + np.uint64(i), there + np.uint64(i)
            p_on, q_on = on[p] / odds[2 * link, p], on[q] / odds[2 * link + 1, q]
            differ = off[p] * q_on + p_on * off[q]
            terms[p] *= off[p] * off[q] + p_on * q_on + weights[link, p] * differ
    return terms


@kernel
def _break_ties(
    labels: np.ndarray,
    logit: np.ndarray,
    weights: np.ndarray,
    odds: np.ndarray,
    shifts: np.ndarray,
    margin: int,
) -> None:
    """Label tied pixels one by one, each given its neighbours, so as not to mix two optima."""
    seen = np.zeros(len(logit), np.bool_)
    queue = np.empty(len(logit), np.int64)
    tied = np.abs(logit) < _TIE
    head = tail = 0
    for root in range(margin, len(logit) - margin):
        if tied[root] and not seen[root]:
            queue[tail], seen[root] = root, True
            tail += 1
        while head < tail:
            p = queue[head]
            head += 1
            labels[p] = logit[p] > 0
            for side in range(len(odds)):
                link = side // 2
                q = p - shifts[link] if side % 2 else p + shifts[link]
                weight = weights[link, q if side % 2 else p]
                if weight != 1 and tied[q]:
                    logit[q] += np.log(weight) * (1 - 2 * labels[p]) - np.log(odds[side ^ 1, q])
                    if not seen[q]:
                        queue[tail], seen[q] = q, True
                        tail += 1
