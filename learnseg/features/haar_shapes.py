"""A seeded pool of candidate Haar features."""

import numpy as np

from learnseg.features.haar import MAX_PATCH_SIZE, HaarPool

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
) -> HaarPool:
    """Draw distinct Haar features over `n_views` views.

    The shapes are boxes, edges, lines, spots and chequers, upright and transposed. Small features
    near the centre of the patch are the likeliest, because they say most about the site.
    """
    if n_views < 1 or n_features < 1 or not _MIN_PATCH_SIZE <= patch_size <= MAX_PATCH_SIZE:
        raise ValueError(
            f"A pool needs a view, a feature, and a patch of {_MIN_PATCH_SIZE} to "
            f"{MAX_PATCH_SIZE} pixels."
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
    spread = (patch_size / 3) ** rng.random((count, 1)) - 0.5
    centred = patch_size // 2 + 0.5 - extent / 2 + rng.normal(0, spread, (count, 2))
    start = np.clip(np.rint(centred), 0, patch_size - extent).astype(np.int32)
    placed = (start[:, None] + corners * cell[:, None]).reshape(count, 4, 4)
    return rng.integers(n_views, size=count, dtype=np.int32), placed, drawn[..., 4].copy()
