import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import eigsh
from skimage import draw

from learnseg.grouping import Affinities, intervening_contours, spectral_embedding


def as_matrix(affinities):
    size = affinities.weights[0].size
    matrix = sparse.lil_array((size, size))
    for step, weights in zip(affinities.steps, affinities.weights, strict=True):
        for pixel in np.flatnonzero(weights):
            matrix[pixel, pixel + step] += weights.flat[pixel]
    return sparse.csc_array(matrix + matrix.T)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 4))
def test_products_equal_the_matrix(height, width, radius):
    rng = np.random.default_rng(height)
    affinities = intervening_contours(rng.random((height, width)) / 5, radius)
    vectors = rng.random((3, height * width), np.float32)
    expected = vectors @ as_matrix(affinities)
    np.testing.assert_allclose(affinities.times(vectors, 2), expected, rtol=1e-4)


def test_no_pair_slips_through_a_diagonal():
    matrix = as_matrix(intervening_contours(0.5 * np.eye(12))).toarray()
    above = np.triu(np.ones((12, 12), bool), 1).ravel()
    below = np.tril(np.ones((12, 12), bool), -1).ravel()
    assert matrix[np.ix_(above, below)].max() == pytest.approx(np.exp(-5))
    assert matrix[10, 11] == 1


@pytest.mark.parametrize("repelling", [False, True])
def test_eigenvectors_match_a_direct_solver(repelling):
    contours = np.zeros((60, 90))
    contours[draw.circle_perimeter(30, 30, 17)] = 0.4
    contours[10:, 65] = 0.6
    affinities = intervening_contours(contours, 3)
    if repelling:
        weights = affinities.weights
        affinities = Affinities(affinities.offsets, np.where(weights < 0.01, -weights, weights))
    matrix = as_matrix(affinities)
    degrees = sparse.diags_array(abs(matrix).sum(axis=0)).tocsc()
    values, vectors = eigsh(degrees - matrix, 5, degrees, sigma=-1e-6)
    ours, planes = spectral_embedding(affinities, 5)
    np.testing.assert_allclose(ours, values, rtol=0.03, atol=1e-6)
    agreement = np.abs(np.diag(planes.reshape(5, -1) @ degrees @ vectors))
    assert agreement.min() > 0.99
    np.testing.assert_array_equal(planes, spectral_embedding(affinities, 5, n_jobs=2)[1])
