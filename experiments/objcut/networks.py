"""Tune the network of `object` to horses, and that of `horse` to cows. Train these first.

Each also learns to tell its class from all else. They go to the folder work. Without them, `horse`
and `cow` are trained with the shipped ones.
"""

from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from experiments.finding.train import backgrounds, other_objects
from experiments.measuring import process_costs
from experiments.objcut.train import COW_PARTS, cow_clip, network_file, network_of
from experiments.objects.train import latest_start
from experiments.objects.training.collages import collage
from experiments.objects.training.crops import Crops, reduced
from experiments.running import main
from learnseg.features.geometry import mask_box
from learnseg.io import write_model
from learnseg.io.storage import to_state
from learnseg.nicrf.network import KIND_LEVEL, TunedNetwork
from learnseg.objcut.augmentation import augment_figures, recoated
from learnseg.objcut.geometry import distance_inside, points_of, to_xy
from learnseg.objcut.parts import Figure
from learnseg.objcut.video_figures import figures_from_videos

N_STEPS, RATE = {"horse": 1300, "cow": 1500}, 4e-3
# The shares of the crops that show the class, another object, a part of a scene, and a part of an
# animal; and of the horses that get another's coat, and of those that get the cow's.
SHOWN, RECOATED, AS_COWS = (0.55, 0.22, 0.17, 0.06), 0.25, 0.8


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


def some_box(image, around, least, most, rng):
    """A random box in a box, as a `reduced` object. Its sides are shares of that one's."""
    low, high = np.reshape(around, (2, 2))
    size = (high - low) * (rng.uniform(least, most) * np.exp(rng.normal(0, 0.2, 2))).clip(0.1, 1)
    corner = low + rng.random(2) * (high - low - size)
    (x0, y0), (x1, y1) = corner.astype(int), (corner + size + 2).astype(int)
    mask = np.zeros(image.shape[:2], bool)
    mask[y0:y1, x0:x1] = True
    return reduced(image, mask)


def sample(animal, lenders, share_recoated, others, scenes, rng):
    """An animal of the class or something else. Both get the same disguises."""
    shown = rng.choice(len(SHOWN), p=SHOWN)
    if shown == 2:
        scene = scenes[rng.integers(len(scenes))]
        return *some_box(scene, (0, 0, *scene.shape[1::-1]), 0.2, 0.9, rng), False
    image, labels = others[rng.integers(len(others))] if shown == 1 else reduced(*animal(rng))
    if shown == 3:
        return *some_box(image, mask_box(labels[..., 0] > 127), 0.3, 0.5, rng), False
    if rng.random() < share_recoated:
        image = recoated(image, labels[..., 0] > 127, lenders[rng.integers(len(lenders))], rng)
    return *collage(image, labels, others, rng, joined=0), shown == 0


def tune(run, name, network, detector, *animals):
    from experiments.objects.training.descent import unfolded
    from experiments.objects.training.replay import trained_on

    others = other_objects(run, name)
    others = list(map(reduced, others.images, others.labels))
    make = partial(sample, *animals, others, list(backgrounds(run, name)[0]))
    start = partial(unfolded, network.layers, KIND_LEVEL)
    layers = trained_on(run, Crops(make, detector, turned=0), N_STEPS[name], start, RATE)
    # The animals are not added to `seen`: NICRF would show them to the network upside down.
    parts = to_state({"network": TunedNetwork(layers, network.seen), "detector": detector})
    run.work.mkdir(parents=True, exist_ok=True)
    write_model(network_file(run, name), "start", {}, parts)
    run.record(f"objcut/training.{name}-network", {f"{name}'s network": process_costs()})


def figures_of(data):
    pairs = zip(data.images, data.labels, strict=True)
    return [Figure(image, mask[None], np.zeros(1, int)) for image, mask in pairs]


def one_of(figures, rng):
    one = figures[rng.integers(len(figures))]
    return one.image, one.mask


def like_a_cow(horses, copies, rng):
    return one_of(copies, rng) if rng.random() < 0.4 else stockier(*one_of(horses, rng), rng)


def horse(run):
    run.need("deep")
    # The validation horses stay new to it, so that they can judge it.
    horses = figures_of(run.data("horses", "fit"))
    tune(run, "horse", *latest_start(run), partial(one_of, horses), horses, RECOATED)


def cow(run):
    run.need("deep")
    horses, scenes = figures_of(run.data("horses", "train")), backgrounds(run, "cow")[0]
    real = figures_from_videos([cow_clip(run)], COW_PARTS, n_jobs=run.jobs)
    copies = augment_figures(real, 2 if run.quick else 600, np.random.default_rng(1), scenes)
    animal = partial(like_a_cow, horses, copies)
    tune(run, "cow", *network_of(run, "horse"), animal, real[:1], AS_COWS)


if __name__ == "__main__":
    main(__doc__, {"horse": horse, "cow": cow})
