import errno
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from scipy.io import savemat

import learnseg
from learnseg._parallel import thread_map
from learnseg.datasets import make_shapes
from learnseg.io import write_image

FIXTURES = Path(__file__).parents[1] / "fixtures"
IMAGES, LABELS = make_shapes(2, 32, 0)
EDGES = ["edges", "images", "-o", "out", "--model", FIXTURES / "bel.h5", "-j", 1]
SEGMENT = ["segment", "images", "-o", "out", "--model", FIXTURES / "mean-mask.h5", "-j", 1]
OCCLUSIONS = ["occlusions", "images", "-o", "out", "--frame", 0, "-j", 1]
TRAIN = ["train", "mean-mask", "--images", "images", "--labels", "masks", "-o", "out/model.h5"]
EVAL = ["eval", "maps", "masks", "--target", "areas", "-o", "out"]

# A command whose threads hold drafts and never stop, like one that is deep in the compiler.
STUCK = """
import os, signal, sys, time
from pathlib import Path
import learnseg.cli as cli
from learnseg._temporaries import scratch_folder
from learnseg._parallel import thread_map
from learnseg.io import atomic_write

def stick(name):
    with scratch_folder("scratch", Path()), atomic_write(name) as stream:
        stream.write(b"new")
        os.write(1, b"\\n")
        while True:
            try:
                time.sleep(60)
            except KeyboardInterrupt:
                pass

signal.signal(signal.SIGINT, signal.default_int_handler)
cli.app.command("stick")(lambda: list(thread_map(stick, ["model.h5"], JOBS)))
sys.argv[1:] = ["stick"]
sys.exit(cli.main())
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path):
    for name, image in zip("ab", IMAGES, strict=True):
        write_image(tmp_path / f"images/{name}.png", image)
        write_image(tmp_path / f"maps/{name}.png", np.eye(32))
        write_image(tmp_path / f"masks/{name}.png", np.pad(np.ones((16, 16), bool), 8))


def contents(folder="."):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {
        file: file.read_bytes() for file in files if not file.name.startswith(".learnseg-outputs")
    }


def assert_refused(run, command, reason="did not write"):
    before = contents()
    status, errors = run(*command)
    assert status == 1 and reason in errors[-1]
    assert contents() == before


def test_the_demo_keeps_a_picture_that_is_not_its_own(run):
    write_image("out/demo.png", IMAGES[0])
    assert_refused(run, ["demo", "-o", "out"])


@pytest.mark.parametrize("command", [EDGES, SEGMENT, OCCLUSIONS])
def test_an_output_that_was_corrected_is_kept(run, command):
    assert run(*command)[0] == run(*command)[0] == 0
    with Image.open("out/a.png") as picture:
        notes, corrected = PngImagePlugin.PngInfo(), picture.point(lambda value: 255 - value)
        for key, text in picture.text.items():
            notes.add_text(key, text)
    corrected.save("out/a.png", pnginfo=notes)
    assert_refused(run, command, "has been edited")
    assert run(*command, "--overwrite")[0] == run(*command)[0] == 0


def test_commands_keep_one_anothers_outputs_and_a_scripts_labels(run):
    assert run(*SEGMENT)[0] == 0
    assert_refused(run, EDGES)
    assert_refused(run, [*SEGMENT, "-o", "masks"])


def test_a_foreign_hierarchy_beside_our_map_is_kept(run):
    assert run(*EDGES)[0] == 0
    Path("out/ucm2").mkdir()
    savemat("out/ucm2/a.mat", {"ucm2": np.zeros((65, 65))})
    assert_refused(run, [*EDGES, "--regions"])


def test_outputs_that_are_links_to_one_file_are_refused(run):
    Path("out").mkdir()
    Path("out/a.png").symlink_to("b.png")
    status, errors = run(*EDGES)
    assert status == 1 and "both be written" in errors[0]


def test_a_batch_outlives_any_error(run, monkeypatch):
    def detect(self, image, thin):
        return np.zeros((32, 32)) if (image == IMAGES[1]).all() else {}["fault"]

    monkeypatch.setattr(learnseg.BEL, "detect", detect)
    status, errors = run(*EDGES)
    assert (status, len(errors), list(contents("out"))) == (1, 1, [Path("out/b.png")])
    assert "a.png" in errors[0]


@pytest.mark.parametrize("command", [EDGES, SEGMENT, OCCLUSIONS, TRAIN, EVAL])
@pytest.mark.parametrize(
    ("fault", "status"), [(OSError(errno.ENOSPC, "No space left"), 1), (KeyboardInterrupt, 130)]
)
def test_a_failed_write_leaves_the_earlier_files(run, monkeypatch, command, fault, status):
    def fail(descriptor):
        os.ftruncate(descriptor, 3)
        raise fault

    assert run(*command)[0] == 0
    before = contents()
    monkeypatch.setattr(os, "fsync", fail)
    assert run(*command)[0] == status
    assert contents() == before


@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_ends_a_stuck_command_and_leaves_no_drafts(tmp_path, jobs):
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "model.h5").write_bytes(b"old")
    program = [sys.executable, "-c", STUCK.replace("JOBS", str(jobs))]
    with subprocess.Popen(program, cwd=folder, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            assert len(list(folder.iterdir())) == 3
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
    assert [file.read_bytes() for file in folder.iterdir()] == [b"old"]


def test_an_interrupted_pool_does_not_wait_for_its_threads():
    started, released, finished = threading.Event(), threading.Event(), []

    def items():
        yield "slow"
        started.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(thread_map(lambda _: (started.set(), finished.append(released.wait(30))), items(), 2))
    assert not finished
    released.set()
