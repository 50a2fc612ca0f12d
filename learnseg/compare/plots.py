"""The report's plots. Each draws on the axes that it is given, or on new ones without pyplot."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from learnseg.compare.published import HUMANS, Published
from learnseg.compare.summary import Standing, Summary
from learnseg.compare.tables import SIGNATURE, one_line
from learnseg.metrics.instances import IOU_THRESHOLDS, match_curves

# The first seven are Okabe and Ito's, which colour-blind readers tell apart. Markers differ too.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7b3294"),
    *("#8c510a", "#88a61b", "#b2182b", "#332288", "#44aa99", "#f781bf", "#117733"),
)
_MARKERS = "os^DvP<Xp>h"
# Published curves are thin, and differ in their dashes too, so that they survive printing in grey.
_PUBLISHED_COLOURS = ("#222222", "#7b3294", "#8c510a", "#b2182b", "#01665e", "#777777", "#332288")
_DASHES = ((5, 1.5), (1, 1.2), (6, 1.5, 1, 1.5), (2.5, 1.5), (9, 2), (5, 1.2, 1, 1.2, 1, 1.2))
_HUMAN_GREEN = "#1b7837"
_MOST_INSIDE = 13  # Lines of a legend that fit the empty corner of a precision-recall plot.
_LONGEST_NAME = 40
_DPI = 200
_METADATA: dict[str, dict[str, Any]] = {
    "pdf": {"Creator": SIGNATURE, "Producer": None, "CreationDate": None},
    "png": {},
    "svg": {"Creator": None, "Date": None, "Format": None, "Type": None},
}
# DejaVu Sans comes with matplotlib. The others add East Asian scripts on Linux, macOS and Windows.
_FONTS = (
    *("DejaVu Sans", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"),
)
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.linewidth": 0.7,
    "axes.axisbelow": True,
    "grid.color": "#ececec",
    "grid.linewidth": 0.6,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": "learnseg",
}


@dataclass(frozen=True)
class Trace:
    """One method in one plot.

    Attributes
    ----------
    name : str
    number : int
        Chooses the colour and marker, so that a method looks the same in every plot.
    score : float
    point : (x, y), optional
        Where the marker goes.
    curve : (x, y) arrays, optional
    interval : (low, high), optional
    published : bool
    marks : str
        As `Run.marks`.
    """

    name: str
    number: int
    score: float
    point: tuple[float, float] | None = None
    curve: tuple[NDArray, NDArray] | None = None
    interval: tuple[float, float] | None = None
    published: bool = False
    marks: str = ""


Plot = Callable[..., Axes]  # It takes `ax`.


@dataclass(frozen=True)
class Chart:
    """A plot that is yet to be drawn, and what the page says about it."""

    title: str
    caption: str
    plot: Plot


# By the stem of its files: a chart, and its bytes in each format.
Drawings = dict[str, tuple[Chart, dict[str, bytes]]]


def charts(summary: Summary) -> dict[str, Chart]:
    """The plots that these runs allow, by the stems of their files."""
    score, standings = summary.headline, summary.standings
    found = {}
    if summary.task.name == "masks":
        found["curves"] = _overlaps(summary)
    elif summary.task.name == "instances":
        found["curves"] = _matches(summary)
    elif summary.task.curve(summary.best.counts) or "recall" in summary.titles:
        found["curves"] = _curves(summary)
    if timed := [
        _trace(s, point=(s.seconds, s.headline.value), interval=s.headline.interval)
        for s in standings
        if s.seconds
    ]:
        found["time"] = Chart(
            "Accuracy against time",
            f"Median time on one thread; up and left is better. Bars are 95% intervals of {score}."
            + " Methods without a time are left out." * (len(timed) < len(standings)),
            partial(_plot_time, timed, score, summary.item),
        )
    if behind := [
        replace(_trace(s), score=s.difference.value, interval=s.difference.interval)
        for s in standings
        if s.difference
    ]:
        found["differences"] = Chart(
            "Paired differences",
            "Every method is scored on the same resamples. Where a 95% interval reaches zero, "
            "these items do not tell that method from the best.",
            partial(_plot_differences, behind, score, summary.best.name),
        )
    return found


def render(plot: Plot, forms: Sequence[str]) -> dict[str, bytes]:
    """Draw a plot as PDF, PNG or SVG. The same numbers give the same bytes."""
    installed = font_manager.get_font_names()
    fonts = {"font.family": [font for font in _FONTS if font in installed]}
    files = {}
    with matplotlib.style.context(["default", _STYLE, fonts]):
        figure: Any = plot().figure
        box = figure.get_tightbbox().padded(0.04)
        for form in forms:
            stream = io.BytesIO()
            figure.savefig(stream, format=form, dpi=_DPI, bbox_inches=box, metadata=_METADATA[form])
            files[form] = _with_palette(stream) if form == "png" else stream.getvalue()
    return files


def plot_traces(traces: Sequence[Trace], score: str, ax: Axes | None = None) -> Axes:
    """Curves over lines of equal F, with a marker at each method's operating point."""
    axes = _unit_square(ax, "Recall", "Precision")
    for f in np.arange(1, 10) / 10:
        recall = np.geomspace(f / (2 - f), 1, 60)
        precision = f * recall / (2 * recall - f)
        axes.plot(recall, precision, color="#cfdccf", linewidth=0.6, zorder=1)
        label = f"F = {f:.1f}" if f > 0.85 else f"{f:.1f}"
        axes.text(1.012, precision[-1], label, color="#5d7a5d", size=7, va="center")
    _draw(axes, traces)
    # The corner is free unless a curve comes near it.
    points = [np.column_stack(one) for t in traces for one in (t.curve, t.point) if one is not None]
    lines = len(traces) + 3
    is_free = not any(np.all(one < (0.5, 0.045 * lines), axis=1).any() for one in points)
    _legend(axes, traces, score, left=None if is_free and lines <= _MOST_INSIDE else 1.14)
    return axes


