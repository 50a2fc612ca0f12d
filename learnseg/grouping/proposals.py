"""Ranked guesses at whole objects, from boundaries, with no model of any class."""

from dataclasses import dataclass, field
from numbers import Integral

import cv2
import numpy as np
from numpy.typing import ArrayLike

from learnseg.grouping.candidates import candidates
from learnseg.grouping.evidence import Evidence, as_vectors, enlarge_mask, shrink
from learnseg.grouping.superpixels import Superpixels

# Chosen on the training clips of DAVIS.
_COVERAGE_POWER = 0.75
_SIDES_POWER = 0.5
_SAME = 0.85  # The IoU above which two proposals are one.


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
    max_objects: int = 10,
) -> list[Proposal]:
    """Return likely objects, best first. They may overlap; a blank map gives none.

    Parameters
    ----------
    image : (H, W) or (H, W, 3) array
    boundaries : (H, W) array
        In [0, 1].
    front : (H, W, 2) array, optional
        On boundaries, the (row, column) direction toward the figure, as long as it is certain.
    flow : (H, W, 2) array, optional
        Motion less the camera's. With it, what moves is preferred.
    max_objects : int

    Examples
    --------
    >>> image = np.zeros((40, 60), np.uint8)
    >>> image[10:30, 20:45] = 200
    >>> best = propose_objects(image, cv2.Canny(image, 50, 100))[0]
    >>> bool(best.mask[12:28, 22:43].all() and not best.mask[:8].any())
    True
    """
    check_max_objects(max_objects)
    evidence = Evidence.of(image, boundaries, front)
    flow = None if flow is None else as_vectors(flow, evidence.full_shape, "flow")
    if evidence.peak == 0:
        return []
    graph = Superpixels.of(evidence)
    if len(graph.pairs) == 0:
        return []
    speeds = None if flow is None else np.hypot(*graph.means(shrink(flow, graph.labels.shape)).T)
    sets = candidates(
        graph, graph.means(evidence.colours).astype(np.uint8), evidence.strength, speeds
    )
    scores = evidence.peak * _scores(graph, sets, speeds)
    proposals = []
    for index in _distinct(sets, graph.areas, scores, max_objects):
        mask = enlarge_mask(sets[index][graph.labels], evidence.full_shape)
        x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
        proposals.append(Proposal(mask, (x, y, x + width, y + height), float(scores[index])))
    return proposals


def check_max_objects(max_objects: int) -> None:
    if not isinstance(max_objects, Integral) or max_objects < 1:
        raise ValueError(f"max_objects must be a whole number, 1 or more, not {max_objects!r}")


def _scores(graph: Superpixels, sets: np.ndarray, speeds: np.ndarray | None) -> np.ndarray:
    """An object's outline lies on boundaries, explains many of them, and is on their front side."""
    outlines = sets[:, graph.pairs[:, 0]] != sets[:, graph.pairs[:, 1]]
    # Faint boundaries are everywhere, and would add up to more than the object's.
    salient = graph.lengths * graph.strengths**2
    held = outlines @ (graph.lengths * graph.strengths)
    support = held / (outlines @ graph.lengths + sets @ graph.rims)
    coverage = outlines @ salient / max(salient.sum(), 1e-9)
    sides = (1 + (sets @ graph.inflow / np.maximum(held, 1e-9)).clip(-0.9, 1)) / 2
    scores = support * coverage**_COVERAGE_POWER * sides**_SIDES_POWER
    if speeds is not None and speeds.any():
        inside, outside = (s @ (speeds * graph.areas) / (s @ graph.areas) for s in (sets, ~sets))
        scores *= inside / (inside + outside)
    return scores


def _distinct(sets: np.ndarray, areas: np.ndarray, scores: np.ndarray, limit: int) -> list[int]:
    chosen: list[int] = []
    sizes, left = sets @ areas, scores.copy()
    while len(chosen) < limit and left.any():
        chosen.append(best := int(left.argmax()))
        shared = sets @ (areas * sets[best])
        left[shared > _SAME * (sizes + sizes[best] - shared)] = 0
    return chosen
