import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from learnseg.features.pyramid import BOXES, HALVINGS, N_LEVELS, halve, level_sizes, write_levels

planes = st.builds(
    lambda seed, *shape: np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8),
    st.integers(0, 99),
    st.integers(1, 70),
    st.integers(1, 70),
)


def obvious_halving(plane):
    even = np.pad(plane, [(0, size % 2) for size in plane.shape], "edge")
    return np.floor(even.reshape(len(even) // 2, 2, -1, 2).mean(axis=(1, 3)) + 0.5)


@given(planes)
def test_levels_are_box_means_of_halved_copies(plane):
    cells = np.empty(level_sizes(plane.shape).sum(), np.uint8)
    write_levels(plane, plane.shape, np.arange(N_LEVELS), cells)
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
    levels = np.array([2, 5])
    whole, halved = np.empty((2, level_sizes(plane.shape)[levels].sum()), np.uint8)
    write_levels(plane, plane.shape, levels, whole)
    write_levels(halve(plane), plane.shape, levels, halved)
    np.testing.assert_array_equal(whole, halved)
