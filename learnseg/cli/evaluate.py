"""`learnseg eval`: the Berkeley benchmark, or pixel scores of areas, on two folders."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from learnseg.cli import options

if TYPE_CHECKING:
    from learnseg.metrics import BoundaryScores, RegionScores

_RECORD = "scores.json"
_BOUNDARY_FILES = ["eval_bdry.txt", "eval_bdry_thr.txt", "eval_bdry_img.txt"]
_REGION_FILES = [
    f"eval_{name}.txt" for name in ("cover", "cover_th", "cover_img", "RI_VOI", "RI_VOI_thr")
]


def evaluate(
    predictions: Annotated[
        Path, typer.Argument(help="Folder of maps: grey images, ucm2 or segs files.")
    ],
    truth: Annotated[
        Path, typer.Argument(help="Folder of groundTruth files or images, paired by file stem.")
    ],
    protocol: options.ProtocolName = None,
    tolerance: options.Tolerance = None,
    thresholds: options.Thresholds = None,
    suppress: options.Suppress = False,
    ignore: options.Ignore = None,
    target: options.Target = "auto",
    regions: options.Regions = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Folder for eval_*.txt and scores.json."),
    ] = None,
    per_image: options.PerImage = False,
    as_json: options.Json = False,
    jobs: options.Jobs = -1,
) -> None:
    """Score boundary maps with the Berkeley benchmark, or maps of areas by pixel F1."""
    from learnseg.io import write_record
    from learnseg.labels import AREA_TARGETS
    from learnseg.metrics import evaluate_boundaries, evaluate_regions, resolve_protocol
    from learnseg.metrics.inputs import holds_matlab_truth

    protocol = protocol or "bsds"
    tables = [] if target in AREA_TARGETS else _BOUNDARY_FILES + _REGION_FILES * regions
    files = [] if output is None else _claim_files(output, tables)
    if target in AREA_TARGETS:
        for option, given in {
            "--protocol": protocol != "bsds",
            "--tolerance": tolerance is not None,
            "--thresholds": thresholds is not None,
            "--suppress": suppress,
            "--regions": regions,
            "--per-image": per_image,
        }.items():
            if given:
                raise typer.BadParameter(f"it does not apply to {target}", param_hint=option)
        _score_areas(predictions, truth, ignore, target, output, files, as_json)
        return
    region_scores = None
    if regions:  # First, because it is the quicker and refuses more inputs.
        levels = resolve_protocol(protocol, thresholds=thresholds).thresholds
        region_scores = evaluate_regions(predictions, truth, levels, jobs, ignore=ignore)
        if target == "auto" and not holds_matlab_truth(truth):
            target = "regions"
    scores = evaluate_boundaries(
        predictions,
        truth,
        protocol=protocol,
        tolerance=tolerance,
        thresholds=thresholds,
        ignore=ignore,
        suppress=suppress,
        target=target,
        n_jobs=jobs,
    )
    record, report = scores.to_dict(), _report(scores, per_image)
    if region_scores is not None:
        record["regions"] = region_scores.to_dict()
        report += "\n\n" + _region_report(region_scores, per_image)
    if output is not None:
        write_record(output / _RECORD, "boundary-scores", {**record, "files": files})
        scores.write_berkeley_files(output)
        if region_scores is not None:
            region_scores.write_berkeley_files(output)
    typer.echo(json.dumps(record) if as_json else report)


def _claim_files(output: Path, tables: list[str]) -> list[str]:
    """Refuse to replace a stranger's file, and return all the tables that will be ours.

    A table bears no mark of its writer, so the record beside it lists those that we wrote.
    """
    from learnseg.io import check_writable
    from learnseg.io.records import check_replaceable

    earlier = check_replaceable(output / _RECORD, ["boundary-scores", "area-scores"])
    own = [name for name in earlier.get("files", []) if (output / name).exists()]
    for name in tables:
        check_writable(output / name)
        if (output / name).exists() and name not in own:
            raise FileExistsError(
                f"{output / name}, which learnseg eval did not write, would be overwritten; "
                "move it, or choose another folder"
            )
    return sorted({*own, *tables})


def _score_areas(
    predictions: Path,
    truth: Path,
    ignore: Path | None,
    target: str,
    output: Path | None,
    files: list[str],
    as_json: bool,
) -> None:
    from learnseg.io import write_record
    from learnseg.metrics import evaluate_areas
    from learnseg.metrics.masks import AREA_THRESHOLD

    scores = evaluate_areas(predictions, truth, ignore=ignore, target=target)
    record = {"target": target, "threshold": AREA_THRESHOLD, **asdict(scores)}
    if output is not None:
        write_record(output / _RECORD, "area-scores", {**record, "files": files})
    report = (
        f"Pixel F1  {scores.f1:.4f}  recall {scores.recall:.4f}  "
        f"precision {scores.precision:.4f}  threshold {AREA_THRESHOLD:.3f}"
    )
    typer.echo(json.dumps(record) if as_json else report)


def _report(scores: "BoundaryScores", per_image: bool) -> str:
    protocol = scores.protocol
    lines = [
        f"Images    {len(scores.names)}",
        f"Protocol  {protocol.name}: tolerance {protocol.tolerance:g}, {len(scores.thresholds)} "
        f"thresholds, {'with' if protocol.suppress else 'no'} suppression",
        f"ODS       {scores.ods:.4f}  recall {scores.ods_recall:.4f}  "
        f"precision {scores.ods_precision:.4f}  threshold {scores.ods_threshold:.3f}",
        f"OIS       {scores.ois:.4f}  recall {scores.ois_recall:.4f}  "
        f"precision {scores.ois_precision:.4f}",
        f"AP        {scores.ap:.4f}",
        f"R50       {scores.r50:.4f}",
    ]
    if per_image:
        lines += ["", "F       recall  precision  threshold  image"]
        lines += [
            f"{f:.4f}  {recall:.4f}  {precision:<9.4f}  {threshold:<9.3f}  {name}"
            for name, (threshold, recall, precision, f) in zip(
                scores.names, scores.per_image, strict=True
            )
        ]
    return "\n".join(lines)


def _region_report(scores: "RegionScores", per_image: bool) -> str:
    lines = [
        f"Covering  ODS {scores.covering_ods:.4f}  OIS {scores.covering_ois:.4f}  "
        f"threshold {scores.covering_threshold:.3f}  best {scores.covering_best:.4f}",
        f"PRI       ODS {scores.pri_ods:.4f}  OIS {scores.pri_ois:.4f}  "
        f"threshold {scores.pri_threshold:.3f}",
        f"VI        ODS {scores.vi_ods:.4f}  OIS {scores.vi_ois:.4f}  "
        f"threshold {scores.vi_threshold:.3f}",
    ]
    if per_image:
        lines += ["", "covering  threshold  PRI     VI      image"]
        lines += [
            f"{best.covering:<8.4f}  {best.threshold:<9.3f}  {best.pri:.4f}  {best.vi:.4f}  {name}"
            for name, best in zip(scores.names, scores.per_image, strict=True)
        ]
    return "\n".join(lines)
