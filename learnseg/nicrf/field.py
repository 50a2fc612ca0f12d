"""The random field: weighted unaries and pair tables, solved by loopy belief propagation."""

from dataclasses import dataclass

import numpy as np

from learnseg._consistency import require, require_table
from learnseg.inference import Energy, Result, belief_propagation
from learnseg.nicrf.pair_tables import COST_UNIT, NEIGHBOURHOODS, OFFSETS
from learnseg.pixels.storage import storable

DISTANCES = np.hypot(*np.transpose(OFFSETS))
MAX_WEIGHT = 100.0

# What the preset weights of a pixel's pairs add up to, counting each pair once.
_PRESET_TOTAL = 2.0


@storable
@dataclass(frozen=True, eq=False)
class TermWeights:
    """A weight for each kind of unary and for each offset's pairs, and a bias for the object."""

    unaries: np.ndarray
    pairs: np.ndarray
    bias: float = 0.0

    def __post_init__(self) -> None:
        for name, weights in ("unary", self.unaries), ("pair", self.pairs):
            require_table(f"{name} weights", weights, (np.size(weights),), float, 0, MAX_WEIGHT)
        require(len(self.unaries) and 2 * len(self.pairs) in NEIGHBOURHOODS, "bad weights")
        require(abs(self.bias) <= MAX_WEIGHT, "bad bias")

    @classmethod
    def preset(cls, neighbours: int, decay: float = 1.0, n_unaries: int = 1) -> "TermWeights":
        """Average the unaries, and weigh pairs by their distance to the power of `-decay`."""
        pairs = DISTANCES[: neighbours // 2] ** -decay
        return cls(np.full(n_unaries, 1 / n_unaries), _PRESET_TOTAL * pairs / pairs.sum())

    def log_odds(self, unaries: np.ndarray) -> np.ndarray:
        """Blend (kinds, H, W) log-odds into one float32 map."""
        return (np.einsum("k,kyx->yx", self.unaries, unaries) + self.bias).astype(np.float32)


def solve(
    unaries: np.ndarray, pair_costs: np.ndarray, weights: TermWeights, n_iterations: int
) -> Result:
    """Run sum-product BP on (kinds, H, W) log-odds and the costs from `PairTables.look_up`."""
    log_odds = weights.log_odds(unaries)
    scales = (COST_UNIT * weights.pairs).astype(np.float32).reshape(-1, 1, 1, 1, 1)
    unary = np.stack([np.zeros_like(log_odds), -log_odds], axis=-1)
    energy = Energy.grid(unary, OFFSETS[: len(pair_costs)], pair_costs * scales)
    return belief_propagation(energy, max_iter=n_iterations, tolerance=0.01)