def _plot_overlaps(traces: Sequence[Trace], score: str, ax: Axes | None = None) -> Axes:
    """The share of objects whose IoU reaches each level."""
    axes = _unit_square(ax, "IoU threshold", "Share of objects at or above it")
    axes.grid()
    axes.set_ylim(0, 1.02)
    _draw(axes, traces)
    _legend(axes, traces, score)
    return axes


def _plot_matches(traces: Sequence[Trace], score: str, ax: Axes | None = None) -> Axes:
    """F1 of the objects, as a match comes to need more overlap."""
    axes = _axes(ax, 3.8, 3.0, "IoU that a match needs", score)
    axes.set(xlim=(0.48, 0.97), ylim=(0, 1.02))
    axes.grid()
    _draw(axes, traces)
    _legend(axes, traces, score)
    return axes


def _plot_time(traces: Sequence[Trace], score: str, item: str, ax: Axes | None = None) -> Axes:
    """Each method's score and its interval, against seconds on a logarithmic axis."""
    axes = _axes(ax, 3.8, 3.0, f"Seconds per {item}", score)
    seconds = [trace.point[0] for trace in traces if trace.point]
    axes.set(xscale="log", xlim=(min(seconds) / 2, max(seconds) * 2))
    steps = (1, 2, 5) if max(seconds) / min(seconds) < 50 else (1,)
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=steps))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.margins(y=0.1)
    axes.grid()
    for trace, x in zip(traces, seconds, strict=True):
        if trace.interval:
            axes.vlines(x, *trace.interval, color=colour(trace.number), linewidth=1.1)
    _draw(axes, traces)
    _legend(axes, traces, score)
    return axes


