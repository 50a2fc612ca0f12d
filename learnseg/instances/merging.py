"""From the probabilities of zones to objects: fragments merge, and false objects are dropped.

A classifier of borders learns from the regions that its own merges lead to, as in Nunez-Iglesias et
al., "Machine learning of hierarchical clustering to segment 2D and 3D images", PLoS ONE, 2013.
Merges happen in rounds, in each of which a region looks only at its neighbours. So the result in
one part of an image does not depend on how large the rest is.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from learnseg._checks import require
from learnseg._parallel import blocks
from learnseg.instances.cues import N_BORDER_CUES, N_REGION_CUES, border_cues, region_cues
from learnseg.instances.fragments import RegionGraph, find_fragments
from learnseg.io.storage import storable
from learnseg.metrics.instances import count_table, pool_instances, stack_counts
from learnseg.metrics.overlaps import Overlaps
from learnseg.pixels.perceptron import Perceptron, fit_perceptron

# How sure of a merge each round must be. Training follows them as far as even odds.
CERTAINTIES = tuple(np.repeat([0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1], 2).tolist())
_TO_EVEN_ODDS = 12
# A border with so much contact along it is plain to see.
_CLEAR_CONTACT = 0.7
_BORDERS_AT_ONCE = 50_000
_WIDTH, _ROWS, _STEPS, _NOISE, _LEAST_SPREAD = 32, 40_000, 1500, 0.25, 0.03
# With fewer examples of false objects, or of true ones, every region is kept.
_FEWEST_EXAMPLES = 10


@storable(name="Merger")
@dataclass(frozen=True)
class Merger:
    """All that is learned about separating objects.

    Attributes
    ----------
    borders : Perceptron
        Whether two regions are parts of one object.
    certainties : tuple of float
        What `borders` must say for a merge, in each round.
    least_area : float
        A region with less than this outside its contacts joins a neighbour in any case.
    cell_area : float
        Two regions that both have more never merge across a clear border.
    objects : Perceptron or None
        Whether a region is an object. None if every region is.
    """

    borders: Perceptron
    certainties: tuple[float, ...]
    least_area: float
    cell_area: float
    objects: Perceptron | None

    def __post_init__(self) -> None:
        rounds = self.certainties
        require(0 < len(rounds) < 100 and 0 < min(rounds) <= max(rounds) < 1, "bad rounds")
        require(0 <= self.least_area <= self.cell_area, "bad areas")
        for model, count in (self.borders, N_BORDER_CUES), (self.objects, N_REGION_CUES):
            sizes = model and (len(model.weights[0]), len(model.biases[-1]))
            require(sizes in (None, (count, 2)), "a classifier does not fit its cues")

    def separate(self, zones: np.ndarray) -> np.ndarray:
        """Return `(H, W)` int32 ids, from 1 without gaps, given each zone's probability."""
        fragments, graph = find_fragments(zones)
        return self._numbers(_last(self._course(graph)))[fragments]

    def _course(self, graph: RegionGraph) -> Iterator["_State"]:
        """The state after each round."""

        def judge(state: _State, borders: np.ndarray) -> np.ndarray:
            # On images unlike its own, the classifier merges across plain membranes too, and few
            # mistakes cost as much.
            sums = state.graph.border_sums[borders]
            is_clear = sums[:, -1] > _CLEAR_CONTACT * sums[:, 0]
            is_barred = is_clear & (_smaller_areas(state.graph, borders) > self.cell_area)
            return np.where(is_barred, 0, _judge(self.borders, state, borders))

        return _rounds(_start(graph), judge, self.certainties)

    def _numbers(self, state: "_State") -> np.ndarray:
        """Each fragment's object, once specks have joined their neighbours."""

        def judge(state: _State, borders: np.ndarray) -> np.ndarray:
            specks = _smaller_areas(state.graph, borders) < self.least_area
            odds = np.zeros(len(borders))
            odds[specks] = 1 + _judge(self.borders, state, borders[specks])
            return odds

        state = _last(_rounds(state, judge, (0.5, 0.5)))
        kept = np.arange(len(state.graph)) > 0
        if self.objects is not None:
            kept[1:] = _probability(self.objects, region_cues(state.graph)) > 0.5
        return (np.cumsum(kept, dtype=np.int32) * kept)[state.regions]


