"""Haar features steered to each site: box means placed along its normal, then combined.

This is our extension of BEL's upright features. `steered_pool` lists the candidates as a
`SteeredPool`, which `steered_source` evaluates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from itertools import product

import numpy as np

from learnseg._checks import require, require_table
from learnseg.features.pyramid import N_LEVELS
from learnseg.io.storage import storable

# What every site knows of itself: two distances to the border, and two measures of its direction.
N_FACTS = 4
_MAX_OFFSET = 256

# How far from the site the boxes of each level of the pyramid lie.
_SPACING = (2, 2, 4, 7, 12, 24, 48)

# A fact, a box, or an operation on two values, as nested tuples.
_Value = tuple


def steered_pool(
    groups: Sequence["Group"], n_cues: int = 0, upright: bool = False, light: bool = False
) -> "SteeredPool":
    """Return features of a 3×3 grid of boxes, for each plane of each group at each of its levels.

    `upright` adds unsteered boxes. `light` leaves out the grid's corners, and so half the reads.
    """
    facts: list[_Value] = [("fact", fact) for fact in range(N_FACTS + n_cues)]
    features = facts.copy()
    for group in groups:
        mount = Mount.TURNING if group.oriented else Mount.STEERED
        for level in group.levels:
            contrasts = []
            for plane in group.planes:
                shapes, contrast = _steered_shapes(level, mount, plane, light)
                contrasts.append(contrast)
                if not (group.oriented and plane % 2):
                    features += shapes
                if upright and level >= 3 and len(group.planes) <= 3:
                    grid = product((-1, 0, 1), repeat=2)
                    features += [_box(level, x, y, Mount.UPRIGHT, plane) for x, y in grid]
            # Summed over a histogram's bins, contrasts are a distance between histograms.
            features += [_total(kind) for kind in zip(*contrasts, strict=True)]
    return _compile(facts, list(dict.fromkeys(features)))


@dataclass(frozen=True)
class Group:
    """Planes that measure one thing, and the levels at which to read them."""

    planes: Sequence[int]
    levels: Sequence[int]
    oriented: bool = False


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


@storable(name="SteeredPool")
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
        require_table("boxes", self.boxes, (n_boxes, 5), int, -_MAX_OFFSET)
        require_table("levels", self.boxes[:, 0], (n_boxes,), int, 0, N_LEVELS - 1)
        require_table("offsets", self.boxes[:, 1:3], (n_boxes, 2), int, -_MAX_OFFSET, _MAX_OFFSET)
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

    @property
    def planes_read(self) -> np.ndarray:
        """The `(n_boxes, 4)` planes that each box reads at each turn."""
        _, _, _, mount, plane = self.boxes.T[..., None]
        # A turning box names a plane of a group of four, which starts at a multiple of four.
        return np.where(mount == Mount.TURNING, plane & ~3 | (plane + np.arange(4)) & 3, plane)


def _steered_shapes(
    level: int, mount: Mount, plane: int, light: bool
) -> tuple[list[_Value], list[_Value]]:
    """Return one plane's features, and the contrasts among them."""
    ahead, middle, behind = (
        [_box(level, across, along, mount, plane) for along in (-1, 0, 1)] for across in (1, 0, -1)
    )
    one_side, line, other_side = (
        (Op.MEAN, (Op.MEAN, row[0], row[2]), row[1]) for row in (ahead, middle, behind)
    )
    if light:
        one_side, other_side = ahead[1], behind[1]
    contrasts: list[_Value] = [
        (Op.DISTANCE, one_side, other_side),
        (Op.DISTANCE, ahead[1], behind[1]),
    ]
    if not light:
        along_sides = ((Op.DISTANCE, row[0], row[2]) for row in (ahead, behind))
        contrasts.append((Op.MIN, *along_sides))
    shapes = [
        contrasts[0],
        (Op.MIN, one_side, other_side),
        (Op.MAX, one_side, other_side),
        (Op.EXCESS, one_side, other_side),
        (Op.EXCESS, line, (Op.MEAN, one_side, other_side)),
        middle[1],
        (Op.MIN, middle[0], middle[2]),
    ]
    return shapes, contrasts


def _box(level: int, across: int, along: int, mount: Mount, plane: int) -> _Value:
    if not (across or along or mount == Mount.TURNING):
        mount = Mount.UPRIGHT
    return "box", level, across * _SPACING[level], along * _SPACING[level], mount, plane


def _total(values: Sequence[_Value]) -> _Value:
    sums = [
        reduce(lambda a, b: (Op.SUM, a, b), values[i : i + 3]) for i in range(0, len(values), 3)
    ]
    while len(sums) > 1:  # Means from here on, so that the total fits a byte.
        sums = [*sums[2:], (Op.MEAN, *sums[:2])]
    return sums[0]


def _compile(facts: list[_Value], features: list[_Value]) -> SteeredPool:
    boxes: dict[_Value, None] = {}
    steps: dict[_Value, None] = {}

    def visit(value: _Value) -> None:
        if value[0] == "box":
            boxes[value] = None
        elif value[0] != "fact" and value not in steps:
            visit(value[1])
            visit(value[2])
            steps[value] = None

    for feature in features:
        visit(feature)
    numbers = {value: number for number, value in enumerate([*facts, *boxes, *steps])}
    pool = SteeredPool(
        np.array([box[1:] for box in boxes], np.int64).reshape(-1, 5),
        np.array([(op, numbers[a], numbers[b]) for op, a, b in steps], np.int64).reshape(-1, 3),
        np.array([numbers[feature] for feature in features]),
        len(facts) - N_FACTS,
    )
    return pool[np.arange(len(pool))]
