"""`learnseg segment`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from learnseg.cli.messages import say
from learnseg.cli.options import Images, Jobs, load_for, model_option
from learnseg.cli.windows import (
    Annotations,
    Categories,
    MinScore,
    WindowsFile,
    WindowSource,
    parse_window,
    some_of,
)


class Format(StrEnum):
    PNG = "png"
    OVERLAY = "overlay"
    COCO = "coco"


def segment(
    inputs: Images,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Gets one <stem>.png an image.")
    ],
    model: Annotated[str, model_option("segment")],
    window: Annotated[
        list[str] | None,
        typer.Option(metavar="X0,Y0,X1,Y1", help="In pixels, for every image; may be repeated."),
    ] = None,
    windows: WindowsFile = None,
    annotations: Annotations = None,
    categories: Categories = None,
    min_score: MinScore = None,
    formats: Annotated[
        list[Format] | None,
        typer.Option("--format", help="What to write; png by default. May be repeated."),
    ] = None,
    jobs: Jobs = -1,
) -> None:
    """Segment the object in each window, or in each whole image."""
    from learnseg.cli.batch import plan_outputs, run_batch, share_threads
    from learnseg.cli.segment_outputs import Destinations, Segmentation

    if window and windows:
        raise typer.BadParameter("give either --window or --windows")
    source = WindowSource(windows, annotations, categories, min_score)
    given = [parse_window(text) for text in window or []]
    formats = formats or [Format.PNG]
    outputs = plan_outputs("segment", inputs, output, written=Format.PNG in formats)
    destinations = Destinations(
        outputs if Format.PNG in formats else {},
        plan_outputs("segment", inputs, output / "overlays") if Format.OVERLAY in formats else {},
        output / "segments.json" if Format.COCO in formats else None,
    )
    destinations.check_results([file for file in (windows, annotations) if file])
    segmenter = load_for("segment", model)
    file_threads, window_threads = share_threads(jobs, len(outputs))
    segmenter.set_params(n_jobs=window_threads)
    found, errors = source.read(outputs) if windows else (dict.fromkeys(outputs, given), [])
    if windows and (bare := [image.name for image in outputs if not found[image]]):
        say(f"warning: images without a window get an empty mask: {some_of(bare)}")
    for error in errors:
        say(f"error: {error}")

    work = Segmentation(segmenter, found, destinations, numbered=bool(windows) or len(given) > 1)
    failures = run_batch(lambda image, _: work.run(image), outputs, "Segmenting", file_threads)
    work.write_results()
    if work.results:
        print(f"Wrote the objects of {len(work.results)} of {len(outputs)} images to {output}")
    if failures or errors:
        raise typer.Exit(1)
