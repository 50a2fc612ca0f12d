"""What every method of a comparison is scored on, and how."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learnseg._checks import check_sequence
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg.compare.label_maps import LabelTruth
from learnseg.compare.runs import Run, groups_by_id, protocol_mismatch
from learnseg.compare.tasks import BOUNDARIES, TASKS
from learnseg.datasets import Dataset, load_dataset
from learnseg.datasets.dataset import for_label_task
from learnseg.fingerprints import Fingerprints, merge_groups, seen_error
from learnseg.grouping import segment_regions
from learnseg.io import read_image, read_labels, read_prediction, read_regions
from learnseg.io.clips import Clip
from learnseg.io.coco import RESULTS, read_scored_masks
from learnseg.io.decoding import with_slices
from learnseg.io.digests import digest
from learnseg.io.files import PathLike
from learnseg.io.folders import annotator_groups, assign_partners, list_files, stem_key
from learnseg.io.label_folders import read_area_prediction
from learnseg.io.legend import legend_of
from learnseg.io.matlab import is_matlab
from learnseg.io.predictions import HIERARCHY_FOLDER
from learnseg.labels import AREA_TARGETS, Classes, LabelOptions, describe_target, interpret_labels
from learnseg.labels.arrays import annotator_arrays
from learnseg.labels.objects import LABEL_TASKS, label_task
from learnseg.labels.predictions import area_maps
from learnseg.labels.survey import as_classes
from learnseg.metrics import Protocol, resolve_protocol
from learnseg.metrics.boundaries import count_image
from learnseg.metrics.classes import count_classes
from learnseg.metrics.counts import is_segmentation_list
from learnseg.metrics.detections import TrueObjects, count_detections, scored_masks
from learnseg.metrics.instances import count_instances
from learnseg.metrics.protocols import Tolerance, as_applied, implied_target

logger = logging.getLogger("learnseg")


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions:
    """The options of `compare_methods` that say what is scored, and how."""

    split: str | None = None
    windows: str = "tight"
    limit: int | None = None
    task: str | None = None
    target: str = "auto"
    protocol: Any = None
    tolerance: Tolerance | None = None
    thresholds: Any = None
    suppress: Any = "auto"
    ignore: Any = None
    regions: bool = False
    crispness: bool = False
    subset: bool = False
    label_options: LabelOptions | None = None
    allow_seen: bool = False

    def given(self) -> list[str]:
        """The names of those that are not at their defaults."""
        values = [(one.name, getattr(self, one.name), one.default) for one in fields(self)]
        return [
            name
            for name, value, default in values
            if (value != default if isinstance(value, str) else value is not default)
            and value is not False
        ]


def open_benchmark(
    dataset: PathLike | Dataset,
    options: BenchmarkOptions,
    n_jobs: int | None,
    folders: Sequence[Path] = (),
    kinds: Collection[str] = (),
) -> "Benchmark":
    """Open the data, and decide its target, task and protocol.

    `folders` hold predictions, and `kinds` are those of the methods that have one.
    """
    data = _open_data(dataset, options)
    task, target, regions = options.task, options.target, options.regions
    if task is not None and task not in TASKS:
        raise ValueError(f"unknown task {task!r}; choose from {', '.join(TASKS)}")
    if options.limit is not None and options.limit < 1:
        raise ValueError(f"the limit must be at least 1, not {options.limit}")
    if task is None and target == "auto" and data.task in (None, *LABEL_TASKS):
        implied: set[str | None] = {*kinds} or {data.task}
        task = implied.pop() if len(implied) == 1 and implied <= set(LABEL_TASKS) else None
    labelled, target = label_task(task, target)
    task = labelled or task
    if task is None and data.task == "masks" and target in ("auto", "areas"):
        task = "masks"
    if target == "auto" and task in ("areas", "masks") and data.target not in AREA_TARGETS:
        target = "areas"
    elif target == "auto" and regions and data.target == "auto" and data.segmentations is None:
        target = "regions"
    elif not labelled and data.target == "auto":
        target = implied_target(options.protocol, target)
    stored = _as_stored(data, target, task)
    data = with_target(data, target, task)
    for option in options.given():
        if option in BOUNDARIES.options and option not in TASKS[str(data.task)].options:
            raise ValueError(f"the option {option} does not apply to {data.task}")
    protocol = resolve_protocol(
        options.protocol or data.protocol,
        tolerance=options.tolerance,
        thresholds=options.thresholds,
    )
    if not regions:
        data = replace(data, segmentations=None)
    scoring = Scoring(
        str(data.task), data.target, protocol, regions, data.window_kind, options.crispness
    )
    covered = _covered(data, folders) if options.subset else slice(None)
    scored, truth = data.subset(covered).subset(slice(options.limit)), None
    if labelled:
        truth = LabelTruth.of(scored, labelled, target)
        scoring = replace(scoring, target=truth.target, classes=truth.classes)
    return Benchmark(
        scored,
        scoring,
        n_jobs,
        stored,
        options.suppress,
        options.label_options,
        options.allow_seen,
        truth and truth.maps,
    )


@dataclass(frozen=True)
class Benchmark:
    """A data set with its target and task decided, and the way to score it."""

    data: Dataset
    scoring: "Scoring"
    n_jobs: int | None
    whole: Dataset  # Of which `data` may be a subset, with the labels as their files hold them.
    suppress: Any = "auto"
    label_options: LabelOptions | None = None
    allow_seen: bool = False
    label_maps: Sequence[np.ndarray] | None = None  # The truth of classes or instances.

    @property
    def subset_of(self) -> int | None:
        return len(self.whole) if len(self.whole) > len(self.data) else None

    @cached_property
    def truth(self) -> str:
        """The `data_digest` of the whole data."""
        return (DataDigests(self.whole, self.n_jobs) if self.subset_of else self.digests).truth

    def scoring_of(self, name: str) -> "tuple[Scoring, bool]":
        """A method's settings, and whether its maps are yet to decide on their suppression."""
        own = (
            self.suppress.get(name, "auto") if isinstance(self.suppress, Mapping) else self.suppress
        )
        protocol = resolve_protocol(self.scoring.protocol, suppress=own)
        is_open = own == "auto" and not protocol.suppress and self.scoring.task == BOUNDARIES.name
        return replace(self.scoring, protocol=protocol), is_open

    @cached_property
    def digests(self) -> "DataDigests":
        stored = self.whole
        if self.subset_of:
            places = {item: place for place, item in enumerate(stored.ids)}
            stored = stored.subset(places[item] for item in self.data.ids)
        return DataDigests(self.data, self.n_jobs, stored)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints.of(self.data.images, self.n_jobs)

    @cached_property
    def groups(self) -> list[int]:
        """Related items share a number: as the data set says, or by their ids and their look."""
        if self.data.groups is not None:
            return merge_groups(self.data.groups)
        public = self.data.name if self.data.credit else ""  # A user's folder may be called cars.
        return merge_groups(groups_by_id(public, self.data.ids), self.fingerprints.series())

    def check_unseen(self, subject: str, seen: Sequence[bool]) -> list[str]:
        """Return the ids of the items that a method learned from, if that is allowed."""
        ids = [item for item, known in zip(self.data.ids, seen, strict=True) if known]
        if ids and not self.allow_seen:
            raise seen_error(subject, ids, len(self.data))
        return ids

    def check_record(self, name: str, run: Run) -> None:
        """Refuse a stored run whose scores would not be comparable with new ones."""
        setting = protocol_mismatch(run.protocol, self.scoring.describe())
        for what, same in {
            "task": run.task == self.scoring.task,
            "items": run.ids == self.data.ids,
            f"protocol's {setting}": not setting,
            "labels": run.data_digest in ("", self.digests.truth),
        }.items():
            if not same:
                raise ValueError(
                    f"the record of {name} ({run.dataset} {run.split}, {len(run.ids)} items) "
                    f"differs from this comparison in its {what}"
                )


