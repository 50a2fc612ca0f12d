"""Tests that need a screen. test_plugin.py runs them under Xvfb."""

import threading
import time

import napari
import numpy as np
import pytest
from qtpy.QtCore import QThreadPool, QTimer
from qtpy.QtWidgets import QApplication
from scipy.ndimage import binary_dilation

import learnseg as ls
from learnseg._progress import track
from learnseg.cli import main
from learnseg.datasets import make_cells
from learnseg.io import write_image
from learnseg.metrics import evaluate_instances
from learnseg.metrics.masks import mask_iou

THIRDS = np.repeat(np.uint8([[1, 2, 5]]), 32, axis=1).repeat(96, axis=0)
BANDS = np.uint8(THIRDS * 35 + np.random.default_rng(0).normal(30, 5, THIRDS.shape))
DISC = np.hypot(*np.ogrid[-40:56, -60:36]) < 20
BALL = np.uint8(np.where(DISC[..., None], (200, 40, 40), (40, 90, 60)) + BANDS[..., None] % 16)


@pytest.fixture(scope="module")
def window():
    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(window):
    yield window
    window.window.remove_dock_widget("all")
    window.layers.clear()


def open_tool(viewer, name):
    return viewer.window.add_plugin_dock_widget("learnseg", name)[1]


def wait(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        QApplication.processEvents()
        time.sleep(0.01)


def run(panel):
    panel.start.native.click()
    wait(lambda: not panel.busy)
    return panel.status.value


def stroke(layer, value, column, slice_index=()):
    for row in range(10, 86, 2):
        layer.paint((*slice_index, row, column), value)


def test_paint_train_correct_and_save(viewer, tmp_path):
    panel = open_tool(viewer, "Learn from strokes")
    viewer.add_image(BANDS, scale=(2, 3), translate=(5, 7))
    paint = viewer.add_labels(np.zeros_like(THIRDS), scale=(2, 3), translate=(5, 7))
    stroke(paint, 1, 16)
    stroke(paint, 2, 48)
    assert run(panel).startswith("Found 2 classes")
    result = viewer.layers["classes"]
    assert set(np.unique(result.data)) == {1, 2}
    assert np.array_equal(result.extent.world, paint.extent.world)
    assert viewer.layers.selection.active is paint and panel.paint.choices == (paint,)

    stroke(paint, 5, 80)
    run(panel)
    assert len(viewer.layers) == 3 and np.mean(result.data == THIRDS) > 0.9

    def choose_file():
        dialog = QApplication.activeModalWidget()
        dialog.setDirectory(str(tmp_path))
        dialog.focusWidget().setText("model")
        dialog.accept()

    QTimer.singleShot(200, choose_file)
    panel.save.native.click()
    write_image(tmp_path / "a.png", BANDS)
    command = [
        "segment",
        tmp_path / "a.png",
        "--model",
        tmp_path / "model.h5",
        "-o",
        tmp_path / "out",
    ]
    assert main(list(map(str, command))) == 0
    assert np.array_equal(ls.read_labels(tmp_path / "out" / "a.png"), result.data)

    result.paint((5, 5), 9)
    run(panel)
    assert result.data[5, 5] == 9 and len(viewer.layers) == 4


def test_channels_and_slices(viewer):
    panel = open_tool(viewer, "Learn from strokes")
    noise = np.random.default_rng(1).integers(256, size=(2, 96, 96), dtype=np.uint8)
    layers = viewer.add_image(np.stack([noise, [BANDS, BANDS[:, ::-1]]]), channel_axis=0)
    paint = viewer.add_labels(np.zeros((2, 96, 96), int))
    for value, column in (1, 16), (2, 48), (5, 80):
        stroke(paint, value, column, [0])
    assert run(panel) == "Select the image, or all its channels."
    panel.images.value = layers
    run(panel)
    assert np.mean(viewer.layers["classes"].data == [THIRDS, THIRDS[:, ::-1]]) > 0.85


def test_instances(viewer):
    (image,), (ids,) = make_cells(1, 192, random_state=0)
    panel = open_tool(viewer, "Learn from strokes")
    viewer.add_image(image)
    some = np.isin(ids, np.unique(ids[:96])) & (ids > 0)
    around = binary_dilation(some, iterations=6) & (ids == 0)
    paint = viewer.add_labels(np.where(some, ids + 1, around))
    panel.find.value = "Instances"
    message = run(panel)
    found = viewer.layers["instances"].data
    assert message.startswith(f"Found {found.max()} instances")
    assert evaluate_instances([found], [ids]).f1 > 0.8

    first = panel.model
    paint.data = ids.astype(int) + 1
    run(panel)
    assert panel.model.merger_ is first.merger_ and panel.model.zones_ is not first.zones_
    assert evaluate_instances([viewer.layers["instances"].data], [ids]).f1 > 0.8


def test_errors_are_messages(viewer, tmp_path):
    panel = open_tool(viewer, "Learn from strokes")
    assert run(panel) == "Open an image first."
    viewer.add_image(BANDS)
    assert "Add a labels layer" in run(panel)
    paint = viewer.add_labels(np.zeros((9, 9), int), name="<b>mine</b>")
    assert "<b>mine</b> has the shape (9, 9)" in run(panel)
    paint.data = np.zeros_like(THIRDS)
    assert "is blank" in run(panel)
    stroke(paint, 1, 16)
    assert "single class" in run(panel)
    paint.translate = 10, 0
    assert "does not lie on" in run(panel)
    assert panel.start.enabled and not panel.save.enabled and len(viewer.layers) == 2


def test_work_shows_progress_on_another_thread_and_stops_when_cancelled(viewer, monkeypatch):
    gate, threads = threading.Event(), []

    def fit(*_):
        for _ in track(range(3), "Training"):
            threads.append(threading.current_thread())
            gate.wait(60)

    monkeypatch.setattr(ls.SemanticSegmenter, "fit", fit)
    panel = open_tool(viewer, "Learn from strokes")
    viewer.add_image(BANDS)
    viewer.add_labels(THIRDS)
    panel.start.native.click()
    wait(lambda: panel.status.value == "Training" and threads)
    assert panel.progress.max == 3 and not panel.start.enabled
    panel.cancel.native.click()
    gate.set()
    QThreadPool.globalInstance().waitForDone()
    QApplication.processEvents()
    assert len(threads) == 1 and threads[0] is not threading.main_thread()
    assert panel.status.value == "Cancelled" and panel.start.enabled and len(viewer.layers) == 2


def test_a_box_and_strokes_cut_out_the_object(viewer):
    panel = open_tool(viewer, "Cut out an object")
    viewer.add_image(BALL, scale=(2, 2))
    viewer.add_shapes([[[30, 70], [130, 170]]], shape_type="rectangle")
    assert run(panel) == "Cut out 1 of 1."
    assert mask_iou(viewer.layers["cut-out"].data == 1, DISC) > 0.95

    viewer.layers.remove("cut-out")
    panel.marks.value = seeds = viewer.add_labels(np.zeros_like(THIRDS), scale=(2, 2))
    seeds.paint((40, 60), 1)
    assert "no background" in run(panel)
    seeds.paint((80, 10), 2)
    run(panel)
    assert mask_iou(viewer.layers["cut-out"].data == 1, DISC) > 0.95
