"""A small multilayer perceptron that classifies pixels from the octaves of a pyramid.

It learns from a table of sampled pixels, as in Bansal et al., "PixelNet", 2017. Its first layer
is linear and so is interpolation, so prediction applies that layer to each octave at the octave's
own resolution and enlarges only the sums. A coarse filter then costs almost nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import blocks, thread_each
from learnseg.io.storage import storable

_BATCH, _RATE, _DECAY = 256, 4e-3, np.float32(0.05)
_NOISE_ROWS = 512
# So many pixels' hidden units stay in the processor's cache.
_STRIP_PIXELS = 2048
_ZERO, _HALF = np.float32(0), np.float32(0.5)


@storable(name="Perceptron")
@dataclass(frozen=True, eq=False)
class Perceptron:
    """Layers of rectified units, and a last one that gives each class's score.

    Attributes
    ----------
    weights : tuple of (n_inputs, n_outputs) float32 arrays
    biases : tuple of (n_outputs,) float32 arrays
    """

    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]

    def __post_init__(self) -> None:
        require(len(self.weights) == len(self.biases) > 1, "bad perceptron")
        sizes = [len(self.weights[0]), *map(len, self.biases)]
        for weights, biases, shape in zip(self.weights, self.biases, pairwise(sizes), strict=True):
            require_table("weights", weights, shape, float)
            require_table("biases", biases, shape[1:], float)
            require(weights.dtype == biases.dtype == np.float32, "weights must be float32")

    def scores(self, table: np.ndarray) -> np.ndarray:
        """Return the `(n_rows, n_classes)` log-probabilities, up to a constant in each row."""
        for weights, biases in zip(self.weights[:-1], self.biases, strict=False):
            table = np.maximum(table @ weights + biases, 0)
        return table @ self.weights[-1] + self.biases[-1]

    def score_maps(self, octaves: Sequence[tuple[int, np.ndarray]], n_jobs: int) -> np.ndarray:
        """Return `(n_classes, h, w)` scores at the finest of (octave's number, responses) pairs.

        The pairs are in the order of the table's columns, and leave out no octave in between.
        """
        ends = np.cumsum([len(found) for _, found in octaves])
        require(ends[-1] == len(self.weights[0]), "the model does not fit its filters")
        terms: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
        for (number, found), own in zip(octaves, np.split(self.weights[0], ends[:-1]), strict=True):
            terms.setdefault(number, []).append((own.T.copy(), found))

        def sums(number: int, rows: slice, coarser: np.ndarray | None) -> np.ndarray:
            parts = (w @ found[:, rows].reshape(len(found), -1) for w, found in terms[number])
            total = next(parts)
            for part in parts:
                total += part
            total = total.reshape(len(total), -1, terms[number][0][1].shape[2])
            if coarser is None:
                total += self.biases[0][:, None, None]
            else:
                _add_enlarged(coarser, total, rows.start)
            return total

        finest, coarser = min(terms), None
        for number in range(max(terms), finest, -1):
            coarser = sums(number, slice(0, None), coarser)
        height, width = terms[finest][0][1].shape[1:]
        maps = np.empty((len(self.biases[-1]), height, width), np.float32)

        def finish(rows: slice) -> None:
            units = sums(finest, rows, coarser).reshape(len(self.biases[0]), -1)
            biases = np.zeros(len(units), np.float32)
            for weights, following in zip(self.weights[1:], self.biases[1:], strict=True):
                _rectify_planes(units, biases)
                units, biases = weights.T @ units, following
            maps[:, rows] = (units + biases[:, None]).reshape(len(maps), -1, width)

        thread_each(finish, blocks(height, max(1, _STRIP_PIXELS // width)), n_jobs)
        return maps


def fit_perceptron(
    table: np.ndarray,
    targets: np.ndarray,
    widths: Sequence[int],
    n_steps: int,
    scales: np.ndarray,
    noise: float,
    rng: np.random.Generator,
) -> Perceptron:
    """Minimise the cross-entropy with AdamW, on inputs that are partly whitened.

    Parameters
    ----------
    table : (n_rows, n_inputs) float32 array
        It is overwritten.
    targets : (n_rows, n_classes) float32 array
        Each row's probabilities, times its weight.
    widths : sequence of int
        Of the hidden layers.
    n_steps : int
    scales : (n_inputs,) array
        The deviation that each input is given. A smaller one makes it costlier to rely on, and
        an input with more than 1 is not whitened.
    noise : float
        The deviation of the noise that is added to the inputs at each step.
    rng : Generator

    Returns
    -------
    Perceptron
    """
    mean, whitening = _whitening(table[:: len(table) // 10_000 + 1], scales)
    for part in blocks(len(table), 4096):
        table[part] = (table[part] - mean) @ whitening
    shapes = list(pairwise([table.shape[1], *widths, targets.shape[1]]))
    values, slopes, momenta, squares = np.zeros(
        (4, sum((n + 1) * m for n, m in shapes)), np.float32
    )
    layers, layer_slopes = _as_layers(values, shapes), _as_layers(slopes, shapes)
    for layer in layers:
        layer[:-1] = rng.normal(0, np.sqrt(1 / len(layer)), layer[:-1].shape)

    noises = noise * rng.standard_normal((_NOISE_ROWS + _BATCH, table.shape[1]), np.float32)
    for step in range(n_steps):
        rows = rng.integers(len(table), size=_BATCH)
        inputs = [_noisy_rows(table, rows, noises[rng.integers(_NOISE_ROWS) :])]
        for layer in layers[:-1]:
            inputs.append(inputs[-1] @ layer[:-1])
            _rectify_rows(inputs[-1], layer[-1])
        errors = inputs[-1] @ layers[-1][:-1]
        _softmax_errors(errors, layers[-1][-1], targets[rows])
        for index in reversed(range(len(layers))):
            np.matmul(inputs[index].T, errors, out=layer_slopes[index][:-1])
            _column_sums(errors, layer_slopes[index][-1])
            if index:
                errors = errors @ layers[index][:-1].T
                _gate(errors.ravel(), inputs[index].ravel())
        done = (step + 1) / n_steps
        rate = _RATE * min(20 * done, 1.02 - done)
        _adam(values, slopes, momenta, squares, step + 1, np.float32(rate), _DECAY)

    weights, biases = [one[:-1].copy() for one in layers], [one[-1].copy() for one in layers]
    weights[0] = whitening @ weights[0]
    biases[0] -= mean @ weights[0]
    return Perceptron(tuple(weights), tuple(biases))


def _whitening(rows: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Filters are much alike. Shrink what they share, or descent is slow to find the rest."""
    mean, deviation = (
        rows.mean(axis=0, dtype=float),
        (rows.std(axis=0, dtype=float) + 1e-3) / scales,
    )
    standard = ((rows - mean) / deviation).astype(np.float32)
    variances, axes = np.linalg.eigh((standard.T @ standard / len(rows)).astype(float))
    whitening = (axes / np.sqrt(variances.clip(0) + 1)) @ axes.T
    # Whitening would take back the lead of an input whose scale is over 1.
    whitening = np.where(scales > 1, np.eye(len(scales)), whitening) / deviation[:, None]
    return mean.astype(np.float32), whitening.astype(np.float32)


def _as_layers(flat: np.ndarray, shapes: Sequence[tuple[int, int]]) -> list[np.ndarray]:
    """Each layer's weights, with its biases as a last row."""
    parts = np.split(flat, np.cumsum([(n + 1) * m for n, m in shapes])[:-1])
    return [part.reshape(n + 1, m) for part, (n, m) in zip(parts, shapes, strict=True)]


@kernel
def _noisy_rows(table: np.ndarray, rows: np.ndarray, noises: np.ndarray) -> np.ndarray:
    batch = np.empty((len(rows), table.shape[1]), np.float32)
    for i in range(len(rows)):
        row, noise, out = table[rows[i]], noises[i], batch[i]
        for j in range(len(row)):
            out[j] = row[j] + noise[j]
    return batch


@kernel
def _rectify_rows(units: np.ndarray, biases: np.ndarray) -> None:
    for i in range(len(units)):
        for j in range(len(biases)):
            value = units[i, j] + biases[j]
            units[i, j] = value if value > 0 else _ZERO


@kernel
def _rectify_planes(units: np.ndarray, biases: np.ndarray) -> None:
    for j in range(len(biases)):
        plane, bias = units[j], biases[j]
        for i in range(len(plane)):
            value = plane[i] + bias
            plane[i] = value if value > 0 else _ZERO


@kernel
def _gate(errors: np.ndarray, units: np.ndarray) -> None:
    for i in range(len(errors)):
        errors[i] *= np.float32(units[i] > 0)


@kernel
def _column_sums(errors: np.ndarray, sums: np.ndarray) -> None:
    sums[:] = 0
    for i in range(len(errors)):
        for j in range(len(sums)):
            sums[j] += errors[i, j]


@kernel
def _softmax_errors(scores: np.ndarray, biases: np.ndarray, targets: np.ndarray) -> None:
    """Replace the scores by the slopes of the summed cross-entropy."""
    for i in range(len(scores)):
        most, total, weight = np.float32(-np.inf), _ZERO, _ZERO
        for k in range(len(biases)):
            scores[i, k] += biases[k]
            most = max(most, scores[i, k])
        for k in range(len(biases)):
            # The floor keeps denormal numbers, which are slow, out of the products.
            scores[i, k] = np.exp(max(scores[i, k] - most, np.float32(-20)))
            total += scores[i, k]
            weight += targets[i, k]
        for k in range(len(biases)):
            scores[i, k] = weight * scores[i, k] / total - targets[i, k]


@kernel
def _adam(
    values: np.ndarray,
    slopes: np.ndarray,
    momenta: np.ndarray,
    squares: np.ndarray,
    step: int,
    rate: np.float32,
    decay: np.float32,
) -> None:
    correction = np.float32(np.sqrt(1 - 0.99**step) / (1 - 0.9**step))
    for i in range(len(values)):
        slope = slopes[i] + np.float32(1e-12)  # Or a dead unit's averages would become denormal.
        momenta[i] += np.float32(0.1) * (slope - momenta[i])
        squares[i] += np.float32(0.01) * (slope * slope - squares[i])
        move = correction * momenta[i] / (np.sqrt(squares[i]) + np.float32(1e-5))
        values[i] -= rate * (move + decay * values[i])


@kernel
def _add_enlarged(coarse: np.ndarray, fine: np.ndarray, top: int) -> None:
    """Add planes at twice their size to `fine`, which holds the rows from `top` on."""
    height, width = coarse.shape[1:]
    between = np.empty(width + 1, np.float32)
    for k in range(len(fine)):
        for y in range(fine.shape[1]):
            upper, lower = coarse[k, (top + y) // 2], coarse[k, min((top + y + 1) // 2, height - 1)]
            for x in range(width):
                between[x] = _HALF * (upper[x] + lower[x])
            between[width] = between[width - 1]
            row = fine[k, y]
            for x in range(len(row) // 2):
                row[2 * x] += between[x]
                row[2 * x + 1] += _HALF * (between[x] + between[x + 1])
            if len(row) % 2:
                row[-1] += between[width - 1]
