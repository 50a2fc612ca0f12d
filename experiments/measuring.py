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


def arguments(description, parts=None):
    """Parse `--quick`, and which of `parts` to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small run that records nothing")
    if parts:
        parser.add_argument("part", choices=list(parts))
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    cv2.setNumThreads(1)  # So that n_jobs alone says how many threads run.
    return parser.parse_args()


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start


def median_seconds(functions, repeats):
    """Time named functions in turn, after a warm-up, so that all see the same machine."""
    rounds = [[timed(function)[1] for function in functions.values()] for _ in range(repeats + 1)]
    return dict(zip(functions, np.median(rounds[1:], axis=0).tolist(), strict=True))


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def headline(scores):
    return {name: getattr(scores, name) for name in ("ods", "ois", "ap", "r50")}


def report(name, figures, quick, details=None):
    """Print `figures`, and store them with `details` as results/NAME.json."""
    for key, value in figures.items():
        print(f"{key}: {value}")
    if not quick:
        write_record(ROOT / "results" / f"{name}.json", name, {**figures, **(details or {})})
