"""Short runs of video frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Clip:
    """Frames in order, and the one that results refer to.

    Attributes
    ----------
    frames : sequence of ndarray
        A data set's frames are read from disk when they are indexed.
    reference : int
        An index into `frames`, from 0.

    Examples
    --------
    >>> clip = Clip(np.zeros((7, 48, 64, 3), np.uint8), reference=3)
    >>> clip.frames[clip.reference].shape
    (48, 64, 3)
    """

    frames: Sequence[np.ndarray] = field(repr=False)
    reference: int

    def __post_init__(self) -> None:
        if not 0 <= self.reference < len(self.frames):
            raise ValueError(
                f"reference {self.reference} is not one of the clip's {len(self.frames)} frames, "
                "which count from 0"
            )
