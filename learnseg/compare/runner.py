"""`compare_methods`: from a list of methods and a data set to a report.

Gathering a comparison's runs and failures, and writing them without losing other files.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from learnseg.compare.benchmark import settle_benchmark
from learnseg.compare.methods import Method, open_methods
from learnseg.compare.report import Report, check_report_folder
from learnseg.compare.resume import FOLDER, Progress, Trained
from learnseg.compare.runs import KIND, Run
from learnseg.compare.scoring import Entrant
from learnseg.compare.training import TrainingSet, needs_training, open_training_data, train_all
from learnseg.compare.workers import open_workers
from learnseg.datasets import Dataset, load_dataset
from learnseg.io import check_writable
from learnseg.io.files import PathLike
from learnseg.io.records import check_replaceable
from learnseg.metrics import Protocol
from learnseg.metrics.inputs import Source
from learnseg.metrics.protocols import Thresholds

_LONGEST_NAME = 60  # Letters of a record's file name, each of up to four bytes.


class ComparisonError(ValueError):
    """Some methods failed. The others were finished, and saved if there is an output folder.

    Attributes
    ----------
    failures : dict
        The exception of each method that failed.
    report : Report or None
        Of the other methods, if there are any.
    """

    def __init__(self, failures: dict[str, Exception], report: Report | None) -> None:
        super().__init__("; ".join(f"{name}: {error}" for name, error in failures.items()))
        self.failures, self.report = failures, report


class Results:
    """The runs so far, each saved as soon as it is finished, and the failures."""

    def __init__(
        self, entries: list[Method], folder: Path | None, pretrained: Collection[str]
    ) -> None:
        self.names = [entry.name for entry in entries]
        self.folder, self.pretrained = folder, pretrained
        self.runs: dict[str, Run] = {}
        self.entrants: dict[str, Entrant] = {}
        self.failures: dict[str, Exception] = {}
        self.files = {} if folder is None else _plan_records(entries, folder)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures[name] = error

    def add(self, name: str, run: Run) -> None:
        run = replace(run, name=name, pretrained=run.pretrained or name in self.pretrained)
        self.runs[name] = run
        if name in self.files:
            run.save(self.files[name])

    def report(self, records: dict[str, Run], data: Dataset | None) -> Report:
        for name, run in records.items():
            self.add(name, run)
        runs = [self.runs[name] for name in self.names if name in self.runs]
        report = Report(runs, data, self._prediction) if runs else None
        if report is not None and self.folder is not None:
            report.save(self.folder)
        if report is None or self.failures:
            raise ComparisonError(self.failures, report) from next(iter(self.failures.values()))
        return report

    def _prediction(self, run: Run, index: int) -> Any:
        entrant = self.entrants.get(run.name)
        return None if entrant is None else entrant.prediction(index)


def _plan_records(entries: list[Method], folder: Path) -> dict[str, Path]:
    """Give each method a file of its own, which is neither an input nor a stranger's."""
    check_report_folder(folder)
    check_writable(folder / FOLDER / "journal")
    inputs = [entry.source for entry in entries if isinstance(entry.source, Path)]
    if any(folder.resolve() == path.resolve() for path in inputs):
        raise ValueError(f"{folder} holds predictions; choose another folder for the output")
    # Case is ignored because the file systems of macOS and Windows ignore it.
    taken = {str(entry.file.resolve()).casefold() for entry in entries if entry.file}
    files = {}
    for name, source, origin in entries:
        if isinstance(source, Run) and origin and origin.resolve().is_relative_to(folder.resolve()):
            continue
        stem = re.sub(r"[^\w=.-]+", "-", name).strip("-.")[:_LONGEST_NAME] or "method"
        file, number = folder / "runs" / f"{stem}.json", 1
        while str(file.resolve()).casefold() in taken:
            number += 1
            file = file.with_name(f"{stem}-{number}.json")
        taken.add(str(file.resolve()).casefold())
        check_replaceable(file, [KIND])
        files[name] = file
    return files


