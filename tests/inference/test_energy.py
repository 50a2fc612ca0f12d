import numpy as np
import pytest

from learnseg.inference import Energy

OFFSETS = [(0, 1), (-1, 2), (2, -1), (0, -9)]
UNARY = np.zeros((2, 2, 2))


@pytest.mark.parametrize("layout", [(), (4,), (4, 5, 6)])
@pytest.mark.parametrize("table", [(), (3, 3)])
def test_every_form_of_costs_adds_up_pair_by_pair(layout, table):
    rng = np.random.default_rng(0)
    unary, labels = rng.normal(size=(5, 6, 3)), rng.integers(3, size=(5, 6))
    costs = rng.normal(size=layout + table)
    expected = np.take_along_axis(unary, labels[..., None], 2).sum()
    for k, y, x in np.ndindex(4, 5, 6):
        row, column = np.add((y, x), OFFSETS[k])
        if 0 <= row < 5 and 0 <= column < 6:
            a, b, cost = labels[y, x], labels[row, column], costs[(k, y, x)[: len(layout)]]
            expected += cost[a, b] if table else cost * (a != b)
    grid = Energy.grid(unary, OFFSETS, costs)
    edges, rows = grid.pairs()
    graph = Energy.graph(unary.reshape(-1, 3), edges, grid.pairwise[rows])
    assert [grid(labels), graph(labels.ravel())] == pytest.approx([expected] * 2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Energy.grid(UNARY + np.nan, [(0, 1)], 1), "unary costs hold NaN"),
        (lambda: Energy.grid(UNARY, [(0, 1)], np.nan), "pairwise costs hold NaN"),
        (lambda: Energy.grid(UNARY, [(0, 1)], -np.inf), "-inf"),
        (lambda: Energy.grid(UNARY + np.inf, [(0, 1)], 1), "every label"),
        (lambda: Energy.grid(UNARY, [(0, 0)], 1), "itself"),
        (lambda: Energy.grid(UNARY, [(0, 0.5)], 1), "integers"),
        (lambda: Energy.grid(UNARY, [(0, 1)], np.ones((3, 3))), "expected one of"),
        (lambda: Energy.grid(UNARY, [(0, 1)], np.ones((1, 2, 2))), "potts="),
        (lambda: Energy.graph(UNARY[0], [(0, 2)], 1), "from 0 to 1"),
        (lambda: Energy.graph(UNARY[0], [(1, 1)], 1), "itself"),
        (lambda: Energy.graph(UNARY[0], [(0, 1)], 1)([0, 2]), "from 0 to 1"),
        (lambda: Energy.graph(UNARY[0], [(0, 1)], 1)([0]), "shape"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
