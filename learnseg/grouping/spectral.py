"""The smoothest eigenvectors of a pixel graph (Shi and Malik, "Normalized cuts", 2000).

They are found exactly for small groups of pixels that no contour crosses, then smoothed on the full
graph and separated again. That takes a second where a direct solver takes minutes.
"""

import operator

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import eigsh

from learnseg._jit import kernel
from learnseg.features.gradients import blur
from learnseg.grouping.affinities import Affinities
from learnseg.grouping.watershed import basins

_GROUPS = 2500  # Squares of a grid, which contours then split.
_SPARE_VECTORS = 6
_SMOOTHINGS = 6
_DAMPING = 0.85  # A full step would keep patterns that alternate from pixel to pixel.
_DENSE_UP_TO = 400


def spectral_embedding(
    affinities: Affinities, n_vectors: int = 16, n_jobs: int | None = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Solve (D − W) v = λ D v for the least λ, D being the degrees.

    Returns
    -------
    eigenvalues : (n,) array
        Rising. Without repulsion the first is 0, and its vector constant. `n` is `n_vectors`
        unless the image has too few pixels.
    vectors : (n, H, W) float32 array

    Examples
    --------
    >>> from learnseg.grouping import intervening_contours
    >>> wall = np.zeros((20, 31))
    >>> wall[:, 15] = 1
    >>> _, vectors = spectral_embedding(intervening_contours(wall), 2)
    >>> bool(vectors[1, 0, 0] * vectors[1, 0, -1] < 0)
    True
    """
    # A uint8, such as a label image's maximum, would overflow the size of ARPACK's workspace.
    n_vectors = operator.index(n_vectors)
    shape = affinities.weights.shape[1:]
    degrees = np.maximum(affinities.degrees, np.float32(1e-12))
    groups = _groups(degrees.reshape(shape))
    vectors = _on_groups(affinities, groups, n_vectors + _SPARE_VECTORS).take(groups, axis=1)
    for _ in range(_SMOOTHINGS if groups.max() + 1 < groups.size else 0):
        pulled = affinities.times(vectors, n_jobs)
        pulled *= np.float32(_DAMPING) / degrees
        vectors *= np.float32(1 - _DAMPING)
        vectors += pulled
    # Rayleigh and Ritz: the best vectors among the mixtures of these.
    weighted, exact = vectors * degrees, vectors.astype(np.float64)
    pushed = weighted - affinities.times(vectors, n_jobs)
    values, mixtures = linalg.eigh(exact @ pushed.T, exact @ weighted.T)
    best = mixtures[:, :n_vectors].T.astype(np.float32) @ vectors
    return values[:n_vectors].clip(0), best.reshape(-1, *shape)


def _groups(degrees: np.ndarray) -> np.ndarray:
    """Number the pixels by watershed basin and grid square. Degrees are least along contours."""
    side = int(np.ceil(np.sqrt(degrees.size / _GROUPS)))
    height, width = degrees.shape
    squares = np.add.outer(np.arange(height) // side * width, np.arange(width) // side)
    labels, count = basins(blur(-np.log(degrees), 0.7))
    return np.unique((squares * count + labels).ravel(), return_inverse=True)[1]


def _on_groups(affinities: Affinities, groups: np.ndarray, n_vectors: int) -> np.ndarray:
    """Return the eigenvectors among the functions that are constant on each group."""
    count = groups.max() + 1
    weights = affinities.weights.reshape(len(affinities.offsets), -1)
    rows, columns, sums, sizes = _add_up(weights, affinities.steps, groups, count)
    joined = sparse.csc_array((sums, (rows, columns)), shape=(count, count))
    scaling = sparse.diags_array(np.maximum(sizes, 1e-12) ** -0.5)
    laplacian = sparse.eye_array(count) - scaling @ (joined + joined.T) @ scaling
    if count <= max(_DENSE_UP_TO, 2 * n_vectors):
        vectors = linalg.eigh(laplacian.toarray())[1][:, :n_vectors]
    else:
        start = np.random.default_rng(0).random(count)
        vectors = eigsh(laplacian.tocsc(), n_vectors, sigma=-1e-6, v0=start, tol=1e-4)[1]
    return np.ascontiguousarray((scaling @ vectors).T, np.float32)


@kernel
def _add_up(
    weights: np.ndarray, steps: np.ndarray, groups: np.ndarray, count: int
) -> tuple[list[int], list[int], list[float], np.ndarray]:
    """Return the summed weights from group to group, and each group's degree."""
    first, following = np.full(count, -1), np.empty(len(groups), np.int64)
    for pixel in range(len(groups) - 1, -1, -1):
        following[pixel], first[groups[pixel]] = first[groups[pixel]], pixel
    rows, columns, sums = [0], [0], [0.0]
    sizes, entries = np.zeros(count), np.zeros(count, np.int64)
    for group in range(count):
        earliest, pixel = len(rows), first[group]
        while pixel >= 0:
            for k in range(len(steps)):
                if pixel + steps[k] < len(groups):
                    other, weight = groups[pixel + steps[k]], weights[k, pixel]
                    if entries[other] < earliest:
                        entries[other] = len(rows)
                        rows.append(group)
                        columns.append(other)
                        sums.append(0.0)
                    sums[entries[other]] += weight
                    sizes[group] += abs(weight)
                    sizes[other] += abs(weight)
            pixel = following[pixel]
    return rows, columns, sums, sizes
