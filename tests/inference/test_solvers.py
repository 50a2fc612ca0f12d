import itertools
import sys

import numpy as np
import pytest
from scipy.special import logsumexp

from learnseg.inference import (
    EIGHT_NEIGHBOURS,
    FOUR_NEIGHBOURS,
    Energy,
    belief_propagation,
    exact,
    graph_cut,
    to_pgmpy,
)

INF = np.inf
LOOP = [(0, 1), (1, 2), (2, 3), (3, 0), (2, 0), (1, 0), (3, 4)]


def brute_force(energy):
    """Return the least energy, marginals, max-marginals and log Z, or None if all is forbidden."""
    n, size = energy.n_nodes, energy.n_labels
    labels = np.array(list(itertools.product(range(size), repeat=n)))
    edges, rows = energy.pairs()
    costs = energy.unary.reshape(n, size)[np.arange(n), labels].sum(axis=1)
    for (a, b), table in zip(edges, energy.tables(rows), strict=True):
        costs = costs + table[labels[:, a], labels[:, b]]
    if costs.min() == INF:
        return None
    weights = np.exp(costs.min() - costs)[:, None, None] * np.eye(size)[labels]
    sums, peaks = (m / m.sum(axis=1, keepdims=True) for m in (weights.sum(0), weights.max(0)))
    shape = energy.unary.shape
    return costs.min(), sums.reshape(shape), peaks.reshape(shape), logsumexp(-costs)


def as_graph(energy):
    edges, rows = energy.pairs()
    return Energy.graph(energy.unary.reshape(energy.n_nodes, -1), edges, energy.tables(rows))


def sprinkle(rng, costs, value, share=0.2):
    return np.where(rng.random(costs.shape) < share, value, costs)


def random_unary(rng, n, size, extreme):
    unary = sprinkle(rng, rng.normal(size=(n, size)), extreme)
    unary[np.arange(n), rng.integers(size, size=n)] = rng.normal(size=n)
    return unary


def assert_solves(energy, atol=1e-5):
    least, marginals, peaks, log_z = brute_force(energy)
    summed, best = (belief_propagation(energy, mode, tolerance=1e-6) for mode in ("sum", "max"))
    assert summed.converged and best.converged
    np.testing.assert_allclose(summed.marginals, marginals, atol=atol)
    np.testing.assert_allclose(best.marginals, peaks, atol=atol)
    assert summed.log_z == pytest.approx(log_z, abs=10 * atol)
    assert best.energy == pytest.approx(least)


@pytest.mark.parametrize("extreme", [0.0, 900.0, 1e30, 1e300, INF])
@pytest.mark.parametrize("potts", [False, True])
def test_propagation_is_exact_on_trees(extreme, potts):
    rng, solved = np.random.default_rng(0), 0
    for size in [2, 3] * 15:
        edges = [rng.permutation([node, rng.integers(node)]) for node in range(1, 6)]
        pairwise = sprinkle(rng, rng.normal(size=5 if potts else (5, size, size)), extreme)
        energy = Energy.graph(random_unary(rng, 6, size, extreme), edges, pairwise)
        if (truth := brute_force(energy)) is None:
            with pytest.raises(ValueError, match="forbid every"):
                belief_propagation(energy)
        elif truth[0] < 1e9:  # Beyond that, brute force itself rounds the small costs away.
            assert_solves(energy)
            solved += 1
    assert solved > 15


@pytest.mark.parametrize("scale", [1, 8, 25, 1000])
@pytest.mark.parametrize("extreme", [0.0, 1e30, INF])
def test_propagation_is_exact_on_grids_of_chains(scale, extreme):
    rng = np.random.default_rng(scale)
    for offset in (0, 1), (-1, 0), (1, -1), (0, -2), (7, 0):
        unary = random_unary(rng, 9, 2, extreme).reshape(3, 3, 2) * scale
        assert_solves(Energy.grid(unary, [offset], rng.normal(size=(1, 3, 3, 2, 2)) * scale))


def test_a_huge_reward_leaves_small_costs_their_say():
    result = belief_propagation(Energy.graph([[0, 1], [0, 3]], [(0, 1)], potts=-1e30))
    assert result.marginals[0, 1] == pytest.approx(1 / (1 + np.exp(-2)))


@pytest.mark.parametrize("damping", [0, 0.5])
@pytest.mark.parametrize("mode", ["sum", "max"])
def test_grids_and_graphs_reach_one_fixed_point(mode, damping):
    rng = np.random.default_rng(1)
    offsets = [*EIGHT_NEIGHBOURS, (-3, 2)]
    tables = rng.normal(size=(5, 17, 23, 2, 2)) * 0.1
    energy = Energy.grid(rng.normal(size=(17, 23, 2)), offsets, tables)
    grid = belief_propagation(energy, mode, 200, 1e-5, damping)
    graph = belief_propagation(as_graph(energy), mode, 200, 1e-5, damping)
    assert grid.converged and graph.converged
    np.testing.assert_allclose(grid.marginals.reshape(-1, 2), graph.marginals, atol=1e-3)
    assert grid.log_z == pytest.approx(graph.log_z, abs=1e-3)


def test_ties_do_not_mix_two_optima():
    energy = Energy.grid(np.zeros((1, 300, 2)), [(0, 1)], potts=-1)
    for form in energy, as_graph(energy):
        assert belief_propagation(form, "max").energy == -299


