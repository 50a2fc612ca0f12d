"""The objects that the network of `object` learns from, and its distorted crops of them.

Horses are left out, so that one class of ours is new to it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from experiments.objects.training.collages import collage
from learnseg.edges import BEL
from learnseg.edges.shipped import edge_plane
from learnseg.features.geometry import as_box, mask_box, resized, zoomed
from learnseg.nicrf.network import GRID, cue_planes
from learnseg.nicrf.pixel_training import bent_places
from learnseg.segmenters.windows import CanonicalWindow, jittered

# Each set's share of the crops.
SHARES = {"ecssd": 0.56, "pedestrians": 0.19, "cars": 0.1, "bsds500": 0.15}
REGIONS_EACH = 3
# The share of the crops that may lie any way up.
TURNED = 0.1
# The pixels of a crop, as NICRF makes it; and the most that a window keeps of its photograph's.
CROP_PIXELS, WINDOW_PIXELS = 40_000, 36_000
# Planes are kept as bytes, in this unit.
UNIT = np.float32(1 / 32)


def agreed_regions(segmentations):
    """The largest regions that two annotators drew alike, and that hardly touch the frame."""
    found = []
    for index, own in enumerate(segmentations):
        areas = np.bincount(own.ravel())
        frame = np.concatenate([own[0], own[-1], own[:, 0], own[:, -1]])
        for number in np.flatnonzero((areas > 0.01 * own.size) & (areas < 0.4 * own.size)):
            mask, area = own == number, areas[number]
            x0, y0, x1, y1 = mask_box(mask)
            if np.mean(frame == number) > 0.04 or area < 0.3 * (x1 - x0) * (y1 - y0):
                continue
            if any((mask & other).sum() > 0.5 * area for other in found):
                continue
            twins = (one == np.bincount(one[mask]).argmax() for one in segmentations[index + 1 :])
            if any((mask & twin).sum() > 0.8 * (mask | twin).sum() for twin in twins):
                found.append(mask)
    return sorted(found, key=np.count_nonzero)[-REGIONS_EACH:]


def sources(run, regions=("train",)):
    """Return each set's photographs with their objects' masks. `regions` are BSDS500's splits."""
    found = {}
    for name in "ecssd", "pedestrians", "cars":
        data, by_photograph = run.data(name, "fit"), {}
        for index, one in enumerate(data.ids):
            stem = one.rsplit("_", 1)[0]
            if stem not in by_photograph:
                by_photograph[stem] = data.images[index], []
            by_photograph[stem][1].append(data.labels[index])
        found[name] = list(by_photograph.values())
    found["bsds500"] = []
    for data in (run.data("bsds500", split) for split in regions):
        found["bsds500"] += zip(data.images, map(agreed_regions, data.segmentations), strict=True)
    return found


def reduced(image, mask):
    """The photograph, its mask and its own extent, at a size that crops can sample."""
    x0, y0, x1, y1 = mask_box(mask)
    zoom = min(np.sqrt(WINDOW_PIXELS / (x1 - x0) / (y1 - y0)), 1)
    rgb = np.broadcast_to(np.atleast_3d(image), (*mask.shape, 3))
    labels = np.dstack([mask, np.ones_like(mask)]) * np.uint8(255)
    return zoomed(np.ascontiguousarray(rgb), zoom), zoomed(labels, zoom)


def distorted(image, labels, detector, rng, turned=TURNED):
    """Return the planes and the mask of a crop that is turned, bent, recoloured and shifted."""
    angle = rng.normal(0, 0.13) if rng.random() >= turned else rng.uniform(-np.pi, np.pi)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]], np.float32)
    points = cv2.findNonZero(cv2.compare(labels[..., 0], 127, cv2.CMP_GT)).reshape(-1, 2) @ turn
    window = as_box(np.array([points.min(axis=0), points.max(axis=0) + 1]))
    window = jittered(window, rng, 0 if rng.random() < 0.42 else rng.uniform(0.5, 1.1))
    grid = CanonicalWindow.around([window if rng.random() < 0.5 else (0, 0, 1, 1)], CROP_PIXELS)
    places = grid.roi(window).map_points(np.dstack(bent_places(grid, rng, rng.random() < 0.5)))
    places = cv2.transform(places.astype(np.float32), turn)
    rgb = cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    mask, inside = cv2.split(cv2.remap(labels, places, None, cv2.INTER_LINEAR))

    saturation = rng.uniform(0.6, 1.4) * (rng.random() > 0.05)
    order = rng.permutation(3) if rng.random() < 0.2 else np.arange(3)
    mixing = (saturation * np.eye(3)[order] + (1 - saturation) / 3) * rng.normal(1, 0.05, (3, 1))
    curve = 255 * np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.35, 0.35))
    rgb = cv2.LUT(cv2.transform(rgb, mixing * rng.uniform(0.7, 1.2)), curve.astype(np.uint8))
    if rng.random() < 0.1:
        rgb = resized(zoomed(rgb, rng.uniform(0.25, 0.5)), grid.shape[::-1])
    return cue_planes(rgb, edge_plane(detector, rgb), inside > 127), resized(mask, GRID.shape)


def any_object(objects, rng):
    """Return a collage around one of the `reduced` objects, which are listed by their sets."""
    others = objects[rng.choice(list(SHARES), p=list(SHARES.values()))] or objects["ecssd"]
    return *collage(*others[rng.integers(len(others))], others, rng), True


@dataclass
class Crops:
    """Endless crops, as bytes. The same number always gives the same one.

    `make(rng)` returns a `reduced` object, and whether its mask is wanted or left empty.
    """

    make: Callable
    detector: BEL
    turned: float = TURNED

    def __call__(self, number):
        rng = np.random.default_rng(number)
        image, labels, wanted = self.make(rng)
        planes, mask = distorted(image, labels, self.detector, rng, self.turned)
        return np.rint(planes / UNIT).clip(-127, 127).astype(np.int8), mask * wanted
