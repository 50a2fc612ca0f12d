from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import data
from skimage.graph import MCP

import learnseg as ls
from learnseg.datasets import load_dataset
from learnseg.features.unet import N_PLANES, Convolution, run_layers
from learnseg.fingerprints import seen_by
from learnseg.metrics.masks import mask_iou
from learnseg.nicrf.network import GRID, _geodesic_distances, cue_planes


@pytest.fixture(scope="module")
def model():
    return ls.load("object")


@pytest.mark.parametrize(("side", "stride"), [(1, 1), (3, 1), (3, 2)])
def test_a_convolution_is_scipys_correlation(side, stride):
    rng = np.random.default_rng(side)
    x, kernel = rng.normal(size=(6, 10, 3)).astype("f4"), rng.normal(size=(side, side, 3, 2))
    planes = [ndimage.correlate(x, kernel[..., k], mode="constant")[..., 1] for k in range(2)]
    expected = np.dstack(planes)[::stride, ::stride] + (1, -1)
    found = Convolution.of(kernel, np.array([1, -1]))(x, stride)
    np.testing.assert_allclose(found, expected, atol=0.1)


def test_the_layers_give_what_torch_trained():
    torch = pytest.importorskip("torch")
    from experiments.objects.training.descent import descend

    planes = np.random.default_rng(0).normal(size=(2, 64, 64, N_PLANES)).astype("f4")
    planes[..., -4] = 1
    network = descend(lambda count: (planes, (planes[..., :1] > 0).astype("f4")), 3)
    expected = network(torch.from_numpy(planes).permute(0, 3, 1, 2))[0, 0].detach().numpy()
    errors = run_layers(network.folded(), planes[0]) - expected
    assert errors.std() < 0.03 * expected.std()


def test_geodesic_distances_are_near_dijkstras_on_mild_costs():
    costs = np.random.default_rng(0).uniform(1, 1.5, (9, 12)).astype("f4")
    distances = np.full(costs.shape, 99, "f4")
    distances[3, 7] = 0
    _geodesic_distances(distances, costs)
    expected = MCP(costs, fully_connected=False).find_costs([(3, 7)])[0] - costs[3, 7]
    np.testing.assert_allclose(distances[3:, 7:], expected[3:, 7:], atol=1e-4)
    assert (expected - 1e-4 <= distances).all() and (distances <= 1.1 * expected + 1e-4).all()


@pytest.mark.parametrize("within", [True, False])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_cues_of_a_blank_crop_are_finite(channels, within):
    image, edges = np.zeros((40, 20, channels), "u1"), np.zeros((40, 20), "u1")
    planes = cue_planes(image, edges, np.full((40, 20), within))
    assert planes.shape == (*GRID.shape, N_PLANES) and planes.dtype == np.float32
    assert np.abs(planes).max() < 4


def test_layers_that_do_not_fit_are_refused(model):
    network = model.unaries_.start
    with pytest.raises(ValueError, match="do not fit"):
        replace(network, layers=network.layers | {"down1": network.layers["down2"]})


@pytest.mark.parametrize("window", [(18, 9, 389, 313), (40, 0, 420, 335)])
def test_object_cuts_out_a_shape_of_no_class_that_it_was_taught(model, window):
    horse = ~data.horse()
    image = np.where(
        horse[..., None], data.coffee()[:328, :400] // 2, data.grass()[:328, :400, None]
    )
    assert mask_iou(model.segment(image, window), horse) > 0.8


def test_object_on_real_windows(model, data_root):
    some = load_dataset("horses", "val").subset(slice(0, None, 4))
    windows = [
        np.cumsum(np.reshape(cv2.boundingRect(m * np.uint8(1)), (2, 2)), 0) for m in some.labels
    ]
    assert model.score(list(zip(some.images, windows, strict=True)), some.labels) > 0.8


def test_the_network_knows_what_it_saw(data_root):
    images = [load_dataset("ecssd", split).images[0] for split in ("fit", "test")]
    assert seen_by(ls.load("object").unaries_, images).tolist() == [True, False]
