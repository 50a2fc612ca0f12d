"""The local method for occlusions: its cues alone and together, its front side, and its cost."""

import time
from functools import partial

import cv2
import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from experiments.measuring import ROOT, arguments, peak_gigabytes, tabulate
from learnseg.compare.plots import Trace, colour, plot_precision_recall, render
from learnseg.datasets import load_dataset
from learnseg.features import suppress
from learnseg.features.filters import derivatives
from learnseg.metrics import evaluate_boundaries
from learnseg.occlusion import OcclusionDetector
from learnseg.occlusion.local import LocalModel, measure_edges, on_boundary

SETS = {"middlebury": "Middlebury", "davis": "DAVIS"}
PAN = 3  # Pixels a frame, down and to the right.


def measured(split, quick):
    sets = {name: load_dataset(name, split).subset(slice(1 if quick else None)) for name in SETS}
    return {name: (data, list(map(measure_edges, data.clips))) for name, data in sets.items()}


def save(name, plot, quick):
    picture = render(plot, ["png"])["png"]
    if not quick:
        (ROOT / "results" / "occlusion-cues").mkdir(exist_ok=True)
        (ROOT / "results" / "occlusion-cues" / f"{name}.png").write_bytes(picture)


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


def front_accuracy(data, fronts):
    right = []
    for front, label, disparity in zip(fronts, data.labels, data.disparities, strict=True):
        nearer = np.dstack(derivatives(disparity, 1.5)[::-1])
        right += list((front * nearer).sum(axis=2)[label] > 0)
    return float(np.mean(right))


def panned(clip):
    def moved(frame, shift):
        matrix = np.float32([[1, 0, shift], [0, 1, shift]])
        return cv2.warpAffine(frame, matrix, frame.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)

    return [moved(frame, PAN * time) for time, frame in enumerate(clip.frames, -clip.reference)]


def distributions(quick):
    test = measured("val" if quick else "test", quick)
    singles, rows = {name: single_cues(*test[name]) for name in SETS}, {}
    for name, (truth, values) in singles.items():
        rows[SETS[name]] = {title: roc_auc_score(truth, cue) for title, cue in values.items()}
    tabulate("occlusion-single-cues", rows, quick)
    save("distributions", partial(plot_distributions, singles), quick)


def cues(quick):
    train, test = (
        measured("fit" if quick else "train", quick),
        measured("val" if quick else "test", quick),
    )
    examples = [one for _, edges in train.values() for one in edges]
    labels = [label for data, _ in train.values() for label in data.labels]
    rows, traces = {}, {name: [] for name in SETS}
    for number, kind in enumerate(["appearance", "motion", "both"]):
        model, title = LocalModel.learn(examples, labels, kind), kind.capitalize()
        row = rows[title] = {}
        for name in SETS:
            for note, (data, edges) in (", training", train[name]), ("", test[name]):
                maps = [suppress(model.judge(one)[0], fade=2) for one in edges]
                scores = evaluate_boundaries(maps, data.labels, protocol=data.protocol, n_jobs=1)
                row[f"{SETS[name]} ODS{note}"] = scores.ods
            row[f"{SETS[name]} AP"] = scores.ap
            point, shown = (scores.ods_recall, scores.ods_precision), scores.recall > 0.01
            curve = scores.recall[shown], scores.precision[shown]
            traces[name].append(Trace(title, number, scores.ods, point, curve))
    tabulate("occlusion-cues", rows, quick)
    for name in SETS:
        save(name, partial(plot_precision_recall, traces[name], "ODS"), quick)

    data, edges = test["middlebury"]
    fronts = {
        "As filmed": (model.judge(one) for one in edges),
        "Reversed": (model.analyze(list(c.frames)[::-1], 6 - c.reference) for c in data.clips),
        "With a pan": (model.analyze(panned(c), c.reference) for c in data.clips),
    }
    rows = {k: {"Front right": front_accuracy(data, (f for _, f in v))} for k, v in fronts.items()}
    tabulate("occlusion-paper-front", rows, quick)


def speed(quick):
    """CPU time on one thread, of the same clips in turn."""
    data = load_dataset("davis", "val").subset(slice(1 if quick else None))
    detector = OcclusionDetector.paper(n_jobs=1).fit(data.clips[:1], data.labels[:1])
    dis, seconds = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM), []
    dis.setFinestScale(0)
    for clip in data.clips:
        frames = list(clip.frames)
        greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames[:2]]
        clocks = [time.process_time()]
        for call in (
            partial(dis.calc, *greys, None),
            partial(detector.analyze, frames, clip.reference),
        ):
            call()
            clocks.append(time.process_time())
        seconds.append(np.diff(clocks))
    flow, paper = np.median(seconds, axis=0).tolist()
    cost = {"Seconds": paper, "Times DIS": paper / flow, "Peak GB": peak_gigabytes()}
    rows = {"DIS, medium, full resolution": {"Seconds": flow}, "OcclusionDetector.paper()": cost}
    tabulate("occlusion-paper-speed", rows, quick)


PARTS = {part.__name__: part for part in (distributions, cues, speed)}
options = arguments(__doc__, PARTS)
PARTS[options.part](options.quick)
