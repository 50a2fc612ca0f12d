import subprocess
import sys

import cv2
import numpy as np
import pytest

import learnseg
from learnseg.cli import main
from learnseg.datasets import make_shapes
from learnseg.io import read_image, read_model, write_image

IMAGES, LABELS = make_shapes(3, 48, 0)
QUICK = ["--set", "n_features=500", "--set", "patch_size=12"]


def write_folders(folder, labels=LABELS):
    for number, (image, label) in enumerate(zip(IMAGES, labels, strict=True)):
        write_image(folder / f"images/{number}.png", image)
        write_image(folder / f"labels/{number}_mask.png", label)
    return ["--images", folder / "images", "--labels", folder / "labels"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.h5"
    learnseg.BEL.paper(n_features=500, patch_size=12).fit(IMAGES, LABELS).save(path)
    return path


def test_help_imports_nothing_heavy():
    code = "import sys, learnseg.cli as c; c.main(['--help']); assert 'numpy' not in sys.modules"
    shown = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert all(command in shown.stdout for command in ("demo", "edges", "train", "eval"))


def test_the_module_exits_with_the_status():
    done = subprocess.run([sys.executable, "-m", "learnseg", "nonsense"], capture_output=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, b"", 1)


def test_training_gives_the_librarys_model(run, tmp_path, model):
    status, said = run("train", "bel-paper", *write_folders(tmp_path), "-o", "new/a.h5", *QUICK)
    assert status == 0
    assert any("taken as drawn lines" in line for line in said)
    trained, expected = learnseg.load("new/a.h5"), learnseg.load(model)
    assert (trained.detect(IMAGES[0]) == expected.detect(IMAGES[0])).all()


@pytest.mark.parametrize(
    ("method", "kind"), [("bel-fast", "BEL"), ("pb", "MultiscalePb"), ("gpb", "GPb")]
)
def test_each_detector_trains_and_runs(run, tmp_path, method, kind):
    assert run("train", method, *write_folders(tmp_path), "-o", "a.h5")[0] == 0
    assert type(learnseg.load("a.h5")).__name__ == kind
    assert run("edges", "images/0.png", "-o", "maps", "--model", "a.h5") == (0, [])
    assert read_image("maps/0.png").any()


def test_ambiguous_labels_are_named_and_a_target_settles_them(run, tmp_path):
    regions = np.arange(3, dtype=np.uint8).repeat(16) * np.ones((48, 1), np.uint8)
    command = ["train", "bel-paper", *write_folders(tmp_path, [regions] * 3), "-o", "a.h5", *QUICK]
    status, (error,) = run(*command)
    assert status == 1
    assert "the label of 0 holds 3 classes" in error
    write_image("skip/1.png", np.tri(48))
    status, said = run(*command, "--target", "regions", "--ignore", "skip")
    assert status == 0
    assert any("taken as segmentations" in line for line in said)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "images"], "is a folder"),
        (["-o", "images/0.png/a.h5"], "cannot write"),
        (["-o", "images/0.png"], "named like an image"),
        (["-o", "a.h5", "--set", "depth"], "KEY=VALUE"),
        (["-o", "a.h5", "--set", "[/bold]=1"], "no parameter '[/bold]'"),
        (["-o", "a.h5", "--target", "edges"], "one of lines"),
        (["-o", "a.h5", "--dataset", "bsds500"], "either"),
        (["-o", "a.h5", "--ignore", "absent"], "absent: "),
        (["-o", "a.h5", "--jobs", "0"], "--jobs"),
        ([], "Missing option"),
    ],
)
def test_mistakes_stop_in_one_line_before_training(run, tmp_path, monkeypatch, options, cause):
    monkeypatch.setattr(learnseg.BEL, "fit", lambda *_, **__: pytest.fail("trained"))
    status, (error,) = run("train", "bel", *write_folders(tmp_path), *options)
    assert status != 0
    assert error.startswith("error: ")
    assert cause in error


