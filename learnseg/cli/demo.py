"""`learnseg demo`."""

from pathlib import Path
from typing import Annotated

import typer

from learnseg.cli.options import Jobs


def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Gets demo.png.")
    ] = Path("learnseg-demo"),
    jobs: Jobs = -1,
) -> None:
    """Run the shipped models on sample images, and train a detector."""
    from learnseg.cli.batch import check_own_image
    from learnseg.cli.demo_picture import make_rows, save_gallery
    from learnseg.io import check_writable

    picture = output / "demo.png"
    check_writable(picture)
    check_own_image(picture, "demo")
    save_gallery(picture, make_rows(jobs))
    print(f"Saved {picture}")
