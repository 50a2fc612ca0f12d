"""`learnseg train`."""

from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any

import typer

from learnseg._temporaries import scratch_folder
from learnseg.cli.messages import say
from learnseg.cli.options import Jobs, parse_setting
from learnseg.cli.windows import Annotations, Categories, MinScore, WindowsFile, WindowSource

if TYPE_CHECKING:
    from learnseg.datasets import Dataset

# What makes each method's estimator, imported when it is chosen. A segmenter learns from masks,
# a detector of occlusions from clips, and anything else as a detector does.
METHODS = {
    "bel": "learnseg.edges:BEL",
    "bel-fast": "learnseg.edges:BEL.fast",
    "bel-paper": "learnseg.edges:BEL.paper",
    "pb": "learnseg.edges:MultiscalePb",
    "gpb": "learnseg.edges:GPb",
    "occlusions": "learnseg.occlusion:OcclusionDetector",
    "occlusions-paper": "learnseg.occlusion:OcclusionDetector.paper",
    "nicrf": "learnseg.nicrf:NICRF",
    "nicrf-paper": "learnseg.nicrf:NICRF.paper",
    "objcut": "learnseg.objcut:ObjCut",
    "objcut-paper": "learnseg.objcut:ObjCut.paper",
    "mean-mask": "learnseg.segmenters:MeanMask",
}


def _check_method(method: str) -> str:
    if method not in METHODS:
        raise typer.BadParameter(f"{method!r} is not one of {', '.join(METHODS)}")
    return method


def train(
    method: Annotated[
        str, typer.Argument(metavar="METHOD", callback=_check_method, help=", ".join(METHODS))
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The model file to write.")
    ],
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="Training images.")] = None,
    videos: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Training clips: videos, or folders of frames."),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Their labels, paired by file stem; for clips, CLIP/FRAME.png."
        ),
    ] = None,
    ignore: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Masks, white where pixels are left out.")
    ] = None,
    datasets: Annotated[
        list[str] | None,
        typer.Option(
            "--dataset",
            metavar="NAME|DIR",
            help="A data set such as bsds500, or a folder with images/, labels/. "
            "May be repeated for occlusions.",
        ),
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its split; by default train.")
    ] = None,
    target: Annotated[
        str,
        typer.Option(
            metavar="KIND", help="What labels mean: lines, areas, outline, regions or scribbles."
        ),
    ] = "auto",
    windows: WindowsFile = None,
    annotations: Annotations = None,
    categories: Categories = None,
    min_score: MinScore = None,
    per_object: Annotated[
        bool | None,
        typer.Option(
            "--per-object/--whole-image",
            help="Without --windows: box each object, as for instance masks, or take whole images.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set a parameter; may be repeated."),
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|DIR", help="A pretrained network, from Hugging Face or a folder."
        ),
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep image views here for later runs.")
    ] = None,
    jobs: Jobs = -1,
) -> None:
    """Train a detector or a segmenter on images or clips, and save it."""
    from learnseg.cli.train_inputs import choose_objects
    from learnseg.io import pair_files
    from learnseg.occlusion import OcclusionDetector
    from learnseg.segmenters import Segmenter

    source = WindowSource(windows, annotations, categories, min_score)
    parameters = {"n_jobs": jobs, **dict(map(parse_setting, settings or []))}
    if backbone is not None:
        parameters["backbone"] = backbone
    if cache is not None:
        parameters["cache"] = cache
    model = resolve_name(METHODS[method])()
    from_clips = isinstance(model, OcclusionDetector)
    if target != "auto" and not from_clips:
        parameters.setdefault("target", target)
    if unknown := [key for key in parameters if key not in model.get_params()]:
        raise typer.BadParameter(
            f"{method} has no parameter {unknown[0]!r}; it has {', '.join(model.get_params())}",
            param_hint="--set",
        )
    model.set_params(**parameters)
    if not isinstance(model, Segmenter) and (windows or per_object is not None):
        raise typer.BadParameter(f"{method} learns from whole images, and takes no windows")
    if windows and (datasets or per_object is not None):
        raise typer.BadParameter("--windows goes with --images and --labels alone")
    datasets = list(dict.fromkeys(datasets or []))
    if from_clips and images:
        raise typer.BadParameter(f"{method} learns from video; give --videos, not --images")
    watches = hasattr(model, "fit_video")
    if not from_clips and ((videos and not watches) or len(datasets) > 1):
        others = "--images, --videos" if watches else "--images"
        raise typer.BadParameter(f"{method} learns from {others} or one --dataset of still images")
    extras = images, labels, ignore, datasets, split, windows, per_object is not None
    if watches and videos and any(extras):
        raise typer.BadParameter(f"{method} learns from --videos alone, with no labels or images")
    _check_output(output)
    open_data = partial(_open_data, images, labels, ignore, next(iter(datasets), None), split)
    if from_clips:
        _fit_from_clips(model, method, videos, labels, ignore, datasets, split, target)
    elif videos:
        _fit_from_videos(model, method, videos)
    elif isinstance(model, Segmenter):
        data = open_data()
        files = [file for file, _ in pair_files(images, labels)] if images and labels else []
        inputs, masks = choose_objects(data, source, files, per_object)
        say(f"Training {method} on {len(inputs)} object{'s' * (len(inputs) > 1)} from {data.name}.")
        model.fit(inputs, masks)
    else:
        _fit_detector(model, method, open_data())
    model.save(output)
    print(f"Saved {output}")


