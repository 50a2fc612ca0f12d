"""Match a pictorial structure's parts to an image, at one placement of the whole object.

1. `Cues` holds the image's evidence: oriented chamfer scores, textons and colours.
2. `putative_poses` runs the tree cascade, which finds a few dozen likely poses of each part.
3. `PartField` is the Markov random field whose sites are the parts and whose labels are those
   poses. Its pairwise terms are the robust truncated prior.

A *gain* is a crop of the log likelihood that covering each pixel earns. It is positive where the
object is likely, and is our own addition to OBJ CUT's outline and texture scores.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np
from scipy import ndimage, special

from learnseg import inference
from learnseg.features.textons import nearest_centres
from learnseg.objcut.geometry import HalfSize, Placement, fill_outline, mean_along, mean_under
from learnseg.objcut.parts import Links, Part, Poses, parents_first
from learnseg.objcut.roots import N_ORIENTATIONS, oriented_edges
from learnseg.objcut.shapes import Views

# The cascade
_STRIDE = 2.0
_SEARCH_RANGE = 2.2  # In standard deviations of the pose.
_MOST_STEPS = 14
_ROTATION_STEP = 0.2
_MOST_POSITIONS = 48
_POSE_PRIOR = 0.25
_PARENT_WEIGHT = 0.5
_COVERED_GAIN = 0.1
_SUBGRID_SHIFTS = np.array([0, 1, -1, 1j, -1j]) * _STRIDE / 2

# The random field
SOLVERS: dict[str, Callable[[inference.Energy], inference.Result]] = {
    "bp": partial(inference.belief_propagation, mode="max", max_iter=6),
    "gbp": inference.generalised_belief_propagation,
    "socp": inference.socp_relaxation,
}
_RANGE, _POTTS_RANGE = 5.0, 2.5  # Standard deviations at which the prior is truncated.
_MAX_PAIR_COST = 4.5

# The cues
# A texture descriptor's length, without and with colour. Format 1's textons have none.
TEXTURE_SIZES = N_ORIENTATIONS + 1, N_ORIENTATIONS + 4
_LAB_WEIGHTS = np.array([0.035, 0.5, 0.3], np.float32)
_CHAMFER_TRUNCATION = 3
_BINS = 16
_COLOUR_ROUNDS = 3
_OCCUPANCY_WEIGHT = 0.2
_VIEWS_WEIGHT = 0.8  # The share of a cue that a map in `Views` replaces.
_OUTSIDE_PROBABILITY = 0.3  # The object's probability outside the image.
_INTERIOR_POINTS = 24
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def putative_poses(
    parts: Sequence[Part], links: Links, cues: "Cues", gain: np.ndarray, count: int
) -> tuple[list[Poses], list[np.ndarray]]:
    """Return up to `count` poses of each part, and their costs, by the tree cascade.

    Prototypes are tried on a coarse grid of positions and rotations. The best are refined over
    their exemplars, three scales and a finer grid. Pixels that earlier parts cover lose most of
    their `gain`.
    """
    poses: dict[int, Poses] = {}
    costs: dict[int, np.ndarray] = {}
    totals: dict[int, np.ndarray] = {}
    for index in parents_first([part.parent for part in parts]):
        part = parts[index]
        positions = _likely_positions(part)
        joint_costs = np.zeros(len(positions))
        if (parent := part.parent) >= 0:
            # Keep the positions that lie near the joint of some good pose of the parent.
            gaps = positions[:, None] - poses[parent].joints(parts[parent], index)
            across, down = links.spread(parent, index)[:2]
            deviation = ((gaps.real / across) ** 2 + (gaps.imag / down) ** 2) / 2
            joint_costs = (deviation + _PARENT_WEIGHT * totals[parent]).min(axis=1)
            kept = np.argsort(joint_costs, kind="stable")[:_MOST_POSITIONS]
            positions, joint_costs = positions[kept], joint_costs[kept]
        search, grid = _PoseSearch(part, cues, gain), coarse_poses(part, positions)
        coarse = search.total_costs(grid).reshape(len(positions), -1) + joint_costs[:, None]
        if parent >= 0:
            # Keep one prototype for each position and rotation, so that the poses are diverse.
            coarse = coarse.reshape(len(positions), len(np.unique(part.prototypes)), -1)
            coarse[coarse > coarse.min(axis=1, keepdims=True)] = np.inf
        found = grid[np.argsort(coarse.ravel(), kind="stable")[:count]]
        found, _ = search.improve(_exemplar_variants(part, found))
        poses[index], totals[index] = search.improve(_subgrid_variants(found))
        costs[index] = search.costs(poses[index])
        covered = np.zeros(gain.shape, np.uint8)
        fill_outline(covered, poses[index].outline(part, int(totals[index].argmin())))
        gain = np.where(covered, _COVERED_GAIN * gain, gain)
    return [poses[i] for i in range(len(parts))], [costs[i] for i in range(len(parts))]


class PartField:
    """The random field over parts: putative poses with their costs, and the prior between them.

    A pixel's gain counts once however many parts cover it, which no pairwise energy can express.
    So a part's unary term counts only the pixels that the others' best poses leave uncovered.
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
        """Return the best labels, their cost, and the energy whose unaries assume those labels."""
        if start is None:
            alone = [self._unary(part, gain) for part in range(len(self.parts))]
            start = SOLVERS[solver](self._energy(alone)).labels
        first = self._coordinate_descent(start, gain)
        second = self._coordinate_descent(SOLVERS[solver](self._energy(first[2])).labels, gain)
        labels, cost, unaries = min(first, second, key=lambda found: found[1])
        return labels, cost, self._energy(unaries)

    @cached_property
    def _prior(self) -> inference.TruncatedPrior:
        offsets = []
        for first, second in self.links.edges:
            own = self.poses[first]
            arms = own.joints(self.parts[first], second) - own.positions
            offset = np.tile(self.parts[second].pose[0] - self.parts[first].pose[0], (len(arms), 1))
            offset[:, 0], offset[:, 1] = arms.real, arms.imag
            offsets.append(offset)
        ranges = self.links.spreads * (_POTTS_RANGE if self.kind == "potts" else _RANGE)
        coordinates = [poses.coordinates for poses in self.poses]
        return inference.pose_prior(
            coordinates, self.links.edges, offsets, ranges, _MAX_PAIR_COST, kind=self.kind
        )

    @cached_property
    def _tables(self) -> np.ndarray:
        return self._prior.tables(max(map(len, self.costs)))

    def _energy(self, unaries: list[np.ndarray]) -> inference.Energy:
        return inference.Energy.graph(unaries, self.links.edges, self._prior)

    def _unary(self, index: int, gain: np.ndarray) -> np.ndarray:
        return self.costs[index] - self.poses[index].covered(self.parts[index], gain)

    def _coordinate_descent(
        self, start: np.ndarray, gain: np.ndarray
    ) -> tuple[np.ndarray, float, list[np.ndarray]]:
        """Move each part in turn to its best pose given the others."""
        labels, edges = start.copy(), self.links.edges.tolist()
        masks = np.zeros((len(labels), *gain.shape), np.uint8)
        for index, label in enumerate(labels):
            fill_outline(masks[index], self.poses[index].outline(self.parts[index], label))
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
                fill_outline(mask, self.poses[index].outline(self.parts[index], labels[index]))
            cover += mask
        cost = sum(costs[label] for costs, label in zip(self.costs, labels, strict=True))
        cost += self._tables[np.arange(len(edges)), *labels[self.links.edges.T]].sum()
        return labels, float(cost - gain[cover > 0].sum()), unaries


