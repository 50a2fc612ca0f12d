"""Turn strokes into whole masks, from which a better model can be learned (self-training).

Strokes lie in the middles of regions, and give a rare class as many pixels as a common one. So a
model of the strokes alone has never seen a border, and finds too much of a rare class.

1. Spread the strokes over pixels of their colour, where that is safe. Fit one stage on them.
2. Estimate each class's true share of the pixels, and correct the scores for it: Saerens, Latinne
   and Decaestecker, "Adjusting the outputs of a classifier to new a priori probabilities", 2002.
3. Give each unlabelled pixel its best class.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from learnseg._parallel import thread_map
from learnseg.features.filters import blur
from learnseg.labels.sets import some_items
from learnseg.semantic.copies import DRAWN, NO_DATA, UNLABELLED, Field, count_classes
from learnseg.semantic.recipe import Recipe
from learnseg.semantic.stages import best_class, class_scores, fit_stages, softmax

logger = logging.getLogger("learnseg")

# Of larger sets, tiles of about so many pixels get guesses. The others keep just their strokes.
_GUESSED_PIXELS = 2_500_000
# The scores of a regularised model are too even, and the blur around a thin class looks like it.
_PRIOR_POWER = 1.7
# What a class's score loses in an image that has strokes of two others but none of its own.
_ABSENT = np.float32(3)
# A class with fewer pixels than this also takes those of its colour within so many of them.
_DOTS, _GROWTH = 300, 20
# A colour is a class's own if its strokes have it, and others lack it, but for this share.
_EXCEPTIONS = 0.03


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


def warn_of_a_page(labels: Sequence[np.ndarray], names: Sequence[str]) -> None:
    """Say so if one class looks like the page around strokes of several others."""
    if len(names) < 3:
        return
    some = [labels[k] for k in some_items(range(len(labels)))[::3]]
    counts = sum(np.bincount(one[one >= 0], minlength=len(names)) for one in some)
    page = int(np.argmax(counts))
    share = np.max(counts) / sum(one.size for one in some)
    rests = [np.where(one == page, np.int16(-1), one) for one in some]
    stroked = [are_strokes(one) and _are_long(one >= 0) for one in rests if one.max() >= 0]
    if share > 0.7 and 2 * sum(stroked) > len(stroked):
        logger.warning(
            "%s covers %.0f%% of the labels and is learned as a class, but the others look like "
            "strokes. If it is only the page, train again with --unlabelled '%s' (in Python, "
            "unlabelled=...)",
            *(names[page], 100 * share, names[page]),
        )


def _are_long(marked: np.ndarray) -> bool:
    """Whether the marks are on average far longer than wide, as small objects are not."""
    pixels = marked.view(np.uint8)
    width = 4 * cv2.distanceTransform(pixels, cv2.DIST_L2, 5)[marked].mean() - 2
    return bool(marked.sum() >= 3 * max(width, 1) ** 2 * (cv2.connectedComponents(pixels)[0] - 1))


def complete_strokes(
    fields: Sequence[Field],
    n_classes: int,
    recipe: Recipe,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> list[Field]:
    """Return the fields with a guess at each unlabelled pixel, and with strokes marked `DRAWN`."""
    grown = _grow(fields, n_classes)
    stages = fit_stages(grown, n_classes, recipe, rng, n_jobs)
    # A backbone smears what is thinner than its cells, so a stage without it has half the say.
    blind = [replace(one, codes=None) for one in grown if one.codes is not None]
    blind_stages = fit_stages(blind, n_classes, recipe, rng, n_jobs) if blind else ()

    def guess(index: int) -> np.ndarray:
        found = class_scores(stages, fields[index])
        if blind_stages:
            found = (found + class_scores(blind_stages, replace(fields[index], codes=None))) / 2
        return found

    order = rng.permutation(len(fields))
    areas = np.array([fields[index].classes.size for index in order])
    chosen = order[areas.cumsum() - areas < _GUESSED_PIXELS].tolist()
    scores = list(thread_map(guess, chosen, n_jobs))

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
            guesses = best_class(scores[chosen.index(index)] + own)
            classes = np.where(classes == UNLABELLED, guesses, classes)
        return replace(field, classes=classes)

    return list(thread_map(complete, range(len(fields)), n_jobs))


def _grow(fields: Sequence[Field], n_classes: int) -> list[Field]:
    """Give a class all pixels of a colour that is its own, and tiny strokes those nearby.

    The first shows a model where the borders are. Without the second, it would know tiny strokes
    by their noise.
    """

    def colours(field: Field) -> np.ndarray:
        return np.dstack([blur(plane, 0.7) for plane in field.planes])

    values = np.vstack([colours(field)[field.classes >= 0] for field in fields])
    drawn = np.concatenate([field.classes[field.classes >= 0] for field in fields])
    means = np.array([values[drawn == k].mean(axis=0) for k in range(n_classes)])
    radii = np.sort(np.linalg.norm(means[:, None] - means, axis=2))[:, 1] / 4

    def alike(found: np.ndarray, k: int) -> np.ndarray:
        return np.linalg.norm(found - means[k], axis=1) < radii[k]

    # How many of each class's pixels have each class's colour.
    counts = np.bincount(drawn)
    matches = np.array([np.bincount(drawn, alike(values, k)) / counts for k in range(n_classes)])
    is_own = (np.abs(matches - np.eye(n_classes)) < _EXCEPTIONS).all(axis=1) & (counts >= _DOTS)
    growing, square = (
        np.flatnonzero(is_own | (counts < _DOTS)),
        np.ones((2 * _GROWTH + 1,) * 2, "u1"),
    )

    def grow(field: Field) -> Field:
        classes, found = field.classes.copy(), colours(field)
        for k in growing:
            free = classes == UNLABELLED
            if not is_own[k]:
                free &= cv2.dilate((field.classes == k).view(np.uint8), square) > 0
            classes[free] = np.where(alike(found[free], int(k)), k, UNLABELLED)
        return replace(field, classes=classes)

    return list(map(grow, fields) if len(growing) else fields)


def estimate_shares(probabilities: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    """Find the classes' shares by EM, from a model that learned them in the shares `sampled`."""
    shares = sampled
    for _ in range(20):
        corrected = probabilities * (shares / sampled)[:, None].astype(np.float32)
        # Somebody drew each class, so none may dwindle to nothing.
        shares = 0.99 * (corrected / corrected.sum(axis=0)).mean(axis=1) + 0.01 * sampled
    return shares
