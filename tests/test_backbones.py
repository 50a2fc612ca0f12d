import json
import os
import shutil
import subprocess
import sys
from copy import copy

import cv2
import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from sklearn.base import clone

import learnseg as ls
from learnseg.backbones import Backbone, open_network
from learnseg.backbones.sides import CUES_A_LAYER
from learnseg.backbones.softmax import exponentiate
from learnseg.backbones.view import Tokens, _probe_inputs, fit_probes, guess, moments
from learnseg.datasets import make_shapes
from learnseg.features.sites import Sites
from learnseg.features.views import ChannelCache
from learnseg.io import FeatureCache, read_model
from learnseg.pixels.contexts import StageInputs

QUICK = {"n_stages": 1, "augment": 0, "holdout": 0, "booster_params": {"n_trees": 15}}
IMAGES, LABELS = make_shapes(4, 64, 0)


def colours(image):
    small = cv2.resize(image, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
    return [small / 255, np.cos(small[::2, ::2, :2] / 40)]


@pytest.fixture(scope="module")
def bel():
    return ls.BEL.fast(backbone=colours, n_jobs=1, **QUICK).fit(IMAGES, LABELS)


def test_a_backbone_tells_what_the_pixels_do_not():
    """Only the backbone knows which of two equal squares is the labelled one."""
    image, mask = np.zeros((64, 96, 3), np.uint8), np.zeros((64, 96), bool)
    image[16:48, 8:40] = image[16:48, 56:88] = 200
    images, masks = [image.copy() for _ in range(6)], [mask.copy() for _ in range(6)]
    for k in range(6):
        images[k][0, 0] = k % 2
        masks[k][16:48, 8 + 48 * (k % 2) : 40 + 48 * (k % 2)] = True

    def secret(image):
        return masks[image[0, 0, 0]][::8, ::8, None]

    model = ls.BEL.fast(backbone=secret, target="areas", **QUICK).fit(images, masks)
    assert model.score(images[:2], masks[:2]) > 0.95


def test_a_function_is_passed_again_and_must_be_the_same(bel, tmp_path):
    bel.save(path := tmp_path / "model.h5")
    found = ls.load(path, backbone=colours).detect(IMAGES[0])
    np.testing.assert_array_equal(found, bel.detect(IMAGES[0]))
    with pytest.raises(ValueError, match=r"load\(path, backbone="):
        ls.load(path)
    with pytest.raises(ValueError, match="other weights"):
        ls.load(path, backbone=lambda image: colours(255 - image))
    with pytest.raises(ValueError, match="without a backbone"):
        ls.load("edges", backbone=colours)


def test_detection_can_run_the_backbone_at_another_zoom(bel, tmp_path):
    shapes = []

    def watched(image):
        shapes.append(image.shape[:2])
        return colours(image)

    model = copy(bel).set_params(backbone=watched, backbone_zoom=0.5)
    found = model.detect(IMAGES[0])
    assert shapes[-1] == (32, 32)
    model.save(tmp_path / "model.h5")
    again = ls.load(tmp_path / "model.h5", backbone=colours)
    np.testing.assert_array_equal(again.detect(IMAGES[0]), found)
    with pytest.raises(ValueError, match="there is no backbone"):
        ls.BEL(backbone_zoom=0.5).fit(IMAGES, LABELS)


def test_the_cache_spares_the_backbone_and_changes_nothing(bel, tmp_path):
    shapes = []

    def counted(image):
        shapes.append(image.shape[:2])
        return colours(image)

    counted.version = 1
    model = clone(bel).set_params(backbone=counted, cache=FeatureCache(tmp_path), n_jobs=2)
    for _ in range(2):
        model.fit(IMAGES, LABELS)
    assert shapes.count((64, 64)) == len(IMAGES)
    np.testing.assert_array_equal(model.detect(IMAGES[0]), bel.detect(IMAGES[0]))


@pytest.mark.parametrize("versions", [(None, None), (1, 2)])
def test_a_change_that_the_test_pattern_misses_is_never_served_stale(versions, tmp_path):
    def network(level, version):
        def function(image):  # The test pattern is larger than the image.
            return np.full((2, 2, 1), level if len(image) == 64 else 0)

        function.version = version
        return open_network(Backbone(function), 3, "cpu", FeatureCache(tmp_path))

    found = [network(*one).maps(IMAGES[0])[0].max() for one in zip((3, 4), versions, strict=True)]
    assert found == [3, 4]


@pytest.mark.parametrize("shape", [(5, 5), (70, 9, 3)])
def test_small_images(bel, shape):
    assert bel.detect(np.zeros(shape, np.uint8)).shape == shape[:2]


@pytest.mark.parametrize("answer", [np.zeros((4, 4)), [], np.full((2, 2, 2), np.nan)])
def test_bad_maps_are_named(answer):
    with pytest.raises(ValueError, match="backbone"):
        ls.BEL(backbone=lambda image: answer, holdout=0).fit(IMAGES, LABELS)


def test_nicrf_takes_one(tmp_path):
    masks = [cv2.circle(np.zeros((48, 48), "u1"), (20 + k, 24), 12, 1, -1) > 0 for k in range(6)]
    images = [np.dstack([mask * np.uint8(150)] * 3) for mask in masks]
    model = ls.NICRF(backbone=colours, n_cells=256, n_samples=24, n_rounds=100, n_jobs=1)
    model.fit(images, masks).save(tmp_path / "model.h5")
    assert ls.load(tmp_path / "model.h5", backbone=colours).score(images, masks) > 0.85


def test_distances_equal_interpolation():
    rng = np.random.default_rng(0)
    codes = rng.normal(0, 0.1, (5, 7, 2, 20)).astype(np.float16)
    angle = rng.uniform(0, 7, (40, 56)).astype(np.float32)
    sites = Sites.marked(rng.random((40, 56)) < 0.1, np.cos(angle), np.sin(angle))
    scene = StageInputs(ChannelCache(np.zeros((40, 56, 1), np.uint8)))
    _, cues = Tokens(codes, ()).given["backbone"](scene, sites)
    centre = (np.array([sites.rows, sites.columns]) + 0.5) / 8 - 0.5
    planes = np.moveaxis(codes[:, :, 1].astype(float), 2, 0)
    ahead, behind = (
        np.array([map_coordinates(p, at, order=1, mode="nearest") for p in planes])
        for at in (centre + step * np.array([sites.sine, sites.cosine]) for step in (0.8, -0.8))
    )
    expected = 0.5 * np.sqrt(1e5) * np.linalg.norm(ahead - behind, axis=0)
    np.testing.assert_allclose(cues[CUES_A_LAYER + 1], expected, atol=1.1)
    differences = (300 * np.abs(ahead - behind)[:6]).clip(0, 255)
    np.testing.assert_allclose(cues[-6:], differences, atol=1.1)


def test_a_cells_row_holds_its_codes_and_its_neighbours():
    codes = np.random.default_rng(0).normal(0, 0.2, (3, 4, 2, 20)).astype(np.float32)
    padded, parts = np.pad(codes, [(1, 1), (1, 1), (0, 0), (0, 0)], "edge"), [codes, np.ones(12)]
    for y, x in np.ndindex(3, 3):
        other = padded[y : y + 3, x : x + 4]
        parts += [np.linalg.norm(other - codes, axis=3)] * ((y, x) != (1, 1))
        parts += [other[..., :16]] * ((y + x) % 2)
    expected = np.hstack([part.reshape(12, -1) for part in parts])
    np.testing.assert_allclose(_probe_inputs(codes), expected, atol=1e-4)


def test_the_probe_places_labels_within_a_cell():
    rng = np.random.default_rng(0)
    targets = rng.random((3, 160, 160)).astype(np.float32)
    codes = (targets - 0.5).reshape(3, 40, 4, 40, 4).transpose(0, 1, 3, 2, 4)
    codes = codes.reshape(3, 40, 40, 1, 16)
    folds = [moments(codes[k], [targets[k]], np.ones((160, 160), bool)) for k in (0, 1)]
    (guessed,) = guess(codes[2], fit_probes(folds)[0])
    assert np.corrcoef(guessed.ravel(), targets[2].ravel())[0, 1] > 0.99


def test_the_core_needs_no_torch():
    code = (
        "import sys, learnseg as ls; ls.load('edges'); assert 'torch' not in sys.modules\n"
        "sys.modules['torch'] = None\n"
        "try: ls.load('edges-deep')\nexcept ImportError as error: print(error)"
    )
    assert "learnseg[deep]" in subprocess.check_output([sys.executable, "-c", code], text=True)


def save_tiny_network(folder, seed):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "patch_size": 8}
    model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).eval()
    model.save_pretrained(folder)
    return model


