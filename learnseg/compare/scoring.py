"""One method's way through all the items, from where an earlier run stopped."""

import logging
from collections.abc import Callable
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from learnseg._progress import track
from learnseg.compare.benchmark import Benchmark, PredictionFolder
from learnseg.compare.identity import digest, identify, software_digest
from learnseg.compare.items import Item, Scorer
from learnseg.compare.methods import describe_parameters, is_built_in
from learnseg.compare.resume import Progress, Trained
from learnseg.compare.runs import Run
from learnseg.compare.training import bare, inputs_for
from learnseg.compare.workers import Threads, one_thread_each
from learnseg.io.records import describe_environment
from learnseg.labels import AREA_TARGETS
from learnseg.metrics.inputs import MapTraits, warn_about_maps

logger = logging.getLogger("learnseg")


class Entrant:
    """A folder of predictions, a function or a ready estimator, on a benchmark."""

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
        self.scorer = Scorer(bare(method), benchmark.scoring, thread_safe)

    def prediction(self, index: int) -> Any:
        """One item's prediction, made or read again; None if that fails, to spare the report."""
        try:
            return self.scorer.predict(self._item(index))[0]
        except (OSError, ValueError) as error:
            logger.warning("%s has a gap in its gallery: %s", self.name, error)
            return None

    def run(self, workers: Threads, progress: Progress) -> Run:
        """Score the items that are not finished yet, keeping each as it is."""
        data = self.benchmark.data
        each = partial(workers.map, read=self._item, thread_safe=self.scorer.thread_safe)
        with one_thread_each():
            key, environment = self._warm_up(each)
            rows = progress.finished_items(key)
            if rows:
                logger.info(
                    "%s: %d of %d items were done earlier.", self.name, len(rows), len(data)
                )
            elif key is None and progress.folder is not None:
                logger.info("%s cannot be told from other versions, so it starts anew.", self.name)
            if missing := [index for index in range(len(data)) if index not in rows]:
                work = each(self.scorer.score, keys=missing)
                for index, row in track(work, _literal(self.name), len(missing)):
                    rows[index] = row
                    progress.add_item(key, index, row)
        return self._collect([rows[index] for index in range(len(data))], environment)

    def _item(self, index: int) -> Item:
        data = self.benchmark.data
        if self.folder:
            given = self.folder.read(index)
        else:
            given = inputs_for(self.scorer.method, data)[index]
        columns = data.labels, data.ignore, data.segmentations
        return Item(data.ids[index], given, *(None if c is None else c[index] for c in columns))

    def _warm_up(self, each: Callable[..., Any]) -> tuple[str | None, dict[str, Any]]:
        """Return the key to this run's results, if it has one, and where it runs."""
        common = self.benchmark.digests.whole, self.benchmark.scoring, software_digest()
        if self.folder:
            return digest(self.folder.digest(), common), describe_environment()
        identity = identify(self.scorer.method)
        before = identity.file_stamps() if identity else {}
        [(_, (first, environment))] = each(self.scorer.warm_up, keys=[0])
        # A model that was just trained and its copy from disk may differ in their layout.
        state = self.trained or identity
        if state is None or state.digest is None:
            return None, environment
        # Files that the warm-up changed, such as a log, are the method's output. The first
        # prediction vouches for what cannot be seen, such as an environment variable.
        after = identity.file_stamps() if identity else {}
        read = [file for file in after.items() if file in before.items()]
        return digest(state.digest, read, first, environment, common), environment

    def _collect(self, rows: list[dict[str, Any]], environment: dict[str, Any]) -> Run:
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


def _finds_lines(method: Any) -> bool:
    return is_built_in(method, "learnseg.edges") and method._scored_target() not in AREA_TARGETS


def _literal(name: str) -> str:
    """A progress bar would take square brackets for markup."""
    return name.replace("[", "\\[")