@pytest.mark.parametrize(("options", "thin"), [(["-j", "2"], True), (["--no-thin"], False)])
def test_edges_writes_the_models_maps(run, tmp_path, model, options, thin):
    write_folders(tmp_path)
    assert run("edges", "images", "images/0.png", "-o", "out", "--model", model, *options) == (
        0,
        [],
    )
    for number, image in enumerate(IMAGES):
        expected = learnseg.load(model).detect(image, thin=thin)
        assert np.abs(read_image(f"out/{number}.png") - 255 * expected).max() <= 0.501


def test_bad_files_are_reported_and_the_rest_finish(run, tmp_path, model):
    write_folders(tmp_path)
    (tmp_path / "images/1.png").write_text("not an image")
    status, errors = run("edges", "[red]absent.jpg", "images", "-o", "out", "--model", model)
    assert status == 1
    assert [error.split(": ")[1] for error in errors] == ["[red]absent.jpg", "images/1.png"]
    assert sorted(path.name for path in tmp_path.glob("out/[!.]*")) == ["0.png", "2.png"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.png", "-o", "."], "the input a.png would be overwritten"),
        (["a.jpg", "-o", "."], "`learnseg edges` did not write"),
        ([".", "-o", "out"], "a.jpg and a.png would both be written"),
        (["a.jpg", "-o", "a.png"], "cannot write"),
    ],
)
def test_nothing_is_overwritten(run, tmp_path, model, arguments, cause):
    for name in ("a.jpg", "a.png"):
        cv2.imwrite(name, IMAGES[0])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, (error,) = run("edges", *arguments, "--model", model)
    assert status == 1
    assert cause in error
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_second_run_replaces_its_own_output(run, model):
    write_image("a.jpg", IMAGES[0])
    assert [run("edges", "a.jpg", "-o", ".", "--model", model) for _ in "12"] == [(0, [])] * 2


def test_only_our_own_maps_are_replaced_in_another_folder(run, tmp_path, model):
    write_folders(tmp_path)
    command = "edges", "images", "-o", "out", "--model", model
    assert run(*command)[0] == run(*command)[0] == 0
    (tmp_path / "out/0.png").unlink()
    cv2.imwrite("out/2.png", IMAGES[0])
    before = {path: path.read_bytes() for path in tmp_path.glob("out/*")}
    status, (error,) = run(*command)
    assert (status, "2.png, which has been edited" in error) == (1, True)
    assert {path: path.read_bytes() for path in tmp_path.glob("out/*")} == before


def test_training_does_not_read_values_under_ignore_masks(run, tmp_path):
    mask = np.indices((48, 48))[1] < 8
    folders = write_folders(tmp_path, [np.where(mask, 255, one).astype(np.uint8) for one in LABELS])
    for number in range(3):
        write_image(tmp_path / f"skip/{number}.png", mask)
    status, said = run("train", "bel-paper", *folders, *QUICK, "--ignore", "skip", "-o", "a.h5")
    assert (status, "The labels are taken as drawn lines, thinned to one pixel." in said) == (
        0,
        True,
    )


def test_no_saved_file_holds_a_path_of_this_machine(tmp_path):
    top = tmp_path / "private"
    for number, (image, label) in enumerate(zip(*make_shapes(3, 48, 0), strict=True)):
        split = "train" if number else "test"
        write_image(top / f"set/{split}/images/{number}.png", image)
        write_image(top / f"set/{split}/labels/{number}.png", label)
    for command in (
        "train pb --dataset @/set -o @/out/mine.h5 --cache @/out/cache",
        "edges @/set/test/images -o @/out/maps --model @/out/mine.h5",
        "segment @/set/test/images -o @/out/masks --model grabcut --format coco --format csv",
        "eval @/out/maps @/set/test/labels -o @/out/scores --thresholds 3",
        "compare @/out/mine.h5 @/out/maps --dataset @/set -o @/out/report --thresholds 3",
    ):
        assert main([word.replace("@", str(top)) for word in command.split()]) == 0, command
    assert "private" not in repr(read_model(top / "out/mine.h5"))
    files = [file for file in (top / "out").rglob("*") if file.is_file()]
    assert len(files) > 15 and not [file for file in files if b"private" in file.read_bytes()]
