"""What every loader returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from learnseg._lazy import LazySequence
from learnseg.io.clips import Clip
from learnseg.io.legend import with_legend
from learnseg.labels import AREA_TARGETS
from learnseg.metrics.protocols import DEFAULT_PROTOCOL, Protocol

Window = tuple[int, int, int, int]

_TASKS = ("boundaries", "areas", "masks", "classes", "instances", "detections")
_PER_ITEM = (
    *("images", "labels", "ignore", "segmentations", "instances"),
    *("windows", "clips", "masks", "clip_masks", "disparities", "groups"),
)


@dataclass(frozen=True)
class Dataset:
    """Labelled items, each read from disk when it is asked for. It pickles as paths, not pixels.

    An item is an image, an object in its window, or the reference frame of a clip.

    Attributes
    ----------
    name : str
    ids : list of str
        A different name for each item: its file's stem, and the object's or frame's number.
    images : sequence of ndarray
        The picture to show for each item. Estimators take `inputs`.
    labels : sequence
        For each item an array of its image's size, or a list with one an annotator.
    target : str
        What the labels mean; "auto" if that is not known.
    credit : str
        Who made the data, and its terms.
    ignore : sequence or None
        For each item a mask of pixels to leave out, or None.
    segmentations : sequence or None
        For each image its annotators' regions, if the set has them beside its labels.
    task : {"boundaries", "areas", "masks", "classes", "instances", "detections"} or None
        What is predicted: thin lines, a class's pixels, one object's mask, every pixel's class,
        numbered objects, or objects with scores. None if the target is "auto", as only the labels
        can then tell.
    split : str or None
        None if the data is not divided into training and test items.
    protocol : Protocol
        How the set's boundaries are scored.
    windows : sequence of (x0, y0, x1, y1), or None
        Each object's window, if the set has them.
    clips : sequence of Clip, or None
        The frames around each image, if the set is video.
    masks : sequence of bool ndarray, or None
        The moving object in each reference frame (DAVIS).
    clip_masks : sequence of sequences of bool ndarray, or None
        The same in every frame of each clip.
    disparities : sequence of ndarray, or None
        Each reference view's disparity with its holes filled; larger is nearer (Middlebury).
    instances : sequence of ndarray, or None
        The labels of the task "instances", if the set has them beside its classes. In a set with
        windows, all the objects of each item's photograph; those that are no item are void.
    window_kind : {"tight", "loose"}
        Whether the windows err as a detector's would. Records note it.
    groups : sequence or None
        For each item, the photograph, clip, stack or patient that it comes from. Intervals resample
        each group as a whole. By default the ids and the images' likeness decide.
    class_names : dict
        What to call the labels' values, if that is known.

    Examples
    --------
    >>> images = [np.zeros((4, 4))] * 3
    >>> Dataset("blank", ["a", "b", "c"], images, images).subset([2, 0]).ids
    ['c', 'a']
    """

    name: str
    ids: list[str] = field(repr=False)
    images: Sequence[np.ndarray] = field(repr=False)
    labels: Sequence[Any] = field(repr=False)
    target: str = "auto"
    credit: str = ""
    ignore: Sequence[Any] | None = field(default=None, repr=False)
    segmentations: Sequence[Any] | None = field(default=None, repr=False)
    task: str | None = None
    split: str | None = None
    protocol: Protocol = field(default=DEFAULT_PROTOCOL, repr=False)
    windows: Sequence[Window] | None = field(default=None, repr=False)
    clips: Sequence[Clip] | None = field(default=None, repr=False)
    masks: Sequence[np.ndarray] | None = field(default=None, repr=False)
    disparities: Sequence[np.ndarray] | None = field(default=None, repr=False)
    instances: Sequence[np.ndarray] | None = field(default=None, repr=False)
    class_names: dict[int, str] = field(default_factory=dict, repr=False)
    window_kind: str = field(default="tight", repr=False)
    groups: Sequence[Any] | None = field(default=None, repr=False)
    clip_masks: Sequence[Sequence[np.ndarray]] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, items in self._per_item().items():
            if len(items) != len(self):
                raise ValueError(f"{self.name} has {len(self)} ids but {len(items)} {name}")
        if self.task is None and self.target != "auto":
            object.__setattr__(
                self, "task", "areas" if self.target in AREA_TARGETS else "boundaries"
            )
        if self.task not in (None, *_TASKS):
            raise ValueError(f"unknown task {self.task!r}; choose from {', '.join(_TASKS)}")

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def inputs(self) -> Sequence[Any]:
        """What an estimator's `fit` and `predict` take: images, (image, window) pairs or clips."""
        if self.windows is not None:
            return LazySequence(_Framed(self.images, self.windows), range(len(self)))
        return self.images if self.clips is None else self.clips

    def subset(self, indices: Iterable[int] | slice) -> "Dataset":
        """Return the items at these positions, or where a bool array is true. Nothing is read."""
        wanted = indices if isinstance(indices, slice) else list(indices)
        chosen = np.arange(len(self))[wanted].tolist()
        parts: dict[str, Any] = {
            name: _select(items, chosen) for name, items in self._per_item().items()
        }
        return replace(self, ids=[self.ids[index] for index in chosen], **parts)

    def _per_item(self) -> dict[str, Sequence[Any]]:
        return {name: items for name in _PER_ITEM if (items := getattr(self, name)) is not None}


def for_label_task(data: Dataset, task: str) -> Dataset:
    """Return the data with the labels of the task "classes", "instances" or "detections"."""
    if task == "detections" and data.windows is not None and data.instances is not None:
        # An object's id is its photograph's, then its own number.
        last = {item.rpartition("_")[0]: index for index, item in enumerate(data.ids)}
        data = replace(data.subset(last.values()), ids=list(last), windows=None)
    elif task == "detections" and data.task == "masks":
        data = replace(data, instances=LazySequence(numbered_objects, data.labels))
    if data.windows is not None:
        raise ValueError(f"{data.name} labels one object at a time, but {task} need all labelled")
    if task != "classes" and data.instances is not None:
        return replace(data, labels=data.instances, task=task)
    if task != "classes" and data.task == "classes":
        raise ValueError(f"{data.name} labels classes in this split, and no instances")
    if task == "classes" and data.class_names:
        named = partial(with_legend, names=data.class_names)
        return replace(data, labels=LazySequence(named, data.labels), task=task)
    return replace(data, task=task)


def numbered_objects(ids: np.ndarray) -> np.ndarray:
    """Mark ids as final: each is one object however many pieces it has, and negatives are void."""
    numbers = np.asarray(ids, np.int16)
    objects = dict.fromkeys(range(1, numbers.max() + 1), "object")
    return with_legend(numbers, objects=objects, has_void=True, has_background=True)


@dataclass(frozen=True)
class _Framed:
    images: Sequence[np.ndarray]
    windows: Sequence[Window]

    def __call__(self, index: int) -> tuple[np.ndarray, Window]:
        return self.images[index], self.windows[index]


def _select(items: Sequence[Any], indices: list[int]) -> Sequence[Any]:
    if isinstance(items, LazySequence):
        return LazySequence(items.function, _select(items.keys, indices))
    return [items[index] for index in indices]
