"""An image on its way through the stages of a pixel classifier."""

from dataclasses import dataclass, field

import numpy as np

from learnseg.features.continuation import Continuation, continuation
from learnseg.features.picture import Picture


@dataclass
class Scene:
    """A picture, and the latest `(H, W)` float32 map of each thing that the stages look for.

    The maps are "marks", which the labels ask for, and "areas", the insides of outlined objects.
    """

    picture: Picture
    maps: dict[str, np.ndarray] = field(default_factory=dict)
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
