"""Figures from the literature, and the conditions under which they may stand beside a run."""

import hashlib
from dataclasses import dataclass

import numpy as np

from learnseg.compare.runs import Run
from learnseg.metrics import PROTOCOLS


@dataclass(frozen=True)
class Published:
    """A method's scores as others measured them.

    Attributes
    ----------
    name, source : str
    scores : dict
        As text, to keep the source's number of decimals.
    curve : str
        Its key in `load_published_curves`, if it has one.
    pretrained : bool
    """

    name: str
    source: str
    scores: dict[str, str]
    curve: str = ""
    pretrained: bool = False


def _scores(figures: str) -> dict[str, str]:
    return dict(zip(("ods", "ois", "ap", "covering", "pri", "vi"), figures.split(), strict=False))


_LIU = "Yun Liu's collection, github.com/yun-liu/plot-edge-pr-curves"
_PIDINET = "github.com/hellozhuo/pidinet"
_BERKELEY = "the BSDS500 release"
_PB_LITE = "the pb-lite project report for CS 143, Introduction to Computer Vision"

BSDS500_TEST = (
    Published("PiDiNet", _PIDINET, _scores("0.807 0.823 0.834"), pretrained=True),  # PASCAL VOC.
    Published("Humans", _LIU, _scores("0.803")),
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


def published_figures(run: Run) -> tuple[Published, ...]:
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
