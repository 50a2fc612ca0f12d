import logging
import pickle
from copy import copy
from functools import cache

import cv2
import numpy as np
import pytest
from scipy import ndimage
from sklearn.exceptions import NotFittedError

import learnseg as ls
from learnseg.semantic.copies import NO_DATA, UNLABELLED, Copier, Field
from learnseg.semantic.lighting import Swatches, find_bearing
from learnseg.semantic.recipe import Recipe
from learnseg.semantic.stages import best_class
from learnseg.semantic.strokes import are_strokes, estimate_shares


def regions(seed, shape=(96, 96), count=3):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 9)
    return np.digitize(smooth, np.quantile(smooth, np.arange(1, count) / count)).astype(np.uint8)


def scene(seed, shape=(96, 96)):
    """Dark, rough and bright regions."""
    classes = regions(seed, shape)
    noise = np.random.default_rng(seed).normal(size=shape) * np.take([3, 20, 3], classes)
    return (np.take([70, 100, 140], classes) + noise).clip(0, 255).astype(np.uint8), classes


def strokes_on(classes):
    lines = np.zeros(classes.shape, bool)
    lines[10::25] = True
    inside = ndimage.minimum_filter(classes, 5) == ndimage.maximum_filter(classes, 5)
    return np.where(lines & inside, classes + 1, 0).astype(np.uint8)


def quick(**parameters):
    return ls.SemanticSegmenter(**{"effort": 0.05, "n_jobs": 1, **parameters})


IMAGES, MASKS = zip(*map(scene, range(3)), strict=True)
NEW, TRUTH = scene(9)


@cache
def fitted():
    return quick().fit(IMAGES, MASKS)


def test_masks_teach_three_classes():
    probabilities = fitted().segment_proba(NEW)
    assert (probabilities.shape, probabilities.dtype) == ((96, 96, 3), np.float32)
    np.testing.assert_allclose(probabilities.sum(axis=2), 1, atol=1e-5)
    np.testing.assert_array_equal(probabilities.argmax(axis=2), fitted().predict([NEW])[0])
    expected = ls.metrics.evaluate_classes(fitted().predict([NEW]), [TRUTH]).iou
    assert fitted().score([NEW], [TRUTH]) == pytest.approx(expected)
    assert expected > 0.85


def test_strokes_teach_them_too(caplog):
    with caplog.at_level(logging.INFO, "learnseg"):
        model = quick(unlabelled=0, effort=0.5).fit(IMAGES, list(map(strokes_on, MASKS)))
    assert "strokes" in caplog.text
    assert model.classes_.tolist() == [1, 2, 3]
    assert model.score([NEW], [TRUTH + 1]) > 0.75


@pytest.mark.parametrize(
    "changed",
    [NEW * 0.5, NEW * 2.0, NEW + 90.0, NEW / 255, NEW * np.uint16(9), NEW - np.int32(500)],
)
def test_gain_offset_and_type_change_nothing(changed):
    assert np.mean(fitted().segment(changed) == fitted().segment(NEW)) > 0.999


def test_an_undeclared_fill_value_leaves_the_exposure_alone():
    framed = np.pad(NEW.astype(np.int16), [(0, 0), (0, 60)], constant_values=-9999)
    plain, filled = map(fitted().measure_exposure, (NEW, framed))
    np.testing.assert_allclose([filled.centre, filled.spread], [plain.centre, plain.spread])


def test_an_empty_field_is_not_stretched_into_objects():
    rng = np.random.default_rng(0)
    masks = [regions(seed, count=6) == 5 for seed in range(3)]
    model = quick().fit([rng.normal(20, 2, (96, 96)) + 60 * mask for mask in masks], masks)
    assert model.segment(rng.normal(20, 2, (96, 96))).mean() < 0.01
    assert not model.segment(np.full((20, 20), 20.0)).any()


def phases(seed, share):
    rng = np.random.default_rng(seed)
    smooth = ndimage.gaussian_filter(rng.normal(size=(128, 128)), 5)
    mask = smooth > np.quantile(smooth, 1 - share)
    return rng.normal(80 + 70 * mask, 12), mask


@cache
def model_of_phases():
    return quick(effort=0.3).fit(*zip(*(phases(seed, 0.25) for seed in range(3)), strict=True))


@pytest.mark.parametrize("share", [0.05, 0.7, 0.93])
def test_a_class_may_cover_far_more_or_less_than_in_training(share):
    image, mask = phases(9, share)
    assert np.mean(model_of_phases().segment(image) == mask) > 0.98


