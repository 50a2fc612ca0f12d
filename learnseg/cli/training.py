"""The work of `learnseg train`: reading the data for each kind of method, and fitting to it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

from learnseg._lazy import LazySequence
from learnseg._temporaries import scratch_folder
from learnseg.cli.messages import say, some_of
from learnseg.cli.windows import WindowSource, window_error
from learnseg.datasets import Dataset, load_dataset, load_folders
from learnseg.datasets.dataset import for_label_task
from learnseg.io import read_frames, read_labels
from learnseg.io.clips import Clip, clip_name, list_clips, pair_frames
from learnseg.io.windows import upright_detections
from learnseg.labels import (
    AREA_TARGETS,
    LabelOptions,
    describe_target,
    ignored_pixels,
    interpret_labels,
    marked_pixels,
    soft_labels,
)
from learnseg.labels.arrays import annotator_arrays, label_name
from learnseg.labels.sets import interpret_as_lines
from learnseg.occlusion.clips import REACH
from learnseg.registry import Method
from learnseg.segmenters.objects import instance_ids, object_labels, tight_windows, training_mask

# An instance whose longer side is shorter than this is a stray mark.
_SMALLEST = 4

# An item of the data set and a window, or None for all of its image.
Choice = tuple[int, Any]
# A data set, one of its items, and what its labels mean.
Item = tuple[Dataset, int, str]


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The options that say what to learn from."""

    images: Path | None
    videos: Path | None
    labels: Path | None
    ignore: Path | None
    datasets: list[str]
    split: str | None
    target: str
    windows: WindowSource
    per_object: bool | None
    label_options: LabelOptions

    @property
    def mention_windows(self) -> bool:
        return self.windows.file is not None or self.per_object is not None


def _train_detector(model: Any, method: Method, options: TrainingOptions) -> None:
    _refuse_windows(method, options)
    own_target = model.get_params().get("target")
    if own_target is None:
        _refuse_target(method, options)
    else:
        _refuse_two_targets(own_target, options)
    data = _open_images(method, options)
    if data.windows is not None:
        raise ValueError(
            f"{data.name} labels one object at a time, in its window; a boundary detector "
            "would learn that the image's other objects have no outline"
        )
    if own_target is not None:
        # Resolved here, where an ambiguous label can be called by its file's name.
        wanted = next((t for t in (options.target, own_target) if t != "auto"), data.target)
        model.set_params(target=interpret_labels(data.labels, data.ignore, wanted, data.ids).target)
    _fit_images(model, method, data)


def _train_segmenter(model: Any, method: Method, options: TrainingOptions) -> None:
    _refuse_target(method, options)
    if options.windows.file and (options.datasets or options.per_object is not None):
        raise typer.BadParameter("--windows goes with --images and --labels alone")
    if options.videos and method.video:
        _train_on_videos(model, method, options.videos, options)
        return
    data = _open_images(method, options)
    files = list(data.images.keys) if isinstance(data.images, LazySequence) else []
    inputs, masks = _choose_objects(data, options.windows, files, options.per_object)
    say(f"Training {method.name} on {_count(len(inputs), 'object')} from {data.name}.")
    model.fit(inputs, masks)


def _train_occlusions(model: Any, method: Method, options: TrainingOptions) -> None:
    _refuse_windows(method, options)
    if options.images:
        raise typer.BadParameter(f"{method.name} learns from video; give --videos, not --images")
    videos, labels, ignore = options.videos, options.labels, options.ignore
    complete = (videos and labels) or (options.datasets and not (videos or labels or ignore))
    if not complete or (options.split and not options.datasets):
        raise typer.BadParameter(
            "give --videos DIR --labels DIR [--ignore DIR], --dataset NAME [--split NAME], or both"
        )
    sets = [_open_dataset(name, options) for name in options.datasets]
    with scratch_folder("learnseg-") as scratch:
        if videos and labels:
            own = _open_clips(videos, labels, ignore, scratch)
            sets.append(replace(own, labels=options.label_options.apply(own.labels)))
        items = []
        for data in sets:
            if data.clips is None:
                raise ValueError(
                    f"{data.name} holds still images, but {method.name} learns from video"
                )
            data, meaning = _as_lines(data, options.target)
            items += [(data, index, meaning) for index in range(len(data))]
        names = " and ".join(data.name for data in sets)
        say(f"Training {method.name} on {_count(len(items), 'frame')} from {names}.")
        clips = [data.inputs[index] for data, index, _ in items]
        lines, fronts, masks = (LazySequence(part, items) for part in (_lines, _nearness, _ignored))
        # The published method does not learn the front side.
        learns_fronts = model.get_params().get("cues", "dense") == "dense"
        model.fit(clips, lines, fronts=fronts if learns_fronts else None, ignore=masks)


