"""Upright Haar features: weighted sums of boxes in a patch, read from integral images.

Viola and Jones, "Rapid object detection using a boosted cascade of simple features", CVPR 2001.
`haar_pool` draws the features, `integral_images` prepares an image, and `HaarPool` evaluates them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from learnseg._checks import require, require_table
from learnseg._jit import kernel
from learnseg._parallel import shares, thread_each
from learnseg.io.storage import storable

_MAX_PATCH_SIZE = 256

# Each shape is weighted boxes (top, left, bottom, right, weight) on a grid of equal cells.
_SHAPES = {
    "box": [(0, 0, 1, 1, 1)],
    "edge": [(0, 0, 1, 1, -1), (0, 1, 1, 2, 1)],
    "gapped edge": [(0, 0, 1, 2, -1), (0, 3, 1, 5, 1)],
    "diagonal edge": [(0, 0, 1, 1, -1), (1, 1, 2, 2, 1)],
    "other diagonal edge": [(1, 0, 2, 1, -1), (0, 1, 1, 2, 1)],
    "line": [(0, 0, 1, 3, -1), (0, 1, 1, 2, 3)],
    "spot": [(0, 0, 3, 3, -1), (1, 1, 2, 2, 9)],
    "chequer": [(0, 0, 1, 1, -1), (0, 1, 1, 2, 1), (1, 0, 2, 1, 1), (1, 1, 2, 2, -1)],
}
_MIN_PATCH_SIZE = 5


def haar_pool(
    n_views: int, n_features: int = 100_000, patch_size: int = 50, random_state: int | None = 0
) -> "HaarPool":
    """Draw distinct Haar features at random.

    The shapes are boxes, edges, lines, spots and chequers, upright and transposed. Small features
    near the centre of the patch are the likeliest, because they say most about the site.

    Parameters
    ----------
    n_views : int
        The number of planes that the features may read.
    n_features : int, default 100,000
    patch_size : int, default 50
        From 5 to 256 pixels.
    random_state : int or None, default 0

    Returns
    -------
    HaarPool

    References
    ----------
    Viola and Jones, "Rapid object detection using a boosted cascade of simple features", CVPR 2001.

    Examples
    --------
    >>> haar_pool(3, n_features=100).boxes.shape
    (100, 4, 4)
    """
    if n_views < 1 or n_features < 1 or not _MIN_PATCH_SIZE <= patch_size <= _MAX_PATCH_SIZE:
        raise ValueError(
            f"A pool needs a view, a feature, and a patch of {_MIN_PATCH_SIZE} to "
            f"{_MAX_PATCH_SIZE} pixels."
        )
    rng = np.random.default_rng(random_state)
    views, boxes, weights = _draw(n_views, 2 * n_features + 100, patch_size, rng)
    rows = np.column_stack([views, boxes.reshape(len(boxes), -1), weights]).astype(np.int16)
    as_bytes = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    distinct = np.sort(np.unique(as_bytes, return_index=True)[1])[:n_features]
    if len(distinct) < n_features:
        raise ValueError(
            f"A patch of {patch_size} pixels is too small for {n_features} distinct features."
        )
    return HaarPool(views, boxes, weights, patch_size)[distinct]


def integral_images(
    views: np.ndarray, margin: int = 25, n_jobs: int | None = 1
) -> "IntegralImages":
    """Return the running sums from which any box's sum is read at its four corners.

    Parameters
    ----------
    views : (n_views, H, W) or (H, W) uint8 array
    margin : int, default 25
        The mirrored border. It must be at least half the size of the patches that will be read.
    n_jobs : int or None, default 1
        Threads.

    Returns
    -------
    IntegralImages

    Examples
    --------
    >>> integral_images(np.ones((2, 3), np.uint8), margin=0).sums[0, -1].tolist()
    [0, 2, 4, 6]
    """
    views = np.asarray(views)
    if views.dtype != np.uint8 or views.ndim not in (2, 3) or not views.size:
        raise ValueError(
            "Views must be a uint8 array of shape (n_views, H, W), as compute_views returns; "
            f"got {views.dtype} of shape {views.shape}."
        )
    views = views.reshape(-1, *views.shape[-2:])
    _, height, width = views.shape
    sums = np.empty((len(views), height + 2 * margin + 1, width + 2 * margin + 1), np.uint32)

    def integrate(share: slice) -> None:
        for view, view_sums in zip(views[share], sums[share], strict=True):
            _integrate(np.pad(view, margin, "symmetric"), view_sums)

    thread_each(integrate, shares(len(views), n_jobs), n_jobs)
    return IntegralImages(sums, margin)


@dataclass(frozen=True)
class IntegralImages:
    """The running sums of views that were first mirrored outward by `margin` pixels.

    `sums[v, r, c]` adds up the padded view `v` above row `r` and left of column `c`. It is uint32
    and may wrap around, which leaves the sum over any box of under 8 million pixels exact.

    Attributes
    ----------
    sums : (n_views, H + 2 * margin + 1, W + 2 * margin + 1) uint32 array
    margin : int

    Examples
    --------
    >>> integrals = integral_images(np.ones((2, 3), np.uint8), margin=1)
    >>> integrals.shape, int(integrals.sums[0, -1, -1])
    ((2, 3), 20)
    """

    sums: np.ndarray
    margin: int

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width of the views before padding."""
        padding = 2 * self.margin + 1
        return self.sums.shape[1] - padding, self.sums.shape[2] - padding


