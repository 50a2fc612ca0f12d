import itertools

import numpy as np
import pytest
from scipy.special import softmax

from learnseg.inference import (
    Energy,
    TruncatedPrior,
    belief_propagation,
    generalised_belief_propagation,
    graph_cut,
    pose_prior,
    sample,
    socp_relaxation,
)
from learnseg.inference.generalised import Regions, triangle_message

TREE = [(0, 1), (2, 1), (1, 3)]
COMPLETE = [(0, 1), (2, 0), (0, 3), (1, 2), (3, 1), (2, 3)]


def random_energy(seed, edges, sizes=(4, 3, 4, 2), ceiling=2.0, share=0.4):
    rng = np.random.default_rng(seed)
    pairs = [
        (edge, a, b)
        for edge, (i, j) in enumerate(edges)
        for a, b in np.ndindex(sizes[i], sizes[j])
        if rng.random() < share or a == b == 0
    ]
    costs = rng.uniform(-1, 3, len(pairs)).clip(max=ceiling)
    prior = TruncatedPrior(rng.permutation(pairs), costs, [ceiling] * len(edges))
    return Energy.graph([rng.normal(size=size) for size in sizes], edges, prior)


def every_energy(energy):
    labellings = itertools.product(range(energy.n_labels), repeat=energy.n_nodes)
    return np.array([energy(labels) for labels in labellings])


@pytest.mark.parametrize("mode", ["sum", "max"])
@pytest.mark.parametrize("ceiling", [1e-12, 2, 90, 200, 900, np.inf])
def test_every_iteration_equals_dense_propagation(mode, ceiling):
    for seed, max_iter in itertools.product(range(4), (1, 2, 7)):
        energy = random_energy(seed, COMPLETE, ceiling=ceiling)
        fast, dense = (
            belief_propagation(e, mode, max_iter, 0, seed % 2 * 0.3)
            for e in (energy, energy.dense())
        )
        np.testing.assert_allclose(fast.marginals, dense.marginals, rtol=1e-8, atol=1e-300)
        assert fast.energy == pytest.approx(dense.energy)
        assert fast.changes[0] == pytest.approx(dense.changes[0], abs=1e-9)
        assert fast.log_z == pytest.approx(dense.log_z)


def sampling_error(energy, sweeps):
    draws = sample(energy, 6000, gibbs_sweeps=sweeps)
    shares = np.bincount(np.ravel_multi_index(draws.T, (4,) * 4), minlength=256) / len(draws)
    truth = softmax(-every_energy(energy))
    assert not shares[truth == 0].any()
    return np.abs(shares - truth).max()


@pytest.mark.parametrize(("ceiling", "sweeps"), [(2, 0), (2, 1), (np.inf, 0)])
def test_samples_of_a_tree_follow_the_joint_distribution(ceiling, sweeps):
    energy = random_energy(1, TREE, ceiling=ceiling)
    assert sampling_error(energy, sweeps) < 0.015
    np.testing.assert_array_equal(sample(energy, 50), sample(energy.dense(), 50))


def test_gibbs_sweeps_lessen_the_error_on_loops():
    energy = random_energy(1, COMPLETE)
    assert sampling_error(energy, 20) < 0.015 < sampling_error(energy, 0)


def test_samples_repeat_with_their_seed_and_keep_a_grids_shape():
    energy = Energy.grid(np.zeros((2, 3, 2)), [(0, 1), (1, 0)], potts=np.inf)
    draws = sample(energy, 20, 3)
    assert draws.shape == (20, 2, 3)
    assert set(draws.sum(axis=(1, 2))) == {0, 6}
    np.testing.assert_array_equal(draws, sample(energy, 20, 3))


def test_sampling_refuses_a_loop_with_no_labelling():
    differ = [[np.inf, 0], [0, np.inf]]
    with pytest.raises(ValueError, match="no labelling"):
        sample(Energy.graph(np.zeros((3, 2)), [(0, 1), (1, 2), (0, 2)], differ))


@pytest.mark.parametrize(("kind", "power"), [("linear", 1), ("quadratic", 2), ("potts", np.inf)])
@pytest.mark.parametrize("periods", [(0, 0, 3), (3, 0, 0)])
def test_pose_prior_equals_all_distances(kind, power, periods):
    rng = np.random.default_rng(0)
    poses = [rng.normal(size=(size, 3)) for size in (60, 50, 1, 60)]
    offsets = [rng.normal(size=poses[i].shape) / 3 for i, _ in TREE]
    ranges = [(1.5, np.inf, 2)] * 3
    tables = pose_prior(poses, TREE, offsets, ranges, 5, kind=kind, periods=periods).tables(60)
    for (i, j), table, offset in zip(TREE, tables, offsets, strict=True):
        gaps = poses[j] - (poses[i] + offset)[:, None]
        gaps = np.where(periods, (gaps + 1.5) % 3 - 1.5, gaps)
        expected = 5 * np.linalg.norm(gaps / ranges[0], axis=2).clip(max=1) ** power
        np.testing.assert_allclose(table[: len(poses[i]), : len(poses[j])], expected)


