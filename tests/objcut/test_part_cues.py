import numpy as np
import pytest
from scipy import ndimage, signal

from learnseg.objcut.geometry import Placement, mean_along, mean_under, origin_of, points_of
from learnseg.objcut.part_matching import chamfer
from learnseg.objcut.roots import _correlate, oriented_edges


@pytest.mark.parametrize("seed", range(3))
def test_lookups_match_indexing_and_stay_inside_the_crop(seed):
    rng = np.random.default_rng(seed)
    planes, normals = rng.random((11, 15, 8), np.float32), rng.uniform(-3, 3, (3, 7))
    points, positions, factors = (rng.normal(0, 2, (*s, 2)) @ [1, 1j] for s in [(3, 7), [20], [20]])
    exemplars, angles = rng.integers(3, size=20), np.angle(factors)
    at = positions[:, None] + factors[:, None] * points[exemplars] + origin_of(planes)
    rows, columns = np.rint([at.imag.clip(0, 10), at.real.clip(0, 14)]).astype(int)
    channels = np.rint((normals[exemplars] + angles[:, None]) * 8 / np.pi).astype(int) % 8
    under = mean_under(planes[..., 0].copy(), points, exemplars, positions, factors)
    along = mean_along(planes, points, normals, exemplars, positions, factors, angles)
    np.testing.assert_allclose(under, planes[rows, columns, 0].mean(axis=1), 1e-5)
    np.testing.assert_allclose(along, planes[rows, columns, channels].mean(axis=1), 1e-5)


def test_chamfer_of_binary_edges_is_the_truncated_distance():
    edges = np.random.default_rng(0).random((20, 25, 8)) < 0.02
    distances = [ndimage.distance_transform_cdt(~edges[..., k], "taxicab") for k in range(8)]
    expected = 1 - np.minimum(np.dstack(distances), 3) / 3
    np.testing.assert_allclose(chamfer(edges.astype(np.float32)), expected, atol=1e-6)


def test_edges_are_the_steepest_colour_slope_shared_by_direction():
    image = np.random.default_rng(0).integers(256, size=(16, 20, 3), dtype=np.uint8)
    down, across = np.gradient(image.astype(float), axis=(0, 1))
    slopes = 2 * (across + 1j * down)
    steepest = np.take_along_axis(slopes, abs(slopes).argmax(axis=2)[..., None], axis=2)
    gaps = abs((np.angle(steepest) * 8 / np.pi - np.arange(8) + 4) % 8 - 4)
    expected = abs(steepest) * (1 - gaps).clip(0)
    pixels = oriented_edges(image)
    np.testing.assert_allclose(pixels[1:-1, 1:-1], expected[1:-1, 1:-1], atol=0.5)
    down, across = ((1 - abs((np.arange(4 * n) - 1.5) / 4 - np.c_[:n])).clip(0) / 4 for n in (4, 5))
    pooled = np.einsum("ry,cx,yxk->rck", down, across, pixels)
    np.testing.assert_allclose(oriented_edges(image, 4), pooled, atol=1e-3)


def test_the_root_correlates_as_scipy_does():
    rng = np.random.default_rng(0)
    cells, weights = rng.random((9, 8, 13), np.float32), rng.random((9, 4, 5), np.float32)
    expected = signal.correlate(cells, weights, "valid")[0]
    np.testing.assert_allclose(_correlate(cells, weights), expected, 1e-4)


@pytest.mark.parametrize("scale", [0.7, 3.0])
@pytest.mark.parametrize("mirrored", [False, True])
def test_crops_and_points_agree_on_the_frame(scale, mirrored):
    mask = np.zeros((100, 140), bool)
    mask[35:55, 68:86] = True
    at = Placement(70 + 50j, scale, mirrored)
    crop = at.crop(mask.astype(np.float32), (30, 25))
    row, column = ndimage.center_of_mass(crop)
    found = at.to_image(complex(column, row) - origin_of(crop))
    assert abs(found - points_of(mask).mean()) < 0.2
    assert at.to_image(at.to_model(np.array(3 + 4j))) == pytest.approx(3 + 4j)
