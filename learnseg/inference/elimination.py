"""Exact inference by variable elimination on pgmpy's factors, and export to its networks.

Koller and Friedman, "Probabilistic graphical models", 2009, chapters 9 and 10.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from learnseg.inference.energy import INFEASIBLE, Energy, Result

MAX_NODES = 2000
MAX_ENTRIES = 2**24
_SAFE_COST = 600  # exp(-745) rounds to 0, which is harmless only beside something far larger.
_TOO_STRONG = (
    "these costs conflict too strongly for exact inference, whose probabilities round to 0; "
    "scale them down, or use graph_cut or belief_propagation"
)


def exact(energy: Energy) -> Result:
    """Solve a small energy exactly, by variable elimination. Needs `pip install "learnseg[pgmpy]"`.

    An energy with over 2000 nodes, or whose elimination needs over 2**24 numbers, is refused.

    Parameters
    ----------
    energy : Energy

    Returns
    -------
    Result
        A labelling of least energy, with the true marginals and `log_z`.

    References
    ----------
    Koller and Friedman, "Probabilistic graphical models", 2009, chapters 9 and 10.

    Examples
    --------
    >>> result = exact(Energy.graph([[0, 2], [1, 0]], [(0, 1)], potts=3))
    >>> result.labels.tolist(), result.marginals.round(2).tolist()
    ([0, 0], [[0.75, 0.25], [0.67, 0.33]])
    """
    order = _elimination_order(energy)
    costs, constant = _scoped_costs(energy)
    underflows = []
    with np.errstate(under="call", call=lambda *_: underflows.append(True)):
        factors = _factors(costs)
        best, log_best = _eliminate(factors, order, "maximize")
        summed, log_z = _eliminate(factors, order, "marginalize")
    if underflows and min(log_best, log_z) < -_SAFE_COST:
        raise ValueError(_TOO_STRONG)
    if log_best == -np.inf:
        raise ValueError(INFEASIBLE)

    labels = np.zeros(energy.n_nodes, np.int64)
    marginals = np.empty((energy.n_nodes, energy.n_labels))
    for node in reversed(order):
        given = tuple(slice(None) if v == node else labels[v] for v in best[node].scope())
        labels[node] = best[node].values[given].argmax()
        # A node's table becomes its probability given the later nodes, and then their joint one.
        table = summed[node]
        if later := set(table.scope()) - {node}:
            parent = summed[min(later, key=order.index)]
            with np.errstate(invalid="ignore"):
                table.divide(_keep(table, later))
            table.product(_keep(parent, later))
        table.normalize()
        marginals[node] = _keep(table, {node}).values
    least = labels.reshape(energy.shape)
    return Result(
        least, energy(least), marginals.reshape(energy.unary.shape), log_z=log_z - constant
    )


def to_pgmpy(energy: Energy) -> Any:
    """Return a `pgmpy.models.DiscreteMarkovNetwork` with the energy's distribution.

    Variables are node numbers, with pixels counted by rows. Each factor is exp(-cost), scaled to a
    largest value of 1. Needs `pip install "learnseg[pgmpy]"`.

    Parameters
    ----------
    energy : Energy

    Returns
    -------
    pgmpy.models.DiscreteMarkovNetwork

    Examples
    --------
    >>> list(to_pgmpy(Energy.graph([[0, 2], [1, 0]], [(0, 1)], potts=1)).edges)
    [(0, 1)]
    """
    factors = _factors(_scoped_costs(energy)[0])
    from pgmpy.models import DiscreteMarkovNetwork

    network = DiscreteMarkovNetwork()
    network.add_nodes_from(range(energy.n_nodes))
    network.add_edges_from(factor.scope() for factor in factors if len(factor.scope()) == 2)
    network.add_factors(*factors)
    return network


def _elimination_order(energy: Energy) -> list[int]:
    """Take the node with the fewest neighbours first, and refuse what would not fit."""
    too_large = "this energy is too large for exact inference; use graph_cut or belief_propagation"
    if energy.n_nodes > MAX_NODES:
        raise ValueError(too_large)
    neighbours: dict[int, set[int]] = {node: set() for node in range(energy.n_nodes)}
    for a, b in energy.pairs()[0].tolist():
        neighbours[a].add(b)
        neighbours[b].add(a)
    order, entries = [], 0
    while neighbours:
        order.append(min(neighbours, key=lambda node: len(neighbours[node])))
        around = neighbours.pop(order[-1])
        entries += max(2, energy.n_labels) ** (len(around) + 1)
        if entries > MAX_ENTRIES:
            raise ValueError(too_large)
        for node in around:
            neighbours[node] = (neighbours[node] | around) - {node, order[-1]}
    return order


def _scoped_costs(energy: Energy) -> tuple[dict[tuple[int, ...], np.ndarray], float]:
    """Return one table for each node and each linked pair, lowered to 0, and what was taken out."""
    unary = energy.unary.reshape(energy.n_nodes, -1).astype(np.float64)
    costs: dict[tuple[int, ...], np.ndarray] = {(node,): row for node, row in enumerate(unary)}
    edges, rows = energy.pairs()
    for (a, b), table in zip(edges.tolist(), energy.tables(rows), strict=True):
        scope = min(a, b), max(a, b)
        costs[scope] = costs.get(scope, 0) + (table if a < b else table.T)
    constant = float(sum(table.min() for table in costs.values()))
    if constant == np.inf:
        raise ValueError(INFEASIBLE)
    return {scope: table - table.min() for scope, table in costs.items()}, constant


def _factors(costs: dict[tuple[int, ...], np.ndarray]) -> list[Any]:
    try:
        from pgmpy.factors.discrete import DiscreteFactor
    except ImportError as error:
        raise ImportError('this needs pgmpy: pip install "learnseg[pgmpy]"') from error
    return [DiscreteFactor(list(scope), t.shape, np.exp(-t)) for scope, t in costs.items()]


def _eliminate(factors: list[Any], order: list[int], how: str) -> tuple[dict[int, Any], float]:
    """Return each node's table at its elimination, and the log of the number left at the end.

    pgmpy's own queries build the joint table of all that they are asked for, and never rescale.
    """
    rank = {node: position for position, node in enumerate(order)}
    waiting = defaultdict(list)
    for factor in factors:
        waiting[min(map(rank.__getitem__, factor.scope()))].append(factor)
    tables, log_total = {}, 0.0
    for position, node in enumerate(order):
        tables[node] = math.prod(waiting[position][1:], start=waiting[position][0].copy())
        rest = getattr(tables[node], how)([node], inplace=False)
        if (peak := rest.values.max()) == 0:
            return tables, -np.inf
        log_total += math.log(peak)
        if rest.scope():
            rest.values /= peak
            waiting[min(map(rank.__getitem__, rest.scope()))].append(rest)
    return tables, log_total


def _keep(factor: Any, nodes: set[int]) -> Any:
    return factor.marginalize([v for v in factor.scope() if v not in nodes], inplace=False)
