"""Is the boosting tree needed? Set it against a cascade and one AdaBoost, at equal budgets.

`equal` gives each the same number of stumps, each chosen from as many samples and features.
`generous` gives AdaBoost eight times that search, because it draws only once.
"""

import time
from functools import partial

import learnseg as ls
from experiments.measuring import headline, timed
from experiments.running import main

SEARCH = {"node_samples": 30_000, "max_features": 1500}
WIDE_SEARCH = {"node_samples": 120_000, "max_features": 3000}


def boosters(run, generous=False):
    train, val = run.data("bsds500", "train"), run.data("bsds500", "val")
    nodes, stumps = (3, 4) if run.quick else (16, 50)
    settings = {
        "tree": {"n_stumps": stumps, "max_nodes": nodes, "calibrate": False, **SEARCH},
        "cascade": {"n_stumps": stumps, "n_stages": nodes, "detection_rate": 0.95, **SEARCH},
        "adaboost": {"n_stumps": nodes * stumps, **SEARCH},
    }
    if generous:
        settings = {"adaboost": settings["adaboost"] | WIDE_SEARCH}
    small, rows = {"n_features": 300} if run.quick else {}, {}
    for booster, parameters in settings.items():
        model = ls.BEL.paper(target=train.target, holdout=0, n_jobs=run.jobs, **small)
        model.set_params(booster=booster, booster_params=parameters).fit(train.images, train.labels)
        maps, seconds = timed(model.predict, val.images, clock=time.process_time)
        row = headline(ls.evaluate_boundaries(maps, val.labels, n_jobs=run.jobs))
        row["Stumps"] = len(model.classifier_.stages[0].model.features)
        if generous:
            rows["adaboost, eight times the search"] = row
        else:
            rows[booster] = row | {"Seconds each": seconds / len(val)}
    run.record("bel/boosters" + ".wide" * generous, rows, parameters=settings)


if __name__ == "__main__":
    main(__doc__, {"equal": boosters, "generous": partial(boosters, generous=True)})
