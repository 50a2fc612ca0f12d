"""A window's crop: what NICRF's stages read of it, and how it moves to centre its object."""

from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np
from scipy.special import expit, logit

from learnseg._checks import require
from learnseg._jit import kernel
from learnseg.backbones import BackboneView
from learnseg.backbones.view import Tokens
from learnseg.edges import BEL
from learnseg.edges.shipped import edge_plane
from learnseg.features.filters import domain_transform_filter
from learnseg.features.geometry import Box, Roi, as_box, resized
from learnseg.features.sites import Sites
from learnseg.features.views import ChannelCache
from learnseg.nicrf.network import WindowNetwork
from learnseg.nicrf.shape_prior import describe
from learnseg.pixels.contexts import ContextFunction, ExternalFeatures, StageInputs

# Probabilities are kept this far from 0 and 1.
_SUREST = 1e-3
# What the stages read beside a crop's pixels: the 4 planes and 16 values of `_window_features`.
_WINDOW = ExternalFeatures("window", 4, 16)
# The plane of the network that the model starts from.
_START = ExternalFeatures("start", 1, 0)
# How far the previous map diffuses over flat areas, in pixels, and how much a boundary stops it.
_DIFFUSIONS = ((6, 15), (25, 35))
# A guess's byte is 128 plus its log-odds times this.
_GUESS_GAIN = 16


def external_features(view: BackboneView | None, started: bool) -> list[ExternalFeatures]:
    return [_WINDOW, *[_START] * started, *([view.context] if view else [])]


