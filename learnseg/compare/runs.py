"""The result of one method on one data set, and its record."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learnseg.compare.tasks import BOUNDARIES, REGION_AXES, TASKS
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
    training_seconds : float or None
        None unless the method was trained for this run.
    parameters : dict
    seed : int or None
    protocol : dict
        ``target``; where lines are matched ``name`` and ``tolerance``; and for boundaries
        ``thresholds`` (a list) and ``suppress``. Loose ``windows`` are noted too.
    versions, hardware : dict
    pretrained : bool
        Whether the method uses something that was trained on outside data.
    data_digest : str
        Of the labels, ignore masks and windows. Runs with equal digests met the same truth.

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

    @property
    def scores(self) -> dict[str, float]:
        """The task's scores over all items."""
        return TASKS[self.task].scores(self.counts)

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
            for name, kind in _TYPES.items():
                if name not in record or not isinstance(record[name], kind):
                    raise ValueError(f"the record's {name!r} is missing or damaged")
            ids, seconds = record["ids"], record.get("seconds")
            if not ids or not all(isinstance(one, str) for one in ids):
                raise ValueError("the record's 'ids' is missing or damaged")
            values = {name: record[name] for name in _TYPES}
            values["counts"] = _checked_counts(record["task"], record["counts"], len(ids))
            if seconds is not None:
                values["seconds"] = _checked_array("seconds", seconds, 1, len(ids))
            return cls(**values)


def _checked_counts(task: str, stored: dict[str, Any], items: int) -> dict[str, NDArray]:
    if task not in TASKS:
        raise ValueError(f"the task {task!r} is unknown to this version of learnseg")
    axes = TASKS[task].axes
    groups = [axes, REGION_AXES] if task == BOUNDARIES.name and "covering" in stored else [axes]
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
