"""Learn the weights of the field's terms from what belief propagation makes of them."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from learnseg._consistency import require
from learnseg._parallel import thread_map
from learnseg.nicrf.field import DISTANCES, TermWeights, solve
from learnseg.nicrf.pair_tables import PairTables

_N_CROPS = 200
_LARGEST = 8.0


def learn_weights(
    crops: Sequence[np.ndarray],
    unaries: Sequence[np.ndarray],
    masks: Sequence[np.ndarray],
    tables: PairTables,
    *,
    n_iterations: int = 6,
    n_jobs: int | None = 1,
) -> TermWeights:
    """Return the weights under which BP's marginals have the least squared error.

    There is one for each kind of unary, one for the pairs at each distance, and a bias.

    Parameters
    ----------
    crops : sequence of (H, W, C) uint8 arrays
        At most 200 are used, evenly spaced.
    unaries : sequence of (H, W) or (kinds, H, W) arrays
        Log-odds from classifiers that did not train on these objects.
    masks : sequence of (H, W) arrays
        The object's share of each cell.
    tables : PairTables
    n_iterations : int
        As many as segmenting will run.
    n_jobs : int or None
    """
    require(len(crops) == len(unaries) == len(masks) > 0, "each crop needs unaries and a mask")
    cases = [
        (np.reshape(unaries[i], (-1, *tables.shape)), tables.look_up(crops[i]), masks[i])
        for i in range(0, len(crops), -(-len(crops) // _N_CROPS))
    ]
    n_kinds, n_offsets = len(cases[0][0]), len(tables.offsets)
    _, firsts, rings = np.unique(DISTANCES[:n_offsets], return_index=True, return_inverse=True)

    def unpack(values: np.ndarray) -> TermWeights:
        return TermWeights(values[:n_kinds], values[n_kinds:-1][rings], float(values[-1]))

    def loss(values: np.ndarray, iterations: int) -> float:
        weights = unpack(values)

        def error(case: tuple[np.ndarray, np.ndarray, np.ndarray]) -> float:
            log_odds, costs, mask = case
            marginals = solve(log_odds, costs, weights, iterations).marginals
            assert marginals is not None
            return float(np.square(marginals[..., 1] - mask).sum())

        # The logarithm makes the stopping rule relative.
        return float(np.log(sum(thread_map(error, cases, n_jobs)) + 1e-6))

    preset = TermWeights.preset(2 * n_offsets, n_unaries=n_kinds)
    start = np.concatenate([preset.unaries, preset.pairs[firsts] / 2, [0.0]])
    bounds = [*[(0, _LARGEST)] * (len(start) - 1), (-_LARGEST, _LARGEST)]
    options = {"eps": 5e-3, "ftol": 2e-5, "maxfun": 20 * len(start), "maxls": 12}
    # Blend the unaries alone first: with strong pairs, the descent can stall.
    for iterations in 0, n_iterations:
        start = minimize(loss, start, (iterations,), "L-BFGS-B", bounds=bounds, options=options).x
    return unpack(start)