def test_shading_is_not_taken_for_a_second_class():
    shaded = np.random.default_rng(0).normal(np.tile(np.linspace(60, 100, 128), (128, 1)), 3)
    assert model_of_phases().measure_exposure(shaded).centre == pytest.approx(80, abs=1)


@pytest.mark.parametrize("margins", [[(50, 50), (50, 50)], [(0, 100), (0, 0)], [(0, 0), (80, 0)]])
def test_padding_leaves_the_exposure_alone(margins):
    plain, padded = map(fitted().measure_exposure, (NEW, np.pad(NEW, margins)))
    np.testing.assert_allclose([padded.centre, padded.spread], [plain.centre, plain.spread])


def test_a_black_background_is_no_padding():
    disc = np.hypot(*np.indices((96, 96)) - 48) < 15
    assert model_of_phases().measure_exposure(NEW * disc).centre < 0.5 * NEW.min()


@pytest.mark.parametrize("from_strokes", [False, True])
def test_many_levels_of_grey(from_strokes):
    rng = np.random.default_rng(0)
    masks = [np.kron(rng.integers(1, 7, (8, 8)), np.ones((16, 16), int)) for _ in range(4)]
    images = [rng.normal(30 * mask, 8) for mask in masks]
    labels = [strokes_on(mask - 1) if from_strokes else mask for mask in masks[:3]]
    model = quick(unlabelled=0, effort=1 if from_strokes else 0.3).fit(images[:3], labels)
    assert model.score(images[3:], masks[3:]) > 0.9


@pytest.mark.parametrize("slope", [0, 1])
def test_classes_may_differ_only_in_direction(slope):
    rng, (y, x) = np.random.default_rng(0), np.indices((96, 96))
    masks = [regions(seed, count=2) for seed in range(4)]
    waves = (np.sin(np.where(mask, x + slope * y, y - slope * x)) for mask in masks)
    images = [rng.normal(40 * one, 10) for one in waves]
    assert quick(effort=0.5).fit(images[:3], masks[:3]).score(images[3:], masks[3:]) > 0.75


def test_results_are_in_the_labels_own_values_or_colours():
    colours = np.uint8([[0, 0, 200], [0, 180, 0], [250, 0, 0]])
    for values in np.int32([3, 7, 1000]), colours:
        model = quick().fit(IMAGES, [values[mask] for mask in MASKS])
        np.testing.assert_array_equal(model.classes_, values)
        assert model.segment(NEW).dtype == values.dtype
        np.testing.assert_array_equal(model.segment(NEW), values[fitted().segment(NEW)])


def test_images_are_upright_if_several_have_the_same_classes_on_top():
    def upright(masks):
        rng = np.random.default_rng(0)
        swatches = [Swatches.draw(np.zeros((96, 96, 1)), one, rng) for one in masks]
        return find_bearing(swatches) == "upright"

    landscapes = [np.int16(np.indices((96, 96))[0] > horizon) for horizon in (30, 40, 50, 60)]
    assert upright(landscapes)
    assert not upright(landscapes[:1])
    assert not upright([np.rot90(one, turns) for turns, one in enumerate(landscapes)])
    assert not upright([regions(seed).astype(np.int16) for seed in range(6)])


def test_fifty_colours():
    rng = np.random.default_rng(0)
    palette = 30 + 60 * np.array(list(np.ndindex(4, 4, 4)))[:50]
    masks = [np.kron(rng.permutation(50).reshape(5, 10), np.ones((12, 12), int)) for _ in range(4)]
    images = [np.uint8(palette[mask] + rng.uniform(-9, 9, (60, 120, 3))) for mask in masks]
    assert quick().fit(images[:3], masks[:3]).score(images[3:], masks[3:]) > 0.7


@pytest.mark.parametrize("n_channels", [2, 3, 8, 60])
def test_the_telling_channel_may_be_in_any_units(n_channels):
    def bands(seed):
        mask = regions(seed, count=2)
        values = np.random.default_rng(seed).normal(5000, 900, (96, 96, n_channels))
        values[..., 1] = values[..., 1] * 1e-7 + 1e-3 * mask
        return values, mask

    images, masks = zip(*map(bands, range(4)), strict=True)
    assert quick().fit(images[:3], masks[:3]).score(images[3:], masks[3:]) > 0.9


