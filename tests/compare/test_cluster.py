import os
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr

from learnseg import Canny, load
from learnseg.cli import main
from learnseg.compare import ComparisonError, compare_methods, sweep
from learnseg.compare.methods import open_method
from learnseg.datasets import Dataset, make_shapes
from learnseg.io import write_image

distributed = pytest.importorskip("distributed")

IMAGES, LABELS = make_shapes(14, 48, random_state=0)
SHAPES = Dataset("shapes", [*map(str, range(14))], IMAGES, LABELS, "lines")
TEST, TRAIN = SHAPES.subset(range(12)), SHAPES.subset([12, 13])

METHODS = """
import os, pathlib, signal
from sklearn.base import BaseEstimator
from learnseg import Canny

HERE, CLIENT, FATAL = pathlib.Path({folder!r}), {pid}, {fatal}

class Learner(BaseEstimator):
    def __init__(self, sigma=1):
        self.sigma = sigma
    def fit(self, images, labels):
        (HERE / f"fit-{{os.getpid()}}").touch()
        self.sigma_ = self.sigma + len(images) / 4
    def predict(self, images):
        return Canny(self.sigma_).predict(images)

def fragile(image):
    if os.getpid() != CLIENT and float(image.sum()) == FATAL and not (HERE / "killed").exists():
        (HERE / "killed").touch()
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return Canny().detect(image)
"""


@pytest.fixture(scope="module")
def address():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def code(tmp_path):
    file = tmp_path / "theirs.py"
    fatal = float(IMAGES[6].sum())
    file.write_text(METHODS.format(folder=str(tmp_path), pid=os.getpid(), fatal=fatal))
    return file


def assert_same_on_the_cluster(methods, address):
    remote = compare_methods(methods, TEST, train=TRAIN, scheduler=address).runs
    local = compare_methods(methods, TEST, train=TRAIN, n_jobs=1).runs
    for one, other in zip(remote, local, strict=True):
        assert (one.name, one.scores) == (other.name, other.scores)
        np.testing.assert_equal(one.counts, other.counts)


def test_a_sweep_is_trained_and_scored_on_the_cluster(address, code):
    assert_same_on_the_cluster(["canny", sweep(f"{code}:Learner", {"sigma": [1, 2]})], address)
    assert {path.name for path in code.parent.glob("fit-*")} > {f"fit-{os.getpid()}"}


def test_killing_a_worker_changes_nothing(address, code):
    assert_same_on_the_cluster([f"{code}:fragile"], address)
    assert (code.parent / "killed").exists()


def test_edges_writes_the_same_files_from_a_cluster_that_loses_a_worker(address, code, monkeypatch):
    monkeypatch.chdir(code.parent)
    write_image("in/a.png", IMAGES[0])
    tifffile.imwrite("in/stack.tif", np.array(IMAGES[3:9]))
    zarr.create_array("in/slide.zarr", data=np.tile(IMAGES[1], (1, 25, 1)), chunks=(48, 480, 3))
    fragile = open_method(f"{code}:fragile").source

    class Fragile(Canny):
        def detect(self, image, thin=True):
            return fragile(image) if image.shape == (48, 48, 3) else super().detect(image, thin)

    monkeypatch.setattr("learnseg.cli.edges.load_for", lambda *_: Fragile())
    assert main(["edges", "in", "-o", "remote", "--scheduler", address]) == 0
    assert main(["edges", "in", "-o", "local", "-j", "1"]) == 0
    assert Path("killed").exists()
    for name in "a.png", "stack.tif", "slide.tif":
        assert Path("remote", name).read_bytes() == Path("local", name).read_bytes()


def test_a_dask_array_may_be_held_by_the_cluster(address):
    image = np.tile(IMAGES[0][..., 0] * np.uint16(3), (1, 25))
    detector = load("edges-fast").set_params(working_size=None, n_jobs=1)
    with distributed.Client(address):
        for lazy in da.from_array(image, 400), da.from_array(image, 400).persist():
            np.testing.assert_allclose(detector.detect(lazy), detector.detect(image), atol=1e-6)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ValueError, match=r"pip install .learnseg\[dask\]"):
        compare_methods("canny", TEST, scheduler=object())


def test_a_failure_on_the_cluster_leaves_the_other_methods(address):
    def broken(image):
        return 1 / 0 if np.array_equal(image, IMAGES[3]) else np.eye(48)

    with pytest.raises(ComparisonError, match="broken: 3: ZeroDivisionError") as caught:
        compare_methods([broken, "canny"], TEST, scheduler=address)
    assert [run.name for run in caught.value.report.runs] == ["canny"]
