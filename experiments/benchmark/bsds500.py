"""Score every boundary detector on BSDS500's test split.

`core` runs those without a backbone, `baselines` those of them that are not BEL, and any other
choice one model. Each adds to the records that the others have left in the output folder.
"""

import shutil
from functools import partial

import learnseg as ls
from experiments.running import main

BASELINES = ["sobel", "canny", "pb-lite", "pb", "gpb"]
CORE = [*BASELINES, "edges-paper", "edges-fast", "edges", "edges-deep-fast"]
REDUCED_ZOOM = 0.6
REDUCED = f"edges-deep at backbone_zoom {REDUCED_ZOOM}"
DEEP = [REDUCED, "edges-deep"]
NAME = "benchmark/bsds500"


def detector(run, name):
    if name in DEEP:
        run.need("deep")
    if name == REDUCED:
        return run.load("edges-deep").set_params(backbone_zoom=REDUCED_ZOOM)
    return run.load(name)


def score(run, names):
    methods = {}
    for name in [*CORE, *DEEP]:
        if name in names:
            methods[name] = detector(run, name)
        elif run.method_record(NAME, name).exists():
            methods[name] = run.method_record(NAME, name)
    page = None if run.quick else run.work / "bsds500"
    data = run.data("bsds500", "test")
    report = ls.compare_methods(methods, data, output=page, n_jobs=run.jobs, allow_seen=run.quick)
    run.record_comparison(NAME, report)
    if page:
        run.plots.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(page / "curves.png", run.plots / "bsds500-curves.png")


if __name__ == "__main__":
    groups = {"core": CORE, "baselines": BASELINES, "paper": ["edges-paper"], "edges": ["edges"]}
    groups |= {"deep": ["edges-deep"], "deep-reduced": [REDUCED], "deep-fast": ["edges-deep-fast"]}
    main(__doc__, {choice: partial(score, names=names) for choice, names in groups.items()})
