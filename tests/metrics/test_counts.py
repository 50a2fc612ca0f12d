import numpy as np
import pytest
from scipy import ndimage
from skimage.morphology import thin

from learnseg.features.suppression import suppress
from learnseg.labels import region_borders
from learnseg.metrics import count_matches, match_boundaries, resolve_protocol

PROTOCOL = resolve_protocol(tolerance=0.05, thresholds=9)


def random_image(seed):
    rng = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(rng.normal(size=(4, 40, 50)), (0, 2, 2))
    soft_map = np.exp(-np.abs(fields[0]) * 15) * rng.uniform(0.6, 1, (40, 50))
    return soft_map, [region_borders(fields[0] + field / 2 > 0) for field in fields[1:]]


def table(counts):
    return np.c_[counts.matched_truth, counts.truth, counts.matched_predicted, counts.predicted]


def slow_counts(lines, truths):
    matches = [match_boundaries(lines, truth, protocol=PROTOCOL) for truth in truths]
    found = np.sum([match.truth for match in matches])
    precise = np.any([match.predicted for match in matches], axis=0).sum()
    return found, np.sum(truths), precise, lines.sum()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("with_mask", [False, True])
def test_counts_equal_thinning_and_matching_each_threshold(seed, with_mask):
    soft_map, truths = random_image(seed)
    ignore = np.zeros(soft_map.shape, bool)
    ignore[10:25, 5:30] = with_mask
    expected = [
        slow_counts(thin(soft_map >= threshold) & ~ignore, [truth & ~ignore for truth in truths])
        for threshold in PROTOCOL.thresholds
    ]
    mask = ignore * np.uint8(255) if with_mask else None
    counts = count_matches(soft_map, truths, protocol=PROTOCOL, ignore=mask)
    np.testing.assert_array_equal(table(counts), expected)


def test_segmentations_take_the_place_of_thresholds():
    soft_map, truths = random_image(0)
    segmentations = [ndimage.label(soft_map < level)[0] for level in (0.2, 0.5)]
    counts = count_matches(segmentations, truths, protocol=PROTOCOL)
    assert counts.thresholds.tolist() == [1, 2]
    expected = [slow_counts(region_borders(regions), truths) for regions in segmentations]
    np.testing.assert_array_equal(table(counts), expected)


def test_suppression_comes_first():
    soft_map, truths = random_image(1)
    np.testing.assert_array_equal(
        table(
            count_matches(soft_map, truths, protocol=resolve_protocol(PROTOCOL, suppress="hessian"))
        ),
        table(count_matches(suppress(soft_map), truths, protocol=PROTOCOL)),
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_value_on_a_threshold_reaches_it(dtype):
    line = np.eye(9, dtype=bool)
    protocol = resolve_protocol(thresholds=[0.7, 0.71])
    counts = count_matches((line * 0.7).astype(dtype), line, protocol=protocol)
    assert counts.predicted.tolist() == [9, 0]


@pytest.mark.parametrize(("protocol", "reach"), [("bsds", 4), ("nyud", 6)])
def test_the_protocol_sets_the_reach(protocol, reach):
    prediction, truth = np.zeros((2, 321, 481), bool)
    truth[[50, 100], 7] = prediction[[50, 100], [7 + reach, 8 + reach]] = True
    match = match_boundaries(prediction, truth, protocol=protocol)
    assert match.pairs.tolist() == [[[50, 7 + reach], [50, 7]]]
    assert np.argwhere(match.predicted).tolist() == [[50, 7 + reach]]
    assert np.argwhere(match.truth).tolist() == [[50, 7]]


def test_maps_of_different_shapes_are_not_matched():
    with pytest.raises(ValueError, match="shape"):
        match_boundaries(np.ones((3, 4)), np.ones((4, 3)))
