"""The `learnseg` command. Commands import what they need when they run, to keep `--help` quick."""

import atexit
import functools
import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from learnseg import __version__
from learnseg.cli import compare, datasets, demo, edges, evaluate, occlusions, segment, train
from learnseg.cli.imports import defer_import
from learnseg.cli.interrupts import INTERRUPTED, end_soon_after_ctrl_c, was_interrupted
from learnseg.cli.messages import printing_any_text, report_error, showing_log

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "edges": edges.edges,
    "segment": segment.segment,
    "occlusions": occlusions.occlusions,
    "train": train.train,
    "eval": evaluate.evaluate,
    "compare": compare.compare,
    "datasets": datasets.datasets,
}

# New objects for each young collection, and those collections for each older one.
_COLLECTION_THRESHOLDS = 20_000, 10, 1000
# Much of this is imported by scikit-learn and SciPy.
_SELDOM_USED = (
    *("numpy.f2py", "numpy.testing", "pandas"),
    *("scipy.ndimage", "scipy.special", "scipy.stats"),
    *("learnseg.finding", "learnseg.segmenters"),
)

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line.

    Parameters
    ----------
    arguments : sequence of str, optional
        What follows `learnseg`; by default this process's arguments.

    Returns
    -------
    int
        The exit status.

    Examples
    --------
    >>> main(["--version"])  # doctest: +ELLIPSIS
    learnseg ...
    0
    """
    # xgboost's threads would spin while they wait, which makes training crawl on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    if arguments is None:
        _take_over_process()
        arguments = sys.argv[1:]
    try:
        with printing_any_text(), showing_log():
            return app(arguments or ["--help"], prog_name="learnseg", standalone_mode=False) or 0
    except Exception as error:
        if was_interrupted():
            return INTERRUPTED
        if os.environ.get("LEARNSEG_DEBUG"):
            raise
        report_error(error)
        return getattr(error, "exit_code", 1)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"learnseg {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Learn to find boundaries and objects in images and video, find them, and score the result."""


def _with_serial_opencv(command: Callable[..., None]) -> Callable[..., None]:
    """OpenCV's own threads would compete with ours, and ignore --jobs."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        import cv2

        cv2.setNumThreads(1)
        command(**arguments)

    return run


def _take_over_process() -> None:
    """Settings for the program, which a caller of `main(arguments)` would not want."""
    end_soon_after_ctrl_c()
    # The libraries' objects all stay alive. Searching them for garbage, while they load and at
    # exit, would take a quarter of a short run.
    gc.set_threshold(*_COLLECTION_THRESHOLDS)
    atexit.register(gc.freeze)
    for name in _SELDOM_USED:
        defer_import(name)
    logging.getLogger("learnseg.kernels").setLevel(logging.DEBUG)  # Says why a first run waits.


for _name, _command in _COMMANDS.items():
    app.command(_name)(_with_serial_opencv(_command))
