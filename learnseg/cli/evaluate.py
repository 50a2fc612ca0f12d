"""`learnseg eval`: the Berkeley benchmark, or scores of areas, classes or instances."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from learnseg.cli import options
from learnseg.cli.evaluate_protocols import (
    Scored,
    describe_count,
    score_class_boundaries,
    score_davis,
    score_masks,
)
from learnseg.cli.labels import with_label_options

if TYPE_CHECKING:
    from learnseg.metrics import BoundaryScores, RegionScores

_RECORD = "scores.json"
_BOUNDARY_FILES = ["eval_bdry.txt", "eval_bdry_thr.txt", "eval_bdry_img.txt"]
_REGION_FILES = [
    f"eval_{name}.txt" for name in ("cover", "cover_th", "cover_img", "RI_VOI", "RI_VOI_thr")
]


@with_label_options(images=True)
def evaluate(
    predictions: Annotated[
        Path, typer.Argument(help="Folder of maps: grey images, .npy, ucm2 or segs files.")
    ],
    truth: Annotated[
        Path, typer.Argument(help="Folder of groundTruth files or images, paired by file stem.")
    ],
    task: Annotated[
        str | None,
        typer.Option(
            help="masks, classes or instances, to score label maps; or detections, for the mask AP "
            "of COCO results."
        ),
    ] = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            help="bsds, nyud, biped, multicue, brind or uded, which score the truth as stored; sbd "
            "or cityscapes, perhaps with -raw or -pre-seal, for maps by class; or davis, for masks "
            "of videos. By default bsds, with thick truth thinned."
        ),
    ] = None,
    tolerance: options.Tolerance = None,
    thresholds: options.Thresholds = None,
    suppress: options.Suppress = False,
    suppression: Annotated[
        str | None, typer.Option(metavar="RECIPE", help=options.SUPPRESSION_HELP)
    ] = None,
    crispness: options.Crispness = False,
    subset: options.Subset = False,
    ignore: options.Ignore = None,
    target: options.Target = "auto",
    regions: options.Regions = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Folder for eval_*.txt and scores.json."),
    ] = None,
    overwrite: options.Overwrite = False,
    allow_seen: options.AllowSeen = False,
    per_image: options.PerImage = False,
    as_json: options.Json = False,
    jobs: options.Jobs = -1,
    label_options: Any = None,
) -> None:
    """Score boundaries with the Berkeley benchmark, or areas, classes, instances or detections."""
    from learnseg.io import write_record
    from learnseg.io.outputs import Claim, OutputFolder, place_or_content
    from learnseg.labels import AREA_TARGETS
    from learnseg.labels.objects import LABEL_TASKS, label_task
    from learnseg.metrics.class_boundaries import CLASS_PROTOCOLS

    if task not in (None, "masks", *LABEL_TASKS):
        raise typer.BadParameter(
            "it is masks, classes, instances or detections", param_hint="--task"
        )
    if task != "masks":
        task, target = label_task(task, target)
    if task is None and protocol in ("davis", *CLASS_PROTOCOLS):
        task = "davis" if protocol == "davis" else "class boundaries"
    request = _Request(
        predictions=predictions,
        truth=truth,
        protocol=protocol,
        tolerance=tolerance,
        thresholds=thresholds,
        suppress=options.choose_suppression(suppress, suppression),
        crispness=crispness,
        subset=subset,
        ignore=ignore,
        target=target,
        regions=regions,
        per_image=per_image,
        jobs=jobs,
        label_options=label_options,
    )
    scorer = _SCORERS[task or ("areas" if target in AREA_TARGETS else "boundaries")]
    if scorer.options is not None:
        _refuse_options(request, task or target, scorer.options)
    if output is None and overwrite:
        raise typer.BadParameter("it needs --output", param_hint="--overwrite")
    if output is not None:
        folder = OutputFolder(output, "eval", overwrite=overwrite)
        files = [_RECORD, *scorer.tables, *_REGION_FILES * regions]
        claim = Claim("scores", lambda: place_or_content(output, predictions, truth), files)
        folder.check([claim])
    seen = _seen_items(request, allow_seen)
    record, report, tabulated = scorer.score(request)
    if seen:
        record["seen"] = seen
        report += f"\n\n‡ Too high: the model was trained on {len(seen)} of these images."
    if output is not None:
        with folder.writing(claim) as drafts:
            write_record(drafts / _RECORD, scorer.record_kind, {**record, "files": sorted(files)})
            for scores in tabulated:
                scores.write_berkeley_files(drafts)
    typer.echo(json.dumps(record) if as_json else report)


def _seen_items(request: "_Request", allowed: bool) -> list[str]:
    """The scored maps that their folder's record shows to be of their model's training images."""
    from learnseg.fingerprints import seen_error
    from learnseg.io.label_folders import open_labels, prediction_canvases
    from learnseg.io.outputs import made_from_seen
    from learnseg.labels import LabelOptions

    predictions, reading = request.predictions, request.label_options or LabelOptions()
    if not any(map(made_from_seen, [predictions, *predictions.glob("*.*")])):
        return []
    canvases = prediction_canvases(predictions, reading.images)
    scored = open_labels(predictions, request.truth, None, reading, canvases, request.subset).files
    seen = [file.stem for file in scored if made_from_seen(file)]
    if seen and not allowed:
        raise seen_error(f"the model that made {predictions} was", seen, len(scored))
    return seen


@dataclass(frozen=True, kw_only=True)
class _Request:
    """What to score, and how."""

    predictions: Path
    truth: Path
    protocol: str | None
    tolerance: str | None
    thresholds: int | None
    suppress: str
    crispness: bool
    subset: bool
    ignore: Path | None
    target: str
    regions: bool
    per_image: bool
    jobs: int
    label_options: Any


def _score_boundaries(request: _Request) -> Scored:
    from learnseg.metrics import evaluate_boundaries, evaluate_regions, resolve_protocol
    from learnseg.metrics.inputs import holds_matlab_truth

    folders, target, regions = (request.predictions, request.truth), request.target, None
    if request.regions:  # First, because it is the quicker and refuses more inputs.
        levels = resolve_protocol(request.protocol, thresholds=request.thresholds).thresholds
        regions = evaluate_regions(
            *folders,
            levels,
            request.jobs,
            ignore=request.ignore,
            subset=request.subset,
            label_options=request.label_options,
        )
        if target == "auto" and not holds_matlab_truth(request.truth):
            target = "regions"
    scores = evaluate_boundaries(
        *folders,
        protocol=request.protocol,
        tolerance=request.tolerance,
        thresholds=request.thresholds,
        ignore=request.ignore,
        suppress=request.suppress,
        crispness=request.crispness,
        subset=request.subset,
        target=target,
        n_jobs=request.jobs,
        label_options=request.label_options,
    )
    record, report = scores.to_dict(), _boundary_report(scores, request.per_image)
    if regions is None:
        return record, report, [scores]
    report += "\n\n" + _region_report(regions, request.per_image)
    return record | {"regions": regions.to_dict()}, report, [scores, regions]


def _score_areas(request: _Request) -> Scored:
    from learnseg.metrics import evaluate_areas
    from learnseg.metrics.masks import AREA_THRESHOLD

    scores = evaluate_areas(
        request.predictions,
        request.truth,
        ignore=request.ignore,
        target=request.target,
        label_options=request.label_options,
    )
    report = (
        f"Pixel F1  {scores.f1:.4f}  recall {scores.recall:.4f}  "
        f"precision {scores.precision:.4f}  threshold {AREA_THRESHOLD:.3f}"
    )
    return {"target": request.target, "threshold": AREA_THRESHOLD, **asdict(scores)}, report, []


def _score_labels(task: str, request: _Request) -> Scored:
    from learnseg.cli.label_scores import score_labels

    folders = request.predictions, request.truth
    reading = {"ignore": request.ignore, "label_options": request.label_options}
    return *score_labels(task, *folders, request.target, request.per_image, **reading), []


class _Scorer(NamedTuple):
    """How one kind of prediction is scored, and the files that this writes."""

    score: Callable[[_Request], Scored]
    record_kind: str
    tables: list[str]
    options: tuple[str, ...] | None = None  # Those that apply, if not all do.


_LABELS = "an option for labels"
_READING = "--ignore", "--target", _LABELS
_BY_IMAGE = *_READING, "--per-image"
_SCORERS = {
    "boundaries": _Scorer(_score_boundaries, "boundary-scores", _BOUNDARY_FILES),
    "areas": _Scorer(_score_areas, "area-scores", [], _READING),
    "classes": _Scorer(partial(_score_labels, "classes"), "class-scores", [], _BY_IMAGE),
    "instances": _Scorer(partial(_score_labels, "instances"), "instance-scores", [], _BY_IMAGE),
    "detections": _Scorer(
        partial(_score_labels, "detections"),
        "detection-scores",
        [],
        ("--ignore", "--per-image", _LABELS),
    ),
    "masks": _Scorer(
        score_masks, "mask-scores", [], ("--protocol", "--tolerance", "--ignore", _LABELS)
    ),
    "class boundaries": _Scorer(
        score_class_boundaries,
        "class-boundary-scores",
        [],
        ("--protocol", "--tolerance", "--thresholds", "--suppress", "--subset"),
    ),
    "davis": _Scorer(score_davis, "davis-scores", [], ("--protocol", "--subset", "--per-image")),
}


def _refuse_options(request: _Request, scored: str, allowed: tuple[str, ...]) -> None:
    from learnseg.io.legend import LabelOptions

    for option, given in {
        "--protocol": request.protocol not in (None, "bsds"),
        "--tolerance": request.tolerance is not None,
        "--thresholds": request.thresholds is not None,
        "--suppress": request.suppress != "auto",
        "--crispness": request.crispness,
        "--subset": request.subset,
        "--regions": request.regions,
        "--per-image": request.per_image,
        "--ignore": request.ignore is not None,
        "--target": request.target != "auto",
        _LABELS: request.label_options not in (None, LabelOptions()),
    }.items():
        if given and option not in allowed:
            raise typer.BadParameter(f"it does not apply to {scored}", param_hint=option)


def _boundary_report(scores: "BoundaryScores", per_image: bool) -> str:
    protocol = scores.protocol
    # Segmentations take the place of the protocol's thresholds.
    described = protocol.describe(len(scores.thresholds))
    lines = [
        f"Images    {describe_count(len(scores.names), scores.subset_of)}",
        f"Protocol  {protocol.name}: {described}",
        f"ODS       {scores.ods:.4f}  recall {scores.ods_recall:.4f}  "
        f"precision {scores.ods_precision:.4f}  threshold {scores.ods_threshold:.3f}",
        f"OIS       {scores.ois:.4f}  recall {scores.ois_recall:.4f}  "
        f"precision {scores.ois_precision:.4f}",
        f"AP        {scores.ap:.4f}",
        f"R50       {scores.r50:.4f}",
    ]
    if scores.crispness is not None:
        lines.append(f"Crispness {scores.crispness:.4f}")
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
