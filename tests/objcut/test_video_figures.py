import numpy as np
import pytest

import learnseg as ls
from learnseg._lazy import LazySequence
from learnseg.datasets import load_dataset, make_walkers
from learnseg.objcut.augmentation import augment_figures
from learnseg.objcut.part_tracks import depth_layers, with_sides
from learnseg.objcut.video_figures import figures_from_videos

WALKERS = make_walkers(2, n_frames=16)


@pytest.fixture(scope="module")
def figures():
    return figures_from_videos([walker.frames for walker in WALKERS], n_jobs=1)


def truth(figure):
    return WALKERS[figure.clip].parts[figure.frame][:, :: -1 if figure.flipped else 1]


def confusion(figures, clip):
    """Pixels by found part and true part."""
    counts = np.zeros((len(figures[0].parts), 10))
    for figure in (one for one in figures if one.clip == clip):
        both = figure.mask & (truth(figure) > 0)
        np.add.at(counts, (figure.part_map[both], truth(figure)[both] - 1), 1)
    return counts


def test_the_walker_is_found_and_turned_to_face_one_way(figures):
    assert WALKERS[0].faces_right != WALKERS[1].faces_right
    for figure in figures:
        assert figure.flipped == (figure.clip == 1)
        mask = truth(figure) > 0
        assert (mask & figure.mask).sum() > 0.88 * (mask | figure.mask).sum()


def test_parts_are_the_true_ones_and_correspond_across_clips(figures):
    first, second = confusion(figures, 0), confusion(figures, 1)
    names = first.argmax(axis=1)
    assert len(set(names)) >= 7
    for counts in first, second:
        assert counts[range(len(names)), names].sum() > 0.78 * counts.sum()


def test_near_legs_lie_above_the_far_ones(figures):
    found = figures[0].layers[confusion(figures, 0).argmax(axis=0)]
    layers = dict(zip(WALKERS[0].part_names, found, strict=True))
    for leg in "hind", "fore":
        near = max(layers[f"near {leg} {half}"] for half in ("thigh", "shank"))
        assert near > layers[f"far {leg} shank"]


def test_the_weakest_link_of_a_circle_is_dropped():
    hides = np.array([[0, 0.9, -0.1], [-0.9, 0, 0.5], [0.1, -0.5, 0]])
    assert depth_layers(hides).tolist() == [2, 1, 0]


def test_a_near_thigh_does_not_follow_the_far_one_that_it_touches_and_hides():
    hides = np.zeros((4, 4))  # The trunk, a far leg, a near thigh and its shank.
    hides[2, 1], hides[3, 1] = 0.02, 0.1
    joined = np.eye(4, dtype=bool)
    joined[2], joined[:, 2] = True, True
    assert depth_layers(with_sides(hides - hides.T, 0, joined)).tolist() == [1, 0, 2, 2]


def test_threads_do_not_change_the_figures():
    one, two = (figures_from_videos([WALKERS[0].frames[:4]], n_jobs=n) for n in (1, 2))
    assert all(np.array_equal(a.parts, b.parts) for a, b in zip(one, two, strict=True))


def test_a_long_still_clip_is_sampled_and_refused_by_name():
    asked = set()

    def frame(number):
        asked.add(number)
        return WALKERS[0].frames[0, :32, :32]

    with pytest.raises(ValueError, match="pond shows no object that moves"):
        figures_from_videos([LazySequence(frame, range(100_000))], names=["pond"], n_jobs=1)
    assert len(asked) == 3 * 64
    assert max(asked) - min(asked) > 50_000


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        ([], "empty"),
        (WALKERS[0].frames, r"wrap one as \[frames\]"),
        ([WALKERS[0].frames[:2]], "3 frames or more"),
        ([[*WALKERS[0].frames[:2], WALKERS[0].frames[2, :50]]], "frame 2 of clip 0 has 160×50"),
    ],
)
def test_bad_clips_are_named(clips, message):
    with pytest.raises(ValueError, match=message):
        figures_from_videos(clips)


def test_copies_keep_their_parts_and_change_their_colours(figures):
    copies = augment_figures(figures[:3], 12, np.random.default_rng(0))
    for copy in copies:
        assert 0.6 < copy.mask.sum() / figures[0].mask.sum() < 2
        assert len(copy.parts) == len(copies[0].parts) >= len(figures[0].parts)
        assert not copy.mask[[0, -1]].any()
    assert np.ptp([copy.image[copy.mask].mean() for copy in copies]) > 60


def test_the_shipped_cow_cuts_out_cows_of_other_colours(data_root):
    cows = load_dataset("cows", "val").subset(slice(3))
    assert ls.load("cow").score(cows.inputs, cows.labels) > 0.88
