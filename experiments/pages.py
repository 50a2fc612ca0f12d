"""A paper's page: run its experiments, then set each of its claims against their records.

A paper's script describes itself as a `Paper`, and passes that to `reproduce`.
"""

import os
import runpy
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure

from experiments.measuring import ROOT
from experiments.running import main
from learnseg.compare import Run
from learnseg.compare.plots import charts, colour, render
from learnseg.compare.summary import summarize
from learnseg.io import read_record


@dataclass(frozen=True)
class Claim:
    """Something that a paper says, and what our records say.

    `rule` puts in words what `holds` tests. `holds` is one result or several, of which some may
    fail; None if we cannot test the claim. `published` is a figure from a source that we have read.
    """

    text: str
    ours: str
    rule: str
    holds: bool | Iterable[bool] | None
    published: str = "None known"

    @property
    def verdict(self):
        if self.holds is None:
            return "Not tested"
        results = np.ravel(self.holds)
        return "Yes" if results.all() else "In part" if results.any() else "No"


@dataclass(frozen=True)
class Plot:
    """A picture. `draw` returns its Figure or Axes, unless an experiment plotted it by `name`."""

    name: str
    caption: str
    draw: Callable[[], Figure] | None = None

    def png(self):
        def laid_out():
            figure = self.draw().figure
            figure.draw_without_rendering()  # So that it is cropped to its final layout.
            return figure

        return render(laid_out, ["png"])["png"]


@dataclass(frozen=True)
class Paper:
    """`steps` gives each command's records, in the order of running. `name` is their folder.

    `claims` and `plots` take the `Records`, and yield `Claim`s and `Plot`s.
    """

    name: str
    title: str
    introduction: str
    steps: dict[str, list[str]]
    claims: Callable
    plots: Callable
    notes: list[str] = field(default_factory=list)


class Records:
    """The records in a run's output. `records["bel/roads"]` is the rows of all its parts."""

    def __init__(self, run):
        self.run = run

    def __getitem__(self, name):
        folder = self.run.records
        parts = sorted([*folder.glob(f"{name}.json"), *folder.glob(f"{name}.*.json")])
        return {row: cells for part in parts for row, cells in read_record(part)["rows"].items()}

    def whole(self, name):
        """One record, with its details."""
        return read_record(self.run.records / f"{name}.json")

    def curves(self, comparison, methods):
        """Plot these methods of a comparison: precision against recall, or overlaps for masks."""
        runs = [Run.load(self.run.method_record(comparison, method)) for method in methods]
        return charts(summarize(runs, 0))["curves"].plot()


def reproduce(paper, description):
    """Parse the command line, run the paper's experiments, and write its page."""

    def everything(run, reuse):
        for command, names in paper.steps.items():
            if not (reuse and all((run.records / f"{name}.json").exists() for name in names)):
                run_step(command, run)
        for plot in paper.plots(Records(run)):
            if plot.draw:
                run.plots.mkdir(parents=True, exist_ok=True)
                (run.plots / f"{plot.name}.png").write_bytes(plot.png())
        page = run.records / paper.name / "README.md"
        page.write_text(page_text(paper, run), "utf-8", newline="\n")
        print(f"Wrote {page}")

    main(description, everything, reuse="run only the experiments whose records the output lacks")


def run_step(command, run):
    script, *words = command.split()
    words += ["--output", str(run.output), *["--quick"] * run.quick]
    words += ["--jobs", str(run.asked_jobs)] if run.asked_jobs else []
    print(f"Running {command}", flush=True)
    sys.modules.pop(f"experiments.{script}", None)  # It runs afresh, as `__main__`.
    with patch.object(sys, "argv", [script, *words]):
        runpy.run_module(f"experiments.{script}", run_name="__main__", alter_sys=True)


