import os
import subprocess
import sys

import numpy as np
import pytest
from skimage.segmentation import find_boundaries

from learnseg import grouping
from learnseg.datasets import make_layered_clips
from learnseg.grouping import UNKNOWN, ColourModel, cut_out, make_trimap, patch_crf
from learnseg.grouping.inputs import WorkingImage
from learnseg.grouping.proposals import Superpixels


@pytest.fixture(scope="module")
def scene():
    """The first generated scene in which two large objects touch."""
    for scene in make_layered_clips(12, 96, 2):
        layers = scene.layers
        touching = (layers[1:] * layers[:-1] > 0) & (layers[1:] != layers[:-1])
        if touching.sum() > 10 and np.bincount(layers.ravel()).min() > 400:
            return scene.frames[scene.reference], scene.boundaries, scene.front, layers
    raise AssertionError("no scene has overlapping objects")


def worst_iou(masks, layers):
    objects = [layers == label for label in range(1, layers.max() + 1)]
    return min(max((m & o).sum() / (m | o).sum() for m in masks) for o in objects)


def masks_of(labels):
    return [labels == label for label in range(1, labels.max() + 1)]


def test_a_colour_model_is_the_histogram():
    rng = np.random.default_rng(0)
    colours, weights = rng.integers(0, 256, (500, 3), np.uint8), rng.random(500)
    model = ColourModel.fit(colours, weights, bins=4, smoothing=0, floor=0.1)
    counts = np.histogramdd(colours, 4, [(0, 256)] * 3, weights=weights)[0]
    expected = 0.9 * counts / counts.sum() + 0.1 / 64
    np.testing.assert_allclose(model.cost(colours), -np.log(expected[*colours.T // 64]), 1e-5)
    grey = colours[:, :1]
    np.testing.assert_array_equal(model.cost(grey), model.cost(grey.repeat(3, axis=1)))
    np.testing.assert_allclose(ColourModel.fit(colours[:0]).cost(colours), np.log(16**3), 1e-5)


def test_repulsion_acts_only_across_a_boundary():
    wall = np.zeros((9, 12))
    wall[:, 5] = 0.8
    pushes = grouping.repulsive_contours(wall, 3)
    for (down, right), weights in zip(pushes.offsets, pushes.weights, strict=True):
        for row, column in np.ndindex(wall.shape):
            crosses = (column - 5) * (column + right - 5) < 0 and row + down < 9
            assert weights[row, column] == pytest.approx(-0.8 * crosses, abs=1e-5)


def test_normalized_cuts_follow_the_boundaries_at_any_strength(scene):
    _, lines, _, layers = scene
    labels = grouping.normalized_cuts(lines, layers.max() + 2)
    assert worst_iou(masks_of(labels), layers) > 0.8
    np.testing.assert_array_equal(labels, grouping.normalized_cuts(lines / 4, layers.max() + 2))


def test_repulsion_without_occlusions_is_refused():
    with pytest.raises(ValueError, match="give occlusions"):
        grouping.normalized_cuts(np.eye(8), 2, repulsion=0.5)


def test_repulsion_alone_places_a_cut():
    blank, wall = np.zeros((2, 30, 60))
    wall[:, 15] = 1
    assert grouping.normalized_cuts(blank, 2)[15, 22] == 1
    labels = grouping.normalized_cuts(blank, 2, occlusions=wall, repulsion=5)
    assert (labels[:, :14] == 1).all() and (labels[:, 18:] == 2).all()


def test_each_label_of_a_trimap_lies_on_one_layer(scene):
    _, lines, front, layers = scene
    trimap = make_trimap(lines, front)
    under = [np.bincount(layers[trimap == label]) for label in range(trimap.max() + 1)]
    assert sorted(one.argmax() for one in under) == list(range(layers.max() + 1))
    assert under[0].argmax() == 0 and all(one.max() > 0.98 * one.sum() for one in under)
    assert (trimap[lines] == UNKNOWN).all()
    assert make_trimap(lines, front, max_objects=1).max() == 1


def test_a_hole_is_no_object():
    rows, columns = np.indices((60, 60)) - 30
    radii = np.hypot(rows, columns)
    rim, outward = abs(radii - 15) < 0.5, np.dstack([rows, columns]) / 15
    assert make_trimap(rim, -outward).max() == 1
    assert make_trimap(rim, outward).max() < 1


@pytest.mark.parametrize("pixels", [10**5, 4000])
def test_overlapping_objects_are_cut_out_despite_gaps(scene, pixels, monkeypatch):
    monkeypatch.setattr("learnseg.grouping.inputs.WORKING_PIXELS", pixels)
    image, lines, front, layers = scene
    lines = lines & (np.indices(lines.shape).sum(axis=0) % 20 > 3)
    trimap = make_trimap(lines, front)
    for labels in cut_out(image, trimap, lines), patch_crf(image, trimap, lines, front):
        assert worst_iou(masks_of(labels), layers) > 0.8
        assert labels.min() == 0 and (labels == trimap)[trimap != UNKNOWN].all()
    objects = grouping.propose_objects(image, lines, front)
    assert worst_iou([one.mask for one in objects], layers) > 0.8


def test_boundaries_decide_where_colours_cannot():
    image, lines, trimap = np.zeros((24, 48)), np.zeros((24, 48)), np.full((24, 48), UNKNOWN)
    lines[:, 20], trimap[:, :12], trimap[:, 34:] = 1, 0, 1
    for labels in cut_out(image, trimap, lines), patch_crf(image, trimap, lines):
        assert not labels[:, :19].any() and labels[:, 22:].all()


def test_superpixels_know_their_borders(scene):
    graph = Superpixels.of(WorkingImage.of(*scene[:3]))
    chosen = graph.means((scene[3] > 0)[..., None])[:, 0] > 0.5
    mask = chosen[graph.labels]
    crossing = chosen[graph.pairs[:, 0]] != chosen[graph.pairs[:, 1]]
    assert graph.lengths[crossing].sum() == np.diff(mask).sum() + np.diff(mask.T).sum()
    assert graph.frontness[chosen].sum() > 0.3 * find_boundaries(mask, mode="inner").sum()


def test_proposals_are_ranked_and_boxed(scene):
    objects = grouping.propose_objects(*scene[:3], max_objects=3)
    scores = [one.score for one in objects]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True)
    assert scores[-1] > 0 and scores[0] <= 1
    for one in objects:
        rows, columns = one.mask.nonzero()
        assert one.box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


def test_the_variants_of_one_object_do_not_crowd_out_another():
    # Three stripes, any two of which make a good proposal, and a faint square beside them.
    layers = np.zeros((60, 120), np.uint8)
    for number in 1, 2, 3:
        layers[8:52, 20 * number - 12 : 20 * number + 8] = number
    layers[20:40, 90:110] = 4
    lines = find_boundaries(layers) * np.where(np.arange(120) < 80, 1, 0.6)
    lines[11:49, 12:64] *= 0.7
    found = grouping.propose_objects(layers * 60, lines, max_objects=5)
    assert worst_iou([one.mask for one in found], np.uint8(layers == 4)) > 0.7


def test_a_blank_map_gives_no_object(scene):
    image, lines, front, _ = scene
    assert grouping.propose_objects(image, 0 * lines, front) == []
    assert not cut_out(image, make_trimap(0 * lines, front)).any()
    assert not patch_crf(image, make_trimap(lines, 0 * front), lines).any()


@pytest.mark.parametrize("shape", [(2, 2), (2, 30), (7, 3), (16, 16)])
def test_tiny_images_of_noise(shape):
    rng = np.random.default_rng(0)
    image, lines, front = rng.random(shape), rng.random(shape), rng.normal(size=(*shape, 2))
    assert all(one.mask.any() for one in grouping.propose_objects(image, lines, front))
    assert grouping.normalized_cuts(lines, occlusions=lines).shape == shape
    assert patch_crf(image, make_trimap(lines, front), lines, front).shape == shape


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: grouping.propose_objects(a, a[1:]), "boundary map has shape"),
        (lambda a: grouping.propose_objects(a, a, a), "front must have shape"),
        (lambda a: grouping.propose_objects(a, a, flow=np.dstack([a, a * np.nan])), "NaN"),
        (lambda a: grouping.propose_objects(a, a, max_objects=0), "max_objects"),
        (lambda a: grouping.normalized_cuts(a, 0), "n_segments"),
        (lambda a: cut_out(a, (a * 128).astype(np.uint8)), "−1 for unknown"),
        (lambda a: cut_out(a, a.astype(int)), "no background"),
        (lambda a: grouping.soft_mattes(a[:2], a[:2] > 0), "3×3"),
        (lambda a: ColourModel.fit(np.dstack([a] * 3)), "uint8"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((8, 8)))


def test_mattes_without_the_extra_say_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymatting", None)
    with pytest.raises(ImportError, match=r"learnseg\[matting\]"):
        grouping.soft_mattes(np.zeros((4, 4)), np.eye(4, dtype=bool))


def test_mattes_recover_known_opacities(tmp_path):
    ramps = np.clip((np.arange(36) - np.array([[10], [22]])) / 3, 0, 1)
    truth = np.array([ramps[0] - ramps[1], ramps[1]])[:, None].repeat(8, axis=1)
    shares = np.dstack([1 - truth.sum(axis=0), *truth])
    np.savez(tmp_path / "scene.npz", image=0.1 + 0.8 * shares, labels=shares.argmax(axis=2))
    script = (
        "import numpy as np; from learnseg.grouping import soft_mattes;"
        "np.save('mattes', soft_mattes(**np.load('scene.npz')))"
    )
    # Compiling pymatting takes far longer than interpreting it on so few pixels.
    interpreted = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=interpreted, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "mattes.npy"), truth, atol=0.05)
