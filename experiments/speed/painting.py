"""Time a correction in a real napari window, and take the screenshot of its tutorial."""

import time

import numpy as np
from PIL import Image

from experiments.running import main
from learnseg.cli.demo_picture import stroked_tissue
from learnseg.datasets import make_cells


def train(panel):
    """Press Train, and return the seconds until the result is drawn."""
    from qtpy.QtWidgets import QApplication

    start = time.perf_counter()
    panel.start.native.click()
    while panel.busy:
        QApplication.processEvents()
        time.sleep(0.02)
    QApplication.processEvents()
    assert panel.status.value.startswith("Found"), panel.status.value
    return time.perf_counter() - start


def painting(run):
    run.need("napari")
    if run.asked_jobs:
        raise SystemExit("The plugin uses every core, so --jobs does not apply")
    import napari

    side = 128 if run.quick else 512
    tissue, strokes = (one[:: 512 // side, :: 512 // side] for one in stroked_tissue())
    (cells,), (ids,) = make_cells(1, side, random_state=0)
    filled = np.zeros(ids.shape, int)
    filled[:128, :256] = ids[:128, :256] + 1

    viewer, rows = napari.Viewer(), {}
    viewer.window.resize(1200, 680)
    panel = viewer.window.add_plugin_dock_widget("learnseg", "Learn from strokes")[1]
    for kind, image, paint in ("Instances", cells, filled), ("Classes", tissue, strokes):
        viewer.layers.clear()
        viewer.add_image(image, name="image")
        layer = viewer.add_labels(np.zeros_like(paint), name="strokes", opacity=1)
        panel.find.value, seconds = kind, []
        for share in (0.7, 1) if run.quick else (0.6, 0.7, 0.8, 0.9, 1):
            layer.data = paint * (np.arange(side) < share * side)
            seconds.append(train(panel))
        rows[kind] = {"First training, s": seconds[0], "A correction, s": np.median(seconds[1:])}
    run.record("speed/painting", rows)
    run.plots.mkdir(parents=True, exist_ok=True)
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False))
    picture.convert("RGB").save(run.plots / "napari.jpg", quality=85)
    viewer.close()


if __name__ == "__main__":
    main(__doc__, painting)
