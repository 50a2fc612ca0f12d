import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import data

import learnseg as ls
from learnseg.cli import main
from learnseg.compare import sweep
from learnseg.datasets import make_shapes
from learnseg.features import textons
from learnseg.features.enlarging import enlarge_lines
from learnseg.grouping.inputs import shrink_boundaries
from learnseg.io import read_image, write_image
from learnseg.pixels import tiles

PHOTOGRAPH = cv2.resize(data.coffee(), (481, 321), interpolation=cv2.INTER_AREA)


def share_near(lines, others, distance):
    return (ndimage.distance_transform_edt(~others)[lines] <= distance).mean()


@pytest.mark.parametrize("name", ["edges", "edges-fast", "edges-paper", "pb", "gpb"])
def test_shipped_models_know_their_size_and_keep_it_in_a_copy(name, tmp_path):
    ls.load(name).save(tmp_path / "copy.h5")
    model = ls.load(tmp_path / "copy.h5")
    assert model.working_zoom((1926, 2886)) == pytest.approx(1 / 6)
    assert [model.working_zoom(shape) for shape in [(481, 321), (512, 512), (300, 9000)]] == [1] * 3


@pytest.mark.parametrize("zoom", [1.7, 4])
def test_an_enlarged_photograph_gives_the_same_lines_and_they_are_thin(zoom):
    model = ls.load("edges-fast")
    large = cv2.resize(PHOTOGRAPH, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    found, expected = model.analyze(large), model.detect(PHOTOGRAPH)
    assert found.boundaries.shape == found.soft.shape == found.orientation.shape == large.shape[:2]
    reduced = shrink_boundaries(found.boundaries, expected.shape)
    assert share_near(expected > 0.35, reduced > 0.25, 2) > 0.95
    assert share_near(reduced > 0.35, expected > 0.25, 2) > 0.95
    lines = found.boundaries > 0.2
    assert ndimage.binary_erosion(lines, np.ones((2, 2))).sum() < 0.01 * lines.sum()


def test_lines_lie_on_the_full_images_edge():
    radius = np.hypot(*(np.mgrid[:2000, :2400] - 1003.3))
    found = ls.load("edges-fast").detect(np.where(radius < 700, 200, 40).astype(np.uint8))
    lines = found > found.max() / 3
    assert np.quantile(np.abs(radius[lines] - 700), 0.95) < 1
    assert ndimage.label(~lines)[1] == 2


@pytest.mark.parametrize("threshold", [0, 0.1, 0.2])
def test_closed_borders_stay_closed(threshold):
    soft = ndimage.gaussian_filter(np.random.default_rng(0).random((60, 80), np.float32), 4)
    regions = ls.segment_regions((soft - soft.min()) / np.ptp(soft))
    lines = enlarge_lines(regions.boundaries, soft, np.zeros((300, 400, 1), np.uint8))
    assert ndimage.label(lines <= threshold)[1] >= ndimage.label(regions.boundaries <= threshold)[1]


def test_a_blank_photograph_has_no_lines():
    assert not ls.load("edges-fast").detect(np.zeros((900, 900), np.uint8)).any()


def test_a_model_of_your_own_keeps_the_scale_unless_asked():
    images, labels = make_shapes(2, 64, random_state=0)
    model = ls.load("pb").fit([np.uint16(image) * 8 for image in images], labels)
    assert model.working_zoom((5000, 5000)) == 1
    small = np.uint16(images[0]) * 8
    large = model.set_params(working_size=64 * 64).detect(small.repeat(3, 0).repeat(3, 1))
    assert large.shape == (192, 192) and large.max() == model.detect(small).max()
    with pytest.raises(ValueError, match="number of pixels"):
        model.set_params(working_size=481).detect(small)


def test_the_native_scale_is_an_option(tmp_path):
    model, image = ls.load("edges-fast").set_params(working_size=None), data.hubble_deep_field()
    write_image(tmp_path / "a.png", image[:600, :600])
    words = ["edges", str(tmp_path / "a.png"), "--model", "edges-fast", "--no-thin", "-o"]
    assert main([*words, str(tmp_path / "out"), "--native-scale"]) == 0
    expected = np.rint(255 * model.soft_map(image[:600, :600], 1))
    np.testing.assert_array_equal(read_image(tmp_path / "out/a.png"), expected)


@pytest.mark.parametrize("name", ["pb", "pb-lite", "edges"])
def test_a_wide_image_gives_what_it_would_in_one_piece(name, monkeypatch):
    model, image = ls.load(name), np.hstack([data.coffee()[100:170], data.astronaut()[:70]])
    found = model.detect(image, thin=False)
    monkeypatch.setattr(tiles, "_spans", lambda length, *_: [(slice(0, length),) * 2])
    np.testing.assert_allclose(found, model.detect(image, thin=False), atol=1e-4)


def test_textons_do_not_notice_the_bands(monkeypatch):
    whole = textons.texton_map(data.camera()[:150, :150], 4, sigma=0.7)
    monkeypatch.setattr(textons, "_BAND_PIXELS", 5000)
    assert np.mean(textons.texton_map(data.camera()[:150, :150], 4, sigma=0.7) == whole) > 0.99


def test_a_comparison_can_keep_the_native_scale():
    (variant,) = sweep("edges-fast", {"working_size": [None]}).values()
    assert variant.working_zoom((2000, 2000)) == 1
    assert variant.detect(PHOTOGRAPH[:64, :64]).any()
