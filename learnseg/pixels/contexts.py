"""Contexts: views of what earlier stages found, for the stages after them.

`CONTEXTS`, at the end, lists them. Beside the maps themselves there are three kinds of cue: the
two regions that a site keeps apart in a watershed hierarchy; how rarely its two colours meet,
after the pointwise mutual information of Isola et al., "Crisp boundary detection", 2014; and what
the objects look like in this one image.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np

from learnseg._checks import require
from learnseg._jit import kernel
from learnseg.features.continuation import Continuation, continuation
from learnseg.features.filters import blur
from learnseg.features.likeness import means_of_like
from learnseg.features.pyramid import N_LEVELS, halve
from learnseg.features.sites import Sites
from learnseg.features.views import ChannelCache, compute_plane, list_planes
from learnseg.grouping.watershed import MergeTree, basins, merge_regions
from learnseg.io.storage import storable

# Gives `(H, W)` or halved uint8 planes, and arrays with a value from 0 to 255 for each site.
ContextFunction = Callable[["StageInputs", Sites], tuple[list[np.ndarray], list[np.ndarray]]]

N_COLOUR_CUES = 4
_PAIR_BINS = (6, 4, 4)

_APPEARANCE_BINS = (12, 10, 10)
_COARSE_BINS = (4, 3, 3)

N_REGION_CUES = 12
_DESCRIBED_BY = ("grey", "colour", "gradients", "histograms", "hues")

_EVERY_LEVEL = tuple(range(N_LEVELS))
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass
class StageInputs:
    """An image, and the latest `(H, W)` float32 map of each thing that the stages look for.

    The maps are "marks", which the labels ask for, and "areas", the insides of outlined objects.
    "start" is a network's, if the classifier has one.
    `given` is what the caller knows beyond the image, such as motion, under the names that the
    stages' `ExternalFeatures` contexts use.
    """

    channels: ChannelCache
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    given: Mapping[str, ContextFunction] = field(default_factory=dict)
    _continued: tuple[np.ndarray, Continuation] | None = None

    def continuation(self) -> Continuation:
        """Return the good continuation of the latest marks, computed once for each map."""
        marks = self.maps["marks"]
        if self._continued is None or self._continued[0] is not marks:
            self._continued = marks, continuation(marks)
        return self._continued[1]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels.luma.shape


@dataclass(frozen=True)
class Context:
    """Planes to read around each site, then values that belong to the site alone.

    `early` does the part of `compute` that needs only the image, which remembers it.
    """

    compute: ContextFunction
    n_planes: int
    n_cues: int
    levels: tuple[int, ...] = _EVERY_LEVEL
    reads: str = "marks"
    early: Callable[[ChannelCache], object] | None = None


@storable(name="Given")
@dataclass(frozen=True)
class ExternalFeatures:
    """A context whose `ContextFunction` the caller puts in each scene, under `name`."""

    name: str
    n_planes: int
    n_cues: int
    levels: tuple[int, ...] = _EVERY_LEVEL

    def __post_init__(self) -> None:
        counted = all(isinstance(n, int) and n >= 0 for n in (self.n_planes, self.n_cues))
        require(counted and isinstance(self.name, str), "bad context")

    def compute(self, scene: StageInputs, sites: Sites) -> tuple[list, list]:
        require(self.name in scene.given, f"the model needs {self.name}, which was not given")
        planes, cues = scene.given[self.name](scene, sites)
        fitting = (len(planes), len(cues)) == (self.n_planes, self.n_cues)
        require(fitting, f"the model was trained on another kind of {self.name}")
        return planes, cues


def find_context(context: str | ExternalFeatures) -> Context | ExternalFeatures:
    """Return the context of a name in `CONTEXTS`, and external features as they are."""
    return context if isinstance(context, ExternalFeatures) else CONTEXTS[context]


def region_cues(
    channels: ChannelCache, edges: np.ndarray, sites: Sites, sigma: float, halved: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the level of the merge that joins each site's two sides, and cues about that merge.

    All are scaled for a byte, and zero for a site inside one basin.
    """
    labels, tree, merges = boundary_merges(edges, sites, sigma, halved)
    n_basins = len(tree.levels) + 1

    planes = list_planes(_DESCRIBED_BY, channels.n_channels)
    small_planes = _halved_planes(channels)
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


