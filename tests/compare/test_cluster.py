import os
import sys

import numpy as np
import pytest

from learnseg.compare import ComparisonError, compare_methods, sweep
from learnseg.datasets import Dataset, make_shapes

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