def test_calibrated_values_are_kept_when_images_hold_different_classes(tmp_path):
    def tile(seed, low):
        mask = regions(seed, (64, 64), 2) + np.uint8(low)
        noise = np.random.default_rng(seed).normal(0, 40, mask.shape)
        return np.uint16(1000 + 400.0 * mask + noise), mask

    images, masks = zip(*(tile(seed, seed % 3) for seed in range(9)), strict=True)
    quick().fit(images[:6], masks[:6]).save(tmp_path / "model.h5")
    model = ls.load(tmp_path / "model.h5")
    assert model.exposure_ is not None
    assert fitted().exposure_ is None
    assert model.score(images[6:], masks[6:]) > 0.9
    assert (model.segment(np.full((9, 9), 2200, np.uint16)) == 3).all()


def test_ignored_and_missing_pixels_are_left_out():
    hidden = np.zeros((96, 96), bool)
    hidden[:, :60] = True
    wrong = [np.where(hidden, 2 - mask, mask) for mask in MASKS]
    ignoring = quick().fit(IMAGES, wrong, [hidden] * 3)
    gappy = quick().fit([np.where(hidden, np.nan, image) for image in IMAGES], wrong)
    assert min(ignoring.score([NEW], [TRUTH]), gappy.score([NEW], [TRUTH])) > 0.75
    assert np.isfinite(gappy.segment_proba(np.where(hidden, np.nan, NEW))).all()


@pytest.mark.parametrize("width", [1, 5])
def test_strokes_far_from_plain_borders_still_find_them(width):
    truth = np.tile(np.repeat(np.uint8([1, 2, 3]), 60), (80, 1))
    image = np.random.default_rng(0).normal(np.take([0, 65, 100, 205], truth), 5)
    strokes = truth * (np.abs(np.arange(180) % 60 - 30) < width / 2)
    found = quick(unlabelled=0, effort=0.3).fit([image], [strokes]).segment(image)
    assert np.mean(found == truth) > (0.985 if width > 1 else 0.9)


def test_tiny_strokes_on_one_large_image():
    truth = regions(0, (100, 1500), 2)
    image = np.random.default_rng(0).normal(100 + 50.0 * truth, 5)
    strokes = np.zeros_like(truth)
    for k in 0, 1:
        deepest = ndimage.distance_transform_edt(truth == k).argmax()
        strokes.flat[deepest : deepest + 3] = k + 1
    found = quick(unlabelled=0).fit([image], [strokes]).segment(image)
    assert np.mean(found == truth + 1) > 0.9


@pytest.mark.parametrize("shape", [(1, 1), (2, 70), (33, 5)])
def test_any_size_goes(shape):
    assert fitted().segment(NEW[: shape[0], : shape[1]]).shape == shape


def test_tiles_and_blocks_agree_with_the_whole_image():
    image = scene(4, (64, 2400))[0]
    whole = copy(fitted())
    whole.reach = 5000
    assert len(fitted()._tiles(image.shape)) > len(whole._tiles(image.shape)) == 1
    expected = whole.segment_proba(image)
    np.testing.assert_allclose(fitted().segment_proba(image), expected, atol=0.03)
    start, reach = 20 * whole.alignment, fitted().reach
    block = fitted().segment_proba(image[:, start:1300], fitted().measure_exposure(image))
    inner = expected[:, start + reach : 1300 - reach]
    np.testing.assert_allclose(block[:, reach:-reach], inner, atol=0.03)


@pytest.mark.parametrize("labels", [[mask + 1 for mask in MASKS], list(map(strokes_on, MASKS))])
def test_threads_change_no_bit_but_seeds_do(labels):
    unlabelled = None if labels[0].all() else 0
    one, three, other = (
        quick(unlabelled=unlabelled, **options).fit(IMAGES, labels).segment_proba(NEW)
        for options in ({}, {"n_jobs": 3}, {"random_state": 1})
    )
    np.testing.assert_array_equal(one, three)
    assert (one != other).any()


def parity(image):
    return image % 2


def coarse_parity(image):
    return cv2.resize(np.float32(image % 2), (24, 24), interpolation=cv2.INTER_AREA)[..., None]


@pytest.mark.parametrize("extra", [{"views": [parity]}, {"backbone": coarse_parity}])
def test_views_and_backbones_show_what_filters_cannot_see(extra, tmp_path):
    masks = [regions(seed, count=2) for seed in range(4)]
    rng = np.random.default_rng(0)
    images = [2 * rng.integers(128, size=(96, 96), dtype=np.uint8) + mask for mask in masks]
    model = quick(**extra).fit(images[:3], masks[:3])
    assert model.score(images[3:], masks[3:]) > 0.8
    model.save(tmp_path / "model.h5")
    with pytest.raises(ValueError, match="pass"):
        ls.load(tmp_path / "model.h5")
    again = ls.load(tmp_path / "model.h5", **extra)
    np.testing.assert_array_equal(again.segment_proba(images[3]), model.segment_proba(images[3]))


