"""Strokes that correct a model's map of an object.

A stroke pulls the map's log-odds toward its own side, over the pixels that it reaches without
crossing an edge, and further on its own colours. A graph cut then labels the image, and the model's
mask takes only those changes that touch a stroke. So what was right far from one stays as it was.
"""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from operator import is_
from typing import Any

import cv2
import numpy as np
from scipy.special import logit
from skimage.graph import MCP_Geometric

from learnseg._checks import require
from learnseg.features.geometry import (
    budget_shape,
    enlarge_and_snap,
    mask_box,
    pixel_spans,
    resized,
)
from learnseg.grouping import ColourModel
from learnseg.grouping.inputs import shrink
from learnseg.inference.smoothing import contrast_cut, pair_weights
from learnseg.segmenters.base import Segmenter
from learnseg.segmenters.windows import check_window, widened

# The most pixels of the cut, and of the search for paths.
_CUT_PIXELS, _PATH_PIXELS = 60_000, 10_000
# How far beyond the object and the strokes the mask may change, as a share of their box.
_MARGIN = 0.2
# Probabilities are kept this far from 0 and 1, so that a stroke can outweigh them.
_SUREST = 0.002
# A stroke's pull in log-odds, and the cost of a path over which that falls by a factor of e. To
# cross the scene on edges of the mean strength costs 1.
_PULL, _REACH = 7.0, 0.06
# What a step costs in flat areas, and across the map's outline, in those mean edges.
_FLAT_COST, _MAP_COST = 0.1, 2.0
# A colour that is this much likelier on a stroke than elsewhere, in log-odds, begins to follow the
# stroke. It then gains this much for each further unit, over this many times the stroke's reach.
_DISTINCT, _COLOUR_PULL, _COLOUR_REACH = 1.5, 5.0, 4.0
# Pairs count for this much beside a model's map, which is smooth already.
_PAIRS = 0.3
# A crumb has under this share of a removed part's area, and lies within this share of its size.
_CRUMB = 0.15


def correct(
    image: Any,
    colours: np.ndarray,
    sides: list[np.ndarray],
    start: Any,
    window: Any,
    prior: float,
    contrast: float,
    grow: bool,
) -> np.ndarray:
    """Return the mask of `start`, a model or a map, changed to agree with the two sides' seeds."""
    if isinstance(start, Segmenter):
        draft = _model_draft(image, colours, start, window)
    else:
        draft = _Draft(colours, _checked_map(start, colours.shape[:2]))
    mask = draft.probabilities > 0.5
    wrong = [sides[0] & ~mask, sides[1] & mask]
    scene = draft.scene(sides[0] | wrong[1])
    weights = scene.weights(prior, contrast)
    if not any(map(np.any, wrong)):
        return mask

    log_odds = scene.log_odds.copy()
    inside, outside = map(scene.shrunk, sides)
    if grow:  # Strokes that were right already hold the others back.
        log_odds += scene.pull(inside) - scene.pull(outside)
    fixed = [inside & ~outside, outside & ~inside]
    cut = contrast_cut(np.select(fixed, [np.inf, -np.inf], log_odds), weights).labels
    found = mask.copy()
    found[scene.place] = scene.enlarged(cut)
    found = (found | sides[0]) & ~sides[1]
    removed = seeded(mask & ~found, wrong[1])
    return _without_crumbs((mask | seeded(found & ~mask, wrong[0])) & ~removed, removed, sides[0])


