import numpy as np
import pytest

import learnseg as ls
from learnseg.datasets import make_layered_clips
from learnseg.occlusion.figures import _SPREAD, _Graph, _walls
from learnseg.occlusion.piecewise_flow import rippled_basins


def test_the_graph_agrees_with_loops_over_pixels():
    rng = np.random.default_rng(0)
    labels, count = rippled_basins(rng.random((9, 12), np.float32), 0.01)
    graph, plane = _Graph(labels, count), rng.random((9, 12), np.float32)
    means = np.array([plane[labels == k].mean() for k in range(count)])
    assert graph.means(plane)[:, 0] == pytest.approx(means, abs=1e-6)

    lengths = np.zeros((count, count))
    for one, other in (labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1]):
        np.add.at(lengths, (one, other), one != other)
    lengths += lengths.T
    assert np.array_equal(graph.matrix(graph.lengths).toarray(), lengths)

    links = _SPREAD * (0.01 * lengths + 1e-3 * (lengths > 0))
    expected = np.linalg.solve(np.diag(links.sum(1) + graph.areas) - links, graph.areas * means)
    assert graph.diffused([means], np.full(len(graph.lengths), 0.01))[0] == pytest.approx(expected)


def test_walls_are_the_strongest_boundaries_in_four_directions():
    marks = np.zeros((40, 40), np.float32)
    marks[6], marks[30], marks[:, 34] = 0.25, 0.5, 0.75
    assert _walls(marks, np.array([[18], [18]]))[:, 0].tolist() == [0, 0.25, 0.5, 0.75]


def test_the_figure_map_covers_the_moving_layers():
    scene = make_layered_clips(1, 128, random_state=41)[0]
    figure = ls.load("occlusions").set_params(n_jobs=1).analyze(scene.clip).figure
    assert ((figure > 0.5) == (scene.layers > 0)).mean() > 0.9
    assert ls.load("occlusions-paper").set_params(n_jobs=1).analyze(scene.clip).figure is None
