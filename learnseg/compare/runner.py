"""`compare_methods`: open the methods and the data, train, score and report."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from learnseg.compare.baselines import find_baselines, offer_baselines
from learnseg.compare.benchmark import BenchmarkOptions, open_benchmark
from learnseg.compare.methods import NamedMethod, is_built_in, open_methods
from learnseg.compare.published import Published
from learnseg.compare.report import Report, report_claims
from learnseg.compare.resume import FOLDER, ResumeFolder
from learnseg.compare.runs import Run
from learnseg.compare.scoring import MethodScorer
from learnseg.compare.training import needs_training, open_training_data, train_methods
from learnseg.compare.workers import open_workers
from learnseg.datasets import Dataset
from learnseg.io import check_writable
from learnseg.io.files import PathLike
from learnseg.io.outputs import OutputFolder
from learnseg.labels import LabelOptions
from learnseg.metrics import Protocol
from learnseg.metrics.inputs import Source
from learnseg.metrics.protocols import Thresholds, Tolerance
from learnseg.registry import kind_of

_LONGEST_NAME = 60  # Letters of a record's file name, each of up to four bytes.


def compare_methods(
    methods: Any,
    dataset: PathLike | Dataset | None = None,
    *,
    output: PathLike | None = None,
    overwrite: bool = False,
    split: str | None = None,
    train: str | Dataset | None = None,
    windows: str = "tight",
    limit: int | None = None,
    task: str | None = None,
    target: str = "auto",
    protocol: str | Protocol | None = None,
    tolerance: Tolerance | None = None,
    thresholds: Thresholds | None = None,
    suppress: bool | str | Mapping[str, bool | str] = "auto",
    ignore: Source | None = None,
    regions: bool = False,
    crispness: bool = False,
    subset: bool = False,
    baselines: bool | Collection[str] = False,
    pretrained: Collection[str] = (),
    allow_seen: bool = False,
    thread_safe: bool = False,
    n_jobs: int | None = -1,
    scheduler: Any = None,
    label_options: LabelOptions | None = None,
) -> Report:
    """Run methods on a data set and report them side by side.

    Parameters
    ----------
    methods : list or dict
        Registered names, model files, estimators, functions of one input, ``"file.py:name"``,
        folders of predictions, records, and published curves (``NAME_bdry_thr.txt``). A dict, also
        within the list, gives names. An estimator that is not fitted is cloned and trained.
    dataset : str, path or Dataset
        As `load_dataset` takes it. Not needed if every method is a record.
    output : path, optional
        A folder for the report and the records. A run with the same folder resumes: it reuses
        the models and items of learnseg's own estimators, and calls your own code again.
    overwrite : bool, default False
        Also replace files in it that were edited, are of another data set or split, or are not
        in its record.
    split : str, optional
        The split to score; by default "test", or all of a folder that is not split.
    train : str or Dataset, optional
        The split or the data to train on; by default "train", less "val" if that is scored.
    windows : {"tight", "loose"}, default "tight"
        As in `load_dataset`.
    limit : int, optional
        Score only this many items, from the first.
    task : {"boundaries", "areas", "masks", "classes", "instances", "detections"}, optional
        By default the data set's, or that of the methods if they find classes or instances.
        "detections" gives no windows, and scores what is found by mask AP.
    target, protocol, tolerance, thresholds, ignore, crispness
        As in `evaluate_boundaries`; the target and protocol are by default the data set's.
    suppress : str, bool or dict, default "auto"
        As in `evaluate_boundaries`, and "auto" decides method by method. A dict sets it for the
        methods that it names.
    subset : bool, default False
        Score only the items that every folder of predictions has. The report says so.
    baselines : bool or collection of str, default False
        Add the records of learnseg's own methods on this data, or those that are named.
    regions : bool, default False
        Also score covering, PRI and VI. A plain map goes through `segment_regions` for these.
    pretrained : collection of str, default ()
        The names of methods to mark as pretrained on outside data.
    allow_seen : bool, default False
        Score a method on images that it was trained on, and mark it with ‡. Otherwise refuse.
    thread_safe : bool, default False
        Whether your own functions and estimators may be called from several threads at once.
    n_jobs : int, default -1
        The number of threads; -1 for every core. It does not change the scores.
    scheduler : str or distributed.Client, optional
        A Dask cluster to train and score on.
    label_options : LabelOptions, optional
        How to read labels that could mean several things.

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
    # Open. Every mistake that can be seen beforehand is raised before any long work.
    methods = open_methods(methods)
    folder = None if output is None else Path(output)
    options = BenchmarkOptions(
        split=split,
        windows=windows,
        limit=limit,
        task=task,
        target=target,
        protocol=protocol,
        tolerance=tolerance,
        thresholds=thresholds,
        suppress=suppress,
        ignore=ignore,
        regions=regions,
        crispness=crispness,
        subset=subset,
        label_options=label_options or None,
        allow_seen=allow_seen,
    )
    if dataset is None:
        results = _Results(methods, folder, pretrained, overwrite)
        _check_only_records(results.methods, options, baselines)
        results.claim_files(results.methods[0].source.dataset, results.methods[0].source.split)
        return results.report(None, {})
    folders = [method.source for method in methods if isinstance(method.source, Path)]
    kinds = {s.task if isinstance(s, Run) else kind_of(s) or "" for _, s, *_ in methods} - {""}
    benchmark = open_benchmark(dataset, options, n_jobs, folders, kinds)
    # A user's folder or model that is called "edges" does not stand for our method of that name.
    taken = {n for n, s, file in methods if isinstance(s, Run) or (is_built_in(s) and not file)}
    if baselines:
        stored = [one for one in find_baselines(benchmark, baselines) if one.name not in taken]
        methods = open_methods(methods + stored)
    else:
        offer_baselines(benchmark, taken)
    _check_curves_and_suppression(methods, benchmark.scoring.task, suppress)
    results = _Results(methods, folder, pretrained, overwrite)
    results.claim_files(benchmark.data.name, benchmark.data.split or "")
    untrained, scorers = [], {}
    for method in results.methods:
        if isinstance(method.source, Run):
            benchmark.check_record(method.name, method.source)
        elif needs_training(method.source):
            untrained.append(method)
        else:
            scorers[method.name] = MethodScorer(method.name, method.source, benchmark, thread_safe)
    if untrained:
        training = open_training_data(untrained[0].name, dataset, train, benchmark)

    resume = ResumeFolder(folder)
    with open_workers(n_jobs, scheduler) as workers:
        # Train.
        for name, model in train_methods(untrained, training, workers, resume) if untrained else ():
            with results.attempt(name):
                if isinstance(model, Exception):
                    raise model
                scorers[name] = MethodScorer(
                    name, model, benchmark, thread_safe, training.fingerprints
                )

        # Score.
        for name, scorer in scorers.items():
            with results.attempt(name):
                results.add(name, scorer.score(workers, resume))

    return results.report(benchmark.data, scorers)


