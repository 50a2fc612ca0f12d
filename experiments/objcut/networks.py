"""Tune the network of `object` to horses, and that of `horse` to cows. Train these first.

They go to the folder work. Without them, `horse` and `cow` are trained with the shipped ones.
"""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from experiments.finding.train import scenes_without
from experiments.measuring import process_costs
from experiments.objcut.train import COW_PARTS, cow_clip, network_file, network_of
from experiments.objects.training.crops import UNIT, _draw, distorted, reduced
from experiments.running import main
from learnseg._parallel import thread_each
from learnseg.features.filters import blur
from learnseg.features.unet import N_PLANES
from learnseg.io import write_model
from learnseg.io.storage import to_state
from learnseg.nicrf.network import GRID
from learnseg.nicrf.pixel_unaries import shipped_start
from learnseg.objcut.augmentation import _random_view, augment_figures, recoated
from learnseg.objcut.geometry import distance_inside, points_of, to_xy
from learnseg.objcut.parts import Figure
from learnseg.objcut.video_figures import figures_from_videos

RATE, SHARE_PASTED = 5e-3, 0.2


def disguised(image, mask, lender, scenes, rng):
    """Maybe paste an animal before a part of a scene; and give it the colours of a `lender`."""
    if rng.random() < SHARE_PASTED:
        scene = 255 * _random_view(scenes[rng.integers(len(scenes))], mask.shape, rng)
        share = blur(mask.astype(np.float32), 0.7)[..., None]
        image = (scene + share * (image - scene)).clip(0, 255).astype(np.uint8)
    return recoated(image, mask, lender, rng) if lender else image, mask


def stockier(image, mask, rng):
    """Give an animal that faces left a lower neck, a deeper body and shorter legs."""
    depth = distance_inside(mask)
    radius, core = depth.max(), points_of(depth > 0.8 * depth.max())
    chest, rows = core[core.real.argmin()], np.arange(len(mask))
    levels = rows < core.imag.mean() - radius, rows < core.imag.mean() + radius
    stretch = np.select(levels, [1, rng.uniform(1, 1.45)], rng.uniform(0.7, 1))
    ends = np.cumsum(ndimage.gaussian_filter1d(stretch, 4))
    x = np.arange(-int(radius), mask.shape[1])
    arms = chest - (x + 1j * np.interp(np.arange(int(ends[-1]) + 1), ends, rows)[:, None])
    # What lies ahead of the chest turns about it. The back and the legs stay.
    share = np.interp(np.degrees(np.angle(arms)), [-75, -25, 50, 150], [0, 1, 1, 0])
    share *= (abs(arms) / radius - 0.5).clip(0, 1)
    places = to_xy(chest - arms * np.exp(1j * rng.uniform(0, 0.8) * share)).astype(np.float32)
    layers = np.dstack([image, mask * np.uint8(255)])
    layers = cv2.remap(layers, *cv2.split(places), cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return layers[..., :3].copy(), layers[..., 3] > 127


def crops(run, make, count, n_each, detector):
    """Return `n_each` distorted crops of each of the `count` objects that `make(k, rng)` gives."""
    count = min(count, 2) if run.quick else count
    planes = np.empty((count * n_each, *GRID.shape, N_PLANES), np.int8)
    masks = np.empty((count * n_each, *GRID.shape), np.uint8)

    def fill(number):
        rng = np.random.default_rng([count, number])
        one = reduced(*make(number, rng))
        for index in range(number * n_each, (number + 1) * n_each):
            cues, masks[index] = distorted(*one, detector, rng)
            planes[index] = np.rint(cues / UNIT).clip(-127, 127)

    thread_each(fill, range(count), run.jobs)
    return planes, masks


def tune(run, name, network, detector, sets, n_steps):
    import torch

    from experiments.objects.training.descent import descend, unfolded

    torch.set_num_threads(run.jobs)
    draw = partial(_draw, *map(np.concatenate, zip(*sets, strict=True)), np.random.default_rng(0))
    start = unfolded(network.layers, draw(64)[0])
    layers = descend(draw, 2 if run.quick else n_steps, start=start, top_rate=RATE).folded()
    # The animals are not added to `seen`: NICRF would show them to the network upside down.
    parts = to_state({"network": replace(network, layers=layers), "detector": detector})
    run.work.mkdir(parents=True, exist_ok=True)
    write_model(network_file(run, name), "start", {}, parts)
    run.record(f"objcut/training.{name}-network", {f"{name}'s network": process_costs()})


def horse(run):
    run.need("deep")
    # The validation horses stay new to it, so that they can judge it.
    horses, (network, detector) = run.data("horses", "fit"), shipped_start()
    pairs = zip(horses.images, horses.labels, strict=True)
    figures = [Figure(image, mask[None], np.zeros(1, int)) for image, mask in pairs]
    scenes = scenes_without(run, "horse", "train")

    def make(number, rng):
        one, lender = figures[number % len(figures)], figures[rng.integers(len(figures))]
        return disguised(one.image, one.mask, lender if rng.random() < 0.3 else None, scenes, rng)

    tune(run, "horse", network, detector, [crops(run, make, 2000, 2, detector)], 1500)


def cow(run):
    run.need("deep")
    horses, (network, detector) = run.data("horses", "train"), network_of(run, "horse")
    horses = list(zip(horses.images, horses.labels, strict=True))
    scenes = scenes_without(run, "cow", "train")
    real = figures_from_videos([cow_clip(run)], COW_PARTS, n_jobs=run.jobs)
    copies = augment_figures(real, 2 if run.quick else 400, np.random.default_rng(1), scenes)

    def make(number, rng):
        one = stockier(*horses[number % len(horses)], rng)
        return disguised(*one, real[0] if rng.random() < 0.7 else None, scenes, rng)

    sets = [crops(run, make, 1000, 2, detector)]
    sets.append(crops(run, lambda k, _: (copies[k].image, copies[k].mask), 400, 4, detector))
    tune(run, "cow", network, detector, sets, 900)


if __name__ == "__main__":
    main(__doc__, {"horse": horse, "cow": cow})
