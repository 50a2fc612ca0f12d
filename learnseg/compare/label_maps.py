"""Classes and instances in a comparison: reading their truth, and drawing them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from skimage.segmentation import find_boundaries

from learnseg.datasets import Dataset
from learnseg.labels import VOID, Classes
from learnseg.labels.objects import predicted_objects, read_objects
from learnseg.metrics.classes import predicted_classes, read_true_classes
from learnseg.metrics.detections import sure_ids
from learnseg.metrics.instances import matched_ids

Colour = tuple[int, ...]

_VOID, _OTHER = (225, 225, 225), (255, 0, 255)
# Okabe and Ito's, which colour-blind readers tell apart.
_CLASS_COLOURS = (
    *((60, 60, 60), (230, 159, 0), (86, 180, 233), (0, 158, 115)),
    *((240, 228, 66), (0, 114, 178), (213, 94, 0), (204, 121, 167)),
)
_OBJECT_KEY = {"matched": (150, 150, 150), "missed": (86, 180, 233), "false": (213, 94, 0)}


class LabelTruth(NamedTuple):
    """Each item's indices of `classes`, or else its ids. Both are `VOID` where nothing counts."""

    maps: Sequence[NDArray]
    target: str
    classes: Classes | None = None

    @classmethod
    def of(cls, data: Dataset, task: str, target: str) -> "LabelTruth":
        """Read the labels of a data set."""
        if task != "classes":
            target = "objects" if task == "detections" else target
            return cls(*read_objects(data.labels, data.ignore, target, data.ids))
        classes, indices = read_true_classes(data.labels, data.ignore, None, data.ids)
        return cls(indices, task, classes)

    def key(self) -> dict[str, Colour]:
        """What each colour of `pictures` means."""
        if self.classes is None:
            return _OBJECT_KEY | {"ignored": _VOID}
        named = dict(
            zip(self.classes.names, map(tuple, _palette(self.classes).tolist()), strict=False)
        )
        return {"ignored": _VOID, "any other value": _OTHER} | named

    def pictures(self, index: int, prediction: Any) -> list[NDArray[np.uint8]]:
        """One item's truth and prediction in colour."""
        truth = self.maps[index]
        if self.classes is not None:
            found = np.where(truth == VOID, VOID, predicted_classes(prediction, self.classes))
            return [_palette(self.classes)[one] for one in (truth, found)]
        is_scored = isinstance(prediction, list)
        found = sure_ids(prediction, truth.shape) if is_scored else predicted_objects(prediction)
        hit, right = matched_ids(found, truth, self.target)
        return [
            _objects(ids, matched, _OBJECT_KEY[wrong], truth == VOID)
            for ids, matched, wrong in ((truth, hit, "missed"), (found, right, "false"))
        ]


def _palette(classes: Classes) -> NDArray[np.uint8]:
    """The labels' own colours if they have any, then those of other values and of void."""
    own: Any = classes.colours
    if own is None:
        further = np.random.default_rng(0).integers(40, 220, (len(classes), 3))
        own = np.r_[_CLASS_COLOURS, further][: len(classes)]
    return np.r_[own, [_OTHER, _VOID]].astype(np.uint8)


def _objects(ids: NDArray, matched: NDArray, wrong: Colour, void: NDArray) -> NDArray[np.uint8]:
    picture = np.full((*ids.shape, 3), 255, np.uint8)
    picture[ids > 0] = wrong
    picture[np.isin(ids, matched)] = _OBJECT_KEY["matched"]
    picture[find_boundaries(ids, mode="inner") & (ids > 0)] = 30
    picture[void] = _VOID
    return picture
