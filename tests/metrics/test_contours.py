import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import cdist

from learnseg.metrics import boundary_iou, davis_f, evaluate_davis, evaluate_masks


def blobs(seed, shape=(90, 130)):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, *shape)), (0, 8, 8))
    return noise[0] + 0.3 * noise[1] > 0, noise[0] > 0


def band(mask):
    distance = ndimage.distance_transform_cdt(np.pad(mask, 1), "chessboard")[1:-1, 1:-1]
    return mask & (distance <= round(0.02 * np.hypot(*mask.shape)))


def contour(mask):
    blocks = [(y, x, mask[y : y + 2, x : x + 2]) for y, x in np.ndindex(mask.shape)]
    return [(y, x) for y, x, block in blocks if block.min() != block.max()]


@pytest.mark.parametrize("seed", range(3))
def test_measures_follow_their_definitions(seed):
    found, true = blobs(seed)
    iou = np.sum(band(found) & band(true)) / np.sum(band(found) | band(true))
    near = cdist(contour(found), contour(true)) <= np.ceil(0.008 * np.hypot(*true.shape))
    f = 2 / (1 / near.any(axis=0).mean() + 1 / near.any(axis=1).mean())
    assert (boundary_iou(found, true), davis_f(found, true)) == pytest.approx((iou, f))
    scores = evaluate_masks([found], [true])
    assert (scores.boundary_iou, scores.davis_f) == pytest.approx((iou, f))


def test_empty_masks():
    empty, some = np.zeros((90, 130), bool), blobs(0)[0]
    for measure in boundary_iou, davis_f:
        assert (measure(empty, empty), measure(empty, some), measure(some, empty)) == (1, 0, 0)


def test_davis_averages_objects_and_skips_the_end_frames(tmp_path):
    true = np.zeros((7, 40, 40), np.uint8)
    true[:, 2:12, 2:12], true[:, 20:30, 20:30], true[:, 35:, :5] = 1, 2, 255
    found = np.where(true == 255, 0, true)
    found[[0, -1]] = 0
    found[4:, 20:30] = 0  # The second object is lost after three of the five scored frames.
    videos = {"pair": (found, true), "one": (found == 1, np.uint8(255) * (true == 1))}
    for name, sides in videos.items():
        for side, frames in zip(("found", "true"), sides, strict=True):
            (tmp_path / side / name).mkdir(parents=True)
            for index, frame in enumerate(frames):
                picture = Image.fromarray(frame.astype(np.uint8))
                if name == "pair":
                    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [224, 224, 192] * 253)
                picture.save(tmp_path / side / name / f"{index:05}.png")
    scores = evaluate_davis(tmp_path / "found", tmp_path / "true")
    assert scores.per_object == {"one_1": (1, 1), "pair_1": (1, 1), "pair_2": (0.6, 0.6)}
    assert (scores.j_and_f, scores.j_recall, scores.f_decay) == pytest.approx(
        (2.6 / 3, 2.6 / 3, 1 / 3)
    )
    assert evaluate_davis(*zip(*videos.values(), strict=True)).j == pytest.approx(scores.j)
    with pytest.raises(ValueError, match="holds 3"):
        evaluate_davis([found + (found > 0)], [true])
