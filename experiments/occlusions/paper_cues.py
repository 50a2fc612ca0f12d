"""Stein and Hebert's comparison of cues: each alone and both, on training and on test clips."""

from dataclasses import replace
from itertools import repeat

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from experiments.occlusions.train import SETS
from experiments.running import main
from learnseg.compare.plots import colour
from learnseg.features import suppress
from learnseg.metrics import evaluate_boundaries
from learnseg.occlusion.local import LocalModel, measure_edges, on_boundary

# The paper's two cues, which are the first columns of their tables, and then all of ours.
TWO_CUES = {"Edge strength": "appearance", "Motion score": "motion", "Both": "both"}
ALL_CUES = {"20 of appearance": "appearance", "43 of motion": "motion", "All 63": "both"}


def two_cues(edges):
    return replace(edges, appearance=edges.appearance[:, :1], motion=edges.motion[:, :1])


def single_cues(data, edges):
    truth = np.concatenate(list(map(on_boundary, edges, data.labels)))
    return truth, {
        "Edge strength, √χ²": np.concatenate([one.appearance[:, 0] for one in edges]),
        "Motion difference, ln(1 + m)": np.concatenate([one.motion[:, 0] for one in edges]),
    }


def plot_distributions(cues):
    figure = Figure((7.5, 5))
    for row, (name, (truth, values)) in zip(figure.subplots(2, 2), cues.items(), strict=True):
        for axes, (title, cue) in zip(row, values.items(), strict=True):
            bins = np.linspace(0, np.quantile(cue, 0.9995), 50)
            for n, (label, kept) in enumerate([("Other edges", ~truth), ("Boundaries", truth)]):
                heights = np.histogram(cue[kept], bins, density=True)[0]
                axes.stairs(heights, bins, fill=True, alpha=0.6, color=colour(n), label=label)
            axes.set(xlabel=title, ylabel="Density", title=name)
    figure.axes[0].legend()
    return figure


def compare(splits, run):
    """Yield each set of cues with its scores by split, from a model of the training split."""
    for sets, keep in (TWO_CUES, two_cues), (ALL_CUES, lambda edges: edges):
        for name, kind in sets.items():
            data, measured = splits["training"]
            examples = zip(map(keep, measured), data.labels, repeat(None))
            model = LocalModel.fit_measured(examples, kind, 3 if run.quick else 100, 0, run.jobs)
            scores = {}
            for split, (data, measured) in splits.items():
                maps = [suppress(model.predict_measured(keep(one))[0], fade=2) for one in measured]
                scores[split] = evaluate_boundaries(
                    maps, data.labels, protocol=data.protocol, n_jobs=run.jobs
                )
            yield name, scores


def cues(run):
    rows, curves, singles = {name: {} for name in TWO_CUES | ALL_CUES}, {}, {}
    for name, title in SETS.items():
        splits = {}
        for label, split in ("training", "train"), ("test", "test"):
            data = run.data(name, split, quick=1)
            splits[label] = data, [measure_edges(clip, n_jobs=run.jobs) for clip in data.clips]
        singles[title] = single_cues(*splits["test"])
        for kind, scores in compare(splits, run):
            rows[kind] |= {f"{title} ODS, {split}": one.ods for split, one in scores.items()}
            rows[kind][f"{title} AP, test"] = scores["test"].ap
            for split, one in scores.items():
                points = np.round([one.recall, one.precision], 4)[:, one.recall > 0.01]
                curves.setdefault(f"{title}, {split}", {})[kind] = points.tolist()
    areas = {
        title: {cue: roc_auc_score(truth, found) for cue, found in values.items()}
        for title, (truth, values) in singles.items()
    }
    figure = plot_distributions(singles)
    figure.tight_layout()
    run.plot("occlusions-distributions", figure)
    run.record("occlusions/paper-single-cues", areas)
    run.record("occlusions/paper-cues", rows, curves=curves)


if __name__ == "__main__":
    main(__doc__, cues)
