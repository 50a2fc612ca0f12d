"""Means of a crop's values under posed point sets."""

import numpy as np

from learnseg._jit import kernel


@kernel
def mean_under(
    plane: np.ndarray,
    points: np.ndarray,
    exemplars: np.ndarray,
    positions: np.ndarray,
    factors: np.ndarray,
) -> np.ndarray:
    """For each pose, average a float32 crop at ``position + factor * points[exemplar]``."""
    height, width = plane.shape
    origin = complex(width // 2 + 0.5, height // 2 + 0.5)
    means = np.empty(len(positions))
    for pose in range(len(positions)):
        total, position, factor, own = 0.0, positions[pose] + origin, factors[pose], exemplars[pose]
        for index in range(points.shape[1]):
            at = position + factor * points[own, index]
            total += plane[
                min(max(int(at.imag), 0), height - 1), min(max(int(at.real), 0), width - 1)
            ]
        means[pose] = total / points.shape[1]
    return means


@kernel
def mean_along(
    planes: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    exemplars: np.ndarray,
    positions: np.ndarray,
    factors: np.ndarray,
    angles: np.ndarray,
) -> np.ndarray:
    """As `mean_under`, but each point reads the channel of its turned normal, in radians."""
    height, width, count = planes.shape
    origin = complex(width // 2 + 0.5, height // 2 + 0.5)
    means = np.empty(len(positions))
    for pose in range(len(positions)):
        total, position, factor, own = 0.0, positions[pose] + origin, factors[pose], exemplars[pose]
        for index in range(points.shape[1]):
            at = position + factor * points[own, index]
            # The count is a power of two; whole turns are added to round negative angles rightly.
            channel = int((normals[own, index] + angles[pose]) * (count / np.pi) + 8 * count + 0.5)
            row, column = (
                min(max(int(at.imag), 0), height - 1),
                min(max(int(at.real), 0), width - 1),
            )
            total += planes[row, column, channel & (count - 1)]
        means[pose] = total / points.shape[1]
    return means
