import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from learnseg import load
from learnseg.io import read_image, read_labels, write_image

IDS = np.zeros((60, 80), np.uint8)
IDS[10:50, 10:30], IDS[20:40, 45:70] = 1, 2
IMAGE = np.array([(20, 90, 20), (220, 30, 30), (30, 30, 220)], np.uint8)[IDS]
TABLE = "image,x0,y0,x1,y1\na,10,10,30,50\na.png,45,20,70,40\nimages/b.png,10,10,30,50\n"
SEGMENT = ["segment", "images", "-o", "out", "--model", "grabcut"]
TRAIN = ["train", "mean-mask", "--images", "images", "--labels", "labels", "-o", "m.h5"]
COCO_FILES = ["--windows", "found.json", "--annotations", "truth.json"]


@pytest.fixture(autouse=True)
def files(run):
    for stem in "ab":
        write_image(f"images/{stem}.png", IMAGE)
        write_image(f"labels/{stem}.png", IDS)
    Path("w.csv").write_text(TABLE)
    images = [
        {"id": k, "file_name": f"{s}.png", "width": 80, "height": 60}
        for k, s in ((7, "a"), (3, "b"))
    ]
    categories = [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}]
    truth = {"info": {}, "images": images, "categories": categories, "annotations": []}
    Path("truth.json").write_text(json.dumps(truth))
    found = [
        {"image_id": 7, "category_id": 1, "bbox": [10, 10, 20, 40], "score": 0.9},
        {"image_id": 7, "category_id": 3, "bbox": [45, 20, 25, 20], "score": 0.8},
        {"image_id": 3, "category_id": 1, "bbox": [10, 10, 20, 40], "score": 0.2},
    ]
    Path("found.json").write_text(json.dumps(found))


def test_one_window_or_none_gives_a_white_mask(run):
    assert run(*SEGMENT, "--window", "-2,8,33.5,52") == (0, [])
    assert (read_image("out/a.png") == (IDS == 1) * 255).all()
    assert run(*SEGMENT) == (0, [])
    assert (read_image("out/b.png") == (IDS > 0) * 255).all()


def test_a_table_gives_instance_maps_and_overlays(run):
    assert run(*SEGMENT, "--windows", "w.csv", "--format", "png", "--format", "overlay") == (0, [])
    assert (read_labels("out/a.png") == IDS).all()
    assert (read_labels("out/b.png") == (IDS == 1)).all()
    assert ((read_image("out/overlays/a.png") != IMAGE).any(axis=2) == (IDS > 0)).all()


def test_more_than_255_instances(run):
    assert run(*TRAIN)[0] == 0
    rows = [f"a,{x},{y},{x + 4},{y + 4}" for y in range(0, 60, 4) for x in range(0, 80, 4)]
    Path("w.csv").write_text("\n".join(["image,x0,y0,x1,y1", *rows]))
    assert run(*SEGMENT, "--windows", "w.csv", "--model", "m.h5")[0] == 0
    assert read_labels("out/a.png")[2::4, 2::4].ravel().tolist() == list(range(1, 301))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], [(7, 1, 0.9), (7, 3, 0.8), (3, 1, 0.2)]),
        (["--category", "Person", "--min-score", "0.5"], [(7, 1, 0.9)]),
        (["--category", "3"], [(7, 3, 0.8)]),
    ],
)
def test_coco_results_in_and_out(run, options, expected):
    for _ in range(2):
        assert run(*SEGMENT, *COCO_FILES, "--format", "coco", *options)[0] == 0
    assert [path.name for path in Path("out").glob("[!.]*")] == ["segments.json"]
    results = COCO("truth.json").loadRes("out/segments.json")
    entries = list(results.anns.values())
    assert [(e["image_id"], e["category_id"], e["score"]) for e in entries] == expected
    for entry in entries:
        assert (results.annToMask(entry) == ({1: 1, 3: 2}[entry["category_id"]] == IDS)).all()


def test_a_table_takes_its_ids_from_the_annotations(run):
    Path("w.csv").write_text("image,x0,y0,x1,y1,class,score\nb,45,20,70,40,car,0.5")
    assert run(*SEGMENT, *COCO_FILES, "--windows", "w.csv", "--format", "coco")[0] == 0
    (entry,) = json.loads(Path("out/segments.json").read_text())
    assert (entry["image_id"], entry["category_id"], entry["score"]) == (3, 3, 0.5)