class Item(NamedTuple):
    """All that is needed to score one item, so that a worker reads no file."""

    id: str
    input: Any  # For a folder of predictions, the map and the regions.
    truth: Any
    ignore: Any
    segmentations: Any
    earlier: dict[str, Any] | None = None  # Its row in an earlier run's journal.


@dataclass(frozen=True)
class Scoring:
    """The settings that counts depend on."""

    task: str
    target: str
    protocol: Protocol
    regions: bool
    windows: str
    crispness: bool = False
    classes: Classes | None = None

    def describe(self, truth_thinned: bool = False) -> dict[str, Any]:
        """The `protocol` of a `Run`."""
        protocol = as_applied(self.protocol, truth_thinned)
        settings = {**asdict(protocol), "thresholds": list(protocol.thresholds)}
        options = TASKS[self.task].options
        used = [name for name in settings if ("protocol" if name == "name" else name) in options]
        used += ["unit"] * (protocol.unit != "diagonal") + ["thin_truth"] * truth_thinned
        windows = {} if self.windows == "tight" else {"windows": self.windows}
        classes = {} if self.classes is None else {"classes": list(self.classes.names)}
        return {"target": self.target, **{n: settings[n] for n in used}, **windows, **classes}

    def count(self, item: Item, prediction: Any, regions: Any) -> dict[str, Any]:
        """The item's counts, and the traits of its map, as JSON values."""
        settings: dict[str, Any] = {"protocol": self.protocol, "ignore": item.ignore}
        row: dict[str, Any] = {}
        if self.task == BOUNDARIES.name:
            image = count_image(
                prediction, item.truth, crispness=self.crispness, target=self.target, **settings
            )
            counts, row["thick_truth"] = BOUNDARIES.row(image.counts), image.counts.thick_truth
            if self.crispness:
                counts["crispness"] = image.crispness or 0.0
                counts["marked"] = int(image.crispness is not None)
            if image.traits:
                row["traits"] = [np.asarray(trait).item() for trait in image.traits]
        elif self.classes is not None:
            counts = {"confusion": count_classes(prediction, item.truth, self.classes)}
        elif self.task == "instances":
            counts = count_instances(prediction, item.truth, self.target)._asdict()
        elif self.task == "detections":
            counts = count_detections(prediction, TrueObjects.of(item.truth))._asdict()
        else:
            counts = TASKS[self.task].count(prediction, item.truth, target=self.target, **settings)
        if self.regions:
            is_map = not is_segmentation_list(prediction)
            if regions is None:
                regions = segment_regions(prediction) if is_map else prediction
            truth = item.truth if item.segmentations is None else item.segmentations
            counts |= BOUNDARIES.count_regions(regions, truth, **settings)
        return row | {"counts": {k: np.asarray(v).tolist() for k, v in counts.items()}}


