"""Checking an estimator's numeric parameters against a table of ranges."""

from collections.abc import Mapping

import numpy as np
from sklearn.utils import check_scalar

from learnseg._consistency import require


def check_ranges(model: object, ranges: Mapping[str, tuple[type, float, float]]) -> None:
    """Require each named parameter to be of a kind, and from a least to a greatest value."""
    for name, (kind, least, most) in ranges.items():
        check_scalar(getattr(model, name), name, kind, min_val=least, max_val=most)
        require(np.isfinite(getattr(model, name)), f"{name} must be a number")
