"""The objects that `learnseg train` gives a segmenter."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from learnseg._lazy import LazySequence
from learnseg.cli.messages import say
from learnseg.cli.windows import WindowSource, some_of, window_error
from learnseg.datasets import Dataset
from learnseg.io.turned_windows import upright_detections
from learnseg.labels import marked_pixels
from learnseg.segmenters.objects import instance_ids, tight_windows, training_mask

# An instance whose longer side is shorter than this is a stray mark.
_SMALLEST = 4

# An item of the data set and a window, or None for all of its image.
Choice = tuple[int, Any]


def choose_objects(
    data: Dataset, source: WindowSource, files: Sequence[Path], per_object: bool | None
) -> tuple[Sequence[Any], Sequence[Any]]:
    """Return `fit`'s inputs and masks, checked here so that an error can name the file."""
    if data.target in ("lines", "regions") or data.clips is not None:
        raise ValueError(f"{data.name} labels boundaries, but a segmenter learns from masks")
    if data.ignore is not None:
        raise ValueError("a segmenter cannot leave pixels out; train without the ignore masks")
    labels = LazySequence(lambda item: _one_map(data.labels[item]), range(len(data)))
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


def _one_map(label: Any) -> np.ndarray:
    """An image's numbered mask files are its instances."""
    if not isinstance(label, list):
        return label
    ids = np.zeros(label[0].shape, np.int32)
    for number, mask in enumerate(label, 1):
        ids[marked_pixels(mask)] = number
    return ids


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
