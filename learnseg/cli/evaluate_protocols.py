"""What `learnseg eval` reports for masks, for boundaries by class, and for DAVIS's videos."""

from dataclasses import asdict
from typing import Any

# The record, the text to print, and the scores that also go into the Berkeley code's tables.
Scored = tuple[dict[str, Any], str, list[Any]]


def score_class_boundaries(request: Any) -> Scored:
    from learnseg.compare.tables import format_table
    from learnseg.metrics import evaluate_class_boundaries

    scores = evaluate_class_boundaries(
        request.predictions,
        request.truth,
        protocol=request.protocol,
        tolerance=request.tolerance,
        thresholds=request.thresholds,
        suppress=request.suppress != "auto" and request.suppress,
        subset=request.subset,
        n_jobs=request.jobs,
    )
    rows = [[name, one.ods, one.ois, one.ap] for name, one in scores.per_class.items()]
    rows.append(["Mean", scores.ods, scores.ois, scores.ap])
    lines = [
        f"Images    {describe_count(len(scores.names), scores.subset_of)}",
        f"Protocol  {scores.protocol.name}: {scores.protocol.describe()}",
        format_table(["Class", "ODS", "OIS", "AP"], rows, digits=4).rstrip(),
    ]
    if scores.absent:
        lines.append(f"In no image, and so not in the mean: {', '.join(scores.absent)}")
    return scores.to_dict(), "\n".join(lines), []


def score_davis(request: Any) -> Scored:
    from learnseg.compare.tables import format_table
    from learnseg.metrics import evaluate_davis

    scores = evaluate_davis(
        request.predictions, request.truth, subset=request.subset, n_jobs=request.jobs
    )
    videos = {name.rpartition("_")[0] for name in scores.per_object}
    lines = [
        f"Videos    {describe_count(len(videos), scores.subset_of)}",
        f"J&F       {scores.j_and_f:.4f}",
        f"J         {scores.j:.4f}  recall {scores.j_recall:.4f}  decay {scores.j_decay:.4f}",
        f"F         {scores.f:.4f}  recall {scores.f_recall:.4f}  decay {scores.f_decay:.4f}",
    ]
    if request.per_image:
        rows = [[name, *pair] for name, pair in scores.per_object.items()]
        lines += ["", format_table(["Object", "J", "F"], rows, digits=4).rstrip()]
    return {"protocol": "davis", **asdict(scores)}, "\n".join(lines), []


def score_masks(request: Any) -> Scored:
    from learnseg.compare import TASKS
    from learnseg.metrics import evaluate_masks

    scores = evaluate_masks(
        request.predictions,
        request.truth,
        protocol=request.protocol or "bsds",
        tolerance=request.tolerance,
        ignore=request.ignore,
        n_jobs=request.jobs,
        label_options=request.label_options,
    )
    titles = TASKS["masks"].titles
    record = {name: getattr(scores, name) for name in titles}
    return record, "\n".join(f"{titles[name]:<16}{record[name]:.4f}" for name in titles), []


def describe_count(count: int, subset_of: int | None) -> str:
    return f"{count} of {subset_of}, a subset" if subset_of else str(count)
