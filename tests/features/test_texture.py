import numpy as np
from scipy import ndimage

from learnseg.features import texture
from learnseg.features.scale_space import filter_octaves
from learnseg.features.texture import texture_octaves

CONTRAST, UPRIGHTNESS, COHERENCE, SQUARENESS, EVENNESS, SPOTTINESS, POLARITY = range(7)


def statistics(plane, n_planes=1):
    """Those of the finest edges, at the middle of octave 3."""
    planes = [np.ascontiguousarray(plane, np.float32)] * n_planes
    (number, found), *_ = texture_octaves(filter_octaves(planes, 1, 2), n_planes)
    assert number == 3
    return found[:7, 4, 4]


def test_moments_follow_their_definitions():
    jet = np.random.default_rng(0).standard_normal((5, 9, 21), np.float32)
    dx, dy, _, upper, lower = jet.astype(float) * np.abs(jet)
    slope, angle = np.hypot(dx, dy), np.arctan2(dy, dx)
    turns = slope * [np.cos(2 * angle), np.sin(2 * angle), np.cos(4 * angle)]
    expected = [slope, *turns, slope**0.5, np.abs([upper, lower]).min(axis=0), upper + lower]
    np.testing.assert_allclose(texture._moments(jet), expected, atol=1e-4)


def test_stripes_are_coherent_and_show_their_direction():
    rows, columns = np.indices((64, 64))
    upright, level, oblique = (
        statistics(np.sin(one / 2)) for one in (columns, rows, rows + columns)
    )
    assert min(one[COHERENCE] for one in (upright, level, oblique)) > 0.9
    assert upright[UPRIGHTNESS] > 0.9 > -0.9 > level[UPRIGHTNESS]
    assert min(upright[SQUARENESS], level[SQUARENESS]) > 0.9 > -0.9 > oblique[SQUARENESS]


def test_noise_is_even_and_spotty_beside_a_lone_line():
    noise = statistics(np.random.default_rng(0).standard_normal((64, 64)))
    line = statistics(np.indices((64, 64))[1] == 32)
    assert noise[COHERENCE] < 0.3
    assert (noise > line + 0.1)[[EVENNESS, SPOTTINESS]].all()


def test_only_contrast_and_polarity_tell_a_strong_negative_from_the_original():
    plane = 10 * ndimage.gaussian_filter(np.random.default_rng(1).standard_normal((64, 64)), 1)
    plain, negative = statistics(plane), statistics(-3 * plane, n_planes=3)
    np.testing.assert_allclose(negative[CONTRAST] - plain[CONTRAST], np.log(3), atol=0.1)
    np.testing.assert_allclose(negative[1:POLARITY], plain[1:POLARITY], atol=0.02)
    np.testing.assert_allclose(negative[POLARITY], -plain[POLARITY], atol=0.02)
