from copy import copy
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import learnseg as ls
from learnseg.datasets import load_dataset
from learnseg.features.filters import domain_transform_filter, snap_to_colours
from learnseg.io import read_model, write_model
from learnseg.nicrf.crop import _masses, soft_box, zoom_to
from learnseg.segmenters.windows import CanonicalWindow

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL = {"finder": False, "n_cells": 512, "n_samples": 60, "n_rounds": 100}


def eggs(count, seed, channels=3):
    rng, inputs, masks = np.random.default_rng(seed), [], []
    for _ in range(count):
        x, y, a, b, angle = rng.integers([28, 28, 8, 15, -30], [36, 36, 12, 21, 30]).tolist()
        mask = cv2.ellipse(np.zeros((64, 64), "u1"), (x, y), (a, b), angle, 0, 360, 1, -1)
        image = rng.integers(0, 50, (64, 64, channels)) + 150 * mask[..., None]
        left, top, width, height = cv2.boundingRect(mask)
        inputs.append((image.astype("u1"), (left, top, left + width, top + height)))
        masks.append(mask > 0)
    return inputs, masks


@pytest.fixture(scope="module")
def model():
    return ls.NICRF(**SMALL, n_jobs=1).fit(*eggs(20, 0))


def test_twenty_objects_teach_tight_and_loose_windows(model):
    inputs, masks = eggs(5, 1)
    assert model.score(inputs, masks) > 0.93
    assert model.score([(image, np.add(box, (3, -2, 5, 1))) for image, box in inputs], masks) > 0.9


def test_threads_and_files_change_nothing(model, tmp_path):
    clone(model).set_params(n_jobs=2).fit(*eggs(20, 0)).save(tmp_path / "model.h5")
    item = eggs(1, 1)[0][0]
    found = ls.load(tmp_path / "model.h5").analyze(*item)
    np.testing.assert_array_equal(found.marginals, model.segment_proba(*item))


@pytest.mark.parametrize(("count", "channels"), [(1, 1), (4, 6)])
def test_few_bare_images_of_any_channels(count, channels):
    inputs, masks = eggs(count, 0, channels)
    images = [image for image, _ in inputs]
    assert ls.NICRF(**SMALL).fit(images, masks).score(images, masks) > 0.8


def test_a_large_window_is_outlined_to_the_pixel(model):
    mask = cv2.ellipse(np.zeros((900, 900), "u1"), (450, 450), (150, 270), 0, 0, 360, 1, -1) > 0
    image = np.dstack([25 + 150 * mask] * 3).astype("u1")
    assert model.score([(image, (300, 180, 601, 721))], [mask]) > 0.985


@pytest.mark.parametrize("name", ["object", "pedestrian", "car"])
@pytest.mark.parametrize(
    ("shape", "window"), [((1, 1), (0, 0, 1, 1)), ((50, 40, 3), (-90, 48, 2, 300))]
)
def test_shipped_models_take_any_size(name, shape, window):
    found = ls.load(name).segment_proba(np.full(shape, 90, np.uint8), window)
    assert found.shape == shape[:2] and 0 <= found.min() <= found.max() <= 1


def test_a_shipped_model_on_real_windows(data_root):
    some = load_dataset("pedestrians", "val", windows="loose").subset(slice(0, None, 5))
    assert ls.load("pedestrian").score(some.inputs, some.labels, allow_seen=True) > 0.8


@given(st.integers(1, 6), st.integers(1, 6))
def test_spreading_is_a_weighted_mean_along_rows_and_columns(height, width):
    values, passage = np.random.default_rng(width).random((2, height, width), np.float32)

    def along_rows(values, passage):
        links = np.minimum(passage[:, 1:], passage[:, :-1])
        depth = np.pad(np.log(links), [(0, 0), (1, 0)]).cumsum(axis=1)
        weights = np.exp(-np.abs(depth[:, :, None] - depth[:, None]))
        return np.einsum("yab,yb->ya", weights, values) / weights.sum(axis=2)

    expected = values
    for _ in range(2):
        expected = along_rows(along_rows(expected, passage).T, passage.T).T
    np.testing.assert_allclose(domain_transform_filter(values, passage), expected, rtol=1e-4)


