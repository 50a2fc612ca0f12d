"""What every script shares: its options, its data, and where its records and models go."""

import argparse
import logging
import re
import sys
import time
from copy import copy
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
from joblib import effective_n_jobs

import learnseg as ls
from experiments.measuring import ROOT
from learnseg.datasets import load_dataset
from learnseg.io import write_record
from learnseg.io.digests import file_digest
from learnseg.registry import METHODS

RESULTS = ROOT / "results"
SHIPPED = ROOT / "learnseg" / "shipped"
# For each optional need, a module that shows it to be met, and how to meet it.
NEEDS = {
    "deep": ("transformers", 'the extra "deep": pip install -e ".[deep]"'),
    "napari": ("napari", 'the extra "napari", and a screen: pip install -e ".[napari]"'),
    "matting": ("pymatting", 'the extra "matting": pip install -e ".[matting]"'),
    "socp": ("clarabel", 'the extra "socp": pip install -e ".[socp]"'),
    "experiments": ("psutil", 'the extra "experiments": pip install -e ".[experiments]"'),
    "pyEdgeEval": ("pyEdgeEval", "pyEdgeEval: pip install pyEdgeEval"),
    "vos-benchmark": ("vos_benchmark", "vos-benchmark: pip install vos-benchmark"),
    "PGMax": ("pgmax", "PGMax: pip install jax, then pip install --no-deps pgmax==0.6.1"),
}
TITLES = {
    "ods": "ODS",
    "ois": "OIS",
    "ap": "AP",
    "iou": "IoU",
    "pixel_accuracy": "Pixel accuracy",
    "boundary_f": "Boundary F",
    "seconds": "Seconds each",
}
QUICK_SIDE = 64


