from pathlib import Path

import numpy as np
import tifffile

from learnseg import load
from learnseg.compare.benchmark import PredictionFolder, Scoring
from learnseg.datasets import load_folders, make_shapes
from learnseg.io import read_image, read_record


def test_stacks_are_detected_scored_and_compared_slice_by_slice(run):
    images, lines = (np.array(part)[:, :48, :64] for part in make_shapes(2))
    for name, stack in {"images/é a.TIF": images, "labels/é a_gt.tif": lines}.items():
        Path(name).parent.mkdir(parents=True)
        tifffile.imwrite(name, stack)
    assert run("edges", "images", "-o", "maps", "--model", "edges-fast", "--format", "png") == (
        0,
        [],
    )
    assert run("edges", "images", "-o", "stacked", "--model", "edges-fast") == (0, [])
    expected = np.uint8(np.rint(255 * np.array(load("edges-fast").predict(images))))
    assert (read_image("maps/é a_page002.png") == expected[1]).all()

    assert (tifffile.imread("stacked/é a.tif") == expected).all()
    for folder in "maps", "stacked":
        assert run("eval", folder, "labels", "-o", f"{folder}-scores")[0] == 0
    ods = {read_record(f"{folder}-scores/scores.json")["ods"] for folder in ("maps", "stacked")}
    assert len(ods) == 1
    assert ods.pop() > 0

    data = load_folders("images", "labels")
    scoring = Scoring("boundaries", "lines", data.protocol, False, "tight")
    for folder in "maps", "stacked":
        stored = PredictionFolder(Path(folder), data.ids, scoring)
        assert (stored.read(1)[0] == expected[1]).all()


def test_occlusions_name_the_channels_that_they_cannot_use(run):
    frames = np.random.default_rng(0).integers(0, 4000, (3, 2, 40, 40), np.uint16)
    tifffile.imwrite("clip.tif", frames, imagej=True, metadata={"axes": "TCYX"})
    status, errors = run("occlusions", "clip.tif", "-o", "maps")
    assert status == 1 and "grey or RGB frames, but these have 2 channels" in errors[-1]
