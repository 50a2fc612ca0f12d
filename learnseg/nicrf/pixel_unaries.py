"""The field with unaries from the pixel classifier, learned weights and a refined outline."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np
from scipy.special import logit

from learnseg._parallel import thread_map
from learnseg.edges.shipped import quick_detector
from learnseg.features.filters import blur, snap_to_colours
from learnseg.features.geometry import resized
from learnseg.nicrf.crf import learn_weights, solve
from learnseg.nicrf.search import Trial, normalised_likelihood
from learnseg.segmenters.base import Patch
from learnseg.segmenters.crops import augment_crops
from learnseg.segmenters.objects import TrainingObject
from learnseg.segmenters.window_classifier import WindowClassifier, WindowTrainer, apply_stage
from learnseg.segmenters.windows import Box, CanonicalWindow

if TYPE_CHECKING:
    from learnseg.nicrf.nicrf import NICRF

_PULL = 0.85
_SUREST = 1e-3
# From this many pixels a cell, the outline is worth placing within the cell.
_SNAP_FROM = 1.3


def fit_pixel_field(model: "NICRF", objects: Sequence[TrainingObject], seed: int) -> None:
    """Set the frame, the terms, their weights and the refinement of `model`."""
    fine = CanonicalWindow.around([one.window for one in objects], 4 * model.n_cells)
    detector, n_jobs = quick_detector(), model.n_jobs
    copies = augment_crops(objects, fine, detector, model.n_samples, model.jitter, seed, n_jobs)
    trainer = WindowTrainer(copies, model.n_rounds, seed, n_jobs)
    if model.backbone is not None:
        trainer.add_backbone(model.backbone, model.device, model.cache)
    classifier, shapes, areas = trainer.classifier(fine, detector, _PULL * bool(model.search_steps))

    images = [half.image for half in trainer.halves]
    masks = [resized(copy.mask.astype(np.float32), areas[0].shape[::-1]) for copy in copies]
    unaries = [_log_odds(one) for one in areas]
    # The tables count the first crops only, and copies of one object are neighbours.
    order = np.random.default_rng(seed).permutation(len(images))
    model._fit_pairs(np.array(images)[order], np.array(masks)[order])
    pairs, n_iterations = model.pairs_, model.n_iterations
    weights = learn_weights(images, unaries, masks, pairs, n_iterations=n_iterations, n_jobs=n_jobs)

    def marginals(index: int) -> np.ndarray:
        result = solve(unaries[index], pairs.look_up(images[index]), weights, n_iterations)
        assert result.marginals is not None
        return result.marginals[..., 1].astype(np.float32)

    solved = list(thread_map(marginals, range(len(images)), n_jobs))
    model.refinement_ = trainer.refinement(shapes, solved)
    model.frame_, model.usual_box_ = CanonicalWindow(*pairs.shape), classifier.usual.reshape(2, 2)
    model.unaries_, model.weights_ = classifier, weights


def run_pixel_field(model: "NICRF", pixels: np.ndarray, window: Box) -> tuple[Trial, Patch]:
    classifier, stage = model.unaries_, model.refinement_
    assert isinstance(classifier, WindowClassifier) and stage is not None
    view = classifier.view
    network = view.open(model.backbone, model.device, model.cache) if view else None
    crop, shape, areas = classifier.areas(classifier.crop(pixels, window, network))
    unaries, costs = _log_odds(areas), model.pairs_.look_up(crop.halved().image)
    result = solve(unaries, costs, model.weights_, model.n_iterations)
    assert result.marginals is not None
    refined = apply_stage(stage, crop, shape, result.marginals[..., 1].astype(np.float32))

    frame, window = classifier.frame, classifier.frame.window_of_view(window, crop.view)
    patch = Patch(*frame.paste(blur(refined, 0.8), window, pixels.shape))
    x0, y0, x1, y1 = frame.extent(window)
    cell = np.sqrt((x1 - x0) * (y1 - y0) / refined.size)
    if cell >= _SNAP_FROM:
        snapped = snap_to_colours(patch.values, pixels[patch.place], cell)
        patch = Patch(patch.top, patch.left, cv2.min(snapped, 1))
    likelihood = normalised_likelihood(model.weights_.log_odds(unaries), result.labels)
    return Trial(window, unaries, result, likelihood), patch


def _log_odds(areas: np.ndarray) -> np.ndarray:
    return logit(areas.clip(_SUREST, 1 - _SUREST))[None]
