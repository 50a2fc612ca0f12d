"""`learnseg train`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from learnseg.cli.messages import say
from learnseg.cli.options import Jobs, parse_setting

if TYPE_CHECKING:
    from learnseg.datasets import Dataset


class Method(StrEnum):
    BEL = "bel"
    BEL_FAST = "bel-fast"
    BEL_PAPER = "bel-paper"


def train(
    method: Annotated[
        Method,
        typer.Argument(metavar="METHOD", help="bel, bel-fast, or bel-paper as published."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The model file to write.")
    ],
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Training images.")] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Their labels, paired by file stem.")
    ] = None,
    ignore: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Masks, white where pixels are left out.")
    ] = None,
    dataset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|DIR",
            help="A data set such as bsds500, or a folder with images/, labels/.",
        ),
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its split; by default train.")
    ] = None,
    target: Annotated[
        str,
        typer.Option(
            metavar="KIND", help="What labels mean: lines, areas, outline, regions or scribbles."
        ),
    ] = "auto",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set a parameter; may be repeated."),
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep image views here for later runs.")
    ] = None,
    jobs: Jobs = -1,
) -> None:
    """Train a detector on labelled images and save it."""
    from learnseg.edges import BEL
    from learnseg.labels import resolve_target, without_ignored

    parameters = {"target": target, "n_jobs": jobs, **dict(map(parse_setting, settings or []))}
    if cache is not None:
        parameters["cache"] = cache
    _check_output(output)
    data = _open_data(images, labels, ignore, dataset, split)
    # Resolved here, where an ambiguous label can be called by its file's name.
    wanted = data.target if parameters["target"] == "auto" else parameters["target"]
    labelled = without_ignored(data.labels, data.ignore, names=data.ids)
    parameters["target"] = resolve_target(labelled, wanted, names=data.ids)
    model = {Method.BEL: BEL(), Method.BEL_FAST: BEL.fast(), Method.BEL_PAPER: BEL.paper()}[method]
    if unknown := [key for key in parameters if key not in model.get_params()]:
        raise typer.BadParameter(
            f"{method} has no parameter {unknown[0]!r}; it has {', '.join(model.get_params())}",
            param_hint="--set",
        )
    model.set_params(**parameters)
    say(f"Training {method} on {len(data)} image{'s' * (len(data) > 1)} from {data.name}.")
    model.fit(data.images, data.labels, ignore=data.ignore)
    model.save(output)
    print(f"Saved {output}")


def _check_output(output: Path) -> None:
    from learnseg.io import check_writable
    from learnseg.io.folders import READABLE_SUFFIXES

    if output.suffix.lower() in READABLE_SUFFIXES:
        raise ValueError(f"{output} is named like an image or a label; end a model's name in .h5")
    check_writable(output)


def _open_data(
    images: Path | None,
    labels: Path | None,
    ignore: Path | None,
    dataset: str | None,
    split: str | None,
) -> "Dataset":
    from learnseg.datasets import load_dataset, load_folders

    if dataset and not (images or labels or ignore):
        data = load_dataset(dataset, split or "train")
        if split and data.split is None:
            raise ValueError(f"{dataset} is not divided, so it has no split {split!r}")
        if data.windows is not None:
            raise ValueError(
                f"{dataset} labels one object at a time, in its window; a boundary detector "
                "would learn that the image's other objects have no outline"
            )
        return data
    if images and labels and not (dataset or split):
        return load_folders(images, labels, ignore)
    raise typer.BadParameter(
        "give either --images DIR --labels DIR [--ignore DIR], or --dataset NAME|DIR [--split NAME]"
    )
