"""Which plots a comparison gets, and the numbers and caption of each."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learnseg.compare import plots
from learnseg.compare.plots import Plot, Trace
from learnseg.compare.statistics import Standing
from learnseg.compare.summary import Summary
from learnseg.datasets import load_published_curves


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
    found = {"curves": _overlaps(summary) if summary.task.name == "masks" else _curves(summary)}
    if timed := [
        _trace(s, point=(s.seconds, s.headline.value), interval=s.headline.interval)
        for s in standings
        if s.seconds
    ]:
        found["time"] = Chart(
            "Accuracy against time",
            f"Median time on one thread; up and left is better. Bars are 95% intervals of {score}."
            + " Methods without a time are left out." * (len(timed) < len(standings)),
            partial(plots.plot_time, timed, score, summary.item),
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
            partial(plots.plot_differences, behind, score, summary.best.name),
        )
    return found


def _trace(standing: Standing, **geometry: Any) -> Trace:
    run = standing.run
    score = standing.headline.value
    return Trace(run.name, standing.number, score, pretrained=run.pretrained, **geometry)


def _curves(summary: Summary) -> Chart:
    traces = []
    for standing in summary.standings:
        curve, scores = summary.task.curve(standing.run.counts), standing.scores
        if curve is None:
            point = scores["recall"].value, scores["precision"].value
            traces.append(_trace(standing, point=point))
        else:
            traces.append(_trace(standing, **_geometry(curve.recall, curve.precision)))
    curves = _published_curves() if summary.published else {}
    for number, one in enumerate(one for one in summary.published if one.curve in curves):
        geometry = _geometry(*curves[one.curve])
        score = float(one.scores["ods"])
        traces.append(
            Trace(one.name, number, score, published=True, pretrained=one.pretrained, **geometry)
        )
    marker = "best threshold" if traces[0].curve else "maps cut at 0.5"
    return Chart(
        "Precision and recall",
        f"Markers show each method's {marker}. Pale green lines join points of equal F."
        + " Dashed curves are published, from Yun Liu's collection." * bool(curves),
        partial(plots.plot_precision_recall, traces, summary.headline),
    )


def _published_curves() -> dict[str, tuple[NDArray, NDArray]]:
    try:
        return load_published_curves()
    except FileNotFoundError:  # They are a data set of their own, which few users have.
        return {}


def _geometry(recall: NDArray, precision: NDArray) -> dict[str, Any]:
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
        partial(plots.plot_overlaps, traces, summary.headline),
    )
