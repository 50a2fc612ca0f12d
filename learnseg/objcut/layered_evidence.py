"""What an image says about a layered figure, on the grid where `layered_search` moves it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.special import logit

from learnseg.objcut.geometry import HalfSize, Placement, to_xy
from learnseg.objcut.layered_search import Puppet, anneal, log_likelihood, outlines_of
from learnseg.objcut.part_colours import Palette
from learnseg.objcut.part_matching import (
    crop_image,
    oriented_boundaries,
    relative_edges,
    texton_map,
)
from learnseg.objcut.parts import Poses
from learnseg.objcut.roots import N_ORIENTATIONS, oriented_edges
from learnseg.objcut.shapes import Shape, Views

_ZOOM = 1.3  # The grid's pixels in one model pixel.
_ROOM = 1.15  # The grid's extent, as a share of the model's.

# The most log likelihood that a model pixel earns from each cue. A classifier's map earns little:
# poses that only copied it could not mend it.
_COLOUR_GAIN, _TEXTURE_GAIN, _MAP_GAIN, _LABEL_GAIN, _EDGE_GAIN = 0.42, 0.22, 0.15, 0.35, 2.8
# A classifier's "no" counts for less than its "yes": it drops legs that the outline can still find.
_MAP_VETO = 0.6
# Colours that were learned under a pose flatter that pose, so each pixel has a price.
_PIXEL_COST, _OUTSIDE_COST = 0.12, 0.1
_SATURATION = 1.5  # The log-odds of a texton or of the map that earn 76% of the most.


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A `Puppet`'s figure on the grid, its facing, and its log posterior.

    `bonus` is the part of that which is known beforehand, from the placement where it started.
    """

    figure: np.ndarray
    mirrored: bool
    bonus: float
    score: float = 0.0


class Evidence:
    """An image's edges, textures, colours and classifier's map, on a grid around one placement.

    `textures` are the textons, and each part's log likelihood ratio for each of them.
    """

    def __init__(
        self,
        puppet: Puppet,
        textures: tuple[np.ndarray, np.ndarray],
        pixels: np.ndarray,
        views: Views,
        at: Placement,
        half_size: HalfSize,
    ) -> None:
        self._puppet, self._size = puppet, (pixels.shape[0], pixels.shape[1])
        self._grid = Placement(at.centre, at.scale / _ZOOM)
        self._half_size = int(_ROOM * _ZOOM * half_size[0]), int(_ROOM * _ZOOM * half_size[1])
        self._origin = complex(*self._half_size)
        crop, self._seen = crop_image(pixels, self._grid, self._half_size)
        self._palette = Palette.of(crop)
        edges = oriented_edges(crop) * self._seen[..., None]
        textons, ratios = textures
        ratios = _TEXTURE_GAIN / _ZOOM**2 * np.tanh(ratios / _SATURATION).astype(np.float32)
        self._textures = ratios.take(texton_map(crop, edges, textons), axis=1) * self._seen
        if views.boundaries is None:
            edges = relative_edges(edges)
        else:
            edges = oriented_boundaries(self._on_grid(views.boundaries))
        # A tangent's doubled angle. Texture, which has every direction, cancels.
        doubled = -np.exp(2j * np.pi * np.arange(N_ORIENTATIONS) / N_ORIENTATIONS)
        tangents = edges @ to_xy(doubled * _EDGE_GAIN / _ZOOM).astype(np.float32)
        tangents = cv2.GaussianBlur(tangents, (3, 3), 0.85)
        self._edges = tangents, tangents[:, ::-1] * np.array([1, -1], np.float32)
        self._gain = np.full(self._seen.shape, -_PIXEL_COST)
        if views.probability is not None:
            odds = logit(self._on_grid(views.probability).clip(1e-3, 1 - 1e-3))
            self._gain += _MAP_GAIN * np.tanh(odds / _SATURATION).clip(-_MAP_VETO)

    def hypothesis(self, chosen: Sequence[Poses], at: Placement, bonus: float) -> Hypothesis:
        """Bring one pose of each part, in the model coordinates of a placement, onto the grid."""
        grid = replace(self._grid, mirrored=at.mirrored)
        centre = complex(grid.to_model(np.array(at.centre))) + self._origin
        figure = self._puppet.figure(chosen, at.scale / grid.scale, centre)
        return Hypothesis(figure, at.mirrored, bonus)

    def improved(
        self,
        hypotheses: Sequence[Hypothesis],
        labelling: np.ndarray | None,
        temperature: float,
        rng: np.random.Generator,
    ) -> list[Hypothesis]:
        """Learn each one's part colours, and sweep over its limbs. The best is returned first."""
        labels = None if labelling is None else self._on_grid(labelling)
        shared = self._gain if labels is None else self._gain + _LABEL_GAIN * (2 * labels - 1)
        shared = (np.where(self._seen, shared, -_OUTSIDE_COST) / _ZOOM**2).astype(np.float32)
        centred, moved = Placement(self._origin, 1.0), []
        for one in hypotheses:
            shape = self._shape(one, centred, (shared.shape[0], shared.shape[1]))
            table, keys = self._palette.log_ratios(shape, labels, self._seen)
            table = _COLOUR_GAIN / _ZOOM**2 * np.tanh(table)
            # Pixels outside the image read a last column of zeros.
            table, keys = np.pad(table, ((0, 0), (0, 1))), np.where(self._seen, keys, -1)
            facing = np.s_[:, :: -1 if one.mirrored else 1]
            gains = table.take(keys[facing], axis=1) + shared[facing]
            gains += self._textures[:, *facing]
            figure, edges = one.figure.copy(), self._edges[one.mirrored]
            score = anneal(self._puppet, figure, gains, edges, temperature, rng)
            moved.append(replace(one, figure=figure, score=score + one.bonus))
        return sorted(moved, key=lambda one: -one.score)

    def support(self, one: Hypothesis) -> float:
        """What a figure earns from outline and texture, which it has not learned in this image."""
        textures = np.ascontiguousarray(self._textures[..., :: -1 if one.mirrored else 1])
        return log_likelihood(self._puppet, one.figure, textures, self._edges[one.mirrored])

    def shape(self, hypothesis: Hypothesis, weight: float = 1.0) -> Shape:
        """Return a hypothesis in the image's coordinates."""
        return replace(self._shape(hypothesis, self._grid, self._size), weight=weight)

    def _shape(self, one: Hypothesis, at: Placement, size: tuple[int, int]) -> Shape:
        at, figure = replace(at, mirrored=one.mirrored), one.figure
        outlines = to_xy(at.to_image(outlines_of(self._puppet, figure) - self._origin))
        joints = to_xy(at.to_image(figure[:, 1] + 1j * figure[:, 2] - self._origin))
        angles = -figure[:, 4] if one.mirrored else figure[:, 4]
        poses = np.column_stack([joints, at.scale * np.exp(figure[:, 3]), angles])
        return Shape(size, tuple(outlines), self._puppet.layers, poses, one.mirrored)

    def _on_grid(self, plane: np.ndarray) -> np.ndarray:
        return self._grid.crop(plane.astype(np.float32), self._half_size)
