"""`learnseg edges`."""

from pathlib import Path
from typing import Annotated

import typer

from learnseg.cli import options
from learnseg.cli.options import Format, load_for, model_option


def edges(
    inputs: options.Images,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Gets a map for each input.")
    ],
    model: Annotated[str, model_option("edges")] = "edges",
    thin: Annotated[bool, typer.Option(help="Thin the boundaries to one pixel.")] = True,
    regions: Annotated[
        bool,
        typer.Option(
            "--regions", help="Close the boundaries, and save the regions as ucm2/<stem>.mat."
        ),
    ] = False,
    native_scale: Annotated[
        bool,
        typer.Option(
            "--native-scale", help="Do not shrink large images to the size that the model learned."
        ),
    ] = False,
    formats: options.Formats = None,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Where masks, overlays and tables cut the map; else 0.5."),
    ] = None,
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = -1,
) -> None:
    """Find boundaries and save them as grey images, white on black."""
    from learnseg.cli.batch import Batch, recipe_of
    from learnseg.cli.predictors import Strengths

    asked = set(formats or ())
    if regions and not thin:
        raise typer.BadParameter("closed boundaries are always thin", param_hint="--no-thin")
    if threshold is not None and not asked & Strengths.CUT_FORMATS:
        message = "it needs --format mask, overlay, coco or csv"
        raise typer.BadParameter(message, param_hint="--threshold")
    threshold = 0.5 if threshold is None else threshold
    batch = Batch("edges", inputs, output, asked)
    detector = load_for("edges", model)
    if native_scale and "working_size" in detector.get_params():  # Others never shrink.
        detector.set_params(working_size=None)
    predictor = Strengths(detector, True, thin, regions, threshold)
    if regions and predictor.finds_areas:
        raise ValueError(f"--regions needs a model of boundaries, but {model} finds areas")
    if asked & {Format.COCO, Format.CSV} and not predictor.finds_areas:
        raise ValueError(f"coco and csv describe areas or objects, but {model} finds lines")
    batch.claim(
        predictor, recipe_of(model, thin, regions, native_scale, threshold=threshold), overwrite
    )
    batch.run("Finding boundaries", jobs, scheduler)
    if batch.finished:
        print(f"Wrote {len(batch.finished)} of {batch.total} maps to {output}")
    if batch.failed:
        raise typer.Exit(1)