def _plot_differences(
    traces: Sequence[Trace], score: str, best: str, ax: Axes | None = None
) -> Axes:
    """One row a method: its paired difference from the best, with the interval."""
    label = f"Difference in {score} from {_drawable(best)}"
    axes = _axes(ax, 3.8, 0.24 * len(traces) + 0.3, label, "")
    axes.axvline(0, color="black", linewidth=0.7, linestyle=":")
    for row, trace in enumerate(traces):
        if trace.interval:
            axes.hlines(row, *trace.interval, color=colour(trace.number), linewidth=1.4)
        axes.plot(trace.score, row, **_look(trace))
    axes.set_yticks(range(len(traces)), [_label(trace) for trace in traces], parse_math=False)
    axes.set_ylim(len(traces) - 0.4, -0.6)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    return axes


def colour(number: int) -> str:
    """The colour of the method at this position."""
    return COLOURS[number % len(COLOURS)]


# Drawing.


def _with_palette(png: io.BytesIO) -> bytes:
    """The same PNG in 256 colours, at a third of the size."""
    notes, stream = PngImagePlugin.PngInfo(), io.BytesIO()
    notes.add_text("Software", SIGNATURE)
    picture = Image.open(png).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
    picture.save(stream, "PNG", pnginfo=notes, dpi=(_DPI, _DPI))
    return stream.getvalue()


def _axes(ax: Axes | None, width: float, height: float, x: str, y: str) -> Axes:
    """New axes have a fixed size in inches. Labels lie outside, and `render` takes them in."""
    axes = Figure(figsize=(width, height)).add_axes((0, 0, 1, 1)) if ax is None else ax
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y)
    return axes


def _unit_square(ax: Axes | None, x: str, y: str) -> Axes:
    axes = _axes(ax, 3.8, 3.8, x, y)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    return axes


def _look(trace: Trace) -> dict[str, Any]:
    number, ink = trace.number, colour(trace.number)
    look = {"marker": _MARKERS[number % len(_MARKERS)], "markeredgewidth": 0.7}
    if not trace.published:
        look |= {"color": ink, "linewidth": 1.7, "markersize": 6.5, "markeredgecolor": "white"}
    elif trace.curve is None:  # The annotators' agreement with each other.
        look |= {"color": _HUMAN_GREEN, "marker": "*", "markersize": 10}
    else:
        ink = _PUBLISHED_COLOURS[number % len(_PUBLISHED_COLOURS)]
        look |= {"color": ink, "linewidth": 0.9, "markersize": 4.5, "markerfacecolor": "white"}
        look["linestyle"] = 0, _DASHES[number % len(_DASHES)]
    return look | ({"linestyle": "none"} if trace.curve is None else {})


def _draw(axes: Axes, traces: Sequence[Trace]) -> None:
    for trace in reversed(traces):  # The best goes on top.
        look, layer = _look(trace), 2 if trace.published else 3
        if trace.curve is not None:
            axes.plot(*trace.curve, zorder=layer, **{**look, "marker": "none"})
        if trace.point is not None:
            axes.plot(*trace.point, zorder=layer + 2, clip_on=False, **look)


def _legend(axes: Axes, traces: Sequence[Trace], score: str, left: float | None = 1.03) -> None:
    """A legend beside the axes, where it hides nothing, or with no `left` in their lower left."""
    blank = Line2D([], [], linestyle="none")
    entries: list[tuple[Line2D, str]] = []
    for published in (False, True):
        group = [trace for trace in traces if trace.published == published]
        if published and group:
            entries += [(blank, "Published")]
        entries += [(Line2D([], [], **_look(t)), f"{t.score:.3f}  {_label(t)}") for t in group]
    for note in "† uses outside data", "‡ trained on the scored data":
        if any(note[0] in trace.marks for trace in traces):
            entries += [(blank, note)]
    place: dict[str, Any] = {"loc": "lower left", "frameon": True}
    if left is not None:
        place = {
            "loc": "upper left",
            "bbox_to_anchor": (left, 1),
            "borderaxespad": 0,
            "borderpad": 0,
        }
    legend = axes.legend(
        [blank, *(handle for handle, _ in entries)],
        ["label"] * (len(entries) + 1),
        **place,
        fontsize=8,
        labelspacing=0.35,
        handlelength=3,
        edgecolor="none",
        framealpha=0.9,
        ncols=math.ceil(len(entries) / 32),
    )
    # Set afterwards, since `legend` drops labels that start with an underscore.
    for text, (handle, label) in zip(legend.get_texts(), [(blank, score), *entries], strict=True):
        text.set(text=label, color="#555555" if handle is blank else "black", parse_math=False)


