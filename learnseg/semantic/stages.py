"""Stages of filters and a perceptron. Each also reads the map before it, as in auto-context.

Tu, "Auto-context and its application to high-level vision tasks", CVPR 2008.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.features.scale_space import N_OCTAVES, filter_octaves, read_octaves
from learnseg.features.texture import texture_octaves
from learnseg.metrics.classes import mean_iou
from learnseg.pixels.perceptron import Perceptron, fit_perceptron
from learnseg.semantic.copies import CODE_OCTAVE, DRAWN, Copier, Field
from learnseg.semantic.recipe import Recipe

# Pairs of an octave's number and the responses there.
Responses = list[tuple[int, np.ndarray]]

_MOST_TONES = 12
_MOST_COPIES = 1500
_OFFSETS = 0, -0.25, 0.25, -0.5, 0.5, -0.75, 0.75, -1, 1, -1.5, 1.5, -2, 2


def class_scores(stages: Sequence[Perceptron], field: Field, n_jobs: int = 1) -> np.ndarray:
    """Return `(n_classes, H, W)` log-probabilities, up to a constant at each pixel."""
    own = _describe(field)
    return stages[-1].score_maps(own + _context(stages[:-1], own, n_jobs), n_jobs)


def softmax(scores: np.ndarray) -> np.ndarray:
    """Turn `(n_classes, ...)` scores into probabilities, in place."""
    scores -= scores.max(axis=0)
    np.exp(np.maximum(scores, -30, out=scores), out=scores)
    scores /= scores.sum(axis=0)
    return scores


def best_class(scores: np.ndarray) -> np.ndarray:
    """Return `argmax` over the first axis as uint8, faster than NumPy does."""
    best, most = np.zeros(scores.shape[1:], np.uint8), scores[0].copy()
    for index, plane in enumerate(scores[1:], 1):
        np.maximum(best, (plane > most) * np.uint8(index), out=best)
        np.maximum(most, plane, out=most)
    return best


def fit_stages(
    fields: Sequence[Field],
    n_classes: int,
    recipe: Recipe,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Perceptron, ...]:
    """Fit each stage on copies of its own, which the stages before it have not seen."""
    copier = Copier(fields, recipe, rng)
    stages: list[Perceptron] = []
    for number in track(range(recipe.n_stages), "Training"):
        is_last = number == recipe.n_stages - 1
        share = 1 if is_last else recipe.early_share
        table, classes, weights, scales = _sample_rows(copier, stages, is_last, share, rng, n_jobs)
        some = slice(None, None, len(table) // 30_000 + 1)
        kept = table[some].copy()
        widths = [max(width, 2 * n_classes) for width in recipe.widths]
        descent = int(share * recipe.n_steps), scales, recipe.input_noise
        stage = fit_perceptron(
            table, np.eye(n_classes, dtype=np.float32)[classes], widths, *descent, rng
        )
        if is_last and recipe.tunes_offsets:
            offsets = _best_offsets(stage.scores(kept), classes[some], weights[some])
            stage = replace(stage, biases=(*stage.biases[:-1], stage.biases[-1] + offsets))
        stages.append(stage)
    return tuple(stages)


def _describe(field: Field) -> Responses:
    """The filters of the image and the user's views, its texture, and a backbone's codes."""
    octaves = filter_octaves(list(field.planes), 1, _MOST_TONES)
    found = [*enumerate(octaves), *texture_octaves(octaves, len(field.planes))]
    return found if field.codes is None else [*found, (CODE_OCTAVE, field.codes)]


def _context(
    stages: Sequence[Perceptron], own: Responses, n_jobs: int, spoil: Callable | None = None
) -> Responses:
    """Run early stages, which work at half resolution, and return the last map's filters."""
    context: Responses = []
    for stage in stages:
        scores = stage.score_maps(own[1:] + context, n_jobs)
        if spoil and stage is stages[-1]:
            spoil(scores)
        maps = list(2 * softmax(scores))
        # The first of a few maps follows from the others.
        maps, n_shapes = (maps[1:], len(maps) - 1) if len(maps) <= 3 else (maps, 0)
        n_tones = len(maps) if len(maps) <= _MOST_TONES else 0
        context = list(enumerate(filter_octaves(maps, n_shapes, n_tones, first=1), 1))
    return context


