"""Check our benchmark against Berkeley's own results, and time it against pyEdgeEval.

It needs the `bench` folder of the BSDS500 archive under LEARNSEG_DATA. Use an idle machine.
"""

import os
from functools import partial
from pathlib import Path

import numpy as np

from experiments.measuring import headline, median_seconds, timed
from experiments.running import main
from learnseg.io import pair_files, read_labels, read_prediction
from learnseg.metrics import BoundaryCounts, evaluate_boundaries, pool_counts, resolve_protocol

FIXTURES = {"test_1": ("ucm2", 5), "test_2": ("png", 5), "test_3": ("segs", None)}
MODEL = "edges-paper"


def against_berkeley(bench, jobs):
    """Our scores beside those that Berkeley publishes for its own test."""
    tests = {}
    for test, (folder, thresholds) in FIXTURES.items():
        maps, truths = bench / folder, bench / "groundTruth"
        scores = evaluate_boundaries(maps, truths, thresholds=thresholds, n_jobs=jobs)
        *_, ods, _, _, ois, ap = np.loadtxt(bench / test / "eval_bdry.txt").tolist()
        ours, berkeley = headline(scores), {"ODS": ods, "OIS": ois, "AP": ap}
        difference = max(abs(ours[key] - berkeley[key]) for key in berkeley)
        tests[test] = {"learnseg": ours, "berkeley": berkeley, "largest_difference": difference}
    return tests


def peer_counts(count, soft_map, truth, protocol):
    thresholds = np.array(protocol.thresholds)
    counts = count(thresholds, soft_map.astype(np.float64), truth, max_dist=protocol.tolerance)
    return BoundaryCounts(protocol, thresholds, *(one.astype(np.int64) for one in counts[:4]))


def against_peer(maps, truths, protocol, repeats):
    """Both programs on one thread and the same arrays; compilation is not timed."""
    from pyEdgeEval.common.binary_label.evaluate_boundaries import (
        evaluate_boundaries_threshold_multiple_gts as count,
    )

    ours = partial(evaluate_boundaries, maps, truths, protocol=protocol, n_jobs=1)
    scores = ours()
    seconds = median_seconds({"ours": ours}, repeats)["ours"]
    counts, peer_seconds = timed(
        lambda: [peer_counts(count, *pair, protocol) for pair in zip(maps, truths, strict=True)]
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


def thread_scaling(maps, truths, jobs, repeats):
    """Runs alternate, so that a change in the machine's load touches both alike."""
    score = partial(evaluate_boundaries, maps, truths)
    calls = {"one": partial(score, n_jobs=1), "all": partial(score, n_jobs=jobs)}
    one, many = median_seconds(calls, repeats).values()
    return {
        "images": len(maps),
        "seconds_one_thread": one,
        "seconds_all_threads": many,
        "speedup": one / many,
    }


def summary(record, jobs):
    worst = max(test["largest_difference"] for test in record["agreement"].values())
    figures = {"Largest difference from Berkeley's tests 1 to 3, in ODS, OIS or AP": worst}
    for key, maps in ("fixture_maps", "Berkeley's PNG maps"), ("model_maps", f"Maps of {MODEL}"):
        figures[f"{maps}: ms an image"] = 1000 * record[key]["learnseg"]["seconds_per_image"]
        figures[f"{maps}: times as fast as pyEdgeEval"] = record[key]["speedup"]
    figures[f"Gain from {jobs} threads"] = record["threads"]["speedup"]
    return {name: {"Result": value} for name, value in figures.items()}


def agreement(run):
    run.need("pyEdgeEval")
    peer_images, thresholds, repeats = (1, 1, 1) if run.quick else (2, 99, 5)
    protocol = resolve_protocol("bsds", thresholds=thresholds)

    validation = run.data("bsds500", "val").subset(slice(50))
    root = Path(os.environ.get("LEARNSEG_DATA") or "~/learnseg-data").expanduser()
    found = [*root.glob("bench/data"), *root.glob("*/bench/data"), *root.glob("*/*/bench/data")]
    if not found:
        raise SystemExit(f"the bench folder of the BSDS500 archive is not under {root}")
    bench = found[0]
    files = pair_files(bench / "png", bench / "groundTruth")[:peer_images]
    fixture_maps = [read_prediction(png) / 255 for png, _ in files]
    fixture_truths = [read_labels(truth) for _, truth in files]
    maps, truths = list(run.load(MODEL).predict(validation.images)), list(validation.labels)

    record = {
        "model": MODEL,
        "agreement": against_berkeley(bench, run.jobs),
        "fixture_maps": against_peer(fixture_maps, fixture_truths, protocol, repeats),
        "model_maps": against_peer(maps[:peer_images], truths[:peer_images], protocol, repeats),
        "threads": thread_scaling(maps, truths, run.jobs, repeats),
    }
    run.record("benchmark/agreement", summary(record, run.jobs), **record)


if __name__ == "__main__":
    main(__doc__, agreement)
