import numpy as np
import pytest
from scipy import ndimage

from learnseg.features.suppression import normal_orientation, suppress


def ridge(angle, size=41):
    """A blurred line through the centre, and each pixel's distance from it."""
    rows, columns = np.indices((size, size)) - size // 2
    distance = np.abs(columns * np.cos(angle) + rows * np.sin(angle))
    return np.exp(-(distance**2) / 8), distance


def angle_between(first, second):
    return np.abs((first - second + np.pi / 2) % np.pi - np.pi / 2)


@pytest.mark.parametrize("degrees", range(0, 180, 15))
def test_a_ridge_keeps_only_its_crest(degrees):
    soft_map, distance = ridge(np.radians(degrees))
    inner = np.s_[8:-8, 8:-8]
    crest = distance[inner] < 0.35
    error = angle_between(normal_orientation(soft_map), np.radians(degrees))
    assert error[inner][crest].max() < np.radians(4)
    kept = suppress(soft_map)[inner]
    np.testing.assert_array_equal(kept[crest], soft_map[inner][crest].astype(np.float32))
    assert kept[distance[inner] > 1].max() < 1e-3


def test_orientation_is_the_hessians_leading_eigenvector():
    soft_map = np.random.default_rng(0).random((30, 40))
    triangle = np.convolve(np.ones(5), np.ones(5)) / 25
    blurred = ndimage.convolve(soft_map, np.outer(triangle, triangle), mode="reflect")
    hessian = np.array([np.gradient(slope) for slope in np.gradient(blurred)])
    values, vectors = np.linalg.eigh(np.moveaxis(hessian, (0, 1), (2, 3)))
    first_leads = np.abs(values[..., :1]) > np.abs(values[..., 1:])
    leading = np.where(first_leads, vectors[..., 0], vectors[..., 1])
    error = angle_between(normal_orientation(soft_map), np.arctan2(*np.moveaxis(leading, 2, 0)))
    assert error[2:-2, 2:-2].max() < 0.01


@pytest.mark.parametrize("margin", [1, 1.01, 1.3])
def test_suppression_equals_bilinear_sampling(margin):
    rng = np.random.default_rng(1)
    soft_map = rng.random((25, 33), dtype=np.float32)
    angle = rng.uniform(-7, 7, soft_map.shape)
    normal = np.array([np.sin(angle), np.cos(angle)])
    rival = np.maximum(
        *(
            ndimage.map_coordinates(soft_map, np.indices(angle.shape) + step, None, 1, "nearest")
            for step in (normal, -normal)
        )
    )
    expected = np.where(soft_map * margin < rival, 0, soft_map)
    clear = np.abs(soft_map * margin - rival) > 1e-5
    result = suppress(soft_map, angle, margin=margin, fade=0)
    np.testing.assert_array_equal(result[clear], expected[clear], strict=True)


def test_the_default_orientation_is_normal_orientation():
    soft_map = np.random.default_rng(2).random((30, 40))
    given = suppress(soft_map, normal_orientation(soft_map))
    np.testing.assert_array_equal(suppress(soft_map), given)


def test_the_border_fades():
    rows, columns = (np.minimum(np.minimum(k, k[::-1]), 5) / 5 for k in map(np.arange, (12, 15)))
    np.testing.assert_allclose(suppress(np.ones((12, 15))), np.outer(rows, columns), rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (2, 2), (3, 5), (9, 4)])
def test_tiny_maps(shape):
    soft_map = np.random.default_rng(3).random(shape, dtype=np.float32)
    soft_map.setflags(write=False)
    result, angle = suppress(soft_map), normal_orientation(soft_map)
    assert result.shape == angle.shape == shape
    assert result.dtype == angle.dtype == np.float32
    assert np.all((result >= 0) & (result <= soft_map) & (angle >= 0) & (angle < np.pi))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 4, 3), {}, "2-D"),
        ((0, 4), {}, "empty"),
        ((4, 4), {"orientation": np.zeros((4, 5))}, "orientation"),
        ((4, 4), {"fade": -1}, "fade"),
    ],
)
def test_bad_input(shape, options, message):
    with pytest.raises(ValueError, match=message):
        suppress(np.zeros(shape), **options)
