"""Sets of superpixels that might be objects. Each cue fails somewhere, so all of them suggest."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spsolve
from scipy.spatial.distance import cdist

from learnseg.grouping.colours import ColourModel
from learnseg.grouping.merging import merge_regions
from learnseg.grouping.superpixels import Superpixels
from learnseg.inference import Energy, graph_cut

SMALLEST = 0.001  # An object's share of the image.
_LEVELS = (0.12, 0.2, 0.3, 0.45, 0.6)  # Shares of a field's peak.
_LAST_MERGES = 12
_GAP = 0.07  # Parts this many diagonals apart may be one object behind a post.
# The weights in a refinement's energy: two for each pixel, and two for each pixel of outline.
_TRUST = 0.8
_COLOUR = 0.5
_SMOOTHNESS = 8.0
_FRONT = 4.0


def candidates(
    graph: Superpixels, colours: np.ndarray, strength: np.ndarray, speeds: np.ndarray | None
) -> np.ndarray:
    """Return distinct sets as a (k, n) bool array, from the regions' mean colours and speeds."""
    fields = [_nearness(graph), _enclosure(graph), *([] if speeds is None else [speeds])]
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


def _nearness(graph: Superpixels) -> np.ndarray:
    """Integrate the steps from back to front. Like a winding number, this outlasts gaps."""
    leaks = graph.lengths * (0.1 + np.exp(-2 * graph.contrasts)) * np.exp(-2 * graph.strengths)
    grounding = sparse.diags_array(0.02 * graph.rims + 1e-5 * graph.areas)
    return spsolve((csgraph.laplacian(graph.matrix(leaks)) + grounding).tocsc(), graph.inflow)


def _enclosure(graph: Superpixels) -> np.ndarray:
    """The boundary that must be crossed to get here, from the median point of the image's edge."""
    rim = np.flatnonzero(graph.rims)
    starts = rim[:: max(1, len(rim) // 16)]
    crossed = csgraph.dijkstra(graph.matrix(graph.strengths**1.5 + 1e-6), indices=starts)
    return np.median(crossed, axis=0)


def _closed_regions(graph: Superpixels, strength: np.ndarray) -> list[np.ndarray]:
    """The regions that the last merges of a hierarchy join."""
    count = len(graph.areas)
    tree = merge_regions(graph.labels, count, strength)
    members = tree.totals(np.eye(count, dtype=np.float32)) > 0
    large = members @ graph.areas >= SMALLEST * graph.labels.size
    return list(members[tree.children[large[tree.children].all(axis=1)][-_LAST_MERGES:].ravel()])


def _parts(graph: Superpixels, chosen: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the largest connected parts of a set, then the first with those close by it."""
    inner = graph.pairs[chosen[graph.pairs].all(axis=1)]
    links = sparse.csr_array((np.ones(len(inner)), tuple(inner.T)), shape=(len(chosen),) * 2)
    part = csgraph.connected_components(links, directed=False)[1]
    areas, rims = np.bincount(part, graph.areas * chosen), np.bincount(part, graph.rims)
    # What holds half of the image's edge is background.
    areas[rims > graph.rims.sum() / 2] = 0
    largest = np.argsort(-areas, kind="stable")[:4]
    largest = largest[areas[largest] >= SMALLEST * graph.labels.size]
    yield from (part == index for index in largest)
    if len(largest) > 1:
        main, *others = (graph.centres[part == index] for index in largest)
        near = [cdist(main, other).min() < _GAP for other in others]
        yield np.isin(part, largest[[True, *near]])


def _refined(graph: Superpixels, colours: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Move a set's outline to where colours change and boundaries lie."""
    inside, outside = (ColourModel.fit(colours, graph.areas * s) for s in (chosen, ~chosen))
    odds = (outside.cost(colours) - inside.cost(colours)).clip(-4, 3)
    gain = graph.areas * (_COLOUR * odds + _TRUST * np.where(chosen, 0.5, -1.5))
    gain += _FRONT * graph.inflow
    weights = graph.lengths * (0.2 + np.exp(-graph.contrasts)) * np.exp(-3 * graph.strengths)
    energy = Energy.graph(np.c_[gain, 0 * gain], graph.pairs, potts=_SMOOTHNESS * weights)
    return graph_cut(energy).labels == 1
