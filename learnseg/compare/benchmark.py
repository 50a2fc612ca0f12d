"""What every method of a comparison is scored on, and how."""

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
from learnseg.compare.folders import files_by_item
from learnseg.compare.identity import digest
from learnseg.compare.items import Scoring
from learnseg.compare.runs import Run
from learnseg.compare.tasks import TASKS
from learnseg.datasets import Dataset
from learnseg.io import read_labels
from learnseg.labels import AREA_TARGETS, describe_target, resolve_target, without_ignored
from learnseg.labels.arrays import annotator_arrays
from learnseg.metrics import resolve_protocol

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
