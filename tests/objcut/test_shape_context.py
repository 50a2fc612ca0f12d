import numpy as np
import pytest

from learnseg.datasets import make_walkers
from learnseg.objcut.shape_context import fit_warp, match_shapes, outline_points, shape_contexts


def test_descriptors_agree_with_counting_point_by_point():
    points = np.random.default_rng(0).normal(size=(25, 2))
    unit = np.mean([np.linalg.norm(a - b) for a in points for b in points])
    expected = np.zeros((25, 5, 12))
    for row, point in enumerate(points):
        for step in np.delete(points, row, axis=0) - point:
            ring = sum(np.linalg.norm(step) > unit * edge for edge in (0.125, 0.25, 0.5, 1))
            expected[row, ring, int((np.degrees(np.arctan2(*step)) + 14.7) % 360 // 30)] += 1 / 24
    np.testing.assert_allclose(shape_contexts(points), expected.reshape(25, -1))


def test_matching_undoes_a_shuffle_whatever_the_place_and_size():
    rng = np.random.default_rng(1)
    points, order = rng.normal(size=(40, 2)), rng.permutation(40)
    match = match_shapes(points[order], 3 * points + 7)
    assert match.pairs[:, 1].tolist() == order.tolist()
    assert match.cost < 1e-9
    np.testing.assert_allclose(match.warp(points), 3 * points + 7, atol=1e-5)


def test_walkers_match_better_facing_the_same_way():
    masks = [w.masks[0][:, :: 1 if w.faces_right else -1] for w in make_walkers(4, n_frames=1)]
    first = outline_points(masks[0], 70)
    for mask in masks[1:]:
        same, away = (match_shapes(first, outline_points(one)) for one in (mask, mask[:, ::-1]))
        assert same.cost < away.cost
        assert len(set(same.pairs[:, 1])) == len(same.pairs)


def test_a_warp_runs_from_exact_to_affine():
    source, target = np.random.default_rng(2).normal(size=(2, 12, 2))
    np.testing.assert_allclose(fit_warp(source, target, 0)(source), target, atol=1e-4)
    basis = np.column_stack([source, np.ones(12)])
    affine = basis @ np.linalg.lstsq(basis, target)[0]
    np.testing.assert_allclose(fit_warp(source, target, 1e6)(source), affine, atol=1e-3)


def test_degenerate_shapes_are_matched_or_refused():
    dot = outline_points(np.pad([[True]], 2), 5)
    assert np.isfinite(match_shapes(dot, dot).warp(dot)).all()
    with pytest.raises(ValueError, match="empty mask"):
        outline_points(np.zeros((4, 4), bool))
    with pytest.raises(ValueError, match="at least 3 points"):
        shape_contexts(np.zeros((2, 2)))
    with pytest.raises(ValueError, match="NaN"):
        shape_contexts(np.full((4, 2), np.nan))