def page_text(paper, run):
    records, folder = Records(run), run.records / paper.name

    def link(path):
        inside = path.is_relative_to(run.records) or run.records.is_relative_to(ROOT)
        return Path(os.path.relpath(path, folder)).as_posix() if inside else path.as_uri()

    lines = [f"# {paper.title}", "", paper.introduction, ""]
    if run.quick:
        lines += ["**This is a quick trial. Its figures and verdicts mean nothing.**", ""]
    method = link(ROOT / "docs" / "results" / f"{paper.name}.md")
    lines += [f"[The results page]({method}) gives each experiment's method and whole table.", ""]

    lines += ["## Claims", "", "| Claim | Published | Ours | Test | Holds |", "|---" * 5 + "|"]
    for one in paper.claims(records):
        lines.append(f"| {one.text} | {one.published} | {one.ours} | {one.rule} | {one.verdict} |")
    lines += ["", *(f"{note}\n" for note in paper.notes), "## Plots", ""]
    for plot in paper.plots(records):
        lines += [f"![{plot.name}]({link(run.plots / f'{plot.name}.png')})", "", plot.caption, ""]
    return "\n".join([*lines, *_times(paper, records), ""])


def _times(paper, records):
    rows, total, untimed = [], 0, 0
    for command, names in paper.steps.items():
        own = (r for r in map(records.whole, names) if r.get("command", "").endswith(command))
        seconds = max((record.get("processor_seconds", 0) for record in own), default=0)
        total, untimed = total + seconds, untimed + (not seconds)
        rows.append(f"| `{command}` | {f'{seconds:.0f}' if seconds else 'Not timed'} |")
    took = f"They take {total / 60:.0f} minutes of processor time"
    if untimed:
        took = f"Those that were timed take {total / 60:.0f} minutes of processor time"
    if not total:
        took = "Their records hold no running time"
    return [
        "## Running it",
        "",
        f"`python -m experiments.{paper.name}.paper` runs these experiments and writes this page.",
        f"{took}. With `--reuse` it runs only the experiments",
        "whose records are missing, and with `--quick` it makes a trial.",
        "",
        "| Experiment | Processor seconds |",
        "|---|---:|",
        *rows,
    ]


def listed(values, digits=3):
    """Write `{name: number}` as a phrase."""
    return ", ".join(f"{name} {value:.{digits}f}" for name, value in values.items())


def column(rows, title, names=None):
    """Return `{row: value}`; with `{row: new name}`, only those rows."""
    # A quick trial may score a model on its own training images, which marks its row.
    rows = {row.removesuffix(" ‡"): values for row, values in rows.items()}
    return {new: rows[old][title] for old, new in (names or {row: row for row in rows}).items()}


def line_plots(panels, x, y, **settings):
    """Plot `{title: {label: (xs, ys)}}`, one panel beside the other."""
    figure = Figure(figsize=(3.4 * len(panels), 2.8), layout="constrained")
    grid = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, curves) in zip(grid, panels.items(), strict=True):
        for number, (label, points) in enumerate(curves.items()):
            axes.plot(*points, marker="osD^v"[number % 5], ms=4, color=colour(number), label=label)
        axes.set(title=title, xlabel=x, ylabel=y, **settings)
        axes.grid()
    grid[0].legend()
    return figure


def bar_plot(values, label):
    """Plot `{name: value}` as horizontal bars."""
    figure = Figure(figsize=(5, 0.3 * len(values) + 0.7), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(list(values), values.values(), color=colour(0)), fmt=" %.3f")
    axes.set(xlabel=label, ylim=(len(values) - 0.4, -0.6), xmargin=0.15)
    return figure


def picture_rows(rows):
    """Show rows of `{title: picture}`; never of a data set's images, which may not be passed on."""
    height, width = next(iter(rows[0].values())).shape[:2]
    size = 1.9 * len(rows[0]), (1.9 * height / width + 0.25) * len(rows)
    figure = Figure(figsize=size, layout="constrained")
    for line, row in zip(
        figure.subplots(len(rows), len(rows[0]), squeeze=False), rows, strict=True
    ):
        for axes, (title, picture) in zip(line, row.items(), strict=True):
            axes.imshow(picture, cmap="gray")
            axes.set(title=title, xticks=[], yticks=[])
    return figure
