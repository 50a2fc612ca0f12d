import numpy as np
import pytest

from learnseg.grouping import basins, merge_regions
from learnseg.grouping.watershed import merge_small_first


def borders(labels, strength):
    found = {}
    for y, x in np.ndindex(labels.shape):
        for beside in (y + 1, x), (y, x + 1):
            inside = beside[0] < len(labels) and beside[1] < labels.shape[1]
            if inside and labels[y, x] != labels[beside]:
                pair = frozenset((labels[y, x], labels[beside]))
                found.setdefault(pair, []).append(float(max(strength[y, x], strength[beside])))
    return found


def check_by_replay(tree, labels, strength, size_of_pixel=1, power=0):
    """Every merge must remove a weakest border; ties may go either way."""
    count, nodes, highest = labels.max() + 1, labels.copy(), -np.inf
    assert tree.children.shape == (count - 1, 2)
    regions = np.unique(labels, return_index=True)[1]
    joining = np.full((count, count), -1)
    for merge, children in enumerate(tree.children):
        found, sizes = borders(nodes, strength), np.bincount(nodes.ravel()) * size_of_pixel
        levels = {p: np.mean(v) * min(1, *sizes[list(p)]) ** power for p, v in found.items()}
        assert levels[frozenset(children)] == pytest.approx(min(levels.values()))
        highest = max(highest, levels[frozenset(children)])
        assert tree.levels[merge] == pytest.approx(highest)
        assert tree.lengths[merge] == len(found[frozenset(children)])
        one, other = (nodes.ravel()[regions] == child for child in children)
        joining[np.outer(one, other) | np.outer(other, one)] = merge
        nodes[np.isin(nodes, children)] = count + merge
        totals = tree.totals(np.bincount(labels.ravel())[:, None])
        assert totals[count + merge, 0] == np.count_nonzero(nodes == count + merge)
    np.testing.assert_array_equal(tree.joining(*np.indices((count, count))), joining)


@pytest.mark.parametrize("shape", [(1, 1), (1, 20), (20, 1), (14, 19)])
@pytest.mark.parametrize("n_strengths", [1, 3, 10_000])
@pytest.mark.parametrize("lowest", [0, -5000])
def test_against_average_linkage(shape, n_strengths, lowest):
    rng = np.random.default_rng(1)
    labels, count = basins(rng.random(shape, np.float32))
    strength = (lowest + rng.integers(n_strengths, size=shape)).astype(np.float32)
    check_by_replay(merge_regions(labels, count, strength), labels, strength)


def test_scattered_regions():
    rng = np.random.default_rng(2)
    labels, strength = rng.integers(20, size=(15, 15)), rng.random((15, 15), np.float32)
    check_by_replay(merge_regions(labels, 20, strength), labels, strength)


def test_small_regions_merge_sooner():
    strength = np.random.default_rng(3).random((16, 20), np.float32)
    labels, count = basins(strength)
    tree = merge_small_first(labels, count, strength, np.bincount(labels.ravel()) / 40, 0.5)
    check_by_replay(tree, labels, strength, 1 / 40, 0.5)


@pytest.mark.parametrize(("labels", "count"), [([[0, 2]], 3), ([[0, 2]], 2), ([[-1, 1]], 2)])
def test_misnumbered_labels(labels, count):
    with pytest.raises(ValueError, match="labels"):
        merge_regions(np.array(labels), count, np.zeros((1, 2)))
