"""A window at one resolution, and what the pixel classifier is told about it beyond its pixels.

Varied training crops: mirrored, bent, blurred, and in windows that err as a detector's do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import cv2
import numpy as np

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.backbones.view import Tokens
from learnseg.edges import BEL
from learnseg.edges.shipped import edge_plane
from learnseg.features.filters import domain_transform_filter
from learnseg.features.geometry import in_fours, resized
from learnseg.features.sites import Sites
from learnseg.features.views import ChannelCache
from learnseg.pixels.contexts import ContextFunction, ExternalFeatures, StageInputs
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.shape_prior import describe
from learnseg.segmenters.windows import Box, CanonicalWindow, jittered

WINDOW = ExternalFeatures("window", 4, 16)

# How far the map spreads over open ground, in cells, and how much a boundary holds it back.
_SPREADS = ((6, 15), (25, 35))


@dataclass(frozen=True)
class Crop:
    """Arrays on a `CanonicalWindow`, or on one that has been halved.

    Attributes
    ----------
    image : (H, W, C) uint8 array
    edges : (H, W) uint8 array
        A boundary detector's soft map.
    inside : (H, W) bool array
        The cells that lie in the photograph.
    prior : (H, W) uint8 array
        The likely shape.
    view : (x0, y0, x1, y1)
        What part of the given window's frame this is, in shares of that frame.
    tokens : Tokens, optional
        What a backbone made of it.
    """

    image: np.ndarray
    edges: np.ndarray
    inside: np.ndarray
    prior: np.ndarray
    view: Box = (0, 0, 1, 1)
    tokens: Tokens | None = None

    def halved(self) -> "Crop":
        size = self.edges.shape[1] // 2, self.edges.shape[0] // 2
        image, edges, prior = (resized(a, size) for a in (self.image, self.edges, self.prior))
        return Crop(image, edges, self.inside[::2, ::2].copy(), prior, self.view, self.tokens)

    def moved(self, view: Box) -> "Crop":
        """Return another view of this crop. Cells that it did not cover count as outside."""
        image, edges = seen_in(view, self.image), seen_in(view, self.edges)
        tokens = self.tokens and self.tokens.resampled(partial(seen_in, view))
        return Crop(image, edges, seen_in(view, self.inside) > 0.5, edges, view, tokens)

    def describe(self, rough: np.ndarray | None = None) -> np.ndarray:
        """What a shape prior reads. Without a `rough` map, a backbone's guess stands in."""
        if rough is None and self.tokens:
            rough = self.tokens.guesses[0] / np.float32(200)
        return describe(ChannelCache(self.image), rough)

    def with_prior(self, prior: np.ndarray) -> "Crop":
        as_bytes = cv2.convertScaleAbs(prior, alpha=255)
        return replace(self, prior=resized(as_bytes, self.edges.shape[::-1]))

    @property
    def given(self) -> dict[str, ContextFunction]:
        return {WINDOW.name: self._evidence, **(self.tokens.given if self.tokens else {})}

    def _evidence(
        self, scene: StageInputs, sites: Sites
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        areas = scene.maps["areas"] * self.inside
        levels = np.arange(256, dtype=np.float32) / 255
        passages = (np.exp(-1 / reach - hold * levels**2) for reach, hold in _SPREADS)
        spreads = (
            domain_transform_filter(areas, cv2.LUT(self.edges, passage)) for passage in passages
        )
        planes = [self.edges, self.prior, *(cv2.convertScaleAbs(s, alpha=255) for s in spreads)]
        return planes, [sites.read(self.inside), *_layout(areas, sites, self.view)]


def seen_in(view: Box, array: np.ndarray) -> np.ndarray:
    """Enlarge the part of an array under `view` to the array's size."""
    height, width = array.shape[:2]
    x0, y0, x1, y1 = view
    return CanonicalWindow(height, width, 0, 0).crop(
        array, (x0 * width, y0 * height, x1 * width, y1 * height)
    )


def occupied_box(areas: np.ndarray) -> np.ndarray:
    """The (x0, y0, x1, y1) of a map's object, as shares of the frame. Specks hardly move it."""
    sure, ends = np.maximum(areas - np.float32(0.3), np.float32(1e-6)), []
    for axis in 0, 1:
        mass = np.append(0, np.cumsum(sure.sum(axis=axis), dtype=float))
        ends.append(np.interp([0.01, 0.99], mass / mass[-1], np.linspace(0, 1, len(mass))))
    return np.transpose(ends).ravel()


def _layout(areas: np.ndarray, sites: Sites, view: Box) -> list[np.ndarray]:
    """Where each site is in the window and in the object found so far, and how those two agree."""
    (height, width), (x0, y0, x1, y1) = areas.shape, occupied_box(areas)
    x, y = (np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height
    own_x, own_y = (x - (x0 + x1) / 2) / (x1 - x0), (y - (y0 + y1) / 2) / (y1 - y0)
    left, top, right, bottom = view
    given_x, given_y = left + x * (right - left), top + y * (bottom - top)
    size = (x1 - x0) * (right - left), (y1 - y0) * (bottom - top)
    misfit = (
        abs(left + right - 1) + abs(x0 + x1 - 1),
        abs(top + bottom - 1) + abs(y0 + y1 - 1),
        *size,
    )
    by_column = [abs(x - 0.5) * 2, abs(given_x - 0.5) * 2, abs(own_x), 2 * areas.mean(axis=0)]
    by_row = [y, given_y, 0.5 + own_y / 1.5, 2 * areas.mean(axis=1)]
    cues = [(255 * v).astype(np.float32).take(sites.columns) for v in by_column]
    cues += [(255 * v).astype(np.float32).take(sites.rows) for v in by_row]
    # What lies above and below in the column, and the lesser of the row's two sides.
    above, before = areas.cumsum(axis=0), areas.cumsum(axis=1)
    cues += [sites.read(one) * (400 / height) for one in (above, above[-1] - above)]
    cues.append(sites.read(np.minimum(before, before[:, -1:] - before)) * (1000 / width))
    gains = 800, 1200, 255, 255
    return cues + [
        np.full(len(sites), g * v, np.float32) for g, v in zip(gains, misfit, strict=True)
    ]


Made = TypeVar("Made")

# How much each copy's window errs, in turn.
_ERRORS = (0, 1, 0, 0.5, 1)
_MOST_COPIES = 30
_REMAP = partial(cv2.remap, interpolation=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
_BEND = 0.035
_SHARE_BLURRED = 0.12


@dataclass(frozen=True, eq=False)
class Copy:
    """A crop, the object's float16 share of each cell, and the number of its photograph."""

    crop: Crop
    mask: np.ndarray
    group: int


def augment_crops(
    objects: Sequence[TrainingObject],
    frame: CanonicalWindow,
    detector: BEL,
    count: int,
    jitter: float,
    seed: int,
    n_jobs: int | None,
) -> list[Copy]:
    """Return about `count` copies, of a random choice of the objects if there are more."""

    def copy(one: TrainingObject, turn: int, rng: np.random.Generator) -> Copy:
        window = jittered(one.window, rng, jitter * _ERRORS[turn % len(_ERRORS)])
        inside = frame.inside(window, one.mask.shape).astype(np.float32)
        columns, rows = _bent(frame, rng, mirrored=turn % 2 == 1)
        bend = partial(_REMAP, map1=columns, map2=rows)
        image, mask, inside = (
            in_fours(bend, part)
            for part in (frame.crop(one.pixels, window), frame.crop(one.mask, window), inside)
        )
        if rng.random() < _SHARE_BLURRED:
            small = np.ceil(np.divide(mask.shape[::-1], rng.uniform(2, 4))).astype(int)
            image = resized(resized(image, tuple(small.tolist())), mask.shape[::-1])
        edges = edge_plane(detector, image)
        crop = Crop(image, edges, inside > 0.5, edges)
        return Copy(crop, mask.clip(0, 1).astype(np.float16), one.group)

    chosen = choose_objects(len(objects), count, np.random.default_rng(seed))
    n_each = min(count // len(chosen), _MOST_COPIES)
    return copy_each(copy, objects, chosen, n_each, seed, n_jobs)


def choose_objects(n_objects: int, count: int, rng: np.random.Generator) -> list[int]:
    """Return the indices of all objects, or of a random `count` of them, in order."""
    return np.sort(rng.permutation(n_objects)[:count]).tolist()


def copy_each(
    copy: Callable[[TrainingObject, int, np.random.Generator], Made],
    objects: Sequence[TrainingObject],
    chosen: list[int],
    n_each: int,
    seed: int,
    n_jobs: int | None,
) -> list[Made]:
    """Call `copy(object, turn, rng)` `n_each` times for each chosen object.

    Turns start at the object's index, so that single copies alternate too. Each object has its own
    generator, so the result does not depend on `n_jobs`.
    """

    def copies(index: int) -> list[Made]:
        one, rng = objects[index], np.random.default_rng([seed, index])
        return [copy(one, turn, rng) for turn in range(index, index + n_each)]

    work = track(thread_map(copies, chosen, n_jobs), "Cropping", len(chosen))
    return [made for some in work for made in some]


def _bent(frame: CanonicalWindow, rng: np.random.Generator, mirrored: bool) -> list[np.ndarray]:
    """Where each cell comes from. The window's own sides stay put, so a tight one stays tight."""
    places = []
    sides = (frame.width, frame.side_margin, (1, -1)), (frame.height, frame.top_margin, (-1, 1))
    for length, margin, axis in sides:
        cells = np.arange(length).reshape(axis)
        in_window = (cells + 0.5) / length * (1 + 2 * margin) - margin
        waves = cv2.resize(
            rng.normal(size=(3, 3)), frame.shape[::-1], interpolation=cv2.INTER_CUBIC
        )
        moved = cells + _BEND * length * np.sin(np.pi * in_window) * waves
        places.append(np.ascontiguousarray(moved[:, :: -1 if mirrored else 1], np.float32))
    return places
