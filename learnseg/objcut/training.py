"""What `ObjCut` learns from: objects at a bounded size that face one way."""

from collections.abc import Sequence

import numpy as np

from learnseg.features.geometry import resized
from learnseg.features.views import in_three_channels
from learnseg.objcut.dissection import facing_away
from learnseg.objcut.geometry import Excerpt, Placement, reach_of
from learnseg.segmenters.objects import TrainingObject, tight_windows
from learnseg.segmenters.windows import widened

_MOST_OBJECTS = 600
_SIDE = 400
_CONTEXT = 0.6
_LEAST_AREA = 16


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Return a grey or RGB `(H, W, C)` image as RGB."""
    if pixels.shape[2] not in (1, 3):
        raise ValueError(f"ObjCut needs grey or RGB images, not {pixels.shape[2]} channels")
    return in_three_channels(pixels)


def lined_up(objects: Sequence[TrainingObject]) -> list[TrainingObject]:
    """Return excerpts of up to 600 objects, in tight windows and all facing one way."""
    shown = []
    for index in np.linspace(0, len(objects) - 1, min(len(objects), _MOST_OBJECTS)).astype(int):
        one = objects[int(index)]
        box = widened(tight_windows(one.mask)[0], _CONTEXT)
        excerpt = Excerpt.of(as_rgb(one.pixels), box, _SIDE, 1)
        share = resized(one.mask[excerpt.place].astype(np.float32), excerpt.pixels.shape[1::-1])
        if np.count_nonzero(share > 0.5) >= _LEAST_AREA:
            shown.append((excerpt.pixels, share > 0.5, one.group))
    if not shown:
        raise ValueError(f"no mask has the {_LEAST_AREA} pixels that a shape needs")
    reach = reach_of([mask for _, mask, _ in shown])
    away = facing_away(np.array([Placement.of(m).crop_mask(m, reach) for _, m, _ in shown]))
    aligned = []
    for (pixels, mask, group), turned in zip(shown, away, strict=True):
        pixels, mask = (np.array(a[:, :: -1 if turned else 1], order="C") for a in (pixels, mask))
        aligned.append(TrainingObject(pixels, tight_windows(mask)[0], mask, group))
    return aligned
