"""A closer look at each proposed box, which scores it again and moves it onto its object.

The box is cropped at twice the scan's resolution and described by histograms of oriented gradients
(N. Dalal and B. Triggs, CVPR 2005), by its colours, and by filters that k-means learns from the
training crops (A. Coates and A. Ng, "Learning feature representations with k-means", 2012). Linear
models of these give the score and the move. They err differently from the scan's trees, so the sum
of the two scores beats either.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import linalg

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import thread_map
from learnseg.features.geometry import as_box, resized
from learnseg.finding.boxes import box_ious, box_sizes
from learnseg.finding.channels import gradient_histograms
from learnseg.finding.examples import WRONG, Scene
from learnseg.io.storage import storable
from learnseg.segmenters.windows import CanonicalWindow

# About how many cells cover an object, and a cell's side in pixels. One more cell lies all round.
_N_CELLS, _CELL = 80, 8
_N_DIRECTIONS = 16
_SMOOTHING = np.array([1, 3, 3, 1], np.float32) / 8
# The differences of brightness and of the two colours that count as large.
_COLOUR_RANGES = np.array([50, 12, 12], np.float32)

_N_FILTERS, _FILTER_SIDE = 48, 6
_PATCH_SIZE = 3 * _FILTER_SIDE**2
# A response counts from here. Patches are scaled to unit variance, less that of the noise.
_QUIET, _NOISE = np.float32(0.25), np.float32(40)

# The errors of a training box: its shift as a share of its size, and the log of its scale.
_NEAR, _FAR = np.array([0.025, 0.025, 0.06, 0.06]), np.array([0.09, 0.06, 0.16, 0.13])
_MOST_MOVED = 1500
# How many of a scene's mistakes are cropped again, and how often.
_N_WORST, _REPEATS = 3, 3
# The inverse penalty of the classifier, and the penalty of the regression.
_C, _RIDGE = 0.025, 40.0


@storable(name="Reviewer")
@dataclass(frozen=True, eq=False)
class Reviewer:
    """Scores and moves boxes.

    Attributes
    ----------
    grid : CanonicalWindow
        The crop, in pixels.
    filters : (patch size, n_filters) float32 array
    weights : (n_features + 1, 5) float32 array
        For the log-odds, the shifts and the logs of the scales. The last row is the bias.
    """

    grid: CanonicalWindow
    filters: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        height, width = self.grid.shape
        require(height % _CELL == width % _CELL == 0, "the crop is not of whole cells")
        require_table("filters", self.filters, (_PATCH_SIZE, _N_FILTERS), float, -1e3, 1e3)
        require_table("weights", self.weights, (_n_features(self.grid) + 1, 5), float, -1e3, 1e3)

    def review(
        self, pixels: np.ndarray, boxes: np.ndarray, mirrored: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the moved boxes of an RGB image, and the log-odds of the given ones."""
        side, outputs = -1 if mirrored else 1, np.empty((len(boxes), 5))
        for row, box in zip(outputs, boxes, strict=True):
            crop = np.ascontiguousarray(self.grid.crop(pixels, as_box(box))[:, ::side])
            row[:] = _describe(crop, self.filters) @ self.weights[:-1] + self.weights[-1]
        return _moved(boxes, outputs[:, 1:].clip(-0.4, 0.4) * (side, 1, 1, 1)), outputs[:, 0]

    @classmethod
    def fit(
        cls, copies: Sequence[Scene], mistakes: Sequence[Scene], seed: int, n_jobs: int | None
    ) -> "Reviewer":
        """Learn from `copies` of objects, and from scenes whose boxes are mistakes, worst first."""
        rng, truth = np.random.default_rng(seed), np.vstack([one.boxes for one in copies])
        aspect = np.median(np.divide(*box_sizes(truth).T)).clip(0.1, 10)
        rows, columns = (round(np.sqrt(_N_CELLS * ratio)) for ratio in (1 / aspect, aspect))
        grid = CanonicalWindow((rows + 2) * _CELL, (columns + 2) * _CELL, 1 / columns, 1 / rows)

        near = _moved(truth, rng.normal(0, _NEAR, truth.shape))
        far = _moved(truth, rng.normal(0, _FAR, truth.shape))[:_MOST_MOVED]
        positives, displaced = (list(zip(copies, boxes, strict=False)) for boxes in (near, far))
        negatives = [(one, _part(one.boxes, rng)) for one in copies[::3]]
        negatives += [(scene, box) for scene in mistakes for box in scene.boxes]

        def crop(sample: tuple[Scene, np.ndarray]) -> np.ndarray:
            return grid.crop(sample[0].pixels, as_box(sample[1]))

        both = positives + negatives
        filters = _learn_filters([crop(both[i]) for i in rng.permutation(len(both))[:60]], rng)

        def table(samples: list[tuple[Scene, np.ndarray]]) -> np.ndarray:
            rows = thread_map(lambda sample: _describe(crop(sample), filters), samples, n_jobs)
            return np.fromiter(rows, (np.float32, _n_features(grid)), len(samples))

        moving = _fit_regression(table(displaced), _moves(far, truth[: len(far)]))
        mover = cls(grid, filters, np.pad(moving, ((0, 0), (1, 0))).astype(np.float32))
        # A move makes a mistake look more like an object, so the worst are also learned as moved.
        for scene in mistakes:
            worst = np.repeat(mover.review(scene.pixels, scene.boxes[:_N_WORST])[0], _REPEATS, 0)
            negatives += [(scene, box) for box in _moved(worst, rng.normal(0, _NEAR, worst.shape))]
        scoring = _fit_classifier(table(positives + negatives), len(positives))
        return cls(grid, filters, np.column_stack([scoring, moving]).astype(np.float32))


