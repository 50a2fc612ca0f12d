import numpy as np
import pytest

from learnseg.datasets import GESTALT_LAWS, make_gestalt


@pytest.mark.parametrize("law", GESTALT_LAWS)
def test_gaps_are_blank_and_labelled_except_in_controls(law):
    stimuli = make_gestalt(law, 12, random_state=3)
    assert [s.is_control for s in stimuli] == [False, True] * 6
    for s in stimuli:
        assert s.gap.any() and (s.label[s.gap] != s.is_control).all()
        assert np.abs(s.image[s.gap] - np.median(s.image)).max() < 15
    np.testing.assert_array_equal(make_gestalt(law, 1, random_state=3)[0].image, stimuli[0].image)
