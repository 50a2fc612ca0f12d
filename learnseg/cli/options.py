"""Options that several commands share."""

from typing import Annotated

import typer


def _check_jobs(jobs: int) -> int:
    if jobs == 0:
        raise typer.BadParameter("use a number of threads, or -1 for every core")
    return jobs


Jobs = Annotated[
    int,
    typer.Option(
        "--jobs", "-j", metavar="N", callback=_check_jobs, help="Threads; -1 is every core."
    ),
]
