"""What every method of a comparison is scored on, and how.

Someone else's predictions, in a folder whose files are named after a data set's items.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from learnseg._checks import check_sequence
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg.compare.identity import digest, file_digest
from learnseg.compare.items import Scoring
from learnseg.compare.runs import Run
from learnseg.compare.tasks import TASKS
from learnseg.datasets import Dataset
from learnseg.io import read_labels, read_prediction, read_regions
from learnseg.io.decoding import split_slice
from learnseg.io.folders import annotator_groups, assign_partners, stem_key
from learnseg.io.matlab import is_matlab
from learnseg.io.predictions import HIERARCHY_FOLDER
from learnseg.labels import AREA_TARGETS, describe_target, resolve_target, without_ignored
from learnseg.labels.arrays import annotator_arrays
from learnseg.metrics import resolve_protocol


class PredictionFolder:
    """One file an item. Files of other items, such as another split's, are left alone."""

    def __init__(self, folder: Path, ids: Sequence[str], regions: bool) -> None:
        self.maps = _one_each(folder, ids)
        self.hierarchies: list[Path] = []
        if regions and (folder / HIERARCHY_FOLDER).is_dir():
            self.hierarchies = _one_each(folder / HIERARCHY_FOLDER, ids)
        elif regions and all(map(is_matlab, self.maps)):
            self.hierarchies = self.maps

    def read(self, index: int) -> tuple[Any, Any]:
        """An item's map, and its regions if there are any."""
        regions = read_regions(self.hierarchies[index]) if self.hierarchies else None
        return read_prediction(self.maps[index]), regions

    def digest(self) -> str:
        maps = dict.fromkeys(split_slice(path)[0] for path in self.maps)
        return digest([*map(file_digest, maps)], [*map(file_digest, self.hierarchies)])


def files_by_item(folder: Path, ids: Sequence[str]) -> list[list[Path]]:
    """Each item's files, by the rules of `pair_files`."""
    stems = [stem_key(Path(f"{name}.png")) for name in ids]
    partners: dict[str, list[Path]] = {stem: [] for stem in stems}
    if len(partners) < len(ids):
        raise ValueError(f"the items' names repeat, so the files in {folder} cannot be paired")
    for group in annotator_groups(folder):
        # Beside a.png, a_2.png is another item's file, which may not be among those scored.
        exact = {stem_key(file) for file in group} & partners.keys()
        assign_partners([file for file in group if stem_key(file) in exact], partners)
        rest = {stem: files for stem, files in partners.items() if stem not in exact}
        assign_partners([file for file in group if stem_key(file) not in exact], rest)
    return list(partners.values())


def _one_each(folder: Path, ids: Sequence[str]) -> list[Path]:
    files = files_by_item(folder, ids)
    if missing := [name for name, some in zip(ids, files, strict=True) if not some]:
        more = f", nor for {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ValueError(f"{folder} holds no prediction for {missing[0]}{more}")
    if several := next((some for some in files if len(some) > 1), None):
        raise ValueError(f"{several[0]} and {several[1]} are predictions for the same item")
    return [some[0] for some in files]


logger = logging.getLogger("learnseg")


@dataclass(frozen=True)
class Benchmark:
    """A data set whose target and task are settled, and the way to score it."""

    data: Dataset
    scoring: Scoring
    n_jobs: int | None

    @cached_property
    def digests(self) -> "DataDigests":
        return DataDigests(self.data, self.n_jobs)

    def check_record(self, name: str, run: Run) -> None:
        """Refuse a stored run whose scores would not be comparable with new ones."""
        for what, same in {
            "task": run.task == self.scoring.task,
            "items": run.ids == self.data.ids,
            "protocol": run.protocol == self.scoring.describe(),
            "labels": run.data_digest in ("", self.digests.truth),
        }.items():
            if not same:
                raise ValueError(
                    f"the record of {name} ({run.dataset} {run.split}, {len(run.ids)} items) "
                    f"differs from this comparison in its {what}"
                )