def test_dropping_late_layers_keeps_the_early_ones(tmp_path):
    whole = save_tiny_network(tmp_path, 0)
    pixels = (IMAGES[0] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    batch = sys.modules["torch"].from_numpy(pixels.transpose(2, 0, 1)[None]).float()
    expected = whole(batch, output_hidden_states=True).hidden_states[2][0, 1:].detach().numpy()
    network = open_network(Backbone(tmp_path, (1, 2), 1, "float32"), 3, "cpu", None)
    np.testing.assert_allclose(network.maps(IMAGES[0])[1].reshape(64, 16), expected, atol=2e-3)


def test_a_folder_may_move_but_not_change(bel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_: tmp_path / "notes")
    save_tiny_network(tmp_path / "a", 0)
    model = clone(bel).set_params(backbone="a").fit(IMAGES, LABELS)
    model.save(path := tmp_path / "model.h5")
    expected = model.detect(IMAGES[0])
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(ls.load(path).detect(IMAGES[0]), expected)
    (tmp_path / "a").rename(tmp_path / "b")
    moved = ls.load(path, backbone=tmp_path / "b")
    np.testing.assert_array_equal(moved.detect(IMAGES[0]), expected)
    save_tiny_network(tmp_path / "a", 1)
    with pytest.raises(ValueError, match="other weights"):
        ls.load(path)


def test_a_file_names_its_backbones_folder_but_not_the_way_there(bel, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_: tmp_path / "notes")
    save_tiny_network(folder := tmp_path / "private" / "net", 0)
    model = clone(bel).set_params(backbone=Backbone(folder, (1,))).fit(IMAGES, LABELS)
    model.save(path := tmp_path / "model.h5")
    header = repr(read_model(path))
    assert "private" not in header and tmp_path.name not in header
    assert ls.load(path).backbone.source == str(folder)
    shutil.rmtree(tmp_path / "notes")  # As on another machine.
    with pytest.raises(ValueError, match="a folder named net, which was not found"):
        ls.load(path)
    expected = model.detect(IMAGES[0])
    folder.rename(tmp_path / "net")
    np.testing.assert_array_equal(ls.load(path).detect(IMAGES[0]), expected)


WIDTHS = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
TOKENS = WIDTHS | {"num_hidden_layers": 4, "patch_size": 8, "image_size": 32}
TEXT = WIDTHS | {"num_hidden_layers": 1, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}
STAGES = {"depths": [1] * 4, "hidden_sizes": [8, 8, 16, 16]}
SWIN = {"depths": [2] * 4, "embed_dim": 8, "num_heads": [1] * 4}
FAMILIES = {
    "CLIPModel": {"vision_config": TOKENS, "text_config": TEXT},
    "CLIPVisionModelWithProjection": TOKENS,
    "SiglipModel": {"vision_config": TOKENS, "text_config": TEXT},
    "ViTForImageClassification": TOKENS,
    "ViTMAEForPreTraining": TOKENS | {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1},
    "SwinModel": SWIN,
    "SwinForImageClassification": SWIN,
    "Swinv2ForImageClassification": SWIN,
    "SegformerForSemanticSegmentation": STAGES | {"num_attention_heads": [1] * 4},
    "MobileNetV1Model": {"depth_multiplier": 0.1},
    "MobileNetV2ForImageClassification": {"depth_multiplier": 0.1},
    "ConvNextForImageClassification": STAGES,
    "ResNetModel": STAGES | {"embedding_size": 8},
}


def save_family(folder, name, **settings):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**settings))
    if "MobileNet" in name:  # Its batch norms must have seen data, or all features vanish.
        for module in model.modules():
            module.momentum = 1.0
        model(torch.randn(2, 3, 64, 64))
    model.save_pretrained(folder)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_gives_maps_that_lie_where_the_image_does(name, tmp_path):
    save_family(tmp_path, name, **FAMILIES[name])
    network = open_network(Backbone(tmp_path, None, 1, "float32"), 3, "cpu", None)
    image = np.random.default_rng(0).integers(100, 156, (256, 384, 3), np.uint8)
    marked = image.copy()
    marked[32:64, 288:320] = 255, 0, 0
    before = network.run(image, 1)
    assert network.run(image[:5, :5], 1) and {len(one) for one in before} <= {16, 32}
    for one, again, other in zip(
        before, network.run(image, 1), network.run(marked, 1), strict=True
    ):
        np.testing.assert_array_equal(one, again)
        change = np.linalg.norm(other - one, axis=2)
        place = np.divide(np.unravel_index(change.argmax(), change.shape), change.shape)
        np.testing.assert_allclose(place, (48 / 256, 304 / 384), atol=0.15)


