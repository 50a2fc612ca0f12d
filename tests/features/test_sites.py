import numpy as np
import pytest

from learnseg.features.sites import edge_candidates, edge_strength, prevailing_normals
from learnseg.features.views import ChannelCache


def test_strength_and_direction_are_the_structure_tensors():
    picture = ChannelCache(np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8))
    slopes = np.array(picture.all_slopes(1.6)) * np.array([1, 2, 2])[:, None, None, None]
    values, vectors = np.linalg.eigh(np.einsum("ciyx,cjyx->yxij", slopes, slopes))
    strength, cosine, sine = edge_strength(picture)
    np.testing.assert_allclose(strength, np.sqrt(values[..., 1]), rtol=1e-4)
    agreement = cosine * vectors[..., 0, 1] + sine * vectors[..., 1, 1]
    np.testing.assert_allclose(np.abs(agreement), 1, atol=1e-3)


@pytest.mark.parametrize("inside", [(200, 200, 200), (140, 80, 100)])
def test_candidates_ring_a_disc_and_face_its_brighter_side(inside):
    y, x = np.mgrid[-30:31, -30:31]
    share = (20.5 - np.hypot(x, y)).clip(0, 1)[..., None]
    sites = edge_candidates(ChannelCache((share * inside + (1 - share) * 100).astype(np.uint8)))
    offsets = (sites.columns - 30) + 1j * (sites.rows - 30)
    assert len(sites) > 100
    np.testing.assert_allclose(np.abs(offsets), 20, atol=1)
    inward = -(offsets / np.abs(offsets) * (sites.cosine - 1j * sites.sine)).real
    assert (inward if inside[0] == 200 else np.abs(inward)).min() > 0.97


def test_a_flat_image_has_no_candidates():
    assert len(edge_candidates(ChannelCache(np.full((9, 9, 1), 77, np.uint8)))) == 0


def test_the_prevailing_direction_crosses_a_gap():
    image = np.zeros((60, 90, 1), np.uint8)
    image[30, :35] = image[30, 55:] = 255
    _, sine = prevailing_normals(ChannelCache(image).all_slopes(1.6), 8)
    assert abs(sine[30, 45]) > 0.99
