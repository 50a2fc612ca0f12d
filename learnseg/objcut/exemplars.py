"""Whole-object outlines: the shape model for classes that do not bend."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import cv2
import numpy as np
from scipy.special import softmax

from learnseg._checks import require, require_table
from learnseg.features.geometry import Box
from learnseg.io.storage import storable
from learnseg.objcut.roots import oriented_edges
from learnseg.objcut.shapes import Proposals, Shape, ShapeModel, Views
from learnseg.segmenters.windows import CanonicalWindow, shifted_and_scaled

_POINTS = 160
_MOST_EXEMPLARS = 200
_CELL = 3
_EDGE_WINDOW = CanonicalWindow(32 * _CELL, 32 * _CELL, 0.15, 0.15)
_MASK_WINDOW = CanonicalWindow(40, 40, 0.15, 0.15)
# Each box is also tried shifted and scaled, by these shares of its size.
_BOX_MOVES = [(*shift, 1.0) for shift in product((0, -0.04, 0.04), repeat=2)]
_BOX_MOVES += [(0, 0, 0.92), (0, 0, 1.08)]
_OUTLINE_WEIGHT, _OVERLAP_WEIGHT = 50.0, 50.0


@storable(name="Exemplars")
@dataclass(frozen=True, eq=False)
class Exemplars(ShapeModel):
    """A shape model for rigid classes: the training objects' whole outlines.

    Each outline and its mirror image are matched around `Views.box`, or else to the whole image.

    Parameters
    ----------
    outlines : (n, 160, 2) array
        x and y, from 0 to 1 across each object's box. `from_masks` makes them.

    References
    ----------
    M. P. Kumar, P. H. S. Torr and A. Zisserman. OBJ CUT. CVPR, 2005.

    Examples
    --------
    >>> mask = np.pad(np.tri(30, dtype=bool), 10)
    >>> image = np.dstack([mask[:, ::-1] * np.uint8(200)] * 3)
    >>> Exemplars.from_masks([mask]).propose(image, Views(box=(10, 10, 40, 40))).best().mirrored
    True
    """

    outlines: np.ndarray

    def __post_init__(self) -> None:
        require_table("outlines", self.outlines, (len(self.outlines), _POINTS, 2), float, 0, 1)
        require(0 < len(self.outlines) <= _MOST_EXEMPLARS, "bad number of exemplars")

    @classmethod
    def from_masks(cls, masks: Sequence[np.ndarray]) -> "Exemplars":
        """Keep the outline of the largest connected component of each mask.

        Parameters
        ----------
        masks : sequence of (H, W) arrays
            The objects must face one way. Up to 200 are used, evenly spaced.

        Returns
        -------
        Exemplars
        """
        outlines = []
        for index in np.linspace(0, len(masks) - 1, min(len(masks), _MOST_EXEMPLARS)).astype(int):
            mask = np.asarray(masks[index], np.uint8)
            contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
            require(contours, "an empty mask has no outline")
            points = max(contours, key=cv2.contourArea)[:, 0]
            chosen = points[np.arange(_POINTS) * len(points) // _POINTS]
            outlines.append((chosen - points.min(axis=0)) / np.ptp(points, axis=0).clip(1))
        return cls(np.array(outlines, np.float32))

    def propose(self, pixels: np.ndarray, views: Views | None = None) -> Proposals:
        views = views or Views()
        given = views.box or (0, 0, pixels.shape[1], pixels.shape[0])
        boxes = [shifted_and_scaled(given, move[:2], move[2]) for move in np.array(_BOX_MOVES)]
        edges = np.array([_edge_descriptor(_EDGE_WINDOW.crop(pixels, box)) for box in boxes])
        return _ExemplarProposals(
            self, pixels.shape[:2], boxes, edges @ self._templates[0].T, views
        )

    def shape(self, index: int, box: Box, size: tuple[int, int], weight: float = 1.0) -> Shape:
        """Stretch an exemplar to a box.

        Parameters
        ----------
        index : int
            With n exemplars, the indices from n to 2n - 1 are their mirror images.
        box : (x0, y0, x1, y1)
        size : (height, width)
            The image's size.
        weight : float, default 1.0

        Returns
        -------
        Shape
        """
        mirrored, index = divmod(index, len(self.outlines))
        points = abs((mirrored, 0) - self.outlines[index])
        outline = box[:2] + points * (np.subtract(box[2:], box[:2]) - 1)
        pose = *outline.mean(axis=0), np.sqrt(np.subtract(box[2:], box[:2]).prod()), 0
        return Shape(size, (outline,), np.zeros(1, int), np.array([pose]), bool(mirrored), weight)

    @cached_property
    def _templates(self) -> tuple[np.ndarray, np.ndarray]:
        box, edges, areas = (0, 0, 100, 100), [], []
        for index in range(2 * len(self.outlines)):
            mask = self.shape(index, box, (100, 100)).mask
            silhouette = cv2.convertScaleAbs(_EDGE_WINDOW.crop(mask, box), alpha=100)
            edges.append(_edge_descriptor(silhouette[..., None]))
            areas.append(_MASK_WINDOW.crop(mask, box).ravel())
        return np.array(edges), np.array(areas)


class _ExemplarProposals(Proposals):
    """Every exemplar in every box. The score is the best correlation of outline and edges."""

    def __init__(
        self, model: Exemplars, size: tuple, boxes: list, correlations: np.ndarray, views: Views
    ) -> None:
        self._model, self._size, self._boxes = model, size, boxes
        self.score = float(correlations.max())
        on_map = self._overlap_term(views.probability)
        self._log_likelihoods = _OUTLINE_WEIGHT * correlations + on_map

    def best(self, labelling: np.ndarray | None = None) -> Shape:
        return self._shape(int(np.argmax(self._log_posterior(labelling))), 1.0)

    def sample(
        self, n: int, rng: np.random.Generator, labelling: np.ndarray | None = None
    ) -> list[Shape]:
        posterior = softmax(np.ravel(self._log_posterior(labelling)).astype(float))
        counts = rng.multinomial(n, posterior)
        drawn = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return [self._shape(int(index), counts[index] / n) for index in drawn]

    def _log_posterior(self, labelling: np.ndarray | None) -> np.ndarray:
        return self._log_likelihoods + self._overlap_term(labelling)

    def _shape(self, index: int, weight: float) -> Shape:
        box, exemplar = divmod(index, self._log_likelihoods.shape[1])
        return self._model.shape(exemplar, self._boxes[box], self._size, float(weight))

    def _overlap_term(self, areas: np.ndarray | None) -> np.ndarray | float:
        if areas is None:
            return 0.0
        masks, areas = self._model._templates[1], areas.astype(np.float32)
        seen = np.array([_MASK_WINDOW.crop(areas, box).ravel() for box in self._boxes])
        shared = seen @ masks.T
        union = seen.sum(axis=1)[:, None] + masks.sum(axis=1) - shared
        return _OVERLAP_WEIGHT * shared / (union + 1e-6)


def _edge_descriptor(crop: np.ndarray) -> np.ndarray:
    """Oriented edges as a unit vector. Each cell's mean is removed, which cancels texture."""
    cells = np.sqrt(cv2.GaussianBlur(oriented_edges(crop, _CELL), (3, 3), 0.7))
    cells -= cells.mean(axis=2, keepdims=True)
    return cells.ravel() / (np.linalg.norm(cells) + 1e-6)
