"""What the networks of the boundary detectors learn from: crops of photographs and targets."""

import cv2
import numpy as np

from learnseg.features.convolution import UNIT
from learnseg.pixels.network import in_cells, network_inputs

SIDE = 160
# How far annotators' lines stray from one another, in pixels.
SPREAD = 1.5


def agreement(annotators):
    """The share of the annotators who drew a line at each pixel, each line widened to a ridge."""
    gaps = (cv2.distanceTransform(np.uint8(one == 0), cv2.DIST_L2, 5) for one in annotators)
    return np.mean([np.exp(-0.5 * np.minimum(gap / SPREAD, 6) ** 2) for gap in gaps], axis=0)


def with_target(image, target):
    """A photograph with its target as a fourth channel, so that one warp serves both."""
    rgb = np.broadcast_to(np.atleast_3d(image), (*target.shape, 3))
    return np.dstack([rgb, cv2.convertScaleAbs(target, alpha=255)])


def distorted(photograph, rng):
    """Return the inputs and targets of a crop that is mirrored, zoomed, turned and recoloured."""
    angle = rng.normal(0, 0.15) if rng.random() < 0.75 else rng.uniform(-np.pi, np.pi)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    turn *= np.exp(rng.uniform(-0.3, 0.35) + rng.normal(0, 0.06, 2)) * [rng.choice([-1, 1]), 1]
    size = np.array(photograph.shape[1::-1])
    margin = np.minimum(0.35 * SIDE, size / 2)
    corner = rng.uniform(margin, size - margin) - turn @ [SIDE / 2, SIDE / 2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warp = np.column_stack([turn, corner])
    crop = cv2.warpAffine(photograph, warp, (SIDE, SIDE), None, flags, cv2.BORDER_REFLECT)

    saturation = rng.uniform(0.7, 1.4) * (rng.random() > 0.05)
    order = rng.permutation(3) if rng.random() < 0.15 else np.arange(3)
    mixing = (saturation * np.eye(3)[order] + (1 - saturation) / 3) * rng.normal(1, 0.05, (3, 1))
    rgb = cv2.transform(cv2.cvtColor(crop, cv2.COLOR_RGBA2RGB), mixing * rng.uniform(0.7, 1.2))
    curve = 255 * np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.3, 0.3))
    rgb = cv2.LUT(rgb, curve.astype(np.uint8))
    # The warp has blurred it a little, and cameras differ in sharpness and noise.
    sharpening = rng.uniform(-0.5, 1.2)
    rgb = cv2.addWeighted(rgb, 1 + sharpening, cv2.GaussianBlur(rgb, (3, 3), 0), -sharpening, 0)
    if rng.random() < 0.1:
        noise = rng.uniform(2, 10) * rng.standard_normal(rgb.shape, np.float32)
        rgb = (rgb + noise).clip(0, 255).astype(np.uint8)
    return network_inputs(rgb) / np.float32(UNIT), in_cells(crop[..., 3:]) / np.float32(255)


def drawing(photographs, shares, seed):
    """Return a function that draws some crops, from each photograph by its share."""
    rng, chances = np.random.default_rng(seed), np.divide(shares, np.sum(shares))

    def draw(count):
        chosen = rng.choice(len(photographs), count, p=chances)
        return map(np.array, zip(*(distorted(photographs[i], rng) for i in chosen), strict=True))

    return draw
