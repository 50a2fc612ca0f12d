import numpy as np

from learnseg.objcut import Figure
from learnseg.objcut.augmentation import augment_figures, recoated


def stiff_legged():
    """A trunk, two legs without knees, and a glimpse of a third behind the second."""
    parts = np.zeros((4, 90, 110), bool)
    parts[0, 15:45, 15:95] = parts[1, 45:80, 20:27] = parts[2, 45:80, 80:87] = True
    parts[3, 52:62, 87:91] = True
    image = np.where(parts.any(axis=0)[..., None], (150, 90, 50), (40, 140, 40)).astype(np.uint8)
    return Figure(image, parts, np.array([1, 2, 2, 0]))


def test_legs_get_knees_and_a_glimpsed_leg_becomes_whole():
    copies = augment_figures([stiff_legged()], 6, np.random.default_rng(0))
    assert copies[0].layers.tolist() == [1, 2, 2, 0, 2, 2, 0]
    areas = np.mean([one.parts.sum(axis=(1, 2)) for one in copies], axis=0)
    assert 0.7 < (areas[3] + areas[6]) / (areas[2] + areas[5]) < 1.4


def test_copies_stand_before_the_scenes():
    def blueness(scenes):
        copies = augment_figures([stiff_legged()], 8, np.random.default_rng(0), scenes)
        return np.mean([one.image[~one.mask].mean(axis=0) @ [0, -1, 1] for one in copies])

    assert blueness([]) < 0 < blueness([np.full((60, 80, 3), (0, 0, 255), np.uint8)])


def test_a_new_coat_changes_only_the_object():
    figure = stiff_legged()
    changed = recoated(figure.image, figure.mask, figure, np.random.default_rng(0)) != figure.image
    assert changed[20:40, 20:90].any(axis=2).mean() > 0.9 and not changed[:10].any()
