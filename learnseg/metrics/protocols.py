"""The settings that a boundary score depends on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from learnseg.metrics.suppression import SUPPRESSIONS

Thresholds = int | Sequence[float] | NDArray
Tolerance = float | str

THINNED = "+thinned-truth"


@dataclass(frozen=True)
class Protocol:
    """How predictions are scored. Scores are comparable only under equal protocols.

    Attributes
    ----------
    name : str
        A key of `PROTOCOLS`, or "custom" if the tolerance or thresholds were changed. In a result
        it ends in "+thinned-truth" if any truth was thinned.
    tolerance : float
        The greatest distance between matched pixels, in the `unit`.
    thresholds : tuple of float
        Rising values in (0, 1].
    suppress : str or False, default False
        The non-maximum suppression that is applied to the maps first: "standard" (also for True),
        "rcf", "rcf-nyud" or "hessian".
    unit : {"diagonal", "pixels"}, default "diagonal"
        Whether the tolerance is a share of the image's diagonal or a number of pixels.
    thin_truth : bool, default True
        Whether thick lines in the truth are thinned. The named protocols score it as stored.

    Examples
    --------
    >>> resolve_protocol("nyud").tolerance
    0.011
    """

    name: str
    tolerance: float
    thresholds: tuple[float, ...]
    suppress: bool | str = False
    unit: str = "diagonal"
    thin_truth: bool = True

    def __post_init__(self) -> None:
        if self.unit not in ("diagonal", "pixels"):
            raise ValueError(f"the unit must be diagonal or pixels, not {self.unit!r}")
        if not 0 <= self.tolerance < (1 if self.unit == "diagonal" else math.inf):
            raise ValueError(
                "tolerance is a share of the image's diagonal, such as 0.0075, or a number of "
                f"pixels, written as 2px; got {self.tolerance}"
            )
        values = np.array(self.thresholds)
        if not (values.size and values[-1] <= 1 and np.all(np.diff(values, prepend=0) > 0)):
            raise ValueError("thresholds must be a positive count, or rising values in (0, 1]")
        object.__setattr__(self, "suppress", _recipe(self.suppress))

    def __repr__(self) -> str:
        return f"<{self.name} protocol: {self.describe()}>"

    def describe(self, n_thresholds: int | None = None) -> str:
        """Say the tolerance, the number of thresholds and the suppression in words."""
        tolerance = f"{self.tolerance:g}{' px' * (self.unit == 'pixels')}"
        count = n_thresholds or len(self.thresholds)
        return f"tolerance {tolerance}, {count} thresholds, {self.suppress or 'no'} suppression"

    def radius(self, shape: tuple[int, ...]) -> float:
        """The tolerance in pixels, for an image of this shape."""
        # Rounding must not turn a radius of exactly 2 into 1.999...
        return self.tolerance * (math.hypot(*shape) if self.unit == "diagonal" else 1) * (1 + 1e-12)


def _recipe(suppress: bool | str) -> bool | str:
    if not isinstance(suppress, str):
        return "standard" if suppress else False
    if suppress not in (*SUPPRESSIONS, "none"):
        choices = ", ".join(("auto", *SUPPRESSIONS, "none"))
        raise ValueError(f"unknown suppression {suppress!r}; choose from {choices}")
    return suppress != "none" and suppress


def _threshold_values(thresholds: Thresholds) -> tuple[float, ...]:
    if not isinstance(thresholds, int | np.integer):
        return tuple(np.asarray(thresholds, dtype=float).ravel().tolist())
    # k / (N + 1), rounded as MATLAB's linspace rounds it. The last bit decides whether a grey
    # level that falls on a threshold (85 of 255 on 1/3) reaches it, which can move AP by 0.001.
    count = max(int(thresholds), 0)
    low = 1 / (count + 1)
    return tuple(low + k * (1 - low - low) / max(count - 1, 1) for k in range(count))


# The truth of these sets is pictures of lines, which need not be one pixel wide.
_DRAWN = ("biped", "multicue", "brind", "uded")
_TOLERANCES = {"bsds": 0.0075, "nyud": 0.011} | dict.fromkeys(_DRAWN, 0.0075)
PROTOCOLS = {
    name: Protocol(name, tolerance, _threshold_values(99), thin_truth=False)
    for name, tolerance in _TOLERANCES.items()
}
# For labels of one's own, where no thin prediction could match all the pixels of a thick stroke.
DEFAULT_PROTOCOL = replace(PROTOCOLS["bsds"], thin_truth=True)


def resolve_protocol(
    protocol: str | Protocol | None = None,
    *,
    tolerance: Tolerance | None = None,
    thresholds: Thresholds | None = None,
    suppress: bool | str | None = None,
) -> Protocol:
    """Look a protocol up by name and apply changes to it.

    Parameters
    ----------
    protocol : str or Protocol, optional
        "bsds", "nyud", "biped", "multicue", "brind" or "uded", which score the truth as stored,
        unless "+thinned-truth" follows. The default is "bsds+thinned-truth".
    tolerance : float or str, optional
        A share of the image's diagonal, or pixels as in "2px".
    thresholds : int or sequence of float, optional
        A count N stands for k / (N + 1), k = 1, ..., N.
    suppress : {"standard", "rcf", "rcf-nyud", "hessian", "none"} or bool, optional
        The non-maximum suppression, if not the protocol's. True is "standard". With the
        tolerance of "nyud", "rcf" means "rcf-nyud".

    Returns
    -------
    Protocol

    Examples
    --------
    >>> resolve_protocol("nyud", thresholds=3)
    <custom protocol: tolerance 0.011, 3 thresholds, no suppression>
    >>> resolve_protocol(tolerance="2px", suppress="rcf")
    <custom protocol: tolerance 2 px, 99 thresholds, rcf suppression>
    """
    base = protocol if isinstance(protocol, Protocol) else _look_up(protocol)
    changed = base
    if tolerance is not None:
        value, unit = _parse_tolerance(tolerance)
        changed = replace(changed, tolerance=value, unit=unit)
    if thresholds is not None:
        changed = replace(changed, thresholds=_threshold_values(thresholds))
    if suppress == "rcf" and changed.tolerance == _TOLERANCES["nyud"]:
        suppress = "rcf-nyud"
    return replace(
        changed,
        name=base.name if changed == base else "custom",
        suppress=base.suppress if suppress is None or suppress == "auto" else suppress,
    )


def implied_target(protocol: str | Protocol | None, target: str) -> str:
    """Settle the target "auto", if the protocol's truth is known to be lines of any width."""
    name = protocol.name if isinstance(protocol, Protocol) else str(protocol).lower()
    return "lines" if target == "auto" and name.removesuffix(THINNED) in _DRAWN else target


def as_applied(protocol: Protocol, truth_thinned: bool) -> Protocol:
    """The protocol of a result, which says whether any truth was in fact thinned."""
    name = protocol.name.removesuffix(THINNED) + THINNED * truth_thinned
    return replace(protocol, name=name, thin_truth=truth_thinned)


def _look_up(name: str | None) -> Protocol:
    if name is None:
        return DEFAULT_PROTOCOL
    text = str(name).lower()
    if (found := PROTOCOLS.get(text.removesuffix(THINNED))) is None:
        raise ValueError(f"unknown protocol {name!r}; choose from {', '.join(PROTOCOLS)}")
    return replace(found, thin_truth=text.endswith(THINNED))


def _parse_tolerance(tolerance: Tolerance) -> tuple[float, str]:
    text = str(tolerance).strip().lower()
    try:
        value = float(text.removesuffix("px") if isinstance(tolerance, str) else tolerance)
    except ValueError:
        raise ValueError(f"write the tolerance as 0.0075 or as 2px, not {tolerance!r}") from None
    return value, "pixels" if text.endswith("px") else "diagonal"
