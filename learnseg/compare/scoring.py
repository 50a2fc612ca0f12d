"""Running one method on a benchmark: predicting, timing and counting each item."""

import copy
import logging
import threading
import time
from contextlib import nullcontext
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from learnseg._progress import track
from learnseg.compare.benchmark import Benchmark, Item, PredictionFolder, Scoring
from learnseg.compare.methods import (
    describe_parameters,
    is_built_in,
    is_built_in_detector,
    is_estimator,
)
from learnseg.compare.resume import ResumeFolder, Row, Trained, estimator_key, software_digest
from learnseg.compare.runs import Run
from learnseg.compare.training import inputs_for, with_threads
from learnseg.compare.workers import Workers, one_thread_each
from learnseg.io.digests import digest
from learnseg.io.records import describe_environment
from learnseg.labels import AREA_TARGETS
from learnseg.labels.arrays import annotator_arrays
from learnseg.metrics.counts import is_segmentation_list
from learnseg.metrics.inputs import MapTraits, warn_about_maps

logger = logging.getLogger("learnseg")

# A cluster's worker may have several threads, and two methods may share one network.
_ONE_AT_A_TIME = threading.RLock()


class MethodScorer:
    """Scores a folder of predictions, a function or a ready estimator on a benchmark."""

    def __init__(self, name: str, source: Any, benchmark: Benchmark, thread_safe: bool) -> None:
        self.name, self.benchmark = name, benchmark
        self.trained = source if isinstance(source, Trained) else None
        self.folder, method = None, self.trained.model if self.trained else source
        if isinstance(source, Path):
            self.folder = PredictionFolder(source, benchmark.data.ids, benchmark.scoring.regions)
            method = None
        elif benchmark.scoring.target in AREA_TARGETS and _finds_lines(method):
            raise ValueError(
                f"{name} finds lines, but the labels are taken as areas; set the target to "
                '"outline" to score their outlines, or to "lines" to thin them'
            )
        thread_safe = thread_safe or method is None or is_built_in(method)
        self.scorer = _ItemScorer(_for_timing(method), benchmark.scoring, thread_safe)

    def score(self, workers: Workers, resume: ResumeFolder) -> Run:
        """Score every item, with as little work as an earlier run's journal allows."""
        count, thread_safe = len(self.benchmark.data), self.scorer.thread_safe
        with one_thread_each():
            environment = self._warm_up(workers)
            method_key = self.trained.key if self.trained else estimator_key(self.scorer.method)
            common = self.benchmark.digests.whole, self.benchmark.scoring, software_digest()
            journal = digest([method_key, environment] if method_key else self.name, common)
            earlier = resume.read_rows(journal)
            # A method with no key predicts again. Its counts are reused where the result is equal.
            rows = dict(earlier) if method_key else {}
            if rows:
                logger.info("%s: %d of %d items were done earlier.", self.name, len(rows), count)
            if missing := [index for index in range(count) if index not in rows]:
                work = workers.map(
                    self.scorer.score, lambda i: self._item(i, earlier.get(i)), missing, thread_safe
                )
                # A progress bar would take square brackets for markup.
                for index, row in track(work, self.name.replace("[", "\\["), len(missing)):
                    rows[index] = row
                    if index not in earlier or row["prediction"] != earlier[index]["prediction"]:
                        resume.add_row(journal, index, row)
        return self._as_run([rows[index] for index in range(count)], environment)

    def prediction(self, index: int) -> Any:
        """One item's prediction, made or read again; None if that fails, to spare the report."""
        try:
            return self.scorer.predict(self._item(index))[0]
        except (OSError, ValueError) as error:
            logger.warning("%s has a gap in its gallery: %s", self.name, error)
            return None

    def _item(self, index: int, earlier: Row | None = None) -> Item:
        data = self.benchmark.data
        if self.folder:
            given = self.folder.read(index)
        else:
            given = inputs_for(self.scorer.method, data)[index]
        columns = data.labels, data.ignore, data.segmentations
        truth, ignore, segmentations = (None if c is None else c[index] for c in columns)
        return Item(data.ids[index], given, truth, ignore, segmentations, earlier)

    def _warm_up(self, workers: Workers) -> dict[str, Any]:
        """Predict once without timing, and return the versions and hardware that did so."""
        if self.folder:
            return describe_environment()
        [(_, environment)] = workers.map(
            self.scorer.warm_up, self._item, [0], self.scorer.thread_safe
        )
        return environment

    def _as_run(self, rows: list[Row], environment: dict[str, Any]) -> Run:
        data, scoring, method = self.benchmark.data, self.benchmark.scoring, self.scorer.method
        counts = {}
        for name in rows[0]["counts"]:
            column = [row["counts"][name] for row in rows]
            if len(set(map(np.shape, column))) > 1:
                raise ValueError("the items differ in their number of segmentations")
            counts[name] = np.array(column)
        if scoring.task == "boundaries" and not counts["truth"].any():
            raise ValueError("the truth marks no boundary in any image, so there is no recall")
        named = zip(data.ids, rows, strict=True)
        traits = {f"{i} of {self.name}": MapTraits(*r["traits"]) for i, r in named if "traits" in r}
        warn_about_maps(traits, scoring.protocol.suppress)
        parameters = describe_parameters(method)
        seed = parameters.get("random_state", parameters.get("seed"))
        return Run(
            name=self.name,
            task=scoring.task,
            dataset=data.name,
            split=data.split or "",
            credit=data.credit,
            ids=list(data.ids),
            counts=counts,
            seconds=None if self.folder else np.round([row["seconds"] for row in rows], 7),
            training_seconds=self.trained.seconds if self.trained else None,
            parameters=parameters,
            seed=int(seed) if isinstance(seed, Integral) else None,
            protocol=scoring.describe(),
            pretrained=bool(getattr(method, "pretrained", False)),
            data_digest=self.benchmark.digests.truth,
            **environment,
        )


