"""The labels define the task: one estimator, with no tuning, on different kinds of label."""

import logging

import numpy as np
import pytest
from scipy import ndimage

import learnseg as ls
from learnseg.datasets import make_gestalt, make_shapes
from learnseg.edges.training import LabelledImages, candidate_shortfall
from learnseg.labels import region_borders
from learnseg.pixels import InputFormat

FEW_TREES = {"n_trees": 60, "learning_rate": 0.25, "batch_samples": 6000, "feature_budget": None}


def bel(**parameters):
    return ls.BEL(booster_params=FEW_TREES, **parameters)


def blobs(seed, n_channels=1):
    """A noisy image whose last channel shows some blobs, and their mask."""
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(96, 96, n_channels)), (6, 6, 0))
    shown = fields > np.quantile(fields, 0.7, axis=(0, 1))
    return (0.3 + 0.3 * shown + rng.normal(0, 0.05, shown.shape)).clip(0, 1), shown[..., -1]


def membranes(seed):
    rng = np.random.default_rng(seed)
    seeds = np.zeros((96, 96), int)
    seeds[*rng.integers(96, size=(2, 12))] = np.arange(1, 13)
    cells = seeds[*ndimage.distance_transform_edt(seeds == 0, return_indices=True)[1]]
    walls = ndimage.gaussian_filter(region_borders(cells) * 1.0, 1.2)
    return (0.7 - walls + rng.normal(0, 0.04, walls.shape)).clip(0, 1), cells


def sets(make, n_train):
    pairs = [make(seed) for seed in range(n_train + 2)]
    return [list(map(list, zip(*part, strict=True))) for part in (pairs[2:], pairs[:2])]


def ods(model, images, labels):
    maps = model.predict(images)
    return ls.evaluate_boundaries(maps, labels, target=model.target_, tolerance=0.015).ods


def test_areas_in_one_of_five_channels_of_twelve_bits(caplog):
    def deep(seed):
        image, mask = blobs(seed, 5)
        return (image * 4095).astype(np.uint16), mask

    train, test = sets(deep, 2)
    with caplog.at_level(logging.INFO, "learnseg"):
        model = bel().fit(*train)
    assert "taken as areas" in caplog.text
    assert model.score(*test) > 0.9
    with pytest.raises(ValueError, match="5 channels, but this one has 3"):
        model.detect(np.zeros((9, 9, 3)))


def test_scribbles_on_one_image():
    (images, masks), test = sets(blobs, 1)
    scribbles = np.zeros((96, 96), np.uint8)
    scribbles[::12] = np.where(masks[0], 1, 2)[::12]
    model = bel(target="scribbles").fit(images, [scribbles])
    assert ls.metrics.evaluate_areas(model.predict(test[0]), test[1]).f1 > 0.85


def test_a_single_stroke_on_an_odd_row_is_enough_and_gives_no_score():
    (images, masks), test = sets(blobs, 2)
    strokes = np.zeros((2, 96, 96), np.uint8)
    for stroke, mask in zip(strokes, masks, strict=True):
        row = mask.sum(axis=1).argmax() | 1
        stroke[row] = np.where(mask[row], 1, 2)
    model = bel(target="scribbles").fit(images, list(strokes))
    assert model.holdout_score_ is None
    assert ls.metrics.evaluate_areas(model.predict(test[0]), test[1]).f1 > 0.8


def test_the_only_marked_image_is_not_held_out():
    image, mask = blobs(0)
    blank = np.random.default_rng(0).normal(0.3, 0.05, image.shape)
    for position in 0, 4:
        images, labels = [blank] * 8, [np.zeros_like(mask)] * 8
        images[position], labels[position] = image, mask
        model = bel(n_stages=1).fit(images, labels)
        assert model.holdout_score_ is None and model.score([image], [mask]) > 0.9


def test_outlines_of_masks():
    train, test = sets(blobs, 2)
    model = bel(target="outline").fit(*train)
    assert model.sites_ == "candidates" and ods(model, *test) > 0.95


def test_ridges_between_regions_are_found_once_and_not_on_both_flanks():
    train, test = sets(membranes, 2)
    with pytest.raises(ValueError, match="ambiguous"):
        bel().fit(*train)
    model = bel(target="regions").fit(*train)
    assert model.sites_ == "all" and ods(model, *test) > 0.95


def test_thick_lines_are_thinned():
    images, lines = make_shapes(5, 96, random_state=1)
    thick = [ndimage.binary_dilation(one) for one in lines[:3]]
    model = bel(target="lines").fit(images[:3], thick)
    assert ods(model, images[3:], lines[3:]) > 0.85


def test_only_the_labelled_kind_of_edge_is_found():
    def upright_sides(seed):
        image, mask = blobs(seed)
        down, across = np.gradient(ndimage.gaussian_filter(mask * 1.0, 2))
        return image, region_borders(mask) & (np.abs(across) > np.abs(down))

    train, test = sets(upright_sides, 3)
    # Finding the whole outline would score about 0.67.
    assert ods(bel().fit(*train), *test) > 0.82


@pytest.mark.parametrize("law", ["parallelism", "modal", "alternate"])
def test_candidates_fall_short_of_illusory_contours(law):
    stimuli = make_gestalt(law, 20)
    images, labels = [s.image for s in stimuli], [s.label for s in stimuli]
    assert candidate_shortfall(
        LabelledImages(images, labels, [None] * 20, "lines", InputFormat(1, None))
    )


def test_blank_labels_are_refused():
    image, mask = blobs(0)
    with pytest.raises(ValueError, match="must mark some of the labelled pixels"):
        bel(target="areas").fit([image], [np.zeros_like(mask)])
    with pytest.raises(ValueError, match="every pixel is ignored"):
        bel(target="areas").fit([image], [mask], [np.ones_like(mask)])


def test_areas_are_found_in_a_much_darker_image():
    images, masks = zip(*map(blobs, range(4)), strict=True)
    model = bel(target="areas", n_stages=1, holdout=0).fit(images[:3], masks[:3])
    darker = (images[3] * 0.55 + 0.3 * np.median(images[3])).astype(images[3].dtype)
    assert model.score([darker], masks[3:]) > 0.85