def _add_blotches(doubt: float, rng: np.random.Generator, scores: np.ndarray) -> None:
    """Make a training image's map as patchy as a new image's will be."""
    strength, shape = rng.uniform(0, doubt), np.array(scores.shape[1:])
    for plane in scores:
        noises = (rng.standard_normal(shape // size + 2, np.float32) for size in (8, 24))
        small = (shape[::-1] // 4 + 1).tolist()
        first, second = (cv2.resize(one, small, interpolation=cv2.INTER_CUBIC) for one in noises)
        plane += cv2.resize(strength * (first + second), plane.shape[::-1])


def _sample_rows(
    copier: Copier,
    stages: Sequence[Perceptron],
    is_last: bool,
    share: float,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the table, each row's class and weight, and how much each column is to count."""
    recipe = copier.recipe
    n_copies = int(np.clip(share * recipe.n_pixels / copier.typical_area, 8, _MOST_COPIES))
    count = int(share * recipe.n_rows / n_copies) + 1

    def rows_of_copy(plan: tuple) -> tuple[np.ndarray, ...]:
        copy = copier.copy(*plan)
        pixels, weights = copier.sample(copy.classes, count, plan[-1])
        own = _describe(copy)
        spoil = partial(_add_blotches, recipe.doubt, plan[-1]) if recipe.doubt else None
        context = _context(stages, own, 1, spoil)
        own = own if is_last else own[1:]
        table = read_octaves(own + context, *np.divmod(pixels, copy.classes.shape[1]))
        scales = _column_scales(own, context, copy, recipe)
        return table, copy.classes.ravel()[pixels] % DRAWN, weights, scales

    parts = thread_map(rows_of_copy, copier.plan(n_copies, rng), n_jobs)
    tables, classes, weights, scales = zip(*parts, strict=True)
    return np.vstack(tables), np.concatenate(classes), np.concatenate(weights), scales[0]


def _column_scales(own: Responses, context: Responses, field: Field, recipe: Recipe) -> np.ndarray:
    """How much each of the responses is to count."""
    scales = [recipe.falloff ** max(number - 1, 0) for number in range(own[0][0], N_OCTAVES)]
    # A backbone knows texture better.
    texture = recipe.texture_scale * (1 if field.codes is None else 0.3)
    scales += [texture] * (len(own) - len(scales))
    if field.codes is not None:
        scales[-1] = recipe.code_scale
    scales += [recipe.context_falloff ** (number - 1) for number, _ in context]
    columns = np.repeat(scales, [len(found) for _, found in own + context])
    # The first octave has the planes themselves before their means.
    columns[: len(field.planes) * (1 if own[0][0] else 2)] *= recipe.colour_scale
    return columns


def _best_offsets(scores: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The amounts to add to each class's score for the greatest mean IoU, found in turn."""
    n_classes = scores.shape[1]
    offsets = np.zeros(n_classes, np.float32)
    for k in range(n_classes == 2, n_classes):
        others = scores + np.where(np.arange(n_classes) == k, -np.inf, offsets)
        rival, margin = others.argmax(axis=1), others.max(axis=1) - scores[:, k]
        pairs = (classes.astype(int) * n_classes + np.where(d > margin, k, rival) for d in _OFFSETS)
        confusions = (np.bincount(one, weights, n_classes**2) for one in pairs)
        ious = [mean_iou(one.reshape(n_classes, n_classes)) for one in confusions]
        offsets[k] = _OFFSETS[np.argmax(ious)]
    return offsets
