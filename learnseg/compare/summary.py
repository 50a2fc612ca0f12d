"""What a comparison's tables and notes say, whatever their format."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from learnseg.compare.published import Published, published_beside
from learnseg.compare.runs import Run, groups_by_id, protocol_mismatch
from learnseg.compare.tables import Figures
from learnseg.compare.tasks import TASKS, Task
from learnseg.fingerprints import merge_groups

_RESAMPLES = 1000
# With fewer independent units, percentile intervals are far too narrow.
_FEWEST_UNITS = 5
_PERCENTILES = (2.5, 97.5)


class Estimate(NamedTuple):
    """A value and its 95% interval, whose ends are None if there are too few items for one."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.low is None or self.high is None else (self.low, self.high)


@dataclass(frozen=True)
class Standing:
    """How one run did among the others.

    Attributes
    ----------
    run : Run
    number : int
        Its position among the runs as they were given.
    scores : dict of Estimate
    difference : Estimate or None
        Its headline score less the best run's. None for the best run.
    seconds : float or None
        The median time of a prediction, on the clock that all the runs are shown on.
    """

    run: Run
    number: int
    scores: dict[str, Estimate]
    difference: Estimate | None
    seconds: float | None

    @property
    def headline(self) -> Estimate:
        return self.scores[TASKS[self.run.task].headline]


def summarize(runs: Sequence[Run], seed: int, given: Sequence[Published] = ()) -> "Summary":
    """Rank comparable runs, and find the published figures that may stand beside them."""
    return Summary(_rank(runs, seed), published_beside(runs[0], given))


