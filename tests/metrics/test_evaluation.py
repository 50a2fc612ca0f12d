import numpy as np
import pytest
from scipy import ndimage

from learnseg._lazy import LazySequence
from learnseg.io import write_image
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


def test_most_maps_decide_on_suppression_and_the_result_says_which():
    for maps, recipe in [
        ([BLURRED], "standard"),
        ([LINE], False),
        ([LINE, BLURRED, BLURRED], "standard"),
        ([BLURRED, LINE, LINE], False),
        ([BLANK, BLANK, BLURRED], "standard"),
    ]:
        scores = evaluate_boundaries(maps, [LINE] * len(maps))
        stated = evaluate_boundaries(maps, [LINE] * len(maps), suppress=recipe)
        assert scores.protocol.suppress == recipe
        assert scores.to_dict() == stated.to_dict()
    assert evaluate_boundaries([BLURRED], [LINE]).ods > 0.96
    nyud = evaluate_boundaries([BLURRED], [LINE], protocol="nyud", suppress="rcf")
    assert nyud.protocol.suppress == "rcf-nyud"
    with pytest.raises(ValueError, match="unknown suppression"):
        evaluate_boundaries([LINE], [LINE], suppress="yes")


def test_pidinet_gets_its_authors_scores_with_no_option(data_root):
    if not (folder := data_root / "pidinet").is_dir():
        pytest.skip("PiDiNet's maps are not on this machine")
    scores = evaluate_boundaries(
        folder / "maps", next(data_root.glob("bsds500/**/groundTruth/test"))
    )
    theirs = np.loadtxt(folder / "PiDiNet_bdry.txt")[[2, 5, 6]]
    assert [scores.ods, scores.ois, scores.ap] == pytest.approx(theirs, abs=0.001)


def test_thinning_of_the_truth_shows_in_the_name():
    thick = ndimage.binary_dilation(LINE, np.ones((3, 3)))
    for protocol, name in (None, "bsds+thinned-truth"), ("nyud+thinned-truth",) * 2:
        scores = evaluate_boundaries([LINE], [thick], protocol=protocol, target="lines")
        assert (scores.ods, scores.protocol.name) == (1, name)
    with pytest.warns(BoundaryMapWarning, match="as stored"):
        stored = evaluate_boundaries([LINE], [thick], protocol="biped")
    assert (stored.protocol.name, stored.counts[0].truth[0]) == ("biped", thick.sum())


def test_a_tolerance_in_pixels():
    moved = np.roll(LINE, 3, axis=0)
    assert evaluate_boundaries([moved], [LINE], tolerance="3px").ods == 1
    assert evaluate_boundaries([moved], [LINE], tolerance="2.9 px").ods == 0


def test_crispness_is_the_mean_share_that_survives():
    scores = [evaluate_boundaries([m], [LINE], crispness=True).crispness for m in (LINE, BLURRED)]
    assert scores[0] > 0.95 > 0.4 > scores[1]
    both = evaluate_boundaries([LINE, BLANK, BLURRED], [LINE] * 3, crispness=True)
    assert both.to_dict()["crispness"] == pytest.approx(np.mean(scores))


def test_a_stated_subset_of_npy_maps(tmp_path):
    (tmp_path / "maps").mkdir()
    for name in "abc":
        for annotator in 1, 2:
            write_image(tmp_path / f"truth/{name}_{annotator}.png", LINE * np.uint8(255))
    np.save(tmp_path / "maps/a.npy", LINE[None, None].astype(np.float16))
    np.save(tmp_path / "maps/c.npy", LINE.astype(">f4"))
    with pytest.raises(ValueError, match="b_1"):
        evaluate_boundaries(tmp_path / "maps", tmp_path / "truth")
    scores = evaluate_boundaries(tmp_path / "maps", tmp_path / "truth", subset=True)
    assert (scores.ods, scores.names, scores.to_dict()["subset_of"]) == (1, ("a", "c"), 3)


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
