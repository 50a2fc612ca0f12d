"""The pairwise `Energy` that every solver takes, and the `Result` that each returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from learnseg._checks import check_edges, check_integer_pairs
from learnseg._jit import kernel
from learnseg.inference.truncated import TruncatedPrior, pad_costs

INFEASIBLE = "the infinite costs forbid every labelling"


@dataclass(frozen=True, eq=False)
class Energy:
    """A cost for each node's label, plus a cost for each pair of neighbours' labels.

    Build one with `Energy.grid` or `Energy.graph`, and call it on labels. Lower is better: a
    labelling's probability is proportional to exp(-energy), and a cost of +inf forbids it.
    Contiguous float32 and float64 costs are not copied.

    Attributes
    ----------
    unary : ndarray of shape (H, W, L) or (n, L)
    links : ndarray of shape (k, 2)
        A grid's offsets, or a graph's edges.
    pairwise : ndarray of shape (rows, L, L) or (rows,)
        Tables or Potts weights: one for all pairs, one a link, or one for each link at each pixel.
        With a truncated prior, its ceilings.
    truncated : TruncatedPrior or None
    lists : tuple of ndarray
        A truncated prior's pairs by label, as `TruncatedPrior.lists` gives them.

    Examples
    --------
    >>> energy = Energy.graph([[0, 2], [1, 0]], [(0, 1)], [[0, 5], [3, 0]])
    >>> energy([0, 1]), energy([0, 0])
    (5.0, 1.0)
    """

    unary: np.ndarray
    links: np.ndarray
    pairwise: np.ndarray
    truncated: TruncatedPrior | None = None
    lists: tuple[np.ndarray, ...] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        unary, pairwise = _costs(self.unary, "unary"), _costs(self.pairwise, "pairwise")
        if unary.ndim not in (2, 3) or unary.size == 0:
            raise ValueError(f"unary must be (H, W, L) or (n, L) and not empty, not {unary.shape}")
        if unary.max() == np.inf and (forbidden := np.isinf(unary).all(axis=-1)).any():
            raise ValueError(f"every label has infinite cost at {np.argwhere(forbidden)[0]}")
        links = (
            check_offsets(self.links) if unary.ndim == 3 else check_edges(self.links, len(unary))
        )
        for name, value in ("unary", unary), ("links", links), ("pairwise", pairwise):
            object.__setattr__(self, name, value)
        rows = (1, len(links), len(links) * (self.n_nodes if self.is_grid else 1))
        if len(pairwise) not in rows or pairwise.shape[1:] not in ((), (self.n_labels,) * 2):
            raise ValueError(f"pairwise costs of shape {pairwise.shape} do not fit the energy")
        if (prior := self.truncated) is not None:
            if self.is_grid or len(prior.ceilings) != len(links):
                raise ValueError(f"the prior needs a graph of {len(prior.ceilings)} edges")
            object.__setattr__(self, "pairwise", prior.ceilings)
            object.__setattr__(self, "lists", prior.lists(self.n_labels))

    @classmethod
    def grid(
        cls,
        unary: ArrayLike,
        offsets: ArrayLike,
        pairwise: ArrayLike | None = None,
        *,
        potts: ArrayLike | None = None,
    ) -> "Energy":
        """An energy on pixels, in which each pixel p is paired with p + offset for every offset.

        Parameters
        ----------
        unary : array of shape (H, W, L)
        offsets : array of shape (n, 2)
            (row, column) steps. An offset and its opposite name the same pairs, so give one.
        pairwise : array
            Tables, indexed [label of p, label of p + offset]: one (L, L), one an offset (n, L, L),
            or one a pair (n, H, W, L, L). Or Potts weights, paid where labels differ: one number,
            one an offset (n,), or one a pair (n, H, W). A pair's entry is at its first pixel p.
            Pairs that leave the grid cost nothing.
        potts : array, optional
            Potts weights, in place of `pairwise`. Needed where H = W = L makes a shape ambiguous.

        Returns
        -------
        Energy

        Examples
        --------
        >>> Energy.grid(np.zeros((2, 2, 3)), [(0, 1), (1, 0)], potts=1)([[0, 0], [0, 2]])
        2.0
        """
        unary, offsets = np.asarray(unary), check_offsets(offsets)
        if unary.ndim != 3:
            raise ValueError(f"a grid's unary costs must have shape (H, W, L), not {unary.shape}")
        layouts = [(), (len(offsets),), (len(offsets), *unary.shape[:2])]
        return cls(unary, offsets, _rows(pairwise, potts, layouts, unary.shape[-1]))

    @classmethod
    def graph(
        cls,
        unary: ArrayLike | Sequence[ArrayLike],
        edges: ArrayLike,
        pairwise: ArrayLike | TruncatedPrior | None = None,
        *,
        potts: ArrayLike | None = None,
    ) -> "Energy":
        """An energy on any graph.

        Parameters
        ----------
        unary : array of shape (n, L)
            Or a list of rows of different lengths, for nodes with fewer labels than others.
        edges : array of shape (m, 2)
            Node numbers. The costs of a repeated edge add up.
        pairwise : array or TruncatedPrior
            Tables, indexed [first node's label, second node's label]: one (L, L) or one an edge
            (m, L, L). Or Potts weights, paid where labels differ: one number or one an edge (m,).
        potts : array, optional
            Potts weights, in place of `pairwise`.

        Returns
        -------
        Energy
        """
        if isinstance(unary, list | tuple) and len({np.shape(row) for row in unary}) > 1:
            unary = pad_costs(unary)
        unary, edges = np.asarray(unary), check_integer_pairs(edges, "edges")
        if unary.ndim != 2:
            raise ValueError(f"a graph's unary costs must have shape (n, L), not {unary.shape}")
        if isinstance(pairwise, TruncatedPrior):
            if potts is not None:
                raise TypeError("give either pairwise or potts")
            return cls(unary, edges, np.zeros(len(edges)), pairwise)
        return cls(unary, edges, _rows(pairwise, potts, [(), (len(edges),)], unary.shape[-1]))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a labelling."""
        return self.unary.shape[:-1]

    @property
    def n_labels(self) -> int:
        """L, the number of labels."""
        return self.unary.shape[-1]

    @property
    def n_nodes(self) -> int:
        """The number of nodes or pixels."""
        return self.unary.size // self.n_labels

    @property
    def is_grid(self) -> bool:
        """Whether the nodes are pixels."""
        return self.unary.ndim == 3

    @property
    def is_potts(self) -> bool:
        """Whether `pairwise` holds Potts weights."""
        return self.pairwise.ndim == 1 and self.truncated is None

    def dense(self) -> "Energy":
        """Return the same energy with tables in place of a truncated prior."""
        if self.truncated is None:
            return self
        return Energy(self.unary, self.links, self.truncated.tables(self.n_labels))

    @property
    def steps(self) -> tuple[int, int]:
        """How many rows of `pairwise` lie between one link and the next, and one pixel and next."""
        if len(self.pairwise) == len(self.links):
            return 1, 0
        return (0, 0) if len(self.pairwise) == 1 else (self.n_nodes, 1)

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every pair's nodes (m, 2), pixels counted by rows, and its row of `pairwise`."""
        link_step, pixel_step = self.steps
        if not self.is_grid:
            return self.links.copy(), np.arange(len(self.links)) * link_step
        nodes = np.arange(self.n_nodes).reshape(self.shape)
        edges, rows = [np.empty((0, 2), np.int64)], [np.empty(0, np.int64)]
        for link, offset in enumerate(self.links):
            first, second = (nodes[part].ravel() for part in pair_slices(self.shape, offset))
            edges.append(np.column_stack([first, second]))
            rows.append(link * link_step + first * pixel_step)
        return np.concatenate(edges), np.concatenate(rows)

    def tables(self, rows: np.ndarray) -> np.ndarray:
        """Return these rows of `pairwise` as float64 tables (m, L, L), Potts weights included."""
        costs = self.dense().pairwise[rows].astype(np.float64, copy=False)
        if self.is_potts:
            return np.where(np.eye(self.n_labels, dtype=bool), 0.0, costs[:, None, None])
        return costs

    def __call__(self, labels: ArrayLike) -> float:
        """Return the energy of a labelling."""
        labels = np.asarray(labels)
        if labels.shape != self.shape or labels.dtype.kind not in "biu":
            raise ValueError(
                f"labels must be integers of shape {self.shape}, not {labels.dtype} {labels.shape}"
            )
        if labels.min() < 0 or labels.max() >= self.n_labels:
            raise ValueError(f"labels must run from 0 to {self.n_labels - 1}")
        labels = np.ascontiguousarray(labels, np.int64)
        chosen = self.unary.ravel()[np.arange(0, self.unary.size, self.n_labels) + labels.ravel()]
        if self.is_grid:
            size = 0 if self.is_potts else self.n_labels
            paid = _grid_costs(labels, self.links, self.pairwise.ravel(), size, *self.steps)
        elif self.truncated is not None:
            paid = self.truncated.paid(labels[self.links]).sum()
        else:
            edges, rows = self.pairs()
            first, second = labels[edges.T]
            index = rows[first != second] if self.is_potts else (rows, first, second)
            paid = self.pairwise[index].sum(dtype=np.float64)
        return float(chosen.sum(dtype=np.float64) + paid)


