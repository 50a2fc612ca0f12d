"""Haar features: weighted sums of boxes in a patch, read from integral images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from learnseg._consistency import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import shares, thread_each
from learnseg.features.integral import IntegralImages

MAX_PATCH_SIZE = 256


@dataclass(frozen=True)
class HaarPool:
    """A set of Haar features. Index it like an array to take a subset.

    A site lies at row and column `patch_size // 2` of its patch.

    Attributes
    ----------
    views : (n,) int array
        The view that each feature reads.
    boxes : (n, 4, 4) int array
        Four half-open boxes `(top, left, bottom, right)` in the patch for each feature.
    weights : (n, 4) int array
        The response is the sum of each box's pixels times its weight. Unused boxes weigh 0.
    patch_size : int

    Examples
    --------
    >>> from learnseg.features import compute_views, haar_pool, integral_images
    >>> image = np.random.default_rng(0).random((60, 80, 3))
    >>> views = compute_views(image, ["grey", "gradients"])
    >>> pool, integrals = haar_pool(len(views), random_state=0), integral_images(views)
    >>> pool.at(integrals, [(10, 20), (59, 0)]).shape
    (2, 100000)
    >>> pool[:5].dense(integrals).shape
    (5, 60, 80)
    """

    views: np.ndarray
    boxes: np.ndarray
    weights: np.ndarray
    patch_size: int

    def __post_init__(self) -> None:
        size, count = self.patch_size, len(self.views)
        require(size in range(1, MAX_PATCH_SIZE + 1), f"patch_size must be 1 to {MAX_PATCH_SIZE}")
        require_table("views", self.views, (count,), int, 0)
        require_table("boxes", self.boxes, (count, 4, 4), int, 0, size)
        require_table("weights", self.weights, (count, 4), int, -16, 16)

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, index: Any) -> "HaarPool":
        index = np.atleast_1d(np.arange(len(self))[index])
        return HaarPool(self.views[index], self.boxes[index], self.weights[index], self.patch_size)

    def at(
        self, integrals: IntegralImages, points: ArrayLike, n_jobs: int | None = -1
    ) -> np.ndarray:
        """Return int32 responses of shape `(n_points, n_features)` at `(row, column)` points."""
        sites = np.asarray(points)
        if sites.ndim != 2 or sites.shape[1] != 2 or sites.dtype.kind not in "iu":
            raise ValueError("Points must be integer (row, column) pairs, of shape (n, 2).")
        if ((sites < 0) | (sites >= integrals.shape)).any():
            raise ValueError(f"Points must lie inside the image, of shape {integrals.shape}.")
        source = HaarSource(self, integrals, sites[:, 0], sites[:, 1])
        responses = np.empty((len(self), len(sites)), np.int32)
        features, samples = np.arange(len(self)), np.arange(len(sites))

        def evaluate(share: slice) -> None:
            responses[share] = source.responses(features[share], samples)

        thread_each(evaluate, shares(len(self), n_jobs), n_jobs)
        return responses.T

    def dense(self, integrals: IntegralImages, n_jobs: int | None = -1) -> np.ndarray:
        """Return int32 responses of shape `(n_features, H, W)`."""
        origin, stride = self._first_patch(integrals), integrals.sums.shape[2]
        sums = integrals.sums.reshape(len(integrals.sums), -1)
        responses = np.empty((len(self), *integrals.shape), np.int32)

        def evaluate(share: slice) -> None:
            table = self.views[share], self.boxes[share], self.weights[share]
            _respond_densely(sums, stride, origin, *table, responses[share])

        thread_each(evaluate, shares(len(self), n_jobs), n_jobs)
        return responses

    def _first_patch(self, integrals: IntegralImages) -> int:
        """Return where the patch of pixel (0, 0) starts in a flattened integral image."""
        spare = integrals.margin - self.patch_size // 2
        if spare < 0:
            raise ValueError(f"These patches need a margin of {self.patch_size // 2} or more.")
        if len(self) and self.views.max() >= len(integrals.sums):
            raise ValueError(
                f"The features read {self.views.max() + 1} views, but there are only "
                f"{len(integrals.sums)}."
            )
        return spare * (integrals.sums.shape[2] + 1)


class HaarSource:
    """The features of a pool at some sites of one image, as a `boosting.FeatureSource`."""

    def __init__(
        self, pool: HaarPool, integrals: IntegralImages, rows: np.ndarray, columns: np.ndarray
    ) -> None:
        self.n_samples, self.n_features = len(rows), len(pool)
        self._table = pool.views, pool.boxes, pool.weights
        self._sums = integrals.sums.reshape(len(integrals.sums), -1)
        self._stride = integrals.sums.shape[2]
        starts = pool._first_patch(integrals) + rows.astype(np.int64) * self._stride
        self._patches = (starts + columns.astype(np.int64)).astype(np.uint32)

    def responses(self, features: np.ndarray, samples: np.ndarray) -> np.ndarray:
        responses = np.empty((len(features), len(samples)), np.int32)
        patches = self._patches[samples]
        _respond_at(self._sums, self._stride, patches, features, *self._table, responses)
        return responses


@kernel
def _corners(sums: np.ndarray, stride: int, box: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the flat integral image shifted to each corner of a box."""
    top, left, bottom, right = box[0] * stride, box[1], box[2] * stride, box[3]
    return sums[top + left :], sums[top + right :], sums[bottom + left :], sums[bottom + right :]


@kernel
def _box_sum(corners: tuple[np.ndarray, ...], patch: Any) -> Any:
    return np.int32(corners[0][patch] - corners[1][patch] - corners[2][patch] + corners[3][patch])


@kernel
def _add_run(
    sums: np.ndarray, stride: int, boxes: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Write one feature's responses to consecutive patches, in a loop that vectorises."""
    for box in (0, 2):
        if box and not (weights[2] or weights[3]):
            break
        one, two = _corners(sums, stride, boxes[box]), _corners(sums, stride, boxes[box + 1])
        first, second = weights[box], weights[box + 1]
        for patch in range(len(out)):
            response = first * _box_sum(one, patch) + second * _box_sum(two, patch)
            out[patch] = out[patch] + response if box else response


@kernel
def _respond_densely(
    sums: np.ndarray,
    stride: int,
    origin: int,
    views: np.ndarray,
    boxes: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    for feature in range(len(views)):
        for row in range(out.shape[1]):
            shifted = sums[views[feature], origin + row * stride :]
            _add_run(shifted, stride, boxes[feature], weights[feature], out[feature, row])


@kernel
def _respond_at(
    sums: np.ndarray,
    stride: int,
    patches: np.ndarray,
    features: np.ndarray,
    views: np.ndarray,
    boxes: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    if not len(patches):
        return
    lowest = patches.min()
    span = np.int64(patches.max() - lowest) + 1
    # Where sites are close together, computing every pixel between them is the faster way.
    run = np.empty(span if span < 3 * len(patches) else 0, np.int32)
    patches = patches - lowest
    for row, feature in enumerate(features):
        shifted, found = sums[views[feature], lowest:], out[row]
        if len(run):
            _add_run(shifted, stride, boxes[feature], weights[feature], run)
            for site in range(len(found)):
                found[site] = run[patches[site]]
            continue
        for box in (0, 2):
            first, second = weights[feature, box], weights[feature, box + 1]
            if box and not (first or second):
                break
            one = _corners(shifted, stride, boxes[feature, box])
            two = _corners(shifted, stride, boxes[feature, box + 1])
            for site in range(len(found)):
                patch = patches[site]
                response = first * _box_sum(one, patch) + second * _box_sum(two, patch)
                found[site] = found[site] + response if box else response
