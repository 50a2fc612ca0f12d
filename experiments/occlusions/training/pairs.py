"""The measured pairs of frames that the network of `occlusions` learns from, and views of them."""

import cv2
import numpy as np

from experiments.objects.training.crops import UNIT, sources
from experiments.occlusions.training.scenes import Stage
from learnseg._parallel import thread_each
from learnseg.features.geometry import budget_zoom, zoomed
from learnseg.io.clips import Clip
from learnseg.occlusion.flow import Motion
from learnseg.occlusion.network import ACROSS, DOWN, N_PLANES, SHAPE, PairPlanes

# Each set's share of the photographs.
SHARES = {"ecssd": 0.5, "pedestrians": 0.22, "horses": 0.13, "cars": 0.07, "bsds500": 0.08}
PHOTOGRAPH_PIXELS = 160_000
VIEW = (128, 192)


def photographs(run):
    """Return for each set its objects, as a colour photograph and a mask."""
    horses = run.data("horses", "train")
    found = sources(run) | {"horses": zip(horses.images, zip(horses.labels), strict=True)}
    objects = {name: [] for name in SHARES}
    for name, own in objects.items():
        for image, masks in found[name]:
            zoom = budget_zoom(image.shape, PHOTOGRAPH_PIXELS)
            rgb = np.broadcast_to(np.atleast_3d(image), (*image.shape[:2], 3))
            rgb = zoomed(np.ascontiguousarray(rgb), zoom)
            small = (zoomed(mask * np.uint8(255), zoom) > 127 for mask in masks)
            own += [(rgb, mask) for mask in small if mask.any()]
    return {name: own for name, own in objects.items() if own}


def make_pair(objects, rng):
    shares = np.array([SHARES[name] for name in objects])

    def draw():
        own = objects[rng.choice(list(objects), p=shares / shares.sum())]
        return own[rng.integers(len(own))]

    return Stage(draw, rng).play()


def measured_pairs(objects, count, n_jobs):
    """Return the pairs' planes and masks, as bytes."""
    planes = np.empty((count, *SHAPE, N_PLANES), np.uint8)
    masks = np.empty((count, *SHAPE), np.uint8)

    def fill(index):
        frames, mask = make_pair(objects, np.random.default_rng([2, index]))
        cues = PairPlanes(Motion.of(Clip(frames, 0))).towards(0)
        planes[index] = np.rint(cues / UNIT).clip(-127, 127) + 128
        masks[index] = np.rint(255 * mask.clip(0, 1))

    thread_each(fill, range(count), n_jobs)
    return planes, masks


def draw_views(planes, masks, rng, count):
    """Return parts of some pairs: resized, recoloured, and perhaps mirrored or reversed in time."""
    views = np.empty((count, *VIEW, N_PLANES), np.float32)
    truths = np.empty((count, *VIEW, 1), np.float32)
    for view, truth, index in zip(
        views, truths, rng.integers(len(planes), size=count), strict=True
    ):
        size = np.minimum(VIEW * np.exp(rng.uniform(-0.2, 0.45) + rng.normal(0, 0.07, 2)), SHAPE)
        marked = np.argwhere(masks[index, ::4, ::4]) * 4
        corner = rng.random(2) * (SHAPE - size)
        if len(marked) and rng.random() < 0.6:
            corner = (rng.choice(marked) - rng.uniform(0.2, 0.8, 2) * size).clip(0, SHAPE - size)
        part = index, *map(slice, corner.astype(int), (corner + size).astype(int))
        mirror, time = rng.choice([-1, 1], 2)
        view[:], truth[..., 0] = (
            cv2.resize(one[part], VIEW[::-1])[:, ::mirror] for one in (planes, masks)
        )
        gains = np.full(N_PLANES, UNIT)
        gains[:3] *= rng.normal(1, 0.1, 3) * rng.uniform(0.7, 1.3)
        gains[[ACROSS, DOWN]] *= [mirror * time, time]
        view -= 128
        view *= gains
    return views, truths / 255
