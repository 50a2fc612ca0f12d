"""The score from which detections are measured."""

import numpy as np

from learnseg._parallel import thread_map
from learnseg.edges import BEL
from learnseg.nicrf import NICRF
from learnseg.objcut.clutter import Clutter
from learnseg.objcut.locating import Locator
from learnseg.objcut.sightings import best_box
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.windows import check_window

_EMPTY_SCENES, _KNOWN_OBJECTS = 40, 12
_REFUSED_SCENES = 0.7
_LEAST_MARGIN = 1.0


def clutter_score(
    objects: list[TrainingObject],
    clutter: Clutter,
    locator: Locator,
    appearance: NICRF | BEL | None,
    seed: int,
    n_jobs: int | None,
) -> float:
    """What busy scenes without the object seldom score, unless that would lose known objects."""

    def score(pixels: np.ndarray) -> float:
        best = best_box(pixels, check_window(None, pixels.shape), locator, appearance)
        return best.score if best else 0.0

    rng = np.random.default_rng([seed, 1])
    scenes = [clutter.scene(rng) for _ in range(_EMPTY_SCENES)]
    known = [objects[index].pixels for index in rng.permutation(len(objects))[:_KNOWN_OBJECTS]]
    absent, present = (list(thread_map(score, some, n_jobs)) for some in (scenes, known))
    return float(min(np.quantile(absent, _REFUSED_SCENES), np.median(present) - _LEAST_MARGIN))
