"""Finding generated mushrooms among discs: in Python, with the command, and in a comparison."""

import json
from copy import copy
from pathlib import Path

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO

import learnseg as ls
from learnseg.cli import main
from learnseg.compare import Run
from learnseg.datasets import Dataset, load_dataset
from learnseg.datasets.dataset import for_label_task
from learnseg.features.geometry import mask_box
from learnseg.finding.finder import JudgedPatch
from learnseg.io import read_labels, write_image
from learnseg.metrics import evaluate_detections

SMALL = {"n_cells": 512, "n_rounds": 10, "n_jobs": 1}


def scene(seed, count=2):
    """An image with a disc and up to two mushrooms, and their ids."""
    rng = np.random.default_rng(seed)
    image, ids = rng.normal(60, 8, (90, 210, 3)), np.zeros((90, 210), np.uint8)
    for number, slot in enumerate(rng.permutation(3)):
        x, y, size = 35 + 70 * int(slot), int(rng.integers(35, 50)), int(rng.integers(20, 28))
        shape = np.zeros_like(ids)
        cv2.ellipse(shape, (x, y), (size, size), 0, 180 * (number < count), 360, 1, -1)
        if number < count:
            shape[y : y + size, x - size // 3 : x + size // 3] = 1
            ids[shape > 0] = number + 1
        image[shape > 0] += rng.uniform(70, 150, 3)
    return image.clip(0, 255).astype(np.uint8), ids


def objects(seeds):
    pairs = [(image, ids == k) for image, ids in map(scene, seeds) for k in (1, 2)]
    return [(image, mask_box(mask)) for image, mask in pairs], [mask for _, mask in pairs]


@pytest.fixture(scope="module")
def model():
    return ls.NICRF.paper(n_samples=480, search_steps=0, **SMALL).fit(*objects(range(5)))


@pytest.fixture(scope="module")
def blind():
    return ls.NICRF.paper(n_samples=32, finder=False, **SMALL).fit(*objects([0]))


@pytest.fixture
def run(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model.save("m.h5")
    for count, stem in enumerate("abc"):
        for folder, array in zip(("images", "labels"), scene(20 + count, count), strict=True):
            write_image(f"data/{folder}/{stem}.png", array)

    def run(line):
        threads, status = cv2.getNumThreads(), main(line.split())
        cv2.setNumThreads(threads)
        return status, "".join(capsys.readouterr())

    return run


def test_a_segmenter_that_doubts_the_class_lowers_a_score(model):
    pixels = model.prepare_image(scene(10, 1)[0])

    def scores(kind):
        def cut_out(pixels, box):
            patch = model.predict_patch(pixels, box)
            return patch if kind is None else JudgedPatch(patch.top, patch.left, patch.values, kind)

        return [one.score for one in model.finder_.find(pixels, cut_out, 0.0)]

    assert scores(20) == scores(None) > scores(3) > scores(-20) == []


def test_a_doubted_part_of_an_object_is_looked_at_again(model):
    image, ids = scene(10, 1)
    whole = mask_box(ids > 0)
    part = np.array([whole], float) - [0, 0, 15, 15]

    def cut_out(pixels, box):
        return JudgedPatch(0, 0, (ids > 0).astype(np.float32), 20 if box == whole else 0)

    (found,) = model.finder_.verify(image, part, np.ones(1), cut_out, 0.0)
    assert found.box == whole


def test_a_doubted_box_does_not_hide_a_better_one(model):
    pixels, kinds = model.prepare_image(scene(10, 1)[0]), iter([-20, 20, 20, 20])
    everything = np.ones(pixels.shape[:2], np.float32)
    best = model.finder_.best(pixels, lambda *_: JudgedPatch(0, 0, everything, next(kinds)), 4)
    assert best.patch.kind == 20


def test_it_finds_every_object_and_nothing_else(model):
    images, ids = zip(*(scene(seed, seed % 3) for seed in range(10, 16)), strict=True)
    found = list(map(model.find, images))
    assert list(map(len, found)) == [one.max() for one in ids]
    assert evaluate_detections(found, ids).ap75 == 1
    first, second = found[1]
    assert 1 >= first.score >= second.score > 0.5 and first.window == mask_box(first.mask)
    assert np.array_equal(model.segment(images[1]), first.mask ^ second.mask)
    assert np.array_equal(model.segment_proba(images[1]) > 0.5, first.mask | second.mask)
    assert len(model.find(images[1], (first.score + second.score) / 2)) == 1


def test_it_finds_them_at_other_sizes_and_in_crowds(model):
    image, _ = scene(11)
    assert len(model.find(cv2.resize(image, None, fx=4, fy=4))) == 2
    assert len(model.find(np.tile(image, (2, 2, 1)))) == 8


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (40, 40), (500, 2)])
def test_a_blank_image_of_any_shape_holds_nothing(model, shape):
    assert model.find(np.zeros((*shape, 3), np.uint8)) == []


