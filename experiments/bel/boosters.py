"""Was the tree necessary? It, one AdaBoost and a cascade with equal stumps, on BSDS500 val."""

import learnseg as ls
from experiments.measuring import arguments, headline, tabulate
from learnseg.datasets import load_dataset

options = arguments(__doc__)
some = slice(4 if options.quick else None)
train, val = load_dataset("bsds500", "train"), load_dataset("bsds500", "val")
nodes, stumps = (3, 10) if options.quick else (16, 50)
BOOSTERS = {
    "tree": {"n_stumps": stumps, "max_nodes": nodes},
    "cascade": {"n_stumps": stumps, "n_stages": nodes, "detection_rate": 0.95},
    # It draws only once, so it gets more samples and candidates than a node of the others.
    "adaboost": {"n_stumps": nodes * stumps, "node_samples": 120_000, "max_features": 3000},
}

figures = {}
for booster, parameters in BOOSTERS.items():
    model = ls.BEL.paper(target=train.target, holdout=0, booster=booster, booster_params=parameters)
    model.fit(train.images[some], train.labels[some])
    maps = model.predict(val.images[some])
    figures[booster] = {
        **headline(ls.evaluate_boundaries(maps, val.labels[some])),
        "Stumps": len(model.classifier_.stages[0].model.features),
    }
tabulate("bel-boosters", figures, options.quick, {"parameters": BOOSTERS})
