"""Varied training crops: mirrored, bent, blurred, and in windows that err as a detector's do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import cv2
import numpy as np

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.edges import BEL
from learnseg.edges.shipped import edge_plane
from learnseg.features.resampling import in_fours, resized
from learnseg.segmenters.boxes import jittered
from learnseg.segmenters.crops import Crop
from learnseg.segmenters.frames import Frame
from learnseg.segmenters.objects import TrainingObject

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


def draw_copies(
    objects: Sequence[TrainingObject],
    frame: Frame,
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


def _bent(frame: Frame, rng: np.random.Generator, mirrored: bool) -> list[np.ndarray]:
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
