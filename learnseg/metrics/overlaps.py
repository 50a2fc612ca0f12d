"""How many pixels each region of one map shares with each region of another."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse


class Overlaps(NamedTuple):
    """A contingency table: `pixels[i, j]` have the value `true[i]` and the value `predicted[j]`."""

    true: NDArray
    predicted: NDArray
    pixels: sparse.coo_array


def overlap_table(true: NDArray, predicted: NDArray) -> Overlaps:
    """Count the pairs of values in two flat arrays of pixels."""
    # Neighbours mostly agree, so sorting runs is far quicker than sorting pixels.
    changes = (true[1:] != true[:-1]) | (predicted[1:] != predicted[:-1])
    runs = np.flatnonzero(np.r_[len(true) > 0, changes])
    true_values, rows = np.unique(true[runs], return_inverse=True)
    predicted_values, columns = np.unique(predicted[runs], return_inverse=True)
    lengths, shape = np.diff(runs, append=len(true)), (len(true_values), len(predicted_values))
    pixels = sparse.coo_array((lengths, (rows, columns)), shape)
    pixels.sum_duplicates()
    return Overlaps(true_values, predicted_values, pixels)
