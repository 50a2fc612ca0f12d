"""Max-product generalised belief propagation, on regions of three, two and one site.

Kumar and Torr, "Fast memory-efficient generalized belief propagation", ECCV 2006.

A pair of sites is in one of its compatible states, or is free: any labels, at the ceiling's cost.
Messages are over those states, so each minimum over a third site splits into the free cases, which
need no search, and the few labels that are compatible with both ends.

Regions are visited in turn. Each gathers its messages, and shares its belief among the regions that
are still to come. That only moves cost about, and raises a lower bound on the energy.
"""

from collections import defaultdict

import numpy as np

from learnseg._jit import kernel
from learnseg.inference.energy import Energy, Result
from learnseg.inference.graph_messages import GraphMessages
from learnseg.inference.propagation import iterate
from learnseg.inference.truncated import TruncatedPrior

MAX_ENTRIES = 2**26
MAX_TRIANGLES = 10**6
TOO_LARGE = "this energy is too large for this solver; use belief_propagation"


def generalised_belief_propagation(
    energy: Energy, max_iter: int = 50, tolerance: float = 1e-3
) -> Result:
    """Seek the labelling of least energy, with every triangle of the graph as a region.

    Parameters
    ----------
    energy : Energy
        Meant for a small graph with a truncated prior.
    max_iter : int, default 50
        The most iterations. Each visits every region once.
    tolerance : float, default 0.001
        Stop once the lower bound rises by no more than this, or is this near the best energy.

    Returns
    -------
    Result
        The best labels of any iteration, with a `lower_bound` and no marginals. `changes` holds the
        lesser of the bound's rise and its distance from the energy.

    References
    ----------
    Kumar and Torr, "Fast memory-efficient generalized belief propagation", ECCV 2006.

    Examples
    --------
    >>> energy = Energy.graph([[0, 1], [0, 0], [2, 0]], [(0, 1), (1, 2), (0, 2)], potts=3)
    >>> result = generalised_belief_propagation(energy)
    >>> result.labels.tolist(), result.energy, round(result.lower_bound, 2)
    ([1, 1, 1], 1.0, 1.0)
    """
    regions = Regions(energy)
    changes, converged = iterate(regions.sweep, max_iter, tolerance, 0.0)
    labels = regions.labels.reshape(energy.shape)
    return Result(labels, energy(labels), None, converged, changes, lower_bound=regions.bound)


