import json

import numpy as np
import pytest

from learnseg.metrics import PROTOCOLS, BoundaryCounts, pool_counts


def counts(found, truth, precise, predicted, protocol="bsds"):
    thresholds = np.arange(1, len(found) + 1) / (len(found) + 1)
    columns = np.broadcast_arrays(found, truth, precise, predicted)
    return BoundaryCounts(PROTOCOLS[protocol], thresholds, *columns)


def test_ods_is_interpolated_between_thresholds():
    scores = pool_counts([counts([90, 30], 100, [30, 9], [100, 10])])
    assert scores.f == pytest.approx([0.45, 0.45])
    assert scores.ods == pytest.approx(0.6, abs=1e-4)
    assert scores.ods_threshold == pytest.approx(0.5, abs=0.005)
    assert scores.per_image[0].f == scores.ods
    assert scores.ois == pytest.approx(0.45)


def test_area_covers_the_recalls_reached_and_r50_is_interpolated():
    scores = pool_counts([counts([90, 30], 100, [30, 9], [100, 10])])
    assert scores.ap == pytest.approx(61 * 0.6 / 100)
    assert scores.r50 == pytest.approx(0.7)


def test_ois_pools_counts_at_each_images_best_threshold():
    small = counts([10, 2], 10, [10, 2], [10, 2])
    large = counts([60, 50], 100, [60, 50], [600, 100])
    no_truth = counts([0, 0], 0, [0, 0], [500, 10])
    scores = pool_counts([small, large, no_truth])
    assert (scores.ois_recall, scores.ois_precision) == pytest.approx((60 / 110, 60 / 120))


def test_nothing_predicted_scores_zero():
    scores = pool_counts([counts([0, 0], 10, [0, 0], [0, 0])])
    assert (scores.ods, scores.ois, scores.ap, scores.r50) == (0, 0, 0, 0)


def test_to_dict_is_plain_json():
    scores = pool_counts([counts([9, 3], 10, [3, 9], [10, 10], "nyud")], names=["a"])
    values = json.loads(json.dumps(scores.to_dict(), allow_nan=False))
    assert values == scores.to_dict()
    assert values["ods"] == scores.ods
    assert values["protocol"]["tolerance"] == 0.011
    assert values["curve"]["recall"] == [0.9, 0.3]
    assert values["per_image"][0]["name"] == "a"


def test_counts_must_share_their_protocol_and_thresholds():
    with pytest.raises(ValueError, match="different protocols"):
        pool_counts([counts([1], 1, [1], [1]), counts([1], 1, [1], [1], "nyud")])
    with pytest.raises(ValueError, match="images 0 and 1 differ"):
        pool_counts([counts([1], 1, [1], [1]), counts([1, 1], 1, [1, 1], [1, 1])])
    with pytest.raises(ValueError, match="no images"):
        pool_counts([])
