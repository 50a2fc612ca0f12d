"""Recognise the images that a model learned from, so that it is not scored on them.

A fingerprint is a few similarity hashes (Charikar, STOC 2002) of an image's local contrast, one an
octave. Two hashes differ in a share of their bits that is the angle between the two patterns, over
π. A copy agrees at every octave, though compression or resizing blurs the finest. A neighbouring
slice or frame differs by more than compression could explain.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from functools import cache, partial
from inspect import ismethod
from typing import Any

import cv2
import numpy as np
import scipy
from sklearn.base import BaseEstimator

from learnseg._checks import require, require_table, without_alpha
from learnseg._parallel import thread_map
from learnseg.io.storage import storable

logger = logging.getLogger("learnseg")

# Each octave is a square thumbnail. An image has the first, and those up to a share of its side.
_SIDES, _FINEST = np.array([32, 64, 128, 256, 512]), 0.6
_BITS, _FOLDED = 256, 1024
# Programs make grey from luma or from the plain mean, and either may be the copy.
_GREYS = np.array([[0.299, 0.587, 0.114], [1 / 3] * 3], np.float32)
# Contrast saturates at this share of the range, so that texture counts as much as a strong edge.
_SATURATION = 0.02
# The least correlations in the first octave: of a copy, and of a resized copy or a neighbour.
_COPY, _ALIKE = 0.87, 0.6
# A trial copy, in another grey and roughly compressed, shows how much an image's copies differ.
_TRIAL_GREY, _TRIAL_QUALITY, _LARGEST_JPEG = (0.2125, 0.7154, 0.0721), 50, 65_500
_PART_OF_A_SERIES = re.compile(r"((^|[-_. ])((page|frame|slice)[-_ ]?|[tz])\d+)+$", re.IGNORECASE)


@storable(name="Fingerprints")
@dataclass(frozen=True, eq=False)
class Fingerprints:
    """What a fitted estimator keeps of its training images, as `seen_`.

    They match after compression, conversion to grey, resizing and a change of brightness, but not
    after cropping or turning. They hold no pixel or name, and a blank image matches nothing.

    Attributes
    ----------
    hashes : (n, 2, 5, 32) uint8 array
        For each image, way of making grey, and octave, 256 bits.
    losses : (n, 5) uint8 array
        How many of an octave's bits a rough copy is expected to change.
    shapes : (n, 2) int array
        Each image's height and width; zeros for a blank one.
    deep : (n,) bool array
        Whether its values pass 255, so that it has not been through JPEG.
    shipped_as : str
        The model's name, if it comes with learnseg.

    Examples
    --------
    >>> from skimage import data
    >>> seen = Fingerprints.of([data.coffee()])
    >>> seen.contain(Fingerprints.of([data.coffee()[::2, ::2], data.chelsea()])).tolist()
    [True, False]
    """

    hashes: np.ndarray
    losses: np.ndarray
    shapes: np.ndarray
    deep: np.ndarray
    shipped_as: str = ""

    def __post_init__(self) -> None:
        require_table("losses", self.losses, (len(self), len(_SIDES)), int, 0, _BITS)
        require_table("shapes", self.shapes, (len(self), 2), int, 0)
        require(self.deep.shape == (len(self),) and self.deep.dtype == bool, "bad fingerprints")
        shape = len(self), len(_GREYS), len(_SIDES), _BITS // 8
        require(self.hashes.shape == shape and self.hashes.dtype == np.uint8, "bad fingerprints")

    def __len__(self) -> int:
        return len(self.hashes)

    @classmethod
    def of(cls, images: Sequence[Any], n_jobs: int | None = 1) -> "Fingerprints":
        """Take the fingerprint of each image. The sequence may load lazily."""
        found = thread_map(lambda index: _fingerprint(images[index]), range(len(images)), n_jobs)
        hashes, losses, shapes, deep = map(np.array, zip(*found, strict=True))
        return cls(hashes, losses, shapes, deep)

    def contain(self, others: "Fingerprints") -> np.ndarray:
        """Return for each of `others` whether it is a copy of one of these images."""
        return np.array([len(self._copies(*one)) > 0 for one in others._each()], bool)

    def joined(self, others: "Fingerprints") -> "Fingerprints":
        """Return these with those of `others` that they do not contain."""
        new, names = ~self.contain(others), ("hashes", "losses", "shapes", "deep")
        both = {n: np.concatenate([getattr(self, n), getattr(others, n)[new]]) for n in names}
        return Fingerprints(**both, shipped_as=self.shipped_as)

    def series(self) -> list[int]:
        """Number the images so that copies, and neighbouring frames or slices, share a number."""
        joined = scipy.cluster.hierarchy.DisjointSet(range(len(self)))
        for index, (hashes, losses, shape, deep) in enumerate(self._each()):
            alike = self._alike(hashes, shape)
            neighbours = alike[(self.shapes[alike] == shape).all(axis=1)]
            for other in {
                *neighbours.tolist(),
                *self._copies(hashes, losses, shape, deep).tolist(),
            }:
                joined.merge(index, other)
        return [joined[index] for index in range(len(self))]

    def _each(self) -> Iterator[tuple[Any, ...]]:
        return zip(self.hashes, self.losses, self.shapes, self.deep, strict=True)

    def _alike(self, hashes: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """The images that resemble one image in the first octave."""
        close = (_correlation(self.hashes[:, :, 0], hashes[:, 0]) >= _ALIKE).any(axis=1)
        return np.flatnonzero(close & self.shapes.all(axis=1) & shape.all())

    def _copies(
        self, hashes: np.ndarray, losses: np.ndarray, shape: np.ndarray, deep: bool
    ) -> np.ndarray:
        """The images that agree with one image in every octave that both hold."""
        alike = self._alike(hashes, shape)
        shapes = self.shapes[alike]
        resized = (shapes != shape).any(axis=1)[:, None]
        fineness = _SIDES / np.minimum(shapes.min(axis=1), shape.min())[:, None]
        # The nearer an octave is to single pixels, the more a copy loses of it.
        needed = np.where(resized, 0.9 - 0.8 * fineness, np.minimum(0.97 - 0.6 * fineness, 0.9))
        needed[:, :1] = np.maximum(needed[:, :1], np.where(resized, _ALIKE, _COPY))
        # Neighbours have one size, so there the bar is as high as the image's own copies allow.
        lost = np.hypot(np.maximum(self.losses[alike], losses, dtype=float), 6 + 120 * fineness**2)
        lost[self.deep[alike] & deep] = 4
        explained = np.cos(np.pi * np.minimum((lost + 3 * np.sqrt(lost)) / _BITS, 1))
        needed = np.where(resized, needed, np.maximum(needed, explained))
        needed[:, 1:][fineness[:, 1:] > np.where(resized, 0.4, _FINEST)] = -1
        agree = _correlation(self.hashes[alike], hashes) >= needed[:, None]
        return alike[agree.all(axis=2).any(axis=1)]


def seen_by(model: Any, images: Sequence[Any] | Fingerprints) -> np.ndarray:
    """Tell which images a model learned from, itself or through a model that it embeds.

    Parameters
    ----------
    model : estimator
        Or one of its methods, or a scikit-learn estimator that holds it.
    images : sequence of arrays, or Fingerprints

    Returns
    -------
    (n,) bool array

    Examples
    --------
    >>> import learnseg
    >>> image = np.tri(40, dtype=bool)
    >>> seen_by(learnseg.MeanMask().fit([image], [image]), [image, image[::-1]]).tolist()
    [True, False]
    """
    return np.any([np.zeros(len(images), bool), *(s for _, s in _matches(model, images))], axis=0)


def check_score(model: Any, images: Sequence[Any], allow_seen: bool) -> None:
    """Refuse to score on what a shipped model learned from, and warn of any other training score.

    Scoring one's own training set is part of scikit-learn's protocol, as in `learning_curve`. What
    a shipped model saw, its user did not choose.
    """
    for kept, seen in () if allow_seen else _matches(model, images):
        if seen.any():
            count = f"{seen.sum()} of these {len(seen)} images"
            require(
                not kept.shipped_as,
                f"the shipped model {kept.shipped_as}, which this is or embeds, was trained on "
                f"{count}; score other images, or pass allow_seen=True",
            )
            logger.warning("This is a training score: the model learned from %s.", count)
            return


def seen_error(subject: str, items: Sequence[str], total: int) -> ValueError:
    """The refusal of a command to score a model on these items, which it learned from.

    `subject` ends in a verb, as in "edges was".
    """
    return ValueError(
        f"{subject} trained on what is scored: {len(items)} of the {total} items, such as "
        f"{items[0]}. Score other data, or pass --allow-seen (allow_seen=True in Python) for a "
        "score that is marked as such"
    )


def series_name(name: str) -> str:
    """A name less any number of a slice or frame at its end, such as ``_page003`` or ``_z12``."""
    return _PART_OF_A_SERIES.sub("/", name)


def merge_groups(*groupings: Sequence[Any]) -> list[int]:
    """Number items from 0, so that two share a number if a chain of shared keys links them."""
    joined = scipy.cluster.hierarchy.DisjointSet(range(len(groupings[0])))
    for keys in groupings:
        first: dict[Any, int] = {}
        for index, key in enumerate(keys):
            joined.merge(first.setdefault(key, index), index)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(joined[index], len(numbers)) for index in range(len(groupings[0]))]


def _matches(model: Any, images: Any) -> Iterator[tuple[Fingerprints, np.ndarray]]:
    """Yield each set of fingerprints in a model, shipped ones first, and the images that it has."""
    kept = sorted(_fingerprints_in(model, set()), key=lambda one: not one.shipped_as)
    if isinstance(images, Fingerprints):
        yield from ((one, one.contain(images)) for one in kept)
        return
    seen = np.zeros((len(kept), len(images)), bool)
    for index, image in enumerate(images if kept else ()):
        # Most images are like none of those seen, which the first octave alone shows quickly.
        hashes, _, shape, _ = _fingerprint(image, first_only=True)
        if any(len(one._alike(hashes, shape)) for one in kept):
            whole = Fingerprints.of([image])
            seen[:, index] = [one.contain(whole)[0] for one in kept]
    yield from zip(kept, seen, strict=True)


def _fingerprints_in(value: Any, visited: set[int]) -> Iterator[Fingerprints]:
    if id(value) in visited:
        return
    visited.add(id(value))
    members: Any = ()
    if isinstance(value, Fingerprints):
        yield value
    elif isinstance(value, dict | tuple | list):
        members = value.values() if isinstance(value, dict) else value
    elif isinstance(value, partial):
        members = [value.func, *value.args, *value.keywords.values()]
    elif ismethod(value):
        members = [value.__self__]
    elif isinstance(value, BaseEstimator) or is_dataclass(value) or hasattr(value, "predict"):
        members = getattr(value, "__dict__", {}).values()
    for member in list(members):
        yield from _fingerprints_in(member, visited)


def _fingerprint(image: Any, first_only: bool = False) -> tuple[Any, ...]:
    """One row of each array of `Fingerprints`."""
    if isinstance(image, np.ndarray) and image.dtype.kind == "f" and not np.isfinite(image).all():
        image = np.ma.masked_invalid(image)
    pixels = without_alpha(image)
    held = np.count_nonzero(_FINEST * min(pixels.shape[:2]) >= _SIDES)
    sides = _SIDES[: 1 if first_only else max(held, 1)]
    # For a first look, a few hundred pixels of each cell will do.
    down, across = np.maximum(np.array(pixels.shape[:2]) // _SIDES[-1] * first_only, 1)
    planes = [_thumbnail(one, sides[-1]) for one in np.moveaxis(pixels[::down, ::across], 2, 0)]
    greys = np.tensordot(_GREYS, planes, 1) if len(planes) == 3 else [np.mean(planes, axis=0)]
    hashes = np.zeros((len(_GREYS), len(_SIDES), _BITS // 8), np.uint8)
    losses = np.zeros(len(_SIDES), np.uint8)
    if max(np.ptp(grey) for grey in greys) <= 2e-6 * np.abs(greys).max():  # Rounding alone.
        return hashes, losses, np.zeros(2, np.int32), False
    patterns = [_patterns(grey, sides) for grey in greys]
    hashes[:, : len(sides)] = [[*map(_hash, octaves)] for octaves in patterns]
    if not first_only:
        copied = _patterns(_thumbnail(_trial_copy(pixels), sides[-1]), sides)
        for octave, (one, other) in enumerate(zip(patterns[0], copied, strict=True)):
            cosine = one @ other / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-9)
            losses[octave] = np.arccos(np.clip(cosine, 0, 1)) / np.pi * _BITS
    return hashes, losses, np.array(pixels.shape[:2], np.int32), np.max(planes) > 256


def _patterns(grey: np.ndarray, sides: np.ndarray) -> list[np.ndarray]:
    """Each octave's local contrast, flattened."""
    octaves = [_thumbnail(grey, side) for side in sides]
    spread = np.ptp(np.quantile(octaves[0], [0.002, 0.998])) or np.ptp(grey) or 1
    contrasts = (octave - cv2.GaussianBlur(octave, (7, 7), 1) for octave in octaves)
    return [np.tanh(one / np.float32(_SATURATION * spread)).ravel() for one in contrasts]