class DataDigests:
    """Digests of what the files hold, as names and dates say too little.

    Attributes
    ----------
    images : list of str
    truth : str
        Of the labels, ignore masks and windows.
    whole : str
        Of everything that a method or a score can depend on.
    """

    def __init__(self, data: Dataset, n_jobs: int | None) -> None:
        def of_item(index: int) -> list[str]:
            def part(*columns: Any) -> str:
                return digest(*(None if items is None else items[index] for items in columns))

            truth = part(data.labels, data.ignore, data.windows)
            return [part(data.images), truth, part(data.clips, data.segmentations)]

        rows = list(thread_map(of_item, range(len(data)), n_jobs))
        self.images = [row[0] for row in rows]
        self.truth = digest([row[1] for row in rows])
        self.whole = digest(rows, data.target)


def settle_benchmark(
    data: Dataset,
    *,
    task: str | None,
    target: str,
    ignore: Any,
    regions: bool,
    limit: int | None,
    windows: str,
    n_jobs: int | None,
    **matching: Any,
) -> Benchmark:
    """Apply the options of `compare_methods`. `matching` holds those of `resolve_protocol`."""
    if task is not None and task not in TASKS:
        raise ValueError(f"unknown task {task!r}; choose from {', '.join(TASKS)}")
    if limit is not None and limit < 1:
        raise ValueError(f"the limit must be at least 1, not {limit}")
    if not len(data):
        raise ValueError(f"{data.name} has no items")
    if ignore is not None:
        data = replace(data, ignore=_joined_masks(data, ignore))
    if task is None and data.task == "masks" and target in ("auto", "areas"):
        task = "masks"
    if target == "auto" and task in ("areas", "masks") and data.target not in AREA_TARGETS:
        target = "areas"
    elif target == "auto" and regions and data.target == "auto" and data.segmentations is None:
        target = "regions"
    data = with_target(data, target, task)
    given = {**matching, "regions": regions}
    applicable = {"boundaries": given, "masks": ("protocol", "tolerance")}.get(str(data.task), ())
    for option, value in given.items():
        if value is not None and value is not False and option not in applicable:
            raise ValueError(f"the option {option} does not apply to {data.task}")
    protocol = resolve_protocol(matching.pop("protocol") or data.protocol, **matching)
    if not regions:
        data = replace(data, segmentations=None)
    scoring = Scoring(str(data.task), data.target, protocol, regions, windows)
    return Benchmark(data.subset(slice(limit)), scoring, n_jobs)


def with_target(data: Dataset, target: str, task: str | None) -> Dataset:
    """Settle what the labels mean, and with that the task unless it is given."""
    if target == "regions" and data.segmentations is not None:
        data = replace(data, labels=data.segmentations)
    wanted = target = data.target if target == "auto" else target
    if wanted == "auto" or wanted != data.target:
        labels = without_ignored(data.labels, data.ignore, data.ids)
        target = resolve_target(labels, wanted, data.ids)
    if wanted == "auto":
        logger.info(describe_target(target))
    if task is not None and (task == "boundaries") == (target in AREA_TARGETS):
        raise ValueError(
            f"the task {task} does not go with the target {target}; "
            'the target "outline" scores the boundaries of masks'
        )
    return replace(data, target=target, task=task)


def _joined_masks(data: Dataset, ignore: Any) -> Sequence[Any]:
    """For each item a list of the given masks and the set's own, or None."""
    if isinstance(ignore, str | os.PathLike):
        files = files_by_item(Path(ignore), data.ids)
        if not any(files):
            raise ValueError(f"{ignore} holds no ignore masks for the items of {data.name}")
        masks: Sequence[Any] = LazySequence(lambda some: read_labels(some) or None, files)
    else:
        masks = check_sequence(ignore, "ignore")
    if len(masks) != len(data):
        raise ValueError(f"there are {len(data)} items but {len(masks)} ignore masks")

    def joined(index: int) -> list[Any] | None:
        both = [column[index] for column in (masks, data.ignore) if column is not None]
        return [a for mask in both if mask is not None for a in annotator_arrays(mask)] or None

    return LazySequence(joined, range(len(data)))
