"""The candidate features of a steered pool."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from learnseg.features.steered import N_FACTS, Mount, Op, SteeredPool

# How far from the site the boxes of each level of the pyramid lie.
_SPACING = (2, 2, 4, 7, 12, 24, 48)

Value = tuple


@dataclass(frozen=True)
class Group:
    """Planes that measure one thing, and the levels at which to read them."""

    planes: Sequence[int]
    levels: Sequence[int]
    oriented: bool = False


def steered_pool(
    groups: Sequence[Group], n_cues: int = 0, upright: bool = False, light: bool = False
) -> SteeredPool:
    """Return features of a 3×3 grid of boxes, for each plane of each group at each of its levels.

    `upright` adds unsteered boxes. `light` leaves out the grid's corners, and so half the reads.
    """
    facts: list[Value] = [("fact", fact) for fact in range(N_FACTS + n_cues)]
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


def _steered_shapes(
    level: int, mount: Mount, plane: int, light: bool
) -> tuple[list[Value], list[Value]]:
    """Return one plane's features, and the contrasts among them."""
    ahead, middle, behind = (
        [_box(level, across, along, mount, plane) for along in (-1, 0, 1)] for across in (1, 0, -1)
    )
    one_side, line, other_side = (
        (Op.MEAN, (Op.MEAN, row[0], row[2]), row[1]) for row in (ahead, middle, behind)
    )
    if light:
        one_side, other_side = ahead[1], behind[1]
    contrasts: list[Value] = [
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


def _box(level: int, across: int, along: int, mount: Mount, plane: int) -> Value:
    if not (across or along or mount == Mount.TURNING):
        mount = Mount.UPRIGHT
    return "box", level, across * _SPACING[level], along * _SPACING[level], mount, plane


def _total(values: Sequence[Value]) -> Value:
    sums = [
        reduce(lambda a, b: (Op.SUM, a, b), values[i : i + 3]) for i in range(0, len(values), 3)
    ]
    while len(sums) > 1:  # Means from here on, so that the total fits a byte.
        sums = [*sums[2:], (Op.MEAN, *sums[:2])]
    return sums[0]


def _compile(facts: list[Value], features: list[Value]) -> SteeredPool:
    boxes: dict[Value, None] = {}
    steps: dict[Value, None] = {}

    def visit(value: Value) -> None:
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