@dataclass(frozen=True)
class Summary:
    """Ranked runs, and the published figures that may stand beside them."""

    standings: Sequence[Standing]
    published: Sequence[Published]

    @property
    def best(self) -> Run:
        return self.standings[0].run

    @property
    def task(self) -> Task:
        return TASKS[self.best.task]

    @property
    def headline(self) -> str:
        """The title of the score that ranks the methods."""
        return self.task.titles[self.task.headline]

    @property
    def item(self) -> str:
        return self.task.item

    @property
    def titles(self) -> dict[str, str]:
        """The scores that any run has, the headline first."""
        present = {name for standing in self.standings for name in standing.scores}
        return {name: title for name, title in self.task.titles.items() if name in present}

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(figure.source for figure in self.published))

    @property
    def class_names(self) -> list[str]:
        count = self.best.counts["confusion"].shape[1]
        return self.best.protocol.get("classes") or list(map(str, range(count)))

    @cached_property
    def confusions(self) -> dict[str, NDArray]:
        """Each run's confusion matrix over all items, if the task is classes."""
        runs = (s.run for s in self.standings if "confusion" in s.run.counts)
        return {run.name: run.counts["confusion"].sum(axis=0) for run in runs}

    def subject(self) -> str:
        """The data set, its split and its size."""
        count = len(self.best.ids)
        name = f"{self.best.dataset} {self.best.split}".strip()
        if whole := max(standing.run.subset_of or 0 for standing in self.standings):
            return f"{name}, a subset: {count} of {whole} {self.item}s"
        return f"{name}, {count} {self.item}{'s' * (count != 1)}"

    def protocol(self) -> str:
        """How predictions were scored."""
        # A record of version 0.1.0 does not say that its truth was thinned.
        settings = max((s.run.protocol for s in self.standings), key=lambda p: "thin_truth" in p)
        parts = [settings["name"]] if "name" in settings else []
        if "target" in settings and self.task.name != "masks":
            parts.append(f"labels as {settings['target']}")
        if "tolerance" in settings:
            unit = "pixels" if settings.get("unit") == "pixels" else "of the diagonal"
            parts.append(f"tolerance {settings['tolerance']:g} {unit}")
        if "thresholds" in settings:
            parts.append(f"{len(settings['thresholds'])} thresholds")
        if "windows" in settings:
            parts.append(f"{settings['windows']} windows")
        return ", ".join(parts)

    def values(self, standing: Standing) -> dict[str, Any]:
        """A run's row in plain values."""
        run, scores = standing.run, standing.scores
        row = {"method": run.name, "source": "measured", "pretrained": run.pretrained}
        estimates = {name: scores.get(name) for name in self.titles}
        for name, estimate in (estimates | {"difference": standing.difference}).items():
            keys = name, f"{name}_low", f"{name}_high"
            row |= dict(zip(keys, estimate or (None,) * 3, strict=True))
        row |= {"seconds": standing.seconds, "training_seconds": run.training_seconds}
        row["seen"] = len(run.seen)
        if self.task.name == "boundaries":
            row |= {"suppression": run.suppression, "protocol": run.protocol.get("name")}
        return row | ({"subset_of": run.subset_of} if self.best.subset_of else {})

    def published_values(self) -> list[dict[str, Any]]:
        """The published rows, with the keys of `values`."""
        return [
            dict.fromkeys(self.values(self.standings[0]))
            | {"method": one.name, "source": f"published: {one.source}"}
            | {"pretrained": one.pretrained}
            | {name: float(one.scores[name]) for name in self.titles if name in one.scores}
            for one in self.published
        ]

    def table(
        self, *, details: bool = True, intervals: bool = True
    ) -> tuple[list[str], list[list[str]]]:
        """The header and rows that people read: runs from the best down, then published rows.

        The `details` are the other scores, the times and the published rows. With both them and
        the `intervals`, the table is too wide for a printed page.
        """
        runs, published = self.standings, self.published if details else ()
        names = [s.run.name + s.run.marks for s in runs] + [
            f"{one.name}{'†' * one.pretrained} (published [{self.sources.index(one.source) + 1}])"
            for one in published
        ]
        headline, *others = [
            (title, self._scores(name) + [Figures(one.scores.get(name, "")) for one in published])
            for name, title in self.titles.items()
        ]
        columns: list[tuple[str, Sequence[str]]] = [("Method", names), headline]
        if intervals:
            columns.append(("95% interval", [_interval(s.headline, ".3f") for s in runs]))
        if details:
            columns += others
        if intervals:
            columns.append((f"Δ {self.headline}", [_difference(s.difference) for s in runs]))
        columns.append(("Suppression", [s.run.suppression or "" for s in runs]))
        if details:
            columns.append((f"s/{self.item}", [_time(s.seconds) for s in runs]))
            columns.append(("Training s", [_time(s.run.training_seconds) for s in runs]))
        kept = [(title, cells) for title, cells in columns if any(cells)]
        rows = [
            [cells[row] if row < len(cells) else "" for _, cells in kept]
            for row in range(len(names))
        ]
        return [title for title, _ in kept], rows

    def notes(self, *, details: bool = True, intervals: bool = True) -> list[str]:
        """What a reader needs in order to understand `table`."""
        runs, published = [s.run for s in self.standings], self.published if details else ()
        notes = self._interval_notes() if intervals else []
        if details and (lower := [n for n in self.task.lower_is_better if n in self.titles]):
            notes.append(f"{', '.join(self.titles[name] for name in lower)}: lower is better.")
        if details and (timed := [s.run for s in self.standings if s.seconds is not None]):
            mixed = any(run.hardware != timed[0].hardware for run in timed)
            remarks = ", measured on different machines" * mixed
            if any(s.seconds is None and s.run.seconds is not None for s in self.standings):
                remarks += "; times on another clock are left out"
            seconds = f"{common_clock(runs)} seconds".strip()
            notes.append(f"s/{self.item}: median {seconds} on one thread{remarks}.")
        if any(run.pretrained for run in runs) or any(one.pretrained for one in published):
            notes.append("† Trained or pretrained on outside data.")
        notes += [
            f"‡ {run.name} was trained on {len(run.seen)} of these {len(run.ids)} {self.item}s, "
            "so its scores are too high."
            for run in runs
            if run.seen
        ]
        return notes + [f"[{n}] From {one}." for n, one in enumerate(self.sources, 1) if details]

    def _interval_notes(self) -> list[str]:
        count = len(independent_units(*(standing.run for standing in self.standings)))
        unit = f"{self.item}s" if count == len(self.best.ids) else "photographs, clips or stacks"
        method = (
            f"Intervals: {_RESAMPLES} bootstrap resamples of the {count} {unit}."
            if count >= _FEWEST_UNITS
            else f"Intervals need at least {_FEWEST_UNITS} {unit}."
        )
        paired = "Δ: the paired difference from the first row."
        return [method, paired] if len(self.standings) > 1 else [method]

    def _scores(self, name: str) -> list[Figures]:
        found = [s.scores[name].value for s in self.standings if name in s.scores]
        top = (min if name in self.task.lower_is_better else max)(found)
        texts = [f"{s.scores[name].value:.3f}" if name in s.scores else "" for s in self.standings]
        return [Figures(text, best=len(found) > 1 and text == f"{top:.3f}") for text in texts]


def _interval(estimate: Estimate, form: str) -> Figures:
    return Figures(f"[{estimate.low:{form}}, {estimate.high:{form}}]" if estimate.interval else "")


