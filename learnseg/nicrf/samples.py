"""Training crops: each object many times, mirrored and in windows that err as a detector's do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.segmenters.boxes import jittered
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
    order = np.random.default_rng(seed)
    chosen = np.sort(order.permutation(len(objects))[:n_samples]).tolist()
    n_copies = n_samples // len(chosen)

    def copies(index: int) -> list[tuple[np.ndarray, np.ndarray, int]]:
        one, rng, made = objects[index], np.random.default_rng([seed, index]), []
        for copy in range(n_copies):
            window = jittered(one.window, rng, jitter * rng.uniform())
            step = -1 if (copy + index) % 2 else 1
            crop, mask = (frame.crop(part, window)[:, ::step] for part in (one.pixels, one.mask))
            made.append((crop, mask, one.group))
        return made

    work = track(thread_map(copies, chosen, n_jobs), "Cropping", len(chosen))
    made = [copy for some in work for copy in some]
    shuffled = (made[index] for index in order.permutation(len(made)))
    return Samples(*map(np.stack, zip(*shuffled, strict=True)))
