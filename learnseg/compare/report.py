"""Runs side by side: as values, as text, in a notebook, and as files."""

import base64
import io
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import jinja2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from learnseg._checks import check_image
from learnseg.compare.curves import draw_on
from learnseg.compare.label_maps import LabelTruth
from learnseg.compare.label_tables import (
    CLASS_FILES,
    confusion_table,
    iou_table,
    write_class_tables,
)
from learnseg.compare.published import Published, read_published
from learnseg.compare.runs import Run
from learnseg.compare.summary import Summary, check_comparable, summarize
from learnseg.compare.tables import SIGNATURE, format_table, numeric_columns, one_line, write_table
from learnseg.compare.tasks import TASKS
from learnseg.datasets import Dataset
from learnseg.datasets.dataset import for_label_task
from learnseg.features.intensity import fit_window, to_uint8
from learnseg.io import atomic_write
from learnseg.io.digests import digest
from learnseg.io.files import PathLike
from learnseg.io.outputs import Claim, OutputFolder
from learnseg.labels import annotator_maps, ignored_pixels, region_borders
from learnseg.labels.objects import LABEL_TASKS
from learnseg.labels.values import clear_ignored
from learnseg.metrics.counts import is_segmentation_list
from learnseg.metrics.inputs import as_soft_map

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from learnseg.compare.plots import Drawings

PAGE = "report.html"
_TABLES: dict[str, dict[str, bool]] = {
    "scores.md": {},
    "scores.tex": {"intervals": False},
    "differences.tex": {"details": False},
}
_PLOTS = [f"{stem}.{form}" for stem in ("curves", "time", "differences") for form in ("pdf", "png")]


Predictions = Callable[[Run, int], Any]

