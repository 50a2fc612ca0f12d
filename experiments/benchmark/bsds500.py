"""Score every boundary detector on BSDS500's test split.

`core` runs those without a backbone; of these, `baselines` runs all but BEL, and `paper` only
`edges-paper`. `deep` runs `edges-deep`. Each adds to the records that the others have left in the
output folder.
"""

import shutil
from functools import partial

import learnseg as ls
from experiments.running import main

BASELINES = ["sobel", "canny", "pb-lite", "pb", "gpb"]
CORE = [*BASELINES, "edges-paper", "edges-fast", "edges"]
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


def deep(run):
    run.need("deep")
    score(run, ["edges-deep"])


if __name__ == "__main__":
    groups = {"core": CORE, "baselines": BASELINES, "paper": ["edges-paper"]}
    main(__doc__, {**{k: partial(score, names=v) for k, v in groups.items()}, "deep": deep})
