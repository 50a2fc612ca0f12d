"""Ranked guesses at whole objects from boundaries, with no model of any class.

Stein and Hebert, "Detecting & Using Object Boundaries" (project page), propose this use of
occlusion boundaries. The steps and constants are our own:

1. Split the image into superpixels.
2. Make rough sets of them from depth order, enclosure, speed, a figure map and a region hierarchy.
   Each of these cues fails somewhere, so all of them contribute.
3. Refine each set by a graph cut with its own colour models.
4. Score the sets by how well their outlines fit the boundaries, and keep the best unlike ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spsolve

from learnseg.features.filters import blur, derivatives
from learnseg.features.geometry import mask_box
from learnseg.grouping.colours import ColourModel
from learnseg.grouping.inputs import (
    WorkingImage,
    as_boundary_map,
    as_vectors,
    enlarge_mask,
    frame_values,
    shrink,
)
from learnseg.grouping.watershed import basins, merge_regions, merge_small_first
from learnseg.inference import Energy, graph_cut
from learnseg.inference.energy import pair_slices

_N_SUPERPIXELS = 1200
MIN_AREA_SHARE = 0.001  # The least share of the image that an object covers.
_LEVELS = (0.12, 0.2, 0.3, 0.45, 0.6)  # Thresholds on a field, as shares of its peak.
_LAST_MERGES = 12
_GAP = 0.07  # Parts this many diagonals apart may be one object behind a post.
# The weights in the graph cut that refines a candidate.
_TRUST = 0.8  # For each pixel that keeps its rough label.
_COLOUR = 0.5  # For each pixel's log odds under the colour models.
_SMOOTHNESS = 8.0  # For each pixel of outline.
_FRONT = 4.0  # For each pixel of outline that has the object on its front side.
# Chosen on the training clips of DAVIS.
_COVERAGE_POWER = 0.75
_SIDES_POWER = 0.5
_DUPLICATE_IOU = 0.85  # The IoU above which two proposals are one.


@dataclass(frozen=True, eq=False)
class Proposal:
    """A possible object.

    Attributes
    ----------
    mask : (H, W) bool array
    box : (x0, y0, x1, y1)
        The mask fills `mask[y0:y1, x0:x1]`. Segmenters take it as a window.
    score : float
        In (0, 1]. It ranks proposals, and is not a probability.

    Examples
    --------
    >>> from skimage.feature import canny
    >>> image = np.zeros((40, 60), np.uint8)
    >>> image[10:30, 20:45] = 200
    >>> best = propose_objects(image, canny(image))[0]
    >>> x0, y0, x1, y1 = best.box
    >>> bool(best.mask[y0:y1, x0:x1].sum() == best.mask.sum())
    True
    """

    mask: np.ndarray = field(repr=False)
    box: tuple[int, int, int, int]
    score: float


def propose_objects(
    image: ArrayLike,
    boundaries: ArrayLike,
    front: ArrayLike | None = None,
    *,
    flow: ArrayLike | None = None,
    figure: ArrayLike | None = None,
    max_objects: int = 10,
) -> list[Proposal]:
    """Return likely objects, best first. They may overlap; a blank map gives none.

    Parameters
    ----------
    image : (H, W) or (H, W, 3) array
    boundaries : (H, W) array
        In [0, 1].
    front : (H, W, 2) array, optional
        On boundaries, the (row, column) direction toward the figure. Its length is the confidence.
    flow : (H, W, 2) array, optional
        Motion less the camera's. With it, what moves is preferred.
    figure : (H, W) array, optional
        How likely each pixel is to belong to an object, in [0, 1].
    max_objects : int, default 10

    Returns
    -------
    list of Proposal

    References
    ----------
    Stein and Hebert, "Detecting & Using Object Boundaries" (project page), which proposes this
    step and gives no formulas.

    Examples
    --------
    >>> from skimage.feature import canny
    >>> image = np.zeros((40, 60), np.uint8)
    >>> image[10:30, 20:45] = 200
    >>> best = propose_objects(image, canny(image))[0]
    >>> bool(best.mask[12:28, 22:43].all() and not best.mask[:8].any())
    True
    """
    check_max_objects(max_objects)
    found, proposals = Candidates.of(image, boundaries, front, flow, figure), []
    for index in _distinct(found, max_objects):
        mask = enlarge_mask(found.sets[index][found.graph.labels], found.shape)
        proposals.append(Proposal(mask, mask_box(mask), float(found.scores[index])))
    return proposals


@dataclass(frozen=True, eq=False)
class Candidates:
    """All of a frame's possible objects, as sets of superpixels.

    Attributes
    ----------
    shape : (H, W)
    image : (h, w, 3) uint8 array
        At the working size.
    graph : Superpixels
    colours : (n, 3) uint8 array
    velocities : (n, 2) array
        Zero without a flow.
    sets : (k, n) bool array
    qualities, scores : (k,) arrays
        How like an object each set is, and that times its share of what the frame shows.
    """

    shape: tuple[int, ...]
    image: np.ndarray
    graph: "Superpixels"
    colours: np.ndarray
    velocities: np.ndarray
    sets: np.ndarray
    qualities: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(
        cls,
        image: ArrayLike,
        boundaries: ArrayLike,
        front: ArrayLike | None,
        flow: ArrayLike | None,
        figure: ArrayLike | None,
    ) -> "Candidates":
        """Take the arguments of `propose_objects`."""
        working = WorkingImage.of(image, boundaries, front)
        shape, graph = working.full_shape, Superpixels.of(working)
        colours, speeds, shares = graph.means(working.colours).astype(np.uint8), None, None
        velocities = np.zeros((len(colours), 2))
        if flow is not None:
            velocities = graph.means(shrink(as_vectors(flow, shape, "flow"), graph.labels.shape))
            speeds = np.hypot(*velocities.T)
        if figure is not None:
            small = shrink(as_boundary_map(figure, shape), graph.labels.shape)
            shares = graph.means(small[..., None])[:, 0]
        sets = np.zeros((0, len(colours)), bool)
        if working.peak > 0 and len(graph.pairs):
            maps = [one for one in (speeds, shares) if one is not None]
            sets = _candidates(graph, colours, working.strength, maps)
        qualities, coverage = _qualities(graph, sets, speeds)
        scores = working.peak * qualities * coverage
        if shares is not None:
            masses = graph.areas * (shares + 1e-4).clip(0, 1)
            inside = sets @ masses / (sets @ graph.areas)
            qualities *= np.sqrt(inside)
            scores *= inside * np.sqrt(sets @ masses / masses.sum())
        return cls(shape, working.colours, graph, colours, velocities, sets, qualities, scores)


def check_max_objects(max_objects: int) -> None:
    if not isinstance(max_objects, Integral) or max_objects < 1:
        raise ValueError(f"max_objects must be a whole number, 1 or more, not {max_objects!r}")


@dataclass(frozen=True, eq=False)
class Superpixels:
    """Regions that follow colour edges and boundaries.

    Attributes
    ----------
    labels : (h, w) int array
    areas, frame_lengths : (n,) arrays
        Each region's pixels, and the length of the image's edge that it holds.
    pairs : (m, 2) int array
        Neighbours.
    lengths, strengths, contrasts : (m,) arrays
        Each border's length, mean boundary strength, and mean colour slope (1 is typical).
    fronts : (m,) array
        In [−1, 1]: the boundary's strength, positive if the first region is in front.
    """

    labels: np.ndarray
    areas: np.ndarray
    frame_lengths: np.ndarray
    pairs: np.ndarray
    lengths: np.ndarray
    strengths: np.ndarray
    contrasts: np.ndarray
    fronts: np.ndarray

    @classmethod
    def of(cls, working: WorkingImage) -> "Superpixels":
        planes = np.moveaxis(working.colours, 2, 0)
        slope = np.sqrt(sum(np.square(derivatives(plane, 0.8)).sum(axis=0) for plane in planes))
        slope /= 2 * slope.mean() + 1
        labels = _superpixel_labels(blur(np.sqrt(slope) + working.strength / 2, 0.6))
        count = int(labels.max()) + 1
        keys, values = [], []
        for axis, step in enumerate(np.eye(2, dtype=int)):
            one, other = pair_slices(labels.shape, step)
            apart = labels[one] != labels[other]
            first, second = labels[one][apart], labels[other][apart]
            strength, contrast, front = (
                (plane[one][apart] + plane[other][apart]) / 2
                for plane in (working.strength, slope, working.front[..., axis])
            )
            keys.append(np.minimum(first, second) * count + np.maximum(first, second))
            values.append([strength, contrast, strength * front * np.sign(first - second)])
        unique, border, lengths = np.unique(
            np.concatenate(keys), return_inverse=True, return_counts=True
        )
        means = [np.bincount(border, part) / lengths for part in np.concatenate(values, axis=1)]
        frame_lengths = np.bincount(frame_values(labels), minlength=count)
        pairs = np.column_stack(np.divmod(unique, count))
        return cls(labels, np.bincount(labels.ravel()), frame_lengths, pairs, lengths, *means)

    def means(self, planes: np.ndarray) -> np.ndarray:
        """Average an (h, w, k) array over each region."""
        sums = [np.bincount(self.labels.ravel(), p.ravel()) for p in np.moveaxis(planes, 2, 0)]
        return np.transpose(sums / self.areas)

    def matrix(self, weights: np.ndarray) -> sparse.csr_array:
        """The symmetric matrix with a weight for each pair. Zeros are left out."""
        upper = sparse.csr_array((weights, tuple(self.pairs.T)), shape=(len(self.areas),) * 2)
        return upper + upper.T

    def cut(self, odds: np.ndarray) -> np.ndarray:
        """Return the best set, given each region's log odds a pixel. Its outline follows edges."""
        gain = self.areas * odds + _FRONT * self.frontness
        if len(self.pairs) == 0:
            return gain > 0
        weights = self.lengths * (0.2 + np.exp(-self.contrasts)) * np.exp(-3 * self.strengths)
        energy = Energy.graph(np.c_[gain, 0 * gain], self.pairs, potts=_SMOOTHNESS * weights)
        return graph_cut(energy).labels == 1

    @cached_property
    def centres(self) -> np.ndarray:
        """Each region's mean (row, column), in diagonals of the image."""
        shape = self.labels.shape
        return self.means(np.moveaxis(np.indices(shape), 0, 2)) / np.hypot(*shape)

    @cached_property
    def frontness(self) -> np.ndarray:
        """How much of each region's outline has it in front, less how much has it behind."""
        flux = self.fronts * self.lengths
        first, second = (np.bincount(end, flux, len(self.areas)) for end in self.pairs.T)
        return first - second


