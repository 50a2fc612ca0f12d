"""A small convolutional network that marks the objects which move on their own.

This step is our own design. Flow alone cannot tell an animal from its shadow, from a wave, or from
a post that parallax moves, and it misses a planted foot. The U-Net of `features/unet.py` reads the
frame together with the flow to one other frame. It runs on up to three such pairs, whose votes are
pooled. `experiments.occlusions.train` trains it.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import expit

from learnseg.features.convolution import IntegerConvolution
from learnseg.features.filters import blur
from learnseg.features.geometry import budget_zoom, resized
from learnseg.features.unet import check_layers, run_layers
from learnseg.features.views import ChannelCache
from learnseg.io.storage import storable
from learnseg.occlusion.flow import Motion
from learnseg.occlusion.piecewise_flow import NEIGHBOURS
from learnseg.pixels.contexts import appearance_planes

SHAPE = (192, 320)  # Frames are brought to about this area.
N_PLANES, STEP = 16, 32  # The sides of the planes divide by the step.
ACROSS, DOWN = 5, 6  # The planes that hold the flow's components.
_LARGEST_ZOOM, _SECOND_ZOOM = 1.5, 2 / 3
_MOST_PAIRS = 3


@storable(name="MotionNetwork")
@dataclass(frozen=True, eq=False)
class MotionNetwork:
    """The network's named `layers`."""

    layers: dict[str, IntegerConvolution]

    def __post_init__(self) -> None:
        check_layers(self.layers)
        run_layers(self.layers, np.ones((STEP, STEP, N_PLANES), np.float32))

    def figure(self, motion: Motion) -> np.ndarray:
        """Return each pixel's probability of being on a moving object, at the network's size."""
        planes = PairPlanes(motion)
        nearest = planes.towards(0)
        others = map(planes.towards, range(1, min(len(motion.offsets), _MOST_PAIRS)))
        # A smaller, mirrored view sees farther, and errs in other places.
        size = [STEP * round(side * _SECOND_ZOOM / STEP) for side in planes.size]
        votes = []
        for pair in list(others) or [nearest]:
            view = cv2.flip(cv2.resize(pair, size), 1)
            view[..., ACROSS] *= -1
            votes.append(run_layers(self.layers, view)[:, ::-1])
        second = resized(np.mean(votes, axis=0), planes.size)
        return expit((run_layers(self.layers, nearest) + second) / 2)


class PairPlanes:
    """The network's input for a reference frame. The planes lie within a few units of 0."""

    def __init__(self, motion: Motion) -> None:
        shape = motion.reference.shape
        zoom = budget_zoom(shape, SHAPE[0] * SHAPE[1], _LARGEST_ZOOM)
        self.size = [STEP * max(round(side * zoom / STEP), 1) for side in shape[::-1]]
        self._motion, self._zooms = motion, np.divide(self.size, shape[::-1]).astype(np.float32)
        rgb = resized(motion.colours[0], self.size)
        self._channels = ChannelCache(rgb)
        means, deviations = cv2.meanStdDev(rgb)
        spread = np.sqrt(np.square(deviations).mean() + means.var()) + 8
        detail = blur(np.abs(cv2.Laplacian(self._channels.luma, cv2.CV_32F)), 1)
        ranges = cv2.morphologyEx(blur(rgb, 1), cv2.MORPH_GRADIENT, NEIGHBOURS)
        contrast = np.max(cv2.split(ranges), axis=0).astype(np.float32)
        self._still = [
            *cv2.split((rgb - np.float32(means.mean())) / np.float32(spread)),
            np.sqrt(contrast / (contrast.mean() + 2)) - 1,
            np.log((detail + 1) / (detail.mean() + 1)),
        ]

    def towards(self, index: int) -> np.ndarray:
        """Return the `(h, w, N_PLANES)` planes for one of the motion's other frames."""
        motion = self._motion
        flow, camera = (
            (resized(one[index], self.size) * self._zooms).view(np.complex64)[..., 0]
            for one in (motion.flows, motion.cameras)
        )
        speed, pan = np.abs(flow), np.abs(camera)
        top = np.float32(np.percentile(speed[::4, ::4], 99) + 0.2)
        # Speeds are relative to the fastest, and compressed so that slow parts still show.
        shrink = 2 / (speed + top / 2)
        relative = flow * shrink
        slopes = [
            cv2.Sobel(np.ascontiguousarray(part), -1, dx, 1 - dx, ksize=1)
            for part in (relative.real, relative.imag)
            for dx in (0, 1)
        ]
        errors = motion.mismatch(index, np.zeros_like(motion.flows[0])), motion.errors[index]
        still, own = (blur(resized(cv2.patchNaNs(e.copy(), 2), self.size), 1) for e in errors)
        gain = np.log((still + 0.5) / (own + 0.5))
        seed = (speed / top).clip(0, 1) * (0.3 + blur(gain, 2)).clip(0, 1)
        alike = appearance_planes(self._channels, seed, nearby=False)[0].astype(np.float32)
        moving = [
            relative.real,
            relative.imag,
            speed * shrink - 0.5,
            2 * np.sqrt(np.sqrt(sum(map(np.square, slopes)))) - 0.6,
            # Parallax runs along the camera's motion, and an object that it follows stands still.
            (relative * camera.conj()).real / (pan + 0.5),
            np.log((np.abs(flow + camera) + 0.5) / (pan + 0.5)),
            gain,
            np.ones_like(gain),
            np.log((own + 0.5) / 3),
            3 * alike / (alike.max() + 1) - 0.5,
            0.7 * np.log(speed + 0.3),
        ]
        return cv2.merge([*self._still, *map(np.ascontiguousarray, moving)])
