"""The sliding window: boosted trees on integral channels, tried at every place, size and shape.

P. Dollár, R. Appel, S. Belongie and P. Perona, "Fast feature pyramids for object detection",
PAMI 2014. Channels are computed once an octave, and resampled for the sizes in between. A window of
any shape is stretched to one grid of cells, so all the views of a class share one set of trees.

The trees form a soft cascade (L. Bourdev and J. Brandt, CVPR 2005): most windows are dropped after
a few. They learn in rounds, each adding the mistakes of the last to the negatives.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import thread_map
from learnseg.boosting import GradientBoosting
from learnseg.boosting.forest import DEPTH, Forest
from learnseg.boosting.pools import ArraySource, Chunk
from learnseg.features.geometry import resized
from learnseg.finding.boxes import box_ious, box_sizes, suppress
from learnseg.finding.channels import CELL_SIZE, integral_channels, read_cells
from learnseg.finding.examples import WRONG, Scene
from learnseg.io.storage import storable

SMALLEST = 36.0
"""The size of the smallest window, in pixels: the side of a square of its area."""

# About how many cells cover an object, and the cells of background on each side of it.
_N_CELLS, _RIM = 100, 2
# The cells by which an object may stick out of the image.
_OVERHANG = 2
_SIZES_AN_OCTAVE = 5
_ASPECT_STEP = 1.4
_TREE_DEPTH = 3
# How many windows are compared with each other, and the IoU at which they count as one.
_FEWEST_WINDOWS, _MOST_WINDOWS, _SAME = 1000, 20_000, 0.55

_N_FEATURES = 2000
# Each round's share of the trees, and of the scenes that give it new negatives.
_ROUNDS = ((0.15, 0.2), (0.3, 0.4), (1.0, 0.6))
_MISTAKES_A_SCENE = 40


@storable(name="Scanner")
@dataclass(frozen=True, eq=False)
class Scanner:
    """Proposes the boxes that may hold an object.

    Attributes
    ----------
    rows, columns : int
        The cells that cover an object.
    aspects : (n,) array
        The ratios of width to height that are tried.
    pairs : (n_features, 2) int array
        A feature is one value of the window's grid less another, plus 128; or, if the second is
        -1, the first alone.
    forest : Forest
    """

    rows: int
    columns: int
    aspects: np.ndarray
    pairs: np.ndarray
    forest: Forest

    def __post_init__(self) -> None:
        require(1 <= self.rows <= 64 and 1 <= self.columns <= 64, "bad grid")
        require(1 <= len(self.aspects) <= 32, "bad aspects")
        require_table("aspects", self.aspects, (len(self.aspects),), float, 0.01, 100)
        size = int(np.prod(_window_shape(self.rows, self.columns))) * CELL_SIZE
        require_table("pairs", self.pairs, (len(self.pairs), 2), int, -1, size - 1)
        require((self.forest.features < len(self.pairs)).all(), "the trees read other features")

    def propose(self, pixels: np.ndarray, fewest: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the best distinct boxes in an RGB image, and their log-odds.

        Beyond the `fewest`, only those with positive log-odds are given.
        Each is the mean of the windows that agree with it, which is finer than their steps.
        """
        boxes, scores, _ = self._scan(pixels)
        accepted = np.count_nonzero(scores > 0)
        kept = suppress(boxes[:accepted], scores[:accepted], _SAME, most)
        if len(kept) < fewest:
            kept = suppress(boxes, scores, _SAME, fewest)
        lead = np.minimum(scores - scores[kept, None], 0)
        votes = (box_ious(boxes[kept], boxes) > _SAME) * np.exp(lead / 2)
        return votes @ boxes / votes.sum(axis=1, keepdims=True), scores[kept]

    def _scan(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """The windows that pass the cascade, best first: boxes, log-odds and channels."""
        shape, inner = _window_shape(self.rows, self.columns), np.array([self.columns, self.rows])
        found, octaves, size = [np.empty((0, 5))], _octaves(pixels), np.array(pixels.shape[1::-1])
        for octave, sums in enumerate(octaves):
            for step in range(_SIZES_AN_OCTAVE):
                for aspect in self.aspects:
                    side = SMALLEST * 2 ** (step / _SIZES_AN_OCTAVE)
                    pitch = side * np.sqrt([aspect, 1 / aspect]) / inner
                    room = size / 2**octave
                    counts = (room / pitch).astype(int) + 2 * (_RIM + _OVERHANG)
                    if counts[0] < shape[1] or counts[1] < shape[0]:
                        continue
                    corner = (room - counts * pitch) / 2
                    cells = read_cells(sums, corner, pitch, (counts[1], counts[0]))
                    passed = _cascade(cells, *shape, *self._trees)
                    start = corner + (passed[:, :2] + _RIM) * pitch
                    boxes = np.hstack([start, start + inner * pitch]) * 2**octave
                    found.append(np.column_stack([boxes, passed[:, 2]]))
        table = np.vstack(found)
        count = np.clip(np.count_nonzero(table[:, 4] > 0), _FEWEST_WINDOWS, _MOST_WINDOWS)
        table = table[np.argsort(-table[:, 4], kind="stable")[:count]]
        return table[:, :4], table[:, 4], octaves

    @cached_property
    def _trees(self) -> tuple[np.ndarray, ...]:
        """The cascade's tables: each node's pair and cut, the leaves, and each tree's floor."""
        forest, n_nodes = self.forest, 2**_TREE_DEPTH - 1
        pairs = self.pairs[forest.features[forest.splits[:, :n_nodes]]].astype(np.int64)
        cuts = np.floor(forest.thresholds[:, :n_nodes].clip(0, 255)) - 128 * (pairs[..., 1] >= 0)
        leaves = forest.leaves[:, :: 2 ** (DEPTH - _TREE_DEPTH)] * forest.units[:, None]
        floors = -0.6 - 0.3 * np.sqrt(np.arange(len(leaves)))
        return pairs, cuts.astype(np.int64), leaves.astype(np.float32), floors.astype(np.float32)

    @classmethod
    def fit(
        cls,
        copies: Sequence[Scene],
        scenes: Sequence[Scene],
        aspects: np.ndarray,
        n_trees: int,
        seed: int,
        n_jobs: int | None,
    ) -> "Scanner":
        """Learn from `copies` of objects with these `aspects`, and from mistakes in `scenes`."""
        rng = np.random.default_rng(seed)
        low, usual, high = np.quantile(np.log(aspects), [0.08, 0.5, 0.92]).clip(-2.3, 2.3)
        borders = np.linspace(low, high, int((high - low) / np.log(_ASPECT_STEP)) + 2)
        tried = np.exp((borders[1:] + borders[:-1]) / 2)
        rows, columns = (round(np.sqrt(_N_CELLS * np.exp(sign * usual))) for sign in (-1, 1))
        read, pairs = partial(_read_windows, rows, columns), _draw_pairs(rows, columns, rng)

        def positive(index: int) -> np.ndarray:
            own = np.random.default_rng([seed, index])
            pixels, box = copies[index].pixels, copies[index].boxes[0]
            zoom = SMALLEST * 2 ** own.uniform(0.1, 0.9) / np.sqrt(box_sizes(box).prod())
            size = np.maximum(np.rint(np.multiply(pixels.shape[1::-1], zoom)), 2).astype(int)
            box = box * np.tile(size / pixels.shape[1::-1], 2)
            window = _as_scanned(box, tried, (columns, rows), own)
            return read([integral_channels(resized(pixels, size.tolist()))], window[None])

        def negative(scanner: "Scanner | None", index: int) -> np.ndarray:
            scene, own = scenes[index], np.random.default_rng([seed, index, 1])
            if scanner is None:
                boxes, octaves = _random_windows(scene, tried, own), _octaves(scene.pixels)
                return read(octaves, boxes[scene.overlaps(boxes) < WRONG])
            boxes, scores, octaves = scanner._scan(scene.pixels)
            wrong = scene.overlaps(boxes) < WRONG
            boxes, scores = boxes[wrong], scores[wrong]
            return read(octaves, boxes[suppress(boxes, scores, _SAME, _MISTAKES_A_SCENE)])

        windows = [np.vstack(list(thread_map(positive, range(len(copies)), n_jobs)))]
        # A flat window is a negative even if the objects fill their photographs.
        windows.append(np.zeros_like(windows[0][:1]))
        scanner, start = None, 0
        for share_of_trees, share_of_scenes in _ROUNDS:
            stop = start + max(round(share_of_scenes * len(scenes)), 1)
            chosen, start = np.arange(start, stop) % len(scenes), stop
            windows += thread_map(partial(negative, scanner), chosen, n_jobs)
            count = max(round(share_of_trees * n_trees), 4)
            forest = _boost(np.vstack(windows), len(copies), pairs, count, rng, n_jobs)
            used = forest.features
            scanner = cls(rows, columns, tried, pairs[used], forest.renumbered(used))
        assert scanner is not None
        return scanner


def _window_shape(rows: int, columns: int) -> tuple[int, int]:
    return rows + 2 * _RIM, columns + 2 * _RIM


def _octaves(pixels: np.ndarray) -> list[np.ndarray]:
    """The integral channels of an image and of its halvings, while a window fits in them."""
    octaves = []
    while min(pixels.shape[:2]) >= 4 and np.sqrt(pixels[..., 0].size) > 0.7 * SMALLEST:
        octaves.append(integral_channels(pixels))
        height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
        pixels = resized(pixels[: 2 * height, : 2 * width], (width, height))
    return octaves


def _read_windows(
    rows: int, columns: int, octaves: list[np.ndarray], boxes: np.ndarray
) -> np.ndarray:
    """A row of cells for each box, from the octave in which the scan would meet it."""
    shape = _window_shape(rows, columns)
    table = np.zeros((len(boxes) * bool(octaves), np.prod(shape) * CELL_SIZE), np.uint8)
    for row, box in zip(table, boxes, strict=False):
        octave = int(np.log2(box_sizes(box).prod() / SMALLEST**2 + 1e-6) / 2)
        octave = min(max(octave, 0), len(octaves) - 1)
        pitch = box_sizes(box) / (columns, rows) / 2**octave
        corner = box[:2] / 2**octave - _RIM * pitch
        row[:] = read_cells(octaves[octave], corner, pitch, shape).ravel()
    return table


def _as_scanned(
    box: np.ndarray, aspects: np.ndarray, cells: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """The nearest window that a scan would try: off by up to half a step in place and in size."""
    width, height = box_sizes(box)
    aspect = aspects[np.argmin(abs(np.log(aspects * height / width)))]
    side = np.sqrt(width * height) * 2 ** (rng.uniform(-0.5, 0.5) / _SIZES_AN_OCTAVE)
    size = side * np.sqrt([aspect, 1 / aspect])
    centre = (box[:2] + box[2:]) / 2 + rng.uniform(-0.5, 0.5, 2) * size / cells
    return np.append(centre - size / 2, centre + size / 2)


def _random_windows(scene: Scene, aspects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    room, count = np.array(scene.pixels.shape[1::-1]), _MISTAKES_A_SCENE
    sides = SMALLEST * max(np.sqrt(room.prod()) / SMALLEST, 1) ** rng.random((count, 1)) ** 2
    sizes = sides * rng.choice(aspects, (count, 1)) ** [0.5, -0.5]
    corners = rng.random((count, 2)) * (room - 0.7 * sizes) - 0.15 * sizes
    return np.hstack([corners, corners + sizes])


def _draw_pairs(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Half are single values. The others compare a channel at two places, mostly near ones."""
    shape = np.array(_window_shape(rows, columns))
    first = rng.integers(shape, size=(_N_FEATURES, 2))
    reach = rng.choice([1.5, 4], (_N_FEATURES, 1), p=[0.7, 0.3])
    second = np.rint(rng.normal(first, reach)).clip(0, shape - 1).astype(int)
    channels = rng.integers(CELL_SIZE, size=(_N_FEATURES, 1))
    pairs = np.column_stack([first @ (shape[1], 1), second @ (shape[1], 1)]) * CELL_SIZE + channels
    pairs[(rng.random(_N_FEATURES) < 0.5) | (pairs[:, 0] == pairs[:, 1]), 1] = -1
    return pairs.astype(np.int32)


def _boost(
    windows: np.ndarray,
    n_positives: int,
    pairs: np.ndarray,
    n_trees: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Forest:
    """Tell the first `n_positives` windows from the rest, with equal weight on each class."""
    table, compared = windows.take(pairs[:, 0], axis=1), pairs[:, 1] >= 0
    differences = table[:, compared].astype(np.int16) - windows.take(pairs[compared, 1], axis=1)
    table[:, compared] = (differences + 128).clip(0, 255)
    targets = np.arange(len(table)) < n_positives
    weights = len(table) / 2 / np.where(targets, n_positives, len(table) - n_positives)
    booster = GradientBoosting(
        n_trees,
        max_depth=_TREE_DEPTH,
        learning_rate=0.3,
        l2_penalty=len(table) / 1000,
        batch_samples=5000,
        batch_features=400,
        n_jobs=n_jobs,
    )
    return booster.fit_binary([Chunk(ArraySource(table), 1.0 * targets, weights)], rng)[0]


@kernel
def _cascade(
    cells: np.ndarray,
    height: int,
    width: int,
    pairs: np.ndarray,
    cuts: np.ndarray,
    leaves: np.ndarray,
    floors: np.ndarray,
) -> np.ndarray:
    """Return the column, row and log-odds of each window that stays above every tree's floor.

    One tree at a time meets all the windows that are left, so no branch depends on the data.
    """
    values, stride = cells.ravel(), cells.shape[1] * CELL_SIZE
    n_rows, n_columns = cells.shape[0] - height + 1, cells.shape[1] - width + 1
    count = n_rows * n_columns
    starts, scores = np.empty(count, np.uint64), np.zeros(count, np.float32)
    for window in range(count):
        starts[window] = window // n_columns * stride + window % n_columns * CELL_SIZE
    n_nodes = cuts.shape[1]
    offsets, signs = np.empty((n_nodes, 2), np.uint64), np.empty(n_nodes, np.int64)
    for tree in range(len(leaves)):
        if not count:
            break
        for node in range(n_nodes):
            signs[node] = pairs[tree, node, 1] >= 0
            for side in range(2):
                row, rest = divmod(max(pairs[tree, node, side], 0), width * CELL_SIZE)
                offsets[node, side] = row * stride + rest
        left = 0
        for window in range(count):
            start, at = starts[window], np.uint64(0)
            for _ in range(_TREE_DEPTH):
                first, second = values[start + offsets[at, 0]], values[start + offsets[at, 1]]
                right = np.int64(first) - signs[at] * np.int64(second) > cuts[tree, at]
                at = at + at + np.uint64(1 + right)
            score = scores[window] + leaves[tree, at - np.uint64(n_nodes)]
            starts[left], scores[left] = start, score
            left += score > floors[tree]
        count = left
    passed = np.empty((count, 3))
    for window in range(count):
        row, rest = divmod(np.int64(starts[window]), stride)
        passed[window, 0], passed[window, 1] = rest // CELL_SIZE, row
        passed[window, 2] = scores[window]
    return passed
