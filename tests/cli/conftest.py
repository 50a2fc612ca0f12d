import cv2
import pytest

from learnseg.cli import main


@pytest.fixture(autouse=True)
def opencv_threads_restored():
    threads = cv2.getNumThreads()
    yield
    cv2.setNumThreads(threads)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder; return its status and its lines on standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, capsys.readouterr().err.splitlines()

    return run