def _hash(pattern: np.ndarray) -> np.ndarray:
    """The signs of random projections."""
    signs, directions = _projection()
    folded = (pattern * signs[: pattern.size]).reshape(-1, _FOLDED).sum(axis=0)
    return np.packbits(directions @ folded > 0)


def _trial_copy(pixels: np.ndarray) -> np.ndarray:
    count = pixels.shape[2]
    weights = np.array(_TRIAL_GREY if count == 3 else [1 / count] * count, np.float32)
    grey = np.einsum("yxc,c->yx", pixels, weights, dtype=np.float32, casting="unsafe")
    if max(grey.shape) > _LARGEST_JPEG:
        return grey
    if pixels.dtype != np.uint8:
        grey = (grey - grey.min()) * (255 / (np.ptp(grey) or 1))
    quality = cv2.IMWRITE_JPEG_QUALITY, _TRIAL_QUALITY
    encoded = cv2.imencode(".jpg", cv2.convertScaleAbs(grey), quality)[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))


def _thumbnail(plane: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(plane.astype(np.float32), (int(side),) * 2, interpolation=cv2.INTER_AREA)


@cache
def _projection() -> tuple[np.ndarray, np.ndarray]:
    # Files depend on these. Unlike a Generator's, this stream is the same in every NumPy.
    rng = np.random.RandomState(0)
    signs, directions = rng.choice([-1, 1], _SIDES[-1] ** 2), rng.normal(size=(_BITS, _FOLDED))
    return signs.astype(np.float32), directions.astype(np.float32)


def _correlation(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    differing = np.bitwise_count((hashes ^ others).view(np.uint64)).sum(axis=-1)
    return np.cos(np.pi * differing / _BITS)
