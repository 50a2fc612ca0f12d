"""Train a shipped boundary model on BSDS500, and score it on the test split."""

from measuring import ROOT, arguments, headline, peak_gigabytes, report, timed

import learnseg as ls
from learnseg.datasets import load_dataset

MODELS = {
    "edges": (ls.BEL(), "trainval"),
    "edges-fast": (ls.BEL.fast(), "trainval"),
    "edges-paper": (ls.BEL.paper(), "train"),
}

options = arguments(__doc__, MODELS)
model, split = MODELS[options.part]
some = slice(4 if options.quick else None)
train = load_dataset("bsds500", split)
test = load_dataset("bsds500", "val" if options.quick else "test")

model.set_params(target=train.target, holdout=0, n_jobs=2)
_, seconds = timed(model.fit, train.images[some], train.labels[some])
training = {"split": split, "threads": 2, "seconds": seconds, "peak_gigabytes": peak_gigabytes()}
if not options.quick:
    model.save(ROOT / "learnseg" / "shipped" / f"{options.part}.h5")

scores = ls.evaluate_boundaries(model.predict(test.images[some]), test.labels[some])
hierarchies = [ls.segment_regions(model.detect(image, thin=False)) for image in test.images[some]]
regions = ls.evaluate_regions(hierarchies, test.segmentations[some])
region_scores = {name: getattr(regions, f"{name}_ods") for name in ("covering", "pri", "vi")}
curve = {"thresholds": scores.thresholds, "recall": scores.recall, "precision": scores.precision}
report(
    options.part,
    {"training": training, "test": {**headline(scores), **region_scores}},
    options.quick,
    {"parameters": model.get_params(), "protocol": scores.to_dict()["protocol"], "curve": curve},
)
