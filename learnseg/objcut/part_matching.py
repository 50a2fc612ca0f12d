"""A pictorial structure's putative poses in one image.

What an image says about parts, resampled in the frame of one placement.

The tree cascade: prototypes on a coarse grid, then their exemplars where they did well.

The random field over parts at one placement, whose labels are putative poses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import cv2
import numpy as np
from scipy import ndimage, special

from learnseg import inference
from learnseg._checks import require
from learnseg.features.textons import nearest_centres
from learnseg.objcut.geometry import UNIT, Placement, Reach, mean_along, mean_under, paint
from learnseg.objcut.parts import Links, Part, Poses, from_trunk
from learnseg.objcut.roots import N_ORIENTATIONS, oriented_edges
from learnseg.objcut.shapes import Proposals, Shape, Views
from learnseg.segmenters.windows import overlap

TEXTURE_SIZE = N_ORIENTATIONS + 1
_TRUNCATION = 3
_BINS = 16
_COLOUR_ROUNDS = 3
_PRIOR_TRUST = 0.2
_VIEW_TRUST = 0.8
_UNSEEN = 0.3  # The object's probability beyond the image.
_SPREAD_POINTS = 24
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


@dataclass(frozen=True)
class Cues:
    """Crops of nearness to oriented edges, of textons, and of the object's probability."""

    nearness: np.ndarray
    textons: np.ndarray
    probability: np.ndarray

    @classmethod
    def read(
        cls,
        pixels: np.ndarray,
        at: Placement,
        views: Views,
        occupancy: np.ndarray,
        centres: np.ndarray,
    ) -> "Cues":
        """`occupancy` is the mean mask, which picks the colours, and `centres` are the textons."""
        reach = occupancy.shape[1] // 2, occupancy.shape[0] // 2
        crop, seen = crop_image(pixels, at, reach)
        edges = oriented_edges(crop) * seen[..., None]
        textons = textons_of(describe_texture(crop, edges), centres)
        strength = edges.sum(axis=2)
        edges /= (strength + 1.5 * cv2.blur(strength, (9, 9)) + 8)[..., None]
        probability = _colour_posterior(crop, seen, occupancy)
        if views.boundaries is not None:
            ridges = _ridges(at.crop(views.boundaries.astype(np.float32), reach))
            edges += _VIEW_TRUST * (ridges - edges)
        if views.probability is not None:
            given = at.crop(views.probability.astype(np.float32), reach)
            probability += _VIEW_TRUST * (given - probability)
        return cls(chamfer(edges), textons, np.where(seen, probability, _UNSEEN).astype(np.float32))

    def measure(self, part: Part, poses: Poses) -> np.ndarray:
        """Return each pose's `CUES`, as (n, 5)."""
        inner, rim, outer = part.bands
        spread, posed = np.ascontiguousarray(part.inside[:, :_SPREAD_POINTS]), poses.arrays
        columns = [
            mean_along(self.nearness, rim, part.normals, *posed, np.angle(poses.factors)),
            mean_under(part.texture.astype(np.float32).take(self.textons), spread, *posed),
            mean_under(self.probability, spread, *posed) - 0.5,
            mean_under(self.probability, inner, *posed) - 0.5,
            0.5 - mean_under(self.probability, outer, *posed),
        ]
        return np.column_stack(columns)


def crop_image(pixels: np.ndarray, at: Placement, reach: Reach) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame's pixels, and which of them lie in the image."""
    across, down = (np.arange(-side, side + 1) for side in reach)
    columns, rows = at.to_image(across + 0j).real, at.to_image(1j * down).imag
    height, width = pixels.shape[:2]
    seen = np.outer((rows > -1) & (rows < height), (columns > -1) & (columns < width))
    return at.crop(pixels, reach, cv2.BORDER_REPLICATE), seen


def chamfer(edges: np.ndarray) -> np.ndarray:
    """Spread oriented edges. For binary ones this is 1 less the truncated distance to them."""
    nearness = reached = edges
    for distance in range(1, _TRUNCATION):
        reached = cv2.dilate(reached, _CROSS)
        nearness = np.maximum(nearness, reached * (1 - distance / _TRUNCATION))
    return np.ascontiguousarray(nearness, np.float32)