class ComparisonError(ValueError):
    """Some methods failed. The others were finished, and saved if there is an output folder.

    Attributes
    ----------
    failures : dict
        The exception of each method that failed.
    report : Report or None
        Of the other methods, if there are any.

    Examples
    --------
    >>> from learnseg.datasets import make_shapes
    >>> shapes = Dataset("shapes", ["a"], *make_shapes(1, 64, random_state=0), "lines")
    >>> try:
    ...     compare_methods(["canny", {"broken": lambda image: 1 / 0}], shapes)
    ... except ComparisonError as error:
    ...     print(list(error.failures), error.report.runs[0].name)
    ['broken'] canny
    """

    def __init__(self, failures: dict[str, Exception], report: Report | None) -> None:
        super().__init__("; ".join(f"{name}: {error}" for name, error in failures.items()))
        self.failures, self.report = failures, report


class _Results:
    """The runs so far, each saved as soon as it is finished, and the failures."""

    def __init__(
        self,
        methods: list[NamedMethod],
        folder: Path | None,
        pretrained: Collection[str],
        overwrite: bool,
    ) -> None:
        self.methods = [one for one in methods if not isinstance(one.source, Published)]
        self.folder, self.overwrite = folder, overwrite
        if not self.methods:
            raise ValueError("published curves need a method or a record to stand beside")
        self.pretrained = {pretrained} if isinstance(pretrained, str) else set(pretrained)
        if unknown := self.pretrained - {method.name for method in methods}:
            raise ValueError(
                f"{min(unknown)!r} is marked as pretrained, but no method has that name"
            )
        self.published = [
            replace(source, name=name, pretrained=name in self.pretrained)
            for name, source, _ in methods
            if isinstance(source, Published)
        ]
        self.files = {} if folder is None else _plan_records(self.methods, folder)
        self.runs: dict[str, Run] = {}
        self.failures: dict[str, Exception] = {}

    def claim_files(self, dataset: str, split: str) -> None:
        """Raise now if the report or a record could not be saved."""
        if self.folder is not None:
            self.output = OutputFolder(self.folder, "compare", overwrite=self.overwrite)
            self.claims = {c.item: c for c in report_claims(dataset, split, self.files.values())}
            self.output.check(self.claims.values())

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Note a method's failure, and let the others go on."""
        try:
            yield
        except Exception as error:
            self.failures[name] = error

    def add(self, name: str, run: Run) -> None:
        run = replace(run, name=name, pretrained=run.pretrained or name in self.pretrained)
        self.runs[name] = run
        if name in self.files:
            with self.output.writing(self.claims[self.files[name]]) as drafts:
                run.save(drafts / self.files[name])

    def report(self, data: Dataset | None, scorers: dict[str, MethodScorer]) -> Report:
        """Add the stored records, save the report, and only then raise for the failures."""
        for name, source, _ in self.methods:
            if isinstance(source, Run):
                self.add(name, source)

        def prediction(run: Run, index: int) -> Any:
            return scorers[run.name].prediction(index) if run.name in scorers else None

        names = [method.name for method in self.methods]
        runs = [self.runs[name] for name in names if name in self.runs]
        failures = {name: self.failures[name] for name in names if name in self.failures}
        report = Report(runs, data, prediction, published=self.published) if runs else None
        if report is not None and self.folder is not None:
            report.save(self.folder, overwrite=self.overwrite)
        if report is None or failures:
            raise ComparisonError(failures, report) from next(iter(failures.values()))
        return report


