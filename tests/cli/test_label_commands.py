import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import learnseg as ls
from learnseg.compare import Run
from learnseg.compare.benchmark import DataDigests
from learnseg.datasets import load_dataset, make_cells
from learnseg.io import write_image
from learnseg.metrics import evaluate_instances

IMAGES, IDS = make_cells(4, 96, random_state=0)
COLOURS = np.uint8([[0, 90, 255], [200, 0, 0]])
QUICK = "--set", "effort=0.03", "-j", 1


def lay_out(labels):
    for index, pair in enumerate(zip(IMAGES, labels, strict=True)):
        for kind, pixels in zip(("images", "labels"), pair, strict=True):
            write_image(f"data/{'train' if index < 2 else 'test'}/{kind}/{index}.png", pixels)


def scores(run, *arguments):
    assert run("eval", *arguments, "-o", "scores", "--overwrite")[0] == 0
    return json.loads(Path("scores/scores.json").read_bytes())


def test_coloured_strokes_are_trained_on_and_come_back_in_their_colours(run):
    pictures = [COLOURS[np.int8(ids > 0)] for ids in IDS]
    stroked = np.arange(96)[:, None, None] % 24 < 2
    lay_out([np.where(stroked, one, np.uint8(255)) for one in pictures[:2]] + pictures[2:])
    train = "train", "classes", "--dataset", "data", "--unlabelled", "white"
    assert run(*train, *QUICK, "-o", "model.h5")[0] == 0
    assert run("segment", "data/test/images", "--model", "model.h5", "-o", "maps")[0] == 0
    np.testing.assert_array_equal(
        np.unique(ls.read_image("maps/2.png").reshape(-1, 3), axis=0), COLOURS
    )
    found = scores(run, "maps", "data/test/labels", "--task", "classes", "--per-image")
    assert found["class_names"] == ["#005aff", "#c80000"] and found["mean_iou"] > 0.8
    assert np.sum(found["confusion"]) == 2 * 96 * 96

    assert run("compare", "model.h5", "maps", "--dataset", "data", "-o", "report")[0] == 0
    for name in "model", "maps":
        assert Run.load(f"report/runs/{name}.json").scores["mean_iou"] == found["mean_iou"]


def test_instances_score_alike_in_eval_compare_and_python(run):
    lay_out(IDS)
    assert run("train", "instances", "--dataset", "data", *QUICK, "-o", "model.h5")[0] == 0
    assert run("segment", "data/test/images", "--model", "model.h5", "-o", "maps")[0] == 0
    wanted = evaluate_instances(ls.load("model.h5").predict(IMAGES[2:]), IDS[2:])
    found = scores(run, "maps", "data/test/labels", "--task", "instances", "--per-image")
    assert (found["f1"], found["vi"]) == (wanted.f1, wanted.vi) and wanted.f1 > 0.8

    assert run("compare", "instances", "maps", "--dataset", "data", *QUICK, "-o", "report")[0] == 0
    for record in Path("report/runs").glob("*.json"):
        assert Run.load(record).scores["average_precision"] == wanted.average_precision
    page = Path("report/report.html").read_text("utf-8")
    assert "Matches" in page and page.count("data:image/jpeg") == 12


def test_a_report_gives_names_the_iou_by_class_and_the_confusion(run):
    lay_out([np.uint8(ids > 0) for ids in IDS])
    Path("data/test/labels/class_names.json").write_text('{"0": "slide", "1": "<b>=nucleus"}')
    for index in 2, 3:
        write_image(f"all/{index}.png", np.ones((96, 96), np.uint8))
    assert run("compare", "all", "--dataset", "data", "--task", "classes", "-o", "report")[0] == 0
    marked = int(np.count_nonzero(IDS[2:]))
    with Path("report/classes.csv").open() as stream:
        row = list(csv.reader(stream))[2]
    assert row[:2] == ["<b>=nucleus", str(marked)]
    assert float(row[2]) == pytest.approx(marked / (2 * 96 * 96), abs=1e-5)
    assert f"all,slide,0,{2 * 96 * 96 - marked},0" in Path("report/confusion.csv").read_text()
    page = Path("report/report.html").read_text("utf-8")
    assert "Confusion matri" in page and "&lt;b&gt;=nucleus" in page and "<b>=" not in page
    assert run("compare", "report/runs/all.json", "-o", "again")[0] == 0
    assert Path("again/classes.csv").read_bytes() == Path("report/classes.csv").read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train bel --dataset data --unlabelled 0 -o m.h5", "no parameter 'unlabelled'"),
        ("train classes --dataset data --target lines -o m.h5", "no parameter 'target'"),
        ("train instances --dataset data --per-object -o m.h5", "takes no windows"),
        ("eval data/test/labels data/test/labels --task classes --regions", "does not apply"),
        ("eval data/test/labels data/test/labels --task classes --target membranes", "not go with"),
        ("compare instances --dataset data --tolerance 0.01", "does not apply"),
    ],
)
def test_options_that_do_not_apply_are_refused(run, line, message):
    lay_out(IDS)
    status, errors = run(*line.split())
    assert status and message in " ".join(errors)


def test_a_page_around_strokes_is_pointed_out(run):
    strokes = np.zeros((96, 96), np.uint8)
    strokes[20:24, 10:80], strokes[60:64, 10:80] = 1, 2
    lay_out([strokes] * 4)
    train = "train", "classes", "--dataset", "data", *QUICK, "-o", "model.h5"
    assert "train again with --unlabelled '0'" in " ".join(run(*train)[1])
    assert "--unlabelled" not in " ".join(run(*train, "--unlabelled", 0)[1])
    lay_out([np.uint8((ids > 0) * (1 + ids % 2)) for ids in IDS])
    assert "--unlabelled" not in " ".join(run(*train)[1])


def test_an_error_in_training_names_the_file(run):
    lay_out([np.uint8(IDS[0] > 0), np.random.default_rng(0).random((96, 96))] * 2)
    _, errors = run("train", "classes", "--dataset", "data", "-o", "model.h5")
    assert errors[-1].startswith("error: the label of 1: its middle greys")


def test_a_record_knows_its_truth_by_the_files_and_the_chosen_classes(run):
    lay_out([np.uint8(ids > 0) + 1 for ids in IDS])
    compare = "compare", "--dataset", "data", "--target", "areas", "-j", 1
    assert run(*compare, "p=data/test/labels", "-o", "all")[0] == 0
    stored = DataDigests(load_dataset("data", "test"), 1).truth
    assert Run.load("all/runs/p.json").data_digest == stored
    beside = *compare, "old=all/runs/p.json", "data/test/labels"
    assert "in its labels" in run(*beside, "--category", 1, "-o", "one")[1][-1]
    assert "read the same labels differently" in run(*beside, "--background", 2, "-o", "two")[1][-1]


def test_compare_turns_ignore_masks_with_their_photographs(run):
    rows, half_turn = np.arange(60)[:, None].repeat(60, axis=1), Image.Exif()
    half_turn[274] = 3
    for folder, mask in ("data/labels", rows < 20), ("ignore", rows >= 40), ("maps", rows >= 0):
        write_image(f"{folder}/a.png", mask)
    Path("data/images").mkdir()
    Image.fromarray(np.uint8(rows)).save("data/images/a.jpg", exif=half_turn)
    reading = "--target", "areas", "--drawn-on", "stored", "--background", 0, "--ignore", "ignore"
    status, errors = run("compare", "maps", "--dataset", "data", *reading, "-o", "report")
    assert status == 0, errors
    assert Run.load("report/runs/maps.json").scores["f1"] == pytest.approx(2 / 3)
