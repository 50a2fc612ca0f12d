"""Train a shipped boundary model on BSDS500, and score its regions on the test split."""

import learnseg as ls
from experiments.measuring import ROOT, arguments, peak_gigabytes, tabulate, timed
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
training = {"Trained on": split, "Training, s": seconds, "Peak GB": peak_gigabytes()}
if not options.quick:
    model.save(ROOT / "learnseg" / "shipped" / f"{options.part}.h5")

hierarchies = [ls.segment_regions(model.detect(image, thin=False)) for image in test.images[some]]
regions = ls.evaluate_regions(hierarchies, test.segmentations[some])
scores = {"Covering": regions.covering_ods, "PRI": regions.pri_ods, "VI": regions.vi_ods}
rows, details = {options.part: training | scores}, {"parameters": model.get_params()}
tabulate(f"bel-models.{options.part}", rows, options.quick, details)