def describe_texture(crop: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Local oriented energy and brightness, as (H, W, TEXTURE_SIZE)."""
    grey = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) / np.float32(50)
    return np.dstack([np.sqrt(abs(cv2.blur(np.ascontiguousarray(edges), (3, 3)))), grey])


def textons_of(descriptors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    points = np.ascontiguousarray(descriptors.reshape(-1, TEXTURE_SIZE).T, np.float32)
    return nearest_centres(points, centres.astype(np.float32)).reshape(descriptors.shape[:2])


def _ridges(boundaries: np.ndarray) -> np.ndarray:
    """Share a boundary map among directions: both flanks of a ridge slope along its normal."""
    boundaries = (boundaries / max(float(np.quantile(boundaries, 0.98)), 0.05)).clip(0, 1)
    slopes = oriented_edges(np.repeat((255 * boundaries).astype(np.uint8)[..., None], 3, axis=2))
    slopes = cv2.blur(np.ascontiguousarray(slopes), (3, 3))
    return slopes * (0.6 * boundaries / (slopes.sum(axis=2) + 1))[..., None]


def _colour_posterior(crop: np.ndarray, seen: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
    """The object's probability from this image's own colours inside and outside the mean mask."""
    bins = ((crop // (256 // _BINS)) @ np.array([_BINS**2, _BINS, 1])).ravel()
    prior = occupancy.ravel().astype(np.float32).clip(0.002, 0.98)
    odds, inside, outside = special.logit(prior), prior**2, (1 - prior) ** 4
    for _ in range(_COLOUR_ROUNDS):
        figure, ground = (_log_density(bins, shares * seen.ravel()) for shares in (inside, outside))
        ratio = (figure - ground).clip(-4, 4).astype(np.float32)[bins]
        ratio = cv2.GaussianBlur(ratio.reshape(seen.shape), (3, 3), 0.6).ravel()
        inside = special.expit(ratio + odds)
        outside = 1 - inside
    return special.expit(ratio + _PRIOR_TRUST * (odds + 0.5)).reshape(seen.shape)


def _log_density(bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    counts = np.bincount(bins, weights, _BINS**3).reshape(_BINS, _BINS, _BINS)
    return np.log(ndimage.gaussian_filter(counts, 0.5).ravel() / (counts.sum() + 1) + 2e-5)


_STRIDE = 2.0
_REACH = 2.2  # Standard deviations that are searched.
_MOST_STEPS = 14
_TURN_STEP = 0.2
_MOST_POSITIONS = 48
_POSE_PRIOR = 0.25
_PARENT_TRUST = 0.5
_TAKEN_WORTH = 0.1
_NUDGES = np.array([0, 1, -1, 1j, -1j]) * _STRIDE / 2


def putative_poses(
    parts: Sequence[Part], links: Links, cues: Cues, gain: np.ndarray, count: int
) -> tuple[list[Poses], list[np.ndarray]]:
    """Return up to `count` poses of each part, and their costs.

    The search is also drawn to the pixels with a positive `gain` that earlier parts leave.
    """
    poses: dict[int, Poses] = {}
    costs: dict[int, np.ndarray] = {}
    ranks: dict[int, np.ndarray] = {}
    for index in from_trunk([part.parent for part in parts]):
        part = parts[index]
        positions = _positions(part)
        detours = np.zeros(len(positions))
        if (parent := part.parent) >= 0:
            # A joint that no pose of the parent reaches is not worth a look.
            gaps = positions[:, None] - poses[parent].joints(parts[parent], index)
            across, down = links.spread(parent, index)[:2]
            strain = ((gaps.real / across) ** 2 + (gaps.imag / down) ** 2) / 2
            detours = (strain + _PARENT_TRUST * ranks[parent]).min(axis=1)
            kept = np.argsort(detours, kind="stable")[:_MOST_POSITIONS]
            positions, detours = positions[kept], detours[kept]
        search, grid = _Search(part, cues, gain), coarse_poses(part, positions)
        coarse = search.rank(grid).reshape(len(positions), -1) + detours[:, None]
        if parent >= 0:
            # Only one prototype goes on from each place and rotation, so that poses differ more.
            coarse = coarse.reshape(len(positions), len(np.unique(part.prototypes)), -1)
            coarse[coarse > coarse.min(axis=1, keepdims=True)] = np.inf
        found = grid[np.argsort(coarse.ravel(), kind="stable")[:count]]
        poses[index], ranks[index] = search.improve(_nudged(search.improve(_below(part, found))[0]))
        costs[index] = search.costs(poses[index])
        taken = np.zeros(gain.shape, np.uint8)
        paint(taken, poses[index].outline(part, int(ranks[index].argmin())))
        gain = np.where(taken, _TAKEN_WORTH * gain, gain)
    return [poses[i] for i in range(len(parts))], [costs[i] for i in range(len(parts))]


@dataclass(frozen=True)
class _Search:
    part: Part
    cues: Cues
    gain: np.ndarray

    def costs(self, poses: Poses) -> np.ndarray:
        mean, spread = self.part.pose
        strain = np.square(poses.coordinates - mean) @ (0.5 / spread**2)
        return _POSE_PRIOR * strain - self.cues.measure(self.part, poses) @ self.part.weights

    def rank(self, poses: Poses) -> np.ndarray:
        return self.costs(poses) - poses.covered(self.part, self.gain)

    def improve(self, variants: tuple[np.ndarray, ...]) -> tuple[Poses, np.ndarray]:
        """Keep the best in each row of variants."""
        poses = Poses(*(array.flatten() for array in np.broadcast_arrays(*variants)))
        ranks = self.rank(poses).reshape(len(variants[0]), -1)
        return poses[ranks.argmin(axis=1) + ranks.shape[1] * np.arange(len(ranks))], ranks.min(
            axis=1
        )


def coarse_poses(part: Part, positions: np.ndarray | None = None) -> Poses:
    """Every prototype in every rotation at each position, by default at all that are likely."""
    positions = _positions(part) if positions is None else positions
    mean, spread = part.pose
    steps = int(_REACH * spread[3] / _TURN_STEP)
    factors = np.exp(mean[2] + 1j * (mean[3] + _TURN_STEP * np.arange(-steps, steps + 1)))
    prototypes = np.unique(part.prototypes).astype(np.int64)
    places, exemplars, turns = np.meshgrid(positions, prototypes, factors, indexing="ij")
    return Poses(exemplars.ravel(), places.ravel(), turns.ravel())


def _positions(part: Part) -> np.ndarray:
    mean, spread = part.pose
    steps = np.minimum(np.ceil(_REACH * spread[:2] / _STRIDE) + 1, _MOST_STEPS)
    across, down = (_STRIDE * np.arange(-n, n + 1) for n in steps)
    return (complex(*mean[:2]) + across + 1j * down[:, None]).ravel()


def _below(part: Part, poses: Poses) -> tuple[np.ndarray, ...]:
    """Each pose's variants: the exemplars under its prototype, at three scales."""
    groups = {top: np.flatnonzero(part.prototypes == top) for top in set(poses.exemplars.tolist())}
    width = max(map(len, groups.values()))
    table = np.zeros((len(part.prototypes), width), np.int64)
    for top, members in groups.items():
        table[top] = np.resize(members, width)
    scales = np.exp(np.array([[0], [-1], [1]]) * part.pose[1, 2])
    return (
        table[poses.exemplars, None],
        poses.positions[:, None, None],
        poses.factors[:, None, None] * scales,
    )


def _nudged(poses: Poses) -> tuple[np.ndarray, ...]:
    """Each pose's variants between the points of the coarse grid."""
    turns = np.exp(np.array([[0], [-1j], [1j]]) * _TURN_STEP / 3)
    exemplars, positions, factors = (array[:, None, None] for array in poses.arrays)
    return exemplars, positions + _NUDGES, factors * turns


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
