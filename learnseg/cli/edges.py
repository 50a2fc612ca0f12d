"""`learnseg edges`."""

from pathlib import Path
from typing import Annotated

import typer

from learnseg.cli.options import Images, Jobs, load_for, model_option


def edges(
    inputs: Images,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Gets a PNG an image or slice.")
    ],
    model: Annotated[str, model_option("edges")] = "edges",
    thin: Annotated[bool, typer.Option(help="Thin the boundaries to one pixel.")] = True,
    regions: Annotated[
        bool,
        typer.Option(
            "--regions", help="Close the boundaries, and save the regions as ucm2/<stem>.mat."
        ),
    ] = False,
    jobs: Jobs = -1,
) -> None:
    """Find boundaries and save them as grey images, white on black."""
    from learnseg.cli.batch import check_hierarchies, plan_outputs, run_batch, share_threads
    from learnseg.cli.messages import say
    from learnseg.grouping import segment_regions
    from learnseg.io import read_image, write_image, write_ucm
    from learnseg.io.predictions import hierarchy_path
    from learnseg.labels import AREA_TARGETS

    if regions and not thin:
        raise typer.BadParameter("closed boundaries are always thin", param_hint="--no-thin")
    outputs = plan_outputs("edges", inputs, output)
    if regions:
        check_hierarchies(outputs)
    elif stale := [path for path in map(hierarchy_path, outputs.values()) if path.exists()]:
        say(f"warning: {stale[0].parent} holds regions of an earlier run; --regions renews them")
    file_threads, image_threads = share_threads(jobs, len(outputs))
    detector = load_for("edges", model).set_params(n_jobs=image_threads)
    if regions and getattr(detector, "target_", "lines") in AREA_TARGETS:
        raise ValueError(f"--regions needs a model of boundaries, but {model} finds areas")

    def convert(source: Path, destination: Path) -> None:
        found = detector.detect(read_image(source), thin=thin and not regions)
        hierarchy = segment_regions(found) if regions else None
        # The map comes first: after an interruption, a hierarchy without one would seem foreign.
        write_image(
            destination, found if hierarchy is None else hierarchy.boundaries, made_by="edges"
        )
        if hierarchy is not None:
            write_ucm(hierarchy_path(destination), hierarchy.ucm2)

    failures = run_batch(convert, outputs, "Finding boundaries", file_threads)
    if failures < len(outputs):
        print(f"Wrote {len(outputs) - failures} of {len(outputs)} maps to {output}")
    if failures:
        raise typer.Exit(1)