class DataDigests:
    """Digests of what the files hold, as names and dates say too little.

    Attributes
    ----------
    truth : str
        Of the labels, ignore masks and windows as they are `stored`, since records outlive the
        rules for reading them, and of the options that keep some of the classes.
    whole : str
        Of everything that a method or a score can depend on.
    """

    def __init__(self, data: Dataset, n_jobs: int | None, stored: Dataset | None = None) -> None:
        files = data if stored is None else stored

        def of_item(index: int) -> list[str]:
            def part(*columns: Any) -> str:
                return digest(*(None if c is None else _in_memory(c[index]) for c in columns))

            label = files.labels[index]
            truth = part({index: label}, files.ignore, files.windows)
            legend = legend_of(label[0] if isinstance(label, list) else label)
            chosen = [as_classes(legend.options.categories), as_classes(legend.options.void)]
            if files.task in (
                "instances",
                "detections",
            ):  # No count would show that the background differs.
                chosen += filter(None, [as_classes(legend.options.background)])
            truth = digest(truth, chosen) if any(chosen) else truth
            read = None if data.labels is files.labels else part(data.labels, data.ignore)
            rest = digest(part(data.clips, data.segmentations), read, legend)
            return [part(data.images), truth, rest]

        rows = list(thread_map(of_item, range(len(data)), n_jobs))
        self.truth = digest([row[1] for row in rows])
        self.whole = digest(rows, data.target)


class PredictionFolder:
    """Someone else's predictions, one file an item. Other files are left alone."""

    def __init__(self, folder: Path, ids: Sequence[str], scoring: Scoring) -> None:
        self.hierarchies: list[Path] = []
        if scoring.task == "detections":
            # Only the maps beside the results, if there are any, tell whether a model saw an image.
            self.maps = [
                (some or [folder / RESULTS.name])[0] for some in _files_by_item(folder, ids)
            ]
            found = read_scored_masks(folder, ids, others=True)
            self._contents: Sequence[Any] = LazySequence(scored_masks, found)
            return
        self.maps, regions = _one_each(folder, ids), scoring.regions
        self._contents = LazySequence(read_prediction, self.maps)
        if scoring.target in AREA_TARGETS:
            self._contents = area_maps(LazySequence(read_area_prediction, self.maps))
        elif scoring.task in LABEL_TASKS:
            self._contents = LazySequence(read_labels, self.maps)
        if regions and (folder / HIERARCHY_FOLDER).is_dir():
            self.hierarchies = _one_each(folder / HIERARCHY_FOLDER, ids)
        elif regions and all(map(is_matlab, self.maps)):
            self.hierarchies = self.maps

    def read(self, index: int) -> tuple[Any, Any]:
        """An item's map, and its regions if there are any."""
        regions = read_regions(self.hierarchies[index]) if self.hierarchies else None
        return self._contents[index], regions


def with_target(data: Dataset, target: str, task: str | None) -> Dataset:
    """Decide what the labels mean, and with that the task unless it is given."""
    data = _as_stored(data, target, task)
    if task in LABEL_TASKS:
        return replace(data, target=target)
    wanted = target = data.target if target == "auto" else target
    if wanted == "auto" or wanted != data.target:
        labels, ignore, target = interpret_labels(
            data.labels, data.ignore, wanted, data.ids, scoring=True
        )
        data = replace(data, labels=labels, ignore=ignore)
    if wanted == "auto":
        logger.info(describe_target(target))
    if task is not None and (task == "boundaries") == (target in AREA_TARGETS):
        raise ValueError(
            f"the task {task} does not go with the target {target}; "
            'the target "outline" scores the boundaries of masks'
        )
    return replace(data, target=target, task=task)


