import numpy as np

from learnseg.datasets.walkers import make_walkers
from learnseg.objcut.dissection import _cut_limbs, figures_from_masks


def test_long_limbs_get_a_joint_and_stubs_are_no_parts():
    mask = np.zeros((91, 91), bool)
    mask[20:45, 15:75] = mask[45:80, 20:25] = mask[45:60, 62:67] = mask[16:20, 40:44] = True
    skeleton = _cut_limbs(mask)
    assert skeleton.parents == [-1, 0, 1, 0]
    assert skeleton.part_map[[30, 17, 50, 78, 58], [45, 41, 22, 22, 64]].tolist() == [0, 0, 1, 2, 3]
    assert ((skeleton.part_map >= 0) == mask).all()


def test_parts_correspond_across_masks_that_face_either_way():
    walkers = make_walkers(10, (90, 130), 1, 0)
    assert len({walker.faces_right for walker in walkers}) == 2
    figures = figures_from_masks([w.frames[0] for w in walkers], [w.masks[0] for w in walkers])
    facings, heads = set(), set()
    for walker, figure in zip(walkers, figures, strict=True):
        turned = not np.array_equal(figure.image, walker.frames[0])
        truth = walker.parts[0, :, ::-1] if turned else walker.parts[0]
        assert (figure.mask == (truth > 0)).all()
        facings.add(walker.faces_right != turned)
        rows, columns = np.nonzero(truth == 2)
        nose = abs(columns - np.nonzero(truth)[1].mean()).argmax()
        heads.add(figure.part_map[rows[nose], columns[nose]])
    assert len(facings) == len(heads) == 1 and heads != {0}
    assert len(figures[0].parts) >= 8


def test_a_disc_is_one_part():
    disc = np.hypot(*np.mgrid[-30:30, -30:30]) < 20
    (figure,) = figures_from_masks([np.zeros((60, 60, 3), np.uint8)], [disc])
    np.testing.assert_array_equal(figure.parts, [disc])