@pytest.mark.parametrize(
    ("pairs", "costs", "ceilings", "message"),
    [
        ([(0, 0, 2)], [0], [1], "names label 2"),
        ([(0, -1, 0)], [0], [1], "labels from 0"),
        ([(1, 0, 0)], [0], [1], "has a ceiling"),
        ([(0, 0, 0)], [2], [1], "more than"),
        ([(0, 0, 0)], [np.nan], [1], "finite"),
        ([(0, 1, 0), (0, 1, 1), (0, 1, 0)], [0, 0, 0], [1], "twice"),
        ([], [], [1, 1], "2 edges"),
    ],
)
def test_bad_priors_are_refused(pairs, costs, ceilings, message):
    with pytest.raises(ValueError, match=message):
        Energy.graph(np.zeros((2, 2)), [(0, 1)], TruncatedPrior(pairs, costs, ceilings))


@pytest.mark.parametrize("seed", range(5))
def test_the_split_minimum_equals_the_minimum_over_all_states(seed):
    regions = Regions(random_energy(seed, COMPLETE))
    handed = np.random.default_rng(seed).normal(size=regions.offsets[-1])
    edges, pairs = regions.graph.links, regions.prior.pairs
    lists = (*regions.graph.lists, regions.firsts, regions.sides, regions.offsets)
    for corners in np.arange(len(regions.sides)).reshape(-1, 3):
        own = regions.sides[corners] // 2
        costs = [handed[regions.offsets[c] : regions.offsets[c + 1]] for c in corners]
        states = [
            [set(zip(edges[e], pair[1:], strict=True)) for pair in pairs[pairs[:, 0] == e]]
            + [set()]
            for e in own
        ]
        table = np.full([len(c) for c in costs], np.inf)
        for index in np.ndindex(table.shape):
            said = set().union(*(s[i] for s, i in zip(states, index, strict=True)))
            if len(said) == len(dict(said)):  # No site has two labels.
                table[index] = sum(c[i] for c, i in zip(costs, index, strict=True))
        for axis, corner in enumerate(corners):
            out = np.empty(len(costs[axis]))
            triangle_message(corner, lists, handed, out)
            expected = table.min(axis=tuple({0, 1, 2} - {axis})) - costs[axis]
            np.testing.assert_allclose(out, expected, atol=1e-12)


@pytest.mark.parametrize("solve", [generalised_belief_propagation, socp_relaxation])
@pytest.mark.parametrize("ceiling", [2, np.inf])
def test_bounds_hold_and_are_tight_on_trees(solve, ceiling):
    optimal = 0
    for seed, edges in itertools.product(range(6), (TREE, COMPLETE, [*COMPLETE, (1, 0)], [])):
        energy = random_energy(seed, edges, ceiling=ceiling)
        least, result = every_energy(energy).min(), solve(energy)
        assert result.lower_bound - 1e-4 <= least <= result.energy == energy(result.labels)
        optimal += result.energy == least
        if len(edges) <= 3:
            assert result.lower_bound == pytest.approx(least, abs=2e-3)
            assert result.energy == least
        if solve is generalised_belief_propagation and ceiling == 2:
            assert solve(energy.dense()).energy == pytest.approx(result.energy)
    assert optimal >= 21


def test_the_generalised_bound_never_falls():
    regions, bounds = Regions(random_energy(0, COMPLETE, sizes=(9,) * 4)), []
    for sweep in range(12):
        regions.sweep(sweep % 2 == 1, 0)
        bounds.append(regions.bound)
    assert np.diff(bounds).min() > -1e-9 and bounds[-1] > bounds[0]


def test_triangles_see_that_a_loop_is_frustrated():
    energy = Energy.graph(np.zeros((3, 2)), [(0, 1), (1, 2), (0, 2)], potts=-1)
    result = generalised_belief_propagation(energy, 200, 1e-9)
    assert result.energy == -2
    assert result.lower_bound == pytest.approx(-2, abs=1e-3)
    assert socp_relaxation(energy).lower_bound == pytest.approx(-3, abs=1e-3)


def test_further_constraints_only_tighten_the_cone_program():
    for seed in range(3):
        energy = random_energy(seed, COMPLETE, share=0.6)
        plain, with_triangles, with_both = (
            socp_relaxation(energy, triangles=triangles, row_sums=row_sums).lower_bound
            for triangles, row_sums in [(False, False), (True, False), (True, True)]
        )
        assert plain - 1e-5 <= with_triangles < with_both <= every_energy(energy).min() + 1e-5


@pytest.mark.parametrize("solve", [generalised_belief_propagation, socp_relaxation])
def test_bounding_solvers_take_grids(solve):
    unary = np.random.default_rng(0).normal(size=(3, 4, 2))
    energy = Energy.grid(unary, [(0, 1), (1, 0), (1, 1)], potts=0.3)
    np.testing.assert_array_equal(solve(energy).labels, graph_cut(energy).labels)