@dataclass(frozen=True)
class Cues:
    """The evidence for parts in one image, as crops in model coordinates.

    Attributes
    ----------
    chamfer_score : (H, W, 8) array
        How near each pixel is to an edge of each orientation.
    textons : (H, W) array
    probability : (H, W) array
        The object's probability.
    """

    chamfer_score: np.ndarray
    textons: np.ndarray
    probability: np.ndarray

    @classmethod
    def read(
        cls,
        pixels: np.ndarray,
        placement: Placement,
        views: Views,
        occupancy: np.ndarray,
        texton_centres: np.ndarray,
    ) -> "Cues":
        """Compute the cues. Colours are learnt from the pixels under the mean mask, `occupancy`."""
        half_size = occupancy.shape[1] // 2, occupancy.shape[0] // 2
        crop, in_image = crop_image(pixels, placement, half_size)
        edges = oriented_edges(crop) * in_image[..., None]
        textons = texton_map(crop, edges, texton_centres)
        edges = relative_edges(edges)
        probability = _colour_posterior(crop, in_image, occupancy)
        if views.boundaries is not None:
            boundaries = placement.crop(views.boundaries.astype(np.float32), half_size)
            edges += _VIEWS_WEIGHT * (oriented_boundaries(boundaries) - edges)
        if views.probability is not None:
            given = placement.crop(views.probability.astype(np.float32), half_size)
            probability += _VIEWS_WEIGHT * (given - probability)
        probability = np.where(in_image, probability, _OUTSIDE_PROBABILITY).astype(np.float32)
        return cls(chamfer(edges), textons, probability)

    def measure(self, part: Part, poses: Poses) -> np.ndarray:
        """Return each pose's `CUES`, as (n, 5)."""
        inner, rim, outer = part.bands
        interior = np.ascontiguousarray(part.interior_points[:, :_INTERIOR_POINTS])
        posed = poses.arrays
        columns = [
            mean_along(self.chamfer_score, rim, part.normals, *posed, np.angle(poses.factors)),
            mean_under(part.texture.astype(np.float32).take(self.textons), interior, *posed),
            mean_under(self.probability, interior, *posed) - 0.5,
            mean_under(self.probability, inner, *posed) - 0.5,
            0.5 - mean_under(self.probability, outer, *posed),
        ]
        return np.column_stack(columns)


