"""The settings that a boundary score depends on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Thresholds = int | Sequence[float] | NDArray


@dataclass(frozen=True)
class Protocol:
    """How predictions are scored. Scores are comparable only under equal protocols.

    Attributes
    ----------
    name : str
        A key of `PROTOCOLS`, or "custom" if the tolerance or thresholds were changed.
    tolerance : float
        The greatest distance between matched pixels, as a share of the image's diagonal.
    thresholds : tuple of float
        Rising values in (0, 1].
    suppress : bool
        Whether non-maximum suppression is applied to the maps first.

    Examples
    --------
    >>> protocol = resolve_protocol("bsds")
    >>> protocol.tolerance, len(protocol.thresholds)
    (0.0075, 99)
    """

    name: str
    tolerance: float
    thresholds: tuple[float, ...]
    suppress: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance < 1:
            raise ValueError(
                "tolerance is a share of the image's diagonal, such as 0.0075, and not a number "
                f"of pixels; got {self.tolerance}"
            )
        values = np.array(self.thresholds)
        if not (values.size and values[-1] <= 1 and np.all(np.diff(values, prepend=0) > 0)):
            raise ValueError("thresholds must be a positive count, or rising values in (0, 1]")

    def __repr__(self) -> str:
        return (
            f"<{self.name} protocol: tolerance {self.tolerance:g}, "
            f"{len(self.thresholds)} thresholds, {'with' if self.suppress else 'no'} suppression>"
        )

    def radius(self, shape: tuple[int, ...]) -> float:
        """The tolerance in pixels, for an image of this shape."""
        # Rounding must not turn a radius of exactly 2 into 1.999...
        return self.tolerance * math.hypot(*shape) * (1 + 1e-12)


def _threshold_values(thresholds: Thresholds) -> tuple[float, ...]:
    if not isinstance(thresholds, int | np.integer):
        return tuple(np.asarray(thresholds, dtype=float).ravel().tolist())
    # k / (N + 1), rounded as MATLAB's linspace rounds it. The last bit decides whether a grey
    # level that falls on a threshold (85 of 255 on 1/3) reaches it, which can move AP by 0.001.
    count = max(int(thresholds), 0)
    low = 1 / (count + 1)
    return tuple(low + k * (1 - low - low) / max(count - 1, 1) for k in range(count))


PROTOCOLS = {
    "bsds": Protocol("bsds", 0.0075, _threshold_values(99)),
    "nyud": Protocol("nyud", 0.011, _threshold_values(99)),
}


def resolve_protocol(
    protocol: str | Protocol = "bsds",
    *,
    tolerance: float | None = None,
    thresholds: Thresholds | None = None,
    suppress: bool = False,
) -> Protocol:
    """Look a protocol up by name and apply changes to it.

    Parameters
    ----------
    protocol : {"bsds", "nyud"} or Protocol
    tolerance : float, optional
        As a share of the image's diagonal.
    thresholds : int or sequence of float, optional
        A count N stands for k / (N + 1), k = 1, ..., N.
    suppress : bool
        Turn non-maximum suppression on.

    Returns
    -------
    Protocol

    Examples
    --------
    >>> resolve_protocol("nyud", thresholds=3)
    <custom protocol: tolerance 0.011, 3 thresholds, no suppression>
    """
    base = protocol if isinstance(protocol, Protocol) else PROTOCOLS.get(str(protocol).lower())
    if base is None:
        raise ValueError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    changed = replace(
        base,
        tolerance=base.tolerance if tolerance is None else float(tolerance),
        thresholds=base.thresholds if thresholds is None else _threshold_values(thresholds),
    )
    name = base.name if changed == base else "custom"
    return replace(changed, name=name, suppress=bool(suppress) or base.suppress)
