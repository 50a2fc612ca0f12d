from dataclasses import replace

import cv2
import numpy as np
import pytest
from skimage import data
from skimage.graph import MCP

import learnseg as ls
from learnseg.datasets import load_dataset
from learnseg.features.unet import feature_maps, run_layers
from learnseg.fingerprints import seen_by
from learnseg.metrics.masks import mask_iou
from learnseg.nicrf.network import (
    GRID,
    KIND_LEVEL,
    MIRRORED,
    N_PLANES,
    TunedNetwork,
    _geodesic_distances,
    cue_planes,
)


@pytest.fixture(scope="module")
def model():
    return ls.load("object")


def trained_briefly():
    torch = pytest.importorskip("torch")
    from experiments.objects.training.descent import descend, new_network

    planes = np.random.default_rng(0).normal(size=(4, 64, 64, N_PLANES)).astype("f4")
    planes[..., -4] = 1
    masks = (planes[..., :1] > 0).astype("f4")
    network = new_network(N_PLANES, (16, 16, 24), (4, 8))
    return descend(network, lambda count: (planes, masks), 3), torch.from_numpy(planes)


def test_the_layers_give_what_torch_trained():
    network, planes = trained_briefly()
    expected = network(planes.permute(0, 3, 1, 2))[0][0, 0].detach().numpy()
    errors = run_layers(network.folded(), planes[0].numpy()) - expected
    assert errors.std() < 0.03 * expected.std()


def test_tuning_starts_where_the_layers_stood_and_its_verdict_is_torchs(model):
    network, planes = trained_briefly()
    from experiments.objects.training.descent import unfolded

    inputs, tuned = planes.permute(0, 3, 1, 2), unfolded(network.folded(), KIND_LEVEL, planes)
    before, after = (one(inputs)[0].detach() for one in (network, tuned))
    assert (after - before).std() < 0.03 * before.std()
    for _ in range(30):  # The running statistics settle.
        tuned(inputs)
    ours = TunedNetwork(tuned.eval().folded(), model.unaries_.start.seen)
    kinds = [ours._kind(feature_maps(ours.layers, one)) for one in planes.numpy()]
    np.testing.assert_allclose(kinds, tuned(inputs)[1].detach(), atol=0.03)


def test_mirrored_colour_planes_are_those_of_the_mirror_image():
    image = np.random.default_rng(0).integers(0, 256, (192, 192, 3), "u1")
    rest = np.zeros((192, 192), "u1"), np.ones((192, 192), bool)
    own, mirrored = (cue_planes(one, *rest) for one in (image, image[:, ::-1].copy()))
    np.testing.assert_allclose(own[:, ::-1, MIRRORED[:12]], mirrored[..., :12], atol=1e-5)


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
        replace(network, layers=network.layers | {"down1": network.layers["down0"]})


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
