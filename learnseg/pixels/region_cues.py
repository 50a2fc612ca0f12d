"""Closure: what the two regions are like that a site keeps apart in a watershed hierarchy."""

import numpy as np

from learnseg._jit import kernel
from learnseg.features.picture import Picture
from learnseg.features.pyramid import halve
from learnseg.features.sites import Sites
from learnseg.features.views import compute_plane, list_planes, load_views
from learnseg.pixels.partings import partings

N_REGION_CUES = 12
_DESCRIBED_BY = ("grey", "colour", "gradients", "histograms", "hues")


def region_cues(
    picture: Picture, edges: np.ndarray, sites: Sites, sigma: float, halved: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the level of the merge that joins each site's two sides, and cues about that merge.

    All are scaled for a byte, and zero for a site inside one basin.
    """
    labels, tree, merges = partings(edges, sites, sigma, halved)
    n_basins = len(tree.levels) + 1

    planes = list_planes(_DESCRIBED_BY, picture.n_channels)
    small_planes = picture.remember("halved planes", lambda: _halved_planes(picture, planes))
    totals = tree.totals(
        _sum_by_label(labels if halved else labels[::2, ::2].copy(), n_basins, small_planes)
    )
    area = totals[:, -1] + np.float32(0.01)
    means = totals[:, :-1] / area[:, None]
    one, other = tree.children.T.copy()
    small, large = np.where(area[one] < area[other], (one, other), (other, one))
    view_of_plane = np.array([_DESCRIBED_BY.index(name) for name, _ in planes])
    contrast = _distances(means, one, other, view_of_plane)
    unusual = _distances(means, small, np.full_like(small, len(means) - 1), view_of_plane)

    remaining_per_megapixel = np.arange(n_basins - 1, 0, -1) * 1e6 / edges.size
    cues = [
        255 * np.sqrt(tree.levels),
        22 * np.log(remaining_per_megapixel),
        20 * np.log1p(area[small]),
        20 * np.log1p(area[large]),
        30 * np.log1p(area[small]) * np.sqrt(tree.levels),
        30 * np.log(tree.lengths),
        8 * tree.lengths / np.sqrt(area[small]),
        *(contrast[[0, 1, 2, 4]] * [[2], [3], [1], [0.25]]),
        (unusual[3] + unusual[4]) / 6,
    ]
    # The zero at the end serves merge −1.
    by_merge = np.pad(
        np.clip([255 * tree.levels, *cues], 0, 255).astype(np.uint8), ((0, 0), (0, 1))
    )
    levels, *by_site = by_merge.take(merges, axis=1)
    return levels, by_site


def _halved_planes(picture: Picture, planes: list[tuple[str, tuple]]) -> np.ndarray:
    load_views(picture, _DESCRIBED_BY, n_jobs=1)
    computed = (compute_plane(picture, plane) for plane in planes)
    return np.array([halve(one) if one.shape == picture.luma.shape else one for one in computed])


@kernel
def _distances(
    means: np.ndarray, one: np.ndarray, other: np.ndarray, view_of_plane: np.ndarray
) -> np.ndarray:
    """For each view, the summed differences between the means of pairs of regions."""
    distances = np.zeros((len(_DESCRIBED_BY), len(one)), np.float32)
    for plane, view in enumerate(view_of_plane):
        for pair in range(len(one)):
            distances[view, pair] += abs(means[one[pair], plane] - means[other[pair], plane])
    return distances


@kernel
def _sum_by_label(labels: np.ndarray, n_labels: int, planes: np.ndarray) -> np.ndarray:
    """Each label's sum of each plane, and last its number of pixels."""
    sums = np.zeros((n_labels, len(planes) + 1), np.float32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = np.uint32(labels[y, x])
            for plane in range(len(planes)):
                sums[label, plane] += planes[plane, y, x]
            sums[label, len(planes)] += 1
    return sums
