import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from learnseg._progress import observed, track


def test_the_tools_work_in_a_real_window():
    """Qt gets a process of its own, since other tests fork."""
    if not os.environ.get("CI") and not (find_spec("napari") and shutil.which("xvfb-run")):
        pytest.skip('needs the extra "napari", and Xvfb')
    screen = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1280x800x24"]
    tests = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("in_a_window.py")]
    done = subprocess.run([*screen, *tests], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


def test_nothing_else_imports_qt():
    script = """
import sys, learnseg, learnseg.cli, learnseg.napari_plugin
for name in learnseg.__all__:
    getattr(learnseg, name)
assert not {"napari", "magicgui", "qtpy", "PySide6", "PyQt5", "PyQt6"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_observer_sees_each_step_and_can_stop_the_work():
    steps, done = [], []

    def observe(*step):
        steps.append(step)
        if step[1] == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError), observed(observe):
        done.extend(track("abcd", "Reading"))
    assert steps == [("Reading", 0, 4), ("Reading", 1, 4), ("Reading", 2, 4)]
    assert done == ["a", "b"]
    assert list(track("ab", "Reading")) == ["a", "b"] and len(steps) == 3
