"""Runs side by side: as values, as text, in a notebook, and as files."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from learnseg.compare.runs import Run
from learnseg.compare.statistics import check_comparable, rank
from learnseg.compare.summary import Summary, published_figures
from learnseg.compare.tables import SIGNATURE, format_table, one_line, write_table
from learnseg.io import atomic_write
from learnseg.io.files import PathLike, check_writable

if TYPE_CHECKING:
    from learnseg.compare.page import Predictions
    from learnseg.compare.plots import Drawings
    from learnseg.datasets import Dataset

PAGE = "report.html"
_TABLES: dict[str, dict[str, bool]] = {
    "scores.md": {},
    "scores.tex": {"intervals": False},
    "differences.tex": {"details": False},
}
_PLOTS = [f"{stem}.{form}" for stem in ("curves", "time", "differences") for form in ("pdf", "png")]
# By what each file holds, a report knows its own earlier output from a user's file.
_MARKS = {
    **dict.fromkeys([PAGE, *_TABLES, *_PLOTS], SIGNATURE),
    "scores.csv": "method,source,pretrained,",
}


class Report:
    """A comparison of methods on one data set.

    Parameters
    ----------
    runs : iterable of Run
        Of the same items, under the same protocol.
    dataset : Dataset, optional
        Those items, in the same order.
    predictions : callable, optional
        ``predictions(run, index)`` returns an item's prediction. With it and `dataset`, the page
        has a gallery. It may return None, to leave that item out.
    seed : int
        Of the bootstrap.

    Attributes
    ----------
    runs : list of Run

    Examples
    --------
    >>> import numpy as np
    >>> counts = {"hits": np.array([8]), "predicted": np.array([10]), "truth": np.array([10])}
    >>> run = Run(name="mine", task="areas", dataset="roads", ids=["a"], counts=counts)
    >>> Report([run]).table()[0]["f1"]
    0.8
    """

    def __init__(
        self,
        runs: Iterable[Run],
        dataset: "Dataset | None" = None,
        predictions: "Predictions | None" = None,
        *,
        seed: int = 0,
    ) -> None:
        self.runs = list(runs)
        check_comparable(self.runs)
        if dataset is not None and list(dataset.ids) != list(self.runs[0].ids):
            raise ValueError(f"the items of {dataset.name} are not those that the runs scored")
        self._dataset, self._predictions, self._seed = dataset, predictions, seed

    @cached_property
    def _summary(self) -> Summary:
        return Summary(rank(self.runs, self._seed), published_figures(self.runs[0]))

    def table(self, *, published: bool = False) -> list[dict[str, Any]]:
        """One dict of plain values a run, in the order of `runs`, ready for `pandas.DataFrame`.

        Parameters
        ----------
        published : bool
            Add rows for the published figures that apply.

        Returns
        -------
        list of dict
            ``method``, ``source`` and ``pretrained``; each score, and the ``difference`` from the
            best method's headline score, with ``_low`` and ``_high`` for their 95% intervals;
            ``seconds`` (the median for an item) and ``training_seconds``. Gaps are None.
        """
        summary = self._summary
        rows = [summary.values(s) for s in sorted(summary.standings, key=lambda s: s.number)]
        return rows + summary.published_values() if published else rows

    def save(self, folder: PathLike) -> Path:
        """Write the tables, the plots and the page into `folder`, and return the page's path."""
        from learnseg.compare.page import best_and_worst, whole_page

        check_report_folder(folder)
        drawings = self._draw(["pdf", "png", "svg"])
        galleries = {
            run.name: best_and_worst(run, self._dataset, self._predictions, len(self.runs))
            for run in self.runs
            if self._dataset is not None and self._predictions is not None
        }
        page = whole_page(self._summary, drawings, galleries)
        # Only now, so that a failure above leaves an earlier report whole.
        self._write_figures(Path(folder), drawings)
        with atomic_write(Path(folder) / PAGE) as stream:
            stream.write(page.encode(errors="replace"))
        return Path(folder) / PAGE

    def save_figures(self, folder: PathLike) -> None:
        """Write the tables and plots alone: small, repeatable, and with no picture of the data."""
        check_report_folder(folder, page=False)
        self._write_figures(Path(folder), self._draw(["pdf", "png"]))

    def __str__(self) -> str:
        summary = self._summary
        table = format_table(*summary.table())
        return "\n".join([one_line(summary.subject()), "", table, *summary.notes()])

    def __repr__(self) -> str:
        return f"<Report of {[run.name for run in self.runs]} on {self.runs[0].dataset}>"

    def _repr_html_(self) -> str:
        from learnseg.compare.page import table_fragment

        return table_fragment(self._summary)

    def _draw(self, forms: list[str]) -> "Drawings":
        from learnseg.compare.plots import charts, render

        return {stem: (c, render(c.plot, forms)) for stem, c in charts(self._summary).items()}

    def _write_figures(self, folder: Path, drawings: "Drawings") -> None:
        summary, scores = self._summary, folder / "scores"
        setting = "; ".join(filter(None, [summary.subject(), summary.protocol()]))
        credit = [f"Data: {summary.best.credit}"] if summary.best.credit else []
        for name, parts in _TABLES.items():
            stem, form = name.split(".")
            notes = [" ".join([f"{setting}.", *summary.notes(**parts)]), *credit]
            write_table(folder / stem, *summary.table(**parts), formats=[form], notes=notes)
        rows = [*map(summary.values, summary.standings), *summary.published_values()]
        write_table(scores, list(rows[0]), [list(row.values()) for row in rows], formats=["csv"])
        for name in _PLOTS:
            stem, form = name.split(".")
            if stem in drawings:
                with atomic_write(folder / name) as stream:
                    stream.write(drawings[stem][1][form])
            else:  # An earlier report's plot would be taken for this one's.
                (folder / name).unlink(missing_ok=True)


def check_report_folder(folder: PathLike, *, page: bool = True) -> None:
    """Raise OSError if a report could not be saved here, or would replace a file of the user's."""
    for name, mark in _MARKS.items():
        path = Path(folder) / name
        if name == PAGE and not page:
            continue
        check_writable(path)
        if path.exists() and mark.encode() not in path.read_bytes():
            raise FileExistsError(
                f"{path} is not part of a learnseg report; move it, or choose another folder"
            )
