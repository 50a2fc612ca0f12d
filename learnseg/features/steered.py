"""Haar features steered to each site: box means placed along its normal, then combined."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from learnseg._consistency import require, require_table
from learnseg.features.pyramid import N_LEVELS

N_FACTS = 4
MAX_OFFSET = 256


class Mount(IntEnum):
    """How a box follows its site's normal."""

    UPRIGHT = 0  # Not at all.
    STEERED = 1  # Its place turns.
    TURNING = 2  # So does the direction that it reads, among four oriented planes.


class Op(IntEnum):
    """Ways to combine two bytes into one."""

    MEAN = 0
    DISTANCE = 1
    MIN = 2
    MAX = 3
    EXCESS = 4  # The first less the second, about 128.
    SUM = 5


@dataclass(frozen=True)
class SteeredPool:
    """Features as a small program on bytes, so that shared parts are computed once.

    The program's values are numbered: the `N_FACTS` facts about a site's place and direction, its
    cues, the boxes, and the steps.

    Attributes
    ----------
    boxes : (n, 5) int array
        Level, offset along the normal, offset along the tangent, `Mount` and plane.
    steps : (n, 3) int array
        An `Op` and two earlier values.
    outputs : (n_features,) int array
        The values that are the features.
    n_cues : int
        How many values a site comes with.
    """

    boxes: np.ndarray
    steps: np.ndarray
    outputs: np.ndarray
    n_cues: int

    def __post_init__(self) -> None:
        n_boxes, n_steps = len(self.boxes), len(self.steps)
        require(self.n_cues in range(1000), "bad number of cues")
        first_step = N_FACTS + self.n_cues + n_boxes
        require_table("boxes", self.boxes, (n_boxes, 5), int, -MAX_OFFSET)
        require_table("levels", self.boxes[:, 0], (n_boxes,), int, 0, N_LEVELS - 1)
        require_table("offsets", self.boxes[:, 1:3], (n_boxes, 2), int, -MAX_OFFSET, MAX_OFFSET)
        require_table("mounts", self.boxes[:, 3], (n_boxes,), int, 0, max(Mount))
        require_table("planes", self.boxes[:, 4], (n_boxes,), int, 0)
        require_table("steps", self.steps, (n_steps, 3), int, 0)
        require_table("operations", self.steps[:, 0], (n_steps,), int, 0, max(Op))
        own_number = first_step + np.arange(n_steps)[:, None]
        require((self.steps[:, 1:] < own_number).all(), "a step reads a later value")
        require_table("outputs", self.outputs, (len(self),), int, 0, first_step + n_steps - 1)

    def __len__(self) -> int:
        return len(self.outputs)

    def __getitem__(self, features: np.ndarray) -> "SteeredPool":
        """Return these features alone, without the boxes and steps that they do not need."""
        first_box = N_FACTS + self.n_cues
        first_step = first_box + len(self.boxes)
        needed = np.zeros(first_step + len(self.steps), bool)
        needed[:first_box] = needed[self.outputs[features]] = True
        for step in reversed(range(len(self.steps))):
            needed[self.steps[step, 1:]] |= needed[first_step + step]
        # Boxes in one place are kept together, so that the place is worked out once.
        kept_boxes = np.flatnonzero(needed[first_box:first_step])
        kept_boxes = kept_boxes[np.lexsort(self.boxes[kept_boxes].T[::-1])]
        renumbered = np.cumsum(needed) - 1
        renumbered[first_box + kept_boxes] = first_box + np.arange(len(kept_boxes))
        steps = self.steps[needed[first_step:]]
        steps[:, 1:] = renumbered[steps[:, 1:]]
        outputs = renumbered[self.outputs[features]]
        return SteeredPool(self.boxes[kept_boxes], steps, outputs, self.n_cues)

    @cached_property
    def maps_read(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (plane, level) pairs that are read, and which a box reads at each turn."""
        level, _, _, mount, plane = self.boxes.T[..., None]
        # A turning box names a plane of a group of four, which starts at a multiple of four.
        turned = np.where(mount == Mount.TURNING, plane & ~3 | (plane + np.arange(4)) & 3, plane)
        keys, which = np.unique(turned * N_LEVELS + level, return_inverse=True)
        return np.column_stack(np.divmod(keys, N_LEVELS)), which.reshape(-1, 4)
