import json

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.io import savemat

from learnseg.cli import main
from learnseg.io import read_record

REGIONS = (np.indices((200, 240))[0] > 100).astype(np.uint16) + 1
LINE = np.zeros(REGIONS.shape, np.uint8)
LINE[100] = 255
STRAY = np.roll(LINE, 50, axis=0)


def save(path, array):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(array).save(path)


def cells(*items):
    array = np.empty((1, len(items)), object)
    for index, item in enumerate(items):
        array[0, index] = item
    return array


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Perfect maps of two images; a test then replaces some of the files."""
    monkeypatch.chdir(tmp_path)
    for name in ("maps/10.png", "maps/9.png", "truth/10.png", "truth/9.png"):
        save(tmp_path / name, LINE)
    return tmp_path


@pytest.fixture
def run(folder, capsys):
    def run(*options):
        return main(["eval", "maps", "truth", *options]), *capsys.readouterr()

    return run


@pytest.fixture
def score(run):
    def score(*options):
        status, out, err = run("--json", *options)
        assert (status, err) == (0, "")
        return json.loads(out)

    return score


def test_the_report_states_the_protocol(run):
    status, out, err = run("--protocol", "nyud", "--per-image")
    assert (status, err) == (0, "")
    assert "nyud: tolerance 0.011, 99 thresholds, no suppression" in out
    assert "ODS       1.0000" in out
    assert [line.split()[-1] for line in out.splitlines()[-2:]] == ["10", "9"]


def test_output_files(score, folder):
    save(folder / "maps/9.png", LINE | STRAY)
    scores = score("--thresholds", "4", "--tolerance", "0.01", "-o", "out")
    assert scores["protocol"]["name"] == "custom"
    assert read_record("out/scores.json").items() >= scores.items()
    expected = {
        "eval_bdry.txt": [0.2, 1, 2 / 3, 0.8, 1, 2 / 3, 0.8, 0],
        "eval_bdry_thr.txt": [[k / 5, 1, 2 / 3, 0.8] for k in (1, 2, 3, 4)],
        "eval_bdry_img.txt": [[1, 0.2, 1, 1, 1], [2, 0.2, 1, 0.5, 2 / 3]],
    }
    for name, rows in expected.items():
        np.testing.assert_allclose(np.loadtxt(folder / "out" / name), rows, rtol=1e-5)


@pytest.mark.parametrize("stored", [LINE // 255, LINE > 0, LINE * np.uint16(257)])
def test_binary_and_16_bit_maps(score, folder, stored):
    for name in ("maps/10.png", "maps/9.png"):
        save(folder / name, stored)
    assert score()["curve"]["f"] == [1] * 99


@pytest.mark.parametrize("target", ["auto", "regions"])
@pytest.mark.parametrize("kind", ["ucm2", "segs"])
def test_matlab_files(score, folder, kind, target):
    for path in folder.glob("*/*.png"):
        path.unlink()
    ucm = np.zeros((401, 481))
    ucm[202] = 0.6
    savemat(folder / "maps/a.mat", {kind: ucm if kind == "ucm2" else cells(REGIONS, REGIONS * 0)})
    annotator = {"Boundaries": LINE // 255, "Segmentation": REGIONS}
    savemat(folder / "truth/a.mat", {"groundTruth": cells(annotator, annotator)})
    f = score("--tolerance", "0", "--target", target)["curve"]["f"]
    assert (len(f), f[0], f[-1]) == (99 if kind == "ucm2" else 2, 1, 0)


def test_several_annotators_in_image_files(score, folder):
    (folder / "truth/9.png").rename(folder / "truth/9_1.png")
    save(folder / "truth/9_2.png", STRAY)
    scores = score("--several", "annotators")
    assert (scores["ods_recall"], scores["ods_precision"]) == pytest.approx((2 / 3, 1))


def test_ignore_masks(score, folder):
    save(folder / "maps/9.png", LINE | STRAY)
    save(folder / "ignore/9.png", STRAY)
    assert score("--ignore", "ignore")["ods"] == 1


def test_notes_go_to_standard_error(run, score, folder):
    for name in ("maps/10.png", "maps/9.png"):
        save(folder / name, ndimage.gaussian_filter(LINE, 2))
    status, out, err = run("--json")
    assert status == 0
    assert {"ods", "ois", "ap", "r50"} <= json.loads(out).keys()
    assert (json.loads(out)["protocol"]["suppress"], err) == ("standard", "")
    assert "standard suppression" in run()[1]
    assert score("--suppression", "none")["protocol"]["suppress"] is False
    assert score("--suppress", "--crispness")["crispness"] < 0.5
    save(folder / "maps/9.png", ~LINE)
    assert "inverted" in run("--json")[2]


@pytest.mark.parametrize("damage", ["missing", "mis-sized", "unreadable"])
def test_a_bad_prediction_is_named_in_one_line(run, folder, damage):
    path = folder / "maps/9.png"
    path.unlink()
    if damage == "mis-sized":
        save(path, LINE.T.copy())
    if damage == "unreadable":
        path.write_text("not an image")
    status, out, err = run("--json")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "9.png" in err


def test_areas_are_scored_pixel_by_pixel(run, score, folder):
    rows = np.indices(LINE.shape)[0]
    for name in "9.png", "10.png":
        save(folder / "truth" / name, np.uint8(255) * (rows < 80))
        save(folder / "maps" / name, np.uint8(200) * (rows < 40))
    assert "--target areas" in run()[2]
    scores = score("--target", "areas")
    assert (scores["precision"], scores["recall"], scores["f1"]) == (1, 0.5, 2 / 3)
    assert "Pixel F1  0.6667" in run("--target", "areas", "-o", "out")[1]
    assert read_record("out/scores.json")["recall"] == 0.5
    save(folder / "ignore/9.png", rows >= 40)
    assert score("--target", "areas", "--ignore", "ignore")["recall"] == 2 / 3
    assert run("--target", "areas", "--suppress")[0] == 2
    save(folder / "maps/9.png", LINE[1:])
    assert "9.png: the prediction has shape" in run("--target", "areas")[2]


def test_scribbles_are_scored_where_they_are(score, folder):
    for name in "9.png", "10.png":
        save(folder / "truth" / name, LINE // 255 + STRAY // 255 * 2)
        save(folder / "maps" / name, np.full_like(LINE, 255))
    scores = score("--target", "scribbles")
    assert (scores["precision"], scores["recall"]) == (0.5, 1)


def test_masks_videos_and_maps_by_class(run, score, folder):
    square = np.pad(np.full((20, 20), 255, np.uint8), 10)
    for name in "9.png", "10.png":
        for side in "truth", "maps":
            save(folder / side / name, square)
            for frame in range(3):
                save(folder / side / f"video/{frame}.png", square)
    assert score("--task", "masks")["boundary_iou"] == 1
    assert score("--protocol", "davis")["j_and_f"] == 1
    assert "J&F       1.0000" in run("--protocol", "davis", "-o", "out")[1]
    assert run("--protocol", "davis", "--tolerance", "2px")[0] == 2

    cells = np.empty((20, 1), object)
    for index in range(20):
        cells[index, 0] = np.eye(40, dtype=np.uint8) * (index == 2)
    savemat(folder / "truth/a.mat", {"GTcls": {"Boundaries": cells, "Segmentation": square * 0}})
    np.save(folder / "maps/a.npy", np.stack(cells[:, 0]))
    assert list(score("--protocol", "sbd-raw")["per_class"]) == ["bird"]
    assert "Mean" in run("--protocol", "sbd")[1]
