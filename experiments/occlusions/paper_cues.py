"""Stein and Hebert's claims: each cue alone and both, the front side, and the cost."""

import time
from functools import partial
from itertools import repeat

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from experiments.measuring import peak_gigabytes, ratio, timed
from experiments.occlusions.boundaries import dis_flow, front_is_right, panned, reversed_in_time
from experiments.running import main
from learnseg.compare.plots import Trace, colour, plot_traces
from learnseg.features import suppress
from learnseg.metrics import evaluate_boundaries
from learnseg.occlusion import OcclusionDetector
from learnseg.occlusion.local import LocalModel, measure_edges, on_boundary

SETS = {"middlebury": "Middlebury", "davis": "DAVIS"}


def measured(run, split):
    """Each set's data and the cues on its edges, which all three classifiers share."""
    sets = {name: run.data(name, split, quick=1) for name in SETS}
    return {name: (data, list(map(measure_edges, data.clips))) for name, data in sets.items()}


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
                axes.hist(cue[kept], bins, density=True, alpha=0.6, color=colour(n), label=label)
            axes.set(xlabel=title, ylabel="Density", title=SETS[name])
    figure.axes[0].legend()
    figure.tight_layout()
    return figure


def distributions(run):
    test = measured(run, "test")
    singles, rows = {name: single_cues(*test[name]) for name in SETS}, {}
    for name, (truth, values) in singles.items():
        rows[SETS[name]] = {title: roc_auc_score(truth, cue) for title, cue in values.items()}
    run.record("occlusions/paper-single-cues", rows)
    run.plot("occlusions-distributions", plot_distributions(singles))


def cues(run):
    train, test = measured(run, "train"), measured(run, "test")
    examples = [
        example
        for data, edges in train.values()
        for example in zip(edges, data.labels, repeat(None))
    ]
    rows, traces = {}, {name: [] for name in SETS}
    for number, kind in enumerate(["appearance", "motion", "both"]):
        model, title = LocalModel.fit_measured(examples, kind, n_jobs=run.jobs), kind.capitalize()
        row = rows[title] = {}
        for name in SETS:
            for note, (data, edges) in (", training", train[name]), ("", test[name]):
                maps = [suppress(model.predict_measured(one)[0], fade=2) for one in edges]
                scores = evaluate_boundaries(
                    maps, data.labels, protocol=data.protocol, n_jobs=run.jobs
                )
                row[f"{SETS[name]} ODS{note}"] = scores.ods
            row[f"{SETS[name]} AP"] = scores.ap
            point, shown = (scores.ods_recall, scores.ods_precision), scores.recall > 0.01
            curve = scores.recall[shown], scores.precision[shown]
            traces[name].append(Trace(title, number, scores.ods, point, curve))
    run.record("occlusions/paper-cues", rows)
    for name in SETS:
        run.plot(f"occlusions-{name}", plot_traces(traces[name], "ODS").figure)

    data, rows = test["middlebury"][0], {}
    changes = {
        "As filmed": lambda clip: clip,
        "Reversed": reversed_in_time,
        "With a pan": partial(panned, rows=3, columns=3),
    }
    for name, change in changes.items():
        fronts = (model.predict_measured(measure_edges(change(clip)))[1] for clip in data.clips)
        rows[name] = {"Front right": np.concatenate(front_is_right(fronts, data)).mean()}
    run.record("occlusions/paper-front", rows)


def speed(run):
    """Processor time, of the same clips in turn."""
    run.one_thread()
    data, seconds = run.data("davis", "val", quick=1), []
    detector = OcclusionDetector.paper(n_jobs=1).fit(data.clips[:1], data.labels[:1])
    for clip in data.clips:
        frames = list(clip.frames)
        calls = dis_flow(frames[:2]), partial(detector.analyze, frames, clip.reference)
        seconds.append([timed(call, clock=time.process_time)[1] for call in calls])
    flow, paper = np.median(seconds, axis=0).tolist()
    cost = {"Seconds": paper, "Times DIS": ratio(paper, flow), "Peak GB": peak_gigabytes()}
    rows = {"DIS, medium, full resolution": {"Seconds": flow}, "OcclusionDetector.paper()": cost}
    run.record("occlusions/paper-speed", rows)


if __name__ == "__main__":
    main(__doc__, {"distributions": distributions, "cues": cues, "speed": speed})
