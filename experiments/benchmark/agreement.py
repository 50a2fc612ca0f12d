"""Measure the boundary benchmark: agreement with Berkeley's, speed against pyEdgeEval, threads.

Needs BSDS500 with its `bench` folder under LEARNSEG_DATA, and `pip install pyEdgeEval`. Run it on
an idle machine. It takes about five minutes, nearly all of them pyEdgeEval's.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np
from pyEdgeEval.common.binary_label.evaluate_boundaries import (
    evaluate_boundaries_threshold_multiple_gts,
)

import learnseg
from experiments.measuring import arguments, headline, median_seconds, tabulate, timed
from learnseg.datasets import load_dataset
from learnseg.io import pair_files, read_labels, read_prediction
from learnseg.metrics import BoundaryCounts, evaluate_boundaries, pool_counts, resolve_protocol

FIXTURES = {"test_1": ("ucm2", 5), "test_2": ("png", 5), "test_3": ("segs", None)}
MODEL = "edges-paper"
REPEATS = 5


def agreement(bench):
    """Our scores beside those that Berkeley publishes for its own test."""
    tests = {}
    for test, (folder, thresholds) in FIXTURES.items():
        scores = evaluate_boundaries(bench / folder, bench / "groundTruth", thresholds=thresholds)
        *_, ods, _, _, ois, ap = np.loadtxt(bench / test / "eval_bdry.txt").tolist()
        ours, berkeley = headline(scores), {"ODS": ods, "OIS": ois, "AP": ap}
        difference = max(abs(ours[key] - berkeley[key]) for key in berkeley)
        tests[test] = {"learnseg": ours, "berkeley": berkeley, "largest_difference": difference}
    return tests


def peer_counts(soft_map, truth, protocol):
    thresholds = np.array(protocol.thresholds)
    counts = evaluate_boundaries_threshold_multiple_gts(
        thresholds, soft_map.astype(np.float64), truth, max_dist=protocol.tolerance
    )
    return BoundaryCounts(protocol, thresholds, *(count.astype(np.int64) for count in counts[:4]))


def against_peer(maps, truths, protocol):
    """Both programs on one thread and the same arrays; compilation is not timed."""
    ours = partial(evaluate_boundaries, maps, truths, protocol=protocol, n_jobs=1)
    scores = ours()
    seconds = median_seconds({"ours": ours}, REPEATS)["ours"]
    counts, peer_seconds = timed(
        lambda: [peer_counts(*pair, protocol) for pair in zip(maps, truths, strict=True)]
    )
    return {
        "images": len(maps),
        "thresholds": len(protocol.thresholds),
        "marked_share": float(np.mean([np.mean(m >= protocol.thresholds[0]) for m in maps])),
        "learnseg": {"seconds_per_image": seconds / len(maps), **headline(scores)},
        "pyEdgeEval": {
            "seconds_per_image": peer_seconds / len(maps),
            **headline(pool_counts(counts)),
        },
        "speedup": peer_seconds / seconds,
    }


def thread_scaling(maps, truths):
    """Runs alternate, so that a change in the machine's load touches both alike."""
    runs = {n: partial(evaluate_boundaries, maps, truths, n_jobs=n) for n in (1, 2)}
    one, two = median_seconds(runs, REPEATS).values()
    return {
        "images": len(maps),
        "seconds_one_thread": one,
        "seconds_two_threads": two,
        "speedup": one / two,
    }


def summary(record):
    worst = max(test["largest_difference"] for test in record["agreement"].values())
    figures = {"Largest difference from Berkeley's tests 1 to 3, in ODS, OIS or AP": worst}
    for key, maps in ("fixture_maps", "Berkeley's PNG maps"), ("model_maps", f"Maps of {MODEL}"):
        figures[f"{maps}: ms an image"] = 1000 * record[key]["learnseg"]["seconds_per_image"]
        figures[f"{maps}: times as fast as pyEdgeEval"] = record[key]["speedup"]
    figures["Gain from two threads"] = record["threads"]["speedup"]
    return {name: {"Result": value} for name, value in figures.items()}


def main():
    options = arguments(__doc__)
    peer_images, scaling_images, thresholds = (1, 4, 3) if options.quick else (2, 50, 99)
    protocol = resolve_protocol("bsds", thresholds=thresholds)

    validation = load_dataset("bsds500", "val")
    root = Path(os.environ.get("LEARNSEG_DATA") or "~/learnseg-data").expanduser()
    found = [*root.glob("bench/data"), *root.glob("*/bench/data"), *root.glob("*/*/bench/data")]
    if not found:
        raise SystemExit(f"the bench folder of the BSDS500 archive is not under {root}")
    bench = found[0]
    files = pair_files(bench / "png", bench / "groundTruth")[:peer_images]
    fixture_maps = [read_prediction(png) / 255 for png, _ in files]
    fixture_truths = [read_labels(truth) for _, truth in files]
    maps = list(learnseg.load(MODEL).predict(validation.images[:scaling_images]))
    truths = list(validation.labels[:scaling_images])

    record = {
        "model": MODEL,
        "agreement": agreement(bench),
        "fixture_maps": against_peer(fixture_maps, fixture_truths, protocol),
        "model_maps": against_peer(maps[:peer_images], truths[:peer_images], protocol),
        "threads": thread_scaling(maps, truths),
    }
    tabulate("benchmark", summary(record), options.quick, record)


if __name__ == "__main__":
    main()
