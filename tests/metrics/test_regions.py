import numpy as np
import pytest
from scipy import ndimage
from skimage.metrics import variation_of_information
from sklearn.metrics import rand_score

from learnseg import evaluate_regions, segment_regions
from learnseg.labels import region_borders

LEVELS = [0.1, 0.3, 0.4, 0.5, 0.7]


def blobs(seed, shape):
    return np.random.default_rng(seed).integers(4, size=shape).repeat(5, 0).repeat(5, 1)


def slow_overlaps(regions, others):
    """Each region's area times its best IoU with a region of any of `others`."""
    masks = [other == value for other in others for value in np.unique(other)]
    own = [regions == value for value in np.unique(regions)]
    return [a.sum() * max((a & b).sum() / (a | b).sum() for b in masks) for a in own]


def test_against_slow_versions():
    truths = [[blobs(0, (3, 4)), blobs(1, (3, 4))], [blobs(2, (2, 3))]]
    # Noise is no proper hierarchy, so this follows the definition in every corner.
    ucms = [np.random.default_rng(3).random(shape) ** 0.3 for shape in [(31, 41), (21, 31)]]
    for ucm in ucms:
        ucm[1::2, 1::2] = 0
    stacks = [[ndimage.label(u <= t, np.ones((3, 3)))[0][1::2, 1::2] for t in LEVELS] for u in ucms]

    def each(measure, pool):
        pairs = zip(stacks, truths, strict=True)
        return np.array([[pool([measure(s, t) for t in ts]) for s in ss] for ss, ts in pairs])

    pixels = 2 * 300 + 150
    covered = each(lambda s, t: sum(slow_overlaps(t, [s])), sum) / pixels
    best = sum(sum(slow_overlaps(t, stacks[i])) for i in (0, 1) for t in truths[i]) / pixels
    pri = each(lambda s, t: rand_score(s.ravel(), t.ravel()), np.mean)
    vi = each(lambda s, t: variation_of_information(s, t).sum(), np.mean)
    for scores in evaluate_regions(ucms, truths, LEVELS, 2), evaluate_regions(stacks, truths):
        np.testing.assert_allclose(scores.covering, covered.sum(0))
        np.testing.assert_allclose([scores.pri, scores.vi], [pri.mean(0), vi.mean(0)])
        np.testing.assert_allclose(
            [scores.covering_ois, scores.covering_best, scores.pri_ois, scores.vi_ois],
            [covered.max(1).sum(), best, pri.max(1).mean(), vi.min(1).mean()],
        )


@pytest.mark.parametrize(("test", "folder"), [(1, "ucm2"), (4, "segs"), (5, "segs")])
def test_agreement_with_berkeleys_own_results(data_root, tmp_path, test, folder):
    bench = data_root / "bsds500" / "bench" / "data"
    evaluate_regions(bench / folder, bench / "groundTruth", 5).write_berkeley_files(tmp_path)
    assert len(list(tmp_path.iterdir())) == 5
    for ours in tmp_path.iterdir():
        theirs = np.loadtxt(bench / f"test_{test}" / ours.name)
        np.testing.assert_allclose(np.loadtxt(ours), theirs, atol=2e-5)


def test_a_hierarchy_recovers_the_regions_that_it_was_drawn_from():
    truth = np.array([[1, 2], [3, 4]]).repeat(30, 0).repeat(40, 1)
    scores = evaluate_regions([segment_regions(region_borders(truth))], [truth])
    assert scores.covering_ods > 0.95
    assert len(scores.thresholds) == 99


def test_one_pixel_and_ignored_pixels():
    one = evaluate_regions([np.zeros((3, 3))], [np.ones((1, 1), int)])
    assert (one.covering_ods, one.pri_ods, one.vi_ods) == (1, 1, 0)
    found, truth, mask = np.array([[[5, 5, 5, 7]], [[1, 1, 2, 2]], [[0, 0, 1, 0]]])
    assert evaluate_regions([[found]], [truth], ignore=[mask]).covering_ods == 1


@pytest.mark.parametrize(
    ("prediction", "truth", "message"),
    [
        (np.zeros((15, 15)), blobs(0, (3, 3)), "segment_regions"),
        (np.ones((31, 31)), blobs(0, (3, 3)), "0 at its pixels"),
        (np.full((31, 31), np.nan), blobs(0, (3, 3)), "NaN"),
        ([blobs(0, (3, 2))], blobs(0, (3, 3)), "shape"),
        (np.zeros((31, 31)), np.eye(15, dtype=bool), "drawn lines"),
        (np.zeros((31, 31)), blobs(0, (3, 3)) / 7, "fractions"),
    ],
)
def test_bad_input(prediction, truth, message):
    with pytest.raises(ValueError, match=f"image 0: .*{message}"):
        evaluate_regions([prediction], [truth])
