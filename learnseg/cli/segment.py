"""`learnseg segment`."""

from pathlib import Path
from typing import Annotated

import typer

from learnseg.cli import options
from learnseg.cli.messages import say, some_of
from learnseg.cli.options import Format, load_for, model_option
from learnseg.cli.windows import (
    Annotations,
    Categories,
    MinScore,
    WindowsFile,
    WindowSource,
    parse_window,
)


def segment(
    inputs: options.Images,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Gets a map for each input.")
    ],
    model: Annotated[str | None, model_option("segment")] = None,
    window: Annotated[
        list[str] | None,
        typer.Option(metavar="X0,Y0,X1,Y1", help="In pixels, for every image; may be repeated."),
    ] = None,
    windows: WindowsFile = None,
    annotations: Annotations = None,
    categories: Categories = None,
    min_score: MinScore = None,
    formats: options.Formats = None,
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    jobs: options.Jobs = -1,
) -> None:
    """Segment images into classes or instances, find objects, or cut them from windows."""
    from learnseg.cli.batch import Batch, recipe_of
    from learnseg.cli.predictors import (
        ClassMaps,
        FoundObjects,
        InstanceMaps,
        Predictor,
        WindowMasks,
    )
    from learnseg.io.outputs import content_digest
    from learnseg.registry import KINDS, kind_of

    if window and windows:
        raise typer.BadParameter("give either --window or --windows")
    if model is None and not (window or windows):
        raise typer.BadParameter(
            "name one, or give --window or --windows to cut out any object", param_hint="--model"
        )
    given, asked = [parse_window(text) for text in window or []], set(formats or ())
    segmenter = load_for("segment", model := model or "object")
    finding = not (window or windows) and getattr(segmenter, "finder_", None) is not None
    if not (window or windows or finding) and getattr(segmenter, "needs_window_", False):
        raise ValueError(f"{model} cuts an object out of a window; give --window or --windows")
    source = WindowSource(windows, annotations, categories, min_score, finding)
    batch = Batch("segment", inputs, output, asked, [Format.COCO] * (finding and not asked))
    kind, probabilities = kind_of(segmenter) or "", Format.PROBABILITIES in asked
    predictor: Predictor
    if finding:
        entries = source.identify(batch.slices())
        predictor = FoundObjects(segmenter, probabilities, min_score, *entries)
    elif kind == "objects":
        # A PNG's ids are the rows of the file of windows. Other formats follow objects instead.
        linked = bool(windows) and Format.PNG not in asked
        numbered = bool(windows) or len(given) > 1
        predictor = WindowMasks(segmenter, probabilities, numbered, Format.COCO in asked, linked)
    elif window or windows:
        raise ValueError(f"{model} {KINDS[kind].does}, and takes no windows")
    else:
        predictor = {"classes": ClassMaps, "instances": InstanceMaps}[kind](
            segmenter, probabilities
        )
    files = [file for file in (windows, annotations) if file]
    recipe = recipe_of(model, window, content_digest(*files), categories, min_score)
    batch.claim(predictor, recipe, overwrite, files)

    images = batch.slices()
    found, errors = source.read(images) if windows else (dict.fromkeys(images, given), [])
    bare = [one for one in batch.inputs if windows and not any(map(found.get, one.slices))]
    if bare:
        names = [one.file.name for one in bare]
        say(f"warning: images without a window get an empty mask: {some_of(names)}")
    for error in errors:
        say(f"error: {error}")
    batch.run("Segmenting", jobs, scheduler, found, known_empty=batch.inputs if finding else bare)
    for one in batch.inputs if finding else ():
        if (count := batch.n_objects.get(one)) is not None:
            print(f"{one.file.name}: {count} object{'s' * (count != 1)}")
    if batch.finished:
        empty = f" ({batch.n_empty} empty)" if batch.n_empty else ""
        print(
            f"Wrote the {kind} of {len(batch.finished)} of {batch.total} images{empty} to {output}"
        )
    if batch.failed or errors:
        raise typer.Exit(1)
