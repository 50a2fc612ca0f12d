"""The tree cascade: prototypes on a coarse grid, then their exemplars where they did well."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learnseg.objcut.part_cues import Cues
from learnseg.objcut.parts import Links, Part, Poses, from_trunk
from learnseg.objcut.placements import paint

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
