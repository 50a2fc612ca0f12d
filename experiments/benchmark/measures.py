"""Check and time the measures of today's papers.

`pidinet` and `figure` need that network's maps of BSDS500's test images and its authors' scores, as
pidinet/maps and pidinet/PiDiNet_bdry.txt under LEARNSEG_DATA. `classes` needs them and pyEdgeEval.
`agreement` needs vos-benchmark too. `large` generates its images.
"""

import time
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

import learnseg as ls
from experiments.measuring import headline, median_seconds, peak_gigabytes, ratio, timed
from experiments.running import main
from learnseg.datasets import DATASETS, load_dataset
from learnseg.datasets.manifest import data_root, require_folder
from learnseg.io import read_prediction
from learnseg.labels import region_borders
from learnseg.metrics import evaluate_class_boundaries, evaluate_davis
from learnseg.metrics.boundaries import pool_table
from learnseg.metrics.suppression import suppress_by_recipe

processor_timed = partial(timed, clock=time.process_time)


def pidinet_folder():
    if not (folder := data_root() / "pidinet").is_dir():
        raise SystemExit(f"PiDiNet's maps are not in {folder}")
    return folder


def pidinet(run):
    """From the files on disk to the scores, under each suppression."""
    run.one_thread()
    folder = pidinet_folder()
    maps, truth = folder / "maps", require_folder(DATASETS["bsds500"], None) / "groundTruth/test"
    first = maps / "100007.png", truth / "100007.mat"
    score = partial(ls.evaluate_boundaries, *(first if run.quick else (maps, truth)), n_jobs=1)
    theirs = np.loadtxt(folder / "PiDiNet_bdry.txt")[[2, 5, 6]].tolist()
    rows = {"Its authors' MATLAB scores": dict(zip(("ODS", "OIS", "AP"), theirs, strict=True))}
    for name in "auto", "rcf", "hessian":
        ls.evaluate_boundaries(*first, suppress=name)  # To load the kernels.
        scores, seconds = processor_timed(score, suppress=name)
        label = f"The default, which chooses {scores.protocol.suppress}" if name == "auto" else name
        rows[label] = headline(scores) | {"Processor seconds": seconds}
    run.record("benchmark/pidinet", rows)


def figure(run):
    """The tutorial's figure, on real data."""
    data, folder = load_dataset("bsds500", "test"), pidinet_folder()
    data = data.subset(slice(2)) if run.quick else data
    baselines = not run.quick and ["edges-deep", "edges"]
    methods = {"PiDiNet's maps": folder / "maps"}
    report = ls.compare_methods(
        methods, data, baselines=baselines, pretrained=list(methods), n_jobs=run.jobs
    )
    print(report)
    axes = report.plot()
    run.plot("pidinet-curves", axes.figure, dpi=150)


