"""Running one method on a benchmark: predicting, timing and counting each item."""

import copy
import logging
import threading
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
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
from learnseg.fingerprints import seen_by
from learnseg.io.digests import digest
from learnseg.io.legend import Label, legend_of
from learnseg.io.outputs import made_from_seen
from learnseg.io.records import describe_environment
from learnseg.labels import AREA_TARGETS
from learnseg.labels.arrays import annotator_arrays
from learnseg.metrics.classes import warn_about_values
from learnseg.metrics.counts import is_segmentation_list
from learnseg.metrics.detections import LOWEST_SCORE, scored_masks
from learnseg.metrics.inputs import (
    MapTraits,
    as_soft_map,
    look_thick,
    map_traits,
    warn_about_maps,
    warn_about_truth,
)

logger = logging.getLogger("learnseg")

# A cluster's worker may have several threads, and two methods may share one network.
_ONE_AT_A_TIME = threading.RLock()


class MethodScorer:
    """Scores a folder of predictions, a function or a ready estimator on a benchmark."""

    def __init__(
        self,
        name: str,
        source: Any,
        benchmark: Benchmark,
        thread_safe: bool,
        trained_on: Any = None,
    ) -> None:
        self.name, self.benchmark = name, benchmark
        self.trained = source if isinstance(source, Trained) else None
        self.folder, method = None, self.trained.model if self.trained else source
        if isinstance(source, Path):
            self.folder = PredictionFolder(source, benchmark.data.ids, benchmark.scoring)
            method = None
        elif benchmark.scoring.target in AREA_TARGETS and _finds_lines(method):
            raise ValueError(
                f"{name} finds lines, but the labels are taken as areas; set the target to "
                '"outline" to score their outlines, or to "lines" to thin them'
            )
        if self.folder:
            seen = [made_from_seen(file) for file in self.folder.maps]
        else:
            seen = seen_by([method, trained_on], benchmark.fingerprints).tolist()
        self.seen = benchmark.check_unseen(f"{name} was", seen)
        thread_safe = thread_safe or method is None or is_built_in(method)
        scoring, self.suppress_if_thick = benchmark.scoring_of(name)
        self.scorer = _ItemScorer(_for_timing(method), scoring, thread_safe)

    def score(self, workers: Workers, resume: ResumeFolder) -> Run:
        """Score every item, with as little work as an earlier run's journal allows."""
        with one_thread_each():
            environment, thick = self._warm_up(workers)
            # The first map nearly always speaks for the rest. If not, all are counted again.
            rows = self._rows(workers, resume, environment, thick)
            if self.suppress_if_thick and look_thick(self._traits(rows).values()) != thick:
                rows = self._rows(workers, resume, environment, not thick)
        return self._as_run(rows, environment)

    def _rows(
        self, workers: Workers, resume: ResumeFolder, environment: dict[str, Any], thick: bool
    ) -> list[Row]:
        scorer, count = self.scorer, len(self.benchmark.data)
        if self.suppress_if_thick:
            protocol = replace(scorer.scoring.protocol, suppress=thick)
            scorer.scoring = replace(scorer.scoring, protocol=protocol)
        method_key = self.trained.key if self.trained else estimator_key(scorer.method)
        common = self.benchmark.digests.whole, scorer.scoring, software_digest()
        journal = digest([method_key, environment] if method_key else self.name, common)
        earlier = resume.read_rows(journal)
        # A method with no key predicts again. Its counts are reused where the result is equal.
        rows = dict(earlier) if method_key else {}
        if rows:
            logger.info("%s: %d of %d items were done earlier.", self.name, len(rows), count)
        if missing := [index for index in range(count) if index not in rows]:
            work = workers.map(
                scorer.score, lambda i: self._item(i, earlier.get(i)), missing, scorer.thread_safe
            )
            # A progress bar would take square brackets for markup.
            for index, row in track(work, self.name.replace("[", "\\["), len(missing)):
                rows[index] = row
                if index not in earlier or row["prediction"] != earlier[index]["prediction"]:
                    resume.add_row(journal, index, row)
        return [rows[index] for index in range(count)]

    def _traits(self, rows: list[Row]) -> dict[str, MapTraits]:
        named = zip(self.benchmark.data.ids, rows, strict=True)
        return {f"{i} of {self.name}": MapTraits(*r["traits"]) for i, r in named if "traits" in r}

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
        columns = self.benchmark.label_maps or data.labels, data.ignore, data.segmentations
        truth, ignore, segmentations = (None if c is None else c[index] for c in columns)
        return Item(data.ids[index], given, truth, ignore, segmentations, earlier)

    def _warm_up(self, workers: Workers) -> tuple[dict[str, Any], bool]:
        """Predict once without timing. Return the versions and hardware, and if it looks thick."""
        if self.folder:
            return self.scorer.warm_up(self._item(0))
        [(_, found)] = workers.map(self.scorer.warm_up, self._item, [0], self.scorer.thread_safe)
        return found

    def _as_run(self, rows: list[Row], environment: dict[str, Any]) -> Run:
        data, scoring, method = self.benchmark.data, self.scorer.scoring, self.scorer.method
        counts = {}
        for name in rows[0]["counts"]:
            column = [row["counts"][name] for row in rows]
            if len(set(map(np.shape, column))) > 1:
                raise ValueError("the items differ in their number of segmentations")
            counts[name] = np.array(column)
        if scoring.task == "boundaries" and not counts["truth"].any():
            raise ValueError("the truth marks no boundary in any image, so there is no recall")
        if "n_true" in counts and not counts["n_true"].any():
            raise ValueError("the truth holds no object in any image, so there is no recall")
        if scoring.classes is not None:
            who = f"the predictions of {self.name}"
            warn_about_values(counts["confusion"].sum(axis=0), scoring.classes.names, who)
        thick_truth = any(row.get("thick_truth") for row in rows)
        warn_about_maps(self._traits(rows))
        warn_about_truth(scoring.protocol, thick_truth)
        times: dict[str, Any] = {}
        if not self.folder:
            processor, elapsed = np.round([row["seconds"] for row in rows], 7).T
            # Ours compute on this thread alone. Others may wait for a GPU or another process.
            clock, seconds = (
                ("processor", processor) if is_built_in(method) else ("elapsed", elapsed)
            )
            times = {"clock": clock, "seconds": seconds, "elapsed_seconds": elapsed}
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
            training_seconds=self.trained.seconds if self.trained else None,
            parameters=parameters,
            seed=int(seed) if isinstance(seed, Integral) else None,
            protocol=scoring.describe(thick_truth and scoring.protocol.thin_truth),
            pretrained=bool(getattr(method, "pretrained", False)),
            data_digest=self.benchmark.digests.truth,
            subset_of=self.benchmark.subset_of,
            **times,
            seen=self.seen,
            groups=self.benchmark.groups,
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

    def warm_up(self, item: Item) -> tuple[dict[str, Any], bool]:
        prediction, thick = self.predict(item)[0], False
        self._warm = True
        if self.scoring.task == "boundaries" and not is_segmentation_list(prediction):
            with suppress(TypeError, ValueError):  # Counting it will say what is wrong.
                thick = look_thick([map_traits(prediction, as_soft_map(prediction))])
        return describe_environment(), thick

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

    def predict(self, item: Item) -> tuple[Any, Any, list[float] | None]:
        """The map, the regions if the method gives any, and the processor and elapsed seconds."""
        if self.method is None:
            return item.input[0], item.input[1], None
        given = copy.deepcopy(item.input)  # A function may write into it.
        try:
            with nullcontext() if self.thread_safe else _ONE_AT_A_TIME:
                start = time.thread_time(), time.perf_counter()
                found = self._call(given)
                seconds = [time.thread_time() - start[0], time.perf_counter() - start[1]]
                if self.scoring.task == "detections":
                    return scored_masks(found), None, seconds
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
        if self.scoring.task == "detections" and hasattr(self.method, "find"):
            return self.method.find(given, min_score=LOWEST_SCORE)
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
        return digest(prediction, regions, repr(legend_of(prediction)))
    except TypeError:  # It is no array, and counting it will say what is wrong.
        return None


def _copied(found: Any) -> Any:
    """A copy, since a network may use its output buffer again."""
    if found is None:
        raise TypeError("the method returned None")
    if is_segmentation_list(found):
        return [np.asarray(one).copy() for one in found]
    return (found if isinstance(found, Label) else np.asarray(found)).copy()


def _ucm2_shape(item: Item) -> tuple[int, ...]:
    return tuple(2 * side + 1 for side in annotator_arrays(item.truth)[0].shape)