@storable(name="HaarPool")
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
        require(size in range(1, _MAX_PATCH_SIZE + 1), f"patch_size must be 1 to {_MAX_PATCH_SIZE}")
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
        """Evaluate every feature at some pixels.

        Parameters
        ----------
        integrals : IntegralImages
        points : (n_points, 2) int array
            Rows and columns.
        n_jobs : int or None, default -1
            Threads.

        Returns
        -------
        (n_points, n_features) int32 array
        """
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
        """Evaluate every feature at every pixel.

        Parameters
        ----------
        integrals : IntegralImages
        n_jobs : int or None, default -1
            Threads.

        Returns
        -------
        (n_features, H, W) int32 array
        """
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
    """The features of a pool at some sites of one image, as a `boosting.FeatureSource`.

    Parameters
    ----------
    pool : HaarPool
    integrals : IntegralImages
    rows, columns : (n_samples,) int arrays
        The sites, which must lie inside the image.

    Examples
    --------
    >>> integrals = integral_images(np.eye(20, dtype=np.uint8))
    >>> source = HaarSource(haar_pool(1, 100), integrals, np.array([3, 9]), np.array([4, 9]))
    >>> source.responses(np.arange(5), np.arange(2)).shape
    (5, 2)
    """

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
        """Return the int32 responses, with a row for each feature and a column for each sample."""
        responses = np.empty((len(features), len(samples)), np.int32)
        patches = self._patches[samples]
        _respond_at(self._sums, self._stride, patches, features, *self._table, responses)
        return responses


def _draw(
    n_views: int, count: int, patch_size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shapes = np.zeros((len(_SHAPES), 4, 5), np.int32)
    for shape, boxes in zip(shapes, _SHAPES.values(), strict=True):
        shape[: len(boxes)] = boxes
    drawn = shapes[rng.integers(len(shapes), size=count)]
    corners = drawn[..., :4].reshape(count, 8, 2)
    transposed = rng.random(count) < 0.5
    corners[transposed] = corners[transposed, :, ::-1]

    grid = corners.max(axis=1)
    largest = patch_size // grid
    size = np.clip(rng.random((count, 1)) + rng.normal(0, 0.2, (count, 2)), 0, 1)
    cell = np.rint(largest**size).astype(np.int32)
    extent = grid * cell
    scatter = (patch_size / 3) ** rng.random((count, 1)) - 0.5
    centred = patch_size // 2 + 0.5 - extent / 2 + rng.normal(0, scatter, (count, 2))
    start = np.clip(np.rint(centred), 0, patch_size - extent).astype(np.int32)
    placed = (start[:, None] + corners * cell[:, None]).reshape(count, 4, 4)
    return rng.integers(n_views, size=count, dtype=np.int32), placed, drawn[..., 4].copy()


@kernel
def _integrate(view: np.ndarray, sums: np.ndarray) -> None:
    sums[0] = 0
    sums[:, 0] = 0
    for row in range(len(view)):
        values, above, here = view[row], sums[row, 1:], sums[row + 1, 1:]
        running = 0
        for column in range(len(values)):
            running += values[column]
            here[column] = above[column] + running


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
