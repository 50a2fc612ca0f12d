"""Graph cuts: one minimum cut for two labels, and alpha-expansion for more.

Boykov, Veksler and Zabih, "Fast approximate energy minimization via graph cuts", PAMI, 2001.

This is the only module that imports PyMaxflow, which is licensed under the GPL.
"""

from functools import partial

import numpy as np

from learnseg._jit import kernel
from learnseg.inference.energy import INFEASIBLE, Energy, Result

_SCALE = 2.0**-64  # Exact, and keeps sums of the largest floats finite.


def graph_cut(energy: Energy) -> Result:
    """Minimise an energy by graph cuts: exactly for two labels, by alpha-expansion for more.

    Two-label tables must be submodular: cost(0, 0) + cost(1, 1) <= cost(0, 1) + cost(1, 0). With
    more labels every expansion move must be, which holds for metrics such as Potts weights of 0
    or more. Anything else raises ValueError. Infinite costs are hard constraints.

    Parameters
    ----------
    energy : Energy

    Returns
    -------
    Result
        Without marginals.

    References
    ----------
    Boykov, Veksler and Zabih, "Fast approximate energy minimization via graph cuts", PAMI, 2001.

    Kolmogorov and Zabih, "What energy functions can be minimized via graph cuts?", PAMI, 2004.

    Examples
    --------
    >>> energy = Energy.grid([[[0, np.inf], [1, 0], [0, 3]]], [(0, 1)], potts=2)
    >>> graph_cut(energy).labels.tolist()
    [[0, 0, 0]]
    """
    energy = energy.dense()
    edges, rows = energy.pairs()
    unary = np.multiply(energy.unary.reshape(energy.n_nodes, -1), _SCALE, dtype=np.float64)
    unary -= unary.min(axis=1, keepdims=True)
    pairwise = np.multiply(energy.pairwise, _SCALE, dtype=np.float64)
    rounding = 4 * float(np.finfo(energy.pairwise.dtype).eps)
    if energy.is_potts:
        _require_submodular(pairwise[rows] < 0, edges)
    if energy.n_labels != 2:
        labels = _alpha_expansion(unary, edges, pairwise, rows, rounding)
    elif energy.is_potts:
        labels = _min_cut(unary, edges, pairwise[rows], pairwise[rows])
    else:
        labels = _cut_tables(unary, edges, pairwise[rows], rounding)
    labels = labels.reshape(energy.shape)
    value = energy(labels)
    if value == np.inf and energy.n_labels != 2:
        raise ValueError("alpha-expansion found no labelling that the infinite costs allow")
    return Result(labels, value)


def _alpha_expansion(
    unary: np.ndarray, edges: np.ndarray, pairwise: np.ndarray, rows: np.ndarray, rounding: float
) -> np.ndarray:
    """Let each label in turn take whichever nodes it should, until none gains anything."""
    # The start may break a pair's hard constraint, and moves must be able to mend one at a time.
    largest = _finite_size(pairwise).max(axis=tuple(range(1, pairwise.ndim)))
    barrier = 4 * (_finite_size(unary).sum() + largest[rows].sum()) or 1.0
    pairwise = np.minimum(pairwise, barrier)
    if pairwise.ndim == 1:
        expand = partial(_expand_potts, unary, edges, pairwise[rows])
    else:
        expand = partial(_expand_tables, unary, edges, pairwise, rows, rounding)
    labels, alpha, idle, size = unary.argmin(axis=1), 0, 0, unary.shape[1]
    while idle < size:
        moved, gains = expand(labels, alpha)
        idle += 1
        # Summing differences keeps a small gain visible beside huge costs that stay.
        if gains.sum() > 1e-14 * np.abs(gains).sum():
            labels, idle = moved, 1
        alpha = (alpha + 1) % size
    return labels