def _as_stored(data: Dataset, target: str, task: str | None) -> Dataset:
    """Of a set with several kinds of truth, take the one that is asked for as its labels."""
    if task in LABEL_TASKS:
        return for_label_task(data, str(task))
    if target == "regions" and data.segmentations is not None:
        return replace(data, labels=data.segmentations)
    return data


def with_options(data: Dataset, options: LabelOptions | None) -> Dataset:
    """A data set whose labels are read with these options."""
    return replace(data, labels=options.apply(data.labels)) if options else data


def _open_data(dataset: PathLike | Dataset, options: BenchmarkOptions) -> Dataset:
    if not isinstance(dataset, Dataset):
        data = load_dataset(
            dataset,
            options.split or "test",
            windows=options.windows,
            label_options=options.label_options,
        )
    elif options.split in (None, dataset.split) and options.windows in (
        "tight",
        dataset.window_kind,
    ):
        data = with_options(dataset, options.label_options)
    else:
        raise ValueError("a Dataset has its split and windows already; give a name to choose them")
    if not len(data):
        raise ValueError(f"{data.name} has no items")
    if options.ignore is None:
        return data
    return replace(data, ignore=_joined_masks(data, options.ignore, options.label_options))


def _joined_masks(data: Dataset, ignore: Any, options: LabelOptions | None) -> Sequence[Any]:
    """For each item a list of the given masks and the set's own, or None."""
    if isinstance(ignore, str | os.PathLike):
        files = _files_by_item(Path(ignore), data.ids)
        if not any(files):
            raise ValueError(f"{ignore} holds no ignore masks for the items of {data.name}")
        # Masks are turned with their photographs, as labels are.
        from_files = getattr(data.images, "function", None) is read_image
        images = getattr(data.images, "keys", ()) if from_files else [None] * len(data)
        read = partial(read_labels, drawn_on=options.drawn_on if options and from_files else None)
        pairs = list(zip(files, images, strict=True))
        masks: Sequence[Any] = LazySequence(lambda pair: read(*pair) or None, pairs)
    else:
        masks = check_sequence(ignore, "ignore")
    if len(masks) != len(data):
        raise ValueError(f"there are {len(data)} items but {len(masks)} ignore masks")

    def joined(index: int) -> list[Any] | None:
        both = [column[index] for column in (masks, data.ignore) if column is not None]
        return [a for mask in both if mask is not None for a in annotator_arrays(mask)] or None

    return LazySequence(joined, range(len(data)))


def _files_by_item(folder: Path, ids: Sequence[str]) -> list[list[Path]]:
    """Each item's files, by the rules of `pair_files`."""
    stems = [stem_key(Path(f"{name}.png")) for name in ids]
    partners: dict[str, list[Path]] = {stem: [] for stem in stems}
    if len(partners) < len(ids):
        raise ValueError(f"the items' names repeat, so the files in {folder} cannot be paired")
    files = with_slices(list_files(folder))
    for group in [files] if files else annotator_groups(folder):
        # Beside a.png, a_2.png is another item's file, which may not be among those scored.
        exact = {stem_key(file) for file in group} & partners.keys()
        assign_partners([file for file in group if stem_key(file) in exact], partners)
        rest = {stem: files for stem, files in partners.items() if stem not in exact}
        assign_partners([file for file in group if stem_key(file) not in exact], rest)
    return list(partners.values())


def _covered(data: Dataset, folders: Sequence[Path]) -> list[bool]:
    """Whether each item has a prediction in every folder."""
    if not folders:
        raise ValueError("subset scores the items that folders of predictions hold; there are none")
    covered = list(map(all, zip(*(_files_by_item(f, data.ids) for f in folders), strict=True)))
    if not any(covered):
        raise ValueError(f"no item of {data.name} has a prediction in every folder")
    return covered


def _one_each(folder: Path, ids: Sequence[str]) -> list[Path]:
    files = _files_by_item(folder, ids)
    if missing := [name for name, some in zip(ids, files, strict=True) if not some]:
        advice = "; to score only those that it has, use --subset" * (len(missing) < len(ids))
        more = f", nor for {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ValueError(f"{folder} holds no prediction for {missing[0]}{more}{advice}")
    if several := next((some for some in files if len(some) > 1), None):
        raise ValueError(f"{several[0]} and {several[1]} are predictions for the same item")
    return [some[0] for some in files]


def _in_memory(value: Any) -> Any:
    """An image, label, window or clip as arrays, with anything lazy read."""
    if value is None or isinstance(value, np.ndarray | np.generic | int | float | str):
        return value
    if isinstance(value, Clip):
        return [digest(_in_memory(frame)) for frame in value.frames], value.reference
    if isinstance(value, Sequence):
        return (tuple if isinstance(value, tuple) else list)(map(_in_memory, value))
    return np.asarray(value)
