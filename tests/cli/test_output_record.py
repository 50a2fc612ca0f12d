"""A rerun replaces its own results, a new batch adds to them, and all else needs --overwrite."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from learnseg.compare import Report, Run
from learnseg.datasets import make_shapes
from learnseg.io import read_image, write_image
from learnseg.io.outputs import Claim, OutputFolder, source_orientation

FIXTURES = Path(__file__).parents[1] / "fixtures"
IMAGES = make_shapes(3, 32, 0)[0]
RECORD = Path("out/.learnseg-outputs")

WRITER = """
import json, sys
from learnseg.io.outputs import Claim, OutputFolder, Table

read = lambda path: json.loads(path.read_text())
write = lambda path, rows: path.write_text(json.dumps(rows))
folder = OutputFolder("out", "test", tables=[Table("all.json", "key", read, write)])
print(flush=True), sys.stdin.readline()
for name in (f"{sys.argv[1]}{k}" for k in range(20)):
    claim = Claim(name, lambda: [name], [name], [name])
    with folder.writing(claim) as drafts:
        (drafts / name).write_text(name)
    folder.update_tables({claim: {"all.json": [{"key": name}]}})
"""


@pytest.fixture(autouse=True)
def batches(run):
    for name, image in zip(("day1/IMG_1", "day2/IMG_1", "more/other"), IMAGES, strict=True):
        write_image(f"{name}.png", image)


@pytest.fixture
def edges(run):
    return lambda line: run("edges", *f"-o out --model sobel -j 1 {line}".split())


@pytest.fixture
def segment(run):
    start = "segment", "-o", "out", "-j", 1, "--model", FIXTURES / "mean-mask.h5"
    return lambda line: run(*start, *line.split())


def contents(folder="out"):
    files = Path(folder).rglob("[!.]*.*")
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def listed():
    return [entry["file_name"] for entry in json.loads(Path("out/segments.json").read_text())]


def assert_refused(command, line, reason):
    before = contents()
    status, (error,) = command(line)
    assert (status, reason in error, "--overwrite" in error) == (1, True, True), error
    assert contents() == before


def test_another_image_of_the_same_name_needs_overwrite(edges):
    assert edges("day1") == edges("day1") == edges("more") == (0, [])
    first = contents()
    assert_refused(edges, "day2", "another or a changed input")
    assert_refused(edges, "day2 --format tiff", "another or a changed input")
    assert edges("day2 --overwrite") == edges("day2") == (0, [])
    assert [contents()[name] == first[name] for name in sorted(first)] == [False, True]
    assert_refused(edges, "day1", "another or a changed input")


def test_a_new_card_in_the_same_place_is_a_new_batch(edges):
    assert edges("day1")[0] == 0
    shutil.copy("day2/IMG_1.png", "day1")
    assert_refused(edges, "day1", "another or a changed input")


def test_folders_may_move_and_the_record_names_none(edges, tmp_path):
    assert edges(f"{tmp_path / 'day1'} --regions")[0] == 0
    assert not any(word in RECORD.read_text() for word in (tmp_path.name, "day1"))
    shutil.move("day1", "archive"), shutil.move("out", "more/maps")
    assert edges("archive -o more/maps --regions --model canny") == (0, [])
    assert edges("day2 -o more/maps")[0] == 1


def test_a_rerun_removes_only_what_it_outdates(edges):
    assert edges("day1 more --regions")[0] == edges("day1 --regions --format mask")[0] == 0
    assert len(contents()) == 5
    status, (said,) = edges("day1 --model canny")
    assert (status, "masks/IMG_1.png, ucm2/IMG_1.mat" in said) == (0, True)
    assert sorted(contents()) == ["IMG_1.png", "other.png", "ucm2/other.mat"]


def test_a_corrected_file_is_never_removed_unasked(edges):
    assert edges("day1 --format png --format mask")[0] == 0
    write_image("out/masks/IMG_1.png", np.eye(32))
    assert edges("day1") == (0, [])
    assert_refused(edges, "day1 --no-thin", "masks/IMG_1.png, which has been edited")


def test_a_folder_without_a_record_needs_overwrite_once(edges):
    assert edges("day1 --regions")[0] == 0
    RECORD.unlink()
    assert_refused(edges, "day1", "did not write or record")
    assert edges("more") == (0, [])
    assert edges("day1 --overwrite")[0] == edges("day1")[0] == 0
    assert sorted(contents()) == ["IMG_1.png", "other.png"]


def test_overwrite_spares_the_inputs(edges):
    status, (error,) = edges("day1 -o day1 --overwrite")
    assert (status, "the input" in error) == (1, True)
    assert (read_image("day1/IMG_1.png") == IMAGES[0]).all()


def test_batches_add_to_the_tables(segment):
    both = "--format coco --format csv"
    assert segment(f"day1 {both}") == segment(f"more {both}") == (0, [])
    before = contents()
    assert segment(f"more {both}") == (0, [])
    assert (contents(), listed()) == (before, ["IMG_1.png", "other.png"])
    with Path("out/measurements.csv").open() as stream:
        assert [row["image"] for row in csv.DictReader(stream)] == listed()
    assert_refused(segment, "day2", "results for another or a changed IMG_1.png")
    assert segment("day1 --window 2,2,30,30")[0] == 0
    assert listed() == ["other.png"]
    assert segment("more --window 2,2,30,30")[0] == 0
    assert sorted(contents()) == ["IMG_1.png", "other.png"]


def test_a_corrected_table_is_kept(segment):
    assert segment("day1 --format coco")[0] == 0
    table = Path("out/segments.json")
    table.write_text(table.read_text().replace('"category_id": 1', '"category_id": 7'))
    assert_refused(segment, "more --format coco", "has been edited")
    assert segment("more") == segment("more --format coco --overwrite") == (0, [])
    assert [entry["category_id"] for entry in json.loads(table.read_text())] == [7, 1]


def test_a_table_that_a_spreadsheet_saved_keeps_its_notes(segment):
    assert segment("day1 --format csv")[0] == 0
    table = Path("out/measurements.csv")
    header, row = table.read_text().replace('"', "").splitlines()
    table.write_text(f"{header},note\n{row},blurred\n")
    assert segment("more --format csv --overwrite") == (0, [])
    with table.open() as stream:
        rows = list(csv.DictReader(stream, quoting=csv.QUOTE_NONNUMERIC))
    assert [(row["count"], row["note"]) for row in rows] == [(1, "blurred"), (1, "")]


def test_an_interrupted_batch_keeps_its_table_in_step_and_resumes(segment, monkeypatch):
    line = "day1 more --format png --format coco"
    with monkeypatch.context() as patch:

        def stop(path, *arguments, **options):
            if path.stem == "other":
                raise KeyboardInterrupt
            write_image(path, *arguments, **options)

        patch.setattr("learnseg.cli.results.write_image", stop)
        assert segment(line)[0] == 130
    assert (sorted(contents()), listed()) == (["IMG_1.png", "segments.json"], ["IMG_1.png"])
    assert (segment(line), listed()) == ((0, []), ["IMG_1.png", "other.png"])


def test_a_kill_between_the_record_and_the_file_loses_nothing(edges, monkeypatch):
    assert edges("day1")[0] == 0
    with monkeypatch.context() as patch:
        patch.setattr("learnseg.io.outputs._move", lambda *_: 1 / 0)
        assert edges("day2 --overwrite")[0] == 1
    with RECORD.open("a") as stream:
        stream.write('{"file": "IMG')
    assert_refused(edges, "day2", "another or a changed input")
    assert edges("day1 --no-thin") == edges("day1") == (0, [])


def test_a_file_that_appears_during_the_work_is_kept():
    folders = [OutputFolder("out", "test") for _ in "ab"]
    claims = [Claim("a", lambda source=source: [source], ["a.txt"]) for source in "ab"]
    with pytest.raises(FileExistsError), folders[0].writing(claims[0]) as slow:
        (slow / "a.txt").write_text("slow")
        with folders[1].writing(claims[1]) as quick:
            (quick / "a.txt").write_text("quick")
    assert contents() == {"a.txt": b"quick"}


def test_two_processes_share_a_folder():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", WRITER, name], **pipes) for name in "ab"]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        os.write(process.stdin.fileno(), b"\n")
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0, 0]
    keys = sorted(row["key"] for row in json.loads(Path("out/all.json").read_text()))
    assert keys == sorted(file.name for file in Path("out").glob("[ab][0-9]*"))
    assert len(keys) == 40


def test_a_record_cannot_remove_files_outside_its_folder(edges):
    assert edges("day1")[0] == 0
    RECORD.write_text(RECORD.read_text().replace('"IMG_1.png"', '"../more/other.png"'))
    assert edges("day1 --no-thin --overwrite")[0] == 0
    assert Path("more/other.png").exists()


def test_scores_of_other_predictions_are_kept(run, edges):
    write_image("truth/IMG_1.png", np.pad(np.ones((16, 16), bool), 8))
    assert edges("day1 -o one")[0] == edges("day2 -o two")[0] == 0

    def score(line):
        return run("eval", *f"{line} truth -o out -j 1 --thresholds 2".split())

    assert score("--target outline one")[0] == 0
    assert_refused(score, "--target outline two", "another or a changed input")
    assert edges("day1 -o one --model canny")[0] == score("--target outline one")[0] == 0
    shutil.move("one", "moved")
    assert run("eval", "moved", "truth", "-o", "out", "--target", "areas")[0] == 0
    assert list(contents()) == ["scores.json"]


def test_a_report_of_another_data_set_is_kept(monkeypatch):
    monkeypatch.setattr(Report, "_draw", lambda *_: {})
    counts = {"hits": np.array([8]), "predicted": np.array([10]), "truth": np.array([10])}
    roads, cracks = (
        Report([Run(name="mine", task="areas", dataset=name, ids=["a"], counts=counts)])
        for name in ("roads", "cracks")
    )
    roads.save_figures("out"), roads.save_figures("out")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        cracks.save_figures("out")
    cracks.save_figures("out", overwrite=True)
    assert b"cracks" in contents()["scores.md"]


def test_the_record_knows_how_a_source_was_turned(edges):
    tags = Image.Exif()
    tags[274] = 3
    Image.fromarray(IMAGES[0]).save("more/turned.png", exif=tags)
    assert edges("more")[0] == 0
    names = "out/turned.png", "out/other.png", "more/turned.png"
    assert [source_orientation(Path(name)) for name in names] == [3, 1, 1]


def test_an_empty_window_is_named(run):
    write_image("flat.png", np.full((32, 32, 3), 90, np.uint8))
    command = "segment", "flat.png", "-o", "out", "--model", FIXTURES / "mean-mask.h5"
    with pytest.MonkeyPatch.context() as patch:
        from learnseg.segmenters import MeanMask, Patch

        patch.setattr(MeanMask, "predict_patch", lambda _, __, box: Patch(0, 0, np.eye(4) * box[0]))
        status, (said,) = run(*command, "--window", "1,1,9,9", "--window", "0,0,9,9")
        assert (status, "nothing was found in window 2 of flat.png" in said) == (0, True)
        assert "nothing was found in flat.png" in run(*command)[1][0]
