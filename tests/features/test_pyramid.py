import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from learnseg.features.pyramid import BOXES, HALVINGS, STACKED, halve, level_sizes, write_levels

planes = st.builds(
    lambda seed, *shape: np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8),
    st.integers(0, 99),
    st.integers(1, 70),
    st.integers(1, 70),
)


def obvious_halving(plane):
    even = np.pad(plane, [(0, size % 2) for size in plane.shape], "edge")
    return np.floor(even.reshape(len(even) // 2, 2, -1, 2).mean(axis=(1, 3)) + 0.5)


def levels_of(plane, shape, levels):
    """Of the plane as the second of a stack."""
    cells = np.empty((level_sizes(shape)[levels].sum(), STACKED), np.uint8)
    write_levels([~plane, plane], shape, np.array(levels), cells)
    return cells[:, 1]


@given(planes)
def test_levels_are_box_means_of_halved_copies(plane):
    cells = np.append(*(levels_of(plane, plane.shape, some) for some in ([0, 1], range(2, 7))))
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
