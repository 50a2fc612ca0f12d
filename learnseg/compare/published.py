"""Figures from the literature: those that we list for BSDS500, and anyone's curve files."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from learnseg.compare.runs import Run
from learnseg.datasets import load_published_curves
from learnseg.io.curves import CURVE_ENDING, read_curve, read_curve_scores
from learnseg.io.files import PathLike
from learnseg.metrics import PROTOCOLS
from learnseg.metrics.boundaries import best_point, curve_area


@dataclass(frozen=True)
class Published:
    """A method's scores as others measured them.

    Attributes
    ----------
    name, source : str
    scores : dict
        As text, to keep the source's number of decimals.
    key : str
        Its name in `load_published_curves`, if it has one.
    pretrained : bool
    curve : (recall, precision), optional
        Of one point, for the annotators' agreement with each other.
    """

    name: str
    source: str
    scores: dict[str, str]
    key: str = ""
    pretrained: bool = False
    curve: tuple[NDArray, NDArray] | None = field(default=None, compare=False)


def read_published(path: PathLike) -> Published:
    """Read a ``NAME_bdry_thr.txt``, and the scores in a ``NAME_bdry.txt`` beside it.

    Without that second file, ODS and AP come from the curve, and OIS is unknown.
    """
    file = Path(path).resolve()
    curve = read_curve(file)
    scores = read_curve_scores(file) or {
        "ods": best_point(np.zeros_like(curve[0]), *curve).f,
        "ap": curve_area(*curve),
    }
    name = re.sub(f"{CURVE_ENDING}$", "", file.name)
    return Published(
        file.parent.name if name == "eval" else name,
        "the given curve files, whose data and protocol cannot be checked",
        {score: f"{value:.3f}" for score, value in scores.items()},
        curve=curve,
    )


def _scores(figures: str) -> dict[str, str]:
    return dict(zip(("ods", "ois", "ap", "covering", "pri", "vi"), figures.split(), strict=False))


_LIU = "Yun Liu's collection, github.com/yun-liu/plot-edge-pr-curves"
_PIDINET = "github.com/hellozhuo/pidinet"
_BERKELEY = "the BSDS500 release"
_PB_LITE = "the pb-lite project report for CS 143, Introduction to Computer Vision"

HUMANS = Published("Humans", _LIU, _scores("0.803"), curve=(np.array([0.7235]), np.array([0.9014])))
BSDS500_TEST = (
    Published("PiDiNet", _PIDINET, _scores("0.807 0.823 0.834"), pretrained=True),  # PASCAL VOC.
    HUMANS,
    Published("HED", _LIU, _scores("0.788 0.808 0.840"), "HED", pretrained=True),
    Published("Oriented Edge Forests", _LIU, _scores("0.746 0.770 0.815"), "OEF"),
    Published("Structured Edges", _LIU, _scores("0.743 0.764 0.800"), "SE"),
    # Yun Liu's curve peaks at 0.729, a little above the release's own figure.
    Published("gPb-owt-ucm", _BERKELEY, _scores("0.726 0.760 0.727 0.588 0.827 1.69"), "gPb-UCM"),
    Published("Pb", _LIU, _scores("0.672 0.695 0.652"), "Pb"),
    Published("BEL", _LIU, _scores("0.651 0.674 0.701"), "BEL"),
    Published("pb-lite", _PB_LITE, _scores("0.62 0.64 0.54")),
    Published("Canny", _LIU, _scores("0.611 0.676 0.520"), "Canny"),
    Published("Sobel", _LIU, _scores("0.539 0.575 0.498"), "Sobel"),
)
# SHA-256 of the 200 test images' ids, sorted as text, one a line.
_BSDS500_TEST_IDS = "cd3ab146e5a8286bd81de024a010364051d908ed9d5f8bdb7649a612cbafd001"
# `Run.data_digest` of their own labels, with no ignore masks.
_BSDS500_TEST_TRUTH = "0c2df495053601748e4a52e1788c1c51674196391a177de9044857bbea5085ca"


def _listed_figures(run: Run) -> tuple[Published, ...]:
    """The figures that were measured on this run's very items, under its protocol.

    Suppression makes no difference here: it is a step of a method, which the published ones took
    before they were scored.
    """
    bsds, protocol = PROTOCOLS["bsds"], run.protocol
    ids = "\n".join(sorted(run.ids)).encode(errors="replace")
    same = (
        (run.task, run.dataset, run.split) == ("boundaries", "bsds500", "test")
        and hashlib.sha256(ids).hexdigest() == _BSDS500_TEST_IDS
        and run.data_digest in ("", _BSDS500_TEST_TRUTH)
        and (protocol.get("target"), protocol.get("tolerance")) == ("lines", bsds.tolerance)
        and np.array_equal(protocol.get("thresholds", ()), bsds.thresholds)
    )
    return BSDS500_TEST if same else ()


def published_beside(run: Run, given: Sequence[Published]) -> list[Published]:
    """The given figures and those that we list for this run's data, from the best down."""
    if given and run.task != "boundaries":
        raise ValueError(f"{given[0].name} is a curve of boundaries, but the task is {run.task}")
    listed = _listed_figures(run)
    try:
        curves = load_published_curves() if listed else {}
    except FileNotFoundError:  # They are a data set of their own, which few users have.
        curves = {}
    pretrained, names = {one.name for one in listed if one.pretrained}, {one.name for one in given}
    figures = [replace(one, pretrained=one.pretrained or one.name in pretrained) for one in given]
    figures += [
        replace(one, curve=curves.get(one.key, one.curve))
        for one in listed
        if not names & {one.name, one.key}
    ]
    return sorted(figures, key=lambda one: -float(one.scores["ods"]))