def compare_methods(
    methods: Any,
    dataset: PathLike | Dataset | None = None,
    *,
    output: PathLike | None = None,
    split: str | None = None,
    train: str | Dataset | None = None,
    windows: str = "tight",
    limit: int | None = None,
    task: str | None = None,
    target: str = "auto",
    protocol: str | Protocol | None = None,
    tolerance: float | None = None,
    thresholds: Thresholds | None = None,
    suppress: bool = False,
    ignore: Source | None = None,
    regions: bool = False,
    pretrained: Collection[str] = (),
    thread_safe: bool = False,
    n_jobs: int | None = -1,
    scheduler: Any = None,
) -> Report:
    """Run methods on a data set and report them side by side.

    Parameters
    ----------
    methods : list or dict
        Built-in names, model files, estimators, functions of one input, ``"file.py:name"``,
        folders of predictions, and records. A dict, also within the list, gives names. An
        estimator that is not fitted is cloned and trained.
    dataset : str, path or Dataset
        As `load_dataset` takes it. Not needed if every method is a record.
    output : path, optional
        A folder for the report and the records. A run with the same folder resumes.
    split : str, optional
        The split to score; by default "test", or all of a folder that is not split.
    train : str or Dataset, optional
        The split or the data to train on; by default "train", less "val" if that is scored.
    windows : {"tight", "loose"}
        As in `load_dataset`.
    limit : int, optional
        Score only this many items, from the first.
    task : {"boundaries", "areas", "masks"}, optional
        By default the data set's.
    target, protocol, tolerance, thresholds, suppress, ignore
        As in `evaluate_boundaries`; the target and protocol are by default the data set's.
    regions : bool
        Also score covering, PRI and VI. A plain map goes through `segment_regions` for these.
    pretrained : collection of str
        The names of methods to mark as pretrained on outside data.
    thread_safe : bool
        Whether your own functions and estimators may be called from several threads at once.
    n_jobs : int
        The number of threads; -1 for every core. It does not change the scores.
    scheduler : str or distributed.Client, optional
        A Dask cluster to train and score on.

    Returns
    -------
    Report

    Raises
    ------
    ComparisonError
        If a method fails, once the others are finished.

    Examples
    --------
    >>> from learnseg.datasets import make_shapes
    >>> shapes = Dataset("shapes", ["a", "b"], *make_shapes(2, 64, random_state=0), "lines")
    >>> report = compare_methods(["canny"], shapes)
    >>> list(report.runs[0].scores)
    ['ods', 'ois', 'ap', 'r50']
    """
    entries = open_methods(methods)
    pretrained = [pretrained] if isinstance(pretrained, str) else pretrained
    if unknown := set(pretrained) - {entry.name for entry in entries}:
        raise ValueError(f"{min(unknown)!r} is marked as pretrained, but no method has that name")
    folder = None if output is None else Path(output)
    results = Results(entries, folder, pretrained)
    options: dict[str, Any] = {"protocol": protocol, "tolerance": tolerance, "task": task}
    options |= {"thresholds": thresholds, "suppress": suppress, "regions": regions}
    options |= {"ignore": ignore, "limit": limit}
    records = {name: source for name, source, _ in entries if isinstance(source, Run)}
    if dataset is None:
        if len(records) < len(entries):
            raise ValueError("a data set is needed, unless every method is a record")
        changed = [value is not None and value is not False for value in options.values()]
        if any(changed) or (split, target, windows) != (None, "auto", "tight"):
            raise ValueError("records are scored already, so options for scoring do not apply")
        return results.report(records, None)

    data = _open_data(dataset, split, windows)
    benchmark = settle_benchmark(data, target=target, windows=windows, n_jobs=n_jobs, **options)
    # Every mistake that can be seen beforehand is raised before any long work.
    for name, run in records.items():
        benchmark.check_record(name, run)
    untrained = [entry for entry in entries if needs_training(entry.source)]
    settled = records.keys() | {entry.name for entry in untrained}
    entrants = results.entrants
    for name, source, _ in entries:
        if name not in settled:
            entrants[name] = Entrant(name, source, benchmark, thread_safe)
    training = None
    if untrained:
        name = untrained[0].name
        training = TrainingSet(name, open_training_data(name, dataset, train, benchmark), benchmark)

    progress = Progress(folder)
    with open_workers(n_jobs, scheduler) as workers:
        for name, entrant in entrants.items():
            with results.attempt(name):
                results.add(name, entrant.run(workers, progress))
        # All are trained first, which a cluster does side by side.
        for name, model in [*train_all(untrained, training, workers, progress)] if training else []:
            with results.attempt(name):
                if not isinstance(model, Trained):
                    raise model
                entrants[name] = Entrant(name, model, benchmark, thread_safe)
                results.add(name, entrants[name].run(workers, progress))
    return results.report(records, benchmark.data)


def _open_data(dataset: PathLike | Dataset, split: str | None, windows: str) -> Dataset:
    if not isinstance(dataset, Dataset):
        return load_dataset(dataset, split or "test", windows=windows)
    if split not in (None, dataset.split) or windows != "tight":
        raise ValueError("a Dataset has its split and windows already; give a name to choose them")
    return dataset
