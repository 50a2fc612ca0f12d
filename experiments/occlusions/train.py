"""Train the shipped occlusion detectors.

`occlusions` holds a `network`. Train that first. It goes to the folder work; without it,
`occlusions` keeps the shipped one.
"""

import time
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np

import learnseg as ls
from experiments.measuring import peak_gigabytes, timed
from experiments.occlusions.training.pairs import draw_views, measured_pairs, photographs
from experiments.running import main
from learnseg.datasets import make_layered_clips
from learnseg.datasets.moving_scenes import make_still_life
from learnseg.features.filters import blur
from learnseg.io import read_model, write_model
from learnseg.io.clips import Clip
from learnseg.io.storage import from_state, to_state
from learnseg.occlusion import dense
from learnseg.occlusion.network import N_PLANES, MotionNetwork

SETS = {"middlebury": "Middlebury", "davis": "DAVIS"}
DETECTORS = ("occlusions-paper", "occlusions")
WIDTHS, CLUSTERS = (16, 24, 40, 64, 64), (8, 16, 16, 16)
N_PAIRS, N_STEPS, BATCH = 3600, 4200, 6


def examples(run):
    """Yield each clip, its boundaries, and a map in which larger is nearer."""
    for name in SETS:
        data = run.data(name, "train", quick=1)
        yield from zip(data.clips, data.labels, data.disparities or data.masks, strict=True)
    # Neither set has several objects that move each its own way, nor a still one in front.
    count, shape = (1, (64, 64)) if run.quick else (24, (150, 200))
    for number, scene in enumerate(make_layered_clips(count, shape, n_frames=7)):
        frames = [blur(frame, 1) if number % 3 == 2 else frame for frame in scene.frames]
        yield Clip(frames, scene.reference), scene.boundaries, scene.layers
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


def network(run):
    run.need("deep")
    import torch

    from experiments.objects.training.descent import descend, new_network

    torch.set_num_threads(run.jobs)
    n_pairs, n_steps = (4, 2) if run.quick else (N_PAIRS, N_STEPS)
    pairs = measured_pairs(photographs(run), n_pairs, run.jobs)
    draw = partial(draw_views, *pairs, np.random.default_rng(0))
    untrained = new_network(N_PLANES, WIDTHS, CLUSTERS)
    trained = MotionNetwork(descend(untrained, draw, n_steps, batch=BATCH).folded())
    run.work.mkdir(parents=True, exist_ok=True)
    write_model(run.work / "motion-network.h5", "start", {}, to_state({"network": trained}))
    row = {"Clips": n_pairs, "CPU seconds": time.process_time(), "Peak GB": peak_gigabytes()}
    run.record("occlusions/training.network", {"The network": row})


def trained_network(run):
    """Within this, a detector takes the network that was trained into this output, if any."""
    if not (path := run.work / "motion-network.h5").exists():
        return nullcontext()
    return patch.object(
        dense, "shipped_network", lambda: from_state(read_model(path)[2])["network"]
    )


def default(run):
    model = ls.OcclusionDetector(**{"n_trees": 6, "augment": 0} if run.quick else {})
    with trained_network(run):
        train(run, "occlusions", model, *zip(*examples(run), strict=True))


def published(run):
    sets = [run.data(name, "train", quick=1) for name in SETS]
    clips, labels = (
        [one for data in sets for one in getattr(data, n)] for n in ("clips", "labels")
    )
    train(run, "occlusions-paper", ls.OcclusionDetector.paper(), clips, labels)


if __name__ == "__main__":
    main(__doc__, {"network": network, "occlusions": default, "occlusions-paper": published})
