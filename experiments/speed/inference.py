"""Time belief propagation against PGMax or against the grid's size, or time each solver.

On Linux, start `pgmax` with `taskset -c 0` to hold JAX to one core.
"""

import os
import tracemalloc
from functools import partial
from importlib.metadata import version

import cv2
import numpy as np
from scipy.special import softmax
from skimage import data

from experiments.measuring import median_seconds
from experiments.running import main
from learnseg.inference import (
    EIGHT_NEIGHBOURS,
    FOUR_NEIGHBOURS,
    Energy,
    belief_propagation,
    graph_cut,
    smooth_probabilities,
)

WIDE = [*EIGHT_NEIGHBOURS, (0, 2), (2, 0), (2, 2), (2, -2), (0, 4), (4, 0), (3, 3), (3, -3)]
DAMPING = 0.5


def random_grid(height, width, offsets=FOUR_NEIGHBOURS, scale=0.5):
    """The arguments of `Energy.grid`, with a table of its own for every pair."""
    rng = np.random.default_rng(0)
    unary = rng.standard_normal((height, width, 2), np.float32)
    tables = scale * rng.standard_normal((len(offsets), height, width, 2, 2), np.float32)
    return unary, offsets, tables


def propagate(grid, iterations):
    """A whole call, checks included, that does not stop early."""
    result = belief_propagation(Energy.grid(*grid), "sum", iterations, 0, DAMPING)
    assert result.iterations == iterations
    return result.marginals


def pgmax_solver(energy):
    """Return a compiled function from a number of iterations to PGMax's marginals."""
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    import jax
    import jax.extend

    jax.lib.xla_bridge = jax.extend.backend  # PGMax looks for it under its old name.
    from pgmax import fgraph, fgroup, infer, vgroup

    nodes = vgroup.NDVarArray(num_states=2, shape=(energy.n_nodes,))
    graph = fgraph.FactorGraph(variable_groups=nodes)
    edges, rows = energy.pairs()
    pairs = [[nodes[a], nodes[b]] for a, b in edges.tolist()]
    graph.add_factors(fgroup.PairwiseFactorGroup(pairs, log_potential_matrix=-energy.tables(rows)))
    solver = infer.build_inferer(graph.bp_state, backend="bp")
    start = solver.init(evidence_updates={nodes: -energy.unary.reshape(-1, 2)})

    @partial(jax.jit, static_argnums=1)
    def solve(arrays, iterations):
        arrays = solver.run(arrays, num_iters=iterations, damping=DAMPING, temperature=1.0)
        return infer.get_marginals(solver.get_beliefs(arrays))[nodes]

    return lambda iterations: np.asarray(solve(start, iterations)).reshape(energy.unary.shape)


def against_pgmax(run):
    """An iteration's time is the difference between a long and a short run."""
    run.need("PGMax")
    run.one_thread()
    grid, short, long = random_grid(*(6, 8) if run.quick else (48, 96)), 5, 30
    solvers = {"learnseg": partial(propagate, grid), "PGMax": pgmax_solver(Energy.grid(*grid))}
    # Each solver's first run, which is not used, refills the caches that the other emptied.
    lengths = long - 1, short, long
    runs = {(name, n): partial(solve, n) for name, solve in solvers.items() for n in lengths}
    seconds = median_seconds(runs, 3 if run.quick else 101)
    each = {name: (seconds[name, long] - seconds[name, short]) / (long - short) for name in solvers}
    rows = {
        name: {
            "ms an iteration": 1000 * each[name],
            "Times faster": each["PGMax"] / each[name],
            f"ms a call of {long} iterations": 1000 * seconds[name, long],
        }
        for name in solvers
    }
    gap = float(np.abs(solvers["learnseg"](long) - solvers["PGMax"](long)).max())
    assert gap < 0.01, gap
    versions = {name: version(name) for name in ("pgmax", "jax")}
    run.record("speed/inference-pgmax", rows, largest_marginal_gap=gap, **versions)


def scaling(run):
    run.one_thread()
    shapes, rows = [(48, 96), (250, 250), (500, 500), (1000, 1000), (2000, 2000)], {}
    for height, width in shapes[: 2 if run.quick else None]:
        call = partial(propagate, random_grid(height, width), 20)
        seconds = median_seconds({"call": call}, 5)["call"]
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows[f"{height}×{width}"] = {
            "ms": 1000 * seconds,
            "ns a pixel": 1e9 * seconds / (height * width),
            "Peak bytes a pixel": peak / (height * width),
        }
    run.record("speed/inference-scaling", rows)


def solvers(run):
    run.one_thread()
    height, width = (20, 30) if run.quick else (321, 481)
    rng = np.random.default_rng(0)
    calls = {
        "BP, 64×128, 12 offsets, a table a pair, 10 iterations": partial(
            propagate, random_grid(64, 128, WIDE, 0.2), 10
        )
    }
    for size in 2, 5:
        truth = np.tile(np.arange(width) * size // width, (height, 1))
        image = 40 * truth[..., None] + rng.normal(0, 10, (height, width, 3))
        scores = np.eye(size)[truth] + rng.normal(size=(height, width, size))
        energy = Energy.grid(-scores, EIGHT_NEIGHBOURS, potts=1)
        name = f"{height}×{width}, {size} labels"
        calls[f"graph_cut, {name}"] = partial(graph_cut, energy)
        calls[f"smooth_probabilities, {name}"] = partial(
            smooth_probabilities, softmax(scores, axis=2), image
        )
    side = 20 if run.quick else 256
    coarse = cv2.resize(4 * rng.normal(size=(8, 8, 21)), (side, side))
    many = softmax(coarse + rng.normal(size=coarse.shape), axis=2)
    photograph = cv2.resize(data.astronaut(), (side, side), interpolation=cv2.INTER_AREA)
    name = f"smooth_probabilities, {side}×{side}, 21 labels"
    calls[name] = partial(smooth_probabilities, many, photograph)
    rows = {name: {"ms": 1000 * seconds} for name, seconds in median_seconds(calls, 2).items()}
    run.record("speed/inference-calls", rows)


if __name__ == "__main__":
    main(__doc__, {"pgmax": against_pgmax, "scaling": scaling, "solvers": solvers})
