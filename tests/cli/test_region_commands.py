import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from learnseg.cli import main
from learnseg.io import read_image, read_record, read_ucm, write_image

HALVES = np.array([[1, 2]], np.uint8).repeat(150, 0).repeat(100, 1)


@pytest.fixture
def detector(monkeypatch):
    def detect(image, thin):
        return (np.diff(image, append=image[:, -1:]) != 0) * np.float32(0.8)

    model = SimpleNamespace(target_="lines", detect=detect, set_params=lambda **_: model)
    model.working_zoom = lambda shape: 1
    monkeypatch.setattr("learnseg.cli.edges.load_for", lambda command, name: model)
    return model


@pytest.fixture
def run(detector, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "images/a.png", "images/b.png", "truth/a.png", "truth/b.png":
        write_image(name, HALVES)
    threads = cv2.getNumThreads()
    yield lambda line: (main(line.split()), *capsys.readouterr())
    cv2.setNumThreads(threads)


def test_regions_are_written_and_scored(run, tmp_path):
    assert run("edges images -o maps --regions")[::2] == (0, "")
    ucm2 = read_ucm("maps/ucm2/a.mat")
    assert ucm2.shape == (301, 401)
    np.testing.assert_allclose(read_image("maps/a.png"), ucm2[2::2, 2::2] * 255, atol=0.51)
    plain = json.loads(run("eval maps truth --target regions --json")[1])
    status, out, err = run("eval maps truth --regions --per-image -o scores")
    record = read_record("scores/scores.json")
    assert (status, err, plain["ods"], record["ods"]) == (0, "", 1, 1)
    assert record["regions"]["covering_ods"] > 0.98
    assert f"Covering  ODS {record['regions']['covering_ods']:.4f}" in out
    assert len(list(tmp_path.glob("scores/eval_*.txt"))) == 8
    assert run("eval maps/ucm2 truth --regions --json")[0] == 0
    assert "earlier run" in run("edges images -o maps")[2]
    assert "edges --regions" in run("eval maps truth --regions")[2]


def test_maps_alone_have_no_region_scores(run):
    run("edges images -o maps")
    status, out, err = run("eval maps truth --regions")
    assert (status, out) == (1, "")
    assert "edges --regions" in err


@pytest.mark.parametrize("target", ["areas", "scribbles"])
def test_a_model_of_areas_is_refused(run, detector, tmp_path, target):
    detector.target_ = target
    status, _, err = run("edges images -o maps --regions")
    assert (status, "finds areas" in err, (tmp_path / "maps").exists()) == (1, True, False)


def test_nothing_is_written_if_the_hierarchies_cannot_be(run, tmp_path):
    (tmp_path / "maps").mkdir()
    (tmp_path / "maps/ucm2").write_text("notes")
    assert run("edges images -o maps --regions")[0] == 1
    assert run("edges images -o maps --regions --no-thin")[0] == 2
    assert not list(tmp_path.glob("maps/*.png"))


def test_only_our_own_hierarchies_are_replaced(run, tmp_path):
    theirs = tmp_path / "maps/ucm2/a.mat"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("published")
    assert "a.mat, which `learnseg edges` did not write" in run("edges images -o maps --regions")[2]
    assert theirs.read_text() == "published"
    theirs.unlink()
    assert [run("edges images -o maps --regions")[0] for _ in range(2)] == [0, 0]