@dataclass
class ExperimentRun:
    """One run of one experiment. Everything that a script writes goes through it."""

    command: str
    output: Path = RESULTS
    quick: bool = False
    asked_jobs: int | None = None
    digests: dict = field(default_factory=dict)
    started: float = field(default_factory=time.perf_counter)
    processor_started: float = field(default_factory=time.process_time)

    def __post_init__(self):
        self.jobs = effective_n_jobs(self.asked_jobs or -1)
        self.records = self.output.resolve() / "quick" if self.quick else self.output.resolve()
        if self.records == RESULTS:
            self.models, self.plots = SHIPPED, ROOT / "docs" / "results" / "plots"
            self.work = ROOT / "work"  # Git ignores it: it holds pictures of the data.
        else:
            self.models, self.plots = self.records / "models", self.records / "plots"
            self.work = self.records / "work"

    def has(self, name):
        return find_spec(NEEDS[name][0]) is not None

    def need(self, name):
        if not self.has(name):
            raise SystemExit(f"This experiment needs {NEEDS[name][1]}")

    def one_thread(self):
        """Declare that the experiment is a timing on one thread."""
        if self.asked_jobs not in (None, 1):
            raise SystemExit("This experiment times one thread, so --jobs can only be 1")
        self.jobs = 1

    def data(self, name, split, *, count=None, quick=2, **options):
        """Load a split, or `count` evenly spaced items of it.

        A quick run gets the first `quick` items, never of a test split, and cropped unless they
        are whole objects.
        """
        if not self.quick:
            data = load_dataset(name, split, **options)
            return data.subset(range(0, len(data), len(data) // count)[:count]) if count else data
        data = load_dataset(name, "val" if split == "test" else split, **options)
        data = data.subset(slice(quick))
        return data if data.task == "masks" else cropped(data)

    def load(self, name):
        """Load the model that was trained into this output, or else the shipped one."""
        if not METHODS[name].shipped:
            return ls.load(name).set_params(n_jobs=self.jobs)
        path = self.models / f"{name}.h5"
        path = path if path.exists() else SHIPPED / path.name
        print(f"Using {path}")
        self.digests[name] = file_digest(path)
        return ls.load(path).set_params(n_jobs=self.jobs)

    def save(self, name, model):
        self.models.mkdir(parents=True, exist_ok=True)
        model = copy(model)
        model.seen_ = replace(model.seen_, shipped_as=name)
        model.set_params(n_jobs=-1).save(self.models / f"{name}.h5")
        print(f"Wrote {self.models / name}.h5")

    def plot(self, name, figure, dpi=110):
        self.plots.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.plots / f"{name}.png", dpi=dpi)

    def record(self, name, rows, **details):
        """Print `{row: {column: value}}`, and store it with `details` as NAME.json."""
        for label, row in rows.items():
            print(f"{label}: " + ", ".join(f"{title} {_short(v)}" for title, v in row.items()))
        about = {"command": self.command, "quick": self.quick, "jobs": self.jobs}
        about |= {"models": self.digests, "running_seconds": time.perf_counter() - self.started}
        about["processor_seconds"] = time.process_time() - self.processor_started
        write_record(self.records / f"{name}.json", name, {"rows": rows, **details, **about})
        print(f"Wrote {self.records / name}.json", flush=True)

    def record_comparison(self, name, report, **details):
        """Store a comparison's scores as NAME.json, and each method's counts in NAME/."""
        for run in report.runs:
            run.save(self.method_record(name, run.name))
        rows = {}
        for row in report.table(published=True):
            label = row["method"] + " †" * row["pretrained"] + " ‡" * bool(row["seen"])
            label += " (published)" * (row["source"] != "measured")
            rows[label] = {title: row[key] for key, title in TITLES.items() if key in row}
        self.record(name, rows, **details)

    def method_record(self, comparison, method):
        return self.records / comparison / (re.sub(r"\W+", "-", method) + ".json")


def _short(value):
    return f"{value:.4g}" if isinstance(value, float) else value


def cropped(data):
    """Cut each item down to a small square around one of its labelled pixels."""

    def square(label):
        label = label[0] if isinstance(label, list | tuple) else label
        marked = np.argwhere(label)
        last = np.maximum(np.subtract(label.shape, QUICK_SIDE), 0)
        corner = np.clip(marked[len(marked) // 2] - QUICK_SIDE // 2, 0, last)
        return tuple(slice(start, start + QUICK_SIDE) for start in corner)

    def cut(item, place):
        if isinstance(item, np.ndarray):
            return item[place].copy()
        if hasattr(item, "frames"):
            return type(item)(cut(item.frames, place), item.reference)
        return None if item is None else [cut(one, place) for one in item]

    places = [square(label) for label in data.labels]
    names = "images", "labels", "ignore", "segmentations", "clips", "masks", "disparities"
    names += ("instances", "clip_masks")
    columns = {name: getattr(data, name) for name in names if getattr(data, name) is not None}
    return replace(data, **{name: list(map(cut, c, places)) for name, c in columns.items()})


def main(description, experiments, **flags):
    """Parse the command line, and call a function or one of a dict of them with the run.

    `flags` are the help texts of further switches, whose values the function gets by name.
    """
    script = Path(sys.argv[0]).resolve()
    command = f"python -m experiments.{script.parent.name}.{script.stem}"
    parser = argparse.ArgumentParser(command, description=description)
    if isinstance(experiments, dict):
        parser.add_argument("experiment", choices=list(experiments))
    parser.add_argument("--jobs", type=int, metavar="N", help="threads (default: every core)")
    parser.add_argument(
        "--output",
        type=Path,
        default=RESULTS,
        metavar="DIR",
        help="where records, plots and models go (default: they replace the repository's)",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="a trial that takes seconds, whose figures mean nothing; it writes to DIR/quick only",
    )
    for flag, text in flags.items():
        parser.add_argument(f"--{flag}", action="store_true", help=text)
    options = parser.parse_args()
    if options.jobs == 0:
        parser.error("--jobs cannot be 0")
    experiment = experiments
    if isinstance(experiments, dict):
        experiment, command = experiments[options.experiment], f"{command} {options.experiment}"

    sys.stdout.reconfigure(errors="backslashreplace")  # A Windows pipe cannot take "χ²".
    logging.basicConfig(format="%(message)s")
    logging.getLogger("learnseg").setLevel(logging.INFO)
    cv2.setNumThreads(1)  # So that --jobs alone says how many threads run.
    run = ExperimentRun(command, options.output, options.quick, options.jobs)
    if sys.platform == "win32":
        run.need("experiments")
    try:
        run.records.mkdir(parents=True, exist_ok=True)
        experiment(run, **{flag: getattr(options, flag) for flag in flags})
    except OSError as error:  # Missing data, or an output that cannot be written.
        raise SystemExit(str(error)) from error
