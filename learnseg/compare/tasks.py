"""How each kind of prediction is counted item by item, and how counts become scores."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from learnseg.labels.objects import read_objects
from learnseg.metrics import BoundaryCounts, Protocol, count_matches, evaluate_classes
from learnseg.metrics.boundaries import best_points, pool_table, rates
from learnseg.metrics.classes import mean_iou
from learnseg.metrics.detections import (
    DetectionCounts,
    TrueObjects,
    count_detections,
    pool_detections,
    precision_and_recall,
    scored_masks,
)
from learnseg.metrics.instances import InstanceCounts, count_instances, pool_instances
from learnseg.metrics.masks import (
    CONTOUR_SCORES,
    MASK_COUNTS,
    count_areas,
    count_mask,
    pool_areas,
    pool_masks,
)
from learnseg.metrics.protocols import DEFAULT_PROTOCOL
from learnseg.metrics.regions import pool_columns, region_curves

Counts = Mapping[str, NDArray]  # The first axis of each array is the item.

REGION_AXES = {"covering": 2, "pri": 2, "vi": 2, "covering_best": 1, "weight": 1}
_BSDS = DEFAULT_PROTOCOL


class Curve(NamedTuple):
    """Pooled rates, with one entry a threshold, from the lowest threshold up."""

    recall: NDArray
    precision: NDArray
    f: NDArray


class Task(ABC):
    """A kind of prediction and its scores.

    Attributes
    ----------
    name : str
    headline : str
        The score that methods are ranked by; higher is better.
    titles : dict
        What tables call each score, in the order of `scores`.
    lower_is_better : tuple of str
    axes : dict
        The number of axes of each array of counts.
    optional_axes : tuple of dict
        The same for groups of arrays that a run may lack.
    options : tuple of str
        The options of `compare_methods` for matching and regions that apply. Others are refused.
    item : str
        What reports call one item.

    Examples
    --------
    >>> counts = TASKS["areas"].count(np.eye(4), np.eye(4, dtype=bool))
    >>> TASKS["areas"].scores({name: np.array([row]) for name, row in counts.items()})["f1"]
    1.0
    """

    name: str
    headline: str
    titles: ClassVar[dict[str, str]]
    axes: ClassVar[dict[str, int]]
    lower_is_better: tuple[str, ...] = ()
    optional_axes: tuple[dict[str, int], ...] = ()
    options: tuple[str, ...] = ()
    item: str = "image"

    @abstractmethod
    def count(
        self, prediction: Any, truth: Any, *, protocol: Protocol, target: str, ignore: Any
    ) -> dict[str, Any]:
        """Count one item.

        Parameters
        ----------
        prediction, truth : array, or list of arrays
        protocol : Protocol
        target : str
            What the truth shows.
        ignore : array or None
            The pixels to leave out.

        Returns
        -------
        dict
            The item's row of each array of counts.
        """

    @abstractmethod
    def scores(self, counts: Counts) -> dict[str, float]:
        """Pool any selection of items, with or without repeats.

        Parameters
        ----------
        counts : dict of arrays
            With one row an item, as in `Run.counts`.

        Returns
        -------
        dict of float
        """

    @abstractmethod
    def item_scores(self, counts: Counts) -> NDArray:
        """The headline score of each item on its own.

        Parameters
        ----------
        counts : dict of arrays
            With one row an item, as in `Run.counts`.

        Returns
        -------
        (n_items,) array
        """

    def curve(self, counts: Counts) -> Curve | None:
        """The precision-recall curve, if the task has one.

        Parameters
        ----------
        counts : dict of arrays
            With one row an item, as in `Run.counts`.

        Returns
        -------
        Curve or None
        """
        return None


class Boundaries(Task):
    """Soft maps of lines, under the Berkeley benchmark."""

    name, headline = "boundaries", "ods"
    lower_is_better = ("vi",)
    options = ("protocol", "tolerance", "thresholds", "suppress", "regions", "crispness")
    optional_axes = (REGION_AXES, {"crispness": 1, "marked": 1})
    titles: ClassVar = {"ods": "ODS", "ois": "OIS", "ap": "AP", "r50": "R50"} | {
        "crispness": "Crispness",
        "covering": "Covering",
        "pri": "PRI",
        "vi": "VI",
    }
    axes: ClassVar = {"matched_truth": 2, "truth": 1, "matched_predicted": 2, "predicted": 2}

    def count(
        self,
        prediction: Any,
        truth: Any,
        *,
        protocol: Protocol = _BSDS,
        target: str = "lines",
        ignore: Any = None,
    ) -> dict[str, Any]:
        found = count_matches(prediction, truth, protocol=protocol, ignore=ignore, target=target)
        return self.row(found)

    def row(self, found: BoundaryCounts) -> dict[str, Any]:
        """An image's counts as a run keeps them."""
        return {name: getattr(found, name) for name in self.axes} | {"truth": found.truth[0]}

    def count_regions(
        self, regions: Any, truth: Any, *, protocol: Protocol = _BSDS, ignore: Any = None
    ) -> dict[str, Any]:
        """Further rows, with which `scores` adds covering, PRI and VI, each at its ODS."""
        found = region_curves(
            regions, truth, thresholds=np.array(protocol.thresholds), ignore=ignore
        )
        return {name: getattr(found, name) for name in REGION_AXES}

    def scores(self, counts: Counts) -> dict[str, float]:
        pooled = pool_table(*self._table(counts))
        if "crispness" in counts:
            pooled["crispness"] = float(counts["crispness"].sum() / max(counts["marked"].sum(), 1))
        if "covering" in counts:
            regions = pool_columns(counts)
            pooled |= {name: regions[f"{name}_ods"] for name in ("covering", "pri", "vi")}
        return {name: pooled[name] for name in self.titles if name in pooled}

    def item_scores(self, counts: Counts) -> NDArray:
        return np.array([point.f for point in best_points(*self._table(counts))])

    def curve(self, counts: Counts) -> Curve:
        return Curve(*rates(self._table(counts)[0].sum(axis=1)))

    def _table(self, counts: Counts) -> tuple[NDArray, NDArray]:
        """The counts by kind, item and threshold, and the thresholds' numbers."""
        rows = [counts[name].reshape(len(counts[name]), -1) for name in self.axes]
        table = np.stack(np.broadcast_arrays(*rows))
        return table, np.arange(table.shape[2])


