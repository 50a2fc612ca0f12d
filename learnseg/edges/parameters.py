"""Which values BEL's parameters may take, and which parameters apply to a given fit."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils import check_scalar

from learnseg._checks import check_ranges, require
from learnseg.labels import AREA_TARGETS
from learnseg.persistence import same_value
from learnseg.pixels.boosters import (
    check_booster,
    holds_table,
)

if TYPE_CHECKING:
    from learnseg.edges.bel import BEL

CUES = ("regions", "coarse-regions", "colours")
_STARTS = (None, "edges", "edges-deep-fast")
# The size of the upright pool: for boosters that draw from it, and for those that hold it whole.
DRAWN_FEATURES, HELD_FEATURES = 200_000, 2000
_CHOICES = {"sites": ("auto", "candidates", "all"), "features": ("steered", "light", "upright")}
_RANGES: dict[str, tuple[type, float, float]] = {
    "n_stages": (Integral, 1, 8),
    "augment": (Integral, 0, 16),
    "tolerance": (Real, 0, 16),
    "settled": (Real, 0, 0.4),
    "closure": (Real, 0, 1),
    "blend": (Real, 0, 1),
    "closure_step": (Integral, 1, 2),
    "holdout": (Real, 0, 0.5),
}


def check_values(bel: "BEL") -> None:
    """Raise ValueError for a parameter of the wrong kind or out of range."""
    for name, choices in _CHOICES.items():
        value = getattr(bel, name)
        require(value in choices, f"{name} must be one of {', '.join(choices)}, not {value!r}")
    require(bel.start in _STARTS, f"start must be one of {_STARTS}, not {bel.start!r}")
    check_ranges(bel, _RANGES)
    if bel.backbone_zoom is not None:
        check_ranges(bel, {"backbone_zoom": (Real, 0.1, 4)})
    check_booster(bel.booster, bel.booster_params)
    scales = (1.0,) if bel.scales is None else bel.scales
    for name, items in {"views": bel.views, "cues": bel.cues, "scales": scales}.items():
        require(isinstance(items, list | tuple), f"{name} must be a list")
    known = all(isinstance(view, str) or callable(view) for view in bel.views)
    require(known, "each of views must be a name, or a function of the image")
    require(set(bel.cues) <= set(CUES), f"cues must be among {', '.join(CUES)}")
    require(scales, "scales is empty")
    require(len(scales) <= 16, "there are more than 16 scales")
    for scale in scales:
        check_scalar(scale, "each of scales", Real, min_val=0.125, max_val=2)
    require(not np.isnan(scales).any(), "a scale is NaN")


def refuse_unused(bel: "BEL", target: str, on_candidates: bool) -> None:
    """Raise ValueError for a chosen parameter that cannot apply to these labels and sites."""
    if bel.features != "upright":
        refuse(bel, ("patch_size", "n_features"), 'it needs features="upright"')
    elif holds_table(bel.booster) and (bel.n_features or 0) > HELD_FEATURES:
        reason = f"this booster holds every feature, and takes {HELD_FEATURES:,} at most"
        refuse(bel, ("n_features",), reason)
    if bel.n_stages == 2 and bel.start:
        refuse(bel, ("settled",), "after a network, it needs n_stages of 3 or more")
    if target == "outline" or not on_candidates:
        refuse(
            bel, ("start", "blend"), "it needs lines that follow edges, and no outlines or areas"
        )
    if bel.n_stages == 1:
        refuse(bel, ("start",), "its network is the first stage, so it needs two or more")
        refuse(bel, ("cues", "settled"), "it needs n_stages of 2 or more")
    if target in AREA_TARGETS:
        refuse(bel, ("tolerance",), "the labels are areas")
    if not on_candidates:
        too_far = ("tolerance",) if bel.tolerance > 1 else ()
        reason = 'it needs sites="candidates", and every pixel is classified here'
        copies = () if target in AREA_TARGETS else ("augment",)
        refuse(bel, ("cues", "closure", "closure_step", *copies, *too_far), reason)
    if bel.backbone is None:
        refuse(bel, ("backbone_zoom", "device"), "there is no backbone")
        if not any(isinstance(one, str) or hasattr(one, "version") for one in bel.views):
            refuse(bel, ("cache",), "a view function is kept only if it has a `version`")


def refuse(bel: "BEL", names: Sequence[str], reason: str) -> None:
    """Raise if the user chose any of these, rather than took it from a configuration."""
    for name in names:
        value = getattr(bel, name)
        preset = any(same_value(value, getattr(one, name)) for one in bel._presets())
        require(preset, f"{name}={value!r} does not apply: {reason}")
