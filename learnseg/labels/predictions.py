"""Predictions of areas, which are probabilities, or else ids or colours as labels are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from skimage.measure import label as number_pieces

from learnseg._lazy import LazySequence
from learnseg.io.legend import legend_of
from learnseg.labels.arrays import label_array
from learnseg.labels.sets import Cleaner
from learnseg.labels.survey import Survey
from learnseg.labels.values import marks, value_kind

# No map of probabilities in 8 or 16 bits stays this low in a whole set.
_FEW_IDS = 8


def area_maps(predictions: Sequence[Any]) -> Sequence[Any]:
    """Return a set of probabilities as it is, and a set of ids or colours as bool masks."""
    numbered = False
    for prediction in predictions:
        verdict = _is_numbered(prediction)
        if verdict is False:
            return predictions
        numbered |= bool(verdict)
    if not numbered:
        return predictions
    survey = Survey(predictions, None, "areas", strict=False)
    return LazySequence(_Marked(Cleaner(survey)), range(len(predictions)))


@dataclass(frozen=True)
class _Marked:
    cleaner: Cleaner

    def __call__(self, item: int) -> np.ndarray:
        (array,), _ = self.cleaner.read(item)
        return marks(array, value_kind(array))


def _is_numbered(prediction: Any) -> bool | None:
    """Whether a map holds ids. None if it is blank or a mask, which could be either."""
    try:
        array = label_array(prediction)
    except (TypeError, ValueError):  # Scoring will say what is wrong with it.
        return False
    legend = legend_of(array)
    if legend.inexact:  # A program writes exact colours, so this is a photograph or a heat map.
        return False
    if legend.painted or legend.palette or legend.objects is not None:
        return True
    values = np.unique(array)
    if array.dtype.kind == "f" or values[0] < 0:
        return False
    white = 255 if array.itemsize == 1 else 65535
    ids = values[(values > 0) & (values != white)]
    if not ids.size or ids[-1] == values[-1] == 1:
        return None
    if ids[-1] <= _FEW_IDS:
        return True
    # Ids fill flat regions that end in a step, whereas a faint probability fades out.
    levels = np.asarray(array, np.int64)
    steps = np.abs(np.diff(levels, append=levels[:, -1:]))
    if 2 * steps.max() < ids[-1]:
        return False
    is_flat = np.mean(steps[levels > 0] == 0) >= 0.5
    # Tiny objects, and those above half the range, are ids if they are counted up one by one.
    counted = 2 * len(ids) > ids[-1] and number_pieces(levels).max() < 2 * len(ids)
    return bool((is_flat and 2 * int(ids[-1]) < white) or counted)
