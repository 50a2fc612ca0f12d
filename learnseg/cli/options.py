"""Options that several commands share.

Loading a model for a command, and saying which command takes a model of another kind.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import learnseg
from learnseg.edges.detector import Detector
from learnseg.registry import load


def _check_jobs(jobs: int) -> int:
    if jobs == 0:
        raise typer.BadParameter("use a number of threads, or -1 for every core")
    return jobs


Images = Annotated[
    list[Path], typer.Argument(metavar="IMAGE|FOLDER...", help="Images, or folders of them.")
]
Jobs = Annotated[
    int,
    typer.Option(
        "--jobs", "-j", metavar="N", callback=_check_jobs, help="Threads; -1 is every core."
    ),
]

# How `eval` and `compare` score.
ProtocolName = Annotated[
    str | None, typer.Option("--protocol", help="bsds or nyud; by default a data set's, or bsds.")
]
Tolerance = Annotated[
    float | None,
    typer.Option(help="Matching distance as a share of the diagonal, if not the protocol's."),
]
Thresholds = Annotated[
    int | None, typer.Option(help="Number of thresholds, if not the protocol's 99.")
]
Suppress = Annotated[
    bool, typer.Option("--suppress", help="Apply non-maximum suppression to unthinned maps.")
]
Ignore = Annotated[Path | None, typer.Option(help="Folder of masks of pixels to leave out.")]
Target = Annotated[
    str,
    typer.Option(
        help="What the truth shows: auto, lines, outline (of masks) or regions; "
        "or areas or scribbles, which are scored pixel by pixel."
    ),
]
Regions = Annotated[
    bool, typer.Option("--regions", help="Also score the regions by covering, PRI and VI.")
]
PerImage = Annotated[bool, typer.Option("--per-image", help="Also print each image's best score.")]
Json = Annotated[bool, typer.Option("--json", help="Print the scores, also per image, as JSON.")]


def parse_setting(setting: str) -> tuple[str, Any]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise typer.BadParameter(f"expected KEY=VALUE, not {setting!r}", param_hint="--set")
    # As text, Python's spelling of False would count as true.
    spelled = value.lower() if value in ("True", "False") else "null" if value == "None" else value
    try:
        return key, json.loads(spelled)
    except json.JSONDecodeError:
        return key, value


def load_for(command: str, name: str) -> Any:
    """Load a shipped model or a file that `command` can use."""
    model = load(name)
    # Each test imports its package, so the commonest comes first.
    if isinstance(model, Detector):
        does, home = "finds boundaries or areas in still images", "edges"
    elif isinstance(model, learnseg.segmenters.Segmenter):
        does, home = "segments objects", "segment"
    else:
        does, home = "finds occlusions in video", "occlusions"
    if home != command:
        raise ValueError(f"{name} {does}; use it with `learnseg {home}`")
    return model
