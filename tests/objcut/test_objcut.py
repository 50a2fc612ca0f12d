import copy

import cv2
import numpy as np
import pytest
from skimage import data
from sklearn.exceptions import NotFittedError

import learnseg as ls
from learnseg.finding.finder import _certainty
from learnseg.metrics.masks import mask_iou
from learnseg.objcut import ObjCut, detection
from learnseg.pixels import InputFormat


def ground(seed, size):
    noise = np.random.default_rng(seed).normal(size=(size[0] // 4, size[1] // 4, 3))
    return ((70, 140, 60) + 14 * cv2.resize(noise, size[::-1])).clip(0, 255).astype(np.uint8)


def ball(seed, size=(80, 100), centre=(50, 40), radius=22):
    mask = cv2.circle(np.zeros(size, np.uint8), centre, radius, 1, -1) > 0
    image = ground(seed, size)
    image[mask] = 190 + 5 * (seed % 9), 60, 40
    return image, mask


def horse(left=20, mirrored=False):
    mask = np.zeros((200, 400), bool)
    mask[40:171, left : left + 160] = cv2.resize(1.0 - data.horse(), (160, 131)) > 0.5
    image = ground(0, mask.shape)
    image[mask] = image[mask] // 2 + np.uint8([70, 0, 5])
    return (image[:, ::-1], mask[:, ::-1]) if mirrored else (image, mask)


@pytest.fixture(scope="module")
def balls():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(detection, "_EMPTY_SCENES", 6)
        return ObjCut(shapes="exemplars", n_jobs=1).fit(*zip(*map(ball, range(3)), strict=True))


@pytest.fixture(scope="module")
def shipped():
    return ls.load("horse")


def test_a_class_that_looks_the_same_upside_down_is_found(balls):
    image, mask = ball(7, (120, 200), (150, 70), 30)
    assert mask_iou(balls.segment(image), mask) > 0.95
    assert not balls.segment(ground(8, (120, 200))).any()


def test_few_photographs_train_no_pixel_classifier(balls):
    assert isinstance(balls.appearance_, ls.BEL)


def test_a_large_image_gets_its_outline_at_full_size(balls):
    image, mask = ball(5, (1200, 1600), (600, 500), 380)
    assert mask_iou(balls.segment(image), mask) > 0.985


def test_a_window_chooses_among_objects(balls):
    (first, left), (second, right) = ball(4), ball(5, radius=26)
    image, blank = np.hstack([first, second]), np.zeros_like(left)
    assert mask_iou(balls.segment(image, (20, 10, 80, 70)), np.hstack([left, blank])) > 0.9
    assert mask_iou(balls.segment(image, (115, 5, 185, 75)), np.hstack([blank, right])) > 0.9


def test_a_saved_model_gives_the_same_bits(balls, tmp_path):
    balls.save(tmp_path / "ball.h5")
    image = ball(6)[0]
    again = ls.load(tmp_path / "ball.h5").segment_proba(image)
    assert again.any() and np.array_equal(again, balls.segment_proba(image))


def test_a_model_of_grey_images_loads_with_its_rgb_pixel_classifier(shipped, tmp_path):
    grey = copy.copy(shipped)
    grey.input_format_ = InputFormat(1, None)  # All that `fit` keeps of grey images being grey.
    grey.save(tmp_path / "grey.h5")
    again = ls.load(tmp_path / "grey.h5")
    assert again.input_format_.n_channels == 1 and again.appearance_.input_format_.n_channels == 3


def test_an_inconsistent_file_is_refused(balls, tmp_path):
    broken = copy.copy(balls)
    broken.shapes_ = balls.locator_
    broken.save(tmp_path / "ball.h5")
    with pytest.raises(ValueError, match="bad shapes_"):
        ls.load(tmp_path / "ball.h5")


@pytest.mark.parametrize("mirrored", [False, True])
def test_the_shipped_horse_is_found_off_centre(shipped, mirrored):
    image, mask = horse(mirrored=mirrored)
    found = shipped.analyze(image)
    assert mask_iou(found.mask, mask) > 0.85 and found.score > 0
    assert np.array_equal(found.mask, shipped.segment(image))
    assert np.array_equal(found.part_map >= 0, found.mask) and len(np.unique(found.part_map)) > 4
    assert found.weights.sum() == pytest.approx(1) and len(found.weights) == len(found.samples)
    assert mask_iou(found.samples[0].mask, mask) > 0.6
    assert found.samples[0].mirrored != mirrored  # This silhouette faces right.
    assert 1 <= len(found.energies) <= shipped.n_iterations


def test_an_image_without_the_object_gives_nothing_unless_told_otherwise(shipped):
    found = shipped.analyze(data.coffee())
    assert found.score < 0 and not found.mask.any() and not found.samples
    assert (found.part_map == -1).all()
    assert copy.copy(shipped).set_params(threshold=None).analyze(data.coffee()).samples


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (3000, 3), (30, 30)])
def test_blank_images_of_any_size_are_empty(shipped, size):
    mask = shipped.segment(np.full(size, 90, np.uint8))
    assert mask.shape == size and not mask.any()


