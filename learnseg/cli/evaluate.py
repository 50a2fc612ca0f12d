"""`learnseg eval`: the Berkeley benchmark on two folders."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from learnseg.cli.options import Jobs

if TYPE_CHECKING:
    from learnseg.metrics import BoundaryScores


def evaluate(
    predictions: Annotated[
        Path, typer.Argument(help="Folder of boundary maps: grey images, ucm2 or segs files.")
    ],
    truth: Annotated[
        Path, typer.Argument(help="Folder of groundTruth files or images, paired by file stem.")
    ],
    protocol: Annotated[str, typer.Option(help="bsds or nyud.")] = "bsds",
    tolerance: Annotated[
        float | None,
        typer.Option(help="Matching distance as a share of the diagonal, if not the protocol's."),
    ] = None,
    thresholds: Annotated[
        int | None, typer.Option(help="Number of thresholds, if not the protocol's 99.")
    ] = None,
    suppress: Annotated[
        bool, typer.Option("--suppress", help="Apply non-maximum suppression to unthinned maps.")
    ] = False,
    ignore: Annotated[
        Path | None, typer.Option(help="Folder of masks of pixels to leave out.")
    ] = None,
    target: Annotated[
        str,
        typer.Option(help="What the truth shows: auto, lines, outline (of masks) or regions."),
    ] = "auto",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Folder for eval_bdry*.txt and scores.json."),
    ] = None,
    per_image: Annotated[
        bool, typer.Option("--per-image", help="Also print each image's best score.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print scores, curves and per-image scores as JSON.")
    ] = False,
    jobs: Jobs = -1,
) -> None:
    """Score boundary maps with the Berkeley benchmark: ODS, OIS, AP and R50."""
    from learnseg.io import check_writable, write_record
    from learnseg.metrics import evaluate_boundaries

    if output is not None:
        check_writable(output / "scores.json")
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
    if output is not None:
        scores.write_berkeley_files(output)
        write_record(output / "scores.json", "boundary-scores", scores.to_dict())
    typer.echo(json.dumps(scores.to_dict()) if as_json else _report(scores, per_image))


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