# Indexed by predicted + 2 × true, and then ignored.
_VERDICTS = {
    "background": (255, 255, 255),
    "wrongly added": (213, 94, 0),
    "missed": (86, 180, 233),
    "found": (60, 60, 60),
    "ignored": (225, 225, 225),
}
_SIDE = 280
_MOST_EACH_END = 3
_MOST_CARDS = 60  # About 3 MB.
_WINDOW_MARGIN = 0.2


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
    published : list or dict of paths, optional
        Others' ``NAME_bdry_thr.txt`` files, which join as published rows. A dict gives names.
    seed : int, default 0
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
        dataset: Dataset | None = None,
        predictions: Predictions | None = None,
        *,
        published: Iterable[PathLike | Published] | Mapping[str, PathLike] = (),
        seed: int = 0,
    ) -> None:
        self.runs = list(runs)
        check_comparable(self.runs)
        if dataset is not None and list(dataset.ids) != list(self.runs[0].ids):
            raise ValueError(f"the items of {dataset.name} are not those that the runs scored")
        self._dataset, self._predictions, self._seed = dataset, predictions, seed
        if isinstance(published, Mapping):
            published = [replace(read_published(v), name=k) for k, v in published.items()]
        self._published = [p if isinstance(p, Published) else read_published(p) for p in published]

    @cached_property
    def _summary(self) -> Summary:
        return summarize(self.runs, self._seed, self._published)

    def table(self, *, published: bool = False) -> list[dict[str, Any]]:
        """One dict of plain values a run, in the order of `runs`, ready for `pandas.DataFrame`.

        Parameters
        ----------
        published : bool, default False
            Add rows for the published figures that apply.

        Returns
        -------
        list of dict
            ``method``, ``source`` and ``pretrained``; each score, and the ``difference`` from the
            best method's headline score, with ``_low`` and ``_high`` for their 95% intervals;
            ``seconds`` (the median for an item) and ``training_seconds``; ``seen``, the number of
            items that it was trained on; for boundaries, ``suppression`` and ``protocol``; and for
            a subset, ``subset_of``. Gaps are None.
        """
        summary = self._summary
        rows = [summary.values(s) for s in sorted(summary.standings, key=lambda s: s.number)]
        return rows + summary.published_values() if published else rows

    def plot(self, kind: str = "curves", ax: "Axes | None" = None) -> "Axes":
        """Draw one of the report's plots, to be styled and saved as you like.

        Parameters
        ----------
        kind : {"curves", "time", "differences"}, default "curves"
        ax : matplotlib.axes.Axes, optional
            By default those of a new pyplot figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from learnseg.compare.plots import charts

        found = charts(self._summary)
        if kind not in found:
            raise ValueError(f"these runs have no plot {kind!r}; choose from {', '.join(found)}")
        return draw_on(ax, found[kind].plot)

    def save(self, folder: PathLike, *, overwrite: bool = False) -> Path:
        """Write the tables, the plots and the page into a folder.

        Parameters
        ----------
        folder : str or path
            An earlier report of the same data set and split is replaced.
        overwrite : bool, default False
            Replace any other file of the same name too. Otherwise it is a FileExistsError.

        Returns
        -------
        Path
            Of the page.
        """
        output, run = OutputFolder(folder, "compare", overwrite=overwrite), self.runs[0]
        output.check(claims := report_claims(run.dataset, run.split))
        drawings = self._draw(["pdf", "png", "svg"])
        data, galleries, truth = self._dataset, {}, None
        if data is not None and self._predictions is not None:
            if run.task in LABEL_TASKS:
                target = run.protocol.get("target", "auto")
                truth = LabelTruth.of(data := for_label_task(data, run.task), run.task, target)
            galleries = {
                run.name: _best_and_worst(run, data, self._predictions, len(self.runs), truth)
                for run in self.runs
            }
        page = _whole_page(self._summary, drawings, galleries, truth.key() if truth else _VERDICTS)
        with output.writing(claims[0]) as drafts:
            self._write_figures(drafts, drawings)
        with output.writing(claims[1]) as drafts, atomic_write(drafts / PAGE) as stream:
            stream.write(page.encode(errors="replace"))
        return Path(folder) / PAGE

    def save_figures(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write the tables and plots alone: small, repeatable, and with no picture of the data.

        Parameters
        ----------
        folder : str or path
            An earlier report of the same data set and split is replaced.
        overwrite : bool, default False
            Replace any other file of the same name too. Otherwise it is a FileExistsError.
        """
        output, run = OutputFolder(folder, "compare", overwrite=overwrite), self.runs[0]
        output.check(claims := report_claims(run.dataset, run.split)[:1])
        with output.writing(claims[0]) as drafts:
            self._write_figures(drafts, self._draw(["pdf", "png"]))

    def __str__(self) -> str:
        summary = self._summary
        table = format_table(*summary.table())
        if summary.confusions:
            by_class = iou_table(summary.class_names, summary.confusions)
            table += f"\nIoU by class:\n{format_table(*by_class)}"
        protocol = [f"Protocol: {one_line(summary.protocol())}."] if summary.protocol() else []
        return "\n".join([one_line(summary.subject()), "", table, *protocol, *summary.notes()])

    def __repr__(self) -> str:
        return f"<Report of {[run.name for run in self.runs]} on {self.runs[0].dataset}>"

    def _repr_html_(self) -> str:
        # No style sheet, which could reach a notebook's own.
        return _template("table.html").render(summary=self._summary)

    def _draw(self, forms: list[str]) -> "Drawings":
        # Imported late, since printing a report needs no matplotlib.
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
        if summary.confusions:
            write_class_tables(folder, summary.class_names, summary.confusions)
        for name in _PLOTS:
            stem, form = name.split(".")
            if stem in drawings:
                with atomic_write(folder / name) as stream:
                    stream.write(drawings[stem][1][form])


def report_claims(dataset: str, split: str, records: Iterable[str] = ()) -> list[Claim]:
    """The claims of the tables and plots, of the page, and of each record's file."""
    figures = [*_TABLES, "scores.csv", *CLASS_FILES, *_PLOTS]
    files = {"figures": figures} | {name: [name] for name in (PAGE, *records)}
    return [Claim(item, lambda: [digest(dataset, split)], names) for item, names in files.items()]


# The page, which needs no other file.


def _whole_page(
    summary: Summary,
    drawings: "Drawings",
    galleries: Mapping[str, dict[str, list["_Card"]]],
    key: Mapping[str, Any],
) -> str:
    """The page, given each chart's SVG, each method's cards, and what their colours mean."""
    machines: list[dict[str, Any]] = []
    for standing in summary.standings:
        machine = {"Software": standing.run.versions, "Hardware": standing.run.hardware}
        if machine not in (known["facts"] for known in machines):
            machines.append({"facts": machine, "names": []})
        next(m for m in machines if m["facts"] == machine)["names"].append(standing.run.name)
    return _template("page.html").render(
        summary=summary, drawings=drawings, galleries=galleries, machines=machines, key=key
    )


