"""The options that say how to read labels, which `train`, `eval` and `compare` share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer


def _option(kind: Any, flag: str, metavar: str | None, text: str) -> Any:
    option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading labels")
    return Annotated[kind, option]


_OPTIONS = {
    "background": _option(
        str | None, "--background", "CLASS", "What masks leave unmarked: a value or a colour."
    ),
    "void": _option(
        list[str] | None, "--void", "CLASS|none", "What to leave out; by default 255 among ids."
    ),
    "categories": _option(
        list[str] | None,
        "--category",
        "CLASS",
        "Keep only this name, value or colour; may be repeated.",
    ),
    "several": _option(
        str | None, "--several", "annotators|parts", "What an image's several label files are."
    ),
    "shades": _option(str | None, "--shades", "any|majority", "What a mean of annotators marks."),
    "drawn_on": _option(
        str | None,
        "--drawn-on",
        "upright|stored",
        "Which way up a rotated photograph was labelled.",
    ),
    "ending": _option(str | None, "--ending", "TEXT", "Use only label files whose names end so."),
    "skip_unlabelled": _option(
        bool, "--skip-unlabelled", None, "Leave out the images that have no label."
    ),
}
_IMAGES = _option(
    Path | None, "--images", "DIR", "The maps' photographs, whose EXIF rotation turns the labels."
)


def with_label_options(*, images: bool = False) -> Callable[[Callable[..., None]], Any]:
    """Replace a command's parameter `label_options` with an option for each of its fields."""
    added = _OPTIONS | ({"images": _IMAGES} if images else {})

    def decorate(command: Callable[..., None]) -> Any:
        @wraps(command)
        def wrapper(**arguments: Any) -> None:
            from learnseg.io.legend import LabelOptions

            given = {name: value for name in added if (value := arguments.pop(name))}
            command(**arguments, label_options=LabelOptions(**given))

        own = inspect.signature(command).parameters
        parameters = [one for name, one in own.items() if name != "label_options"] + [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if name == "skip_unlabelled" else None,
                annotation=annotation,
            )
            for name, annotation in added.items()
        ]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {one.name: one.annotation for one in parameters}
        return wrapper

    return decorate