def _fit_detector(model: Any, method: str, data: "Dataset") -> None:
    from learnseg.labels import resolve_target, without_ignored

    if data.windows is not None:
        raise ValueError(
            f"{data.name} labels one object at a time, in its window; a boundary detector "
            "would learn that the image's other objects have no outline"
        )
    # Resolved here, where an ambiguous label can be called by its file's name.
    wanted = data.target if model.target == "auto" else model.target
    labelled = without_ignored(data.labels, data.ignore, names=data.ids)
    model.set_params(target=resolve_target(labelled, wanted, names=data.ids))
    say(f"Training {method} on {len(data)} image{'s' * (len(data) > 1)} from {data.name}.")
    model.fit(data.images, data.labels, ignore=data.ignore)


def _fit_from_clips(
    model: Any,
    method: str,
    videos: Path | None,
    labels: Path | None,
    ignore: Path | None,
    datasets: list[str],
    split: str | None,
    target: str,
) -> None:
    from learnseg.cli.train_inputs import fit_occlusions, open_clips

    complete = (videos and labels) or (datasets and not (videos or labels or ignore))
    if not complete or (split and not datasets):
        raise typer.BadParameter(
            "give --videos DIR --labels DIR [--ignore DIR], --dataset NAME [--split NAME], or both"
        )
    sets = [_open_data(None, None, None, name, split) for name in datasets]
    with scratch_folder("learnseg-") as scratch:
        if videos and labels:
            sets.append(open_clips(videos, labels, ignore, scratch))
        fit_occlusions(model, method, sets, target)


def _fit_from_videos(model: Any, method: str, videos: Path) -> None:
    from learnseg.io import read_frames
    from learnseg.io.clips import list_clips

    paths = [videos] if videos.is_file() else list_clips(videos)
    clips = [read_frames(path) for path in paths]
    say(f"Training {method} on {len(clips)} clip{'s' * (len(clips) > 1)}, with no labels.")
    model.fit_video(clips, names=[str(path) for path in paths])


def _check_output(output: Path) -> None:
    from learnseg.io import check_writable, read_model
    from learnseg.io.folders import READABLE_SUFFIXES

    if output.suffix.lower() in READABLE_SUFFIXES:
        raise ValueError(f"{output} is named like an image or a label; end a model's name in .h5")
    check_writable(output)
    if output.exists() and output.stat().st_size:
        try:
            read_model(output)
        except ValueError as error:
            raise ValueError(
                f"only a model is overwritten; choose another name: {error}"
            ) from error


def _open_data(
    images: Path | None,
    labels: Path | None,
    ignore: Path | None,
    dataset: str | None,
    split: str | None,
) -> "Dataset":
    from learnseg.datasets import load_dataset, load_folders

    if dataset and not (images or labels or ignore):
        data = load_dataset(dataset, split or "train")
        if split and data.split is None:
            raise ValueError(f"{dataset} is not divided, so it has no split {split!r}")
        return data
    if images and labels and not (dataset or split):
        return load_folders(images, labels, ignore)
    raise typer.BadParameter(
        "give either --images DIR --labels DIR [--ignore DIR], or --dataset NAME|DIR [--split NAME]"
    )