class _State(NamedTuple):
    """Each fragment's region, and the graph of those regions."""

    regions: np.ndarray
    graph: RegionGraph


# Takes a state and the indices of some borders, and says how likely each is to be false.
_Judge = Callable[[_State, np.ndarray], np.ndarray]


def _start(graph: RegionGraph) -> _State:
    return _State(np.arange(len(graph)), graph)


def _smaller_areas(graph: RegionGraph, borders: np.ndarray) -> np.ndarray:
    """What the smaller side of each border has outside its contacts."""
    sums = graph.sums[graph.sides(borders)[0]]
    return sums[:, 0] - sums[:, -1]


def _last(states: Iterator[_State]) -> _State:
    return deque(states, maxlen=1)[0]


def _rounds(state: _State, judge: _Judge, certainties: Sequence[float]) -> Iterator[_State]:
    """Each round, a region joins its likeliest neighbour if that is larger and likely enough."""
    for certainty in certainties:
        graph = state.graph
        borders = np.flatnonzero(graph.ends[:, 0])
        pairs, odds, best = graph.sides(borders), judge(state, borders), np.zeros(len(graph))
        for side in pairs:
            np.maximum.at(best, side, odds)
        joined = pairs[:, (odds > certainty) & (odds == best[pairs[0]])]
        # A region that ties between two neighbours must not bridge them.
        joined = joined[:, np.unique(joined[0], return_index=True)[1]]
        links = sparse.coo_array((np.ones(joined.shape[1]), tuple(joined)), (len(graph),) * 2)
        groups = connected_components(links, directed=False)[1]
        yield (state := _State(groups[state.regions], graph.merged(groups)))


def _judge(model: Perceptron, state: _State, borders: np.ndarray) -> np.ndarray:
    odds = np.empty(len(borders))
    for some in blocks(len(borders), _BORDERS_AT_ONCE):
        odds[some] = _probability(model, border_cues(state.graph, borders[some]))
    return odds


def _probability(model: Perceptron, cues: np.ndarray) -> np.ndarray:
    return expit(np.diff(model.scores(cues))[:, 0].astype(float))


# Training.


class _Example(NamedTuple):
    """An image's fragments, and the pixels that each shares with each true id."""

    graph: RegionGraph
    overlaps: sparse.csr_array

    def shared(self, regions: np.ndarray) -> sparse.csr_array:
        """The same overlaps, for groups of fragments."""
        members = np.ones(len(regions)), (regions, np.arange(len(regions)))
        return sparse.csr_array(members) @ self.overlaps


def fit_merger(maps: Sequence[tuple[np.ndarray, np.ndarray]], rng: np.random.Generator) -> Merger:
    """Learn from pairs of held-out probabilities and true ids, which are negative where void."""
    # 1. Cut the maps into fragments.
    examples = [_example(zones, ids) for zones, ids in maps]
    areas = np.concatenate([example.overlaps.sum(axis=0)[1:] for example in examples])
    least, typical = np.quantile(areas[areas > 0], [0.05, 0.5])

    # 2. Learn which borders are false: along true merges first, then along the model's own.
    model, rows = None, []
    for _ in range(2):
        rows += [row for one in examples for row in _border_rows(one, model, typical / 2, rng)]
        model = _fit_classifier(rows, rng)
    assert model is not None
    merger = Merger(model, CERTAINTIES, float(least / 2), float(typical / 2), None)
    courses = [list(merger._course(one.graph)) for one in examples]

    # 3. Learn which regions are no objects.
    rows = list(map(_region_rows, examples, (course[_TO_EVEN_ODDS - 1] for course in courses)))
    counts = sum(np.bincount(answers, weights, 2) for _, answers, weights in rows)
    if np.min(counts) >= _FEWEST_EXAMPLES:
        merger = replace(merger, objects=_fit_classifier(rows, rng))

    # 4. Stop after the round that scores best. Smoothing keeps a lucky round from winning.
    scores = [_score(merger, examples, states) for states in zip(*courses, strict=True)]
    merit = np.array([one["f1"] + one["rand_f"] for one in scores])
    merit = np.convolve(np.pad(merit, 2, "edge"), [1, 2, 3, 2, 1], "valid")
    # Among equals, such as when nothing touches, even odds are best.
    best = int(np.argmax(merit - 1e-3 * np.abs(np.arange(len(merit)) + 1 - _TO_EVEN_ODDS)))
    return replace(merger, certainties=CERTAINTIES[: best + 1])


