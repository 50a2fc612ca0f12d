"""Varied training crops: mirrored, bent, blurred, and in windows that err as a detector's do."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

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
    chosen = np.sort(np.random.default_rng(seed).permutation(len(objects))[:count]).tolist()
    n_each = min(count // len(chosen), _MOST_COPIES)

    def copies(index: int) -> list[Copy]:
        one, rng, made = objects[index], np.random.default_rng([seed, index]), []
        for turn in range(index, index + n_each):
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
            made.append(Copy(crop, mask.clip(0, 1).astype(np.float16), one.group))
        return made

    work = track(thread_map(copies, chosen, n_jobs), "Cropping", len(chosen))
    return [copy for some in work for copy in some]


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
