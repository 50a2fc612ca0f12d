"""The motion of the regions on the two sides of each edge candidate."""

import numpy as np

from learnseg._jit import kernel
from learnseg.features.sites import Sites
from learnseg.occlusion.cue_bytes import log_bytes, root_bytes
from learnseg.occlusion.flow import lengths
from learnseg.pixels.partings import partings


class PartedRegions:
    """The two regions that each site keeps apart in the watershed hierarchy of a map."""

    def __init__(self, edges: np.ndarray, sites: Sites, motions: np.ndarray, sigma: float) -> None:
        labels, tree, merges = partings(edges, sites, sigma, halved=True)
        channels = [None, *motions.reshape(-1, 4).T]
        sums = np.column_stack([np.bincount(labels.ravel(), one) for one in channels])
        totals = tree.totals(sums.astype(np.float32))
        area, means = totals[:, 0] / labels.size, totals[:, 1:] / totals[:, :1]
        # The row at the end serves merge −1, a site inside one basin.
        self._merges = merges % (len(tree.levels) + 1)
        children = np.vstack([tree.children, [[len(totals) - 1] * 2]])
        self.level = np.append(tree.levels, 0).astype(np.float32)[merges]
        one, other = children.T
        gaps = means[one] - means[other]
        joint = [
            log_bytes(lengths(gaps)),
            *log_bytes(np.abs(gaps[:, 2:].T)),
            log_bytes(np.append(tree.lengths, 0) / 100),
        ]
        self.joint = np.vstack([root_bytes(self.level), np.array(joint)[:, merges]])
        described = np.array([log_bytes(30 * area), *log_bytes(means[:, 2:].T)])
        # Nodes are numbered along the leaves, so that each one's basins form a run.
        ahead = sites.beside(3, edges.shape)
        place = _first_leaves(tree.children, tree.totals(np.ones((len(sums), 1), np.float32))[:, 0])
        self._ahead_first = (
            place[labels[ahead.rows >> 1, ahead.columns >> 1]] < place[other[merges]]
        )
        pair = children[merges].T
        self.sides = described[:, np.where(self._ahead_first, pair, pair[::-1])].swapaxes(0, 1)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average over the sites on the same border; zero for the sites on none."""
        means = np.bincount(self._merges, values) / (np.bincount(self._merges) + 1)
        return means[self._merges] * (self.level > 0)

    def side_mean(self, values: np.ndarray) -> np.ndarray:
        """`mean` for `(2, n_sites)` values of the two sides."""
        means = np.array(
            [self.mean(one) for one in np.where(self._ahead_first, values, values[::-1])]
        )
        return np.where(self._ahead_first, means, means[::-1])


@kernel
def _first_leaves(children: np.ndarray, n_leaves: np.ndarray) -> np.ndarray:
    """Each node's first place when the leaves are laid out in the order of the tree."""
    places = np.zeros(len(n_leaves), np.float32)
    for merge in range(len(children) - 1, -1, -1):
        one, other = children[merge, 0], children[merge, 1]
        places[one] = places[len(children) + 1 + merge]
        places[other] = places[one] + n_leaves[one]
    return places
