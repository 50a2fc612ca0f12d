"""Do the shipped detectors' gains hold on other photographs, and which part earns them?"""

import numpy as np

import learnseg as ls
from experiments.running import main
from learnseg.features import suppress

DETECTORS = ("canny", "edges-fast", "edges", "edges-deep-fast", "edges-deep")
# Each set's title, and how many of its test images are scored.
SOURCES = {"horses": ("Horses", 40), "ecssd": ("ECSSD", 40), "cows": ("Cows", None)}
THRESHOLDS = np.linspace(0.04, 0.96, 24)


def outlines(run):
    """Only one object is outlined, so every other line counts as an error."""
    names = [name for name in DETECTORS if name != "edges-deep" or run.has("deep")]
    models, rows = {name: run.load(name) for name in names}, {name: {} for name in names}
    for source, (title, count) in SOURCES.items():
        data = run.data(source, "test", count=count, quick=1)
        for name, model in models.items():
            maps, options = model.predict(data.images), {"target": "outline", "n_jobs": run.jobs}
            scores = ls.evaluate_boundaries(maps, data.labels, thresholds=THRESHOLDS, **options)
            rows[name][title] = scores.ods
    run.record("benchmark/outlines", rows)


def networks(run):
    """The networks without the trees that follow them, on BSDS500."""
    test, rows = run.data("bsds500", "test"), {}
    for name in "edges", "edges-deep-fast":
        network = run.load(name).classifier_.start
        maps = [suppress(network.probabilities(image, run.jobs), fade=2) for image in test.images]
        scores = ls.evaluate_boundaries(maps, test.labels, n_jobs=run.jobs)
        rows[f"The network of {name}"] = {"ODS": scores.ods, "OIS": scores.ois, "AP": scores.ap}
    run.record("benchmark/networks", rows)


if __name__ == "__main__":
    main(__doc__, {"outlines": outlines, "networks": networks})