def _expand_tables(
    unary: np.ndarray,
    edges: np.ndarray,
    pairwise: np.ndarray,
    rows: np.ndarray,
    rounding: float,
    labels: np.ndarray,
    alpha: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels after the best move to `alpha`, and what each term gains by it."""
    nodes, choices = np.arange(len(unary)), np.stack([labels, np.full_like(labels, alpha)])
    tables = pairwise[rows, choices[:, None, edges[:, 0]], choices[None, :, edges[:, 1]]]
    costs = unary[nodes, choices].T
    moves = _cut_tables(costs, edges, tables.transpose(2, 0, 1), rounding)
    moved = choices[moves, nodes]
    after = pairwise[rows, moved[edges[:, 0]], moved[edges[:, 1]]]
    return moved, np.append(costs[:, 0] - costs[nodes, moves], tables[0, 0] - after)


def _expand_potts(
    unary: np.ndarray, edges: np.ndarray, weights: np.ndarray, labels: np.ndarray, alpha: int
) -> tuple[np.ndarray, np.ndarray]:
    """`_expand_tables` for Potts weights, on a graph of only the nodes that can change."""
    free, *graph = _potts_move(unary, edges, weights, labels, alpha)
    taken, moved = free[_min_cut(*graph) > 0] if len(free) else free, labels.copy()
    moved[taken] = alpha
    own_gains = unary[taken, labels[taken]] - unary[taken, alpha]
    return moved, np.append(own_gains, _pair_gains(edges, weights, labels, moved))


@kernel
def _potts_move(
    unary: np.ndarray, edges: np.ndarray, weights: np.ndarray, labels: np.ndarray, alpha: int
) -> tuple[np.ndarray, ...]:
    """Return the nodes that are not yet `alpha`, and `_min_cut`'s arguments for them."""
    numbers, free = np.empty(len(labels), np.int64), np.empty(len(labels), np.int64)
    costs, n_free = np.empty((len(labels), 2)), 0
    for node, label in enumerate(labels):
        numbers[node], free[n_free] = n_free, node
        costs[n_free, 0], costs[n_free, 1] = unary[node, label], unary[node, alpha]
        n_free += label != alpha
    ends, n_pairs = np.empty((len(edges), 2), np.int64), 0
    rising, falling = np.empty(len(edges)), np.empty(len(edges))
    for edge, weight in enumerate(weights):
        one, other = edges[edge, 0], edges[edge, 1]
        if labels[one] == alpha:
            one, other = other, one
        if labels[one] == alpha:
            continue
        # A pair that differs already pays, unless its first node moves and the other is then alpha.
        alike = labels[one] == labels[other]
        costs[numbers[one], 0] += 0 if alike else weight
        if labels[other] != alpha:
            ends[n_pairs, 0], ends[n_pairs, 1] = numbers[one], numbers[other]
            rising[n_pairs], falling[n_pairs] = weight if alike else 0, weight
            n_pairs += 1
    return free[:n_free], costs[:n_free], ends[:n_pairs], rising[:n_pairs], falling[:n_pairs]


@kernel
def _pair_gains(
    edges: np.ndarray, weights: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    gains, count = np.empty(len(edges)), 0
    for edge, weight in enumerate(weights):
        one, other = edges[edge, 0], edges[edge, 1]
        differed, differs = before[one] != before[other], after[one] != after[other]
        if differed != differs:
            gains[count], count = weight if differed else -weight, count + 1
    return gains[:count]


def _cut_tables(
    unary: np.ndarray, edges: np.ndarray, tables: np.ndarray, rounding: float
) -> np.ndarray:
    """Move each row's and column's least cost to its node. A submodular diagonal is then zero."""
    tables = np.ascontiguousarray(tables.transpose(1, 2, 0))
    slack = rounding * _finite_size(tables).max(axis=(0, 1))
    unary = unary.copy()
    for end in range(2):
        least = tables.min(axis=1 - end, keepdims=True)
        if np.isinf(lowest := least.min(axis=end, keepdims=True)).any():
            raise ValueError(INFEASIBLE)
        for label, costs in enumerate((least - lowest).reshape(2, -1)):
            unary[:, label] += np.bincount(edges[:, end], costs, len(unary))
        # A forbidden row becomes a copy of the other, which leaves the pair nothing to say.
        forbidden = np.isinf(least)
        tables -= np.where(forbidden, 0, least)
        tables = np.where(forbidden, np.flip(tables, end), tables)
    _require_submodular(tables[0, 0] + tables[1, 1] > slack, edges)
    return _min_cut(unary, edges, tables[0, 1], tables[1, 0])


def _min_cut(
    unary: np.ndarray, edges: np.ndarray, rising: np.ndarray, falling: np.ndarray
) -> np.ndarray:
    """Minimise with `rising` paid for the labels (0, 1) and `falling` for (1, 0)."""
    import maxflow

    least = unary.min(axis=1, keepdims=True)
    if np.isinf(least).any():
        raise ValueError(INFEASIBLE)
    costs = [*(unary - least).T, rising, falling]
    # PyMaxflow would subtract infinities, so they become more than any permitted cut can cost.
    barrier = 4 * sum(_finite_size(part).sum() for part in costs) or 1.0
    off, on, rising, falling = (np.minimum(part, barrier) for part in costs)
    graph = maxflow.GraphFloat(len(unary), len(edges))
    nodes = graph.add_nodes(len(unary))
    graph.add_grid_tedges(nodes, on, off)
    if len(edges):
        graph.add_edges(edges[:, 0], edges[:, 1], rising, falling)
    if graph.maxflow() > barrier / 2:
        raise ValueError(INFEASIBLE)
    return graph.get_grid_segments(nodes).astype(np.int64)


def _require_submodular(broken: np.ndarray, edges: np.ndarray) -> None:
    if broken.any():
        first, second = edges[broken.argmax()]
        raise ValueError(
            f"graph cuts need submodular costs, but those of {broken.sum()} pairs are not, such "
            f'as nodes {first} and {second}; use belief_propagation(energy, mode="max")'
        )


def _finite_size(costs: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(costs), 0, np.abs(costs))