def test_a_finder_is_added_later_with_the_same_bits_at_any_n_jobs(blind):
    backgrounds = [scene(seed, 0)[0] for seed in (7, 8)]
    one, other = (
        copy(blind).set_params(n_jobs=n).fit_finder(*objects([1]), backgrounds, effort=0.02)
        for n in (1, 2)
    )
    assert np.array_equal(one.finder_.reviewer.weights, other.finder_.reviewer.weights)
    assert len(one.seen_) == len(blind.seen_) + 4 and blind.finder_ is None


def test_backgrounds_raise_the_threshold_until_few_pass(model):
    images = [scene(seed, 1)[0] for seed in range(30, 34)]
    known, _ = ls.segmenters.training_objects(*objects([0]))
    strict = copy(model)
    strict.finder_ = model.finder_.calibrated(known, images, model.predict_patch, 1)
    assert sum(bool(strict.find(image)) for image in images) == 1


def test_a_model_that_needs_windows_refuses_to_go_without(blind, model, run):
    image = scene(0)[0]
    for refuse in blind.segment, blind.analyze, ls.MeanMask().fit(*objects([0])).segment:
        with pytest.raises(ValueError, match=r"none was given.*\(0, 0, 210, 90\)"):
            refuse(image)
    with pytest.raises(ValueError, match="has not learned to find"):
        blind.find(image)
    with pytest.raises(ValueError, match="min_score"):
        model.find(image, 1)
    blind.save("blind.h5")
    status, said = run("segment data/images --model blind.h5 -o out")
    assert status == 1 and "give --window" in said and not Path("out").exists()


def test_the_command_writes_ids_and_scores_which_eval_and_compare_read(run):
    status, said = run("segment data/images --model m.h5 -o out")
    assert status == 0 and "a.png: 0 objects\nb.png: 1 object\nc.png: 2 objects" in said
    assert [read_labels(f"out/{stem}.png").max() for stem in "abc"] == [0, 1, 2]
    entries = json.loads(Path("out/segments.json").read_text())
    assert [(one["image_id"], one["instance_id"]) for one in entries] == [
        ("b", 1),
        ("c", 1),
        ("c", 2),
    ]
    assert all(0.5 < one["score"] < 1 for one in entries)
    assert "AP50 1.0000" in run("eval out data/labels --task detections --per-image")[1]
    assert run("compare m.h5 out --dataset data --task detections -o report")[0] == 0
    own, stored = (Run.load(f"report/runs/{name}.json").scores for name in ("m", "out"))
    assert own["ap50"] == stored["ap50"] == 1 and own["union_iou"] == stored["union_iou"] > 0.8


def test_the_command_gives_the_ids_of_an_annotation_file(run):
    images = [
        {"id": k, "file_name": f"{s}.png", "width": 210, "height": 90} for k, s in enumerate("abc")
    ]
    categories = [{"id": 4, "name": "fern"}, {"id": 9, "name": "mushroom"}]
    truth = {"info": {}, "images": images, "categories": categories, "annotations": []}
    Path("truth.json").write_text(json.dumps(truth))
    line = "segment data/images --model m.h5 -o out --annotations truth.json --format coco"
    assert "say with --category" in run(line)[1]
    assert run(f"{line} --category mushroom --min-score 0.4")[0] == 0
    found = COCO("truth.json").loadRes("out/segments.json").anns.values()
    assert [(one["image_id"], one["category_id"]) for one in found] == [(1, 9), (2, 9), (2, 9)]


def test_a_comparison_trains_a_segmenter_on_instance_maps():
    train, test = (Dataset("fungi", ["a"], *zip(scene(seed))) for seed in (0, 1))
    untrained = ls.NICRF.paper(n_samples=60, search_steps=0, **SMALL)
    report = ls.compare_methods([untrained], test, train=train, task="detections", n_jobs=1)
    assert report.runs[0].scores["recall"] == 1


def test_a_public_sets_other_objects_count_neither_way(data_root):
    data = for_label_task(load_dataset("pedestrians", "val", data_root), "detections")
    assert len(data) == 26 and sum(ids.max() for ids in data.labels) == 49
    assert any(ids.min() < 0 for ids in data.labels)
