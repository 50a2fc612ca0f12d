import re

import pooch

from learnseg.cli import main
from learnseg.io import read_image


def test_the_demo_needs_no_download_and_learning_beats_the_baseline(tmp_path, monkeypatch, capsys):
    monkeypatch.delattr(pooch.Pooch, "fetch")
    monkeypatch.setattr("learnseg.cli.demo_picture._TRAINING_IMAGES", 2)
    monkeypatch.setattr("learnseg.cli.demo_picture._SHAPES_SIZE", (64, 64))
    monkeypatch.setattr("learnseg.cli.demo_picture._EFFORT", 0.02)
    assert main(["demo", "-o", str(tmp_path)]) == 0
    shown = capsys.readouterr()
    canny, learned = map(float, re.findall(r"ODS (\d\.\d+)", shown.out))
    assert learned > canny + 0.2
    assert "warning" not in shown.err
    picture = read_image(tmp_path / "demo.png")
    assert picture.shape[1] > 1000
    assert picture.std() > 50
