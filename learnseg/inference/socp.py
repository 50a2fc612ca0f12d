"""The second-order cone relaxation of an energy, solved by Clarabel.

Kumar, Torr and Zisserman, "Solving Markov random fields using second order cone programming
relaxations", CVPR 2006.

The unknowns are x = (y + 1) / 2 for each permitted label, then w, which stands for the product of
two x, for each compatible pair. In these, a pair's d = xᵢ + xⱼ − 2 w is the usual z over 4.
"""

from typing import Any

import numpy as np
from scipy import sparse

from learnseg.inference.energy import Energy, Result
from learnseg.inference.generalised import MAX_TRIANGLES, TOO_LARGE, part_graph, triangle_sides
from learnseg.inference.graph_messages import GraphMessages

MAX_UNKNOWNS = 100_000

_TRIANGLE_SIGNS = ((1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1))


def socp_relaxation(energy: Energy, *, triangles: bool = False, row_sums: bool = True) -> Result:
    """Solve a cone relaxation, and round its answer. Needs `pip install "learnseg[socp]"`.

    Parameters
    ----------
    energy : Energy
        Meant for a small graph with a truncated prior.
    triangles : bool, default False
        Add the triangle inequalities of every three labels that are compatible with each other.
    row_sums : bool, default True
        Keep the pairs of a label on one edge from outweighing the label. Without this, the bound
        is far looser.

    Returns
    -------
    Result
        With a `lower_bound`. `marginals` holds the relaxed labels, which are not probabilities.

    References
    ----------
    Kumar, Torr and Zisserman, "Solving Markov random fields using second order cone programming
    relaxations", CVPR 2006.

    Examples
    --------
    >>> result = socp_relaxation(Energy.graph([[0, 2], [1, 0]], [(0, 1)], potts=3))
    >>> result.labels.tolist(), result.energy, round(result.lower_bound, 3)
    ([0, 0], 1.0, 1.0)
    """
    graph, prior = part_graph(energy)
    allowed = np.isfinite(energy.unary).reshape(graph.unary.shape)
    edge, labels = prior.pairs[:, 0], prior.pairs[:, 1:]
    n_x, n_w = int(allowed.sum()), len(edge)
    if n_x + n_w > MAX_UNKNOWNS:
        raise ValueError(TOO_LARGE)
    ends = (allowed.cumsum().reshape(allowed.shape) - 1)[graph.links[edge], labels]
    unknowns = sparse.eye_array(n_x + n_w, format="csr")
    x, w, first, second = unknowns[:n_x], unknowns[n_x:], unknowns[ends[:, 0]], unknowns[ends[:, 1]]
    d = first + second - 2 * w

    # Each (A, b) in `linear` says that A v + b ≥ 0.
    linear = [(x, np.zeros(n_x))]
    if row_sums:
        linear.append((w, np.zeros(n_w)))
        for end in ends.T:
            keys, groups = np.unique(edge * n_x + end, return_inverse=True)
            linear.append((x[keys % n_x] - _sums(groups, len(keys)) @ w, np.zeros(len(keys))))
    if triangles:
        trios = _compatible_trios(graph)
        for signs in _TRIANGLE_SIGNS:
            rows = sum(-sign * d[pairs] for sign, pairs in zip(signs, trios.T, strict=True))
            linear.append((rows, np.full(len(trios), 2.0 if min(signs) > 0 else 0.0)))
    # (xᵢ − xⱼ)² ≤ d and (xᵢ + xⱼ − 1)² ≤ 1 − d, with s² ≤ r written as |(2 s, r − 1)| ≤ r + 1.
    cones = sparse.vstack([d, 2 * (first - second), d, -d, 2 * (first + second), -d], "csr")
    by_pair = np.arange(6 * n_w).reshape(6, n_w).T.ravel()
    one_each = _sums(np.nonzero(allowed)[0], len(allowed)) @ x, -np.ones(len(allowed))
    least = graph.unary.min(axis=1, keepdims=True)
    costs = np.append((graph.unary - least)[allowed], prior.costs - prior.ceilings[edge])
    solution, bound, converged = _solve(
        costs, one_each, linear, (cones[by_pair], np.tile([1.0, 0, -1, 2, -2, 0], n_w))
    )
    relaxed = np.zeros(allowed.shape)
    relaxed[allowed] = solution[:n_x].clip(0, 1)
    best = _round(graph, relaxed).reshape(energy.shape)
    bound += float(least.sum() + prior.ceilings.sum())
    return Result(
        best, energy(best), relaxed.reshape(energy.unary.shape), converged, lower_bound=bound
    )


def _sums(groups: np.ndarray, count: int) -> Any:
    """The matrix that adds up the rows of each group."""
    return sparse.eye_array(count, format="csr")[groups].T


def _compatible_trios(graph: Energy) -> np.ndarray:
    """Return the three pairs of every three labels that are compatible with each other."""
    heads, partners, numbers = (array.tolist() for array in graph.lists)
    listed = [
        [
            dict(zip(partners[row[a] : row[a + 1]], numbers[row[a] : row[a + 1]], strict=True))
            for a in range(graph.n_labels)
        ]
        for row in heads
    ]
    trios: list[tuple[int, int, int]] = []
    for ij, jk, ki in triangle_sides(graph.links).tolist():
        for with_j, with_k in zip(listed[ij], listed[ki ^ 1], strict=True):
            for b, pair in with_j.items():
                trios += [(pair, n, with_k[c]) for c, n in listed[jk][b].items() if c in with_k]
            if len(trios) > MAX_TRIANGLES:
                raise ValueError(TOO_LARGE)
    return np.array(trios, np.int64).reshape(-1, 3)


def _solve(
    costs: np.ndarray, equal: tuple, linear: list[tuple], conic: tuple
) -> tuple[np.ndarray, float, bool]:
    """Return the unknowns, the dual objective (−inf if unsolved), and whether it converged."""
    try:
        import clarabel
    except ImportError as error:
        raise ImportError('this needs Clarabel: pip install "learnseg[socp]"') from error
    matrices, constants = zip(equal, *linear, conic, strict=True)
    cones = [
        clarabel.ZeroConeT(len(equal[1])),
        clarabel.NonnegativeConeT(sum(len(constant) for _, constant in linear)),
        *[clarabel.SecondOrderConeT(3)] * (len(conic[1]) // 3),
    ]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    scale = np.abs(costs).max() or 1.0
    no_squares, rows = sparse.csc_array((len(costs),) * 2), -sparse.vstack(matrices, "csc")
    problem = no_squares, costs / scale, rows, np.concatenate(constants), cones, settings
    solution = clarabel.DefaultSolver(*problem).solve()
    status = str(solution.status)
    bound = float(solution.obj_val_dual * scale) if status.endswith("Solved") else -np.inf
    return np.array(solution.x), bound, status == "Solved"


def _round(graph: Energy, relaxed: np.ndarray) -> np.ndarray:
    """Start from each node's heaviest label, and change one node at a time while that helps."""
    return GraphMessages(graph, maximise=True).improve(relaxed.argmax(axis=1))