def _n_features(grid: CanonicalWindow) -> int:
    rows, columns = grid.height // _CELL, grid.width // _CELL
    of_filters = -(-rows // 2) * -(-columns // 2) * 2 * _N_FILTERS
    return rows * columns * (_N_DIRECTIONS * 3 // 2 + 3) + of_filters


def _describe(crop: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """The features of an RGB crop."""
    signed = _halved(gradient_histograms(crop, _CELL // 2, _N_DIRECTIONS, signed=True))
    unsigned = np.add(*np.split(signed, 2, axis=2))
    energy = cv2.blur(np.einsum("yxd,yxd->yx", unsigned, unsigned), (3, 3))
    contrast = np.sqrt(np.maximum(energy, 0))[..., None] + 3
    gradients = np.minimum(np.dstack([unsigned, signed]) / contrast, 0.7)

    colours = resized(cv2.cvtColor(crop, cv2.COLOR_RGB2YCrCb), energy.shape[::-1])
    colours = np.tanh((colours - colours.mean(axis=(0, 1), dtype=np.float32)) / _COLOUR_RANGES) / 2

    responses = _pool_responses(_patches(crop) @ filters, *energy.shape)
    parts = np.sqrt(gradients), colours, np.sqrt(_halved(responses)) / 2
    return np.concatenate([part.ravel() for part in parts])


def _halved(cells: np.ndarray) -> np.ndarray:
    return cv2.sepFilter2D(cells, -1, _SMOOTHING, _SMOOTHING, anchor=(1, 1))[::2, ::2]


def _patches(crop: np.ndarray) -> np.ndarray:
    """A row for the patch at every second pixel, with mean 0 and a variance of about 1."""
    rim = _FILTER_SIDE // 2 - 1
    padded = cv2.copyMakeBorder(crop, rim, rim, rim, rim, cv2.BORDER_REPLICATE)
    values = padded.astype(np.float32)
    means, squares = (
        cv2.blur(cv2.transform(one, np.full((1, 3), 1 / 3)), (_FILTER_SIDE,) * 2, anchor=(0, 0))
        for one in (values, values * values)
    )
    kept = np.s_[: crop.shape[0] : 2, : crop.shape[1] : 2]
    gains = 1 / np.sqrt(squares[kept] - means[kept] ** 2 + _NOISE)
    return _unroll(values.reshape(len(values), -1), means[kept].copy(), gains)


@kernel
def _unroll(values: np.ndarray, means: np.ndarray, gains: np.ndarray) -> np.ndarray:
    height, width = means.shape
    patches = np.empty((height * width, _PATCH_SIZE), np.float32)
    for y in range(height):
        for x in range(width):
            mean, gain, row = means[y, x], gains[y, x], y * width + x
            for line in range(_FILTER_SIDE):
                for k in range(3 * _FILTER_SIDE):
                    value = values[np.uint64(2 * y + line), np.uint64(6 * x + k)]
                    patches[row, line * 3 * _FILTER_SIDE + k] = (value - mean) * gain
    return patches


@kernel
def _pool_responses(responses: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Each cell's mean of every filter's positive responses, and of its negative ones."""
    cells = np.zeros((rows, columns, 2 * _N_FILTERS), np.float32)
    side, zero = _CELL // 2, np.float32(0)
    for y in range(rows * side):
        for x in range(columns * side):
            cell, own = cells[y // side, x // side], responses[y * columns * side + x]
            for k in range(_N_FILTERS):
                cell[k] += max(own[k] - _QUIET, zero)
            for k in range(_N_FILTERS):
                cell[_N_FILTERS + k] += max(-own[k] - _QUIET, zero)
    return cells / np.float32(side * side)


def _learn_filters(crops: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Spherical k-means on whitened patches. The filters include the whitening."""
    patches = np.vstack([_patches(crop)[::3] for crop in crops])
    variances, axes = linalg.eigh(np.cov(patches.T))
    whitening = ((axes / np.sqrt(variances + 0.1)) @ axes.T).astype(np.float32)
    patches = patches @ whitening
    centres = rng.standard_normal((_PATCH_SIZE, _N_FILTERS), np.float32)
    for _ in range(10):
        likeness = patches @ centres
        likeness *= abs(likeness) == abs(likeness).max(axis=1, keepdims=True)
        centres += patches.T @ likeness
        centres /= np.linalg.norm(centres, axis=0)
    return whitening @ centres


def _moved(boxes: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Shift boxes by shares of their sizes, and scale them by the exponentials of the rest."""
    sizes = box_sizes(boxes)
    centres, halves = boxes[:, :2] + sizes * (0.5 + moves[:, :2]), sizes * np.exp(moves[:, 2:]) / 2
    return np.hstack([centres - halves, centres + halves])


def _moves(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """What `_moved` needs to bring each box onto its target."""
    sizes, shifts = box_sizes(boxes), (targets - boxes).reshape(-1, 2, 2).mean(axis=1)
    return np.hstack([shifts / sizes, np.log(box_sizes(targets) / sizes)])


def _part(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A box on a part of an object, such as a leg or a bonnet, which a scan takes for a whole."""
    while True:
        moves = np.append(rng.uniform(-0.45, 0.45, 2), rng.normal(rng.uniform(-0.9, -0.3), 0.1, 2))
        if box_ious(part := _moved(box, moves[None]), box) < WRONG:
            return part[0]


def _fit_classifier(table: np.ndarray, n_positives: int) -> np.ndarray:
    """The weights and bias that tell the first rows from the rest. It centres `table` in place."""
    from sklearn.linear_model import LogisticRegression

    table -= (centre := table.mean(axis=0))
    model = LogisticRegression(C=_C, tol=1e-3, max_iter=1000, class_weight="balanced")
    model.fit(table, np.arange(len(table)) < n_positives)
    return np.append(model.coef_[0], model.intercept_[0] - model.coef_[0] @ centre)


def _fit_regression(table: np.ndarray, targets: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import Ridge

    model = Ridge(_RIDGE, copy_X=False).fit(table, targets.astype(np.float32))
    return np.vstack([model.coef_.T, model.intercept_])
