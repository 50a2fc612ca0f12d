"""`learnseg compare`: several methods on one data set, and a report."""

import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from learnseg.cli import options
from learnseg.cli.labels import with_label_options
from learnseg.cli.messages import report_error, say
from learnseg.cli.options import parse_setting
from learnseg.registry import METHODS

if TYPE_CHECKING:
    from learnseg.compare import Report
    from learnseg.compare.methods import NamedMethod


@with_label_options()
def compare(
    methods: Annotated[
        list[str],
        typer.Argument(
            metavar="METHOD...",
            help="Model files, folders of predictions, records, published curves as "
            "NAME_bdry_thr.txt, Python as module:name or "
            f"file.py:name, or any of {', '.join(METHODS)}. NAME=METHOD gives a name.",
        ),
    ],
    dataset: Annotated[
        str | None,
        typer.Option(metavar="NAME|DIR", help="A data set, or a folder with images/ and labels/."),
    ] = None,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="For the report; a rerun resumes here."),
    ] = Path("learnseg-compare"),
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split to score; by default test.")
    ] = None,
    train_split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split to train on; by default train.")
    ] = None,
    windows: Annotated[str, typer.Option(help="Objects' windows: tight or loose.")] = "tight",
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Score only the first N items.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=V1,V2",
            help="Try each value in every method that has this parameter; may be repeated.",
        ),
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="boundaries, areas, masks, classes, instances or detections.")
    ] = None,
    protocol: options.ProtocolName = None,
    tolerance: options.Tolerance = None,
    thresholds: options.Thresholds = None,
    suppress: options.Suppress = False,
    suppression: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]RECIPE",
            help=f"{options.SUPPRESSION_HELP} With NAME= it is for that method; may be repeated.",
        ),
    ] = None,
    crispness: options.Crispness = False,
    subset: options.Subset = False,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Add the records of our methods on this data.")
    ] = False,
    baseline: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Add only this one of them; may be repeated."),
    ] = None,
    ignore: options.Ignore = None,
    target: options.Target = "auto",
    regions: options.Regions = False,
    pretrained: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Mark a method as pretrained; may be repeated."),
    ] = None,
    allow_seen: options.AllowSeen = False,
    per_image: options.PerImage = False,
    as_json: options.Json = False,
    thread_safe: Annotated[
        bool, typer.Option("--thread-safe", help="Call your own code from several threads.")
    ] = False,
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = -1,
    label_options: Any = None,
) -> None:
    """Run methods on a data set and report them side by side."""
    from learnseg.compare import ComparisonError, compare_methods
    from learnseg.compare.report import PAGE

    grid = dict(map(_parse_values, settings or []))
    failures: dict[str, Exception] = {}
    report: Report | None
    try:
        with redirect_stdout(sys.stderr):  # What a method prints is no result.
            report = compare_methods(
                _swept([_open(text) for text in methods], grid),
                dataset,
                output=output,
                overwrite=overwrite,
                split=split,
                train=train_split,
                windows=windows,
                limit=limit,
                task=task,
                target=target,
                protocol=protocol,
                tolerance=tolerance,
                thresholds=thresholds,
                suppress=_suppressions(suppress, suppression or []),
                crispness=crispness,
                subset=subset,
                baselines=baselines or baseline or False,
                ignore=ignore,
                regions=regions,
                label_options=label_options,
                pretrained=pretrained or (),
                allow_seen=allow_seen,
                thread_safe=thread_safe,
                n_jobs=jobs,
                scheduler=scheduler,
            )
    except ComparisonError as error:
        if os.environ.get("LEARNSEG_DEBUG"):
            raise
        report, failures = error.report, error.failures
    if report is not None:
        typer.echo(_as_json(report) if as_json else _as_text(report, per_image))
        say(f"Saved {output / PAGE}")
    for name, failure in failures.items():
        report_error(ValueError(f"{name} failed: {failure}"))
    if failures:
        raise typer.Exit(1)


def _open(text: str) -> "NamedMethod":
    """Open METHOD or NAME=METHOD."""
    from learnseg.compare.methods import open_method

    name, _, entry = text.partition("=")
    # A sweep's records have names such as runs/canny-sigma=1.json.
    if name and entry and not Path(text).exists() and not Path(name).parent.parts:
        return open_method(entry)._replace(name=name)
    return open_method(text)


def _suppressions(flag: bool, given: list[str]) -> str | dict[str, str]:
    """One recipe for all methods, or recipes by name."""
    if given and not flag and all("=" in text for text in given):
        return dict(text.rpartition("=")[::2] for text in given)
    if len(given) > 1:
        raise typer.BadParameter("give one RECIPE, or NAME=RECIPEs", param_hint="--suppression")
    return options.choose_suppression(flag, given[0] if given else None)


def _parse_values(setting: str) -> tuple[str, list[Any]]:
    """Split KEY=V1,V2."""
    key = parse_setting(setting)[0]
    text = setting.partition("=")[2]
    values = parse_setting(f"{key}=[{text}]")[1]  # A JSON value may hold commas of its own.
    if isinstance(values, list) and values:
        return key, values
    return key, [parse_setting(f"{key}={value}")[1] for value in text.split(",")]


def _swept(methods: list["NamedMethod"], grid: dict[str, list[Any]]) -> list[Any]:
    """Replace each method that has some of the grid's parameters with its variants."""
    from learnseg.compare.methods import settable_parameters, sweep

    if not grid:
        return methods
    keys = [settable_parameters(method.source) for method in methods]
    if unused := [key for key in grid if not any(key in known for known in keys)]:
        raise typer.BadParameter(
            f"no method has a parameter {unused[0]!r} to set; those of trained models are fixed",
            param_hint="--set",
        )
    grids = [{key: grid[key] for key in grid if key in known} for known in keys]
    return [sweep(m, own) if own else m for m, own in zip(methods, grids, strict=True)]


def _item_scores(report: "Report") -> list[dict[str, float]]:
    from learnseg.compare import TASKS

    return [
        dict(zip(run.ids, TASKS[run.task].item_scores(run.counts).tolist(), strict=True))
        for run in report.runs
    ]


def _as_json(report: "Report") -> str:
    rows = zip(report.table(), _item_scores(report), strict=True)
    return json.dumps([{**row, "per_image": scores} for row, scores in rows])


def _as_text(report: "Report", per_image: bool) -> str:
    from learnseg.compare.tables import format_table

    if not per_image:
        return str(report)
    columns = _item_scores(report)
    rows = [[item, *(f"{scores[item]:.4f}" for scores in columns)] for item in columns[0]]
    header = ["Item", *(run.name + run.marks for run in report.runs)]
    return f"{report}\n\n{format_table(header, rows)}"