def _difference(estimate: Estimate | None) -> Figures:
    if estimate is None:
        return Figures("")
    return Figures(f"{estimate.value:+.3f} {_interval(estimate, '+.3f')}".strip())


def _time(seconds: float | None) -> Figures:
    if seconds is None:
        return Figures("")
    decimals = 0 if seconds >= 100 else 1 if seconds >= 10 else 3 if seconds >= 0.001 else 5
    return Figures(f"{seconds:.{decimals}f}")


# Ranking, with bootstrap intervals and paired differences.


def check_comparable(runs: Sequence[Run]) -> None:
    """Refuse runs that did not score the same items in the same way, or that share a name."""
    if not runs:
        raise ValueError("a report needs at least one run")
    names = [run.name for run in runs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two runs are named {repeated[0]!r}; give each its own name")
    for run in runs[1:]:
        if reason := _mismatch(runs[0], run):
            raise ValueError(f"{runs[0].name!r} and {run.name!r} cannot be compared: {reason}")


def independent_units(*runs: Run) -> list[NDArray[np.intp]]:
    """The items' positions, gathered by the photograph, clip or stack that they come from."""
    groups = np.array(merge_groups(*(r.groups or groups_by_id(r.dataset, r.ids) for r in runs)))
    return [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]


def common_clock(runs: Sequence[Run]) -> str:
    """The one clock that the time column uses. Only elapsed time is fair to every kind of code."""
    clocks = {run.clock for run in runs if run.seconds is not None}
    return "elapsed" if "elapsed" in clocks else "processor" if "processor" in clocks else ""


def _median_seconds(run: Run, clock: str) -> float | None:
    times = run.seconds if run.clock == clock else run.elapsed_seconds
    return None if times is None else float(np.median(times))


def _rank(runs: Sequence[Run], seed: int = 0) -> list[Standing]:
    """Score comparable runs on the same resamples, and order them from the best down."""
    task, groups = TASKS[runs[0].task], independent_units(*runs)
    count = _RESAMPLES if len(groups) >= _FEWEST_UNITS else 0
    draws = np.random.default_rng(seed).integers(len(groups), size=(count, len(groups)))
    resamples = [np.concatenate([groups[unit] for unit in draw]) for draw in draws]
    values = [run.scores for run in runs]
    samples = [_resampled(run, resamples) for run in runs]
    key = task.headline
    order = sorted(range(len(runs)), key=lambda number: -values[number][key])
    best = order[0]
    return [
        Standing(
            runs[n],
            n,
            {name: _estimate(value, samples[n][name]) for name, value in values[n].items()},
            None
            if n == best
            else _estimate(
                values[n][key] - values[best][key], samples[n][key] - samples[best][key]
            ),
            _median_seconds(runs[n], common_clock(runs)),
        )
        for n in order
    ]


def _resampled(run: Run, resamples: list[NDArray]) -> dict[str, NDArray]:
    """Each score on each resample. ODS chooses its threshold anew each time."""
    pooled = [
        TASKS[run.task].scores({name: rows[items] for name, rows in run.counts.items()})
        for items in resamples
    ]
    return {name: np.array([scores[name] for scores in pooled]) for name in run.scores}


def _estimate(value: float, samples: NDArray) -> Estimate:
    ends = np.percentile(samples, _PERCENTILES).tolist() if samples.size else []
    return Estimate(float(value), *ends)


def _mismatch(one: Run, other: Run) -> str | None:
    for field, title in (("task", "tasks"), ("dataset", "data sets"), ("split", "splits")):
        if getattr(one, field) != getattr(other, field):
            return f"their {title} are {getattr(one, field)!r} and {getattr(other, field)!r}"
    if list(one.ids) != list(other.ids):
        if stray := sorted(set(one.ids) ^ set(other.ids)):
            return f"only one of them scored the item {stray[0]!r}"
        return "they list their items in different orders"
    if setting := protocol_mismatch(one.protocol, other.protocol):
        return f"their protocols differ in {setting}"
    if one.data_digest and other.data_digest and one.data_digest != other.data_digest:
        return "their labels, ignore masks or windows differ"
    of_truth = (
        one.counts.keys() & {"truth", "n_true"} if one.data_digest and other.data_digest else ()
    )
    if not all(np.array_equal(one.counts[name], other.counts[name]) for name in of_truth):
        return (
            "they read the same labels differently: with another void or background, or with "
            "protocols that differ in 'thin_truth'"
        )
    return None
