"""Windows gives redirected output its legacy code page, which lacks most characters."""

import io
import json
import sys

import pytest

from learnseg.cli import app, main
from learnseg.datasets import make_layered_clips, make_shapes
from learnseg.io import write_image

NAME = "細胞-Ωł"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command as if it were redirected, and return what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LEARNSEG_DATA", str(tmp_path / NAME))

    def run(command, status=0, encoding="cp1252"):
        out, err = (io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2))
        err.reconfigure(errors="backslashreplace")  # As Python sets it up.
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", out)
            patch.setattr(sys, "stderr", err)
            found = main(command.replace("@", NAME).split())
        assert found == status, err.buffer.getvalue()
        assert out.errors == "strict"
        return (out if status == 0 else err).buffer.getvalue().decode(encoding)

    return run


@pytest.mark.parametrize("encoding", ["cp1252", "cp437"])
def test_help_and_the_list_of_data_sets(run, encoding):
    for command in app.registered_commands:
        assert "Usage" in run(f"{command.name} --help", encoding=encoding)
    assert r"Marsza\u0142ek" in run("datasets", encoding=encoding)


def test_commands_with_names_outside_the_code_page(run, tmp_path):
    for number, (image, label) in enumerate(zip(*make_shapes(2, 48, 0), strict=True)):
        write_image(f"{NAME}/images/{NAME}{number}.png", image)
        write_image(f"{NAME}/labels/{NAME}{number}.png", label)
    for number, frame in enumerate(make_layered_clips(1, size=64, n_frames=3)[0].frames):
        write_image(f"{NAME}/clip/{NAME}{number}.png", frame)
    escaped = ascii(NAME)[1:-1]
    assert escaped in run("edges @/images -o @/maps --model sobel")
    assert escaped in run("segment @/images -o @/masks --model grabcut --format csv")
    assert escaped in run("occlusions @/clip -o @/moving --frame 1")
    assert escaped in run("eval @/maps @/labels --per-image --thresholds 3")
    assert escaped in run("edges @/missing.png -o @/maps", status=1)
    run("train pb --images @/images --labels @/labels -o @.h5")
    compare = "compare sobel @=canny --dataset @ --thresholds 3 -o @/report"
    assert "d ODS" in run(compare + " --per-image")
    assert json.loads(run(compare + " --json"))[1]["method"] == NAME
    assert NAME in (tmp_path / NAME / "report/scores.md").read_text("utf-8")
