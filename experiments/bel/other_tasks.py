"""Does the same learner find other things? Gestalt completions, roads and horses' outlines."""

import numpy as np
from scipy import ndimage

import learnseg as ls
from experiments.bel.train import quick_settings
from experiments.measuring import headline
from experiments.running import cropped, main
from learnseg.datasets import GESTALT_LAWS, make_gestalt
from learnseg.metrics import evaluate_areas


def fitted_methods(run, target, images, labels):
    yield "canny", ls.Canny(n_jobs=run.jobs).fit(images, labels)
    for name, preset in ("bel-paper", ls.BEL.paper), ("bel", ls.BEL):
        small = quick_settings(preset) | {"holdout": 0} if run.quick else {}
        yield name, preset(target=target, n_jobs=run.jobs, **small).fit(images, labels)


def gaps_found(model, stimuli):
    """The share of gap pixels within 1.5 pixels of a detection of strength 0.5 or more."""
    hits = {False: [], True: []}
    for stimulus, found in zip(stimuli, model.predict([s.image for s in stimuli]), strict=True):
        nearby = ndimage.binary_dilation(found >= 0.5, np.ones((3, 3)))
        hits[stimulus.is_control].extend(nearby[stimulus.gap])
    return {"Gap pixels found": np.mean(hits[False]), "In controls": np.mean(hits[True])}


def gestalt(run):
    rows = {}
    for law in GESTALT_LAWS[: 1 if run.quick else None]:
        train = make_gestalt(law, 2 if run.quick else 200, 0)
        test = make_gestalt(law, 2 if run.quick else 100, 2)
        images, labels = [s.image for s in train], [s.label for s in train]
        for name, model in fitted_methods(run, "lines", images, labels):
            rows[f"{law}: {name}"] = gaps_found(model, test)
    run.record("bel/gestalt", rows)


def roads(run):
    train, test, rows = run.data("roads", "train"), run.data("roads", "test"), {}
    labels = list(test.labels)
    for count in (2,) if run.quick else (2, 40):
        for name, model in fitted_methods(run, "areas", train.images[:count], train.labels[:count]):
            maps = model.predict(test.images)
            f1 = {k: evaluate_areas(maps, labels, threshold=k / 20).f1 for k in range(1, 20)}
            row = {"F1 at 0.5": f1[10], "Best F1 in hindsight": max(f1.values())}
            rows[f"{count} images: {name}"] = row
    run.record("bel/roads", rows)


def outlined_horses(run, split):
    data = run.data("horses", split, quick=1)
    return cropped(data) if run.quick else data


def outline_scores(run, models):
    test, rows = outlined_horses(run, "test"), {}
    for name, model in models:
        maps = model.predict(test.images)
        scores = ls.evaluate_boundaries(maps, test.labels, target="outline", n_jobs=run.jobs)
        rows[name] = headline(scores)
    return rows


def horses(run):
    train = outlined_horses(run, "train")
    models = fitted_methods(run, "outline", train.images, train.labels)
    run.record("bel/horses", outline_scores(run, models))


def horses_pb(run):
    """The paper sets BEL against the generic Pb. Fairer still is a Pb that has seen the horses."""
    train = outlined_horses(run, "train").subset(slice(None, None, 4))
    retrained = ls.MultiscalePb(target="outline", n_jobs=run.jobs).fit(train.images, train.labels)
    models = ("pb", run.load("pb")), ("pb, weights learned from horses", retrained)
    run.record("bel/horses.pb", outline_scores(run, models))


if __name__ == "__main__":
    main(__doc__, {"gestalt": gestalt, "roads": roads, "horses": horses, "horses-pb": horses_pb})
