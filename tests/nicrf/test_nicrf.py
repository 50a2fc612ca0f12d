from copy import copy

import cv2
import numpy as np
import pytest
from scipy.optimize import isotonic_regression
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from learnseg import load
from learnseg.nicrf import NICRF
from learnseg.nicrf.crf import (
    COST_UNIT,
    HeldOut,
    PairTables,
    TermWeights,
    isotonic,
    joint_probabilities,
    learn_weights,
    solve,
)
from learnseg.nicrf.edgelets import VOTE_UNIT, edge_planes
from learnseg.nicrf.unaries import split_for_weights


def ellipses(count, seed):
    rng, inputs, masks = np.random.default_rng(seed), [], []
    for _ in range(count):
        x, y, a, b = rng.integers([28, 28, 9, 15], [36, 36, 14, 21]).tolist()
        mask = cv2.ellipse(np.zeros((64, 64), "u1"), (x, y), (a, b), 0, 0, 360, 1, -1) > 0
        image = (rng.integers(0, 50, (64, 64, 3)) + 150 * mask[..., None]).astype("u1")
        inputs.append((image, (x - a, y - b, x + a + 1, y + b + 1)))
        masks.append(mask)
    return inputs, masks


@pytest.fixture(scope="module")
def model():
    return NICRF.paper(n_cells=768, n_samples=400, n_rounds=20, finder=False, n_jobs=1).fit(
        *ellipses(20, 0)
    )


def test_learns_from_twenty_objects(model):
    assert model.score(*ellipses(5, 1)) > 0.88
    assert (model.unaries_.points >= 0).sum(axis=2).mean() > 3


def test_learns_from_bare_images(model):
    inputs, masks = ellipses(25, 0)
    images = [image for image, _ in inputs]
    assert clone(model).fit(images[:20], masks[:20]).score(images[20:], masks[20:]) > 0.8


@pytest.mark.parametrize("change", [{"neighbours": 0}, {"edgelets": "fixed"}])
def test_parts_can_be_left_out(model, change):
    assert clone(model).set_params(**change).fit(*ellipses(20, 0)).score(*ellipses(5, 1)) > 0.8


def test_threads_and_files_change_nothing(model, tmp_path):
    clone(model).set_params(n_jobs=2).fit(*ellipses(20, 0)).save(tmp_path / "model.h5")
    item = ellipses(1, 1)[0][0]
    found = load(tmp_path / "model.h5").analyze(*item)
    np.testing.assert_array_equal(found.marginals, model.segment_proba(*item))


def test_search_moves_towards_the_object(model):
    image, tight = ellipses(1, 1)[0][0]
    chosen = model.analyze(image, np.add(tight, (5, 0, 5, 0))).window
    assert abs(chosen[0] + chosen[2] - tight[0] - tight[2]) < 6


def test_votes_match_a_plain_sum(model):
    unaries = model.unaries_
    found = unaries.predict(*ellipses(1, 1)[0][0], model._settings())
    planes, expected = np.append(edge_planes(found.image), 0), unaries.bias.copy()
    levels = (planes[unaries.points].sum(axis=2)[..., None] > unaries.cuts).sum(axis=2)
    for (y, x), votes, level in zip(unaries.corners, unaries.votes, levels, strict=True):
        total = votes[np.arange(len(level)), level].sum(axis=0)
        expected[y : y + 4, x : x + 4] += VOTE_UNIT * total.reshape(4, 4)
    np.testing.assert_allclose(found.log_odds[0], expected, atol=1e-4)


def test_monotonicity():
    rng = np.random.default_rng(0)
    values, weights = rng.uniform(0.1, 1, (2, 6))
    assert np.allclose(isotonic(values, weights), isotonic_regression(values, weights=weights).x)
    joint = joint_probabilities(rng.uniform(1, 9, (2, 2, 2, 6, 3, 3)), monotonic=True)
    assert np.allclose(joint.sum(axis=(1, 2)), 1)
    assert np.diff(joint[:, 0, 1] + joint[:, 1, 0], axis=1).min() > -1e-9


