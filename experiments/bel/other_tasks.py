"""Does the same learner find other things? Gestalt completions, roads and horses' outlines.

Each is tried with Canny and `BEL.paper()`, or with `BEL()` if its name ends in "-ours".
"""

from functools import partial

import numpy as np
from scipy import ndimage

import learnseg as ls
from experiments.bel.train import quick_settings
from experiments.measuring import calibration, headline
from experiments.pages import picture_rows
from experiments.running import cropped, main
from learnseg.datasets import GESTALT_LAWS, make_gestalt
from learnseg.labels import annotator_maps
from learnseg.metrics import evaluate_areas


def fitted_methods(run, part, target, images, labels):
    if not part:
        yield "canny", ls.Canny(n_jobs=run.jobs).fit(images, labels)
    name, preset = ("bel", ls.BEL) if part else ("bel-paper", ls.BEL.paper)
    small = quick_settings(preset) if run.quick else {}
    plain = {"augment": 0} if target == "areas" else {}
    yield (
        name,
        preset(target=target, holdout=0, n_jobs=run.jobs, **small, **plain).fit(images, labels),
    )


def gaps_found(model, stimuli):
    """The share of gap pixels within 1.5 pixels of a detection of strength 0.5 or more."""
    hits = {False: [], True: []}
    for stimulus, found in zip(stimuli, model.predict([s.image for s in stimuli]), strict=True):
        nearby = ndimage.binary_dilation(found >= 0.5, np.ones((3, 3)))
        hits[stimulus.is_control].extend(nearby[stimulus.gap])
    return {"Gap pixels found": np.mean(hits[False]), "In controls": np.mean(hits[True])}


def gestalt(run, part=""):
    rows, pictures = {}, []
    for law in GESTALT_LAWS[: 1 if run.quick else None]:
        train = make_gestalt(law, 2 if run.quick else 200, 0)
        test = make_gestalt(law, 2 if run.quick else 100, 2)
        images, labels = [s.image for s in train], [s.label for s in train]
        for name, model in fitted_methods(run, part, "lines", images, labels):
            rows[f"{law}: {name}"] = gaps_found(model, test)
        shown = {one.is_control: one.image for one in reversed(test)}
        pictures.append({})
        for title, image in (law.title(), shown[False]), ("Control", shown[True]):
            pictures[-1] |= {title: image, f"{title}: found": 1 - model.detect(image, thin=False)}
    if not part:
        run.plot("bel-gestalt", picture_rows(pictures))
    run.record(f"bel/gestalt{part}", rows)


def roads(run, part=""):
    train, test, rows = run.data("roads", "train"), run.data("roads", "test"), {}
    labels = list(test.labels)
    on_road = [annotator_maps(label, "areas")[0] for label in labels]
    for count in (2,) if run.quick else (2, 40):
        for name, model in fitted_methods(
            run, part, "areas", train.images[:count], train.labels[:count]
        ):
            maps = model.predict(test.images)
            f1 = {k: evaluate_areas(maps, labels, threshold=k / 20).f1 for k in range(1, 20)}
            row = {"F1 at 0.5": f1[10], "Best F1 in hindsight": max(f1.values())}
            rows[f"{count} images: {name}"] = row
    run.record(f"bel/roads{part}", rows, calibration=calibration(maps, on_road))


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


def horses(run, part=""):
    train = outlined_horses(run, "train")
    models = fitted_methods(run, part, "outline", train.images, train.labels)
    run.record(f"bel/horses{part}", outline_scores(run, models))


def horses_pb(run):
    """The paper sets BEL against the generic Pb. Fairer still is a Pb that has seen the horses."""
    train = outlined_horses(run, "train").subset(slice(None, None, 4))
    retrained = ls.MultiscalePb(target="outline", n_jobs=run.jobs).fit(train.images, train.labels)
    models = ("pb", run.load("pb")), ("pb, weights learned from horses", retrained)
    run.record("bel/horses.pb", outline_scores(run, models))


if __name__ == "__main__":
    tasks = {"gestalt": gestalt, "roads": roads, "horses": horses}
    ours = {f"{name}-ours": partial(task, part=".ours") for name, task in tasks.items()}
    main(__doc__, {**tasks, **ours, "horses-pb": horses_pb})
