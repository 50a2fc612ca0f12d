import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from learnseg.features.pyramid import (
    BOXES,
    HALVINGS,
    STACKED,
    halve,
    layout,
    pyramid_of,
    write_means,
)

planes = st.builds(
    lambda seed, *shape: np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8),
    st.integers(0, 99),
    st.integers(1, 70),
    st.integers(1, 150),
)


def obvious_halving(plane):
    even = np.pad(plane, [(0, size % 2) for size in plane.shape], "edge")
    return np.floor(even.reshape(len(even) // 2, 2, -1, 2).mean(axis=(1, 3)) + 0.5)


def levels_of(plane, shape, levels):
    """Of the plane as the second of a stack, one level after another."""
    pyramids, found = [pyramid_of(one, shape) for one in (~plane, plane)], []
    for level in levels:
        height, width, stride, size = layout(shape)[:, HALVINGS[level]]
        cells = np.empty((size, STACKED), np.uint8)
        write_means(pyramids, shape, level, cells)
        found.append(cells[: height * stride, 1].reshape(height, stride)[:, :width].ravel())
    return np.concatenate(found)


@given(planes)
def test_levels_are_box_means_of_halved_copies(plane):
    cells = levels_of(plane, plane.shape, range(len(BOXES)))
    copies = [plane.astype(float)]
    for _ in range(HALVINGS.max()):
        copies.append(obvious_halving(copies[-1]))
    expected = [
        ndimage.uniform_filter(copies[halvings], box, mode="nearest").ravel()
        for halvings, box in zip(HALVINGS, BOXES, strict=True)
    ]
    np.testing.assert_array_equal(cells, np.rint(np.concatenate(expected)))


@given(planes)
def test_a_halved_plane_gives_the_same_coarse_levels(plane):
    whole, halved = (levels_of(one, plane.shape, [2, 5]) for one in (plane, halve(plane)))
    np.testing.assert_array_equal(whole, halved)


def test_a_halved_plane_has_no_fine_levels_and_other_sizes_are_refused():
    plane = np.zeros((10, 15), np.uint8)
    with pytest.raises(ValueError, match="lacks this level"):
        levels_of(plane, (20, 30), [1])
    with pytest.raises(ValueError, match="size or half of it"):
        pyramid_of(plane, (20, 40))