def _label(trace: Trace) -> str:
    return _drawable(trace.name) + trace.marks


def _drawable(name: str) -> str:
    """A name short enough for a legend, with the numbers of characters that no font here has."""
    fonts = [
        font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        for family in matplotlib.rcParams["font.family"]
    ]
    name = "".join(
        letter
        if any(font.get_char_index(ord(letter)) for font in fonts)
        else f"[U+{ord(letter):X}]"
        for letter in one_line(name)
    )
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"


# The numbers and caption of each chart.


def _trace(standing: Standing, **geometry: Any) -> Trace:
    run = standing.run
    score = standing.headline.value
    return Trace(run.name, standing.number, score, marks=run.marks, **geometry)


def _curves(summary: Summary) -> Chart:
    traces = []
    for standing in summary.standings:
        curve, scores = summary.task.curve(standing.run.counts), standing.scores
        if curve is None:
            point = scores["recall"].value, scores["precision"].value
            traces.append(_trace(standing, point=point))
        else:
            traces.append(_trace(standing, **curve_geometry(curve.recall, curve.precision)))
    published = published_traces(summary.published)
    marker = "best threshold" if traces[0].curve else "maps cut at 0.5"
    return Chart(
        "Precision and recall",
        f"Markers show each method's {marker}. Pale green lines join points of equal F."
        + " Dashed curves and the star for humans are published figures." * bool(published),
        partial(plot_traces, traces + published, summary.headline),
    )


def published_traces(figures: Sequence[Published]) -> list[Trace]:
    """The figures that have a curve, or a single point."""
    traces: list[Trace] = []
    for one in figures:
        if one.curve is not None:
            geometry = curve_geometry(*one.curve) | (
                {"curve": None} if one.name == HUMANS.name else {}
            )
            number, score = sum(t.curve is not None for t in traces), float(one.scores["ods"])
            marks = "†" * one.pretrained
            traces.append(Trace(one.name, number, score, published=True, marks=marks, **geometry))
    return traces


def curve_geometry(recall: NDArray, precision: NDArray) -> dict[str, Any]:
    """The curve and its best point, without the thresholds at which nothing is found."""
    kept = recall > 0
    if not kept.any():
        return {"curve": (recall[:1], precision[:1]), "point": (0, 0)}
    recall, precision = recall[kept], precision[kept]
    best = np.argmax(recall * precision / (recall + precision))
    return {"curve": (recall, precision), "point": (recall[best], precision[best])}


def _overlaps(summary: Summary) -> Chart:
    traces = []
    for standing in summary.standings:
        overlaps = np.sort(summary.task.item_scores(standing.run.counts))
        shares = np.linspace(1, 0, len(overlaps) + 1)
        steps = np.r_[0, overlaps.repeat(2), 1], shares.repeat(2)
        mean = standing.headline.value
        traces.append(_trace(standing, curve=steps, point=(mean, np.mean(overlaps >= mean))))
    return Chart(
        "Overlap",
        "The share of objects whose IoU reaches each level. Markers stand at the mean IoU, which "
        "is also the area under the curve.",
        partial(_plot_overlaps, traces, summary.headline),
    )


def _matches(summary: Summary) -> Chart:
    curves = ((s, match_curves(s.run.counts)[0]) for s in summary.standings)
    traces = [_trace(s, curve=(IOU_THRESHOLDS, f1), point=(0.5, f1[0])) for s, f1 in curves]
    return Chart(
        "Matches",
        "F1 of the objects at each IoU threshold. The table gives it at 0.5, and AP over them all.",
        partial(_plot_matches, traces, summary.headline),
    )
