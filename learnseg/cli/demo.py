"""`learnseg demo`."""

from pathlib import Path
from typing import Annotated

import typer

from learnseg.cli.options import Jobs, Overwrite


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Gets demo.png.")
    ] = Path("learnseg-demo"),
    overwrite: Overwrite = False,
    jobs: Jobs = -1,
) -> None:
    """Learn from a few labels, run the shipped models on sample images, and score a detector."""
    from learnseg.cli.demo_picture import make_rows, save_gallery
    from learnseg.io.outputs import Claim, OutputFolder

    folder = OutputFolder(output, "demo", overwrite=overwrite)
    claim = Claim("demo", lambda: ["samples"], ["demo.png"])
    folder.check([claim])
    rows = make_rows(jobs)
    with folder.writing(claim) as drafts:
        save_gallery(drafts / "demo.png", rows)
    print(f"Saved {output / 'demo.png'}")
