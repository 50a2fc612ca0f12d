"""Time whole commands, in processor seconds on one thread, with and without compiled kernels."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from skimage import data

from experiments.measuring import arguments, tabulate, timed
from learnseg.io import write_image

PROGRAM = ["-m", "learnseg"]
COMMANDS = {
    "import learnseg": ["-c", "import learnseg"],
    "learnseg --help": [*PROGRAM, "--help"],
    "learnseg edges, one 600×400 photograph": [*PROGRAM, "edges", "coffee.jpg", "-o", "out", "-j1"],
    "learnseg demo": [*PROGRAM, "demo", "-j1"],
}


def children_seconds():
    times = os.times()
    return times.children_user + times.children_system


def measure(command, repeats, folder):
    # As after `pip install`: Python's bytecode is there, and no kernel is.
    with tempfile.TemporaryDirectory() as kernels:
        environment = {**os.environ, "NUMBA_CACHE_DIR": kernels, "OPENBLAS_NUM_THREADS": "1"}
        settings = {"env": environment, "cwd": folder, "check": True, "capture_output": True}
        first, *later = (
            timed(subprocess.run, [sys.executable, *command], clock=children_seconds, **settings)[1]
            for _ in range(1 + repeats)
        )
    return {"First run, seconds": first, "Later runs, seconds": statistics.median(later)}


if __name__ == "__main__":
    quick = arguments(__doc__).quick
    chosen = list(COMMANDS)[: 2 if quick else None]
    with tempfile.TemporaryDirectory() as folder:
        write_image(Path(folder) / "coffee.jpg", data.coffee())
        rows = {
            name: measure(COMMANDS[name], 1 if "demo" in name else 5, folder) for name in chosen
        }
    tabulate("startup", rows, quick)
