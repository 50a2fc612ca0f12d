"""Bootstrap intervals, and paired differences between runs of the same items."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from learnseg.compare.runs import Run
from learnseg.compare.tasks import TASKS

RESAMPLES = 1000
# With fewer independent units, percentile intervals are far too narrow.
FEWEST_UNITS = 5
_PERCENTILES = (2.5, 97.5)
# The sets whose ids are a photograph's or clip's name, an underscore and a number.
_NUMBERED_ITEMS = ("pedestrians", "cars", "davis", "middlebury")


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
    """

    run: Run
    number: int
    scores: dict[str, Estimate]
    difference: Estimate | None

    @property
    def headline(self) -> Estimate:
        return self.scores[TASKS[self.run.task].headline]

    @property
    def seconds(self) -> float | None:
        """The median time of a prediction."""
        return None if self.run.seconds is None else float(np.median(self.run.seconds))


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


def units(run: Run) -> list[NDArray[np.intp]]:
    """The items' positions, gathered by the photograph or clip that they come from."""
    positions: dict[str, list[int]] = {}
    for index, item in enumerate(run.ids):
        unit = item.rpartition("_")[0] if run.dataset in _NUMBERED_ITEMS else ""
        positions.setdefault(unit or item, []).append(index)
    return [np.array(found) for found in positions.values()]


def rank(runs: Sequence[Run], seed: int = 0) -> list[Standing]:
    """Score comparable runs on the same resamples, and order them from the best down."""
    task, groups = TASKS[runs[0].task], units(runs[0])
    count = RESAMPLES if len(groups) >= FEWEST_UNITS else 0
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
    for setting in sorted({*one.protocol, *other.protocol} - {"name"}):
        if not np.array_equal(one.protocol.get(setting, ()), other.protocol.get(setting, ())):
            return f"their protocols differ in {setting!r}"
    if one.data_digest and other.data_digest and one.data_digest != other.data_digest:
        return "their labels, ignore masks or windows differ"
    return None