def _check_curves_and_suppression(methods: list[NamedMethod], task: str, suppress: Any) -> None:
    if task != "boundaries" and any(isinstance(one.source, Published) for one in methods):
        raise ValueError(f"published curves are of boundaries, but the task is {task}")
    scored = {one.name for one in methods if not isinstance(one.source, Run | Published)}
    if isinstance(suppress, Mapping) and (unknown := suppress.keys() - scored):
        raise ValueError(f"a suppression is set for {min(unknown)!r}, but no such method is scored")


def _check_only_records(
    methods: list[NamedMethod], options: BenchmarkOptions, baselines: Any
) -> None:
    if baselines or not all(isinstance(method.source, Run) for method in methods):
        raise ValueError("a data set is needed, unless every method is a record")
    if options.given():
        raise ValueError("records are scored already, so options for scoring do not apply")


def _plan_records(methods: list[NamedMethod], folder: Path) -> dict[str, str]:
    """Give each method a file of its own within the folder, which is not an input."""
    check_writable(folder / FOLDER / "journal")
    inputs = [method.source for method in methods if isinstance(method.source, Path)]
    if any(folder.resolve() == path.resolve() for path in inputs):
        raise ValueError(f"{folder} holds predictions; choose another folder for the output")
    # Case is ignored because the file systems of macOS and Windows ignore it.
    taken = {str(method.file.resolve()).casefold() for method in methods if method.file}
    files = {}
    for name, source, origin in methods:
        if isinstance(source, Run) and origin and origin.resolve().is_relative_to(folder.resolve()):
            continue
        stem = re.sub(r"[^\w=.-]+", "-", name).strip("-.")[:_LONGEST_NAME] or "method"
        file, number = folder / "runs" / f"{stem}.json", 1
        while str(file.resolve()).casefold() in taken:
            number += 1
            file = file.with_name(f"{stem}-{number}.json")
        taken.add(str(file.resolve()).casefold())
        files[name] = f"runs/{file.name}"
    return files
