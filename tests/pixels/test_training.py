from dataclasses import dataclass

import numpy as np
import pytest

from learnseg.pixels import Example, train_classifier, training
from learnseg.pixels.classifier import SITE_SELECTORS


@dataclass
class Memoriser:
    """Stands for a design and its stage: its map says whether it was fitted on that image."""

    seen_maps: list
    known: frozenset = frozenset()
    output: str = "marks"
    settled: float = 0.0

    def fit(self, pairs, booster):
        self.seen_maps.append([scene.maps.get("marks") for _, scene in pairs])
        return Memoriser([], frozenset(int(example.image[0, 0, 0]) for example, _ in pairs))

    def apply(self, scene, n_jobs):
        return np.full(scene.shape, scene.channels.luma[0, 0] in self.known, np.float32)


def example(group):
    blank = np.zeros((4, 6), np.float16)
    return Example(np.full((4, 6, 1), group, np.uint8), {"marks": blank}, blank == 0, group)


def test_later_stages_see_only_maps_of_unseen_images(monkeypatch):
    monkeypatch.setattr("learnseg.pixels.training.PixelClassifier", lambda stages, _: stages)
    first, second = Memoriser([]), Memoriser([])
    copies = [example(group) for group in (0, 0, 2, 2, 2, 4, 7)]
    stages = train_classifier(copies, [(first, None), (second, None)], np.random.default_rng(0), 1)
    assert stages[0].known == {0, 2, 4, 7}
    np.testing.assert_array_equal(second.seen_maps, np.zeros((1, 7, 4, 6)))


def test_a_large_set_is_cut_down_to_a_random_part_in_order(monkeypatch):
    monkeypatch.setattr(training, "_HELD_BYTES", 10 * example(0).nbytes)
    held = training.hold_some(map(example, range(100)), np.random.default_rng(0))
    groups = [one.group for one in held]
    assert len(groups) == 10 and groups == sorted(groups) and groups[0] < 50 < groups[-1]


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (5, 8), (6, 7)])
def test_the_grid_is_filled_in_linearly(shape):
    y, x = np.indices(shape)
    painted = np.zeros(shape, np.float32)
    painted[::2, ::2] = (1 + 3 * y + x)[::2, ::2]
    last_row, last_column = ((size - 1) // 2 * 2 for size in shape)
    expected = 1 + 3 * y.clip(0, last_row) + x.clip(0, last_column)
    np.testing.assert_allclose(SITE_SELECTORS["grid"].fill(painted), expected)
