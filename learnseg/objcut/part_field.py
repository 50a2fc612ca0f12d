"""The random field over parts at one placement, whose labels are putative poses."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from learnseg import inference
from learnseg.objcut.parts import Links, Part, Poses
from learnseg.objcut.placements import paint

SOLVERS: dict[str, Callable[[inference.Energy], inference.Result]] = {
    "bp": partial(inference.belief_propagation, mode="max", max_iter=6),
    "gbp": inference.generalised_belief_propagation,
    "socp": inference.socp_relaxation,
}
_RANGE = 5.0  # Standard deviations at which the prior is truncated.
_POTTS_RANGE = 2.5
_CEILING = 4.5


class PartField:
    """Poses with their costs, joined by the robust truncated prior.

    A `gain` is a crop of what it is worth to cover each pixel. A pixel counts once however many
    parts lie on it, which no pairwise energy expresses. So a part is paid for the pixels that the
    other parts leave, with those held at their best poses.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        links: Links,
        poses: list[Poses],
        costs: list[np.ndarray],
        kind: str,
    ) -> None:
        self.parts, self.links, self.poses, self.costs, self.kind = parts, links, poses, costs, kind

    def solve(
        self, gain: np.ndarray, solver: str, start: np.ndarray | None = None
    ) -> tuple[np.ndarray, float, inference.Energy]:
        """Return the best labels, their cost, and the energy with the others held at them."""
        if start is None:
            alone = [self._unary(part, gain) for part in range(len(self.parts))]
            start = SOLVERS[solver](self._energy(alone)).labels
        first = self._settle(start, gain)
        second = self._settle(SOLVERS[solver](self._energy(first[2])).labels, gain)
        labels, cost, unaries = min(first, second, key=lambda found: found[1])
        return labels, cost, self._energy(unaries)

    @cached_property
    def _prior(self) -> inference.TruncatedPrior:
        offsets = []
        for first, second in self.links.edges:
            own = self.poses[first]
            reach = own.joints(self.parts[first], second) - own.positions
            offset = np.tile(
                self.parts[second].pose[0] - self.parts[first].pose[0], (len(reach), 1)
            )
            offset[:, 0], offset[:, 1] = reach.real, reach.imag
            offsets.append(offset)
        ranges = self.links.spreads * (_POTTS_RANGE if self.kind == "potts" else _RANGE)
        coordinates = [poses.coordinates for poses in self.poses]
        return inference.pose_prior(
            coordinates, self.links.edges, offsets, ranges, _CEILING, kind=self.kind
        )

    @cached_property
    def _tables(self) -> np.ndarray:
        return self._prior.tables(max(map(len, self.costs)))

    def _energy(self, unaries: list[np.ndarray]) -> inference.Energy:
        return inference.Energy.graph(unaries, self.links.edges, self._prior)

    def _unary(self, index: int, gain: np.ndarray) -> np.ndarray:
        return self.costs[index] - self.poses[index].covered(self.parts[index], gain)

    def _settle(
        self, start: np.ndarray, gain: np.ndarray
    ) -> tuple[np.ndarray, float, list[np.ndarray]]:
        """Move each part in turn to its best pose given the others."""
        labels, edges = start.copy(), self.links.edges.tolist()
        masks = np.zeros((len(labels), *gain.shape), np.uint8)
        for index, label in enumerate(labels):
            paint(masks[index], self.poses[index].outline(self.parts[index], label))
        cover, unaries = masks.sum(axis=0, dtype=np.uint8), []
        for index, mask in enumerate(masks):
            cover -= mask
            unaries.append(self._unary(index, gain * (cover == 0)))
            total = unaries[-1].copy()
            for table, (first, second) in zip(self._tables, edges, strict=True):
                if index in (first, second):
                    row = table[:, labels[second]] if index == first else table[labels[first]]
                    total += row[: len(total)]
            if total.argmin() != labels[index]:
                labels[index], mask[:] = total.argmin(), 0
                paint(mask, self.poses[index].outline(self.parts[index], labels[index]))
            cover += mask
        cost = sum(costs[label] for costs, label in zip(self.costs, labels, strict=True))
        cost += self._tables[np.arange(len(edges)), *labels[self.links.edges.T]].sum()
        return labels, float(cost - gain[cover > 0].sum()), unaries
