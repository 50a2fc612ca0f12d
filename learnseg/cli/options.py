"""The options that several commands share, and reading their values."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from learnseg.registry import KINDS, METHODS, kind_of, list_methods, load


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
AllowSeen = Annotated[
    bool, typer.Option("--allow-seen", help="Score a model on its training images, and mark that.")
]
Overwrite = Annotated[
    bool,
    typer.Option(
        "--overwrite", help="Also replace files that were edited or come from other inputs."
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask cluster.")
]


class Format(StrEnum):
    """What `edges` and `segment` can write."""

    PNG = "png"
    TIFF = "tiff"
    MASK = "mask"
    PROBABILITIES = "probabilities"
    OVERLAY = "overlay"
    COCO = "coco"
    CSV = "csv"


Formats = Annotated[
    list[Format] | None,
    typer.Option(
        "--format",
        help="What to write; may be repeated. By default png, or tiff for a stack or a TIFF with "
        "georeferencing, a pixel size or nodata.",
    ),
]

# How `eval` and `compare` score.
ProtocolName = Annotated[
    str | None,
    typer.Option(
        "--protocol",
        help="bsds, nyud, biped, multicue, brind or uded, which score the truth as stored; "
        "by default a data set's, or bsds with thick truth thinned.",
    ),
]
Tolerance = Annotated[
    str | None,
    typer.Option(
        metavar="SHARE|Npx",
        help="Matching distance, as a share of the diagonal or as in 2px, if not the protocol's.",
    ),
]
Thresholds = Annotated[
    int | None, typer.Option(help="Number of thresholds, if not the protocol's 99.")
]
Suppress = Annotated[bool, typer.Option("--suppress", help="Short for --suppression standard.")]
SUPPRESSION_HELP = (
    "Non-maximum suppression: standard, rcf, hessian or none. "
    "The default, auto, is standard for thick maps and none for thin ones."
)
Crispness = Annotated[bool, typer.Option("--crispness", help="Also measure average crispness.")]
Subset = Annotated[
    bool, typer.Option("--subset", help="Score only the images that have a map, and say so.")
]
Ignore = Annotated[Path | None, typer.Option(help="Folder of masks of pixels to leave out.")]
Target = Annotated[
    str,
    typer.Option(
        help="What the truth shows: auto, lines, outline (of masks) or regions; "
        "or areas or scribbles, which are scored pixel by pixel. "
        "For instances: objects or membranes."
    ),
]
Regions = Annotated[
    bool, typer.Option("--regions", help="Also score the regions by covering, PRI and VI.")
]
PerImage = Annotated[bool, typer.Option("--per-image", help="Also print each image's best score.")]
Json = Annotated[bool, typer.Option("--json", help="Print the scores, also per image, as JSON.")]


def choose_suppression(flag: bool, name: str | None) -> str:
    """What --suppress and --suppression ask for."""
    if flag and name is not None:
        raise typer.BadParameter("give it or --suppression, not both", param_hint="--suppress")
    return "standard" if flag else name or "auto"


def parse_setting(setting: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value is JSON, or else text."""
    key, equals, value = setting.partition("=")
    if not equals:
        raise typer.BadParameter(f"expected KEY=VALUE, not {setting!r}", param_hint="--set")
    # As text, Python's spelling of False would count as true.
    spelled = value.lower() if value in ("True", "False") else "null" if value == "None" else value
    try:
        return key, json.loads(spelled)
    except json.JSONDecodeError:
        return key, value


def model_option(command: str) -> Any:
    """Return the --model option of a command, whose help lists the models that it runs."""
    names = [n for n in list_methods(ready=True) if KINDS[METHODS[n].kind].command == command]
    return typer.Option(metavar="NAME|FILE", help=f"{', '.join(names)}, or a file from `train`.")


def load_for(command: str, name: str) -> Any:
    """Load a model, and refuse one that belongs to another command."""
    model = load(name)
    kind = KINDS.get(kind_of(model) or "")
    if kind is None:
        raise ValueError(f"`learnseg {command}` cannot run {name}, a {type(model).__name__}")
    if kind.command != command:
        raise ValueError(f"{name} {kind.does}; use it with `learnseg {kind.command}`")
    return model
