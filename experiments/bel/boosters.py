"""Is the boosting tree needed? Set it against a cascade and one AdaBoost with as many stumps."""

import learnseg as ls
from experiments.measuring import headline
from experiments.running import main


def boosters(run):
    train, val = run.data("bsds500", "train"), run.data("bsds500", "val")
    nodes, stumps = (3, 4) if run.quick else (16, 50)
    settings = {
        "tree": {"n_stumps": stumps, "max_nodes": nodes},
        "cascade": {"n_stumps": stumps, "n_stages": nodes, "detection_rate": 0.95},
        # It draws only once, so it gets more samples and candidates than a node of the others.
        "adaboost": {"n_stumps": nodes * stumps, "node_samples": 120_000, "max_features": 3000},
    }
    small, rows = {"n_features": 300} if run.quick else {}, {}
    for booster, parameters in settings.items():
        model = ls.BEL.paper(target=train.target, holdout=0, n_jobs=run.jobs, **small)
        model.set_params(booster=booster, booster_params=parameters).fit(train.images, train.labels)
        scores = ls.evaluate_boundaries(model.predict(val.images), val.labels, n_jobs=run.jobs)
        used = len(model.classifier_.stages[0].model.features)
        rows[booster] = {**headline(scores), "Stumps": used}
    run.record("bel/boosters", rows, parameters=settings)


if __name__ == "__main__":
    main(__doc__, boosters)
