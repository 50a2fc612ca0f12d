"""A precision-recall figure from scores and published curves, with no comparison behind it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from learnseg.compare.published import HUMANS, read_published

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIDE = 3.8  # Of new axes, in inches.


def plot_precision_recall(
    methods: Mapping[str, Any], ax: "Axes | None" = None, *, humans: bool = False
) -> "Axes":
    """Draw precision-recall curves over lines of equal F, with each method's ODS in the legend.

    Parameters
    ----------
    methods : dict
        For each name a `BoundaryScores`, or the path of a published ``NAME_bdry_thr.txt``.
    ax : matplotlib.axes.Axes, optional
        By default those of a new pyplot figure.
    humans : bool, default False
        Mark how well the annotators of BSDS500 agree with each other. It holds for no other data.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from learnseg import evaluate_boundaries
    >>> scores = evaluate_boundaries([0.9 * np.eye(20)], [np.eye(20)])
    >>> plot_precision_recall({"ours": scores}, Figure().add_subplot()).get_xlabel()
    'Recall'
    """
    # Imported late, since a comparison needs no matplotlib until it is drawn.
    from learnseg.compare.plots import Trace, curve_geometry, plot_traces, published_traces

    traces: list[Trace] = []
    figures = [HUMANS] * humans
    for name, method in methods.items():
        if isinstance(method, str | os.PathLike):
            figures.append(replace(read_published(method), name=name))
        elif hasattr(method, "ods_recall"):
            geometry = curve_geometry(method.recall, method.precision)
            traces.append(Trace(name, len(traces), method.ods, **geometry))
        else:
            raise TypeError(f"{name} is a {type(method).__name__}, not BoundaryScores or a path")
    traces = sorted(traces + published_traces(figures), key=lambda trace: -trace.score)
    return draw_on(ax, partial(plot_traces, traces, "ODS"))


def draw_on(ax: "Axes | None", plot: Callable[..., "Axes"]) -> "Axes":
    """Draw on `ax`, or in a new pyplot figure that just holds the labels and the legend."""
    if ax is not None:
        return plot(ax=ax)
    from matplotlib import pyplot

    figure = pyplot.figure(figsize=(_SIDE, _SIDE))
    axes = plot(ax=figure.add_axes((0, 0, 1, 1)))
    x, y, width, height = figure.get_tightbbox().padded(0.05).bounds
    figure.set_size_inches(width, height)
    axes.set_position((-x / width, -y / height, _SIDE / width, _SIDE / height))
    return axes
