"""What each part of NICRF.paper() is worth, on pedestrians and cars.

`parts` takes each out in turn. `scarce` does so where it should matter most: with few
rounds, few objects and many levels of contrast.
"""

from collections import defaultdict
from copy import copy
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from experiments.nicrf.train import QUICK
from experiments.running import main
from learnseg.nicrf import NICRF
from learnseg.nicrf.crf import COST_UNIT, PairTables, TermWeights, learn_weights
from learnseg.nicrf.edgelets import N_PLANES, EdgeletUnaries
from learnseg.segmenters.objects import training_objects

PAIRS = {
    "Every part": {},
    "Unaries alone": {"neighbours": 0},
    "Homogeneous pairs": {"inhomogeneous": False},
    "No monotonicity": {"monotonic": False},
    "4 neighbours": {"neighbours": 4},
    "Equal weights": {"distance_decay": 0},
}
FEW_ROUNDS, FEW_OBJECTS, LEVELS = (5, 20), 10, (6, 48)


class Fields:
    """Unaries that are fitted once, on `count` evenly spaced objects, under several CRFs."""

    def __init__(self, run, data, count=None, **parameters):
        self.model = NICRF.paper(n_jobs=run.jobs, **parameters | (QUICK if run.quick else {}))
        data = data.subset(slice(None, None, max(len(data) // (count or len(data)), 1)))
        objects, self.model.input_format_ = training_objects(data.inputs, data.labels)
        settings = self.model._settings()
        self.unaries, self.training = EdgeletUnaries.fit(list(objects)[:count], settings, 0)

    def fit(self, **change):
        model = copy(self.model).set_params(**change)
        model._fit_field(self.unaries, self.training)
        return model


def score_variants(run, variants):
    """Record the IoU of each (table, row, model) that `variants(name, data)` yields."""
    tables = defaultdict(lambda: defaultdict(dict))
    for name in "pedestrians", "cars":
        tests = {}
        for windows in "tight", "loose":
            data = run.data(name, "test", quick=1, windows=windows)
            tests[f"{name.title()}, {windows}"] = list(data.inputs), list(data.labels)
        for table, row, model in variants(name, run.data(name, "train", quick=4)):
            tables[table][row] |= {column: model.score(*data) for column, data in tests.items()}
    for table, rows in tables.items():
        run.record(f"nicrf/{table}", rows)


def parts(run):
    def variants(name, data):
        fields = Fields(run, data, search_steps=0)
        models = {row: fields.fit(**change) for row, change in PAIRS.items()}
        whole, held_out = models["Every part"], fields.training.held_out
        run.plot(f"nicrf-terms-{name}", plot_terms(whole), dpi=80)

        models["No discount of the priors"] = bare = copy(whole)
        tables = replace(PairTables.fit(*held_out.others), priors=None)
        bare.pairs_ = replace(whole.pairs_, priors=None)
        bare.weights_ = learn_weights(TermWeights.preset(12), held_out, tables, n_jobs=run.jobs)
        fixed = Fields(run, data, search_steps=0, edgelets="fixed")
        models["Fixed edgelets"] = fixed.fit()
        models["With the local search"] = copy(whole).set_params(search_steps=2)
        yield from (("ablations", row, model) for row, model in models.items())
        for count in 0, 1, 2, 3, 6, 20:
            yield "iterations", f"At most {count}", copy(whole).set_params(n_iterations=count)

    score_variants(run, variants)


def scarce(run):
    small = {"search_steps": 0, "n_samples": 2304}

    def variants(name, data):
        for count in FEW_ROUNDS[: 1 if run.quick else None]:
            fields = Fields(run, data, n_rounds=count, **small)
            for row in "Every part", "Unaries alone", "Homogeneous pairs":
                yield "rounds", f"{count} rounds: {row.lower()}", fields.fit(**PAIRS[row])
            fixed = Fields(run, data, n_rounds=count, edgelets="fixed", **small)
            yield "rounds", f"{count} rounds: fixed edgelets", fixed.fit()
        fields = Fields(run, data, FEW_OBJECTS, n_rounds=60, **small)
        yield "few-objects", "Unaries alone", fields.fit(neighbours=0)
        for count in LEVELS:
            for row in "Every part", "Homogeneous pairs", "No monotonicity":
                model = fields.fit(n_levels=count, **PAIRS[row])
                yield "few-objects", f"{count} levels: {row.lower()}", model

    score_variants(run, variants)


def plot_terms(model):
    figure = Figure(figsize=(15, 4), layout="constrained")
    grown, lowest, highest, sides, curves = figure.subplots(1, 5)
    tables = lowest, highest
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
        axes.set_title(f"Horizontal pairs,\n{name} contrast")
    figure.colorbar(picture, label="Cost of differing")
    picture = sides.imshow(costs[1, 0, -1] - costs[0, 1, -1], cmap="PuOr", vmin=-5, vmax=5)
    sides.set_title("Which cell is the object")
    figure.colorbar(picture, label="Log-odds for the right one")
    for column in np.linspace(0.25, 0.5, 4) * shape[1]:
        curves.plot(parting[:, shape[0] // 2, int(column)], label=f"Column {int(column)}")
    curves.set(title="Middle row", xlabel="Level of contrast", ylabel="Cost of differing")
    curves.legend()
    return figure


if __name__ == "__main__":
    main(__doc__, {"parts": parts, "scarce": scarce})
