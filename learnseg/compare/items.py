"""Predicting, timing and counting one item: the work that threads or a cluster share out."""

import copy
import threading
import time
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from learnseg.compare.identity import digest
from learnseg.compare.methods import is_built_in, is_estimator
from learnseg.compare.tasks import BOUNDARIES, TASKS
from learnseg.grouping import segment_regions
from learnseg.io.records import describe_environment
from learnseg.labels.arrays import annotator_arrays
from learnseg.metrics import Protocol
from learnseg.metrics.counts import is_segmentation_list
from learnseg.metrics.inputs import as_soft_map, map_traits

# A cluster's worker may have several threads, and two methods may share one network.
_ONE_AT_A_TIME = threading.RLock()


class Item(NamedTuple):
    """All that is needed to score one item, so that a worker reads no file."""

    id: str
    input: Any  # For a folder of predictions, the map and the regions.
    truth: Any
    ignore: Any
    segmentations: Any


@dataclass(frozen=True)
class Scoring:
    """The settings that counts depend on."""

    task: str
    target: str
    protocol: Protocol
    regions: bool
    windows: str

    def describe(self) -> dict[str, Any]:
        """The `protocol` of a `Run`."""
        settings = {**asdict(self.protocol), "thresholds": list(self.protocol.thresholds)}
        used = {"boundaries": settings, "masks": ("name", "tolerance")}.get(self.task, ())
        windows = {} if self.windows == "tight" else {"windows": self.windows}
        return {"target": self.target, **{name: settings[name] for name in used}, **windows}

    def count(self, item: Item, prediction: Any, regions: Any) -> dict[str, Any]:
        """The item's counts, and the traits of its map, as JSON values."""
        settings: dict[str, Any] = {"protocol": self.protocol, "ignore": item.ignore}
        counts = TASKS[self.task].count(prediction, item.truth, target=self.target, **settings)
        is_map = not is_segmentation_list(prediction)
        if self.regions:
            if regions is None:
                regions = segment_regions(prediction) if is_map else prediction
            truth = item.truth if item.segmentations is None else item.segmentations
            counts |= BOUNDARIES.count_regions(regions, truth, **settings)
        row: dict[str, Any] = {"counts": {k: np.asarray(v).tolist() for k, v in counts.items()}}
        if is_map and self.task == BOUNDARIES.name:
            row["traits"] = [
                np.asarray(v).item() for v in map_traits(prediction, as_soft_map(prediction))
            ]
        return row


class Scorer:
    """Runs one method, or None for stored predictions, on items."""

    def __init__(self, method: Any, scoring: Scoring, thread_safe: bool) -> None:
        self.method, self.scoring, self.thread_safe = method, scoring, thread_safe
        self._warm = method is None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self.method, self.scoring, self.thread_safe)  # Cold in a new process.

    def warm_up(self, item: Item) -> tuple[str, dict[str, Any]]:
        """Predict without timing, and return a digest of the result and where it was made."""
        maps = self.predict(item)[0]
        self._warm = True
        return digest(np.asarray(maps)), describe_environment()

    def score(self, item: Item) -> dict[str, Any]:
        """The item's row of a journal."""
        if not self._warm:
            self.warm_up(item)
        prediction, regions, seconds = self.predict(item)
        try:
            return {**self.scoring.count(item, prediction, regions), "seconds": seconds}
        except (TypeError, ValueError) as error:
            raise ValueError(f"{item.id}: {error}") from error

    def predict(self, item: Item) -> tuple[Any, Any, float | None]:
        """The map, the regions if the method gives any, and the time taken."""
        if self.method is None:
            return item.input[0], item.input[1], None
        given = copy.deepcopy(item.input)  # A function may write into it.
        # Ours compute on this thread alone. Others may wait for a GPU or another process.
        clock = time.thread_time if is_built_in(self.method) else time.perf_counter
        try:
            with nullcontext() if self.thread_safe else _ONE_AT_A_TIME:
                start = clock()
                found = self._call(given)
                seconds = clock() - start
                found = found if hasattr(found, "boundaries") else _own_arrays(found)
        except (Exception, SystemExit) as error:
            raise ValueError(f"{item.id}: {type(error).__name__}: {error}") from error
        if hasattr(found, "boundaries"):
            return found.boundaries, getattr(found, "ucm2", None), seconds
        if isinstance(found, np.ndarray) and found.shape == _ucm2_shape(item):
            return found[2::2, 2::2], found, seconds
        return found, None, seconds

    def _call(self, given: Any) -> Any:
        if not is_estimator(self.method):
            return self.method(given)
        found = list(self.method.predict([given]))
        if len(found) != 1:
            raise ValueError(f"predict returned {len(found)} results for a list of one input")
        return found[0]


def _own_arrays(found: Any) -> Any:
    """A copy, since a network may use its output buffer again."""
    if found is None:
        raise TypeError("the method returned None")
    if is_segmentation_list(found):
        return [np.asarray(one).copy() for one in found]
    return np.asarray(found).copy()


def _ucm2_shape(item: Item) -> tuple[int, ...]:
    return tuple(2 * side + 1 for side in annotator_arrays(item.truth)[0].shape)
