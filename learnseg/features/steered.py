"""Haar features steered to each site: box means placed along its normal, then combined.

This is our extension of BEL's upright features. `steered_pool` lists the candidates as a
`SteeredPool`, and `SteeredSource` evaluates them: it gathers the means at each site from a
pyramid, then combines them in vectors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import thread_each
from learnseg.features.pyramid import HALVINGS, N_LEVELS, level_sizes, write_levels
from learnseg.features.sites import Sites
from learnseg.io.storage import storable

# What every site knows of itself: two distances to the border, and two measures of its direction.
N_FACTS = 4
_MAX_OFFSET = 256

# How far from the site the boxes of each level of the pyramid lie.
_SPACING = (2, 2, 4, 7, 12, 24, 48)

# A fact, a box, or an operation on two values, as nested tuples.
_Value = tuple

_SITES_TOGETHER = 512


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

    @cached_property
    def maps_read(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (plane, level) pairs that are read, and which a box reads at each turn."""
        level, _, _, mount, plane = self.boxes.T[..., None]
        # A turning box names a plane of a group of four, which starts at a multiple of four.
        turned = np.where(mount == Mount.TURNING, plane & ~3 | (plane + np.arange(4)) & 3, plane)
        keys, which = np.unique(turned * N_LEVELS + level, return_inverse=True)
        return np.column_stack(np.divmod(keys, N_LEVELS)), which.reshape(-1, 4)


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