class Areas(Task):
    """Maps of areas, cut at 0.5 and scored over all pixels together."""

    name, headline = "areas", "f1"
    titles: ClassVar = {"f1": "Pixel F1", "precision": "Precision", "recall": "Recall"}
    axes: ClassVar = dict.fromkeys(("hits", "predicted", "truth"), 1)

    def count(
        self,
        prediction: Any,
        truth: Any,
        *,
        protocol: Protocol = _BSDS,
        target: str = "areas",
        ignore: Any = None,
    ) -> dict[str, Any]:
        row = count_areas(prediction, truth, ignore=ignore, target=target)
        return dict(zip(self.axes, row, strict=True))

    def scores(self, counts: Counts) -> dict[str, float]:
        pooled = asdict(pool_areas(_rows(counts, self.axes)))
        return {name: pooled[name] for name in self.titles}

    def item_scores(self, counts: Counts) -> NDArray:
        # An item with nothing to find, where nothing was found, is no failure.
        rows = _rows(counts, self.axes)
        return np.array([pool_areas([row]).f1 if row.any() else 1.0 for row in rows])


class Masks(Task):
    """One mask an object, scored object by object."""

    name, headline = "masks", "iou"
    options, item = ("protocol", "tolerance"), "object"
    titles: ClassVar = {
        "iou": "Mean IoU",
        "pixel_accuracy": "Pixel accuracy",
        "boundary_f": "Boundary F",
        "boundary_iou": "Boundary IoU",
        "davis_f": "DAVIS F",
    }
    optional_axes = (dict.fromkeys(CONTOUR_SCORES, 1),)
    axes: ClassVar = dict.fromkeys(MASK_COUNTS, 1)

    def count(
        self,
        prediction: Any,
        truth: Any,
        *,
        protocol: Protocol = _BSDS,
        target: str = "areas",
        ignore: Any = None,
    ) -> dict[str, Any]:
        row = count_mask(prediction, truth, protocol=protocol, ignore=ignore)
        return dict(zip([*self.axes, *CONTOUR_SCORES], row, strict=True))

    def scores(self, counts: Counts) -> dict[str, float]:
        pooled = pool_masks(_rows(counts, self.axes))
        scores = {name: getattr(pooled, name) for name in self.titles if name not in CONTOUR_SCORES}
        return scores | {n: float(counts[n].mean()) for n in CONTOUR_SCORES if n in counts}

    def item_scores(self, counts: Counts) -> NDArray:
        return pool_masks(_rows(counts, self.axes)).per_object[:, 0]