@cache
def _template(name: str) -> jinja2.Template:
    from learnseg.compare.plots import colour

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("learnseg.compare"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(data_url=_data_url, setting=_setting, one_line=one_line, colour=colour)
    templates.globals.update(
        numeric_columns=numeric_columns,
        signature=SIGNATURE,
        iou_table=iou_table,
        confusion_table=confusion_table,
    )
    return templates.get_template(name)


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)


# The page's gallery of each method's best and worst items.


@dataclass(frozen=True)
class _Card:
    """One item: its id and score, and JPEG files of its image, truth and prediction."""

    id: str
    score: float
    pictures: tuple[bytes, ...]


def _best_and_worst(
    run: Run, dataset: Dataset, predictions: Predictions, methods: int, truth: LabelTruth | None
) -> dict[str, list[_Card]]:
    """The cards at both ends of a run's ranking; fewer if many `methods` share the page."""
    scores = TASKS[run.task].item_scores(run.counts)
    order = np.argsort(-scores, kind="stable").tolist()
    each = max(1, min(_MOST_EACH_END, _MOST_CARDS // (2 * methods), len(order) // 2))
    ends = {"Best": order[:each], "Worst": order[each:][::-1][:each]}
    cards: dict[str, list[_Card]] = {}
    for end, indices in ends.items():
        for index in indices:
            if (prediction := predictions(run, index)) is not None:
                if truth is None:
                    maps = _maps(run, dataset, index, prediction)
                else:
                    maps = truth.pictures(index, prediction)
                pictures = _pictures(dataset, index, maps)
                cards.setdefault(end, []).append(_Card(run.ids[index], scores[index], pictures))
    return cards


def _maps(run: Run, dataset: Dataset, index: int, prediction: Any) -> list[NDArray[np.uint8]]:
    """The truth and the prediction of lines, areas or a mask."""
    target = "areas" if run.task == "masks" else run.protocol.get("target", dataset.target)
    ignore = None if dataset.ignore is None else dataset.ignore[index]
    label = clear_ignored(dataset.labels[index], ignore)
    truth = np.array(annotator_maps(label, target), np.float32).mean(axis=0)
    if is_segmentation_list(prediction):
        prediction = np.mean([region_borders(one) for one in prediction], axis=0)
    found = as_soft_map(prediction).astype(np.float32)
    if run.task == "boundaries":
        maps = [_lines(truth), _lines(found)]
    else:
        ignored, wanted = ignored_pixels(label, target, ignore), truth >= 0.5
        palette = np.array(list(_VERDICTS.values()), np.uint8)
        verdicts = [3 * wanted, (found >= 0.5) + 2 * wanted]
        maps = [palette[v if ignored is None else np.where(ignored, -1, v)] for v in verdicts]
    return maps


def _pictures(dataset: Dataset, index: int, maps: list[NDArray[np.uint8]]) -> tuple[bytes, ...]:
    crop = _around(None if dataset.windows is None else dataset.windows[index], maps[0].shape[:2])
    return tuple(_jpeg(one[crop]) for one in (_photograph(dataset.images[index]), *maps))


def _photograph(image: Any) -> NDArray[np.uint8]:
    pixels = check_image(image)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    return to_uint8(pixels, fit_window([pixels])).reshape(pixels.shape)


def _lines(strength: NDArray) -> NDArray[np.uint8]:
    """Dark lines on white, widened so that they survive scaling down."""
    width = int(np.ceil(max(strength.shape) / _SIDE))
    wide = cv2.dilate(strength, np.ones((width, width), np.uint8))
    return (255 * (1 - wide / (wide.max() or 1))).astype(np.uint8)


def _around(window: Any, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The part of the image to show: an object's window with a margin, or all of it."""
    if window is None:
        return (slice(None),)
    x0, y0, x1, y1 = window
    margin = _WINDOW_MARGIN * max(x1 - x0, y1 - y0)
    return tuple(
        slice(int(np.clip(low - margin, 0, size - 1)), int(np.clip(high + margin + 1, 1, size)))
        for low, high, size in zip((y0, x0), (y1, x1), shape, strict=True)
    )


def _jpeg(pixels: NDArray[np.uint8]) -> bytes:
    picture, stream = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(stream, "JPEG", quality=75, optimize=True)
    return stream.getvalue()
