"""Evaluate steered features: gather box means at each site, then combine them in vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from learnseg._jit import kernel
from learnseg._parallel import thread_each
from learnseg.features.pyramid import HALVINGS, level_sizes, write_levels
from learnseg.features.sites import Sites
from learnseg.features.steered import N_FACTS, Mount, Op, SteeredPool

_SITES_TOGETHER = 512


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
