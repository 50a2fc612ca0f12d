from dataclasses import replace

import numpy as np
import pytest

from learnseg.datasets.walkers import make_walkers
from learnseg.io.storage import from_state, to_state
from learnseg.objcut import Figure, PictorialStructure, Views
from learnseg.objcut.parts import Links
from learnseg.segmenters.objects import tight_windows


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def figures(count, seed):
    walkers = make_walkers(count, (90, 130), 1, seed)
    found = [Figure(w.frames[0], w.whole_parts[0], np.array(w.layers)) for w in walkers]
    return [f if w.faces_right else f.mirrored() for f, w in zip(found, walkers, strict=True)]


@pytest.fixture(scope="module")
def model():
    return PictorialStructure.from_figures(figures(14, 0))


@pytest.fixture(scope="module")
def new():
    return figures(4, 1)


def test_learns_the_tree_and_the_layers(model, new):
    assert [part.parent for part in model.parts] == [-1, 0, 0, 2, 0, 4, 0, 6, 0, 8]
    assert [part.layer for part in model.parts] == new[0].layers.tolist()
    assert all(len(part.outlines) > len(set(part.prototypes)) > 1 for part in model.parts)


@pytest.mark.parametrize("mirrored", [False, True])
def test_finds_the_figure_its_facing_and_its_head(model, new, mirrored):
    for figure in new:
        figure = figure.mirrored() if mirrored else figure
        shape = model.propose(figure.image).best()
        assert shape.mirrored == mirrored
        assert iou(shape.mask, figure.mask) > 0.7
        assert iou(shape.part_map == 1, figure.part_map == 1) > 0.5


def test_finds_a_small_figure_off_centre(model, new):
    margins = (90, 10), (15, 170)
    scene = np.pad(new[0].image, (*margins, (0, 0)), "edge")
    assert iou(model.propose(scene).best().mask, np.pad(new[0].mask, margins)) > 0.7


def test_clutter_scores_less_than_figures(model, new):
    noise = np.random.default_rng(0).integers(256, size=(90, 130, 3), dtype=np.uint8)
    clutter = noise, np.zeros_like(noise), new[0].image[::-1]
    assert max(model.propose(image).score for image in clutter) < 0
    assert min(model.propose(figure.image).score for figure in new) > 0


def test_a_box_chooses_between_two_figures(model, new):
    scene = np.hstack([new[0].image, new[1].image])
    for side, margins in enumerate([(0, 130), (130, 0)]):
        mask = np.pad(new[side].mask, ((0, 0), margins))
        shape = model.propose(scene, Views(box=tight_windows(mask)[0])).best()
        assert iou(shape.mask, mask) > 0.7


def test_views_find_what_the_image_does_not_show(model, new):
    mask = new[0].mask
    views = Views(np.hypot(*np.gradient(mask * 1.0)), mask * 1.0, tight_windows(mask)[0])
    assert iou(model.propose(np.zeros_like(new[0].image), views).best().mask, mask) > 0.7


def test_samples_are_distinct_weighted_and_repeatable(model, new):
    proposals = model.propose(new[0].image)
    first, again = (proposals.sample(12, np.random.default_rng(3)) for _ in range(2))
    weights = [shape.weight for shape in first]
    assert sum(weights) == pytest.approx(1) and weights == sorted(weights, reverse=True)
    assert len({np.concatenate(shape.outlines).tobytes() for shape in first}) == len(first) > 1
    np.testing.assert_array_equal([s.poses for s in first], [s.poses for s in again])


def test_the_cascades_samples_follow_the_labelling(model, new):
    proposals, rng = replace(model, layered=False).propose(new[0].image), np.random.default_rng(0)
    moved = np.roll(new[0].mask, 4, axis=0)
    free, led = (
        sum(s.weight * iou(s.mask, moved) for s in proposals.sample(10, rng, labelling))
        for labelling in (None, moved)
    )
    assert led > free + 0.02


def test_a_labelling_moves_the_pose_beyond_the_first_proposals(model, new):
    blank, mask = np.zeros_like(new[0].image), new[0].mask
    shifted = Views(box=tuple(np.add(tight_windows(mask)[0], (14, 6, 14, 6))))
    proposals = model.propose(blank, shifted)
    for _ in range(3):
        best = proposals.best(mask)
        proposals = proposals.following([best])
    assert iou(model.propose(blank, shifted).best().mask, mask) < 0.6 < 0.7 < iou(best.mask, mask)


@pytest.mark.parametrize(
    "choice", [{"solver": "gbp"}, {"solver": "socp"}, {"prior": "linear"}, {"prior": "potts"}]
)
def test_every_solver_and_prior_finds_the_figure(model, new, choice):
    views = Views(box=tight_windows(new[0].mask)[0])
    shape = replace(model, **choice).propose(new[0].image, views).best()
    assert iou(shape.mask, new[0].mask) > 0.7


def test_drawn_figures_differ_and_near_parts_hide_far_ones(model):
    mean, drawn = model.draw(), model.draw(np.random.default_rng(0))
    assert 0.4 < iou(mean.mask, drawn.mask) < 0.98
    turned = replace(drawn, layers=-drawn.layers)
    changed = drawn.part_map != turned.part_map
    assert changed.any()
    assert (drawn.layers[drawn.part_map] > drawn.layers[turned.part_map])[changed].all()


def test_a_stored_model_gives_the_same_poses(model, new):
    poses = [m.propose(new[0].image).best().poses for m in (model, from_state(to_state(model)))]
    np.testing.assert_array_equal(*poses)


def test_inconsistent_models_are_refused(model):
    trunk, head, *rest = model.parts
    for fault, damage in {
        "one tree": lambda: replace(model, parts=(trunk, replace(head, parent=1), *rest)),
        "prototypes": lambda: replace(head, prototypes=head.prototypes + 99),
        "rims": lambda: replace(head, rims=head.rims[:2]),
        "edges": lambda: replace(model, links=Links(model.links.edges + 1, model.links.spreads)),
        "textons": lambda: replace(model, textons=model.textons[:, :3]),
        "occupancy": lambda: replace(model, occupancy=model.occupancy[1:]),
        "solver": lambda: replace(model, solver="icm"),
    }.items():
        with pytest.raises(ValueError, match=fault):
            damage()


def test_bad_input_is_named(model, new):
    image = new[0].image
    for fault, call in {
        "uint8": lambda: model.propose(image / 255),
        "probability": lambda: model.propose(image, Views(probability=np.zeros((3, 3)))),
        "area": lambda: model.propose(image, Views(box=(5, 5, 5, 9))),
        "labelling": lambda: model.propose(image).best(np.zeros((3, 3), bool)),
        "at least one figure": lambda: PictorialStructure.from_figures([]),
        "no mask has": lambda: PictorialStructure.from_masks([image], [image[..., 0] < 0]),
    }.items():
        with pytest.raises(ValueError, match=fault):
            call()


@pytest.mark.parametrize("size", [(1, 1), (2, 500)])
def test_any_image_has_a_best_pose(model, size):
    assert model.propose(np.zeros((*size, 3), np.uint8)).best().mask.shape == size


def test_parts_may_be_missing():
    given = figures(3, 2)
    given[0].parts[1] = False
    for figure in given:
        figure.parts[9] = False
    model = PictorialStructure.from_figures(given)
    assert [len(part.outlines) for part in model.parts] == [3, 2, *7 * [3]]
