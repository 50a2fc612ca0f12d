"""What every solver returns."""

from dataclasses import dataclass, field

import numpy as np

INFEASIBLE = "the infinite costs forbid every labelling"


@dataclass(frozen=True, eq=False)
class Result:
    """A solver's answer.

    Attributes
    ----------
    labels : ndarray of shape (H, W) or (n,)
    energy : float
        The energy of `labels`.
    marginals : ndarray of shape (H, W, L) or (n, L), or None
        Each label's probability. Max-product gives normalised max-marginals, and a cut gives None.
    converged : bool
        Whether the last change was within the tolerance. Always true for exact solvers.
    changes : ndarray
        The largest change in any message, in units of cost, at each iteration.
    log_z : float or None
        The log of the sum of exp(-energy) over all labellings. Sum-product gives Bethe's
        approximation, `exact` the true value, and other solvers None.
    lower_bound : float or None
        No labelling has less energy. Given by generalised BP and the SOCP relaxation.
    """

    labels: np.ndarray
    energy: float
    marginals: np.ndarray | None = None
    converged: bool = True
    changes: np.ndarray = field(default_factory=lambda: np.empty(0))
    log_z: float | None = None
    lower_bound: float | None = None

    @property
    def iterations(self) -> int:
        """How many iterations ran."""
        return len(self.changes)


def is_max(mode: str) -> bool:
    """Tell the mode "max" from "sum", and refuse any other."""
    if mode not in ("sum", "max"):
        raise ValueError(f'mode must be "sum" or "max", not {mode!r}')
    return mode == "max"
