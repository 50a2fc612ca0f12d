"""What each part of the default occlusion detector is worth, by cross-validation on training clips.

The clips are dealt into two folds by scene, and each is scored by models that learned from the
other. So these models see half the shipped one's clips, and fewer copies of them.
"""

from dataclasses import replace

import numpy as np

from experiments.occlusions.train import SETS, examples
from experiments.running import main
from learnseg.edges.shipped import quick_detector
from learnseg.features import suppress
from learnseg.features.views import ChannelCache
from learnseg.io.clips import Clip
from learnseg.metrics import evaluate_boundaries
from learnseg.occlusion.clips import labelled_clips
from learnseg.occlusion.dense import (
    LATER_CONTEXTS,
    Trainer,
    measure_example,
    measure_examples,
    soft_map,
)
from learnseg.occlusion.dense_cues import FIGURES, MOVING_REGIONS
from learnseg.pixels.contexts import StageInputs

SECOND_STAGES = {
    "The default": {},
    "Without the figure map": {"later": [one for one in LATER_CONTEXTS if one != FIGURES]},
    "Without the regions": {"later": [one for one in LATER_CONTEXTS if one != MOVING_REGIONS]},
    "With BEL's regions and colours": {"later": [*LATER_CONTEXTS, "coarse-regions", "colours"]},
    "With Haar features in the second stage": {"haar": True},
}


def two_frames(item):
    frames, reference = item.clip.frames, item.clip.reference
    return replace(item, clip=Clip(frames[reference : reference + 2], 0))


def measure(run):
    """Return the examples to learn from, and for each kind of input each set's clips to score."""
    edges = quick_detector()
    items = labelled_clips(*zip(*examples(run), strict=True), None)
    scored, start = {"all": {}, "two frames": {}, "unswept": {}}, 0
    for name, title in SETS.items():
        count = len(run.data(name, "train", quick=1))
        own, start = [items[start + n] for n in range(count)], start + count
        scored["all"][title] = [(measure_example(one, edges), one.marks) for one in own]
        scored["two frames"][title] = [
            (measure_example(two_frames(one), edges), one.marks) for one in own
        ]
        if name == "middlebury":  # The frames of DAVIS are too large to be swept.
            scored["unswept"][title] = [
                (measure_example(one, edges, sweep=False), one.marks) for one in own
            ]
    return measure_examples(items, edges, 0 if run.quick else 1, 0, run.jobs), scored


def ablate(run, measured=None):
    training, scored = measured or measure(run)
    trainer = Trainer(training, 6 if run.quick else 160, 0, run.jobs)
    fold_of = {training[n].group: k for k, fold in enumerate(trainer.folds) for n in fold}

    def inputs(one, maps):
        maps = {name: found.astype(np.float32) for name, found in maps.items()}
        return StageInputs(ChannelCache(one.image), maps, one.given)

    def fit(design, booster):
        """For each fold, the stage that learned from the other."""
        pools = ([(training[n], trainer.maps[n]) for n in fold] for fold in trainer.folds[::-1])
        return [design.fit([(one, inputs(one, m)) for one, m in pool], booster) for pool in pools]

    def apply(stages, one, maps):
        return stages[fold_of.get(one.group, 0)].apply(inputs(one, maps), run.jobs)

    first = fit(*trainer.stage(0, 2))
    trainer.maps = [{"marks": apply(first, one, {}).astype(np.float16)} for one in training]
    figures = trainer.fit_figures()[1]
    earlier = {}
    for one, _ in (pair for sets in scored.values() for own in sets.values() for pair in own):
        marks = apply(first, one, {})
        figure = one.cues.regions(marks).figure(figures[fold_of.get(one.group, 0)])
        earlier[id(one)] = {"marks": marks, "areas": figure}

    rows = {}

    def score(name, stages, kind="all", **options):
        row = rows[name] = {}
        for title, own in scored[kind].items():
            found = (
                apply(stages, one, earlier[id(one)]) if stages else earlier[id(one)]["marks"]
                for one, _ in own
            )
            softs = (
                soft_map(m, one.cues, **options) for m, (one, _) in zip(found, own, strict=True)
            )
            maps = [suppress(soft, fade=2) for soft in softs]
            truths = [marks > 0 for _, marks in own]
            scores = evaluate_boundaries(maps, truths, thresholds=19, n_jobs=run.jobs)
            row |= {f"{title} ODS": scores.ods, f"{title} OIS": scores.ois}

    for name, options in SECOND_STAGES.items():
        second = fit(*trainer.stage(1, 2, **options))
        score(name, second)
        if not options:
            score("From two frames", second, "two frames")
            score("Without the sweep", second, "unswept")
            score("Without mixing in its steps", second, steps=0)
            score("Without closure", second, closure=0)
            score("The first stage alone", None)
    run.record("occlusions/ablations", rows)


if __name__ == "__main__":
    main(__doc__, ablate)
