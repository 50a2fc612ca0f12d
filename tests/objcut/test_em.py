from dataclasses import replace

import cv2
import numpy as np
import pytest

from learnseg.metrics.masks import mask_iou
from learnseg.objcut import Exemplars, Shape, Views
from learnseg.objcut.detection import extract_roi
from learnseg.objcut.energy import EnergyWeights, ImageTerms, learn_weights
from learnseg.objcut.objcut import obj_cut

BOX = 15, 15, 55, 55
WEDGE = np.pad(np.tri(40, dtype=bool), 15)
DISC = cv2.circle(np.zeros((70, 70), np.uint8), (35, 35), 20, 1, -1) > 0
MODEL = Exemplars.from_masks([WEDGE, DISC])
TERMS = EnergyWeights(shape=0.5, colour=1, prior=0.5, contrast=4)


def painted(mask):
    noise = np.random.default_rng(0).integers(30, size=(*mask.shape, 3))
    return (np.where(mask[..., None], (200, 40, 40), (40, 120, 40)) + noise).astype(np.uint8)


def cut(image, terms=TERMS):
    return obj_cut(image, MODEL, Views(box=BOX), terms, 8, 5, np.random.default_rng(0))


def test_the_unaries_are_the_weighted_mean_of_each_samples_own():
    terms, weights = ImageTerms(painted(WEDGE), Views()), replace(TERMS, part_colour=1)
    samples = [MODEL.shape(k, BOX, (70, 70), weight) for k, weight in enumerate((0.5, 0.3, 0.2))]
    each = [s.weight * terms.cut([replace(s, weight=1.0)], weights).log_odds for s in samples]
    assert np.allclose(terms.cut(samples, weights).log_odds, sum(each), atol=1e-4)


def test_colour_mends_the_shape_and_shape_rejects_a_far_patch_of_that_colour():
    truth, patch = WEDGE.copy(), np.zeros_like(WEDGE)
    truth[30:40, 11:15], patch[2:12, 56:68] = True, True
    image = painted(truth | patch)
    outcome = cut(image)
    assert (outcome.labels != truth).sum() < 15
    assert len(outcome.energies) < 5
    assert cut(image, replace(TERMS, shape=0)).labels[patch].all()
    assert not cut(image, EnergyWeights(5, 0, 0.5, 0)).labels[30:40, 11].any()


@pytest.mark.parametrize("mask", [WEDGE, WEDGE[:, ::-1], DISC])
def test_exemplars_follow_edges_or_a_labelling(mask):
    by_edges = MODEL.propose(painted(mask), Views(box=BOX)).best()
    blind = MODEL.propose(np.zeros((70, 70, 3), np.uint8), Views(box=BOX))
    samples = blind.sample(30, np.random.default_rng(0), mask)
    assert sum(one.weight for one in samples) == pytest.approx(1)
    for shape in by_edges, blind.best(mask), samples[0]:
        assert (shape.mask != mask).sum() < 0.15 * mask.sum()


def test_results_in_the_region_of_interest_lead_back_to_the_image():
    found = extract_roi(painted(WEDGE), (0, 0, 70, 70), BOX)
    assert found.pixels.shape == (116, 116, 3)
    assert found.roi.map_box(found.box) == pytest.approx(BOX)
    shape = MODEL.shape(0, found.box, (116, 116))
    assert (found.shape_in_image(shape).mask != WEDGE).sum() < 0.1 * WEDGE.sum()
    assert np.array_equal(found.part_map(shape, WEDGE), np.where(WEDGE, 0, -1))
    assert np.array_equal(found.patch(found.pixels[..., 0] > 135).whole_mask((70, 70)), WEDGE)


def test_a_white_leg_is_kept_though_a_wall_is_white_too():
    image = np.full((80, 80, 3), (40, 120, 40), np.uint8)
    image[:28], image[20:40, 10:70], image[40:70, 20:28] = 255, 0, 255
    boxes = (10, 20, 69, 39), (20, 40, 27, 69)
    outlines = tuple(np.array([(a, b), (c, b), (c, d), (a, d)], float) for a, b, c, d in boxes)
    pose, terms = (
        Shape((80, 80), outlines, np.arange(2), np.ones((2, 4))),
        ImageTerms(image, Views()),
    )
    leg, wall = (60, 24), (14, 40)
    whole, by_part = terms.colour([pose], None), terms.part_colour([pose], None)
    assert whole[leg] < 0 < by_part[leg] and by_part[wall] < 0


@pytest.mark.parametrize("reliable", ["shape", "classifier"])
def test_the_weights_favour_the_term_that_was_right_on_held_out_objects(reliable):
    rng, trials = np.random.default_rng(0), []
    for _ in range(4):
        wrong = rng.integers(-9, 10, 2)
        box = BOX if reliable == "shape" else BOX + np.tile(wrong, 2)
        guess = np.roll(WEDGE, wrong, (0, 1)) if reliable == "shape" else WEDGE
        terms = ImageTerms(painted(WEDGE & False), Views(probability=0.1 + 0.8 * guess))
        trials.append((terms, [MODEL.shape(0, box, (70, 70))], WEDGE))
    weights = learn_weights(trials, EnergyWeights.preset(True))
    assert (weights.shape > 2 * weights.classifier) == (reliable == "shape")
    assert all(
        mask_iou(terms.cut(poses, weights).labels, WEDGE) > 0.8 for terms, poses, _ in trials
    )
