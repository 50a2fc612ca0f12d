"""What the experiment scripts share: arguments, clocks and records."""

import argparse
import logging
import resource
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from learnseg.io import write_record

ROOT = Path(__file__).parent.parent
WORK = ROOT / "work"  # Git ignores it: pages hold pictures of the data.
CACHE = WORK / "features"
TITLES = {
    "ods": "ODS",
    "ois": "OIS",
    "ap": "AP",
    "iou": "IoU",
    "pixel_accuracy": "Pixel accuracy",
    "boundary_f": "Boundary F",
    "seconds": "Seconds each",
}


def arguments(description, parts=None):
    """Parse `--quick`, and which of `parts` to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small run that records nothing")
    if parts:
        parser.add_argument("part", choices=list(parts))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("learnseg").setLevel(logging.INFO)
    cv2.setNumThreads(1)  # So that n_jobs alone says how many threads run.
    return parser.parse_args()


def timed(function, *args, clock=time.perf_counter, **kwargs):
    start = clock()
    result = function(*args, **kwargs)
    return result, clock() - start


def median_seconds(functions, repeats, clock=time.perf_counter):
    """Time named functions in turn, after a warm-up, so that all see the same machine."""
    rounds = [
        [timed(one, clock=clock)[1] for one in functions.values()] for _ in range(repeats + 1)
    ]
    return dict(zip(functions, np.median(rounds[1:], axis=0).tolist(), strict=True))


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def headline(scores):
    return {"ODS": scores.ods, "OIS": scores.ois, "AP": scores.ap}


def tabulate(name, rows, quick, details=None):
    """Print `{row: {column: value}}`, and store it with `details` as results/NAME.json."""
    for key, value in rows.items():
        print(f"{key}: {value}")
    if not quick:
        write_record(ROOT / "results" / f"{name}.json", name, {"rows": rows, **(details or {})})


def keep(name, comparison, quick):
    """Store a comparison's runs, plots and tables in results/NAME/, and its scores as a table."""
    rows = {}
    for row in comparison.table(published=True):
        label = row["method"] + " †" * row["pretrained"]
        label += "" if row["seconds"] else " (published)"
        rows[label] = {title: row[key] for key, title in TITLES.items() if key in row}
    tabulate(name, rows, quick)
    if not quick:
        comparison.save_figures(ROOT / "results" / name)
        for run in comparison.runs:
            run.save(ROOT / "results" / name / f"{run.name}.json")
