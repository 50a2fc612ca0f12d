"""Decide what in the images can be trusted, by cross-validation over whole images.

Brightness usually varies from one image to the next, and must not be learned. But where classes
are calibrated values, as in reflectances, or are many close colours, it is all there is to learn.
A linear discriminant of the pixels' colours tells these cases apart, in a few milliseconds.
Others, of their heights and of their grain, tell whether an image may be turned.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.distance import pdist

from learnseg.semantic.copies import draw_lighting
from learnseg.semantic.exposure import Exposure, Meter, fit_mixing, sample_bands
from learnseg.semantic.recipe import Bearing, Colours

logger = logging.getLogger("learnseg")

_PER_CLASS = 200
# Values are kept as they are if that halves the error, and lowers it by this much.
_CLEAR_GAIN = 0.05
_STRENGTHS = 1.0, 0.5, 0.25, 0.1, 0.03
# Relighting may add twice the error and this much, up to the second. Filters make up for that, by
# comparing neighbours.
_AFFORDABLE = 0.05, 0.2
# Images are upright if heights leave no more than this share of chance's error.
_UPRIGHT_ERROR = 0.75
_N_DIRECTED = 4


def choose_lighting(
    swatches: Sequence["Swatches"], rng: np.random.Generator
) -> tuple[Meter, Exposure | None, np.ndarray, Colours]:
    """Return the meter, any exposure that all images share, the mixing, and what colours tell."""
    meter = Meter.of([one.sample for one in swatches], [one.values for one in swatches])
    classes, own = [one.classes for one in swatches], [meter.measure(s.sample) for s in swatches]
    unmixed = np.eye(len(swatches[0].values), dtype="f4")

    def under(exposures: list[Exposure]) -> tuple[np.ndarray, list[np.ndarray], float]:
        pairs = list(zip(swatches, exposures, strict=True))
        mixing = fit_mixing([one.planes(light, unmixed) for one, light in pairs], meter.is_rgb)
        planes = [one.planes(light, mixing) for one, light in pairs]
        return mixing, planes, _error(planes, planes, classes)

    shared, (mixing, planes, error) = None, under(own)
    fixed = _shared_exposure(swatches, own, meter.is_rgb)
    fixed_mixing, fixed_planes, fixed_error = under([fixed] * len(own))
    if fixed_error < min(error / 2, error - _CLEAR_GAIN):
        logger.info("The images' values are taken as they are, with no correction for exposure.")
        shared, mixing, planes, error = fixed, fixed_mixing, fixed_planes, fixed_error
    bears = _bearable_lighting(planes, classes, error, rng)
    return meter, shared, mixing, Colours(error, bears, _least_gap(planes, classes))


def find_bearing(swatches: Sequence["Swatches"]) -> Bearing:
    """Whether classes differ by the way that their grain runs, or lie high and low as skies do."""
    classes = [one.classes for one in swatches]

    def error(cues: list[np.ndarray]) -> float:
        return _error(cues, cues, classes)

    cues = [np.vstack([one.values, one.grain]) for one in swatches]
    blind = error([one[:-_N_DIRECTED] for one in cues])
    if error(cues) < min(blind / 2, blind - 3 * _CLEAR_GAIN):
        logger.info("The classes differ by direction, so the model expects images this way up.")
        return "fixed"
    chance = 1 - 1 / len(np.unique(np.concatenate(classes)))
    by_height = error([one.heights[None] for one in swatches])
    return "upright" if len(swatches) > 2 and by_height < _UPRIGHT_ERROR * chance else "any"


@dataclass(frozen=True, eq=False)
class Swatches:
    """The `(C, n)` values, classes, heights and `_grain` of some pixels, and the image's sample."""

    values: np.ndarray
    classes: np.ndarray
    heights: np.ndarray
    grain: np.ndarray
    sample: np.ndarray

    @classmethod
    def draw(cls, levels: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> "Swatches":
        """Take the 3 by 3 means at equally many pixels of each class in an `(H, W, C)` image."""
        known = np.flatnonzero(classes >= 0)
        known = rng.choice(known, min(len(known), 100_000))
        own = classes.ravel()[known]
        # At a border the means would be mixtures, so it is sampled only if a class has no inside.
        square = np.ones((3, 3), np.uint8)
        inside = (cv2.dilate(classes, square) == cv2.erode(classes.view("u2"), square)).ravel()
        pools = (known[own == k] for k in np.unique(own))
        pools = (pool[inside[pool]] if inside[pool].mean() > 0.3 else pool for pool in pools)
        chosen = np.concatenate([rng.choice(pool, _PER_CLASS) for pool in pools])
        rows, columns = np.divmod(chosen, classes.shape[1])
        ys = [(rows + step).clip(0, classes.shape[0] - 1) for step in (-1, 0, 1)]
        xs = [(columns + step).clip(0, classes.shape[1] - 1) for step in (-1, 0, 1)]
        near = [levels[y, x] for y in ys for x in xs]
        values, heights = np.mean(near, axis=0).T, 1 - rows / len(classes)
        grain = _grain(levels, rows, columns)
        return cls(values, classes.ravel()[chosen], heights, grain, sample_bands(levels).copy())

    def planes(self, exposure: Exposure, mixing: np.ndarray) -> np.ndarray:
        """Return `(n_planes, n)` standardised values."""
        return exposure.planes(self.values.T[None], mixing)[:, 0]


def _grain(levels: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The structure tensor around pixels at two scales: its strength, coherence and direction."""
    undirected, directed = [], []
    for steps in np.arange(-5, 6), np.arange(-15, 16, 3):
        ys = np.add.outer(rows, steps).clip(0, levels.shape[0] - 1)[:, :, None]
        xs = np.add.outer(columns, steps).clip(0, levels.shape[1] - 1)[:, None]
        down, across = np.gradient(np.nan_to_num(levels[ys, xs, :3]).mean(axis=3), axis=(1, 2))
        energy = (down**2 + across**2).mean(axis=(1, 2)) + 1e-6
        direction = ((across + 1j * down) ** 2).mean(axis=(1, 2)) / energy
        undirected += [np.log(energy), np.abs(direction)]
        directed += [direction.real, direction.imag]
    return np.array(undirected + directed)


def _shared_exposure(
    swatches: Sequence[Swatches], own: Sequence[Exposure], is_rgb: bool
) -> Exposure:
    """Return one exposure for all images, which spans all classes."""
    values = np.hstack([one.values for one in swatches])
    brightness = np.broadcast_to(values.mean(axis=0), values.shape) if is_rgb else values
    low, centre, high = np.quantile(brightness, [0.005, 0.5, 0.995], axis=1)
    spread = np.maximum((high - low) / 4, np.min([one.spread for one in own], axis=0))
    return Exposure(centre, spread)


def _least_gap(planes: Sequence[np.ndarray], classes: Sequence[np.ndarray]) -> float:
    """The distance between the two closest classes' colours, in deviations of all colours."""
    values, numbers = np.hstack(planes).T, np.concatenate(classes)
    means = [values[numbers == k].mean(axis=0) for k in np.unique(numbers)]
    return float(pdist(means / (values.std(axis=0) + 1e-3)).min(initial=np.inf))


def _bearable_lighting(
    planes: Sequence[np.ndarray],
    classes: Sequence[np.ndarray],
    error: float,
    rng: np.random.Generator,
) -> float:
    """Return the greatest share of the usual relighting that leaves the classes' colours apart."""
    affordable = error + min(2 * error + _AFFORDABLE[0], _AFFORDABLE[1])
    for strength in _STRENGTHS:
        changes = (draw_lighting(strength, len(one), one.shape[1], rng) for one in planes)
        relit = [
            one * gains + offsets for one, (gains, offsets) in zip(planes, changes, strict=True)
        ]
        if _error(planes, relit, classes) <= affordable:
            break
    return strength


def _error(
    taught: Sequence[np.ndarray], tested: Sequence[np.ndarray], classes: Sequence[np.ndarray]
) -> float:
    """The error on each image of the others' discriminant. A class that they lack is its own."""
    _, numbers = np.unique(np.concatenate(classes), return_inverse=True)
    values, members = np.hstack(taught).T.astype(float), np.eye(numbers.max() + 1)[numbers]
    images = np.repeat(np.arange(len(classes)), list(map(len, classes)))
    sums, counts = members.T @ values, members.sum(axis=0)[:, None]
    residuals = values - (sums / counts)[numbers]
    precision = np.linalg.inv(
        residuals.T @ residuals / len(values) + 1e-4 * np.eye(values.shape[1])
    )
    wrong = 0
    for index, planes in enumerate(tested):
        own = images == index
        others = counts - members[own].sum(axis=0)[:, None]
        means = np.where(
            others, (sums - members[own].T @ values[own]) / others.clip(1), sums / counts
        )
        weights = means @ precision
        found = (planes.T @ weights.T - (weights * means).sum(axis=1) / 2).argmax(axis=1)
        wrong += int(np.count_nonzero(found != numbers[own]))
    return wrong / len(values)
