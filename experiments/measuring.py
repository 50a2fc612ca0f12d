"""Clocks, peak memory and column titles."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
LEARNSEG_COMMAND = "import runpy; runpy.run_module('learnseg', run_name='__main__')"
# Windows does not tell a parent its children's processor time, so the child reports its own.
_REPORT_TIME = "import atexit, time; atexit.register(lambda: print('', time.process_time()))"


def timed(function, *args, clock=time.perf_counter, **kwargs):
    """Return the function's result, and the seconds that it took."""
    start = clock()
    result = function(*args, **kwargs)
    return result, clock() - start


def seconds_in_turn(summary, functions, repeats, clock=time.perf_counter):
    """Time named functions in turn, after a warm-up, so that all see the same machine."""
    rounds = [
        [timed(one, clock=clock)[1] for one in functions.values()] for _ in range(repeats + 1)
    ]
    return dict(zip(functions, summary(rounds[1:], axis=0).tolist(), strict=True))


median_seconds, least_seconds = (partial(seconds_in_turn, one) for one in (np.median, np.min))


def run_python(code, words, folder, **variables):
    """Run code in a new Python that imports this checkout, and return its processor seconds."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-c", f"{_REPORT_TIME}\n{code}", *words],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path, **variables},
        capture_output=True,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(words) or code}: {done.stderr.decode(errors='replace')}")
    return float(done.stdout.split()[-1])


def peak_gigabytes():
    """The most memory that this process has held."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1e9
    import resource  # psutil knows the peak on Windows only.

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def process_costs():
    return {"Processor seconds": time.process_time(), "Peak GB": peak_gigabytes()}


def headline(scores):
    return {"ODS": scores.ods, "OIS": scores.ois, "AP": scores.ap}


def calibration(maps, truths):
    """Sort pixels into ten bins by probability: each bin's mean, true rate and share of them."""
    found, true = (np.concatenate([np.ravel(one) for one in some]) for some in (maps, truths))
    bins = np.minimum(found * 10, 9).astype(int)
    counts = np.bincount(bins)
    means = [np.bincount(bins, one)[counts > 0] / counts[counts > 0] for one in (found, true)]
    return {"predicted": means[0], "observed": means[1], "share": counts[counts > 0] / len(bins)}


def ratio(seconds, unit):
    """None if `unit` was too short to measure: Windows counts processor time in steps of 16 ms."""
    return seconds / unit if unit else None