def _superpixel_labels(relief: np.ndarray) -> np.ndarray:
    labels, count = basins(relief)
    sizes = np.bincount(labels.ravel()) * (_N_SUPERPIXELS / 4 / labels.size)
    tree = merge_small_first(labels, count, relief, sizes, 0.5)
    return tree.cut(max(0, count - _N_SUPERPIXELS)).astype(np.int64)[labels]


def _candidates(
    graph: Superpixels, colours: np.ndarray, strength: np.ndarray, maps: list[np.ndarray]
) -> np.ndarray:
    """Return distinct sets as a (k, n) bool array, from the regions' mean colours and `maps`."""
    fields = [_depth_order(graph), _enclosure(graph), *maps]
    fields = [field / top for field in fields if (top := _peak(graph, field)) > 0]
    fields += [np.mean(fields, axis=0)] if len(fields) > 1 else []
    rough = [field > level for field in fields for level in _LEVELS]
    rough += _closed_regions(graph, strength)
    found: dict[bytes, np.ndarray] = {}
    for chosen in {one.tobytes(): one for one in rough}.values():
        parts = list(_parts(graph, chosen))
        for start in parts[:2] + parts[2:][-1:]:
            parts += _parts(graph, _refined(graph, colours, start))
        found |= {part.tobytes(): part for part in parts}
    return np.array(list(found.values()), np.bool_).reshape(-1, len(graph.areas))


