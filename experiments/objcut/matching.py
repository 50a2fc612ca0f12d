"""The solvers behind ObjCut's parts: accuracy on subgraph matching, and speed on poses."""

import itertools
import time
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from experiments.measuring import ratio, timed
from experiments.running import main
from learnseg.inference import (
    Energy,
    TruncatedPrior,
    belief_propagation,
    generalised_belief_propagation,
    pose_prior,
    sample,
    socp_relaxation,
)
from learnseg.inference.graph_messages import GraphMessages

SITES, POINTS, REACH = 8, 20, 1.5
PARTS_GRAPH = list(itertools.combinations(range(10), 2))

cpu_timed = partial(timed, clock=time.thread_time)


def subgraph_problem(seed, noise):
    """Find some of a square's points again from their distances, after each has been moved.

    Along each axis the move is uniform, up to `noise` times the mean distance between points.
    """
    rng = np.random.default_rng(seed)
    points, truth = rng.random((POINTS, 2)), rng.permutation(POINTS)[:SITES]
    lengths = cdist(points, points)
    spread = noise * lengths[lengths > 0].mean()
    moved = points[truth] + rng.uniform(-spread, spread, (SITES, 2))
    edges = np.column_stack(np.triu_indices(SITES, 1))
    errors = np.abs(cdist(moved, moved)[tuple(edges.T)][:, None, None] - lengths) / (REACH * spread)
    listed = (errors < 1) & (lengths > 0)
    prior = TruncatedPrior(np.argwhere(listed), errors[listed] ** 2, np.ones(len(edges)))
    return Energy.graph(np.zeros((SITES, POINTS)), edges, prior), truth


def propagate(energy, mode):
    """With the local search that ends the other two solvers."""
    labels = belief_propagation(energy, mode, damping=0.5).labels
    return GraphMessages(energy, maximise=True).improve(labels)


def subgraphs(run):
    run.need("socp")
    run.one_thread()
    solvers = {
        "Max-product BP": lambda e: belief_propagation(e, "max", damping=0.5).labels,
        "Max-product BP, local search": partial(propagate, mode="max"),
        "Sum-product BP, local search": partial(propagate, mode="sum"),
        "Generalised BP": lambda e: generalised_belief_propagation(e).labels,
        "SOCP, cones alone": lambda e: socp_relaxation(e, row_sums=False).labels,
        "SOCP": lambda e: socp_relaxation(e).labels,
        "SOCP, triangles": lambda e: socp_relaxation(e, triangles=True).labels,
    }
    rows = {}
    for name, solve in solvers.items():
        count = 1 if run.quick else 20
        rows[name], seconds = {"Problems a level": count}, []
        solve(subgraph_problem(0, 0.005)[0])  # Loads the kernels.
        for noise in 0.03, 0.07:
            right = []
            for energy, truth in (subgraph_problem(seed, noise) for seed in range(count)):
                labels, spent = cpu_timed(solve, energy)
                right.append(np.mean(labels == truth))
                seconds.append(spent)
            rows[name][f"Sites right, {noise:.0%} noise"] = float(np.mean(right))
        rows[name]["CPU ms"] = 1e3 * float(np.mean(seconds))
    run.record("objcut/subgraph-matching", rows)


def dense_propagation(unary, tables, mode, iterations):
    """NumPy on the same schedule. `tables` are probabilities for "sum" (a BLAS call each)."""
    heard = np.zeros((len(unary), *unary.shape))
    for sweep in range(iterations):
        for i in range(len(unary))[:: 1 if sweep % 2 else -1]:
            for j in set(range(len(unary))) - {i}:
                known = unary[i] + heard[i].sum(axis=0) - heard[i, j]
                if mode == "sum":
                    heard[j, i] = -np.log(np.exp(known.min() - known) @ tables[i, j])
                else:
                    heard[j, i] = (known[:, None] + tables[i, j]).min(axis=0)
                heard[j, i] -= heard[j, i].min()
    beliefs = unary + heard.sum(axis=1)
    odds = np.exp(beliefs.min(axis=1, keepdims=True) - beliefs)
    return odds / odds.sum(axis=1, keepdims=True)


def fastest(function, *args):
    runs = [cpu_timed(function, *args) for _ in range(3)]
    return runs[0][0], 1e3 * min(seconds for _, seconds in runs)


def parts_energy(poses, unary, reach):
    ranges = np.tile([reach, reach, 0.7, 0.7], (len(PARTS_GRAPH), 1))
    return Energy.graph(unary, PARTS_GRAPH, pose_prior(poses, PARTS_GRAPH, 0 * ranges, ranges, 4))


def truncated(run):
    run.one_thread()
    rng, rows = np.random.default_rng(0), {}
    for size, reach in [(50, 0.1)] if run.quick else [(200, 0.1), (500, 0.1), (500, 0.25)]:
        poses, unary = rng.random((10, size, 4)), 3 * rng.random((10, size))
        energy, building = fastest(parts_energy, poses, unary, reach)
        share = len(energy.truncated.costs) / len(PARTS_GRAPH) / size**2
        for mode in "max", "sum":
            tables = {}
            for (i, j), table in zip(PARTS_GRAPH, energy.dense().pairwise, strict=True):
                tables[i, j] = np.exp(-table) if mode == "sum" else table
                tables[j, i] = tables[i, j].T.copy()
            result, ours = fastest(belief_propagation, energy, mode, 10, 0)
            marginals, dense = fastest(dense_propagation, unary, tables, mode, result.iterations)
            rows[f"{size} poses, {share:.1%} compatible, {mode}"] = {
                "Iterations": result.iterations,
                "Truncated, ms": ours,
                "Dense, ms": dense,
                "Times faster": ratio(dense, ours),
                "Largest difference": float(np.abs(marginals - result.marginals).max()),
                "Building, ms": building,
                "20 samples, ms": fastest(sample, energy, 20)[1] if mode == "sum" else None,
            }
    run.record("objcut/truncated-speed", rows)


if __name__ == "__main__":
    main(__doc__, {"subgraphs": subgraphs, "truncated": truncated})
