"""What each part of NICRF.paper() is worth, on pedestrians and cars."""

from copy import copy

import numpy as np
from matplotlib.figure import Figure

from experiments.nicrf.train import fit
from experiments.running import main
from learnseg.nicrf import NICRF
from learnseg.nicrf.crf import COST_UNIT, PairTables, TermWeights
from learnseg.nicrf.edgelets import N_PLANES, EdgeletTraining
from learnseg.segmenters.objects import training_objects

PAIRS = {
    "Unaries alone": {"neighbours": 0},
    "Homogeneous pairs": {"inhomogeneous": False},
    "No monotonicity": {"monotonic": False},
    "4 neighbours": {"neighbours": 4},
    "8 neighbours": {"neighbours": 8},
    "20 neighbours": {"neighbours": 20},
    "Equal weights": {"distance_decay": 0},
}


def variants(run, train):
    """Yield each table's name, a row and its model. Only the edgelets need boosting again."""
    whole = fit(run, NICRF.paper, train)
    yield "ablations", "Every part", whole
    base = copy(whole).set_params(search_steps=0)
    yield "ablations", "No local search (as in the rows below)", base
    yield (
        "ablations",
        "Fixed edgelets",
        fit(run, NICRF.paper, train, edgelets="fixed", search_steps=0),
    )
    objects = list(training_objects(train.inputs, train.labels)[0])
    settings = copy(base).set_params(n_samples=min(base.n_samples, 2000))._settings()
    crops = EdgeletTraining(objects, settings, 0).crops()
    for row, change in PAIRS.items():
        model = copy(base).set_params(**change)
        model.pairs_ = PairTables.fit(
            *crops, model.neighbours, model.inhomogeneous, model.monotonic
        )
        model.weights_ = TermWeights.preset(model.neighbours, model.distance_decay)
        yield "ablations", row, model
    for count in 0, 1, 2, 3, 6, 20:
        yield "iterations", f"At most {count}", copy(base).set_params(n_iterations=count)


def plot_terms(model):
    figure = Figure(figsize=(13, 4), layout="constrained")
    grown, *tables, curves = figure.subplots(1, 4)
    shape, unaries = model.frame_.shape, model.unaries_
    grown.imshow(1 / (1 + np.exp(-unaries.bias)), cmap="Greys", vmax=3)
    for points in unaries.points[:, 0]:
        _, y, x = np.unravel_index(points[points >= 0], (N_PLANES, *shape))
        order = np.argsort(x if np.ptp(x) > np.ptp(y) else y)
        grown.plot(x[order], y[order], linewidth=1)
    grown.set_title("Each block's first edgelet")
    costs = model.pairs_.costs[0] * COST_UNIT
    parting = (costs[0, 1] + costs[1, 0] - costs[0, 0] - costs[1, 1]) / 2
    for axes, level, name in zip(tables, (0, -1), ("lowest", "highest"), strict=True):
        picture = axes.imshow(parting[level], cmap="RdBu_r", vmin=-7, vmax=7)
        axes.set_title(f"Horizontal pairs, {name} contrast")
    figure.colorbar(picture, label="Cost of differing")
    for column in np.linspace(0.25, 0.5, 4) * shape[1]:
        curves.plot(parting[:, shape[0] // 2, int(column)], label=f"Column {int(column)}")
    curves.set(title="Middle row", xlabel="Level of contrast", ylabel="Cost of differing")
    curves.legend()
    return figure


def ablations(run):
    tables = {"ablations": {}, "iterations": {}}
    for name in "pedestrians", "cars":
        tests = {}
        for windows in "tight", "loose":
            data = run.data(name, "test", quick=1, windows=windows)
            tests[f"{name.title()}, {windows}"] = list(data.inputs), list(data.labels)
        for table, row, model in variants(run, run.data(name, "train", quick=4)):
            scores = {column: model.score(*data) for column, data in tests.items()}
            tables[table].setdefault(row, {}).update(scores)
            if row == "Every part":
                run.plot(f"nicrf-terms-{name}", plot_terms(model), dpi=80)
    for table, rows in tables.items():
        run.record(f"nicrf/{table}", rows)


if __name__ == "__main__":
    main(__doc__, ablations)
