"""Evaluate a `SteeredPool` at the sites of one image.

The planes' box means are stacked. For a block of sites, each read fetches a cell for each site
and transposes them into a row of bytes for each plane. The pool's steps then combine whole rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir

from learnseg._checks import require
from learnseg._jit import kernel
from learnseg._parallel import blocks, thread_each
from learnseg._vectors import BYTE, FLOAT, RUN, Vectors, vector_step
from learnseg.features.pyramid import HALVINGS, STACKED, layout, write_means
from learnseg.features.sites import Sites
from learnseg.features.steered import N_FACTS, Mount, Op, SteeredPool

_SITES_TOGETHER = 256
_SITES_A_READ = 2 * RUN
_BOX_FIELDS = 8
# Beyond these, a place would not fit in a float32, or its byte in 32 bits.
_LONGEST_SIDE, _MOST_PIXELS = 2**23, 2**27


@dataclass(frozen=True)
class Program:
    """A pool as the kernel runs it, on numbered rows of bytes. The facts and cues come first.

    Attributes
    ----------
    stacks : list of (planes, level)
    maps : (n_reads,) int array
        The stack of each read.
    halvings : (n_reads,) int array
    offsets : (n_reads, 4) int array
        Its box's offsets along the normal and the tangent or, if upright, down and to the right.
    targets : (n_reads, STACKED) uint32 array
        The row that each of its planes goes to. Unwanted ones go to the last row.
    turning : (n, 5) uint32 array
        A turning box's row, and the rows that it chooses from.
    steps : (n, 4) int array
        An `Op`, two rows, and the row of the result.
    outputs : (n_features,) int array
    n_rows : int
    """

    stacks: list[tuple[list[int], int]]
    maps: np.ndarray
    halvings: np.ndarray
    offsets: np.ndarray
    targets: np.ndarray
    turning: np.ndarray
    steps: np.ndarray
    outputs: np.ndarray
    n_rows: int

    @classmethod
    def of(cls, pool: SteeredPool) -> "Program":
        boxes, planes = pool.boxes.astype(np.int64), pool.planes_read.ravel()
        level, across, along, mount, _ = boxes.repeat(4, axis=0).T
        stacks, stack, lane = _stacks(planes, level)
        upright = mount == Mount.UPRIGHT
        offsets = across * ~upright, along * ~upright, along * upright, across * upright
        # Sorted by place, so that each is worked out once.
        keys = np.column_stack([HALVINGS[level], *offsets, stack])
        reads, read = np.unique(keys, axis=0, return_inverse=True)
        fetched, which = np.unique(read.ravel() * STACKED + lane, return_inverse=True)

        n_given, turns = N_FACTS + pool.n_cues, boxes[:, 3] == Mount.TURNING
        choices, first_turning = n_given + which.reshape(-1, 4), n_given + len(fetched)
        box_rows = np.where(turns, first_turning + np.cumsum(turns) - 1, choices[:, 0])
        first_step = first_turning + np.count_nonzero(turns)
        step_rows, spare = first_step + np.arange(len(pool.steps)), first_step + len(pool.steps)
        row_of = np.concatenate([np.arange(n_given), box_rows, step_rows])
        targets = np.full((len(reads), STACKED), spare, np.uint32)
        targets.ravel()[fetched] = n_given + np.arange(len(fetched))
        return cls(
            stacks,
            reads[:, -1],
            reads[:, 0],
            reads[:, 1:-1],
            targets,
            np.column_stack([box_rows, choices])[turns].astype(np.uint32, order="C"),
            np.column_stack([pool.steps[:, 0], row_of[pool.steps[:, 1:]], step_rows]).copy(),
            row_of[pool.outputs],
            int(spare) + 1,
        )

    @cached_property
    def planes(self) -> dict[int, bool]:
        """The planes that are read, and whether each is wanted at full size."""
        fine = {plane for planes, level in self.stacks if not HALVINGS[level] for plane in planes}
        return {plane: plane in fine for planes, _ in self.stacks for plane in planes}


def _stacks(planes: np.ndarray, levels: np.ndarray) -> tuple[list, np.ndarray, np.ndarray]:
    """Return each stack's planes and level, and the stack and the lane of each pair given."""
    stacks: list[tuple[list[int], int]] = []
    stack, lane = np.zeros((2, len(planes)), np.int64)
    for level in np.unique(levels).tolist():
        own = levels == level
        members, rank = np.unique(planes[own], return_inverse=True)
        stack[own], lane[own] = len(stacks) + rank // STACKED, rank % STACKED
        stacks += [(members[some].tolist(), level) for some in blocks(len(members), STACKED)]
    return stacks, stack, lane