def boundary_merges(
    edges: np.ndarray, sites: Sites, sigma: float, halved: bool
) -> tuple[np.ndarray, MergeTree, np.ndarray]:
    """Return the basins of thin `edges` blurred by `sigma`, their tree, and each site's merge.

    The merge is −1 for a site inside one basin. With `halved`, the basins are half the size.
    """
    # The gain makes a blurred line as high as it was.
    relief = blur(cv2.pyrDown(edges), np.sqrt(sigma**2 - 1) / 2) if halved else blur(edges, sigma)
    relief *= np.float32(np.sqrt(2 * np.pi) * sigma)
    labels, n_basins = basins(relief)
    tree = merge_regions(labels, n_basins, relief)
    sides = (sites.beside(step, edges.shape) for step in (2 + halved, -2 - halved))
    first, second = (labels[side.rows >> halved, side.columns >> halved] for side in sides)
    return labels, tree, tree.joining(first, second)


def _halved_planes(channels: ChannelCache) -> np.ndarray:
    def compute() -> np.ndarray:
        planes = list_planes(_DESCRIBED_BY, channels.n_channels)
        computed, shape = (compute_plane(channels, plane) for plane in planes), channels.luma.shape
        return np.array([halve(one) if one.shape == shape else one for one in computed])

    return channels.remember("halved planes", compute)


@kernel
def _distances(
    means: np.ndarray, one: np.ndarray, other: np.ndarray, view_of_plane: np.ndarray
) -> np.ndarray:
    """For each view, the summed differences between the means of pairs of regions."""
    distances = np.zeros((len(_DESCRIBED_BY), len(one)), np.float32)
    for pair in range(len(one)):
        first, second, total = np.uint64(one[pair]), np.uint64(other[pair]), np.float32(0)
        for plane in range(len(view_of_plane)):  # A view's planes follow one another.
            if plane and view_of_plane[plane] != view_of_plane[plane - 1]:
                total = np.float32(0)
            total += abs(means[first, plane] - means[second, plane])
            distances[np.uint64(view_of_plane[plane]), pair] = total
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


def colour_cues(channels: ChannelCache, strengths: np.ndarray, sites: Sites) -> list[np.ndarray]:
    """Return, scaled for a byte, how usual each site's two colours are, alone and together."""
    colours = _palette(channels, _PAIR_BINS)
    one, other = (sites.beside(step, colours.shape).read(colours).astype(int) for step in (3, -3))
    pair = np.minimum(one, other) * 256 + np.maximum(one, other)
    together, alone = np.bincount(pair)[pair], np.bincount(np.append(one, other))
    log_together, log_one, log_other = (
        np.log(count / np.float32(len(pair)), dtype=np.float32)
        for count in (together, alone[one], alone[other])
    )
    return [
        220 + 20 * log_together,
        220 + 20 * np.minimum(log_one, log_other),
        128 + 20 * (log_together - log_one - log_other),
        255 * np.sqrt(np.bincount(pair, strengths)[pair] / together),
    ]


def appearance_planes(
    channels: ChannelCache, areas: np.ndarray, nearby: bool = True
) -> list[np.ndarray]:
    """Return the mean of `areas` over pixels of each pixel's colour: everywhere, then `nearby`."""
    colours = _palette(channels, _APPEARANCE_BINS).ravel().astype(np.intp)
    # The extra pixel pulls rare colours toward the mean.
    shares = (np.bincount(colours, areas.ravel()) + areas.mean()) / (np.bincount(colours) + 1)
    planes = [shares.take(colours).reshape(areas.shape)]
    if nearby:
        planes.extend(means_of_like(_palette(channels, _COARSE_BINS), areas))
    return [cv2.convertScaleAbs(plane, alpha=255) for plane in planes]