def coarse_poses(part: Part, positions: np.ndarray | None = None) -> Poses:
    """Every prototype in every rotation at each position, by default at all that are likely."""
    positions = _likely_positions(part) if positions is None else positions
    mean, spread = part.pose
    steps = int(_SEARCH_RANGE * spread[3] / _ROTATION_STEP)
    factors = np.exp(mean[2] + 1j * (mean[3] + _ROTATION_STEP * np.arange(-steps, steps + 1)))
    prototypes = np.unique(part.prototypes).astype(np.int64)
    places, exemplars, rotations = np.meshgrid(positions, prototypes, factors, indexing="ij")
    return Poses(exemplars.ravel(), places.ravel(), rotations.ravel())


def crop_image(
    pixels: np.ndarray, placement: Placement, half_size: HalfSize
) -> tuple[np.ndarray, np.ndarray]:
    """Return the crop of an image, and which of its pixels lie inside the image."""
    across, down = (np.arange(-side, side + 1) for side in half_size)
    columns, rows = placement.to_image(across + 0j).real, placement.to_image(1j * down).imag
    height, width = pixels.shape[:2]
    in_image = np.outer((rows > -1) & (rows < height), (columns > -1) & (columns < width))
    return placement.crop(pixels, half_size, cv2.BORDER_REPLICATE), in_image


