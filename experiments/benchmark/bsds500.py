"""Score every boundary detector on BSDS500's test split.

`core` runs those without a backbone, and `deep` runs `edges-deep`. Each adds to the records that
the other has left in the output folder.
"""

import shutil

import learnseg as ls
from experiments.running import main

CORE = ["sobel", "canny", "pb-lite", "pb", "gpb", "edges-paper", "edges-fast", "edges"]
NAME = "benchmark/bsds500"


def score(run, names):
    methods = {}
    for name in [*CORE, "edges-deep"]:
        if name in names:
            methods[name] = run.load(name)
        elif run.method_record(NAME, name).exists():
            methods[name] = run.method_record(NAME, name)
    page = None if run.quick else run.work / "bsds500"
    data = run.data("bsds500", "test")
    report = ls.compare_methods(methods, data, output=page, n_jobs=run.jobs, allow_seen=run.quick)
    run.record_comparison(NAME, report)
    if page:
        run.plots.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(page / "curves.png", run.plots / "bsds500-curves.png")


def core(run):
    score(run, CORE)


def deep(run):
    run.need("deep")
    score(run, ["edges-deep"])


if __name__ == "__main__":
    main(__doc__, {"core": core, "deep": deep})