class SteeredSource:
    """The features of a pool at the sites of one image, as a `boosting.FeatureSource`.

    Parameters
    ----------
    program : Program
    pyramids : dict
        The `pyramid_of` each of the program's `planes`.
    shape : tuple
    sites : Sites
    chosen : (n_samples,) int array
        The site of each sample.
    cues : (pool.n_cues, n_samples) uint8 array
    """

    def __init__(
        self,
        program: Program,
        pyramids: Mapping[int, np.ndarray],
        shape: tuple[int, ...],
        sites: Sites,
        chosen: np.ndarray,
        cues: np.ndarray,
        n_jobs: int | None = 1,
    ) -> None:
        self.n_samples, self.n_features = len(chosen), len(program.outputs)
        self._program, self._shape = program, shape
        self._sites, self._chosen, self._cues = sites, chosen, cues
        fits = max(shape) < _LONGEST_SIDE and shape[0] * shape[1] < _MOST_PIXELS
        require(fits, f"an image of shape {shape} must be cut into tiles")
        self._boxes = np.empty((len(program.maps), _BOX_FIELDS), np.float32)
        self._boxes[:, :4], self._boxes[:, 4:6] = program.offsets, np.subtract(shape, 1)
        _, _, strides, sizes = layout(shape)
        self._boxes[:, 6], self._boxes[:, 7] = 0.5**program.halvings, strides[program.halvings]
        starts = np.cumsum([0, *(sizes[HALVINGS[level]] for _, level in program.stacks)])
        self._cells, self._starts = np.empty((starts[-1], STACKED), np.uint8), starts[program.maps]

        def write(stack: int) -> None:
            (planes, level), cells = program.stacks[stack], self._cells[starts[stack] :]
            write_means([pyramids[plane] for plane in planes], shape, level, cells)

        thread_each(write, range(len(program.stacks)), n_jobs)

    def responses(self, features: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return the uint8 responses, with a row for each feature and a column for each sample."""
        sites, program = self._sites, self._program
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
            self._chosen.take(samples),
            self._cues.take(samples, axis=1),
            (self._boxes, program.targets, program.turning, program.steps),
            np.empty((program.n_rows, _SITES_TOGETHER), np.uint8),
            program.outputs[features],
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
    chosen: np.ndarray,
    cues: np.ndarray,
    program: tuple[np.ndarray, ...],
    values: np.ndarray,
    outputs: np.ndarray,
    responses: np.ndarray,
) -> None:
    boxes, targets, turning, steps = program
    places, turns = np.zeros(_SITES_TOGETHER, np.uint32), np.zeros(_SITES_TOGETHER, np.uint8)
    poses = np.zeros((4, _SITES_TOGETHER), np.float32)
    for start in range(0, len(chosen), _SITES_TOGETHER):
        count = min(_SITES_TOGETHER, len(chosen) - start)
        for i in range(count):
            site = np.uint64(chosen[np.uint64(start + i)])
            poses[0, i], poses[1, i] = rows[site], columns[site]
            poses[2, i], poses[3, i] = cosine[site], sine[site]
        _describe_sites(poses, height, width, values, turns)
        for cue in range(len(cues)):
            for i in range(count):
                values[N_FACTS + cue, i] = cues[cue, np.uint64(start + i)]
        for read in range(len(boxes)):
            moved = read == 0
            for part in range(_BOX_FIELDS):
                moved |= boxes[read, part] != boxes[read - 1, part]
            if moved:
                for first in range(0, count, _SITES_A_READ):
                    _place(poses, first, boxes, read, places)
            for first in range(0, count, _SITES_A_READ):
                _read(cells, starts[read], places, first, targets, read, values)
        for box in range(len(turning)):
            _turn(turning, box, turns, values)
        for step in range(len(steps)):
            _combine(steps[step, 0], steps[step, 1], steps[step, 2], steps[step, 3], values)
        for row, value in enumerate(outputs):
            if count == _SITES_TOGETHER:
                _copy_row(values, value, responses, row * len(chosen) + start)
            else:
                for i in range(count):
                    responses[row, start + i] = values[value, i]


@kernel
def _describe_sites(
    poses: np.ndarray, height: int, width: int, values: np.ndarray, turns: np.ndarray
) -> None:
    """Write the facts about each site, and the nearest of four directions to its normal."""
    sine_of_half_turn = np.sin(np.pi / 8)
    for i in range(_SITES_TOGETHER):
        to_top = min(poses[0, i], height - 1 - poses[0, i], 15)
        to_side = min(poses[1, i], width - 1 - poses[1, i], 15)
        values[0, i] = np.int32(min(to_top, to_side))
        values[1, i] = np.int32(to_side if abs(poses[2, i]) > abs(poses[3, i]) else to_top)
    for i in range(_SITES_TOGETHER):
        c, s = poses[2, i], poses[3, i]
        values[2, i], values[3, i] = np.int32(255 * abs(c)), np.int32(128 + 127 * s)
        diagonal = (abs(c) > sine_of_half_turn) & (abs(s) > sine_of_half_turn)
        turns[i] = (3 - 2 * (c * s > 0)) if diagonal else 2 * (abs(s) > abs(c))


@vector_step
def _place(v: Vectors, poses: Any, first: Any, boxes: Any, read: Any, places: Any) -> None:
    """Write the byte at which a box's cell starts, for each of `_SITES_A_READ` sites.

    A box outside the image takes the nearest cell.
    """
    code, poses, box = v.code, v.at(poses, first), v.at(boxes, read, _BOX_FIELDS)
    row, column, cosine, sine = (
        v.load(v.at(poses, field, _SITES_TOGETHER), _SITES_A_READ, FLOAT) for field in range(4)
    )
    across, along, down, right, last_row, last_column, shrink, stride = (
        v.repeat(v.item(box, field), _SITES_A_READ) for field in range(_BOX_FIELDS)
    )
    whole = ir.VectorType(ir.IntType(32), _SITES_A_READ)
    rounding = row.type(1.5 * 2**23)  # Adding it leaves no bits for a fraction.

    def cell(start: Any, turned: Any, fixed: Any, last: Any) -> Any:
        offset = code.fsub(code.fadd(turned, rounding), rounding)
        place = code.fadd(code.fadd(start, fixed), offset)
        place = code.select(code.fcmp_ordered(">", place, row.type(0)), place, row.type(0))
        place = code.select(code.fcmp_ordered("<", place, last), place, last)
        return code.fptosi(code.fmul(place, shrink), whole)

    y = cell(row, code.fadd(code.fmul(across, sine), code.fmul(along, cosine)), down, last_row)
    turned = code.fsub(code.fmul(across, cosine), code.fmul(along, sine))
    x = cell(column, turned, right, last_column)
    number = code.add(code.mul(y, code.fptosi(stride, whole)), x)
    v.store(v.at(places, first), code.mul(number, whole(STACKED)))


@vector_step
def _read(
    v: Vectors,
    cells: Any,
    start: Any,
    places: Any,
    first: Any,
    targets: Any,
    read: Any,
    values: Any,
) -> None:
    """Fetch the cells of `_SITES_A_READ` sites, and write each plane's bytes to its row."""
    cells, places = v.at(cells, start, STACKED), v.at(places, first)
    targets, values = v.at(targets, read, STACKED), v.at(values, first)

    def cell(site: int) -> Any:
        return v.load(v.at(cells, v.index(places, site)), STACKED)

    pairs = [v.pick(cell(site), cell(site + RUN), range(_SITES_A_READ)) for site in range(RUN)]
    for lane, plane in enumerate(v.transposed(pairs)):
        v.store(v.at(values, v.index(targets, lane), _SITES_TOGETHER), plane)


@vector_step
def _turn(v: Vectors, turning: Any, box: Any, turns: Any, values: Any) -> None:
    """Give each site the one of four oriented planes that its turn names."""
    rows = (v.index(v.at(turning, box, 5), column) for column in range(5))
    target, *choices = (v.at(values, row, _SITES_TOGETHER) for row in rows)
    for first in range(0, _SITES_TOGETHER, _SITES_A_READ):
        turn, chosen, *others = (v.load(v.at(a, first), _SITES_A_READ) for a in (turns, *choices))
        for number, other in enumerate(others, 1):
            chosen = v.code.select(v.code.icmp_signed("==", turn, turn.type(number)), other, chosen)
        v.store(v.at(target, first), chosen)


@vector_step
def _combine(v: Vectors, op: Any, first: Any, second: Any, result: Any, values: Any) -> None:
    code, middle = v.code, v.repeat(BYTE(128), _SITES_TOGETHER)
    operations = {
        Op.MEAN: v.mean,
        Op.DISTANCE: lambda a, b: code.sub(v.bytewise("umax", a, b), v.bytewise("umin", a, b)),
        Op.MIN: lambda a, b: v.bytewise("umin", a, b),
        Op.MAX: lambda a, b: v.bytewise("umax", a, b),
        Op.EXCESS: lambda a, b: code.xor(
            v.bytewise("ssub.sat", code.xor(a, middle), code.xor(b, middle)), middle
        ),
        Op.SUM: lambda a, b: v.bytewise("uadd.sat", a, b),
    }
    *inputs, target = (v.at(values, row, _SITES_TOGETHER) for row in (first, second, result))
    for number, operation in operations.items():
        with v.when(op, number):
            v.store(target, operation(*(v.load(row, _SITES_TOGETHER) for row in inputs)))


@vector_step
def _copy_row(v: Vectors, values: Any, row: Any, responses: Any, start: Any) -> None:
    v.store(v.at(responses, start), v.load(v.at(values, row, _SITES_TOGETHER), _SITES_TOGETHER))
