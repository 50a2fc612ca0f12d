import numpy as np
import pytest

from learnseg import segment_from_seeds
from learnseg.metrics.masks import mask_iou
from learnseg.segmenters import Patch, Segmenter

WINDOW = 10, 10, 70, 50


def scene(zoom=1):
    """A red and blue object, and a map that misses the blue part and takes a green one."""
    parts = np.zeros((60, 90), int)
    parts[15:45, 15:45], parts[20:40, 45:65], parts[45:55, 20:35] = 1, 2, 3
    parts = parts.repeat(zoom, 0).repeat(zoom, 1)
    image = np.array([(90, 90, 90), (200, 30, 30), (30, 30, 200), (30, 180, 30)])[parts]
    image += np.random.default_rng(0).integers(-8, 8, image.shape)
    return image.astype("u1"), parts, np.where(np.isin(parts, (1, 3)), 0.9, 0.05)


class Red(Segmenter):
    def __init__(self, calls, level=150):
        self.calls, self.level = calls, level

    def prepare_image(self, image):
        return image

    def predict_patch(self, pixels, window):
        self.calls.append(window)
        return Patch(0, 0, np.where(pixels[..., 0] > self.level, 0.9, 0.05))


def test_a_removed_part_leaves_no_crumb_unless_that_is_seeded():
    image, parts, start = scene(2)
    near, far = np.s_[112:115, 50:53], np.s_[5:8, 170:173]
    start[near] = start[far] = 1
    seeds = np.zeros(parts.shape, "u1")
    seeds[100, 48:60] = 2
    found = segment_from_seeds(image, seeds, start=start)
    assert found[far].all() and not found[near].any() and not found[parts == 3].any()
    seeds[113, 51] = 1
    assert segment_from_seeds(image, seeds, start=start)[near].all()


@pytest.mark.parametrize("zoom", [1, 8])
def test_each_stroke_mends_its_own_part_and_no_other(zoom):
    image, parts, start = scene(zoom)
    seeds = np.zeros(parts.shape, "u1")
    assert np.array_equal(segment_from_seeds(image, seeds, start=start), start > 0.5)
    seeds[30 * zoom, 52 * zoom : 58 * zoom] = 1
    found = segment_from_seeds(image, seeds, start=start)
    assert mask_iou(found, parts > 0) > 0.98 and found[start > 0.5].all()
    seeds[50 * zoom, 25 * zoom : 30 * zoom] = 2
    assert mask_iou(segment_from_seeds(image, seeds, start=start), np.isin(parts, (1, 2))) > 0.98


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("level", [0, 1])
def test_seeds_keep_their_labels_against_any_map(seed, level):
    image, parts, start = scene()
    seeds = np.random.default_rng(seed).choice(3, parts.shape, p=(0.99, 0.005, 0.005))
    for one in start, np.full(parts.shape, level):
        found = segment_from_seeds(image, seeds, start=one, grow=seed < 2)
        assert found[seeds == 1].all() and not found[seeds == 2].any()


def test_the_model_runs_again_only_when_its_answer_may_differ():
    (image, parts, _), model = scene(), Red([])
    seeds = np.zeros(parts.shape, "u1")

    def cut(window=WINDOW):
        found = segment_from_seeds(image, seeds, start=model, window=window)
        return len(model.calls), int(found[parts == 1].sum())

    assert cut() == (1, 900)
    seeds[30, 52:58] = 1
    assert cut() == cut() == (1, 900)
    assert cut((9, 10, 70, 50))[0] == 2 and cut()[0] == 3
    image[15:20] = 90
    assert cut() == (4, 750)
    model.set_params(level=250)
    assert cut() == (5, 0)


def test_seeds_on_both_sides_stand_for_a_window():
    (image, parts, _), model = scene(), Red([])
    seeds = np.zeros(parts.shape, "u1")
    seeds[30, 30] = 1
    with pytest.raises(ValueError, match="a window, or seeds on both sides"):
        segment_from_seeds(image, seeds, start=model)
    seeds[3, 3:80] = 2
    assert segment_from_seeds(image, seeds, start=model)[parts == 1].all()
    assert model.calls[0][:2] == (15, 15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": WINDOW}, "needs a model"),
        ({"start": np.zeros((60, 90)), "window": WINDOW}, "needs a model"),
        ({"start": np.zeros((6, 9))}, "has shape"),
        ({"start": np.full((60, 90), np.nan)}, "probabilities"),
        ({"start": np.zeros((60, 90)), "n_iterations": 3}, "no effect"),
        ({"start": np.zeros((60, 90)), "prior": -1}, "0 or more"),
        ({"start": "object"}, "must be a model"),
    ],
)
def test_bad_starts_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        segment_from_seeds(scene()[0], np.zeros((60, 90), "u1"), **options)
