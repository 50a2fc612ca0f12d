"""The BEL paper's other experiments: Gestalt laws, roads and object boundaries."""

from functools import partial

import numpy as np
from scipy import ndimage

import learnseg as ls
from experiments.measuring import CACHE, arguments, headline, tabulate
from learnseg.datasets import GESTALT_LAWS, load_dataset, make_gestalt
from learnseg.edges import Canny
from learnseg.metrics import evaluate_areas


def each_method(target, images, labels, measure, setting=""):
    figures = {}
    for name, model in {
        "canny": Canny(),
        "bel-paper": ls.BEL.paper(target=target, n_jobs=2),
        "bel": ls.BEL(target=target, n_jobs=2),
    }.items():
        figures[setting + name] = measure(model.fit(images, labels))
    return figures


def gaps_found(model, stimuli):
    """The share of gap pixels within 1.5 pixels of a detection of strength 0.5 or more."""
    hits = {False: [], True: []}
    for stimulus, found in zip(stimuli, model.predict([s.image for s in stimuli]), strict=True):
        nearby = ndimage.binary_dilation(found >= 0.5, np.ones((3, 3)))
        hits[stimulus.is_control].extend(nearby[stimulus.gap])
    return {"Gap pixels found": np.mean(hits[False]), "In controls": np.mean(hits[True])}


def gestalt(quick):
    figures = {}
    for law in GESTALT_LAWS[: 1 if quick else None]:
        train, test = make_gestalt(law, 10 if quick else 200, 0), make_gestalt(law, 100, 2)
        images, labels = [s.image for s in train], [s.label for s in train]
        figures |= each_method(
            "lines", images, labels, partial(gaps_found, stimuli=test), f"{law}: "
        )
    return figures


def roads(quick):
    train, test = load_dataset("roads", "train"), load_dataset("roads", "test")
    test = train if quick else test

    def measure(model):
        maps, labels = model.predict(test.images[-20:]), list(test.labels[-20:])
        curve = [evaluate_areas(maps, labels, threshold=t).f1 for t in np.arange(1, 20) / 20]
        return {"F1 at 0.5": evaluate_areas(maps, labels).f1, "Best F1 in hindsight": max(curve)}

    figures = {}
    for n in (2,) if quick else (2, 40):
        figures |= each_method(
            "areas", train.images[:n], train.labels[:n], measure, f"{n} images: "
        )
    return figures


def outlines(quick):
    """Return the training images and masks of horses, and a function that scores a model."""
    train, test = load_dataset("horses", "train"), load_dataset("horses", "test")
    seen = slice(10 if quick else None)
    test, unseen = (train, slice(-10, None)) if quick else (test, slice(None))

    def measure(model):
        maps = model.predict(test.images[unseen])
        return headline(ls.evaluate_boundaries(maps, test.labels[unseen], target="outline"))

    return train.images[seen], train.labels[seen], measure


def horses(quick):
    return each_method("outline", *outlines(quick))


def horses_pb(quick):
    """The paper sets BEL against the generic Pb. Fairer still is a Pb that has seen the horses."""
    images, masks, measure = outlines(quick)
    retrained = ls.MultiscalePb(target="outline", cache=CACHE).fit(images[::4], masks[::4])
    return {"pb": measure(ls.load("pb")), "pb, weights learned from horses": measure(retrained)}


PARTS = {"gestalt": gestalt, "roads": roads, "horses": horses, "horses.pb": horses_pb}
if __name__ == "__main__":
    options = arguments(__doc__, PARTS)
    tabulate(f"bel-{options.part}", PARTS[options.part](options.quick), options.quick)