def _without_crumbs(mask: np.ndarray, removed: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Drop the small pieces that are left beside a removed part, unless they hold a seed."""
    if not (area := np.count_nonzero(removed)):
        return mask
    pieces = cv2.connectedComponents(mask.astype(np.uint8))[1].astype(np.intp)
    areas, side = np.bincount(pieces.ravel()), 2 * int(_CRUMB * area**0.5) + 3
    beside = cv2.dilate(removed.astype(np.uint8), np.ones((side, side), np.uint8)) > 0
    crumbs = np.zeros(len(areas), bool)
    crumbs[pieces[beside]], crumbs[pieces[seeds]] = True, False
    crumbs &= areas < _CRUMB * min(area, areas[1:].max(initial=0))
    return mask & ~crumbs[pieces]


def seeded(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return the pieces of a mask that hold a seed."""
    pieces = cv2.connectedComponents(mask.astype(np.uint8))[1]
    return np.isin(pieces, pieces[seeds]) & (pieces > 0)


class _Draft:
    """An image and the map that is to be corrected. It keeps the last scene that it made."""

    def __init__(self, colours: np.ndarray, probabilities: np.ndarray) -> None:
        self.colours, self.probabilities = colours.copy(), probabilities
        self._last: _Scene | None = None

    def scene(self, strokes: np.ndarray) -> "_Scene":
        """The surroundings of the object, which grow if the strokes come near their border."""
        own = self.probabilities > 0.5
        box = mask_box(own) if own.any() else check_window(None, own.shape)
        if (
            np.count_nonzero(strokes[pixel_spans(widened(box, _MARGIN / 2), own.shape)])
            < strokes.sum()
        ):
            box = mask_box(own | strokes)
        place, last = pixel_spans(widened(box, _MARGIN), own.shape), self._last
        if last is None or last.place != place:
            last = self._last = _Scene(place, self.colours[place], self.probabilities[place])
        return last


@dataclass(frozen=True, eq=False)
class _Scene:
    """The features of a part of the image, at the size of the cut."""

    place: tuple[slice, slice]
    full_colours: np.ndarray
    full_map: np.ndarray

    @cached_property
    def colours(self) -> np.ndarray:
        return shrink(self.full_colours, budget_shape(self.full_map.shape, _CUT_PIXELS))

    @cached_property
    def probabilities(self) -> np.ndarray:
        return resized(self.full_map, self.colours.shape[1::-1]).clip(0, 1)

    @cached_property
    def log_odds(self) -> np.ndarray:
        return logit(self.probabilities.clip(_SUREST, 1 - _SUREST))

    @cached_property
    def _unit_weights(self) -> list[np.ndarray]:
        return [_PAIRS * pair_weights(self.colours, *unit) for unit in ((1, 0), (0, 1))]

    def weights(self, prior: float, contrast: float) -> np.ndarray:
        """The pairs' weights, as `pair_weights` gives them but for `_PAIRS`."""
        known = 0 <= prior < np.inf and 0 <= contrast < np.inf
        require(known, f"prior and contrast must be finite and 0 or more: {prior}, {contrast}")
        return prior * self._unit_weights[0] + contrast * self._unit_weights[1]

    @cached_property
    def _step_costs(self) -> np.ndarray:
        """What a path pays at each pixel, for the image's edges and the map's."""
        shape = budget_shape(self.full_map.shape, _PATH_PIXELS)
        square, belief = np.ones((2, 2), np.uint8), resized(self.probabilities, shape[::-1])
        edges = cv2.morphologyEx(shrink(self.colours, shape), cv2.MORPH_GRADIENT, square)
        edges = np.atleast_3d(edges).sum(axis=2, dtype=float)
        outline = cv2.morphologyEx(belief, cv2.MORPH_GRADIENT, square)
        costs = _FLAT_COST + edges / (edges.mean() or 1) + _MAP_COST * outline
        return costs / np.sqrt(costs.size)

    def pull(self, strokes: np.ndarray) -> np.ndarray:
        """The log-odds that strokes add for their side. They fade with the cost of a path."""
        if not strokes.any():
            return np.zeros(strokes.shape, np.float32)
        starts = np.unique(np.argwhere(strokes) * self._step_costs.shape // strokes.shape, axis=0)
        costs = MCP_Geometric(self._step_costs).find_costs(starts)[0]
        reaches = resized((costs / _REACH).astype(np.float32), strokes.shape[::-1])
        rarity = self._colour_costs - ColourModel.fit(self.colours, strokes).cost(self.colours)
        by_colour = (rarity - _DISTINCT).clip(0, 2) * np.exp(-reaches / _COLOUR_REACH)
        return _PULL * np.exp(-reaches) + _COLOUR_PULL * by_colour

    @cached_property
    def _colour_costs(self) -> np.ndarray:
        return ColourModel.fit(self.colours).cost(self.colours)

    def shrunk(self, strokes: np.ndarray) -> np.ndarray:
        return resized(strokes[self.place].astype(np.float32), self.colours.shape[1::-1]) > 0

    def enlarged(self, cut: np.ndarray) -> np.ndarray:
        if cut.shape == self.full_map.shape:
            return cut > 0
        return enlarge_and_snap(cut, self.full_colours, len(self.full_map) / len(cut)) > 0.5


# The last image and window that a model was asked about, the model's attributes, and the answer.
_remembered: tuple[Any, list[Any], _Draft] | None = None


def _model_draft(image: Any, colours: np.ndarray, model: Segmenter, window: Any) -> _Draft:
    global _remembered
    array = np.ascontiguousarray(image)
    key = sha256(array.data).digest(), array.shape, array.dtype, check_window(window, array.shape)
    # Another fit, or a parameter that was set, replaces an attribute.
    parts, last = [model, *vars(model).values()], _remembered
    if last and last[0] == key and len(parts) == len(last[1]) and all(map(is_, parts, last[1])):
        return last[2]
    draft = _Draft(colours, model.segment_proba(image, window))
    _remembered = key, parts, draft
    return draft


def _checked_map(start: Any, shape: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(start)
    if values.dtype.kind not in "biuf":
        raise TypeError(f'start must be a model, such as load("object"), or a map: {start!r:.60}')
    require(values.shape == shape, f"start has shape {values.shape}, but the image {shape}")
    require(((values >= 0) & (values <= 1)).all(), "start must hold probabilities, from 0 to 1")
    return values.astype(np.float32)