def test_files_and_pickles_give_the_same_bits(tmp_path):
    fitted().save(tmp_path / "model.h5")
    for again in ls.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(fitted())):
        np.testing.assert_array_equal(again.segment_proba(NEW), fitted().segment_proba(NEW))


@pytest.mark.parametrize(
    ("parameters", "images", "labels", "cause"),
    [
        ({}, IMAGES, MASKS[:2], "3 images but 2 labels"),
        ({}, [NEW], [TRUTH[:90]], "96×96 pixels, but its label has 96×90"),
        ({}, [NEW], [TRUTH * 0], "single class"),
        ({"unlabelled": 0}, [NEW], [TRUTH // 2], "single class"),
        ({"unlabelled": 0}, [NEW], [TRUTH * 0], "ignored or unlabelled"),
        (
            {},
            [NEW],
            [
                np.kron(
                    np.random.default_rng(0).permutation(64).reshape(8, 8), np.ones((12, 12), int)
                )
            ],
            "64 classes",
        ),
        ({}, [np.where(TRUTH == 2, np.nan, NEW)], [TRUTH], "class 2 has no labelled pixel"),
        ({"effort": 0}, [NEW], [TRUTH], "effort"),
        ({"views": ["grey"]}, [NEW], [TRUTH], "function of the image"),
        ({"device": "cuda"}, [NEW], [TRUTH], "no backbone"),
        ({"cache": "folder"}, [NEW], [TRUTH], "no backbone"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(parameters, images, labels, cause):
    model = copy(fitted()).set_params(**parameters)
    with pytest.raises(ValueError, match=cause):
        model.fit(images, labels)
    assert model.stages_ is fitted().stages_


def test_misuse_after_fit_is_refused():
    with pytest.raises(NotFittedError):
        quick().segment(NEW)
    with pytest.raises(ValueError, match="1 channels"):
        fitted().segment(np.dstack([NEW] * 5))
    with pytest.raises(ValueError, match="effort was changed after fit"):
        copy(fitted()).set_params(effort=2).segment(NEW)


def test_a_mask_of_a_small_part_is_no_stroke():
    part = np.full((400, 400), UNLABELLED, np.int16)
    part[:96, :96] = TRUTH
    assert not are_strokes(part)
    part[:96, :96] = strokes_on(TRUTH).astype(np.int16) - 1
    assert are_strokes(part)
    assert not are_strokes(np.where(part < 0, np.int16(NO_DATA), part))


def test_em_finds_the_true_shares():
    rng = np.random.default_rng(0)
    values = rng.normal(np.where(rng.random(20_000) < 0.1, 1.5, -1.5))
    second = 1 / (1 + np.exp(-3 * values))
    shares = estimate_shares(np.array([1 - second, second]), np.array([0.5, 0.5]))
    np.testing.assert_allclose(shares, [0.9, 0.1], atol=0.015)


def test_weights_undo_the_uneven_sampling():
    rng, classes = np.random.default_rng(0), np.int16(regions(0, count=10) == 9)
    copier = Copier([Field(np.zeros((1, 96, 96), "f4"), 0, classes)], Recipe(), rng)
    pixels, weights = copier.sample(classes, 5000, rng)
    assert classes.ravel()[pixels].mean() > 0.2
    assert np.average(classes.ravel()[pixels], weights=weights) == pytest.approx(0.1, abs=0.01)


def test_the_best_class_is_the_first_greatest():
    scores = np.random.default_rng(0).integers(4, size=(7, 20, 20)).astype(np.float32)
    np.testing.assert_array_equal(best_class(scores), scores.argmax(axis=0))


def test_thin_soft_strokes_have_the_colour_of_wide_ones():
    def page(width):
        drawn = np.full((60, 80, 3), 255, np.uint8)
        drawn[15 : 15 + width, 5:75], drawn[35 : 35 + width, 5:75] = (255, 0, 0), (0, 0, 255)
        return cv2.GaussianBlur(drawn, (0, 0), 0.7)

    classes, _ = ls.labels.read_classes([page(3), page(12)], unlabelled="white")
    assert classes.names == ("#0000ff", "#ff0000")
