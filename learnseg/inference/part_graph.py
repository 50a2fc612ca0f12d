"""The form of an energy that generalised BP and the SOCP relaxation work on."""

from collections import defaultdict

import numpy as np

from learnseg.inference.energy import Energy
from learnseg.inference.truncated import TruncatedPrior

MAX_ENTRIES = 2**26
MAX_TRIANGLES = 10**6
TOO_LARGE = "this energy is too large for this solver; use belief_propagation"


def part_graph(energy: Energy) -> tuple[Energy, TruncatedPrior]:
    """Return a graph with a truncated prior and finite costs.

    A table's ceiling is its largest cost. An infinite cost becomes one that no permitted labelling
    can match, so a lower bound on the result holds for the energy too.
    """
    edges, rows = energy.pairs()
    unary = energy.unary.reshape(energy.n_nodes, -1).astype(float)
    if (prior := energy.truncated) is None:
        if len(edges) * energy.n_labels**2 > MAX_ENTRIES:
            raise ValueError(TOO_LARGE)
        tables = energy.tables(rows)
        listed = tables < (highest := tables.max(axis=(1, 2)))[:, None, None]
        prior = TruncatedPrior(np.argwhere(listed), tables[listed], highest)
    edge, first, second = prior.pairs.T
    allowed = np.isfinite(unary)
    kept = np.flatnonzero(allowed[edges[edge, 0], first] & allowed[edges[edge, 1], second])
    sizes = np.abs(np.where(np.isinf(prior.ceilings), 0, prior.ceilings))
    np.maximum.at(sizes, edge, np.abs(prior.costs))
    barrier = 1 + 2 * (sizes.sum() + np.abs(np.where(allowed, unary, 0)).max(axis=1).sum())
    if not barrier < 1e100:
        raise ValueError("these costs are too large for this solver; write inf for a forbidden one")
    prior = TruncatedPrior(prior.pairs[kept], prior.costs[kept], prior.ceilings.clip(max=barrier))
    return Energy.graph(unary.clip(max=barrier), edges, prior), prior


def triangle_sides(edges: np.ndarray) -> np.ndarray:
    """Return the sides from i to j, j to k and k to i of each triangle, as (t, 3).

    Side 2 e leaves edge e's first node and side 2 e + 1 its second, so `side ^ 1` runs back.
    """
    sides: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for edge, (i, j) in enumerate(edges.tolist()):
        sides[i][j], sides[j][i] = 2 * edge, 2 * edge + 1
    found: list[tuple[int, int, int]] = []
    for i, around in sides.items():
        for j in (j for j in around if j > i):
            thirds = sorted(k for k in around.keys() & sides[j].keys() if k > j)
            found += [(around[j], sides[j][k], sides[k][i]) for k in thirds]
            if len(found) > MAX_TRIANGLES:
                raise ValueError(TOO_LARGE)
    return np.array(found, np.int64).reshape(-1, 3)
