from dataclasses import replace

import numpy as np
import pytest
from skimage import data

import learnseg as ls
from learnseg.datasets import make_shapes
from learnseg.edges.bel import shipped_network
from learnseg.features.convolution import UNIT, IntegerConvolution
from learnseg.pixels.network import BoundaryNetwork, network_inputs

IMAGES, LABELS = make_shapes(3, 64, random_state=0)
QUICK = {"booster_params": {"n_trees": 20}, "augment": 0, "holdout": 0, "features": "light"}
PHOTOGRAPH = data.astronaut()[:192:2, 128:352:2]


@pytest.fixture(scope="module")
def network():
    return shipped_network("edges")


def test_the_network_is_the_one_that_torch_trains(network):
    torch = pytest.importorskip("torch")
    from experiments.bel.training.descent import Network

    torch.manual_seed(0)
    twin = Network().eval()
    layers = {name: IntegerConvolution.of(*one.folded()) for name, one in twin.layers.items()}
    expected = []
    for step in 1, -1:
        inputs = torch.from_numpy(network_inputs(PHOTOGRAPH[:, ::step]) / np.float32(UNIT))
        quarters = twin(inputs[None].permute(0, 3, 1, 2)).detach()
        expected.append(torch.pixel_shuffle(quarters, 2)[0, 0].numpy()[:, ::step])
    expected = 1 / (1 + np.exp(-np.mean(expected, axis=0)))
    found = BoundaryNetwork(layers, network.seen).probabilities(PHOTOGRAPH)
    assert np.abs(found - expected).mean() < 0.05 * expected.std()


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 37, 1), (45, 18, 5)])
def test_a_mirror_image_gets_the_mirrored_map_at_any_size(network, shape):
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    found = network.probabilities(image)
    assert found.shape == shape[:2] and found.dtype == np.float32
    np.testing.assert_array_equal(network.probabilities(image[:, ::-1], 2)[:, ::-1], found)


def test_a_network_with_a_missing_layer_is_refused(network):
    layers = network.layers | {"lines": network.layers["down2"]}
    with pytest.raises(ValueError, match="do not fit"):
        replace(network, layers=layers)


@pytest.mark.parametrize("name", ["edges", "edges-deep-fast"])
def test_the_shipped_networks_put_a_step_in_its_place(name):
    image = np.full((64, 80), 70, np.uint8)
    image[:, 37:] = 170
    found = ls.load(name).detect(image)[8:-8]
    assert found[:, 36:38].max(axis=1).min() > 0.3
    assert np.delete(found, [36, 37], axis=1).max() < 0.05
    assert ls.load(name).detect(np.full((40, 40), 128, np.uint8)).max() < 0.05


@pytest.mark.parametrize("n_stages", [2, 3])
def test_a_model_embeds_the_network_that_it_starts_from(n_stages, tmp_path):
    bel = ls.BEL(start="edges", n_stages=n_stages, **QUICK).fit(IMAGES, LABELS)
    assert len(bel.classifier_.stages) == n_stages - 1 and not bel.pretrained
    assert bel.score(*make_shapes(1, 200, random_state=1)) > 0.9
    bel.save(tmp_path / "a.h5")
    again = ls.load(tmp_path / "a.h5").set_params(n_jobs=2)
    np.testing.assert_array_equal(again.detect(PHOTOGRAPH), bel.detect(PHOTOGRAPH))


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 37, 1), (45, 18, 5)])
def test_a_rough_map_has_the_images_size(network, shape):
    found = network.rough_probabilities(np.full(shape, 90, np.uint8))
    assert found.shape == shape[:2] and found.dtype == np.float32


def test_a_blend_mixes_in_a_network_that_the_stages_never_see(network, tmp_path):
    plain = ls.BEL(**QUICK).fit(IMAGES, LABELS)
    ls.BEL(blend=0.3, **QUICK).fit(IMAGES, LABELS).save(tmp_path / "a.h5")
    blended = ls.load(tmp_path / "a.h5")
    own, rough = plain.detect(PHOTOGRAPH, thin=False), network.rough_probabilities(PHOTOGRAPH)
    assert np.corrcoef(rough.ravel(), network.probabilities(PHOTOGRAPH).ravel())[0, 1] > 0.85
    found = blended.detect(PHOTOGRAPH, thin=False)
    np.testing.assert_allclose(found[own < 1], (0.7 * own + 0.3 * rough)[own < 1], atol=1e-6)
    np.testing.assert_array_equal(blended.set_params(blend=0).detect(PHOTOGRAPH, thin=False), own)
    with pytest.raises(ValueError, match="blend was changed after fit"):
        plain.set_params(blend=0.3).detect(PHOTOGRAPH)


def test_a_network_that_learned_from_a_backbone_is_marked():
    assert ls.load("edges-deep-fast").pretrained and not ls.load("edges").pretrained
    with pytest.raises(ValueError, match="without a backbone"):
        ls.load("edges-deep-fast", backbone="facebook/dinov2-small")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"start": "edges-fast"}, "start must be"),
        ({"n_stages": 1}, "start='edges' does not apply"),
        ({"sites": "all"}, "start='edges' does not apply"),
        ({"start": None, "blend": 0.3, "sites": "all"}, "blend=0.3 does not apply"),
        ({"blend": 2}, "blend"),
        ({"settled": 0.2}, "settled=0.2 does not apply"),
    ],
)
def test_what_cannot_go_with_a_start_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        ls.BEL(**{"start": "edges"} | parameters).fit(IMAGES, LABELS)