def _train_on_labels(model: Any, method: Method, options: TrainingOptions) -> None:
    """Classes and instances."""
    _refuse_windows(method, options)
    if "target" not in model.get_params():
        _refuse_target(method, options)
    elif options.target != "auto":
        _refuse_two_targets(model.target, options)
        model.set_params(target=options.target)
    data = for_label_task(_open_images(method, options), method.kind)
    _fit_images(model, method, data)


def _fit_images(model: Any, method: Method, data: Dataset) -> None:
    """Fit, and call the items in an error by their files' names, which `fit` does not know."""
    say(f"Training {method.name} on {_count(len(data), 'image')} from {data.name}.")
    ignore = {} if data.ignore is None else {"ignore": data.ignore}
    try:
        model.fit(data.images, data.labels, **ignore)
    except ValueError as error:
        named = re.sub(r"\blabels\[(\d+)]", lambda k: label_name(int(k[1]), data.ids), str(error))
        raise ValueError(named) from error


# For each kind of method: refuse the options that do not apply, read the data, and fit.
TRAINERS: dict[str, Callable[[Any, Method, TrainingOptions], None]] = {
    "boundaries": _train_detector,
    "objects": _train_segmenter,
    "occlusions": _train_occlusions,
    "classes": _train_on_labels,
    "instances": _train_on_labels,
}


def _refuse_windows(method: Method, options: TrainingOptions) -> None:
    if options.mention_windows:
        raise typer.BadParameter(f"{method.name} learns from whole images, and takes no windows")


def _refuse_target(method: Method, options: TrainingOptions) -> None:
    if options.target != "auto":
        raise typer.BadParameter(f"{method.name} has no parameter 'target'", param_hint="--target")


def _refuse_two_targets(own: str, options: TrainingOptions) -> None:
    if len({own, options.target} - {"auto"}) > 1:
        raise typer.BadParameter(f"the target is already set to {own}", param_hint="--target")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _open_images(method: Method, options: TrainingOptions) -> Dataset:
    """The labelled still images, from two folders or from one data set."""
    if options.videos or len(options.datasets) > 1:
        others = "--images, --videos" if method.video else "--images"
        raise typer.BadParameter(
            f"{method.name} learns from {others} or one --dataset of still images"
        )
    if options.datasets and not (options.images or options.labels or options.ignore):
        return _open_dataset(options.datasets[0], options)
    if options.images and options.labels and not (options.datasets or options.split):
        return load_folders(
            options.images, options.labels, options.ignore, label_options=options.label_options
        )
    raise typer.BadParameter(
        "give either --images DIR --labels DIR [--ignore DIR], or --dataset NAME|DIR [--split NAME]"
    )


def _open_dataset(name: str, options: TrainingOptions) -> Dataset:
    split = options.split
    data = load_dataset(name, split or "train", label_options=options.label_options)
    if split and data.split is None:
        raise ValueError(f"{name} is not divided, so it has no split {split!r}")
    return data


# Objects.


def _train_on_videos(model: Any, method: Method, videos: Path, options: TrainingOptions) -> None:
    labelled = options.images, options.labels, options.ignore, options.datasets, options.split
    if any(labelled) or options.mention_windows or options.label_options:
        raise typer.BadParameter(
            f"{method.name} learns from --videos alone, with no labels or images"
        )
    paths = [videos] if videos.is_file() else list_clips(videos)
    clips = [read_frames(path) for path in paths]
    say(f"Training {method.name} on {_count(len(clips), 'clip')}, with no labels.")
    model.fit_video(clips, names=[str(path) for path in paths])


def _choose_objects(
    data: Dataset, source: WindowSource, files: Sequence[Path], per_object: bool | None
) -> tuple[Sequence[Any], Sequence[Any]]:
    """Return `fit`'s inputs and masks, checked here so that an error can name the file."""
    if data.target in ("lines", "regions") or data.clips is not None:
        raise ValueError(f"{data.name} labels boundaries, but a segmenter learns from masks")
    if data.ignore is not None:
        raise ValueError("a segmenter cannot leave pixels out; train without the ignore masks")
    labels = object_labels(data.labels, data.ids)
    choices: list[Choice]
    if source.file is not None:
        choices = _listed(source, files, labels)
    elif per_object is None and data.windows is not None:
        choices = list(enumerate(data.windows))
    elif per_object or (per_object is None and any(instance_ids(m).max() > 1 for m in labels)):
        say("Each instance in the masks is an object, in its own box; segment with windows.")
        choices = _instances(labels, data.ids)
    else:
        say("Each image is one object's window; --per-object learns for detectors' windows.")
        choices = [(item, None) for item in range(len(data))]
    if not choices:
        raise ValueError("there are no objects to learn from")
    for item, window in choices:
        label = labels[item]
        try:
            training_mask(label, window, label.shape)
        except ValueError as error:
            raise ValueError(f"the label of {data.ids[item]}: {error}") from error

    def one_input(choice: Choice) -> Any:
        image = data.images[choice[0]]
        return image if choice[1] is None else (image, choice[1])

    return LazySequence(one_input, choices), LazySequence(lambda one: labels[one[0]], choices)