class Regions:
    """The costs that sites have handed to pairs, and pairs to triangles, and the best labels yet.

    An edge's states are its compatible pairs, then the free state. A corner is one edge of one
    triangle: corner c of triangle c // 3 has `sides[c]`, and its costs start at `offsets[c]`.
    """

    def __init__(self, energy: Energy) -> None:
        self.graph, self.prior = part_graph(energy)
        edges, n_nodes = self.graph.links, energy.n_nodes
        self.firsts = self.prior.firsts
        self.sides = triangle_sides(edges).ravel()
        self.offsets = np.append(0, (np.diff(self.firsts) + 1)[self.sides // 2].cumsum())
        if self.offsets[-1] > MAX_ENTRIES:
            raise ValueError(TOO_LARGE)
        self.state_costs = np.insert(self.prior.costs, self.firsts[1:], self.prior.ceilings)
        self.from_sites = np.zeros((edges.size, energy.n_labels))
        self.to_sites = np.zeros_like(self.from_sites)
        self.from_states = np.zeros_like(self.state_costs)
        self.from_corners = np.zeros(self.offsets[-1])

        # Every edge comes between its two sites.
        keys = np.append((2 * np.arange(n_nodes) + 1) * n_nodes, np.sort(edges) @ (1, 2 * n_nodes))
        self.order = np.argsort(keys, kind="stable")
        ranks = np.argsort(self.order)
        # A tie joins a site to an edge, an edge to its sites, or an edge to a triangle.
        owners = np.concatenate([edges.ravel(), n_nodes + np.arange(len(edges))])
        owners = np.append(owners, n_nodes + self.sides // 2)
        ends, corners = ranks[edges], ranks[n_nodes + self.sides // 2].reshape(-1, 3)
        self.ties = np.argsort(owners, kind="stable")
        self.starts = np.searchsorted(owners[self.ties], np.arange(len(keys) + 1))
        earliest, latest = (
            np.concatenate([end(ends, 1).repeat(2), end(ends, 1), end(corners, 1).repeat(3)])
            for end in (np.min, np.max)
        )
        self.has_later, self.has_earlier = latest > ranks[owners], earliest < ranks[owners]

        self.decoder = GraphMessages(self.graph, maximise=True)
        self.labels = self.graph.unary.argmin(axis=1)
        self.least, self.bound = self.graph(self.labels), -np.inf

    def sweep(self, backwards: bool, damping: float) -> float:
        """Visit every region. Return the bound's rise, or its gap to the energy if that is less."""
        ahead, behind = (self.has_later, self.has_earlier)[:: -1 if backwards else 1]
        bound = _sweep(
            self.order[::-1].copy() if backwards else self.order,
            (self.starts, self.ties, ahead, behind),
            (*self.graph.lists, self.firsts, self.sides, self.offsets),
            self.graph.unary,
            self.state_costs,
            (self.from_sites, self.to_sites, self.from_states, self.from_corners),
        )
        labels = self.decoder.improve(self.decoder.decode(self.to_sites, not backwards))
        if (value := self.graph(labels)) < self.least:
            self.labels, self.least = labels, value
        rise, self.bound = bound - self.bound, bound
        return max(0.0, min(rise, self.least - bound))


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


@kernel
def _sweep(
    order: np.ndarray,
    schedule: tuple[np.ndarray, ...],
    lists: tuple[np.ndarray, ...],
    unary: np.ndarray,
    state_costs: np.ndarray,
    costs: tuple[np.ndarray, ...],
) -> float:
    """Visit sites and edges in order, and return the lower bound."""
    starts, ties, ahead, behind = schedule
    firsts, bound = lists[3], 0.0
    for region in order:
        edge = region - len(unary)
        if edge < 0:
            belief = unary[region].copy()
        else:
            belief = state_costs[firsts[edge] + edge : firsts[edge + 1] + edge + 1].copy()
        own = ties[starts[region] : starts[region + 1]]
        messages = [_gather(tie, lists, costs) for tie in own]
        n_ahead = n_behind = 0
        for index in range(len(own)):
            n_ahead, n_behind = n_ahead + ahead[own[index]], n_behind + behind[own[index]]
            message = messages[index]
            for state in range(len(belief)):
                belief[state] += message[state]
        # The least cost goes to the bound, and whatever else is kept here is 0 or more.
        least = _least(belief)
        bound += least
        for index in range(len(own)):
            share, message = ahead[own[index]] / max(n_ahead, n_behind, 1), messages[index]
            for state in range(len(belief)):
                message[state] = share * (belief[state] - least) - message[state]
    return bound


@kernel
def _gather(tie: int, lists: tuple[np.ndarray, ...], costs: tuple[np.ndarray, ...]) -> np.ndarray:
    """Overwrite the costs that were handed along a tie with the message back, and return them."""
    heads, partners, numbers, firsts, _, offsets = lists
    from_sites, to_sites, from_states, from_corners = costs
    n_sides, size = from_sites.shape
    corner = tie - n_sides - len(firsts) + 1
    if tie < n_sides:
        edge, out = tie // 2, from_sites[tie]
        free = from_states[firsts[edge + 1] + edge] + _least(from_sites[tie ^ 1])
        for a in range(size):
            best = free
            for entry in range(heads[tie, a], heads[tie, a + 1]):
                cost = from_states[numbers[entry] + edge] + from_sites[tie ^ 1, partners[entry]]
                best = min(best, cost)
            out[a] = to_sites[tie, a] = best
    elif corner < 0:
        edge = tie - n_sides
        out = from_states[firsts[edge] + edge : firsts[edge + 1] + edge + 1]
        for a in range(size):
            for entry in range(heads[2 * edge, a], heads[2 * edge, a + 1]):
                cost = from_sites[2 * edge, a] + from_sites[2 * edge + 1, partners[entry]]
                out[numbers[entry] - firsts[edge]] = cost
        out[-1] = _least(from_sites[2 * edge]) + _least(from_sites[2 * edge + 1])
    else:
        out = from_corners[offsets[corner] : offsets[corner + 1]]
        triangle_message(corner, lists, from_corners, out)
    return out


@kernel
def triangle_message(
    corner: int, lists: tuple[np.ndarray, ...], handed: np.ndarray, out: np.ndarray
) -> None:
    """Write, for each state of a corner's edge ij, the least cost of its edges ik and jk."""
    heads, partners, numbers, firsts, sides, offsets = lists
    size, side = heads.shape[1] - 1, sides[corner]
    of_j, of_i = corner - corner % 3 + (corner + 1) % 3, corner - corner % 3 + (corner + 2) % 3
    ik, jk = sides[of_i] ^ 1, sides[of_j]
    shift_i, shift_j = offsets[of_i] - firsts[ik // 2], offsets[of_j] - firsts[jk // 2]
    free_i, free_j = handed[offsets[of_i + 1] - 1], handed[offsets[of_j + 1] - 1]
    # The least costs of ik and jk by the label of k, of jk by that of j, and of ik for one of i.
    by_k_i, by_k_j, by_j, row = np.full((4, size), np.inf)
    for b in range(size):
        by_j[b] = free_j
        for entry in range(heads[jk, b], heads[jk, b + 1]):
            cost, c = handed[shift_j + numbers[entry]], partners[entry]
            by_j[b], by_k_j[c] = min(by_j[b], cost), min(by_k_j[c], cost)
    for a in range(size):
        by_i = free_i
        for entry in range(heads[ik, a], heads[ik, a + 1]):
            cost, c = handed[shift_i + numbers[entry]], partners[entry]
            by_i, by_k_i[c], row[c] = min(by_i, cost), min(by_k_i[c], cost), cost
        for state in range(heads[side, a], heads[side, a + 1]):
            b = partners[state]
            best = min(by_i + free_j, free_i + by_j[b])
            for entry in range(heads[jk, b], heads[jk, b + 1]):
                best = min(best, row[partners[entry]] + handed[shift_j + numbers[entry]])
            out[numbers[state] - firsts[side // 2]] = best
        for entry in range(heads[ik, a], heads[ik, a + 1]):
            row[partners[entry]] = np.inf
    best = min(_least(by_k_i) + free_j, free_i + _least(by_j))
    for c in range(size):
        best = min(best, by_k_i[c] + by_k_j[c])
    out[-1] = best


# `graph_messages` has this too, as the kernel cache does not follow calls into other files.
@kernel
def _least(costs: np.ndarray) -> float:
    least = np.inf
    for cost in costs:
        least = min(least, cost)
    return least