def crops_of(model, count, seed):
    inputs, masks = ellipses(count, seed)
    crops = [model.frame_.crop(image, window) for image, window in inputs]
    shares = [model.frame_.crop(mask, i[1]) for mask, i in zip(masks, inputs, strict=True)]
    return np.array(crops), np.array(shares)


@pytest.mark.parametrize("n_levels", [1, 6, 20])
def test_tables_hold_the_joint_probabilities(n_levels):
    rng = np.random.default_rng(0)
    crops, masks = rng.integers(0, 255, (2000, 1, 9, 1), np.uint8), rng.random((2000, 1, 9)) < 0.3
    tables = PairTables.fit(crops, masks, 4, False, n_levels=n_levels)
    expected = -np.log(np.outer([0.7, 0.3], [0.7, 0.3]) / 0.49)
    for costs in tables.look_up(crops[0]):
        np.testing.assert_allclose(COST_UNIT * costs[0, 0, 4], expected, atol=0.35)


def test_a_pair_knows_which_of_its_cells_is_the_object(model):
    height, width = model.frame_.shape
    costs = COST_UNIT * model.pairs_.costs[0, :, :, -1, height // 2]
    entering = costs[1, 0] - costs[0, 1]
    assert entering[: width // 3].max() > 2 and entering[-width // 3 :].min() < -2


def test_learned_weights_clean_up_noisy_unaries(model):
    def held_out(seed):
        crops, shares = crops_of(model, 8, seed)
        noise = np.random.default_rng(seed).normal(0, 1.5, shares.shape)
        return HeldOut(crops, shares, (2 * shares - 1.5 + noise)[:, None], ())

    def error(weights):
        crops, shares, log_odds, _ = held_out(2)
        found = [
            solve(unary, model.pairs_.look_up(crop), weights, 6).labels
            for crop, unary in zip(crops, log_odds, strict=True)
        ]
        return np.mean(found != (shares > 0.5))

    preset = TermWeights.preset(12)
    learned = learn_weights(preset, held_out(1), model.pairs_)
    assert error(learned) < min(0.03, error(preset))
    np.testing.assert_allclose(learned.pairs / preset.pairs, learned.pairs[0] / preset.pairs[0])


@pytest.mark.parametrize("groups", [[0] * 16, [0, 1] * 8, list(range(5)) * 200])
def test_weights_are_learned_on_other_photographs(groups):
    held, seen = split_for_weights(groups, 0)
    assert len(held) and len(seen) and not set(held) & set(seen)
    assert len(set(groups)) == 1 or not set(np.take(groups, held)) & set(np.take(groups, seen))


@pytest.mark.parametrize(
    ("refused", "others"),
    [
        ({"edgelets": "fixed"}, {}),
        ({"distance_decay": 0}, {}),
        ({"search_steps": 5}, {}),
        ({"cache": "features"}, {}),
        ({"device": "cuda"}, {}),
        ({"backbone": "resnet"}, {"unaries": "edgelets"}),
        ({"distance_decay": 0}, {"unaries": "edgelets", "neighbours": 4}),
        ({"monotonic": False}, {"neighbours": 0}),
        ({"monotonic": False}, {"n_levels": 1}),
        ({"n_levels": 9}, {"neighbours": 0}),
        ({"inhomogeneous": False}, {"neighbours": 0}),
        ({"n_iterations": 3}, {"neighbours": 0}),
    ],
)
def test_a_parameter_without_effect_is_refused(refused, others):
    unfitted = clone(NICRF(**refused, **others))
    with pytest.raises(ValueError, match=f"{next(iter(refused))}=.* has no effect"):
        unfitted.fit(*ellipses(2, 0))


def test_parameters_set_after_fitting_are_checked(model):
    with pytest.raises(ValueError, match="search_steps"):
        copy(model).set_params(search_steps=-1).segment(*ellipses(1, 1)[0][0])


def test_grid_search():
    small = NICRF.paper(n_cells=256, n_samples=32, n_rounds=3, n_jobs=1)
    search = GridSearchCV(small, {"search_steps": [0, 1]}, cv=2, error_score="raise")
    assert search.fit(*ellipses(6, 0)).best_score_ > 0.7
