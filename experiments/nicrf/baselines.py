"""Set NICRF against the published method, GrabCut and the mean mask, for accuracy and speed."""

import time
from copy import copy

import cv2
import numpy as np

import learnseg as ls
from experiments.measuring import ratio, timed
from experiments.nicrf.train import DATASETS, classifier_alone, fit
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


def scores(run, reuse):
    rows, speeds, without_pairs = {}, {}, {}
    for name, dataset in DATASETS.items():
        fitted = methods(run, name)
        alone = classifier_alone(fitted[name])
        for windows in "tight", "loose":
            data = run.data(dataset, "test", quick=1, windows=windows)
            slowest = run.method_record(f"nicrf/{dataset}-{windows}", "grabcut")
            compared = fitted | ({"grabcut": slowest} if reuse else {})
            report = ls.compare_methods(compared, data, n_jobs=run.jobs, allow_seen=run.quick)
            run.record_comparison(f"nicrf/{dataset}-{windows}", report)
            for scored in report.runs:
                row = rows.setdefault("NICRF()" if scored.name == name else scored.name, {})
                row[f"{dataset.title()}, {windows}"] = scored.scores["iou"]
            score = alone.score(data.inputs, data.labels, allow_seen=run.quick)
            without_pairs[f"{dataset.title()}, {windows}"] = score
        # In loose windows, where the local search has the most to do.
        some, seconds = list(data.inputs[::6]), {}
        for method in "grabcut", name, "nicrf-paper":
            model = copy(fitted[method]).set_params(n_jobs=1)
            seconds[method] = timed(model.predict, some, clock=time.process_time)[1] / len(some)
            speeds[f"{dataset}: {method}"] = {
                "One thread, ms": 1000 * seconds[method],
                "Times as fast as GrabCut": ratio(seconds["grabcut"], seconds[method]),
            }
        if name == "pedestrian":
            data = run.data(dataset, "test", quick=1)
            inputs, masks = zip(*map(shrunk, data.inputs, data.labels), strict=True)
            for row, model in zip(rows.values(), fitted.values(), strict=True):
                row["People 60 px tall"] = model.score(inputs, masks, allow_seen=run.quick)
    run.record("nicrf/scores", rows | {"NICRF(), classifier alone": without_pairs})
    run.record("nicrf/speed", speeds)


if __name__ == "__main__":
    main(__doc__, {"scores": scores}, reuse="take GrabCut's scores from the output's records")