def _palette(channels: ChannelCache, n_bins: tuple[int, ...]) -> np.ndarray:
    """Number each pixel's colour, with bins over two deviations about this image's own mean."""

    def smoothed(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, deviation = (value.item() for value in cv2.meanStdDev(plane))
        return cv2.blur(plane, (3, 3)), (np.arange(256) - mean) / (deviation + 3) / 4 + 0.5

    planes = [channels.luma, *channels.colours][: len(n_bins)]
    known = channels.remember(("palette", len(planes)), lambda: list(map(smoothed, planes)))
    colours = np.zeros(channels.luma.shape, np.uint16)
    for (plane, position), count in zip(known, n_bins, strict=False):
        _append_digit(colours.ravel(), plane.ravel(), position, count)
    return colours


@kernel
def _append_digit(numbers: np.ndarray, plane: np.ndarray, position: np.ndarray, count: int) -> None:
    bins = np.empty(256, np.uint16)
    for level in range(256):
        bins[level] = min(max(position[level] * count, 0), count - 1)
    for index in range(len(numbers)):
        numbers[index] = numbers[index] * count + bins[plane[index]]


def _dense_map(name: str, scene: StageInputs, sites: Sites) -> tuple[list, list]:
    found = scene.maps[name]
    # The root spends more of the byte on faint evidence, the plain value on strong.
    return [cv2.convertScaleAbs(plane, alpha=255) for plane in (found, np.sqrt(found))], []


def _start(scene: StageInputs, sites: Sites) -> tuple[list, list]:
    return [cv2.convertScaleAbs(scene.maps["start"], alpha=255)], []


def _edges(scene: StageInputs, sites: Sites) -> tuple[list, list]:
    """The verdicts on candidates, and how each compares with the rest of the image."""
    found = scene.maps["marks"]
    as_bytes, own = cv2.convertScaleAbs(found, alpha=255), sites.read(found)
    own_bytes = sites.read(as_bytes)
    share_stronger = np.cumsum(np.bincount(own_bytes, minlength=256)[::-1])[::-1] / found.size
    cues = [
        255 * np.sqrt(own),
        600 * np.sqrt(share_stronger)[own_bytes],
        np.full(len(own), 5000 * own.sum() / found.size),
        np.full(len(own), 10_000 * np.square(own).sum() / found.size),
    ]
    return [cv2.dilate(as_bytes, _NEIGHBOURS)], cues


def _regions(sigma: float, halved: bool, scene: StageInputs, sites: Sites) -> tuple[list, list]:
    levels, cues = region_cues(scene.channels, scene.maps["marks"], sites, sigma, halved)
    return [cv2.dilate(sites.paint(levels, scene.shape, np.uint8), _NEIGHBOURS)], cues


def _appearance(scene: StageInputs, sites: Sites) -> tuple[list, list]:
    return appearance_planes(scene.channels, scene.maps["areas"]), []


def _outline(scene: StageInputs, sites: Sites) -> tuple[list, list]:
    """The signed distance to the outline of the latest areas."""
    inside = (scene.maps["areas"] > 0.5).view(np.uint8)
    depth, gap = (cv2.distanceTransform(side, cv2.DIST_L2, 3) for side in (inside, 1 - inside))
    return [], [128 + 6 * sites.read(depth.clip(0, 99) - gap.clip(0, 99))]


def _continuation(scene: StageInputs, sites: Sites) -> tuple[list, list]:
    found = scene.continuation()
    return [found.support, found.straight_support], [sites.read(found.curvature)]


def _colours(scene: StageInputs, sites: Sites) -> tuple[list, list]:
    return [], colour_cues(scene.channels, sites.read(scene.maps["marks"]), sites)


def _region_context(sigma: float, halved: bool) -> Context:
    compute = partial(_regions, sigma, halved)
    return Context(compute, 1, N_REGION_CUES, _EVERY_LEVEL[1:], early=_halved_planes)


CONTEXTS = {
    "marks": Context(partial(_dense_map, "marks"), 2, 0),
    "areas": Context(partial(_dense_map, "areas"), 2, 0, reads="areas"),
    "start": Context(_start, 1, 0, reads="start"),
    "appearance": Context(_appearance, 3, 0, reads="areas"),
    "outline": Context(_outline, 0, 1, reads="areas"),
    "continuation": Context(_continuation, 2, 1, _EVERY_LEVEL[:4]),
    "edges": Context(_edges, 1, 4),
    "regions": _region_context(1.0, halved=False),
    "coarse-regions": _region_context(2.5, halved=True),
    "colours": Context(_colours, 0, N_COLOUR_CUES),
}
