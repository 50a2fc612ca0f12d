"""Draw fresh training samples for some leaves of a growing tree, in one pass over the pool."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.boosting.pools import Chunk, Pool
from learnseg.boosting.stump_tree import StumpTree, training_shares

# Stands for "take every sample" where infinity times a zero weight would be NaN.
TAKE_ALL = 1e150


@dataclass(frozen=True)
class Request:
    """What one leaf wants.

    A sample is drawn as a negative and as a positive with probability its weight in that class
    times `rates[class]`. `features` are evaluated on the samples drawn.
    """

    rates: np.ndarray
    features: np.ndarray


@dataclass
class Draw:
    """The samples drawn for one leaf: by class, a part from each chunk.

    Weights are divided by the chance of being drawn, so their sums estimate the pool's.
    """

    responses: tuple[list[np.ndarray], list[np.ndarray]] = field(default_factory=lambda: ([], []))
    weights: tuple[list[np.ndarray], list[np.ndarray]] = field(default_factory=lambda: ([], []))

    def masses(self) -> np.ndarray:
        return np.array([sum(part.sum() for part in parts) for parts in self.weights], float)


def draw_samples(
    pool: Pool, tree: StumpTree, requests: Mapping[int, Request], seed: int, n_jobs: int | None
) -> dict[int, Draw]:
    """Push the pool through `tree` and sample what reaches each requested leaf."""
    highest_rates = _highest_rates_below(tree, requests)

    def draw_chunk(index: int) -> list[tuple[int, int, np.ndarray, np.ndarray]]:
        rng = np.random.default_rng([seed, index])
        return list(_draw_chunk(pool[index], tree, requests, highest_rates, rng))

    draws = {node: Draw() for node in requests}
    chunks = thread_map(draw_chunk, range(len(pool)), n_jobs)
    for parts in track(chunks, "Sampling", len(pool)) if len(pool) > 1 else chunks:
        for node, label, responses, weights in parts:
            draws[node].responses[label].append(responses)
            draws[node].weights[label].append(weights)
    return draws


def _highest_rates_below(tree: StumpTree, requests: Mapping[int, Request]) -> np.ndarray:
    rates = np.zeros((len(tree.children), 2))
    for node in reversed(range(len(rates))):
        if left := tree.children[node]:
            rates[node] = rates[left : left + 2].max(axis=0)
        elif node in requests:
            rates[node] = requests[node].rates
    return rates


def _draw_chunk(
    chunk: Chunk,
    tree: StumpTree,
    requests: Mapping[int, Request],
    highest_rates: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    for label, class_share in enumerate((1 - chunk.targets, chunk.targets)):
        root_weights = chunk.weights * class_share
        members = np.flatnonzero(root_weights > 0)
        pending = [(0, members, root_weights[members].astype(np.float64), rng.random(len(members)))]
        while pending:
            node, members, weights, luck = pending.pop()
            # Weights only fall on the way down, so a sample that no leaf below would draw
            # need not be classified at all.
            chances = weights * highest_rates[node, label]
            drawn = np.flatnonzero(luck < chances)
            if not len(drawn):
                continue
            members, weights, luck = members[drawn], weights[drawn], luck[drawn]
            if left := tree.children[node]:
                q = tree.node_probability(node, chunk.source, members)
                for child, vote in (left, 1 - q), (left + 1, q):
                    shares = training_shares(vote, tree.epsilon)
                    pending.append((child, members, weights * shares, luck))
            else:
                responses = chunk.source.responses(requests[node].features, members)
                yield node, label, responses, weights / np.minimum(chances[drawn], 1)