def _listed(source: WindowSource, files: Sequence[Path], labels: Sequence[Any]) -> list[Choice]:
    found, errors = source.read(files)
    if bare := [file.name for file in files if not found[file]]:
        say(f"warning: images without a window are left out: {some_of(bare)}")
    choices = []
    for item, file in enumerate(files):
        shape = labels[item].shape if found[file] else ()
        windows = upright_detections(found[file], file, shape)
        errors += [f"{file}: {e}" for one in windows if (e := window_error(one, shape))]
        choices += [(item, one.window) for one in windows]
    if errors:
        raise ExceptionGroup("bad windows", [ValueError(error) for error in dict.fromkeys(errors)])
    return choices


def _instances(labels: Sequence[Any], names: list[str]) -> list[Choice]:
    choices, bare = [], []
    for item, label in enumerate(labels):
        boxes = tight_windows(instance_ids(label))
        sized = [box for box in boxes if max(box[2] - box[0], box[3] - box[1]) >= _SMALLEST]
        choices += [(item, box) for box in sized]
        bare += [] if sized else [names[item]]
    if bare:
        say(f"warning: images without an object are left out: {some_of(bare)}")
    return choices


# Occlusions.


def _open_clips(videos: Path, labels: Path, ignore: Path | None, scratch: Path) -> Dataset:
    """One item for each labelled frame. Videos are decoded once, into the folder `scratch`."""
    found = list_clips(videos)
    pairs = pair_frames(found, labels)
    masks = pair_frames(found, ignore) if ignore else {}
    labelled = {clip for clip, _ in pairs}
    if bare := [clip.name for clip in found if clip not in labelled]:
        say(f"warning: clips without a label are left out: {some_of(bare)}")
    clips = []
    for index, path in enumerate(sorted(labelled)):
        own = {number: file for (clip, number), file in pairs.items() if clip == path}
        clips += _excerpts(path, own, scratch / str(index))
    for key, clip in zip(pairs, clips, strict=True):
        for file in filter(None, (pairs[key], masks.get(key))):
            _check_size(file, clip.frames[clip.reference], key[0])
    return Dataset(
        name=videos.resolve().name,
        ids=[f"{clip_name(clip)}, frame {number}" for clip, number in pairs],
        images=LazySequence(lambda clip: clip.frames[clip.reference], clips),
        labels=LazySequence(read_labels, list(pairs.values())),
        ignore=LazySequence(lambda file: file and read_labels(file), [*map(masks.get, pairs)]),
        clips=clips,
    )


def _excerpts(path: Path, labels: dict[int, Path], scratch: Path) -> list[Clip]:
    frames = read_frames(path)
    length = frames.count_to(max(labels) + REACH + 1)
    if length < 2:
        raise ValueError(f"{path} has one frame, and occlusions need two or more")
    if (last := max(labels)) >= length:
        raise ValueError(f"{labels[last]} fits no frame: {path} has frames 0 to {length - 1}")
    spans = {k: range(max(k - REACH, 0), min(k + REACH + 1, length)) for k in labels}
    scratch.mkdir()
    for number in sorted(set().union(*spans.values())):
        frame = frames[number]  # This also checks a folder's sizes before training starts.
        if not frames.files:
            np.save(scratch / f"{number}.npy", frame)
    read = frames.__getitem__ if frames.files else lambda k: np.load(scratch / f"{k}.npy")
    return [Clip(LazySequence(read, span), number - span.start) for number, span in spans.items()]


def _check_size(file: Path, frame: np.ndarray, clip: Path) -> None:
    height, width = annotator_arrays(read_labels(file))[0].shape
    if (height, width) != frame.shape[:2]:
        raise ValueError(
            f"{file} is {width}×{height} but the upright frames of {clip} are "
            f"{frame.shape[1]}×{frame.shape[0]}"
        )


def _as_lines(data: Dataset, target: str) -> tuple[Dataset, str]:
    if target in AREA_TARGETS:
        raise ValueError("occlusions are lines: use --target lines, outline or regions")
    if data.target != "auto":
        return data, data.target
    labels, ignore, meaning = interpret_as_lines(data.labels, data.ignore, target, data.ids)
    say(describe_target(meaning))
    return replace(data, labels=labels, ignore=ignore), meaning


def _lines(item: Item) -> Any:
    data, index, meaning = item
    label = data.labels[index]
    return label if meaning == "lines" else soft_labels(label, meaning)


def _nearness(item: Item) -> np.ndarray | None:
    """A map in which larger is nearer, if the labels tell that."""
    data, index, meaning = item
    if (depths := data.disparities or data.masks) is not None:
        return depths[index]
    if meaning == "outline":
        return np.any([marked_pixels(one) for one in annotator_arrays(data.labels[index])], axis=0)
    return None


def _ignored(item: Item) -> np.ndarray | None:
    data, index, meaning = item
    mask = None if data.ignore is None else data.ignore[index]
    return None if mask is None else ignored_pixels(data.labels[index], meaning, mask)
