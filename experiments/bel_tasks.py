"""The BEL paper's other experiments: Gestalt laws, roads and object boundaries."""

import numpy as np
from measuring import arguments, headline, report, timed
from scipy import ndimage

import learnseg as ls
from learnseg.datasets import GESTALT_LAWS, load_dataset, make_gestalt
from learnseg.edges import Canny
from learnseg.metrics import evaluate_areas


def each_method(target, images, labels, measure):
    figures = {}
    for name, model in {
        "canny": Canny(),
        "bel-paper": ls.BEL.paper(target=target, n_jobs=2),
        "bel": ls.BEL(target=target, n_jobs=2),
    }.items():
        _, seconds = timed(model.fit, images, labels)
        figures[name] = {**measure(model), "training_seconds": seconds}
    return figures


def gaps_found(model, stimuli):
    """The share of gap pixels within 1.5 pixels of a detection of strength 0.5 or more."""
    hits = {False: [], True: []}
    for stimulus, found in zip(stimuli, model.predict([s.image for s in stimuli]), strict=True):
        nearby = ndimage.binary_dilation(found >= 0.5, np.ones((3, 3)))
        hits[stimulus.is_control].extend(nearby[stimulus.gap])
    return {"gaps": np.mean(hits[False]), "controls": np.mean(hits[True])}


def gestalt(quick):
    figures = {}
    for law in GESTALT_LAWS[: 1 if quick else None]:
        train, test = make_gestalt(law, 10 if quick else 200, 0), make_gestalt(law, 100, 2)
        images, labels = [s.image for s in train], [s.label for s in train]
        figures[law] = each_method("lines", images, labels, lambda m, t=test: gaps_found(m, t))
    return figures


def roads(quick):
    train, test = load_dataset("roads", "train"), load_dataset("roads", "test")
    test = train if quick else test

    def measure(model):
        maps, labels = model.predict(test.images[-20:]), list(test.labels[-20:])
        curve = [evaluate_areas(maps, labels, threshold=t).f1 for t in np.arange(1, 20) / 20]
        return {**vars(evaluate_areas(maps, labels)), "best_f1_in_hindsight": max(curve)}

    return {
        f"{n} images": each_method("areas", train.images[:n], train.labels[:n], measure)
        for n in ((2,) if quick else (2, 40))
    }


def horses(quick):
    train, test = load_dataset("horses", "train"), load_dataset("horses", "test")
    seen = slice(10 if quick else None)
    test, unseen = (train, slice(-10, None)) if quick else (test, slice(None))

    def measure(model):
        maps = model.predict(test.images[unseen])
        return headline(ls.evaluate_boundaries(maps, test.labels[unseen], target="outline"))

    return each_method("outline", train.images[seen], train.labels[seen], measure)


PARTS = {part.__name__: part for part in (gestalt, roads, horses)}
if __name__ == "__main__":
    options = arguments(__doc__, PARTS)
    report(f"bel-{options.part}", PARTS[options.part](options.quick), options.quick)