@dataclass(frozen=True)
class Crop:
    """A window at one of the three sizes.

    Attributes
    ----------
    image : (H, W, C) uint8 array
    edges : (H, W) uint8 array
        A boundary detector's soft map.
    inside : (H, W) bool array
        The pixels that lie in the photograph.
    box : (x0, y0, x1, y1)
        Where it has moved to, in shares of the given window's crop.
    tokens : Tokens, optional
        A backbone's features.
    guess : uint8 array, optional
        The log-odds of the network that the model starts from. It is never halved.
    """

    image: np.ndarray
    edges: np.ndarray
    inside: np.ndarray
    box: Box = (0, 0, 1, 1)
    tokens: Tokens | None = None
    guess: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        image: np.ndarray,
        inside: np.ndarray,
        detector: BEL,
        start: WindowNetwork | None,
        upside_down: bool = False,
    ) -> "Crop":
        """Find the boundaries in a window's crop, and guess its object."""
        crop = cls(image, edge_plane(detector, image), inside)
        if start is None:
            return crop
        rows = slice(None, None, -1 if upside_down else 1)
        turned = (np.ascontiguousarray(part[rows]) for part in (image, crop.edges, inside))
        log_odds = start.log_odds(*turned)[rows]
        return replace(crop, guess=cv2.convertScaleAbs((128 + _GUESS_GAIN * log_odds).clip(0)))

    @property
    def size(self) -> tuple[int, ...]:
        return self.edges.shape[::-1]

    def halved(self) -> "Crop":
        size = [side // 2 for side in self.size]
        image, edges = resized(self.image, size), resized(self.edges, size)
        return replace(self, image=image, edges=edges, inside=self.inside[::2, ::2].copy())

    def moved(self, box: Box) -> "Crop":
        """Return the part under `box`. Pixels that this crop did not cover count as outside."""
        zoom = partial(zoom_to, box)
        tokens = self.tokens and self.tokens.resampled(zoom)
        guess = None if self.guess is None else zoom(self.guess)
        planes = zoom(self.image), zoom(self.edges), zoom(self.inside) > 0.5
        return Crop(*planes, box, tokens, guess)

    def first_map(self, prior: np.ndarray) -> np.ndarray:
        """What the coarse stage improves on: the first shape prior's mask, and the guess."""
        if self.guess is None:
            return prior
        return (prior + resized(self._guessed_chances(), prior.shape[::-1])) / 2

    def _guessed_chances(self) -> np.ndarray:
        assert self.guess is not None
        chances = expit((np.arange(256, dtype=np.float32) - 128) / _GUESS_GAIN)
        return resized(cv2.LUT(self.guess, chances), self.size) * self.inside

    def descriptor(self, rough: np.ndarray | None = None) -> np.ndarray:
        """What a shape prior reads. Without a `rough` map, a network's guess stands in."""
        if rough is None and self.tokens:
            rough = self.tokens.guesses[0] / np.float32(200)
        elif rough is None and self.guess is not None:
            rough = self._guessed_chances()
        return describe(ChannelCache(self.image), rough)

    def contexts(self, prior: np.ndarray) -> dict[str, ContextFunction]:
        """What a stage reads beside the pixels, given a shape prior's mask."""
        plane = resized(cv2.convertScaleAbs(prior, alpha=255), self.size)
        of_backbone = self.tokens.given if self.tokens else {}
        of_window = partial(self._window_features, plane)
        return {_WINDOW.name: of_window, _START.name: self._guess_plane, **of_backbone}

    def _guess_plane(self, inputs: StageInputs, sites: Sites) -> tuple[list[np.ndarray], list]:
        assert self.guess is not None
        return [resized(self.guess, self.size)], []

    def _window_features(
        self, prior: np.ndarray, inputs: StageInputs, sites: Sites
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The boundaries, the prior, the previous map diffused up to the boundaries, and places."""
        previous = inputs.maps["areas"] * self.inside
        levels = np.arange(256, dtype=np.float32) / 255
        planes = [self.edges, prior]
        for reach, stop in _DIFFUSIONS:
            conductance = cv2.LUT(self.edges, np.exp(-1 / reach - stop * levels**2))
            diffused = domain_transform_filter(previous, conductance)
            planes.append(cv2.convertScaleAbs(diffused, alpha=255))
        require(len(sites) == previous.size, "a stage of NICRF reads every pixel")
        return planes, [self.inside.view(np.uint8).ravel(), *_place_features(previous, self.box)]


def _place_features(previous: np.ndarray, box: Box) -> list[np.ndarray]:
    """Where each pixel is in the crop, in the given window and in the object found so far.

    The factors scale each feature to about 0–255.
    """
    (height, width), (x0, y0, x1, y1) = previous.shape, soft_box(previous)
    left, top, right, bottom = box
    x, y = (np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height
    given_x, given_y = left + x * (right - left), top + y * (bottom - top)
    own_x, own_y = (x - (x0 + x1) / 2) / (x1 - x0), (y - (y0 + y1) / 2) / (y1 - y0)
    by_column = [abs(x - 0.5) * 2, abs(given_x - 0.5) * 2, abs(own_x), 2 * previous.mean(axis=0)]
    by_row = [y, given_y, 0.5 + own_y / 1.5, 2 * previous.mean(axis=1)]
    planes = [np.tile(_bytes(255 * values), height) for values in by_column]
    planes += [_bytes(255 * values).repeat(width) for values in by_row]
    planes += list(_masses(previous, np.float32(400 / height), np.float32(1000 / width)))

    # How far the object is from the given window's centre, and how large it is in that window.
    overall = (
        800 * (abs(left + right - 1) + abs(x0 + x1 - 1)),
        1200 * (abs(top + bottom - 1) + abs(y0 + y1 - 1)),
        255 * ((x1 - x0) * (right - left)),
        255 * ((y1 - y0) * (bottom - top)),
    )
    return planes + [np.full(previous.size, value) for value in _bytes(np.array(overall))]


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32).clip(0, 255).astype(np.uint8)


@kernel
def _masses(shares: np.ndarray, down: np.float32, across: np.float32) -> np.ndarray:
    """How much of the object lies above each pixel, below it, and on its row's emptier side."""
    height, width = shares.shape
    masses, most = np.empty((3, height * width), np.uint8), np.float32(255)
    (above, total, before) = np.zeros((3, width), np.float32)
    for y in range(height):
        for x in range(width):
            total[x] += shares[y, x]
    for y in range(height):
        row, running = masses[:, y * width :], np.float32(0)
        for x in range(width):
            running += shares[y, x]
            before[x] = running
        for x in range(width):
            above[x] += shares[y, x]
            row[0, x] = min(above[x] * down, most)
            row[1, x] = min((total[x] - above[x]) * down, most)
            row[2, x] = min(min(before[x], running - before[x]) * across, most)
    return masses


def recentred(rough: np.ndarray, usual: np.ndarray, pull: float) -> Box:
    """The part of a crop, in shares, that takes its object `pull` of the way to the usual box."""
    found, wanted = soft_box(rough).reshape(2, 2), usual.reshape(2, 2)
    zoom = (np.ptp(found, axis=0) / (np.ptp(wanted, axis=0) + 1e-6)).clip(0.75, 1.2) ** pull
    shift = pull * (found - wanted).mean(axis=0).clip(-0.15, 0.15)
    start = wanted.mean(axis=0) * (1 - zoom) + shift
    return as_box(np.append(start, start + zoom))


def soft_box(probabilities: np.ndarray) -> np.ndarray:
    """The (x0, y0, x1, y1) of a map's object, as shares of the map. Specks hardly move it."""
    sure = np.maximum(probabilities - np.float32(0.3), np.float32(1e-6))
    (x0, x1), (y0, y1) = (_ends(sure.sum(axis=axis)) for axis in (0, 1))
    return np.array([x0, y0, x1, y1])


@kernel
def _ends(masses: np.ndarray) -> tuple[float, float]:
    """The shares of a line within which all but a hundredth of its mass on each side lies."""
    total, passed, low, high = masses.astype(np.float64).sum(), 0.0, 0.0, 0.0
    for mass in masses:
        low += min(max((0.01 * total - passed) / mass, 0), 1)
        high += min(max((0.99 * total - passed) / mass, 0), 1)
        passed += mass
    return low / len(masses), high / len(masses)


def zoom_to(box: Box, array: np.ndarray) -> np.ndarray:
    """Stretch the part of an array under `box`, which is in shares, to the array's size."""
    height, width = array.shape[:2]
    return Roi(as_box(np.multiply(box, (width, height) * 2)), (height, width)).crop(array)


def clipped_log_odds(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(_SUREST, 1 - _SUREST))[None]
