import itertools

import numpy as np
import pytest
from scipy.special import softmax

from learnseg.inference import Energy, TruncatedPrior, belief_propagation, pose_prior, sample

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
@pytest.mark.parametrize("ceiling", [1e-12, 2, 50, 900, np.inf])
def test_every_iteration_equals_dense_propagation(mode, ceiling):
    for seed, max_iter in itertools.product(range(4), (1, 2, 7)):
        energy = random_energy(seed, COMPLETE, ceiling=ceiling)
        fast, dense = (belief_propagation(e, mode, max_iter, 0) for e in (energy, energy.dense()))
        np.testing.assert_allclose(fast.marginals, dense.marginals, rtol=1e-8, atol=1e-300)
        assert fast.energy == pytest.approx(dense.energy)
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
