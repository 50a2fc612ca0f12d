"""Set NICRF against the published method, GrabCut and the mean mask, for accuracy and speed."""

import cv2
import numpy as np

import learnseg as ls
from experiments.measuring import ratio
from experiments.nicrf.train import DATASETS, fit
from experiments.running import main


def methods(run, name):
    data = run.data(DATASETS[name], "train", quick=4)
    return {
        name: run.load(name),
        "nicrf-paper": fit(run, ls.NICRF.paper, data),
        "mean-mask": ls.MeanMask(n_jobs=run.jobs).fit(data.inputs, data.labels),
        "grabcut": ls.GrabCut(n_jobs=run.jobs),
    }


def shrunk(item, mask, height=60):
    """Scale a photograph so that the window is `height` pixels tall."""
    image, window = item
    size = np.rint(np.array(mask.shape[::-1]) * height / (window[3] - window[1])).astype(int)
    image, share = (cv2.resize(a, size, interpolation=cv2.INTER_AREA) for a in (image, 1.0 * mask))
    return (image, np.multiply(window, np.tile(size / mask.shape[::-1], 2))), share > 0.5


def scores(run):
    rows, speeds = {}, {}
    for name, dataset in DATASETS.items():
        fitted = methods(run, name)
        for windows in "tight", "loose":
            data = run.data(dataset, "test", quick=1, windows=windows)
            report = ls.compare_methods(fitted, data, n_jobs=run.jobs, allow_seen=run.quick)
            run.record_comparison(f"nicrf/{dataset}-{windows}", report)
            for scored in report.runs:
                row = rows.setdefault("NICRF()" if scored.name == name else scored.name, {})
                row[f"{dataset.title()}, {windows}"] = scored.scores["iou"]
        # Of the loose windows, where the local search has the most to do.
        seconds = {scored.name: np.median(scored.seconds) for scored in report.runs}
        for method in name, "nicrf-paper", "grabcut":
            speeds[f"{dataset}: {method}"] = {
                "One thread, ms": 1000 * seconds[method],
                "Times as fast as GrabCut": ratio(seconds["grabcut"], seconds[method]),
            }
        if name == "pedestrian":
            data = run.data(dataset, "test", quick=1)
            inputs, masks = zip(*map(shrunk, data.inputs, data.labels), strict=True)
            for row, model in zip(rows.values(), fitted.values(), strict=True):
                row["People 60 px tall"] = model.score(inputs, masks, allow_seen=run.quick)
    run.record("nicrf/scores", rows)
    run.record("nicrf/speed", speeds)


def classifier(run):
    """The shipped models with no belief propagation, which leaves their pairs no say."""
    row = {}
    for name, dataset in DATASETS.items():
        model = run.load(name).set_params(n_iterations=0)
        for windows in "tight", "loose":
            data = run.data(dataset, "test", quick=1, windows=windows)
            score = model.score(data.inputs, data.labels, allow_seen=run.quick)
            row[f"{dataset.title()}, {windows}"] = score
    run.record("nicrf/scores.without-crf", {"NICRF(), classifier alone": row})


if __name__ == "__main__":
    main(__doc__, {"scores": scores, "classifier": classifier})
