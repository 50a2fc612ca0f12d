import cv2
import numpy as np
import pytest

from learnseg.datasets import make_layered_clips


@pytest.mark.parametrize("scene", make_layered_clips(3, (64, 80), 9))
def test_truth_describes_the_frames(scene):
    rows, columns = np.nonzero(scene.boundaries[3:-3, 3:-3]) + np.array([[3], [3]])
    down, right = np.rint(2 * scene.front[rows, columns]).astype(int).T
    nearer = scene.layers[rows + down, columns + right] > scene.layers[rows - down, columns - right]
    assert nearer.mean() > 0.9
    # After four frames every layer has moved by whole pixels.
    top = scene.layers.max()
    back = np.roll(scene.frames[8], (-4 * scene.velocities[top]).astype(int), (0, 1))
    inside = cv2.erode((scene.layers == top).astype(np.uint8), np.ones((3, 3))) > 0
    assert np.median(np.abs(back.astype(int) - scene.frames[4])[inside]) <= 2


def test_seed_decides_and_bad_sizes_are_refused():
    first, again, other = (make_layered_clips(1, 16, 2, seed)[0].frames for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    with pytest.raises(ValueError, match="2 frames"):
        make_layered_clips(n_frames=1)
