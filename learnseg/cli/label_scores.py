"""What `learnseg eval` prints and records for classes, instances and detections."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from learnseg.compare.label_tables import confusion_table, iou_table
from learnseg.compare.tables import format_table
from learnseg.labels.objects import OBJECT_TARGETS
from learnseg.metrics import (
    ClassScores,
    InstanceScores,
    evaluate_classes,
    evaluate_detections,
    evaluate_instances,
)

_INSTANCE_COLUMNS = {
    "n_true": "True",
    "n_predicted": "Predicted",
    "f1": "F1",
    "average_precision": "AP",
    "rand_f": "Rand F",
    "vi": "VI",
}
_DETECTION_COLUMNS = {"n_true": "True", "n_predicted": "Predicted"} | {
    "ap50": "AP50",
    "union_iou": "Union IoU",
}


def score_labels(
    task: str, predictions: Path, truth: Path, target: str, per_image: bool, **reading: Any
) -> tuple[dict[str, Any], str]:
    """Return the record and the text for the predictions and the truth of one of these tasks."""
    if task == "classes":
        classes = evaluate_classes(predictions, truth, **reading)
        rows = [{"mean_iou": None if np.isnan(one) else one} for one in classes.per_image]
        return _finish(classes, _class_lines(classes), rows, {"mean_iou": "Mean IoU"}, per_image)
    if task == "detections":
        found = evaluate_detections(predictions, truth, **reading)
        lines = [
            f"Objects   {found.n_true} true, {found.n_predicted} predicted",
            f"Mask AP   {found.ap:.4f}  AP50 {found.ap50:.4f}  AP75 {found.ap75:.4f}",
            f"Recall    {found.recall:.4f}  at IoU 0.5",
            f"Union IoU {found.union_iou:.4f}  of the masks that score 0.5 or more",
        ]
        return _finish(found, lines, list(found.per_image), _DETECTION_COLUMNS, per_image)
    objects = evaluate_instances(predictions, truth, target=target, **reading)
    lines = _instance_lines(objects)
    return _finish(objects, lines, list(objects.per_image), _INSTANCE_COLUMNS, per_image)


def _class_lines(scores: ClassScores) -> list[str]:
    names, confusion = scores.class_names, scores.confusion
    return [
        f"Mean IoU  {scores.mean_iou:.4f}",
        f"Accuracy  {scores.accuracy:.4f}",
        "",
        format_table(*iou_table(names, {"IoU": confusion}), digits=4),
        format_table(*confusion_table(names, confusion)).rstrip("\n"),
    ]


def _instance_lines(scores: InstanceScores) -> list[str]:
    curves = [["F1", *scores.f1_curve], ["AP", *scores.average_precision_curve]]
    return [
        f"Truth     {OBJECT_TARGETS[scores.target]}",
        f"Objects   {scores.n_true} true, {scores.n_predicted} predicted",
        f"F1        {scores.f1:.4f}  recall {scores.recall:.4f}  "
        f"precision {scores.precision:.4f}  at IoU 0.5",
        f"AP        {scores.average_precision:.4f}  over IoU 0.5 to 0.95",
        f"Rand F    {scores.rand_f:.4f}",
        f"VI        {scores.vi:.4f}  splits {scores.vi_split:.4f}  merges {scores.vi_merge:.4f}",
        "",
        format_table(["IoU", *(f"{one:.2f}" for one in scores.thresholds)], curves).rstrip("\n"),
    ]


def _finish(
    scores: Any,
    lines: list[str],
    rows: list[dict[str, Any]],
    columns: dict[str, str],
    per_image: bool,
) -> tuple[dict[str, Any], str]:
    whole = (one.name for one in fields(scores) if one.name not in ("names", "per_image"))
    record = {name: np.asarray(getattr(scores, name)).tolist() for name in whole}
    named = list(zip(scores.names, rows, strict=True))
    record["per_image"] = [{"name": name, **row} for name, row in named]
    lines = [f"Images    {len(rows)}", *lines]
    if per_image:
        cells = [[name, *map(row.get, columns)] for name, row in named]
        lines += ["", format_table(["Image", *columns.values()], cells, digits=4).rstrip("\n")]
    return record, "\n".join(lines)
