"""BEL over a pretrained network: which settings, and how few labels are enough."""

import tempfile
import time

from matplotlib.figure import Figure

import learnseg as ls
from experiments.backbones.train import DINO, RESNET, fit_bel
from experiments.measuring import headline, timed
from experiments.running import main
from learnseg.backbones import Backbone

CHOICES = {
    "None": None,
    "ResNet-18, stages 2 and 3": Backbone(RESNET, zoom=1),
    "DINOv2-small, layers 4, 8, 12": Backbone(DINO, (4, 8, 12), zoom=1),
    "The same in float32": Backbone(DINO, (4, 8, 12), zoom=1, precision="float32"),
    "The same at zoom 0.7": Backbone(DINO, (4, 8, 12), zoom=0.7),
    "Layers 3, 6, 9": Backbone(DINO, (3, 6, 9), zoom=1),
    "Layers 3, 6, 9 at zoom 1.3": Backbone(DINO, (3, 6, 9), zoom=1.3),
    "Layers 2, 4, 6": Backbone(DINO, (2, 4, 6), zoom=1),
}


def choices(run):
    """Training and scoring use --jobs, and the timing one thread."""
    run.need("deep")
    train, val = run.data("bsds500", "train", count=25), run.data("bsds500", "val", count=33)
    rows = {}
    for name in ["None", "Layers 2, 4, 6"] if run.quick else CHOICES:
        model = fit_bel(run, train, backbone=CHOICES[name], n_stages=1, augment=0)
        model.set_params(n_jobs=1)
        maps, seconds = timed(model.predict, val.images, clock=time.process_time)
        scores = ls.evaluate_boundaries(maps, val.labels, n_jobs=run.jobs)
        rows[name] = {**headline(scores), "Seconds an image": seconds / len(val)}
    run.record("backbones/choices", rows)


def curve(run):
    """Test ODS against the number of training images. The last point is the shipped models'."""
    run.need("deep")
    test, rows = run.data("bsds500", "test", quick=1), {}
    with tempfile.TemporaryDirectory() as cache:
        for count in (2,) if run.quick else (3, 10, 30):
            train = run.data("bsds500", "train", count=count)
            models = fit_bel(run, train), fit_bel(run, train, backbone=DINO, cache=cache)
            rows[count] = [model.score(test.images, test.labels) for model in models]
    rows[300] = [
        run.load(name).score(test.images, test.labels, allow_seen=run.quick)
        for name in ("edges", "edges-deep")
    ]
    titles = "BEL()", "With the backbone"
    table = {f"{count} images": dict(zip(titles, row, strict=True)) for count, row in rows.items()}
    run.record("backbones/curve", table)

    axes = Figure(figsize=(5, 3.5), layout="constrained").subplots()
    axes.semilogx(list(rows), list(rows.values()), "o-", label=titles)
    axes.axhline(0.803, color="grey", linestyle=":", label="Humans (published)")
    axes.set_xticks(list(rows), list(map(str, rows)))
    axes.set(xlabel="Training images", ylabel="ODS on BSDS500 test")
    axes.legend()
    run.plot("backbones-curve", axes.figure)


if __name__ == "__main__":
    main(__doc__, {"choices": choices, "curve": curve})
