"""Gathering a comparison's runs and failures, and writing them without losing other files."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from learnseg.compare.methods import Method
from learnseg.compare.progress import FOLDER
from learnseg.compare.report import Report, check_report_folder
from learnseg.compare.runs import KIND, Run
from learnseg.compare.scoring import Entrant
from learnseg.datasets import Dataset
from learnseg.io import check_writable
from learnseg.io.records import check_replaceable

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
