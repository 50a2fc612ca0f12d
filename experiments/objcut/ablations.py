"""What ObjCut's shape, terms, EM and solvers are worth, on objects that are taken to be present."""

import time
from collections import defaultdict
from dataclasses import replace

import numpy as np

from experiments.measuring import timed
from experiments.objcut.train import kept
from experiments.objcut.video import darmstadt_cows
from experiments.running import main
from learnseg.features.geometry import resized
from learnseg.io import write_image
from learnseg.metrics.masks import mask_iou
from learnseg.objcut import Exemplars
from learnseg.objcut.energy import EnergyWeights, ImageTerms
from learnseg.objcut.objcut import obj_cut
from learnseg.segmenters import draw_overlay
from learnseg.segmenters.windows import check_window


class Trial:
    """One image, in which the object is detected and classified once for all variants of EM."""

    def __init__(self, model, image, truth):
        self.model, self.truth = model.set_params(threshold=None), truth
        pixels = model.prepare_image(image)
        self.found = model._detect(pixels, check_window(None, pixels.shape))[1]
        self.views = model.unaries_.predict(self.found.pixels, self.found.box)

    def cut(self, shapes=None, weights=None, n_samples=None, n_iterations=None):
        model = self.model
        counts = n_samples or model.n_samples, n_iterations or model.n_iterations
        shapes, weights = shapes or model.shapes_, weights or model.weights_
        rng = np.random.default_rng(model.seed_)
        return obj_cut(self.found.pixels, shapes, self.views, weights, *counts, rng)

    def without_poses(self):
        return ImageTerms(self.found.pixels, self.views).cut([], EnergyWeights(0, 0, 0, 0))

    def iou(self, cut):
        return mask_iou(
            self.found.patch(cut.probabilities).whole_mask(self.truth.shape), self.truth
        )

    def poses(self, last):
        """The best pose's IoU: from the cascade, in the first E-step, and in the `last` cut."""
        cascade, layered = replace(self.model.shapes_, layered=False), self.model.shapes_
        early = (one.propose(self.found.pixels, self.views).best() for one in (cascade, layered))
        shapes = map(self.found.shape_in_image, [*early, last.samples[0]])
        titles = "Cascade", "Before EM", "After EM"
        return {t: mask_iou(one.mask, self.truth) for t, one in zip(titles, shapes, strict=True)}

    def picture(self, cut):
        pair = [
            draw_overlay(self.found.pixels, one)
            for one in (cut.labels, cut.samples[0].part_map + 1)
        ]
        return resized(np.hstack(pair), (520, 200))


def means(rows):
    return {title: float(np.mean([row[title] for row in rows])) for title in rows[0]}


def write_worst(run, name, pictures):
    """Save the 20 worst masks beside their poses. They show the data, so Git ignores them."""
    worst = [picture for _, picture in sorted(pictures, key=lambda pair: pair[0])[:20]]
    worst += [0 * worst[0]] * (-len(worst) % 4)
    run.work.mkdir(parents=True, exist_ok=True)
    lines = [np.hstack(worst[start : start + 4]) for start in range(0, len(worst), 4)]
    write_image(run.work / f"objcut-worst-{name}.png", np.vstack(lines))


def some_horses(run, step):
    data = run.data("horses", "test", quick=1).subset(slice(None, None, step))
    return data.images, data.labels


def shape(run):
    cows = darmstadt_cows(run)
    cases = {"darmstadt": ("cow, on Darmstadt", run.load("cow"), cows)} if cows else {}
    cases |= {
        "ten-horses": ("From 10 horses", kept("ten-horses", run), some_horses(run, 3)),
        "horses": ("From 195 horses", run.load("horse"), some_horses(run, 3)),
    }
    masks, poses = {}, {}
    for name, (label, model, (images, truths)) in cases.items():
        rows, posed, pictures = [], [], []
        for trial in (Trial(model, *pair) for pair in zip(images, truths, strict=True)):
            cut = trial.cut()
            alone, both = trial.iou(trial.without_poses()), trial.iou(cut)
            rows.append({"Classifier alone": alone, "With shape": both, "Added": both - alone})
            posed.append(trial.poses(cut))
            pictures.append((both, trial.picture(cut)))
        masks[label], poses[label] = {"Images": len(rows), **means(rows)}, means(posed)
        write_worst(run, name, pictures)
    run.record("objcut/shape", masks)
    run.record("objcut/poses", poses)


def terms(run):
    """Four samples and two iterations are the baseline, which keeps the eight variants quick."""
    model = kept("paper", run).set_params(n_samples=4, n_iterations=2)
    weights, structure = model.weights_, model.shapes_
    pooled = replace(weights, colour=weights.colour + weights.part_colour, part_colour=0)
    one_layer = replace(structure, parts=tuple(replace(one, layer=0) for one in structure.parts))
    variants = {
        "Shape alone": {"weights": replace(weights.times(colour=0, smoothness=0.1), bias=0)},
        "Appearance alone": {"weights": weights.times(shape=0)},
        "One pair of histograms for all parts": {"weights": pooled},
        "The best pose alone": {"n_samples": 1},
        "1 iteration": {"n_iterations": 1},
        "All parts in one layer": {"shapes": one_layer},
        "The cascade's poses, not moved": {"shapes": replace(structure, layered=False)},
        "Whole outlines": {"shapes": Exemplars.from_masks(run.data("horses", "train").labels)},
    }
    scores, posed, pictures = defaultdict(list), [], []
    for trial in (Trial(model, *pair) for pair in zip(*some_horses(run, 4), strict=True)):
        cut = trial.cut()
        scores["Shape and appearance"].append(trial.iou(cut))
        posed.append(trial.poses(cut))
        pictures.append((trial.iou(cut), trial.picture(cut)))
        for name, changes in variants.items():
            scores[name].append(trial.iou(trial.cut(**changes)))
    write_worst(run, "paper", pictures)
    rows = {name: {"IoU": float(np.mean(ious))} for name, ious in scores.items()}
    run.record("objcut/ablations", rows, horses=len(posed))
    run.record("objcut/poses.paper", {"ObjCut.paper()": means(posed)})


def solvers(run):
    """Training uses --jobs, and the timing one thread."""
    run.need("socp")
    model, rows = kept("paper", run).set_params(n_jobs=1), {}
    trials = [Trial(model, *pair) for pair in zip(*some_horses(run, 22), strict=True)]
    for solver in "bp", "gbp", "socp":
        # The solver's own pose is kept, where the layered search would move it.
        shapes = replace(model.shapes_, solver=solver, layered=False)
        if not run.quick and solver != "socp":
            trials[0].cut(shapes, None, 1, 1)  # Loads the kernels.
        cuts = [timed(one.cut, shapes, None, 1, 1, clock=time.thread_time) for one in trials]
        pairs = zip(trials, cuts, strict=True)
        rows[solver] = means([{"IoU": one.iou(cut), "CPU s each": s} for one, (cut, s) in pairs])
    run.record("objcut/solvers", rows, horses=len(trials))


if __name__ == "__main__":
    main(__doc__, {"shape": shape, "terms": terms, "solvers": solvers})