def test_bad_files_and_windows_are_reported_and_the_rest_finish(run):
    Path("images/c.png").write_text("damaged")
    write_image("images/d.png", IMAGE)
    Path("w.csv").write_text(
        TABLE.replace("a,10,10,30,50", "a,.1,.1,.5,.9") + "c,1,1,9,9\ne,1,1,9,9"
    )
    status, (stray, bare, window, damaged) = run(*SEGMENT, "--windows", "w.csv")
    assert status == 1
    assert stray.endswith("not given: e")
    assert bare.endswith("empty mask: d.png")
    assert "line 2: the window (0.1, 0.1, 0.5, 0.9) looks normalised" in window
    assert "c.png" in damaged
    assert (read_labels("out/a.png") == 2 * (IDS == 2)).all()
    assert read_labels("out/b.png").any()
    assert not read_labels("out/d.png").any()


def test_windows_lie_on_the_upright_image(run):
    tags = Image.Exif()
    tags[274] = 6
    Image.fromarray(np.rot90(IMAGE)).save("images/a.png", exif=tags)
    assert run(*SEGMENT, *COCO_FILES)[0] == 0
    assert (read_labels("out/a.png") == IDS).all()
    write_image("images/a.png", np.rot90(IMAGE))
    status, said = run(*SEGMENT, *COCO_FILES, "--overwrite")
    assert status == 1
    assert "says 80×60, but the image is 60×80" in said[-1]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_windows_for_the_stored_pixels_turn_with_them(run, orientation):
    formats = ["--format", "png", "--format", "coco", "--overwrite"]
    assert run(*SEGMENT, *COCO_FILES, *formats)[0] == 0
    unturned = json.loads(Path("out/segments.json").read_text())
    tags = Image.Exif()
    tags[274] = orientation
    for name, pixels in {"images/a.png": IMAGE, "ids.png": IDS}.items():
        Image.fromarray(pixels).save(name, exif=tags)
    assert run(*SEGMENT, *COCO_FILES, *formats)[0] == 0
    assert (read_labels("out/a.png") == read_labels("ids.png")).all()
    assert json.loads(Path("out/segments.json").read_text()) == unturned
    assert run(*TRAIN, *COCO_FILES)[0] == 0
    status, said = run(*SEGMENT, "--windows", "w.csv")
    assert status == 1
    assert "EXIF rotation makes it 60×80" in said[-1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "images"], "the input"),
        (["--format", "overlay"], "did not write"),
        (["--format", "coco"], "did not write"),
        (["--format", "coco", "--windows", "out/segments.json"], "the input"),
        (["--model", "pb"], "learnseg edges"),
        (["--window", "1,2,3"], "four numbers"),
        (["--window", "1,2,3,4", "--windows", "w.csv"], "either"),
        (["--min-score", "0.5"], "need --windows"),
        (["--windows", "w.csv", "--min-score", "0.5"], "no score"),
        (["--windows", "found.json"], "annotation file"),
        (["--windows", "other.csv"], "it names z"),
        ([*COCO_FILES, "--category", "dog"], "they have 1, 3, car, person"),
    ],
)
def test_mistakes_stop_before_any_work(run, options, cause):
    Path("other.csv").write_text("image,x0,y0,x1,y1\nz,1,1,9,9")
    Path("out/overlays").mkdir(parents=True)
    Path("out/overlays/b.png").write_text("mine")
    Path("out/segments.json").write_text('[{"image_id": "a"}]')
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    status, (error,) = run(*SEGMENT, *options)
    assert status != 0
    assert cause in error
    assert before == {path: path.read_bytes() for path in Path().rglob("*.*")}


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ([], 4),
        (["--whole-image"], 2),
        (["--windows", "w.csv"], 3),
        ([*COCO_FILES, "--category", "car"], 1),
    ],
)
def test_training_finds_its_objects(run, options, count):
    status, said = run(*TRAIN, *options)
    assert status == 0
    assert f"on {count} object" in said[-1]
    window = None if "--whole-image" in options else (45, 20, 70, 40)
    assert load("m.h5").score([(IMAGE, window)], [IDS]) > 0.95
    status, (error,) = run("edges", "images", "-o", "out", "--model", "m.h5")
    assert "learnseg segment" in error


def test_numbered_mask_files_are_instances(run):
    Path("labels/a.png").unlink()
    for number in (1, 2):
        write_image(f"labels/a_{number}.png", number == IDS)
    assert "on 4 objects" in run(*TRAIN)[1][-1]


def test_training_names_a_bad_mask_and_spares_other_files(run):
    write_image("labels/b.png", IDS == 2)
    status, (error,) = run(*TRAIN, "--windows", "w.csv")
    assert status == 1
    assert "the label of b: the mask lies outside its window" in error
    assert run(*TRAIN, "-o", "w.csv")[0] == 1
    assert Path("w.csv").read_text() == TABLE
