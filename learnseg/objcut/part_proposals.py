"""A pictorial structure's putative poses in one image."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from learnseg import inference
from learnseg._consistency import require
from learnseg.objcut.cascade import putative_poses
from learnseg.objcut.part_cues import Cues
from learnseg.objcut.part_field import PartField
from learnseg.objcut.placements import UNIT, Placement
from learnseg.objcut.shapes import Proposals, Shape, Views
from learnseg.segmenters.boxes import overlap

if TYPE_CHECKING:
    from learnseg.objcut.structure import PictorialStructure

_N_ROOTS = 6
_SEARCHED_ROOTS = 3
_LEAST_OVERLAP = 0.25
_SURE = 0.4  # A root that scores this much places the figure better than a box does.
_BOX_HANDICAP = 0.15
_ROOT_MARGIN = 0.4
_ROOT_WEIGHT = 120.0
_PRESENT = -0.4  # New figures score less than those that the root was fitted to.
_N_POSES = {"bp": 64, "gbp": 64, "socp": 24}  # The cone program grows with their square.
# What a pixel of the frame is worth, in log likelihood, when its label is certain.
_COLOUR_GAIN = 0.08
_LABEL_GAIN = 0.2


@dataclass(frozen=True)
class _Match:
    """The parts matched at one placement."""

    placement: Placement
    field: PartField
    gain: np.ndarray
    labels: np.ndarray
    cost: float
    energy: inference.Energy


class PartProposals(Proposals):
    """The root template's boxes at once; the parts are searched when they are first needed.

    Attributes
    ----------
    boxes : (n, 4) array
        The mean figure's ``(x0, y0, x1, y1)`` at the root's best placements, the best first.
    box_scores : (n,) array
        About 1 for a training figure, and about -1 for hard clutter.
    score : float
        The detection score, which is above 0 if the object is taken to be present.
    """

    def __init__(self, model: "PictorialStructure", pixels: np.ndarray, views: Views) -> None:
        self._model, self._pixels, self._views = model, pixels, views
        self._check("boundaries", views.boundaries)
        self._check("probability", views.probability)
        if views.box is not None:
            sides = np.diff(np.reshape(views.box, (2, 2)), axis=0)
            require(np.isfinite(sides).all() and (sides > 0).all(), "the box must have an area")
        self._roots, self.box_scores = model.root.find(pixels, _N_ROOTS, views.box)
        self.boxes = np.array([model.root.box(one) for one in self._roots])
        self.score = float(self.box_scores.max()) - _PRESENT

    def best(self, labelling: np.ndarray | None = None) -> Shape:
        match = self._given(labelling)
        return self._shape(match, match.labels)

    def sample(
        self, n: int, rng: np.random.Generator, labelling: np.ndarray | None = None
    ) -> list[Shape]:
        require(n >= 1, f"n must be at least 1, not {n}")
        match = self._given(labelling)
        draws = inference.sample(match.energy, n, rng, max_iter=4)
        distinct, counts = np.unique(draws, axis=0, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return [self._shape(match, distinct[index], counts[index] / n) for index in order]

    def _check(self, name: str, plane: np.ndarray | None) -> None:
        require(
            plane is None or (plane.shape == self._pixels.shape[:2] and np.isfinite(plane).all()),
            f"{name} must be a finite map of the image's size",
        )

    @cached_property
    def _match(self) -> _Match:
        matches = [(self._search(at), score) for at, score in self._placements()]
        return min(matches, key=lambda pair: pair[0].cost - _ROOT_WEIGHT * pair[1])[0]

    def _placements(self) -> list[tuple[Placement, float]]:
        """Where the parts are worth a search, and the root's opinion of each place."""
        root, box, probability = self._model.root, self._views.box, self._views.probability
        roots = list(zip(self._roots, self.box_scores.tolist(), strict=True))
        if box is not None:
            roots = [one for one in roots if overlap(root.box(one[0]), box) > _LEAST_OVERLAP]
        roots = [one for one in roots if one[1] >= roots[0][1] - _ROOT_MARGIN]
        best = {at.mirrored: (at, score) for at, score in roots[::-1]}
        # A map or a box places the figure, but does not say which way it faces.
        facings = {side: score for side, (_, score) in best.items()} or {False: 0.0, True: 0.0}
        if probability is not None and (probability > 0.5).sum() > UNIT:
            placed = Placement.of(probability > 0.5)
            return [(replace(placed, mirrored=side), score) for side, score in facings.items()]
        if box is not None:
            boxed = [
                (root.place(box, side), score - _BOX_HANDICAP)
                for side, score in facings.items()
                if score < _SURE
            ]
            return [*best.values(), *boxed]
        return roots[:_SEARCHED_ROOTS]

    def _search(self, at: Placement) -> _Match:
        model = self._model
        cues = Cues.read(self._pixels, at, self._views, model.occupancy, model.textons)
        worth = _COLOUR_GAIN if self._views.probability is None else _LABEL_GAIN
        gain = worth * (2 * cues.probability - 1)
        poses, costs = putative_poses(model.parts, model.links, cues, gain, _N_POSES[model.solver])
        field = PartField(model.parts, model.links, poses, costs, model.prior)
        return _Match(at, field, gain, *field.solve(gain, model.solver))

    def _given(self, labelling: np.ndarray | None) -> _Match:
        self._check("labelling", labelling)
        match = self._match
        if labelling is None:
            return match
        reach = match.gain.shape[1] // 2, match.gain.shape[0] // 2
        gain = _LABEL_GAIN * match.placement.crop(
            np.where(labelling, 1, -1).astype(np.float32), reach
        )
        solved = match.field.solve(gain, self._model.solver, match.labels)
        return _Match(match.placement, match.field, gain, *solved)

    def _shape(self, match: _Match, labels: np.ndarray, weight: float = 1.0) -> Shape:
        chosen = [poses[i : i + 1] for poses, i in zip(match.field.poses, labels, strict=True)]
        height, width = self._pixels.shape[:2]
        return self._model.shape(chosen, match.placement, (height, width), float(weight))