def _peak(graph: Superpixels, field: np.ndarray) -> float:
    return float(np.quantile(field, 0.995, weights=graph.areas, method="inverted_cdf"))


def _depth_order(graph: Superpixels) -> np.ndarray:
    """Return how far in front each region is, by integrating the steps from back to front.

    The steps are fitted by least squares, so a gap in an outline does little harm.
    """
    leaks = graph.lengths * (0.1 + np.exp(-2 * graph.contrasts)) * np.exp(-2 * graph.strengths)
    grounding = sparse.diags_array(0.02 * graph.frame_lengths + 1e-5 * graph.areas)
    return spsolve((csgraph.laplacian(graph.matrix(leaks)) + grounding).tocsc(), graph.frontness)


def _enclosure(graph: Superpixels) -> np.ndarray:
    """Return how much boundary a path to each region crosses: the median over the image's edge."""
    rim = np.flatnonzero(graph.frame_lengths)
    starts = rim[:: max(1, len(rim) // 16)]
    crossed = csgraph.dijkstra(graph.matrix(graph.strengths**1.5 + 1e-6), indices=starts)
    return np.median(crossed, axis=0)


def _closed_regions(graph: Superpixels, strength: np.ndarray) -> list[np.ndarray]:
    """The regions that the last merges of a hierarchy join."""
    count = len(graph.areas)
    tree = merge_regions(graph.labels, count, strength)
    members = tree.totals(np.eye(count, dtype=np.float32)) > 0
    large = members @ graph.areas >= MIN_AREA_SHARE * graph.labels.size
    return list(members[tree.children[large[tree.children].all(axis=1)][-_LAST_MERGES:].ravel()])


def _parts(graph: Superpixels, chosen: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the largest connected parts of a set, then the first with those close by it."""
    inner = graph.pairs[chosen[graph.pairs].all(axis=1)]
    links = sparse.csr_array((np.ones(len(inner)), tuple(inner.T)), shape=(len(chosen),) * 2)
    part = csgraph.connected_components(links, directed=False)[1]
    areas = np.bincount(part, graph.areas * chosen)
    frame_lengths = np.bincount(part, graph.frame_lengths)
    # What holds half of the image's edge is background.
    areas[frame_lengths > graph.frame_lengths.sum() / 2] = 0
    largest = np.argsort(-areas, kind="stable")[:4]
    largest = largest[areas[largest] >= MIN_AREA_SHARE * graph.labels.size]
    yield from (part == index for index in largest)
    if len(largest) > 1:
        main, *others = (graph.centres[part == index] for index in largest)
        near = [scipy.spatial.distance.cdist(main, other).min() < _GAP for other in others]
        yield np.isin(part, largest[[True, *near]])


def _refined(graph: Superpixels, colours: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Move a set's outline to where colours change and boundaries lie."""
    inside, outside = (ColourModel.fit(colours, graph.areas * s) for s in (chosen, ~chosen))
    odds = (outside.cost(colours) - inside.cost(colours)).clip(-4, 3)
    return graph.cut(_COLOUR * odds + _TRUST * np.where(chosen, 0.5, -1.5))


def _qualities(graph: Superpixels, sets: np.ndarray, speeds: np.ndarray | None) -> tuple:
    """Return how well each outline lies in front on boundaries, and how many it explains."""
    outlines = sets[:, graph.pairs[:, 0]] != sets[:, graph.pairs[:, 1]]
    # Faint boundaries are everywhere, and would add up to more than the object's.
    salient = graph.lengths * graph.strengths**2
    held = outlines @ (graph.lengths * graph.strengths)
    support = held / (outlines @ graph.lengths + sets @ graph.frame_lengths)
    coverage = outlines @ salient / max(salient.sum(), 1e-9)
    sides = (1 + (sets @ graph.frontness / np.maximum(held, 1e-9)).clip(-0.9, 1)) / 2
    qualities = support * sides**_SIDES_POWER
    if speeds is not None and speeds.any():
        inside, outside = (s @ (speeds * graph.areas) / (s @ graph.areas) for s in (sets, ~sets))
        qualities *= inside / (inside + outside)
    return qualities, coverage**_COVERAGE_POWER


def _distinct(found: Candidates, limit: int) -> list[int]:
    """Return the indices of the best sets, each discounted by its overlap with those before.

    Otherwise the variants of one object would crowd out all the others.
    """
    chosen: list[int] = []
    sets, areas = found.sets, found.graph.areas
    sizes, left = sets @ areas, found.scores.copy()
    while len(chosen) < limit and left.any():
        chosen.append(best := int(left.argmax()))
        shared = sets @ (areas * sets[best])
        overlaps = shared / (sizes + sizes[best] - shared)
        left *= (1 - overlaps) * (overlaps <= _DUPLICATE_IOU)
    return sorted(chosen, key=lambda index: -found.scores[index])
