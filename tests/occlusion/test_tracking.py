import cv2
import numpy as np
import pytest
from skimage import data
from skimage.segmentation import find_boundaries

import learnseg as ls
from learnseg.grouping.proposals import Candidates
from learnseg.metrics.masks import mask_iou
from learnseg.occlusion.tracking import follow

GROUND = np.dstack([data.grass()[:90, :140] // 3 + 40] * 3)
SKINS = data.astronaut()[280:310, 100:140], data.chelsea()[100:130, 150:190]


def scene(*boxes):
    """A frame and its numbers, with each skin at its (row, column, width) unless that is None."""
    frame, numbers = GROUND.copy(), np.zeros(GROUND.shape[:2], int)
    for number, (skin, box) in enumerate(zip(SKINS, boxes, strict=False), 1):
        if box:
            place = np.s_[box[0] : box[0] + 30, box[1] : box[1] + box[2]]
            frame[place], numbers[place] = skin[:, : box[2]], number
    return frame, numbers


def evidence(frame, outlined):
    """What a detector would give that outlines these objects."""
    near = cv2.GaussianBlur(np.float32(outlined > 0), (0, 0), 2)
    front = np.dstack(np.gradient(near)) * 4
    return Candidates.of(frame, find_boundaries(outlined, mode="inner"), front, None, near)


def assert_followed(found, scenes, least=0.8):
    for numbers, (_, truth) in zip(found, scenes, strict=True):
        assert np.array_equal(np.unique(numbers), np.unique(truth))
        assert all(mask_iou(numbers == k, truth == k) > least for k in np.unique(truth))


def test_an_object_outlasts_bad_frames_and_a_false_one_is_never_shown():
    scenes = [scene((10, 10 + 3 * t, 40)) for t in range(9)]
    outlined = [numbers.copy() for _, numbers in scenes]
    outlined[3][:, 35:] = 0  # Only a part.
    outlined[5][:] = 0  # Nothing.
    outlined[6] = scene(None, (55, 90, 40))[1]  # Something else.
    frames = [evidence(frame, one) for (frame, _), one in zip(scenes, outlined, strict=True)]
    assert mask_iou(next(follow(frames[3:4], 10)) == 1, scenes[3][1] > 0) < 0.6
    assert_followed(follow(frames, 10), scenes)


def test_numbers_stay_when_a_larger_object_comes_and_touches():
    scenes = [scene((10, 20 + 2 * t, 24), t > 1 and (58 - 3 * t, 30, 40)) for t in range(7)]
    frames = [evidence(*one) for one in scenes]
    assert_followed(follow(frames, 10), scenes, least=0.7)
    assert max(numbers.max() for numbers in follow(frames, 1)) == 1


def test_a_video_is_streamed_and_an_object_that_stops_is_kept():
    scenes = [scene((30, 20 + 3 * min(t, 4), 40)) for t in range(11)]
    detector = ls.load("occlusions").set_params(n_jobs=1)
    frames = [frame for frame, _ in scenes]
    assert not detector.analyze(frames, 9).moving
    assert_followed(ls.track_objects(frames, detector), scenes)

    source = (evidence(*one) for one in scenes)
    next(follow(source, 10))
    assert next(source, None) is not None


def test_bad_input_is_refused_at_once():
    with pytest.raises(ValueError, match="two frames"):
        ls.track_objects([GROUND])
    with pytest.raises(ValueError, match="max_objects"):
        ls.track_objects([GROUND] * 2, max_objects=0)


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (40, 50)])
def test_blank_videos_have_no_objects(shape):
    found = list(ls.track_objects([np.zeros(shape, np.uint8)] * 2))
    assert np.array_equal(found, np.zeros((2, *shape)))