def test_hard_constraints_on_loops_stay_finite():
    energy = Energy.grid(np.tile([0, 0.1], (4, 4, 1)), EIGHT_NEIGHBOURS, potts=INF)
    result = belief_propagation(energy, max_iter=1000)
    assert result.energy == 0 and np.isfinite(result.marginals).all()
    assert result.log_z == pytest.approx(0)


def test_damping_calms_oscillation_and_the_report_says_so():
    energy = Energy.grid(np.tile([0, 0.1], (6, 6, 1)), EIGHT_NEIGHBOURS, potts=-1)
    wild, calm = (belief_propagation(energy, max_iter=300, damping=d) for d in (0, 0.5))
    assert not wild.converged and wild.iterations == 300
    assert calm.converged and calm.changes[-1] <= 1e-3 < calm.changes[-2]


@pytest.mark.parametrize(
    "option", [{"mode": "map"}, {"max_iter": 1.5}, {"tolerance": np.nan}, {"damping": 1}]
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        belief_propagation(Energy.graph([[0, 1]], [], potts=1), **option)


@pytest.mark.parametrize("extreme", [0.0, 1e30, INF])
def test_a_cut_is_optimal_or_refused(extreme):
    rng, solved = np.random.default_rng(2), 0
    for _ in range(150):
        tables = rng.normal(size=(7, 2, 2))
        gap = np.trace(tables, axis1=1, axis2=2) - tables[:, 0, 1] - tables[:, 1, 0]
        tables[:, 0, 1] += np.maximum(gap, 0)
        if extreme:
            tables = np.where(np.eye(2), tables, sprinkle(rng, tables, extreme))
            tables[rng.integers(7), rng.integers(2)] = INF
        energy = Energy.graph(random_unary(rng, 5, 2, extreme), LOOP, tables)
        if (truth := brute_force(energy)) is None:
            with pytest.raises(ValueError, match="forbid every"):
                graph_cut(energy)
        else:
            assert graph_cut(energy).energy == pytest.approx(truth[0])
            solved += 1
    assert solved > 50


@pytest.mark.parametrize("pairwise", [-1, [[1, 0], [0, 0]], [[INF, 0], [0, 0]], np.eye(3)])
def test_a_cut_refuses_what_is_not_submodular(pairwise):
    unary = np.zeros((2, max(np.shape(pairwise), default=2)))
    with pytest.raises(ValueError, match="submodular"):
        graph_cut(Energy.graph(unary, [(0, 1)], pairwise))


def test_no_expansion_improves_a_cut_of_many_labels():
    rng = np.random.default_rng(3)
    distance = abs(np.subtract.outer(range(3), range(3)))
    for pairwise in [distance * 0.4, rng.random(7), [1, INF, 0, 1, 1, 0.5, 0.2]] * 8:
        energy = Energy.graph(random_unary(rng, 5, 3, INF), LOOP, pairwise)
        if brute_force(energy) is not None:
            result = graph_cut(energy)
            for alpha, *moves in itertools.product(range(3), *[(0, 1)] * 5):
                assert energy(np.where(moves, alpha, result.labels)) >= result.energy - 1e-9


@pytest.mark.parametrize("solver", [belief_propagation, graph_cut, exact])
@pytest.mark.parametrize("unary", [[0], [1, 0], [2, 1, 0]])
def test_one_pixel_takes_its_cheapest_label(solver, unary):
    assert solver(Energy.grid([[unary]], FOUR_NEIGHBOURS, potts=1)).energy == 0


def test_exact_inference_matches_brute_force():
    rng = np.random.default_rng(4)
    for extreme in 0.0, 1e30, INF:
        tables = sprinkle(rng, rng.normal(size=(7, 3, 3)), extreme, 0.1)
        energy = Energy.graph(random_unary(rng, 6, 3, extreme), LOOP, tables)
        least, marginals, _, log_z = brute_force(energy)
        result = exact(energy)
        assert (result.energy, result.log_z) == pytest.approx((least, log_z))
        np.testing.assert_allclose(result.marginals, marginals, atol=1e-12)


def test_pgmpy_confirms_the_solvers_on_a_loopy_grid():
    from pgmpy.inference import VariableElimination

    rng = np.random.default_rng(5)
    energy = Energy.grid(rng.normal(size=(7, 7, 2)), FOUR_NEIGHBOURS, rng.random((2, 7, 7)))
    truth, result = exact(energy), belief_propagation(energy)
    centre = VariableElimination(to_pgmpy(energy)).query([24], show_progress=False).values
    np.testing.assert_allclose(truth.marginals[3, 3], centre / centre.sum())
    np.testing.assert_allclose(result.marginals, truth.marginals, atol=0.01)
    assert result.log_z == pytest.approx(truth.log_z, abs=0.1)
    assert graph_cut(energy).energy == pytest.approx(truth.energy)


def test_exact_inference_refuses_what_it_cannot_do(monkeypatch):
    for side in 40, 400:
        with pytest.raises(ValueError, match="too large"):
            exact(Energy.grid(np.zeros((side, side, 2)), FOUR_NEIGHBOURS, 1))
    for cost, message in (2000, "too strongly"), (INF, "forbid every"):
        energy = Energy.graph([[0, cost], [cost, 0]], [(0, 1)], cost)
        with pytest.raises(ValueError, match=message):
            exact(energy)
    monkeypatch.setitem(sys.modules, "pgmpy.factors.discrete", None)
    with pytest.raises(ImportError, match=r"learnseg\[pgmpy\]"):
        exact(energy)