@dataclass(frozen=True, eq=False)
class Result:
    """A solver's answer.

    Attributes
    ----------
    labels : ndarray of shape (H, W) or (n,)
    energy : float
        The energy of `labels`.
    marginals : ndarray of shape (H, W, L) or (n, L), or None
        Each label's probability. Max-product gives normalised max-marginals, and a cut gives None.
    converged : bool
        Whether the last change was within the tolerance. Always true for exact solvers.
    changes : ndarray
        The largest change in any message, in units of cost, at each iteration.
    log_z : float or None
        The log of the sum of exp(-energy) over all labellings. Sum-product gives Bethe's
        approximation, `exact` the true value, and other solvers None.
    lower_bound : float or None
        No labelling has less energy. Given by generalised BP and the SOCP relaxation.

    Examples
    --------
    >>> from learnseg.inference import graph_cut
    >>> result = graph_cut(Energy.graph([[0, 2], [1, 0]], [(0, 1)], potts=3))
    >>> result.labels.tolist(), result.energy
    ([0, 0], 1.0)
    """

    labels: np.ndarray
    energy: float
    marginals: np.ndarray | None = None
    converged: bool = True
    changes: np.ndarray = field(default_factory=lambda: np.empty(0))
    log_z: float | None = None
    lower_bound: float | None = None

    @property
    def iterations(self) -> int:
        """How many iterations ran."""
        return len(self.changes)


