"""Train the shipped occlusion detectors."""

import time

import numpy as np

import learnseg as ls
from experiments.measuring import peak_gigabytes, timed
from experiments.running import main
from learnseg.datasets import make_layered_clips
from learnseg.datasets.moving_scenes import make_still_life

SETS = {"middlebury": "Middlebury", "davis": "DAVIS"}
DETECTORS = ("occlusions-paper", "occlusions")


def examples(run):
    """Yield each clip, its boundaries, and a map in which larger is nearer."""
    for name in SETS:
        data = run.data(name, "train", quick=1)
        yield from zip(data.clips, data.labels, data.disparities or data.masks, strict=True)
    # Neither set has several objects that move each its own way, nor a still one in front.
    count, shape = (1, (64, 64)) if run.quick else (8, (150, 200))
    for scene in make_layered_clips(count, shape, n_frames=7):
        yield scene.clip, scene.boundaries, scene.layers
    # Middlebury has few small steps in depth, and few solids in front of their like.
    rng = np.random.default_rng(0)
    count, shape = (1, (48, 64)) if run.quick else (16, (370, 420))
    for scene in (make_still_life(rng, shape) for _ in range(count)):
        yield scene.clip, scene.boundaries, scene.disparities


def train(run, name, model, *data):
    _, seconds = timed(model.set_params(n_jobs=run.jobs).fit, *data, clock=time.process_time)
    row = {"Clips": len(data[0]), "CPU seconds": seconds, "Peak GB": peak_gigabytes()}
    run.record(f"occlusions/training.{name}", {name: row})
    run.save(name, model)


def default(run):
    model = ls.OcclusionDetector(**{"n_trees": 6, "augment": 0} if run.quick else {})
    train(run, "occlusions", model, *zip(*examples(run), strict=True))


def published(run):
    sets = [run.data(name, "train", quick=1) for name in SETS]
    clips, labels = (
        [one for data in sets for one in getattr(data, n)] for n in ("clips", "labels")
    )
    train(run, "occlusions-paper", ls.OcclusionDetector.paper(), clips, labels)


if __name__ == "__main__":
    main(__doc__, {"occlusions": default, "occlusions-paper": published})
