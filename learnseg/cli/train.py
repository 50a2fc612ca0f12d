"""`learnseg train`. `training.py` does the work for each kind of method."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from learnseg.cli.labels import with_label_options
from learnseg.cli.options import Jobs, parse_setting
from learnseg.cli.windows import Annotations, MinScore, WindowsFile, WindowSource
from learnseg.registry import METHODS, Method, list_methods


@with_label_options()
def train(
    method: Annotated[
        str, typer.Argument(metavar="METHOD", help=", ".join(list_methods(trainable=True)))
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The model file to write.")
    ],
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Training images.")] = None,
    videos: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Training clips: videos, or folders of frames."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR|JSON",
            help="Their labels, paired by name, or COCO; for clips, CLIP/FRAME.png.",
        ),
    ] = None,
    ignore: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Masks, white where pixels are left out.")
    ] = None,
    datasets: Annotated[
        list[str] | None,
        typer.Option(
            "--dataset",
            metavar="NAME|DIR",
            help="A data set such as bsds500, or a folder with images/, labels/. "
            "May be repeated for occlusions.",
        ),
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its split; by default train.")
    ] = None,
    target: Annotated[
        str,
        typer.Option(
            metavar="KIND",
            help="What labels mean: lines, areas, outline, regions or scribbles. "
            "For instances: objects or membranes.",
        ),
    ] = "auto",
    unlabelled: Annotated[
        str | None,
        typer.Option(
            metavar="VALUE",
            help="For classes and instances: the value or colour where nothing is labelled, "
            "such as 0 around strokes.",
        ),
    ] = None,
    windows: WindowsFile = None,
    annotations: Annotations = None,
    min_score: MinScore = None,
    per_object: Annotated[
        bool | None,
        typer.Option(
            "--per-object/--whole-image",
            help="Without --windows: box each object, as for instance masks, or take whole images.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set a parameter; may be repeated."),
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|DIR", help="A pretrained network, from Hugging Face or a folder."
        ),
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep image views here for later runs.")
    ] = None,
    jobs: Jobs = -1,
    label_options: Any = None,
) -> None:
    """Train a detector or a segmenter on images or clips, and save it."""
    from learnseg.cli.training import TRAINERS, TrainingOptions

    if method not in (known := list_methods(trainable=True)):
        message = f"{method!r} is not one of {', '.join(known)}"
        raise typer.BadParameter(message, param_hint="METHOD")
    # With a file of windows, the categories choose among those.
    categories = label_options.categories if windows else None
    options = TrainingOptions(
        images=images,
        videos=videos,
        labels=labels,
        ignore=ignore,
        datasets=list(dict.fromkeys(datasets or [])),
        split=split,
        target=target,
        windows=WindowSource(windows, annotations, categories, min_score),
        per_object=per_object,
        label_options=replace(label_options, categories=None) if windows else label_options,
    )
    parameters = dict(map(parse_setting, settings or []))
    page = unlabelled and parse_setting(f"unlabelled={unlabelled}")[1]
    named = {"backbone": backbone, "cache": cache, "unlabelled": page}
    parameters |= {name: value for name, value in named.items() if value is not None}
    model = _make_model(METHODS[method], parameters, jobs)
    _check_output(output)
    TRAINERS[METHODS[method].kind](model, METHODS[method], options)
    model.save(output)
    print(f"Saved {output}")


def _make_model(method: Method, parameters: dict[str, Any], jobs: int) -> Any:
    model = method.make_untrained()
    if not hasattr(model, "save"):
        raise ValueError(f"{method.name} has no `save`, so its training would be lost")
    known = model.get_params()
    if unknown := [key for key in parameters if key not in known]:
        raise typer.BadParameter(
            f"{method.name} has no parameter {unknown[0]!r}; it has {', '.join(known)}",
            param_hint="--set",
        )
    threads = {"n_jobs": jobs} if "n_jobs" in known else {}
    return model.set_params(**(threads | parameters))


def _check_output(output: Path) -> None:
    from learnseg.io import check_writable, read_model
    from learnseg.io.folders import READABLE_SUFFIXES

    if output.suffix.lower() in READABLE_SUFFIXES:
        raise ValueError(f"{output} is named like an image or a label; end a model's name in .h5")
    check_writable(output)
    if output.exists() and output.stat().st_size:
        try:
            read_model(output)
        except ValueError as error:
            raise ValueError(
                f"only a model is overwritten; choose another name: {error}"
            ) from error
