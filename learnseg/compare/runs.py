"""The result of one method on one data set, and its record."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learnseg.compare.tasks import TASKS
from learnseg.fingerprints import series_name
from learnseg.io.files import PathLike, reading
from learnseg.io.records import read_record, write_record

KIND = "run"
_NUMBER = int | float | None
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("name", "task", "dataset", "split", "credit", "data_digest"), str),
    **dict.fromkeys(("counts", "parameters", "protocol", "versions", "hardware"), dict),
    "ids": list,
    "training_seconds": _NUMBER,
    "seed": int | None,
    "pretrained": bool,
}
# Older records lack these.
_LATER_TYPES: dict[str, Any] = {
    "clock": str,
    "subset_of": int | None,
    "seen": list,
    "groups": list | None,
}
# The sets whose ids are a photograph's or clip's name, an underscore and a number.
_NUMBERED_ITEMS = ("pedestrians", "cars", "davis", "middlebury")
_ONE_STACK = ("few-membranes",)


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """One method on one data set.

    Attributes
    ----------
    name : str
        What reports call the method.
    task : str
        A key of `TASKS`.
    dataset, split, credit : str
    ids : list of str
        The items that were scored.
    counts : dict of arrays
        With one row an item: enough for `TASKS[task].scores` to score any selection of them.
    seconds : array of float or None
        Each item's prediction on one thread, after a warm-up. None for a folder of predictions.
    clock : {"processor", "elapsed", ""}
        That of `seconds`: processor time for learnseg's estimators, and elapsed time for other
        code, which may wait for a GPU. Records of version 0.1.0 do not say.
    elapsed_seconds : array of float or None
        The elapsed times, whatever the `clock`.
    training_seconds : float or None
        None unless the method was trained for this run.
    parameters : dict
    seed : int or None
    protocol : dict
        ``target``; where lines are matched ``name`` and ``tolerance``; and for boundaries
        ``thresholds`` (a list) and ``suppress`` (False or the recipe's name). Loose ``windows``,
        a ``unit`` of pixels and ``thin_truth`` are noted too.
    versions, hardware : dict
    pretrained : bool
        Whether the method uses something that was trained on outside data.
    data_digest : str
        Of the labels, ignore masks and windows. Runs with equal digests met the same truth.
    subset_of : int or None
        The number of items in the data, if only a subset of them was scored.
    seen : list of str
        The ids of the items that the method was trained on. Reports mark a run that has any.
    groups : list of int or None
        For each item, a number that it shares with related ones. If None, only the ids tell.

    Examples
    --------
    >>> counts = {"hits": np.array([8]), "predicted": np.array([10]), "truth": np.array([10])}
    >>> Run(name="mine", task="areas", dataset="roads", ids=["a"], counts=counts).scores["f1"]
    0.8
    """

    name: str
    task: str
    dataset: str
    split: str = ""
    credit: str = field(default="", repr=False)
    ids: list[str] = field(repr=False)
    counts: dict[str, NDArray] = field(repr=False)
    seconds: NDArray[np.float64] | None = field(default=None, repr=False)
    training_seconds: float | None = field(default=None, repr=False)
    parameters: dict[str, Any] = field(default_factory=dict, repr=False)
    seed: int | None = field(default=None, repr=False)
    protocol: dict[str, Any] = field(default_factory=dict, repr=False)
    versions: dict[str, str] = field(default_factory=dict, repr=False)
    hardware: dict[str, Any] = field(default_factory=dict, repr=False)
    pretrained: bool = field(default=False, repr=False)
    data_digest: str = field(default="", repr=False)
    clock: str = field(default="", repr=False)
    elapsed_seconds: NDArray[np.float64] | None = field(default=None, repr=False)
    subset_of: int | None = field(default=None, repr=False)
    seen: list[str] = field(default_factory=list, repr=False)
    groups: list[int] | None = field(default=None, repr=False)

    @property
    def marks(self) -> str:
        """What follows its name in tables and plots: † if pretrained, and ‡ if it saw the items."""
        return "†" * self.pretrained + "‡" * bool(self.seen)

    @property
    def scores(self) -> dict[str, float]:
        """The task's scores over all items."""
        return TASKS[self.task].scores(self.counts)

    @property
    def suppression(self) -> str | None:
        """The name of the suppression that the maps went through, "none", or None if unknown."""
        recipe = self.protocol.get("suppress")
        # Version 0.1.0 had only the one recipe.
        return None if recipe is None else "hessian" if recipe is True else recipe or "none"

    def save(self, path: PathLike) -> None:
        """Write a JSON record, atomically. Its ``scores`` are for readers; `load` recounts them.

        Parameters
        ----------
        path : str or path
        """
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        environment = {name: values.pop(name) for name in ("versions", "hardware")}
        write_record(path, KIND, {"name": self.name, "scores": self.scores, **values}, environment)

    @classmethod
    def load(cls, path: PathLike) -> "Run":
        """Read and check a record that `save` wrote.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        Run
        """
        record = read_record(path)
        with reading(path):
            if record.get("kind") != KIND:
                raise ValueError(f"this is a record of {record.get('kind')}, not of a compared run")
            environment = record.get("environment")
            record |= environment if isinstance(environment, dict) else {}
            types = _TYPES | {name: kind for name, kind in _LATER_TYPES.items() if name in record}
            for name, kind in types.items():
                if name not in record or not isinstance(record[name], kind):
                    raise ValueError(f"the record's {name!r} is missing or damaged")
            ids = record["ids"]
            if not ids or not all(isinstance(one, str) for one in ids):
                raise ValueError("the record's 'ids' is missing or damaged")
            if record.get("groups") is not None:
                _checked_array("groups", record["groups"], 1, len(ids))
            values = {name: record[name] for name in types}
            values["counts"] = _checked_counts(record["task"], record["counts"], len(ids))
            for name in ("seconds", "elapsed_seconds"):
                if record.get(name) is not None:
                    values[name] = _checked_array(name, record[name], 1, len(ids))
            return cls(**values)


def protocol_mismatch(one: dict[str, Any], other: dict[str, Any]) -> str | None:
    """The first setting that keeps two runs from being compared, with both its values.

    Suppression is a step of each method, and thinned truth shows in the counts.
    """
    unstated = {"unit": "diagonal", "windows": "tight"}
    for setting in sorted({*one, *other} - {"name", "suppress", "thin_truth"}, reverse=True):
        values: list[Any] = [
            protocol.get(setting, unstated.get(setting)) for protocol in (one, other)
        ]
        if not np.array_equal(*values):
            shown = [f"{len(value)} values" if np.ndim(value) else value for value in values]
            return f"{setting!r} ({shown[0]} against {shown[1]})"
    return None


def groups_by_id(dataset: str, ids: Sequence[str]) -> list[str]:
    """For each item, the photograph, clip or stack that its id names."""
    if dataset in _NUMBERED_ITEMS:
        return [item.rpartition("_")[0] or item for item in ids]
    return [dataset if dataset in _ONE_STACK else series_name(item) for item in ids]


def _checked_counts(task: str, stored: dict[str, Any], items: int) -> dict[str, NDArray]:
    if task not in TASKS:
        raise ValueError(f"the task {task!r} is unknown to this version of learnseg")
    optional = [group for group in TASKS[task].optional_axes if next(iter(group)) in stored]
    groups = [TASKS[task].axes, *optional]
    counts: dict[str, NDArray] = {}
    for group in groups:
        arrays = {
            name: _checked_array(name, stored.get(name), group[name], items) for name in group
        }
        if len({array.shape for array in arrays.values() if array.ndim == 2}) > 1:
            raise ValueError("the record's counts differ in their number of thresholds")
        counts |= arrays
    return counts


def _checked_array(name: str, stored: Any, axes: int, items: int) -> NDArray:
    damaged = ValueError(f"the record's {name!r} does not hold counts or times for {items} items")
    try:
        array = np.array(stored)
    except ValueError:  # Rows of unequal length.
        raise damaged from None
    if array.dtype.kind not in "if" or array.ndim != axes or len(array) != items or not array.size:
        raise damaged
    if not (np.isfinite(array) & (array > -1e-9)).all():
        raise damaged
    return array
