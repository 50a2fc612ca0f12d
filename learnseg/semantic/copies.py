"""Training data: copies of the labelled images as another camera might have taken them.

A copy is a crop with another orientation, size, sharpness, tone curve, noise, gain, offset and
tint. Some are partly flooded with one class.
Pixels are sampled from each, more often from rare classes and near borders.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import cv2
import numpy as np

from learnseg._checks import check_image, masking_nan, missing_pixels, require
from learnseg.features.filters import blur
from learnseg.semantic.recipe import Recipe

# A backbone's codes have one cell to so many pixels, as that octave has.
CODE_OCTAVE = 3
# Beside a class's number, a pixel may hold one of the first two, or the number plus the third.
UNLABELLED, NO_DATA, DRAWN = -1, -2, 64

_SIDE = 224
_ANCHORS = 64
_CANDIDATES = 6
# Optics, demosaicing and compression make noise coarser than a pixel, by about these deviations.
_GRAINS = 0.1, 0.1, 0.7, 1.3
_BORDER = np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class Field:
    """An image, a tile or a copy.

    Attributes
    ----------
    planes : (n_planes, H, W) array
        The standardised image, and then the user's views.
    n_views : int
        So many of the planes are the user's.
    classes : (H, W) int16 array
        Negative where the class is not known; empty for an image that is only to be segmented.
    codes : (n_codes, H / 8, W / 8) array, or None
        From a backbone.
    mirrored_codes : tuple of such arrays
        Those of mirror images, mirrored back. A copy takes any of them for its `codes`.
    """

    planes: np.ndarray
    n_views: int
    classes: np.ndarray
    codes: np.ndarray | None = None
    mirrored_codes: tuple[np.ndarray, ...] = ()

    @property
    def nbytes(self) -> int:
        arrays = self.planes, self.classes, self.codes, *self.mirrored_codes
        return sum(one.nbytes for one in arrays if one is not None)


class Copier:
    """Draws copies of labelled fields, and pixels from them."""

    def __init__(self, fields: Sequence[Field], recipe: Recipe, rng: np.random.Generator) -> None:
        self.fields, self.recipe = fields, recipe
        counts = np.array([count_classes(field.classes, 2 * DRAWN) for field in fields])
        totals = counts.sum(axis=0)
        self.class_weights = np.maximum(totals, 1.0) ** -recipe.balance
        if share := recipe.stroke_share:
            others = max(totals[:DRAWN] @ self.class_weights[:DRAWN], 1)
            each = others * share / (1 - share) / np.count_nonzero(totals[DRAWN:])
            self.class_weights[DRAWN:] = each / totals[DRAWN:].clip(1)
        # Crops are centred on labelled pixels, however few those are in a large image.
        anchors, weights = [], []
        for index, k in np.argwhere(counts):
            pixels = rng.choice(np.flatnonzero(fields[index].classes == k), _ANCHORS)
            anchors.append(np.c_[np.full(_ANCHORS, index), pixels])
            weights.append(np.full(_ANCHORS, counts[index, k] * self.class_weights[k]))
        self.anchors, self.anchor_weights = np.vstack(anchors), np.concatenate(weights)
        areas = [np.minimum(field.planes.shape[1:], _SIDE).prod() for field in fields]
        self.typical_area = float(np.average(np.take(areas, self.anchors[:, 0])))

    def plan(self, n_copies: int, rng: np.random.Generator) -> Iterator[tuple]:
        """Yield the arguments of `copy` for each of some copies, which share out the labels."""
        chosen = _spread_draws(self.anchor_weights, n_copies, rng)
        for (index, pixel), own in zip(self.anchors[chosen], rng.spawn(n_copies), strict=True):
            yield self.fields[index], pixel, own

    def copy(self, field: Field, pixel: int, rng: np.random.Generator) -> Field:
        """Return a copy of the part of a field around the pixel of this flat index."""
        matrix, size = _draw_warp(field.classes.shape, pixel, self.recipe, rng)
        nearest = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        classes = cv2.warpAffine(field.classes, matrix, size, flags=nearest, borderValue=-1)
        planes = _warp(field.planes, matrix, size, cv2.INTER_CUBIC)
        if (share := self.recipe.flooded_share) and field.codes is None and rng.random() < share:
            _flood(planes, classes, rng)
        _relight(planes[: len(planes) - field.n_views], self.recipe, rng)
        codes = field.codes
        if codes is not None:
            choices = codes, *field.mirrored_codes
            codes, cell = choices[rng.integers(len(choices))], 2**CODE_OCTAVE
            cells = -(-size[0] // cell), -(-size[1] // cell)
            codes = _warp(codes, matrix / [1, 1, cell], cells, cv2.INTER_LINEAR)
        return Field(planes, field.n_views, classes, codes)

    def sample(
        self, classes: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return flat indices of labelled pixels, and the weights that undo their uneven choice."""
        pixels = np.flatnonzero(classes >= 0)
        if not len(pixels):
            return pixels, np.zeros(0)
        if not self.recipe.stroke_share:  # Strokes among guesses are too few to be thinned out.
            pixels = pixels[np.sort(rng.integers(len(pixels), size=_CANDIDATES * count))]
        odds = self.class_weights[classes.ravel()[pixels]]
        if share := self.recipe.border_share:
            # Unknown pixels are the least as signed numbers and the greatest as unsigned ones.
            greatest, least = cv2.dilate(classes, _BORDER), cv2.erode(classes.view("u2"), _BORDER)
            near = greatest.ravel()[pixels] != least.ravel()[pixels]
            odds *= 1 - share + share * near / max(near.mean(), 0.05)
        chosen = _spread_draws(odds, count, rng)
        return pixels[chosen], odds.mean() / odds[chosen]