def describe_texture(crop: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Local oriented energy, brightness and colour, as (H, W, 12)."""
    grey = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) / np.float32(50)
    colour = cv2.cvtColor(crop, cv2.COLOR_RGB2Lab) * _LAB_WEIGHTS
    return np.dstack([np.sqrt(abs(cv2.blur(np.ascontiguousarray(edges), (3, 3)))), grey, colour])


def texton_map(crop: np.ndarray, edges: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return each pixel's nearest texton."""
    size = centres.shape[1]
    points = np.ascontiguousarray(describe_texture(crop, edges)[..., :size].reshape(-1, size).T)
    return nearest_centres(points, centres.astype(np.float32)).reshape(crop.shape[:2])


def chamfer(edges: np.ndarray) -> np.ndarray:
    """Spread oriented edges. For binary ones this is 1 less the truncated distance to them."""
    chamfer_score = reached = edges
    for distance in range(1, _CHAMFER_TRUNCATION):
        reached = cv2.dilate(reached, _CROSS)
        chamfer_score = np.maximum(chamfer_score, reached * (1 - distance / _CHAMFER_TRUNCATION))
    return np.ascontiguousarray(chamfer_score, np.float32)


@dataclass(frozen=True)
class _PoseSearch:
    """The costs of one part's poses: `costs` leaves the gain out, and `total_costs` has it."""

    part: Part
    cues: "Cues"
    gain: np.ndarray

    def costs(self, poses: Poses) -> np.ndarray:
        mean, spread = self.part.pose
        deviation = np.square(poses.coordinates - mean) @ (0.5 / spread**2)
        return _POSE_PRIOR * deviation - self.cues.measure(self.part, poses) @ self.part.weights

    def total_costs(self, poses: Poses) -> np.ndarray:
        return self.costs(poses) - poses.covered(self.part, self.gain)

    def improve(self, variants: tuple[np.ndarray, ...]) -> tuple[Poses, np.ndarray]:
        """Keep the best in each row of variants."""
        poses = Poses(*(array.flatten() for array in np.broadcast_arrays(*variants)))
        totals = self.total_costs(poses).reshape(len(variants[0]), -1)
        best = totals.argmin(axis=1) + totals.shape[1] * np.arange(len(totals))
        return poses[best], totals.min(axis=1)


def _likely_positions(part: Part) -> np.ndarray:
    mean, spread = part.pose
    steps = np.minimum(np.ceil(_SEARCH_RANGE * spread[:2] / _STRIDE) + 1, _MOST_STEPS)
    across, down = (_STRIDE * np.arange(-n, n + 1) for n in steps)
    return (complex(*mean[:2]) + across + 1j * down[:, None]).ravel()


def _exemplar_variants(part: Part, poses: Poses) -> tuple[np.ndarray, ...]:
    """Each pose's variants: the exemplars under its prototype, at three scales."""
    groups = {top: np.flatnonzero(part.prototypes == top) for top in set(poses.exemplars.tolist())}
    width = max(map(len, groups.values()))
    table = np.zeros((len(part.prototypes), width), np.int64)
    for top, members in groups.items():
        table[top] = np.resize(members, width)
    scales = np.exp(np.array([[0], [-1], [1]]) * part.pose[1, 2])
    positions, factors = poses.positions[:, None, None], poses.factors[:, None, None]
    return table[poses.exemplars, None], positions, factors * scales


def _subgrid_variants(poses: Poses) -> tuple[np.ndarray, ...]:
    """Each pose's variants between the points of the coarse grid."""
    rotations = np.exp(np.array([[0], [-1j], [1j]]) * _ROTATION_STEP / 3)
    exemplars, positions, factors = (array[:, None, None] for array in poses.arrays)
    return exemplars, positions + _SUBGRID_SHIFTS, factors * rotations


def relative_edges(edges: np.ndarray) -> np.ndarray:
    """Divide oriented edges by the contrast nearby."""
    strength = edges.sum(axis=2)
    return edges / (strength + 1.5 * cv2.blur(strength, (9, 9)) + 8)[..., None]


def oriented_boundaries(boundaries: np.ndarray) -> np.ndarray:
    """Split a boundary map into orientation channels by the direction of its own gradient."""
    boundaries = (boundaries / max(float(np.quantile(boundaries, 0.98)), 0.05)).clip(0, 1)
    slopes = oriented_edges(np.repeat((255 * boundaries).astype(np.uint8)[..., None], 3, axis=2))
    slopes = cv2.blur(np.ascontiguousarray(slopes), (3, 3))
    return slopes * (0.6 * boundaries / (slopes.sum(axis=2) + 1))[..., None]


def _colour_posterior(crop: np.ndarray, in_image: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
    """The object's probability from this image's own colours inside and outside the mean mask."""
    bins = ((crop // (256 // _BINS)) @ np.array([_BINS**2, _BINS, 1])).ravel()
    prior = occupancy.ravel().astype(np.float32).clip(0.002, 0.98)
    odds, inside, outside = special.logit(prior), prior**2, (1 - prior) ** 4
    for _ in range(_COLOUR_ROUNDS):
        figure, ground = (
            _log_density(bins, shares * in_image.ravel()) for shares in (inside, outside)
        )
        ratio = (figure - ground).clip(-4, 4).astype(np.float32)[bins]
        ratio = cv2.GaussianBlur(ratio.reshape(in_image.shape), (3, 3), 0.6).ravel()
        inside = special.expit(ratio + odds)
        outside = 1 - inside
    return special.expit(ratio + _OCCUPANCY_WEIGHT * (odds + 0.5)).reshape(in_image.shape)


def _log_density(bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    counts = np.bincount(bins, weights, _BINS**3).reshape(_BINS, _BINS, _BINS)
    return np.log(ndimage.gaussian_filter(counts, 0.5).ravel() / (counts.sum() + 1) + 2e-5)
