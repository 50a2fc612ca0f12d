import json

import numpy as np
import pytest
from PIL import Image

from learnseg import Canny
from learnseg.cli import main
from learnseg.datasets import make_shapes

CODE = """
from learnseg import Canny
def detect(image):
    print("noise")
    return Canny(SIGMA).detect(image)
def broken(image):
    raise RuntimeError("no weights")
SIGMA = 2
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for number, (image, label) in enumerate(zip(*make_shapes(3, 48, random_state=0), strict=True)):
        maps = {"set/labels": label, "maps": Canny().detect(image)}
        for folder, array in {"set/images": image, **maps}.items():
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
            pixels = array if array.dtype == np.uint8 else np.uint8(array * 255)
            Image.fromarray(pixels).save(f"{folder}/{number}.png")
    (tmp_path / "mine.py").write_text(CODE)
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_every_kind_of_method_in_one_report(run, tmp_path):
    options = "--tolerance 0.02 --thresholds 9 --json"
    status, out, err = run(
        f"compare canny theirs=maps mine.py:detect mine.py:broken --dataset set -o out {options} "
        "--set sigma=1,2 --pretrained theirs"
    )
    rows = {row["method"]: row for row in json.loads(out)}
    assert list(rows) == ["canny sigma=1", "canny sigma=2", "theirs", "detect"]
    assert status == 1
    assert "error: broken failed: 0: RuntimeError: no weights" in err
    assert rows["detect"]["ods"] == rows["canny sigma=2"]["ods"]
    assert rows["theirs"]["pretrained"]
    expected = json.loads(run(f"eval maps set/labels {options}")[1])
    assert all(rows["theirs"][key] == expected[key] for key in ("ods", "ois", "ap", "r50"))
    assert "theirs" in (tmp_path / "out/report.html").read_text("utf-8")

    (tmp_path / "mine.py").write_text(CODE.replace("= 2", "= 1"))
    line = f"compare mine.py:detect out/runs/canny-sigma=1.json --dataset set -o out {options}"
    status, out, _ = run(line)
    assert status == 0
    assert [row["ods"] for row in json.loads(out)] == [rows["canny sigma=1"]["ods"]] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cany --dataset set", "cany is not a built-in method"),
        ("mine.py:missing --dataset set", "cannot load mine.py:missing"),
        ("bel-fast --dataset set", "not divided into train/ and test/"),
        ("canny", "a data set is needed"),
        ("canny --dataset set --set depth=1", "no method has a parameter 'depth'"),
        ("maps --dataset set -o maps", "maps holds predictions"),
    ],
)
def test_mistakes_are_named_before_any_work(run, tmp_path, line, message):
    status, _, err = run(f"compare {line}")
    assert status
    assert message in err
    assert not (tmp_path / "learnseg-compare").exists()


@pytest.mark.parametrize("name", ["scores.json", "eval_bdry.txt"])
def test_eval_replaces_only_its_own_files(run, tmp_path, name):
    assert [run("eval maps set/labels -o again")[0] for _ in range(2)] == [0, 0]
    (tmp_path / name).write_text("mine")
    assert run("eval maps set/labels -o .")[0] == 1
    assert (tmp_path / name).read_text() == "mine"
