import numpy as np
import pytest

from learnseg.features.geometry import Roi, budget_shape, budget_zoom, enlarge_and_snap, mask_box

RAMP = np.add.outer(100 * np.arange(60), np.arange(80)).astype(np.float32)


@pytest.mark.parametrize(
    "roi", [Roi((10.5, 8.25, 50, 40), (40, 50)), Roi.of_pixels((10.5, 8, 50, 40), (60, 80), 0.5)]
)
def test_a_crop_shows_the_points_that_its_cells_map_to_and_pastes_back(roi):
    cells = roi.crop(RAMP)
    x, y = roi.map_points(np.moveaxis(np.indices(roi.shape)[::-1], 0, 2)).transpose(2, 0, 1)
    np.testing.assert_allclose(cells, 100 * y + x, atol=2)
    top, left, values = roi.paste(cells, RAMP.shape)
    under = RAMP[top : top + values.shape[0], left : left + values.shape[1]]
    np.testing.assert_allclose(values[2:-2, 2:-2], under[2:-2, 2:-2], atol=4)
    assert roi.map_box((0, 0, *roi.shape[::-1])) == pytest.approx(roi.box)
    assert roi.unmap_box(roi.map_box((1, 2, 3, 4))) == pytest.approx((1, 2, 3, 4))


def test_outside_the_image_a_mask_is_empty_and_an_image_repeats():
    roi = Roi((-4, 0, 4, 2), (2, 8))
    np.testing.assert_array_equal(roi.crop(np.ones((9, 9), bool)), roi.inside((9, 9)))
    assert (roi.crop(np.full((9, 9, 6), 7, np.uint8)) == np.full((2, 8, 6), 7)).all()


def test_a_reversed_box_mirrors():
    np.testing.assert_array_equal(Roi((9, 2, 3, 5), (3, 6)).sample(RAMP), RAMP[2:5, 8:2:-1])


def test_mask_box():
    assert mask_box(np.pad(np.ones((2, 3), int), ((1, 4), (5, 0)))) == (5, 1, 8, 3)
    assert mask_box(np.zeros((3, 3), bool)) == (0, 0, 0, 0)


def test_a_budget_only_shrinks_unless_asked():
    assert budget_shape((400, 100, 3), 10_000) == (200, 50)
    assert budget_shape((40, 10), 10_000) == (40, 10)
    assert budget_zoom((40, 10), 10_000, largest=np.inf) == 5


def test_an_enlarged_step_lands_on_the_images():
    image = np.zeros((8, 64, 1), np.uint8)
    image[:, 33:] = 200
    values = enlarge_and_snap(np.array([[0] * 4 + [1] * 4]), image, 8)
    assert np.argmax(values[4] > 0.5) == 33
