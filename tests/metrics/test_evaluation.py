import numpy as np
import pytest
from scipy import ndimage

from learnseg._lazy import LazySequence
from learnseg.metrics import BoundaryMapWarning, evaluate_boundaries, pool_counts

pytestmark = pytest.mark.filterwarnings("error::learnseg.metrics.BoundaryMapWarning")

LINE = np.zeros((200, 200), bool)
LINE[100, 20:180] = True
BLANK = np.zeros_like(LINE)
BLURRED = ndimage.gaussian_filter(LINE * 4.0, 2)


def noisy_map(seed):
    rng = np.random.default_rng(seed)
    return rng.random(LINE.shape) * (np.roll(LINE, seed % 3, 0) | (rng.random(LINE.shape) < 0.02))


@pytest.mark.parametrize(
    ("test", "folder", "thresholds"), [(1, "ucm2", 5), (2, "png", 5), (3, "segs", None)]
)
def test_agreement_with_berkeleys_own_results(data_root, tmp_path, test, folder, thresholds):
    bench = data_root / "bsds500" / "bench" / "data"
    scores = evaluate_boundaries(bench / folder, bench / "groundTruth", thresholds=thresholds)
    reference = np.loadtxt(bench / f"test_{test}" / "eval_bdry.txt")
    assert [scores.ods, scores.ois, scores.ap] == pytest.approx(reference[[3, 6, 7]], abs=0.0005)
    scores.write_berkeley_files(tmp_path)
    for name in ("eval_bdry.txt", "eval_bdry_thr.txt", "eval_bdry_img.txt"):
        ours, theirs = np.loadtxt(tmp_path / name), np.loadtxt(bench / f"test_{test}" / name)
        np.testing.assert_allclose(ours, theirs, atol=0.003)


def test_threads_and_lazy_input_change_nothing():
    lazy = LazySequence(noisy_map, range(7))
    scores = evaluate_boundaries(list(lazy), [LINE] * 7, n_jobs=1)
    assert evaluate_boundaries(lazy, [[LINE]] * 7, n_jobs=3).to_dict() == scores.to_dict()
    assert pool_counts(scores.counts).to_dict() == scores.to_dict()


@pytest.mark.parametrize(
    "prediction",
    [
        LINE,
        LINE.astype(np.uint8),
        LINE.astype(np.int64),
        LINE * np.uint8(255),
        LINE * np.uint16(65535),
        LINE.astype(np.float16),
        LINE * (1 + 1e-7),
    ],
)
def test_every_encoding_of_a_perfect_map_scores_one(prediction):
    assert evaluate_boundaries([prediction], [LINE]).f.tolist() == [1] * 99


@pytest.mark.parametrize(
    ("prediction", "message"),
    [
        (LINE * 255.0, r"scale it to \[0, 1\]"),
        (LINE * 255, r"scale it to \[0, 1\]"),
        (LINE - 0.5, r"scale it to \[0, 1\]"),
        (np.where(LINE, np.inf, 0), r"scale it to \[0, 1\]"),
        (np.where(LINE, np.nan, 0), "NaN"),
        (np.dstack([LINE, LINE, 0 * LINE]), "2-D"),
        (LINE[1:], "shape"),
    ],
)
def test_unusable_maps_are_named(prediction, message):
    with pytest.raises(ValueError, match=f"image 1: .*{message}"):
        evaluate_boundaries([LINE, prediction], [LINE, LINE])


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([BLURRED], "unthinned"),
        ([~LINE], "inverted"),
        ([LINE * np.uint16(4095)], "faint"),
        ([BLANK], "blank"),
        ([LINE * np.uint8(200), LINE.astype(np.uint8)], "only the integers 0 and 1"),
    ],
)
def test_likely_mistakes_are_warned_of(predictions, message):
    with pytest.warns(BoundaryMapWarning, match=message) as caught:
        evaluate_boundaries(predictions, [LINE] * len(predictions))
    assert [warning.filename for warning in caught] == [__file__]


def test_suppression_is_recorded_and_ends_the_warning():
    scores = evaluate_boundaries([BLURRED], [LINE], suppress=True)
    assert scores.protocol.suppress
    assert scores.ods > 0.99


def test_thick_truth_does_not_cap_recall():
    thick = ndimage.binary_dilation(LINE, np.ones((3, 3)))
    assert evaluate_boundaries([LINE], [thick]).ods == 1


def test_masks_as_truth_need_a_target():
    mask = np.indices(LINE.shape)[0] >= 100
    with pytest.raises(ValueError, match="outline"):
        evaluate_boundaries([LINE], [mask])
    for target in ("outline", "regions"):
        assert evaluate_boundaries([LINE], [mask], target=target).ods_recall == 0.8


def test_blank_images_count_against_the_score():
    scores = evaluate_boundaries([LINE, LINE, BLANK], [LINE, BLANK, LINE])
    assert (scores.ods_recall, scores.ods_precision) == (0.5, 0.5)
    with pytest.raises(ValueError, match="no boundary"):
        evaluate_boundaries([LINE], [BLANK])


def test_only_some_images_may_have_an_ignore_mask():
    assert evaluate_boundaries([LINE, LINE], [LINE, BLANK], ignore=[None, LINE]).ods == 1


@pytest.mark.parametrize(
    ("options", "name"),
    [({}, "bsds"), ({"protocol": "NYUD"}, "nyud"), ({"tolerance": 0.02}, "custom")],
)
def test_the_protocol_is_recorded(options, name):
    assert evaluate_boundaries([LINE], [LINE], **options).protocol.name == name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "pascal"}, "bsds, nyud"),
        ({"tolerance": 4}, "share of the image's diagonal"),
        ({"tolerance": np.nan}, "tolerance"),
        ({"thresholds": 0}, "thresholds"),
        ({"thresholds": [0.5, 0.2]}, "thresholds"),
        ({"thresholds": [128]}, "thresholds"),
        ({"target": "areas"}, "target"),
        ({"ignore": [None, None]}, "1 predictions but 2 ignore masks"),
        ({"ignore": [LINE[1:]]}, "image 0: the ignore mask"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate_boundaries([LINE], [LINE], **options)


@pytest.mark.parametrize("options", [{"thresholds": 5}, {"suppress": True}])
def test_options_for_maps_are_not_dropped_for_segmentations(options):
    with pytest.raises(ValueError, match="segmentations"):
        evaluate_boundaries([[LINE.cumsum(axis=0)]], [LINE], **options)


def test_a_bare_map_is_not_taken_for_a_sequence():
    with pytest.raises(ValueError, match="one image"):
        evaluate_boundaries(LINE, LINE)
