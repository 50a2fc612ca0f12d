"""An image on its way through the stages of a pixel classifier."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from learnseg.features.continuation import Continuation, continuation
from learnseg.features.picture import Picture
from learnseg.features.sites import Sites

# Gives `(H, W)` or halved uint8 planes, and arrays with a value from 0 to 255 for each site.
Evidence = Callable[["Scene", Sites], tuple[list[np.ndarray], list[np.ndarray]]]


@dataclass
class Scene:
    """A picture, and the latest `(H, W)` float32 map of each thing that the stages look for.

    The maps are "marks", which the labels ask for, and "areas", the insides of outlined objects.
    `given` is what the caller knows beyond the picture, such as motion, under the names that the
    stages' `Given` contexts use.
    """

    picture: Picture
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    given: Mapping[str, Evidence] = field(default_factory=dict)
    _continued: tuple[np.ndarray, Continuation] | None = None

    def continuation(self) -> Continuation:
        """Return the good continuation of the latest marks, computed once for each map."""
        marks = self.maps["marks"]
        if self._continued is None or self._continued[0] is not marks:
            self._continued = marks, continuation(marks)
        return self._continued[1]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.picture.luma.shape
