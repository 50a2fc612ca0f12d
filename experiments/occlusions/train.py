"""Train the shipped `occlusions` on Middlebury, DAVIS and generated clips."""

import time

import numpy as np

import learnseg as ls
from experiments.measuring import peak_gigabytes, timed
from experiments.running import main
from learnseg.datasets import make_layered_clips
from learnseg.datasets.moving_scenes import make_still_life


def examples(run):
    """Yield each clip, its boundaries, and a map in which larger is nearer."""
    for name in "middlebury", "davis":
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


def train(run):
    clips, labels, fronts = zip(*examples(run), strict=True)
    small = {"n_trees": 6, "augment": 0} if run.quick else {}
    model = ls.OcclusionDetector(n_jobs=run.jobs, **small)
    _, seconds = timed(model.fit, clips, labels, fronts, clock=time.process_time)
    row = {"Clips": len(clips), "CPU seconds": seconds, "Peak GB": peak_gigabytes()}
    run.record("occlusions/training", {"occlusions": row})
    run.save("occlusions", model)


if __name__ == "__main__":
    main(__doc__, train)