def pair_slices(shape: tuple[int, ...], offset: np.ndarray) -> list[tuple[slice, ...]]:
    """Return the slices of the first and of the second pixels of an offset's pairs."""
    return [
        tuple(slice(max(0, -d), max(0, n - max(0, d))) for n, d in zip(shape, step, strict=True))
        for step in (offset, -offset)
    ]


def check_offsets(offsets: ArrayLike) -> np.ndarray:
    """Return offsets as a read-only (n, 2) array."""
    array = check_integer_pairs(offsets, "offsets")
    if not array.any(axis=1).all():
        raise ValueError("the offset (0, 0) pairs a pixel with itself")
    return array


def _costs(costs: ArrayLike, name: str) -> np.ndarray:
    array = np.asarray(costs)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} costs must be real numbers, not {array.dtype}")
    array = np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64)
    lowest = array.min(initial=0)
    if not lowest > -np.inf:
        raise ValueError(f"the {name} costs hold {'NaN' if np.isnan(lowest) else '-inf'}")
    return array


def _rows(
    pairwise: ArrayLike | None, potts: ArrayLike | None, layouts: list[tuple[int, ...]], size: int
) -> np.ndarray:
    """Flatten pairwise costs to a list of tables or of Potts weights."""
    if (pairwise is None) == (potts is None):
        raise TypeError("give either pairwise or potts")
    costs = np.asarray(potts if pairwise is None else pairwise)
    tables = [(*layout, size, size) for layout in layouts if potts is None]
    if costs.shape in tables and costs.shape in layouts:
        raise ValueError(
            f"shape {costs.shape} could be a table an offset or a Potts weight a pair; "
            "pass weights as potts=, or give a table for every pair"
        )
    if costs.shape in tables:
        return costs.reshape(-1, size, size)
    if costs.shape in layouts:
        return costs.ravel()
    shapes = ", ".join(map(str, tables + layouts))
    raise ValueError(f"pairwise costs have shape {costs.shape}; expected one of {shapes}")


@kernel
def _grid_costs(
    labels: np.ndarray,
    offsets: np.ndarray,
    costs: np.ndarray,
    size: int,
    link_step: int,
    pixel_step: int,
) -> float:
    """Sum the pairs' costs, from tables of `size` labels, or from Potts weights if that is 0."""
    height, width = labels.shape
    total = 0.0
    for link in range(len(offsets)):
        dy, dx = offsets[link, 0], offsets[link, 1]
        for y in range(max(0, -dy), min(height, height - dy)):
            for x in range(max(0, -dx), min(width, width - dx)):
                row = link * link_step + (y * width + x) * pixel_step
                first, second = labels[y, x], labels[y + dy, x + dx]
                if size:
                    total += costs[(row * size + first) * size + second]
                elif first != second:
                    total += costs[row]
    return total