class _ItemScorer:
    """The work on one item, which threads or a cluster share out. A folder has no `method`."""

    def __init__(self, method: Any, scoring: Scoring, thread_safe: bool) -> None:
        self.method, self.scoring, self.thread_safe = method, scoring, thread_safe
        self._warm = method is None

    def __reduce__(self) -> tuple[Any, ...]:
        # Each process warms up for itself.
        return _ItemScorer, (self.method, self.scoring, self.thread_safe)

    def warm_up(self, item: Item) -> dict[str, Any]:
        self.predict(item)
        self._warm = True
        return describe_environment()

    def score(self, item: Item) -> Row:
        """The item's counts, its seconds, and a digest of its prediction."""
        if not self._warm:
            self.warm_up(item)
        prediction, regions, seconds = self.predict(item)
        content = _prediction_digest(prediction, regions)
        if content and item.earlier and item.earlier["prediction"] == content:
            return item.earlier | {"seconds": seconds}
        try:
            counts = self.scoring.count(item, prediction, regions)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{item.id}: {error}") from error
        return counts | {"seconds": seconds, "prediction": content}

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
                found = found if hasattr(found, "boundaries") else _copied(found)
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


def _for_timing(estimator: Any) -> Any:
    """On one thread and without a feature cache, which change an estimator's speed alone."""
    estimator = with_threads(estimator, 1)
    if is_built_in(estimator) and estimator.get_params().get("cache") is not None:
        return copy.copy(estimator).set_params(cache=None)
    return estimator


def _finds_lines(method: Any) -> bool:
    return is_built_in_detector(method) and getattr(method, "target_", "lines") not in AREA_TARGETS


def _prediction_digest(prediction: Any, regions: Any) -> str | None:
    try:
        return digest(prediction, regions)
    except TypeError:  # It is no array, and counting it will say what is wrong.
        return None


def _copied(found: Any) -> Any:
    """A copy, since a network may use its output buffer again."""
    if found is None:
        raise TypeError("the method returned None")
    if is_segmentation_list(found):
        return [np.asarray(one).copy() for one in found]
    return np.asarray(found).copy()


def _ucm2_shape(item: Item) -> tuple[int, ...]:
    return tuple(2 * side + 1 for side in annotator_arrays(item.truth)[0].shape)