def test_other_networks_are_refused_by_name(tmp_path):
    save_family(tmp_path / "text", "BertModel", **TEXT)
    with pytest.raises(ValueError, match="of the type bert, which learnseg cannot run"):
        open_network(Backbone(tmp_path / "text"), 3, "cpu", None)
    save_family(tmp_path / "short", "ViTModel", **TOKENS)
    config = tmp_path / "short" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"num_hidden_layers": 5}))
    with pytest.raises(ValueError, match=r"type vit, .*its files lack"):
        open_network(Backbone(tmp_path / "short"), 3, "cpu", None)


@pytest.mark.skipif(not os.environ.get("LEARNSEG_HUB"), reason="LEARNSEG_HUB is not set")
def test_networks_from_the_hub():
    network = open_network(Backbone("timm/resnet18.a1_in1k"), 3, "cpu", None)
    assert [one.shape for one in network.maps(IMAGES[0])] == [(8, 8, 128), (4, 4, 256)]
    deep = ls.load("edges-deep")
    assert deep.pretrained and deep.score(*make_shapes(2, 200, 0)) > 0.6


@pytest.mark.parametrize("n_used", [1, 33, 64])
def test_exponentials_of_bfloat16_scores_are_numpys(n_used):
    def as_floats(bits):
        return (bits.astype(np.int32) << 16).view(np.float32)

    scores = np.random.default_rng(0).normal(0, [[0.1], [3], [200]], (3, 64)).astype(np.float32)
    bits = (scores.view(np.int32) >> 16).astype(np.int16)
    used = as_floats(bits)[:, :n_used]
    expected = np.pad(2 ** (used - used.max(axis=1, keepdims=True)), [(0, 0), (0, 64 - n_used)])
    np.testing.assert_allclose(exponentiate(bits, n_used), expected.sum(axis=1), rtol=2e-4)
    np.testing.assert_allclose(as_floats(bits), expected, rtol=2**-8 + 2e-4, atol=1e-17)
    with pytest.raises(ValueError, match="whole vectors"):
        exponentiate(bits[:, :40].copy(), n_used)


@pytest.mark.parametrize(
    ("settings", "in_parts"),
    [({}, True), ({"hidden_act": "relu"}, False), ({"use_swiglu_ffn": True}, False)],
)
def test_dinov2_in_parts_is_the_librarys_on_any_threads(settings, in_parts, tmp_path, monkeypatch):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    monkeypatch.setattr("learnseg.backbones.pretrained._has_bfloat16", lambda: True)
    torch.manual_seed(0)
    model = transformers.Dinov2Model(transformers.Dinov2Config(**TOKENS | settings))
    for weight in model.parameters():  # As they start, the biases and scales would do nothing.
        weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(tmp_path)
    ours, theirs = (
        open_network(Backbone(tmp_path, (1, 3), 1, precision), 3, "cpu", None)
        for precision in ("fastest", "float32")
    )
    assert ours.dtype.endswith("in parts") == in_parts
    for shape in (3, 3, 3), (160, 232, 3):  # The larger has 581 tokens, in four parts.
        image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        found, expected = np.array(ours.run(image, 1)), np.array(theirs.run(image, 1))
        assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)
        if in_parts:
            np.testing.assert_array_equal(ours.run(image, 3), found)