def _example(zones: np.ndarray, ids: np.ndarray) -> _Example:
    fragments, graph = find_fragments(zones.astype(np.float32))
    pixels = np.ones(np.count_nonzero(ids >= 0)), (fragments[ids >= 0], ids[ids >= 0])
    return _Example(graph, sparse.csr_array(pixels, (len(graph), max(ids.max(), 1) + 1)))


# Cues, whether the answer is yes, and how much the row counts.
_Rows = tuple[np.ndarray, np.ndarray, np.ndarray]


def _border_rows(
    example: _Example, model: Perceptron | None, half_area: float, rng: np.random.Generator
) -> list[_Rows]:
    """The borders that come up while a model merges, or else the truth in a random order."""
    rows: list[_Rows] = []
    earlier = np.zeros(0, np.float32)

    def judge(state: _State, borders: np.ndarray) -> np.ndarray:
        nonlocal earlier
        shared, sides = example.shared(state.regions)[:, 1:], state.graph.sides(borders)
        same, known = np.equal(*shared.argmax(axis=1)[sides]), shared.sum(axis=1)[sides].min(axis=0)
        cues = border_cues(state.graph, borders)
        # A border counts once, however many rounds leave it as it is.
        fresh, earlier = (known > 0) & ~np.isin(cues.sum(axis=1), earlier), cues.sum(axis=1)
        # A mistake matters by how much of an object it moves.
        rows.append((cues[fresh], same[fresh], (known / (known + half_area))[fresh]))
        return _probability(model, cues) if model else same * rng.uniform(0.7, 1, len(same))

    _last(_rounds(_start(example.graph), judge, CERTAINTIES[:_TO_EVEN_ODDS]))
    return rows


def _region_rows(example: _Example, state: _State) -> _Rows:
    """A region is an object if most of it lies on true ones."""
    shared = example.shared(state.regions)[1:]
    known = shared.sum(axis=1)
    return region_cues(state.graph), 2 * shared[:, 1:].sum(axis=1) > known, 1.0 * (known > 0)


def _fit_classifier(rows: Sequence[_Rows], rng: np.random.Generator) -> Perceptron:
    cues, answers, weights = map(np.concatenate, zip(*rows, strict=True))
    if not len(cues):  # Then the answer is yes, at two to one.
        cues, answers, weights = np.zeros((3, cues.shape[1]), "f4"), np.arange(3) > 0, np.ones(3)
    chosen = rng.choice(len(cues), _ROWS, p=weights / weights.sum())
    cues, answers = cues[chosen], answers[chosen]
    # A cue that hardly varies among a few rows must not be enlarged until it seems to.
    scales = cues.std(axis=0) / (cues.std(axis=0) + _LEAST_SPREAD) + 1e-3
    targets = np.c_[~answers, answers].astype(np.float32)
    return fit_perceptron(cues, targets, [_WIDTH], _STEPS, scales, _NOISE, rng)


def _score(
    merger: Merger, examples: Sequence[_Example], states: Sequence[_State]
) -> dict[str, float]:
    counts = []
    for example, state in zip(examples, states, strict=True):
        pixels = example.shared(merger._numbers(state)).T.tocoo()
        true, rows = np.unique(pixels.row, return_inverse=True)
        found, columns = np.unique(pixels.col, return_inverse=True)
        table = sparse.coo_array((pixels.data, (rows, columns)), (len(true), len(found)))
        counts.append(count_table(Overlaps(true, found, table)))
    return pool_instances(stack_counts(counts))