@given(st.integers(1, 9), st.integers(1, 9))
def test_the_box_and_the_masses_of_a_map_are_those_of_its_running_sums(height, width):
    shares = np.random.default_rng(width).random((height, width), np.float32)
    above, before = shares.cumsum(axis=0), shares.cumsum(axis=1)
    sums = [above, above[-1] - above, np.minimum(before, before[:, -1:] - before)]
    found = _masses(shares, np.float32(70), np.float32(70)).reshape(3, height, width)
    np.testing.assert_allclose(found, np.minimum(70 * np.array(sums), 255), atol=1)
    for axis in 0, 1:
        mass = np.append(0, np.maximum(shares - 0.3, 1e-6).sum(axis=axis).cumsum(dtype=float))
        ends = np.interp([0.01, 0.99], mass / mass[-1], np.linspace(0, 1, len(mass)))
        np.testing.assert_allclose(soft_box(shares)[axis::2], ends, atol=1e-4)


def test_a_step_snaps_to_the_images():
    image = np.tile(np.where(np.arange(60) < 33, 40, 200).astype("u1")[:, None], (9, 1, 1))
    ramp = np.tile(np.interp(np.arange(60), [26, 35], [0, 1]).astype("f4"), (9, 1))
    assert np.argmax(snap_to_colours(ramp, image, 5)[4] > 0.5) == 33


def test_a_moved_crop_is_the_crop_of_the_moved_window():
    plane = np.add.outer(3.0 * np.arange(200), np.arange(200)).astype("f4")
    grid, window, box = CanonicalWindow(40, 32), (60, 50, 110, 130), (0.1, 0.2, 0.8, 0.95)
    direct = grid.roi(grid.window_at(window, box)).crop(plane)
    np.testing.assert_allclose(zoom_to(box, grid.crop(plane, window)), direct, atol=1)


def test_no_search_steps_keep_the_window_also_in_a_file(model, tmp_path):
    image, tight = eggs(1, 1)[0][0]
    loose = np.add(tight, (4, 0, 4, 0))
    assert model.analyze(image, loose).window[0] < loose[0] - 1
    copy(model).set_params(search_steps=0).save(tmp_path / "model.h5")
    assert ls.load(tmp_path / "model.h5").analyze(image, loose).window == pytest.approx(loose)


def test_only_a_window_that_moves_far_gets_a_second_look(model):
    (image, tight), again = eggs(1, 1)[0][0], copy(model).set_params(look_again=True)
    assert again.analyze(image, tight).window == model.analyze(image, tight).window
    far = np.add(tight, (7, 0, 7, 0))
    once, twice = (one.analyze(image, far).window for one in (model, again))
    assert twice == model.analyze(image, once).window != once


@pytest.mark.parametrize("change", [{"n_rounds": 7}, {"jitter": 0.3}, {"backbone": np.sqrt}])
def test_a_parameter_of_learning_is_refused_after_fit(model, change):
    image, window = eggs(1, 1)[0][0]
    changed = copy(model).set_params(**change)
    with pytest.raises(ValueError, match=f"{next(iter(change))} was changed after fit"):
        changed.segment(image, window)
    changed.set_params(**{name: getattr(model, name) for name in change})
    assert np.array_equal(changed.segment(image, window), model.segment(image, window))


def test_a_model_fitted_without_moves_refuses_them():
    inputs, masks = eggs(3, 0)
    model = ls.NICRF(n_cells=256, n_samples=16, n_rounds=10, search_steps=0).fit(inputs, masks)
    with pytest.raises(ValueError, match="fitted with search_steps=0"):
        model.set_params(search_steps=1).segment(*inputs[0])


@pytest.mark.parametrize(
    "ignored",
    [
        {"search_steps": 0},
        {"search_steps": 7, "edgelets": "fixed", "distance_decay": 3},
        {"unaries": "edgelets", "neighbours": 0, "monotonic": False},
    ],
)
def test_a_file_of_version_1_with_ignored_parameters_gives_what_it_gave(ignored, tmp_path):
    model = ls.load(FIXTURES / "nicrf.h5").set_params(n_iterations=1)
    model.save(tmp_path / "new.h5")
    kind, parameters, state = read_model(tmp_path / "new.h5")
    del parameters["$version"], parameters["start"]
    write_model(tmp_path / "old.h5", kind, parameters | ignored, state)
    item = eggs(1, 1)[0][0]
    found = ls.load(tmp_path / "old.h5").segment_proba(*item)
    np.testing.assert_array_equal(found, model.segment_proba(*item))
