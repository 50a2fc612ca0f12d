import numpy as np
import pytest

from learnseg.datasets import make_walkers


def test_what_shows_is_the_part_of_the_highest_layer():
    for walker in make_walkers(3, (60, 80), 4):
        heights = walker.whole_parts * (1 + np.array(walker.layers))[:, None, None]
        assert np.array_equal(np.r_[0, np.add(walker.layers, 1)][walker.parts], heights.max(axis=1))
        assert (walker.whole_parts.sum(axis=1) > 1).any()
        head, torso = (np.nonzero(walker.whole_parts[0, part])[1].mean() for part in (1, 0))
        assert (head > torso) == walker.faces_right


def test_the_seed_decides_the_clips():
    first, again, other = (make_walkers(1, 48, 2, seed)[0].frames for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_too_small_a_picture_is_refused():
    with pytest.raises(ValueError, match="32 pixels"):
        make_walkers(size=16)
