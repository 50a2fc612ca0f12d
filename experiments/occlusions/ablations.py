"""What each part of the default occlusion detector is worth, by cross-validation on training clips.

The clips are dealt into two folds by scene, and each is scored by models that learned from the
other. So these models see half the shipped one's clips, and fewer copies of them.
"""

from dataclasses import replace

import numpy as np

from experiments.occlusions.train import SETS, examples
from experiments.running import main
from learnseg.features import suppress
from learnseg.features.views import ChannelCache
from learnseg.io.clips import Clip
from learnseg.metrics import evaluate_boundaries
from learnseg.occlusion.clips import labelled_clips
from learnseg.occlusion.dense import Trainer, measure_example, measure_examples, soft_map
from learnseg.occlusion.dense_cues import MOTION, run_stages
from learnseg.pixels.contexts import StageInputs
from learnseg.pixels.training import draw_folds

# How each classifier is fitted, and how its soft map is made.
VARIANTS = {
    "The default": ({}, {}),
    "Without the network": ({"contexts": [MOTION]}, {"outlines": 0}),
    "With Haar features": ({"haar": True}, {}),
    "With a second stage": ({"n_stages": 2}, {}),
}


def two_frames(item):
    frames, reference = item.clip.frames, item.clip.reference
    return replace(item, clip=Clip(frames[reference : reference + 2], 0))


def measure(run):
    """Return the examples to learn from, and for each kind of input each set's clips to score."""
    model = run.load("occlusions").model_
    parts = model.edges, model.network
    items = labelled_clips(*zip(*examples(run), strict=True), None)
    scored, start = {"all": {}, "two frames": {}, "unswept": {}}, 0
    for name, title in SETS.items():
        count = len(run.data(name, "train", quick=1))
        own, start = [items[start + n] for n in range(count)], start + count
        scored["all"][title] = [(measure_example(one, *parts), one.marks) for one in own]
        scored["two frames"][title] = [
            (measure_example(two_frames(one), *parts), one.marks) for one in own
        ]
        if name == "middlebury":  # The frames of DAVIS are too large to be swept.
            scored["unswept"][title] = [
                (measure_example(one, *parts, sweep=False), one.marks) for one in own
            ]
    return measure_examples(items, *parts, 0 if run.quick else 1, 0, run.jobs), scored


def ablate(run):
    training, scored = measure(run)
    folds = draw_folds([one.group for one in training], 2, np.random.default_rng(0))
    fold_of = {training[n].group: k for k, fold in enumerate(folds) for n in fold}
    trainers = [
        Trainer([training[n] for n in other], 6 if run.quick else 160, 0, run.jobs)
        for other in folds[::-1]
    ]
    rows = {}

    def score(name, classifiers, kind="all", **options):
        def soft(one):
            if not classifiers:
                return one.cues.figure_ridges()
            inputs = StageInputs(ChannelCache(one.image), {}, one.given)
            marks = run_stages(classifiers[fold_of.get(one.group, 0)], inputs, run.jobs)
            return soft_map(marks, one.cues, **options)

        row = rows[name] = {}
        for title, own in scored[kind].items():
            maps = [suppress(soft(one), fade=2) for one, _ in own]
            truths = [marks > 0 for _, marks in own]
            scores = evaluate_boundaries(maps, truths, thresholds=19, n_jobs=run.jobs)
            row |= {f"{title} ODS": scores.ods, f"{title} OIS": scores.ois}

    for name, (fitting, mixing) in VARIANTS.items():
        classifiers = [one.fit_boundaries(**{"n_stages": 1} | fitting) for one in trainers]
        score(name, classifiers, **mixing)
        if not fitting:
            score("From two frames", classifiers, "two frames")
            score("Without the sweep", classifiers, "unswept")
            score("Without mixing in its steps", classifiers, steps=0)
            score("Without closure", classifiers, closure=0)
            score("Without mixing in the network's outlines", classifiers, outlines=0)
            score("Those outlines alone", None)
    run.record("occlusions/ablations", rows)


if __name__ == "__main__":
    main(__doc__, ablate)