class ClassMaps(Task):
    """A class for every pixel, scored over all pixels together."""

    name, headline = "classes", "mean_iou"
    titles: ClassVar = {"mean_iou": "Mean IoU", "accuracy": "Pixel accuracy"}
    axes: ClassVar = {"confusion": 3}

    def count(
        self,
        prediction: Any,
        truth: Any,
        *,
        protocol: Protocol = _BSDS,
        target: str = "classes",
        ignore: Any = None,
    ) -> dict[str, Any]:
        return {"confusion": evaluate_classes([prediction], [truth], ignore=[ignore]).confusion}

    def scores(self, counts: Counts) -> dict[str, float]:
        confusion = counts["confusion"].sum(axis=0)
        accuracy = float(confusion.trace() / max(confusion.sum(), 1))
        return {"mean_iou": float(np.nan_to_num(mean_iou(confusion))), "accuracy": accuracy}

    def item_scores(self, counts: Counts) -> NDArray:
        # An item with no labelled pixel has no fault.
        return np.nan_to_num(list(map(mean_iou, counts["confusion"])), nan=1)


class Instances(Task):
    """Numbered objects, matched one to one."""

    name, headline = "instances", "f1"
    lower_is_better = ("vi",)
    titles: ClassVar = {"f1": "F1", "precision": "Precision", "recall": "Recall"} | {
        "average_precision": "AP",
        "rand_f": "Rand F",
        "vi": "VI",
    }
    axes: ClassVar = dict.fromkeys(InstanceCounts._fields, 1) | {"matched": 2}

    def count(
        self,
        prediction: Any,
        truth: Any,
        *,
        protocol: Protocol = _BSDS,
        target: str = "auto",
        ignore: Any = None,
    ) -> dict[str, Any]:
        ids, target = read_objects([truth], [ignore], target)
        return count_instances(prediction, ids[0], target)._asdict()

    def scores(self, counts: Counts) -> dict[str, float]:
        pooled = pool_instances(counts)
        return {name: pooled[name] for name in self.titles}

    def item_scores(self, counts: Counts) -> NDArray:
        objects = counts["n_true"] + counts["n_predicted"]
        return np.where(objects, 2 * counts["matched"][:, 0] / np.maximum(objects, 1), 1)


class Detections(Task):
    """Objects of one class with scores, found with no windows, under COCO's mask AP."""

    name, headline = "detections", "ap50"
    titles: ClassVar = {"ap50": "Mask AP50", "ap": "Mask AP", "ap75": "Mask AP75"} | {
        "recall": "Recall",
        "union_iou": "Union IoU",
    }
    axes: ClassVar = dict.fromkeys(DetectionCounts._fields, 1) | dict.fromkeys(
        ("scores", "hits", "false_alarms"), 2
    )

    def count(
        self,
        prediction: Any,
        truth: Any,
        *,
        protocol: Protocol = _BSDS,
        target: str = "objects",
        ignore: Any = None,
    ) -> dict[str, Any]:
        ids = read_objects([truth], [ignore], "objects")[0][0]
        return count_detections(scored_masks(prediction), TrueObjects.of(ids))._asdict()

    def scores(self, counts: Counts) -> dict[str, float]:
        pooled = pool_detections(counts)
        return {name: pooled[name] for name in self.titles}

    def item_scores(self, counts: Counts) -> NDArray:
        # Where there is no object, there is no AP: finding nothing scores 1, and anything else 0.
        items = [
            {name: rows[[i]] for name, rows in counts.items()} for i in range(len(counts["hits"]))
        ]
        ap50 = [pool_detections(item)["ap50"] for item in items]
        return np.where(counts["n_true"], ap50, counts["union_iou"])

    def curve(self, counts: Counts) -> Curve:
        precision, recall = (np.append(0, rows[0])[::-1] for rows in precision_and_recall(counts))
        return Curve(recall, precision, 2 * recall * precision / (recall + precision + 1e-12))


def _rows(counts: Counts, names: Mapping[str, int]) -> NDArray:
    return np.column_stack([counts[name] for name in names])


BOUNDARIES = Boundaries()
TASKS: dict[str, Task] = {
    task.name: task
    for task in (BOUNDARIES, Areas(), Masks(), ClassMaps(), Instances(), Detections())
}