@pytest.mark.parametrize(
    "bad",
    [{"shapes": "mean"}, {"unaries": "rgb"}, {"n_samples": 0}, {"threshold": np.nan}],
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ObjCut(**bad).fit(*zip(ball(0)))


def test_bad_data_is_named():
    image, mask = ball(0)
    with pytest.raises(ValueError, match="grey or RGB"):
        ObjCut().fit([np.dstack([image, image])], [mask])
    with pytest.raises(ValueError, match="16 pixels"):
        ObjCut().fit(*zip(ball(0, radius=1)))
    with pytest.raises(NotFittedError):
        ObjCut.paper().segment(image)


@pytest.mark.parametrize(
    ("unused", "message"),
    [
        ({"unaries": "colours", "n_rounds": 5}, "n_rounds does not apply.*colours"),
        ({"unaries": "colours", "n_copies": 50}, "n_copies does not apply.*colours"),
        ({"unaries": "colours", "backbone": "any"}, "no backbone"),
        ({"n_rounds": 5}, "n_rounds does not apply.*fewer than 8"),
        ({"n_copies": 50}, "n_copies does not apply.*fewer than 8"),
        ({"device": "cuda"}, "device applies only"),
        ({"cache": "features"}, "cache applies only"),
    ],
)
def test_a_parameter_that_training_would_not_use_is_refused(unused, message):
    with pytest.raises(ValueError, match=message):
        ObjCut(**unused).fit(*zip(ball(0)))


def test_a_classifier_alone_seeks_no_pose_until_one_is_asked_for(shipped, monkeypatch):
    alone, image = (
        copy.copy(shipped).set_params(shape_weight=0, colour_weight=0, smoothness=1),
        horse()[0],
    )
    found = alone.analyze(image)
    monkeypatch.setattr(type(alone.shapes_), "propose", None)
    assert found.samples and np.array_equal(alone.segment(image), found.mask)


@pytest.mark.parametrize("name", ["horse", "cow"])
def test_a_shipped_model_stops_at_a_score_of_one_half(name):
    assert ls.load(name).threshold == 0


def test_relatives_are_refused_if_there_is_no_classifier_to_teach():
    with pytest.raises(ValueError, match="relatives do not apply"):
        ObjCut.paper().fit_video([None], relatives=tuple(zip(ball(0))))


def test_video_training_refuses_an_unused_parameter_before_reading_clips():
    with pytest.raises(ValueError, match="n_rounds does not apply"):
        ObjCut.paper(n_copies=100, n_rounds=5).fit_video([None])


@pytest.mark.parametrize(
    "change",
    [
        {"shapes": "parts"},
        {"unaries": "colours"},
        {"n_copies": 50},
        {"n_rounds": 5},
        {"random_state": 1},
        {"backbone": "any"},
    ],
)
def test_a_change_that_needs_training_is_refused(balls, change, tmp_path):
    changed = copy.copy(balls).set_params(**change)
    for use in lambda: changed.save(tmp_path / "ball.h5"), lambda: changed.segment(ball(0)[0]):
        with pytest.raises(ValueError, match=f"{next(iter(change))} was changed after fit"):
            use()


@pytest.mark.parametrize(
    "change",
    [
        {"n_samples": 20},
        {"n_iterations": 1},
        {"shape_weight": 3},
        {"colour_weight": 3},
        {"smoothness": 3},
        {"threshold": 100},
    ],
)
def test_the_other_parameters_take_effect_on_a_fitted_model(balls, shipped, change):
    posing = copy.copy(shipped).set_params(shape_weight=1, colour_weight=1, smoothness=1)
    for model, image in (balls, ball(6, radius=30)[0]), (posing, horse()[0]):
        before, after = model.analyze(image), copy.copy(model).set_params(**change).analyze(image)
        assert before.energies.tolist() != after.energies.tolist()


def test_a_backbone_trains_a_classifier_from_few_images_and_is_passed_again(monkeypatch, tmp_path):
    def colours(image):
        return image[::8, ::8].astype(np.float32)

    monkeypatch.setattr(detection, "_EMPTY_SCENES", 1)
    model = ObjCut(shapes="exemplars", backbone=colours, n_copies=16, n_rounds=10, threshold=None)
    model.set_params(n_jobs=1).fit(*zip(*map(ball, range(2)), strict=True))
    model.save(path := tmp_path / "ball.h5")
    image, mask = ball(6)
    assert isinstance(model.appearance_, ls.NICRF) and mask_iou(model.segment(image), mask) > 0.9
    again = ls.load(path, backbone=colours)
    assert np.array_equal(again.segment_proba(image), model.segment_proba(image))
    with pytest.raises(ValueError, match="other weights"):
        again.set_params(backbone=lambda image: colours(255 - image)).segment(image)


def test_two_horses_side_by_side_are_found_separately(shipped):
    (left, one), (right, other) = horse(), horse(mirrored=True)
    found = shipped.find(np.hstack([left[:, :200], right[:, 200:]]))
    masks = [each.mask for each in sorted(found, key=lambda each: each.window)]
    assert len(masks) == 2 and min(map(mask_iou, masks, (one, other))) > 0.8


def test_a_locator_finds_the_object_that_it_segments(balls):
    image = ball(6)[0]
    (found,) = balls.find(image)
    assert np.array_equal(found.mask, balls.segment(image)) and found.score > 0.5
    assert balls.find(ground(8, (120, 200))) == []


def test_a_tuned_network_is_surer_of_its_class_than_of_clutter(shipped):
    def certainty(image, box):
        return _certainty(shipped.unaries_.glance(image, box))

    on_clutter = certainty(data.coffee()[::2, ::2].copy(), (20, 40, 180, 171))
    assert certainty(horse()[0], (20, 40, 180, 171)) > on_clutter + 0.1
