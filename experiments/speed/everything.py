"""Record the timings of the page on speed in one run. Use an idle machine.

Each step writes its record as it ends. PGMax, napari and the gigapixel image need more, and have
commands of their own.
"""

from experiments.pages import run_step
from experiments.running import main

# The first reports this process's peak memory, so nothing may run before it.
STEPS = (
    "speed.detectors large",
    "speed.detectors detection",
    "speed.detectors training",
    "speed.detectors comparison",
    "speed.boosting stumps",
    "speed.boosting haar",
    "speed.inference scaling",
    "speed.inference solvers",
    "speed.sizes",
    "speed.startup",
)


def everything(run):
    if run.asked_jobs:
        raise SystemExit("Each step chooses its own threads, so this takes no --jobs")
    for command in STEPS:
        run_step(command, run)


if __name__ == "__main__":
    main(__doc__, everything)
