"""`learnseg edges`."""

from pathlib import Path
from typing import Annotated

import typer

from learnseg.cli.options import Jobs


def edges(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="IMAGE|FOLDER...", help="Images, or folders of them.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Gets one <stem>.png an image.")
    ],
    model: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="A shipped model, or a file from `train`.")
    ] = "edges",
    thin: Annotated[bool, typer.Option(help="Thin the boundaries to one pixel.")] = True,
    jobs: Jobs = -1,
) -> None:
    """Find boundaries and save them as grey images, white on black."""
    from learnseg._parallel import thread_count
    from learnseg.cli.batch import plan_outputs, run_batch
    from learnseg.io import read_image, write_image
    from learnseg.models import load

    outputs = plan_outputs(inputs, output)
    # Threads go to whole files first, which also overlaps their decoding and encoding.
    file_threads = min(thread_count(jobs), len(outputs))
    detector = load(model).set_params(n_jobs=thread_count(jobs) // file_threads)

    def convert(source: Path, destination: Path) -> None:
        write_image(destination, detector.detect(read_image(source), thin=thin))

    failures = run_batch(convert, outputs, "Finding boundaries", file_threads)
    if failures < len(outputs):
        print(f"Wrote {len(outputs) - failures} of {len(outputs)} maps to {output}")
    if failures:
        raise typer.Exit(1)
