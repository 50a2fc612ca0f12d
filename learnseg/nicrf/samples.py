"""Training crops: each object many times, mirrored and in windows that err as a detector's do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learnseg.segmenters.boxes import jittered
from learnseg.segmenters.copies import choose_objects, copy_each
from learnseg.segmenters.frames import Frame
from learnseg.segmenters.objects import TrainingObject


@dataclass(frozen=True, eq=False)
class Samples:
    """(N, H, W, C) uint8 crops, the objects' float32 shares of their cells, and their groups."""

    crops: np.ndarray
    masks: np.ndarray
    groups: np.ndarray


def draw_samples(
    objects: Sequence[TrainingObject],
    frame: Frame,
    n_samples: int,
    jitter: float,
    seed: int,
    n_jobs: int | None,
) -> Samples:
    """Return about `n_samples` crops in random order, with errors from none up to `jitter`."""

    def copy(
        one: TrainingObject, turn: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, int]:
        window = jittered(one.window, rng, jitter * rng.uniform())
        step = -1 if turn % 2 else 1
        crop, mask = (frame.crop(part, window)[:, ::step] for part in (one.pixels, one.mask))
        return crop, mask, one.group

    order = np.random.default_rng(seed)
    chosen = choose_objects(len(objects), n_samples, order)
    made = copy_each(copy, objects, chosen, n_samples // len(chosen), seed, n_jobs)
    shuffled = (made[index] for index in order.permutation(len(made)))
    return Samples(*map(np.stack, zip(*shuffled, strict=True)))
