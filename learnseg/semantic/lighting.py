"""Decide what in the images can be trusted, by cross-validation over whole images.

Brightness usually varies from one image to the next, and must not be learned. But where classes
are calibrated values, as in reflectances, or are many close colours, it is all there is to learn.
A linear discriminant of the pixels' colours tells these cases apart, in a few milliseconds.
Another, of their heights, tells photographs, which have a top, from what may lie any way up.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learnseg.semantic.copies import draw_lighting
from learnseg.semantic.exposure import Exposure, fit_mixing
from learnseg.semantic.recipe import Colours

logger = logging.getLogger("learnseg")

_PER_CLASS = 200
# Values are kept as they are if that halves the error, and lowers it by this much.
_CLEAR_GAIN = 0.05
_STRENGTHS = 1.0, 0.5, 0.25, 0.1, 0.03
# Relighting may add this much to the error. Filters make up for that, by comparing neighbours.
_AFFORDABLE = 0.2
# Images are upright if heights leave no more than this share of chance's error.
_UPRIGHT_ERROR = 0.75


def choose_lighting(
    swatches: Sequence["Swatches"], rng: np.random.Generator
) -> tuple[Exposure | None, np.ndarray, Colours]:
    """Return the exposure that all images share, if any, the mixing, and what colours tell."""
    classes, unmixed = (
        [one.classes for one in swatches],
        np.eye(len(swatches[0].values), dtype="f4"),
    )

    def under(shared: Exposure | None) -> tuple[np.ndarray, list[np.ndarray], float]:
        mixing = fit_mixing([one.planes(shared, unmixed) for one in swatches])
        planes = [one.planes(shared, mixing) for one in swatches]
        return mixing, planes, _error(planes, planes, classes)

    shared, (mixing, planes, error) = None, under(None)
    fixed_mixing, fixed_planes, fixed_error = under(fixed := _shared_exposure(swatches))
    if fixed_error < min(error / 2, error - _CLEAR_GAIN):
        logger.info("The images' values are taken as they are, with no correction for exposure.")
        shared, mixing, planes, error = fixed, fixed_mixing, fixed_planes, fixed_error
    return shared, mixing, Colours(error, _bearable_lighting(planes, classes, error, rng))


def are_upright(swatches: Sequence["Swatches"]) -> bool:
    """Whether the same classes are high and low in all images, as the sky and the ground are."""
    heights, classes = [one.heights[None] for one in swatches], [one.classes for one in swatches]
    chance = 1 - 1 / len(np.unique(np.concatenate(classes)))
    return len(swatches) > 2 and _error(heights, heights, classes) < _UPRIGHT_ERROR * chance


@dataclass(frozen=True, eq=False)
class Swatches:
    """Some labelled pixels of one image: `(C, n)` values, classes, heights, and its exposure."""

    values: np.ndarray
    classes: np.ndarray
    heights: np.ndarray
    exposure: Exposure

    @classmethod
    def draw(cls, levels: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> "Swatches":
        """Take the 3 by 3 means at equally many pixels of each class in an `(H, W, C)` image."""
        known = np.flatnonzero(classes >= 0)
        known = rng.choice(known, min(len(known), 100_000))
        own = classes.ravel()[known]
        chosen = np.concatenate([rng.choice(known[own == k], _PER_CLASS) for k in np.unique(own)])
        rows, columns = np.divmod(chosen, classes.shape[1])
        ys = [(rows + step).clip(0, classes.shape[0] - 1) for step in (-1, 0, 1)]
        xs = [(columns + step).clip(0, classes.shape[1] - 1) for step in (-1, 0, 1)]
        near = [levels[y, x] for y in ys for x in xs]
        values, heights = np.mean(near, axis=0).T, 1 - rows / len(classes)
        return cls(values, classes.ravel()[chosen], heights, Exposure.of(levels))

    def planes(self, shared: Exposure | None, mixing: np.ndarray) -> np.ndarray:
        """Return `(n_planes, n)` values, under the shared exposure or else the image's own."""
        return (shared or self.exposure).planes(self.values.T[None], mixing)[:, 0]


def _shared_exposure(swatches: Sequence[Swatches]) -> Exposure:
    """Return one exposure for all images, which spans all classes."""
    values = np.hstack([one.values for one in swatches])
    brightness = np.broadcast_to(values.mean(axis=0), values.shape) if len(values) == 3 else values
    low, centre, high = np.quantile(brightness, [0.005, 0.5, 0.995], axis=1)
    spread = np.maximum((high - low) / 4, np.min([one.exposure.spread for one in swatches], axis=0))
    return Exposure(centre, spread)


def _bearable_lighting(
    planes: Sequence[np.ndarray],
    classes: Sequence[np.ndarray],
    error: float,
    rng: np.random.Generator,
) -> float:
    """Return the greatest share of the usual relighting that leaves the classes' colours apart."""
    for strength in _STRENGTHS:
        changes = (draw_lighting(strength, len(one), one.shape[1], rng) for one in planes)
        relit = [
            one * gains + offsets for one, (gains, offsets) in zip(planes, changes, strict=True)
        ]
        if _error(planes, relit, classes) <= error + _AFFORDABLE:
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