class SteeredSource:
    """The features of a pool at the sites of one image, as a `boosting.FeatureSource`.

    Parameters
    ----------
    pool : SteeredPool
    plane : callable
        Returns the uint8 plane of a given number, of `shape` or halved.
    shape : tuple
    sites : Sites
    cues : (pool.n_cues, n_sites) uint8 array
    """

    def __init__(
        self,
        pool: SteeredPool,
        plane: Callable[[int], np.ndarray],
        shape: tuple[int, ...],
        sites: Sites,
        cues: np.ndarray,
        n_jobs: int | None = 1,
    ) -> None:
        self.n_samples, self.n_features = len(sites), len(pool)
        self._pool, self._sites, self._cues, self._shape = pool, sites, cues, shape
        self._boxes = np.column_stack([HALVINGS[pool.boxes[:, 0]], pool.boxes[:, 1:]])
        maps, which = pool.maps_read
        planes, levels = maps.T.copy()
        starts = np.append(0, np.cumsum(level_sizes(shape)[levels]))
        self._cells, self._starts = np.empty(starts[-1], np.uint8), starts.astype(np.uint32)[which]

        def write(run: tuple[int, int, int]) -> None:
            number, first, count = run
            cells = self._cells[starts[first] :]
            write_levels(plane(number), shape, levels[first : first + count], cells)

        runs = np.unique(planes, return_index=True, return_counts=True)
        thread_each(write, zip(*runs, strict=True), n_jobs)

    def responses(self, features: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return the uint8 responses, with a row for each feature and a column for each sample."""
        sites, pool = self._sites[samples], self._pool
        responses = np.empty((len(features), len(samples)), np.uint8)
        _respond(
            self._cells,
            self._starts,
            self._shape[0],
            self._shape[1],
            sites.rows,
            sites.columns,
            sites.cosine,
            sites.sine,
            self._cues.take(samples, axis=1),
            self._boxes,
            pool.steps,
            pool.outputs[features],
            responses,
        )
        return responses


@kernel
def _respond(
    cells: np.ndarray,
    starts: np.ndarray,
    height: int,
    width: int,
    rows: np.ndarray,
    columns: np.ndarray,
    cosine: np.ndarray,
    sine: np.ndarray,
    cues: np.ndarray,
    boxes: np.ndarray,
    steps: np.ndarray,
    outputs: np.ndarray,
    responses: np.ndarray,
) -> None:
    first_box = N_FACTS + len(cues)
    first_step = first_box + len(boxes)
    values = np.empty((first_step + len(steps), _SITES_TOGETHER), np.uint8)
    words = values.view(np.uint32)
    scratch = np.zeros((3, _SITES_TOGETHER), np.uint32)
    places, turns, turned = scratch[0], scratch[1], scratch[2]
    for start in range(0, len(rows), _SITES_TOGETHER):
        block = slice(start, start + _SITES_TOGETHER)
        sites = rows[block], columns[block], cosine[block], sine[block]
        count = len(sites[0])
        places[count:] = 0  # Gathering runs on to the end of a word.
        _describe_sites(*sites, height, width, values, turns)
        for cue in range(len(cues)):
            for i in range(count):
                values[N_FACTS + cue, i] = cues[cue, np.uint64(start + i)]
        for box in range(len(boxes)):
            moved = box == 0
            for part in range(4):
                moved |= boxes[box, part] != boxes[box - 1, part]
            if moved:
                _place_box(*sites, height, width, boxes[box], places)
            if boxes[box, 3] == Mount.TURNING:
                _turn(places, turns, starts[box], turned)
                _gather(cells, np.uint32(0), turned, count, words, first_box + box)
            else:
                _gather(cells, starts[box, 0], places, count, words, first_box + box)
        _take_steps(steps, first_step, count, values)
        for row, value in enumerate(outputs):
            for i in range(count):
                responses[row, np.uint64(start + i)] = values[value, i]


@kernel
def _turn(places: np.ndarray, turns: np.ndarray, starts: np.ndarray, turned: np.ndarray) -> None:
    first, second, third, fourth = starts[0], starts[1], starts[2], starts[3]
    for i in range(len(places)):
        odd = (turns[i] & 1) != 0
        low, high = second if odd else first, fourth if odd else third
        turned[i] = places[i] + (high if turns[i] > 1 else low)


@kernel
def _gather(
    cells: np.ndarray, start: Any, places: np.ndarray, count: int, words: np.ndarray, value: int
) -> None:
    """Storing four bytes as one little-endian word is twice as fast as one by one."""
    plane = cells[start:]
    for word in range((count + 3) // 4):
        a, b = np.uint32(plane[places[4 * word]]), np.uint32(plane[places[4 * word + 1]])
        c, d = np.uint32(plane[places[4 * word + 2]]), np.uint32(plane[places[4 * word + 3]])
        words[value, word] = a | b << np.uint32(8) | c << np.uint32(16) | d << np.uint32(24)


@kernel
def _describe_sites(
    rows: np.ndarray,
    columns: np.ndarray,
    cosine: np.ndarray,
    sine: np.ndarray,
    height: int,
    width: int,
    values: np.ndarray,
    turns: np.ndarray,
) -> None:
    """Write the facts about each site, and the nearest of four directions to its normal."""
    sine_of_half_turn = np.sin(np.pi / 8)
    for i in range(len(rows)):
        c, s = cosine[i], sine[i]
        to_border = min(rows[i], height - 1 - rows[i]), min(columns[i], width - 1 - columns[i])
        values[0, i] = min(to_border[0], to_border[1], 15)
        values[1, i] = min(to_border[int(abs(c) > abs(s))], 15)
        values[2, i] = np.uint8(255 * abs(c))
        values[3, i] = np.uint8(128 + 127 * s)
        diagonal = (abs(c) > sine_of_half_turn) & (abs(s) > sine_of_half_turn)
        turns[i] = (3 - 2 * (c * s > 0)) if diagonal else 2 * (abs(s) > abs(c))


@kernel
def _place_box(
    rows: np.ndarray,
    columns: np.ndarray,
    cosine: np.ndarray,
    sine: np.ndarray,
    height: int,
    width: int,
    box: np.ndarray,
    places: np.ndarray,
) -> None:
    """Write the cell that a box falls on for each site; the nearest if it is outside the image."""
    halvings, across, along = box[0], np.float32(box[1]), np.float32(box[2])
    upright = box[3] == Mount.UPRIGHT
    # Whole numbers in floats, because numba would widen integers to 64 bits.
    zero, one, shrink = np.float32(0), np.float32(1), np.float32(0.5**halvings)
    last_row, last_column = np.float32(height - 1), np.float32(width - 1)
    rounding = np.float32(1.5 * 2**23)  # Leaves no bits for a fraction; `rint` would not vectorise.
    stride = np.int32(-(-width >> halvings))
    for i in range(len(rows)):
        c, s = cosine[i], sine[i]
        c, s = one if upright else c, zero if upright else s
        row = np.float32(rows[i]) + (across * s + along * c + rounding - rounding)
        column = np.float32(columns[i]) + (across * c - along * s + rounding - rounding)
        row, column = min(max(row, zero), last_row), min(max(column, zero), last_column)
        places[i] = np.int32(row * shrink) * stride + np.int32(column * shrink)


@kernel
def _take_steps(steps: np.ndarray, first_step: int, count: int, values: np.ndarray) -> None:
    for step in range(len(steps)):
        op, a, b, out = steps[step, 0], steps[step, 1], steps[step, 2], first_step + step
        if op == Op.MEAN:
            for i in range(count):
                values[out, i] = (np.int32(values[a, i]) + np.int32(values[b, i]) + 1) >> 1
        elif op == Op.DISTANCE:
            for i in range(count):
                values[out, i] = max(values[a, i], values[b, i]) - min(values[a, i], values[b, i])
        elif op == Op.MIN:
            for i in range(count):
                values[out, i] = min(values[a, i], values[b, i])
        elif op == Op.MAX:
            for i in range(count):
                values[out, i] = max(values[a, i], values[b, i])
        elif op == Op.EXCESS:
            for i in range(count):
                excess = np.int32(values[a, i]) - np.int32(values[b, i])
                values[out, i] = min(max(excess + 128, 0), 255)
        else:
            for i in range(count):
                values[out, i] = min(np.int32(values[a, i]) + np.int32(values[b, i]), 255)
