"""The finder's kernels, against slow and obvious versions."""

import numpy as np
import pytest

from learnseg.boosting import GradientBoosting
from learnseg.finding import channels, review, scanner
from learnseg.finding.boxes import box_ious, suppress
from learnseg.finding.examples import Scene
from learnseg.segmenters.windows import box_iou

RNG = np.random.default_rng(0)
IMAGE = RNG.integers(256, size=(24, 32, 3), dtype=np.uint8)


@pytest.mark.parametrize("signed", [False, True])
def test_each_pixel_votes_with_its_steepest_channel(signed):
    padded = np.pad(IMAGE.astype(float), ((1, 1), (1, 1), (0, 0)), "edge")
    slopes = padded[1:-1, 2:] - padded[1:-1, :-2] + 1j * (padded[2:, 1:-1] - padded[:-2, 1:-1])
    steepest = np.take_along_axis(slopes, abs(slopes).argmax(axis=2)[..., None], 2)
    gaps = (np.angle(steepest) / (np.pi * (1 + signed)) * 8 - np.arange(8) + 4) % 8 - 4
    votes = abs(steepest) * (1 - abs(gaps)).clip(0)
    expected = votes.reshape(6, 4, 8, 4, 8).mean(axis=(1, 3))
    np.testing.assert_allclose(channels.gradient_histograms(IMAGE, 4, 8, signed), expected, atol=1)


@pytest.mark.parametrize(("corner", "pitch"), [((0, 0), (2, 2)), ((-5.5, 3.25), (6.75, 4.5))])
def test_cells_are_the_means_of_the_channels_under_them(corner, pitch):
    sums = channels.integral_channels(IMAGE)
    planes = np.diff(np.diff(sums[:-1, :-1], axis=0), axis=1)
    fine = np.pad(planes.repeat(8, 0).repeat(8, 1), ((40, 80), (40, 80), (0, 0)))
    cells = channels.read_cells(sums, np.array(corner), np.array(pitch), (5, 6))
    for row, column, span in np.ndindex(5, 6, 2):
        start = np.add(corner, np.multiply(pitch, (column, row)))
        (x0, y0), (x1, y1) = (
            40 + 4 * np.array([start, start + np.multiply(pitch, span + 1)])
        ).astype(int)
        expected = fine[y0:y1, x0:x1].mean(axis=(0, 1)).clip(0, 255)
        np.testing.assert_allclose(cells[row, column].reshape(2, -1)[span], expected, atol=1.01)


def test_the_cascade_gives_the_forests_log_odds_and_drops_only_poor_windows():
    cells = RNG.integers(256, size=(20, 24, channels.CELL_SIZE), dtype=np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(cells, (7, 6, channels.CELL_SIZE))
    windows, pairs = windows.reshape(14 * 19, -1).astype(int), scanner._draw_pairs(3, 2, RNG)[:30]
    first, second = windows[:, pairs[:, 0]], windows[:, pairs[:, 1]]
    table = np.where(pairs[:, 1] < 0, first, (first - second + 128).clip(0, 255))
    truth = table[:, :4].sum(axis=1) > 512
    booster = GradientBoosting(12, max_depth=3, learning_rate=0.3, class_weight="balanced")
    probabilities = booster.fit(table, truth).predict_proba(table)
    *trees, floors = scanner.Scanner(3, 2, np.ones(1), pairs, booster.models_[0])._trees
    log_odds = np.log(probabilities[:, 1] / probabilities[:, 0])
    everything = scanner._cascade(cells, 7, 6, *trees, floors - 99)
    np.testing.assert_allclose(everything[:, 2], log_odds, atol=1e-3)
    kept = scanner._cascade(cells, 7, 6, *trees, floors)[:, :2] @ (1, 19)
    assert set(np.flatnonzero(log_odds > 1)) <= set(kept) and len(kept) < 0.8 * len(table)


def test_filters_meet_normalised_patches_and_are_pooled_by_sign():
    padded = np.pad(IMAGE.astype(float), ((2, 2), (2, 2), (0, 0)), "edge")
    patches = np.lib.stride_tricks.sliding_window_view(padded, (6, 6, 3))[::2, ::2].reshape(-1, 108)
    patches = patches - patches.mean(axis=1, keepdims=True)
    patches /= np.sqrt(patches.var(axis=1, keepdims=True) + 40)
    np.testing.assert_allclose(review._patches(IMAGE), patches, atol=1e-3)
    responses = RNG.standard_normal((12 * 16, 48), np.float32)
    both = (np.hstack([responses, -responses]) - 0.25).clip(0).reshape(3, 4, 4, 4, 96)
    np.testing.assert_allclose(
        review._pool_responses(responses, 3, 4), both.mean((1, 3)), atol=1e-5
    )


def test_suppression_keeps_the_best_of_boxes_that_overlap():
    corners = RNG.uniform(0, 30, (40, 2))
    boxes, scores = np.hstack([corners, corners + RNG.uniform(5, 20, (40, 2))]), RNG.random(40)
    slow = [[box_iou(one, other) for other in boxes] for one in boxes]
    np.testing.assert_allclose(box_ious(boxes, boxes), slow)
    kept = []
    for index in np.argsort(-scores):
        kept += [index] * all(slow[index][other] <= 0.3 for other in kept)
    assert suppress(boxes, scores, 0.3, 99).tolist() == kept


def test_a_box_as_good_as_the_labelled_objects_is_not_learned_as_a_mistake():
    boxes = np.array([[0, 0, 10, 10], [20, 0, 30, 10], [21, 0, 31, 10], [40, 0, 50, 10.0]])
    scene = Scene(IMAGE, boxes[:1])
    assert scene.mistakes(boxes, np.array([6, 5, 1, 1])).tolist() == [False, False, False, True]
    assert scene.mistakes(boxes, np.array([-1, 5, 1, 1])).tolist() == [False, True, True, True]