def known_labels(image: Any, classes: np.ndarray, number: int) -> np.ndarray:
    """An image's classes, which are negative where it has no data."""
    shape, missing = check_image(masking_nan(image)).shape[:2], missing_pixels(image)
    require(
        classes.shape == shape,
        f"image {number} has {shape[1]}×{shape[0]} pixels, "
        f"but its label has {classes.shape[1]}×{classes.shape[0]}",
    )
    return classes if missing is None else np.where(missing, np.int16(NO_DATA), classes)


def count_classes(classes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the number of pixels of each class."""
    return np.bincount(classes[classes >= 0], minlength=n_classes)


def _spread_draws(odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic sampling: each index comes up as near to its due as whole numbers allow."""
    ends = np.cumsum(odds)
    return np.searchsorted(ends, (np.arange(count) + rng.random()) / count * ends[-1])


def _draw_warp(
    shape: tuple[int, ...], pixel: int, recipe: Recipe, rng: np.random.Generator
) -> tuple[np.ndarray, tuple[int, int]]:
    """Return the matrix from a copy's (x, y) to the field's, and the copy's width and height."""
    zoom, angle, sides = np.exp(rng.uniform(-1, 1) * recipe.zoom), 0.0, np.array(shape[::-1])
    extent = sides * zoom
    # Half the turns are square, as buildings and streets often are.
    if rng.random() < recipe.turned_share:
        quarters = rng.integers(4)
        angle = np.pi / 2 * (quarters + (rng.random() if rng.random() < 0.5 else 0))
        extent = extent[::-1] if quarters % 2 else extent
    cosine, sine = np.cos(angle), np.sin(angle)
    mirror = rng.choice([-1, 1]) if recipe.mirrors else 1
    linear = np.array([[cosine, -sine], [sine, cosine]]) * [mirror, 1] / zoom
    size = extent.clip(1, _SIDE).astype(int)
    slack = np.maximum(sides - np.abs(linear) @ size, 0) / 2
    middle, anchor = (sides - 1) / 2, np.array(divmod(pixel, shape[1])[::-1])
    # A turned crop that is kept inside the field could never hold its corners.
    slack = np.maximum(slack, np.abs(anchor - middle) - 0.45 * size / zoom)
    wanted = anchor + rng.uniform(-0.3, 0.3, 2) * size / zoom
    centre = wanted.clip(middle - slack, middle + slack)
    return np.c_[linear, centre - linear @ (size - 1) / 2], (int(size[0]), int(size[1]))


def _warp(planes: np.ndarray, matrix: np.ndarray, size: tuple[int, int], how: int) -> np.ndarray:
    warped = np.empty((len(planes), *size[::-1]), np.float32)
    for plane, out in zip(planes, warped, strict=True):
        cv2.warpAffine(plane, matrix, size, out, how | cv2.WARP_INVERSE_MAP, cv2.BORDER_REFLECT_101)
    return warped


def _flood(planes: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> None:
    """Fill blobs of a copy with the pixels of one class, as if there were much more of it."""
    present = np.unique(classes[classes >= 0] % DRAWN)
    if len(present):
        chosen = rng.choice(present)
        own = (classes >= 0) & (classes % DRAWN == chosen)
        coarse = rng.standard_normal(np.array(classes.shape) // rng.integers(6, 40) + 2, np.float32)
        heights = cv2.resize(coarse, classes.shape[::-1], interpolation=cv2.INTER_CUBIC)
        blobs = (heights > rng.uniform(-1.5, 0.5)) & ~own
        planes[:, blobs] = rng.choice(planes[:, own], np.count_nonzero(blobs), axis=1)
        classes[blobs] = chosen


def _relight(planes: np.ndarray, recipe: Recipe, rng: np.random.Generator) -> None:
    """Change standardised planes in place. The first is brightness, and the others are tints."""
    height, width = planes.shape[1:]
    if rng.random() < recipe.blurred_share:
        sigma = rng.uniform(0.5, 1.3)
        for plane in planes:
            cv2.GaussianBlur(plane, (0, 0), sigma, plane)
    bend = float(np.clip(rng.laplace() * 0.14 * recipe.lighting, -0.5, 0.5))
    planes[0] *= 1 + bend * planes[0] / (2 + np.abs(planes[0]))
    if rng.random() < 0.5:
        level, tinted = recipe.noise * min(rng.exponential(), 4), rng.random() < 0.5
        noise = _noise(rng.choice(_GRAINS))
        for plane in planes if tinted else planes[:1]:
            top, left = rng.integers(_SIDE, size=2)
            plane += level * noise[top : top + height, left : left + width]
    gains, offsets = draw_lighting(recipe.lighting, len(planes), 1, rng)
    planes *= gains[..., None]
    planes += offsets[..., None]
    shading = 0.2 * recipe.lighting * min(rng.exponential(), 3) * rng.normal(size=(3, 3))
    planes[0] += cv2.resize(shading.astype(np.float32), (width, height))


def draw_lighting(
    lighting: float, n_planes: int, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `(n_planes, count)` gains and offsets, for brightness and then for each tint."""
    # Most changes are slight, so that classes which differ only slightly stay apart.
    strength = lighting * rng.exponential(size=count).clip(0, 3)
    is_tint = np.arange(n_planes)[:, None] > 0
    gains = 0.25 * rng.normal(size=count) + 0.2 * is_tint * rng.normal(size=count)
    offsets = np.where(is_tint, 0.2, 0.3) * rng.normal(size=(n_planes, count))
    return np.exp(strength * gains).astype(np.float32), (strength * offsets).astype(np.float32)


@cache
def _noise(grain: float) -> np.ndarray:
    noise = blur(np.random.default_rng(0).standard_normal((2 * _SIDE,) * 2, np.float32), grain)
    return noise / noise.std()
