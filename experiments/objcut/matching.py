"""Solvers on synthetic subgraph matching, the speed of truncated messages, and cuts from seeds."""

import itertools
import time
from functools import partial

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from experiments.measuring import arguments, tabulate
from learnseg import GrabCut, segment_from_seeds
from learnseg.datasets import load_dataset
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


def cpu_timed(function, *args):
    start = time.thread_time()
    return function(*args), time.thread_time() - start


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


def subgraphs(quick):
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
        count = 1 if quick else 20
        rows[name], seconds = {"Problems a level": count}, []
        solve(subgraph_problem(0, 0.005)[0])
        for noise in (0.03,) if quick else (0.03, 0.07):
            right = []
            for energy, truth in (subgraph_problem(seed, noise) for seed in range(count)):
                labels, spent = cpu_timed(solve, energy)
                right.append(np.mean(labels == truth))
                seconds.append(spent)
            rows[name][f"Sites right, {noise:.0%} noise"] = float(np.mean(right))
        rows[name]["CPU ms"] = 1e3 * float(np.mean(seconds))
    tabulate("subgraph-matching", rows, quick)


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


def speed(quick):
    rng, rows = np.random.default_rng(0), {}
    for size, reach in [(50, 0.1)] if quick else [(200, 0.1), (500, 0.1), (500, 0.25)]:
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
                "Times faster": dense / ours,
                "Largest difference": float(np.abs(marginals - result.marginals).max()),
                "Building, ms": building,
                "20 samples, ms": fastest(sample, energy, 20)[1] if mode == "sum" else None,
            }
    tabulate("truncated-speed", rows, quick)


def seeds_from(truth, strokes):
    """Mark each side's deepest pixel, or the row and column through it, where those are deep."""
    seeds = np.zeros(truth.shape, np.uint8)
    for value, side in (1, truth), (2, ~truth):
        depth = ndimage.distance_transform_edt(np.pad(side, 1))[1:-1, 1:-1]
        row, column = np.unravel_index(depth.argmax(), depth.shape)
        seeds[row, column] = value
        if strokes:
            seeds[row, depth[row] > depth.max() / 3] = value
            seeds[depth[:, column] > depth.max() / 3, column] = value
    return seeds


def from_seeds(strokes, options, image, truth):
    return partial(segment_from_seeds, image, seeds_from(truth, strokes), **options)


def from_box(image, truth):
    x, y, width, height = cv2.boundingRect(truth.astype(np.uint8))
    return partial(GrabCut(n_jobs=1).segment, image, (x, y, x + width, y + height))


def seeds(quick):
    options = {
        "Plain MRF": {"prior": 1.5, "contrast": 0},
        "Contrast MRF": {},
        "Contrast MRF, seeds' colours, one cut": {"grow": False, "n_iterations": 1},
    }
    methods = {
        f"{name}, {kind}": partial(from_seeds, kind == "strokes", chosen)
        for kind in ("one pixel a side", "strokes")
        for name, chosen in options.items()
    } | {"GrabCut, tight box": from_box}
    rows, seconds = {name: {} for name in methods}, {name: [] for name in methods}
    for title, step in ("cows", 1), ("horses", 8):
        data = load_dataset(title, "test").subset(slice(1) if quick else slice(None, None, step))
        items = list(zip(data.images, data.labels, strict=True))
        for name, method in methods.items():
            scores = []
            for image, truth in items:
                mask, spent = cpu_timed(method(image, truth))
                scores.append((mask & truth).sum() / (mask | truth).sum())
                seconds[name].append(spent)
            rows[name][f"IoU, {len(items)} {title}"] = float(np.mean(scores))
    for name, spent in seconds.items():
        rows[name]["CPU seconds"] = float(np.median(spent))
    tabulate("seeds", rows, quick)


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (subgraphs, speed, seeds)}
    options = arguments(__doc__, PARTS)
    PARTS[options.part](options.quick)