def class_maps(side):
    """One image as SBD has them: 20 classes, of which two are present.

    The classes are the two largest of an annotator's regions. Each class's map is PiDiNet's, faded
    with the distance from the region; an absent class gets a faint copy of one part of it.
    """
    data = load_dataset("bsds500", "test").subset([0])
    soft = read_prediction(pidinet_folder() / "maps" / f"{data.ids[0]}.png")
    middle = tuple(slice((length - side) // 2, (length + side) // 2) for length in soft.shape)
    soft, regions = soft[middle], data.segmentations[0][0][middle]
    truths, maps = np.zeros((20, *soft.shape), bool), np.zeros((20, *soft.shape), np.uint8)
    for index, region in enumerate(np.argsort(-np.bincount(regions.ravel()))[:2]):
        truths[index] = region_borders(regions == region)
        maps[index] = soft * np.exp(-ndimage.distance_transform_edt(~truths[index]) / 20)
    rows, columns = np.indices(soft.shape)
    for index, (row, column) in enumerate(np.random.default_rng(0).random((18, 2)) * soft.shape, 2):
        maps[index] = 0.1 * soft * np.exp(-np.hypot(rows - row, columns - column) / 40)
    return maps, truths


def classes(run, protocol, side):
    """Both programs on the same arrays. pyEdgeEval gets them with SEAL's margin cut off.

    It is so slow that both get only the middle of the image.
    """
    run.need("pyEdgeEval")
    run.one_thread()
    from pyEdgeEval.common.multi_label import evaluate_boundaries_threshold as peer

    maps, truths = class_maps(60 if run.quick else side)
    ours = partial(evaluate_class_boundaries, [maps], [truths], protocol=protocol, n_jobs=1)
    scores, seconds = ours(), median_seconds({"": ours}, 5, time.process_time)[""]
    thresholds, peer_seconds, found = np.array(scores.protocol.thresholds), 0, []
    for soft, lines in zip(maps[:, 5:-5, 5:-5] / 255, truths[:, 5:-5, 5:-5], strict=True):
        options = {"max_dist": 0.02, "apply_thinning": protocol == "sbd"}
        counts, spent = processor_timed(peer, thresholds, soft, lines, **options)
        peer_seconds += spent
        found += [pool_table(np.array(counts)[:, None], thresholds)["ods"]] * bool(lines.any())
    row = {
        "Mean ODS": scores.ods,
        "pyEdgeEval's": float(np.mean(found)),
        "Processor seconds": seconds,
        "pyEdgeEval's seconds": peer_seconds,
        "Times as fast": ratio(peer_seconds, seconds),
    }
    label = f"{protocol}, {maps.shape[2]}×{maps.shape[1]}"
    run.record(f"benchmark/classes.{protocol}", {label: row})


def agreement(run):
    """The suppression against pyEdgeEval's, and J and F against vos-benchmark's."""
    run.need("pyEdgeEval")
    run.need("vos-benchmark")
    from pyEdgeEval.preprocess import fast_nms
    from vos_benchmark.evaluator import Evaluator

    files = sorted((pidinet_folder() / "maps").iterdir())[: 1 if run.quick else 10]
    maps = [read_prediction(file) / 255 for file in files]
    same = [np.mean(np.round(255 * fast_nms(m)) == suppress_by_recipe(m, "standard")) for m in maps]

    truths = run.data("davis", "test").masks
    errors = []
    for truth in truths:  # The prediction lags further behind with each frame.
        true = np.array([truth] * 6, np.uint8)
        found = np.array([np.roll(truth, 3 * lag, axis=1) for lag in range(6)], np.uint8)
        peer = Evaluator()
        for pair in zip(found[1:-1], true[1:-1], strict=True):
            peer.feed_frame(*pair)
        ours, theirs = evaluate_davis([found], [true]), [one[1] / 100 for one in peer.conclude()]
        errors.append(np.abs(np.subtract((ours.j, ours.f), theirs)).max())
    figures = {
        "Share of pixels that the standard suppression leaves as pyEdgeEval's does": np.mean(same),
        "Largest difference from vos-benchmark in J or F": max(errors),
    }
    run.record("benchmark/oracles", {k: {"Result": float(v)} for k, v in figures.items()})


def cells(side):
    """Cells about 30 pixels across, and a map of their borders that is one pixel off."""
    rng = np.random.default_rng(0)
    seeds = np.ones((side, side), np.uint8)
    seeds[tuple(rng.integers(side, size=(2, side * side // 900)))] = 0
    truth = region_borders(cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5)[1])
    strength = cv2.resize(rng.random((side // 16, side // 16), np.float32), (side, side))
    return np.roll(truth, 1, axis=0) * strength, truth


def large(run):
    """The peak is the whole process's, so the cases come in rising order."""
    run.one_thread()
    rows = {}
    for side, annotators in (64, 1), (64, 2), (1024, 1), (1024, 2), (2048, 1), (4096, 1):
        if side == 64 or not run.quick:
            found, truth = cells(side)
            truths = [truth, np.roll(truth, 2, axis=1)][:annotators]
            seconds = processor_timed(ls.evaluate_boundaries, [found], [truths], n_jobs=1)[1]
            label = f"{side}×{side}, {('one annotator', 'two annotators')[annotators - 1]}"
            if side > 64 or run.quick:  # The smallest only load the kernels.
                rows[label] = {"Processor seconds": seconds, "Peak GB": peak_gigabytes()}
    run.record("benchmark/large", rows)


if __name__ == "__main__":
    parts = {one.__name__: one for one in (pidinet, figure, agreement, large)}
    parts["classes"] = partial(classes, protocol="sbd", side=260)
    parts["classes-raw"] = partial(classes, protocol="sbd-raw", side=160)
    main(__doc__, parts)
