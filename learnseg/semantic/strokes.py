"""Turn strokes into whole masks, from which a better model can be learned (self-training).

Strokes lie in the middles of regions, and give a rare class as many pixels as a common one. So a
model of the strokes alone has never seen a border, and finds too much of a rare class.

1. Fit one stage on the strokes, with tiny ones enlarged, and run it on their images.
2. Estimate each class's true share of the pixels, and correct the scores for it: Saerens, Latinne
   and Decaestecker, "Adjusting the outputs of a classifier to new a priori probabilities", 2002.
3. Smooth the probabilities, and spread the strokes, as far as the image's edges.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from learnseg._parallel import thread_map
from learnseg.features.filters import blur, derivatives, domain_transform_filter, magnitude
from learnseg.semantic.copies import DRAWN, NO_DATA, UNLABELLED, Field, count_classes
from learnseg.semantic.recipe import Recipe
from learnseg.semantic.stages import best_class, class_scores, fit_stages, softmax

# Of larger sets, tiles of about so many pixels get guesses. The others keep just their strokes.
_GUESSED_PIXELS = 2_500_000
# The scores of a regularised model are too even, and the blur around a thin class looks like it.
_PRIOR_POWER = 1.7
# What a class's score loses in an image that has strokes of two others but none of its own.
_ABSENT = np.float32(3)
# A class with fewer pixels than this also takes those of its colour within so many of them.
_DOTS, _GROWTH = 300, 20
_SMOOTHED_SHARE, _STROKE_WEIGHT = 0.7, 10
# Smoothing reaches so many pixels, and falls to a third across a slope of this many spreads.
_REACH, _HOLDING_SLOPE = 20, 0.1


def are_strokes(classes: np.ndarray) -> bool:
    """Whether labels leave most pixels open, and seldom show where two classes meet.

    A whole mask of a small part of an image is no stroke.
    """
    labelled = classes >= 0
    if np.count_nonzero(labelled) > 0.3 * np.count_nonzero(classes != NO_DATA):
        return False
    square = np.ones((3, 3), np.uint8)
    meeting = labelled & (cv2.dilate(classes, square) > classes)
    open_ended = labelled & (cv2.erode(classes, square) < 0)
    return bool(np.count_nonzero(meeting) < 0.25 * np.count_nonzero(open_ended))


def complete_strokes(
    fields: Sequence[Field],
    n_classes: int,
    recipe: Recipe,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> list[Field]:
    """Return the fields with a guess at each unlabelled pixel, and with strokes marked `DRAWN`."""
    grown = _grow_dots(fields, n_classes)
    stages = fit_stages(grown, n_classes, recipe, rng, n_jobs)
    order = rng.permutation(len(fields))
    areas = np.array([fields[index].classes.size for index in order])
    chosen = order[areas.cumsum() - areas < _GUESSED_PIXELS].tolist()
    scores = list(thread_map(lambda index: class_scores(stages, fields[index]), chosen, n_jobs))

    sampled = sum(count_classes(one.classes, n_classes) for one in grown) ** (1 - recipe.balance)
    sampled = sampled / np.sum(sampled)
    some = np.hstack([one[:, ::4, ::4].reshape(n_classes, -1) for one in scores])
    shares = estimate_shares(softmax(some[:, :: some.shape[1] // 30_000 + 1].copy()), sampled)
    offsets = (_PRIOR_POWER * np.log(shares / sampled)).astype(np.float32)[:, None, None]

    def complete(index: int) -> Field:
        field = fields[index]
        classes = np.where(field.classes >= 0, field.classes + DRAWN, field.classes)
        if index in chosen:
            absent = count_classes(field.classes, n_classes)[:, None, None] == 0
            own = offsets - _ABSENT * (absent & (np.count_nonzero(~absent) > 1))
            guesses = _spread(softmax(scores[chosen.index(index)] + own), field)
            classes = np.where(classes == UNLABELLED, guesses, classes)
        return replace(field, classes=classes)

    return list(thread_map(complete, range(len(fields)), n_jobs))


def _grow_dots(fields: Sequence[Field], n_classes: int) -> list[Field]:
    """Enlarge tiny strokes, or a model would know them by their noise."""
    counts = np.sum([count_classes(field.classes, n_classes) for field in fields], axis=0)
    if counts.min() >= _DOTS:
        return list(fields)
    values = np.hstack([field.planes[:, field.classes >= 0] for field in fields])
    drawn = np.concatenate([field.classes[field.classes >= 0] for field in fields])
    means = np.array([values[:, drawn == k].mean(axis=1) for k in range(n_classes)])
    gaps = np.sort(np.linalg.norm(means[:, None] - means, axis=2))[:, 1]
    grown, square = [], np.ones((2 * _GROWTH + 1,) * 2, np.uint8)
    for field in fields:
        classes, smooth = field.classes.copy(), np.dstack([blur(p, 0.7) for p in field.planes])
        for k in np.flatnonzero(counts < _DOTS):
            near = (cv2.dilate((field.classes == k).view(np.uint8), square) > 0) & (
                classes == UNLABELLED
            )
            alike = np.linalg.norm(smooth[near] - means[k], axis=1) < gaps[k] / 4
            classes[near] = np.where(alike, k, UNLABELLED)
        grown.append(replace(field, classes=classes))
    return grown


def estimate_shares(probabilities: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """Find the classes' shares by EM, from a model that learned them in the shares `sampled`."""
    shares = sampled
    for _ in range(20):
        corrected = probabilities * (shares / sampled)[:, None].astype(np.float32)
        # Somebody drew each class, so none may dwindle to nothing.
        shares = 0.99 * (corrected / corrected.sum(axis=0)).mean(axis=1) + 0.01 * sampled
    return shares


def _spread(probabilities: np.ndarray, field: Field) -> np.ndarray:
    """The best class at each pixel, after smoothing that stops at the edges of the brightness."""
    slope = magnitude(*derivatives(field.planes[0], 1.0))
    passage = np.exp(-1 / _REACH - (slope / _HOLDING_SLOPE).clip(0, 10))
    drawn = field.classes >= 0
    weights = domain_transform_filter(np.where(drawn, np.float32(_STROKE_WEIGHT), 1), passage)
    for k, plane in enumerate(probabilities):
        votes = np.where(drawn, (field.classes == k) * np.float32(_STROKE_WEIGHT), plane)
        plane += _SMOOTHED_SHARE * (domain_transform_filter(votes, passage) / weights - plane)
    return best_class(probabilities)
