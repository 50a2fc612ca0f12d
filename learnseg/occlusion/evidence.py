"""What motion and BEL say about each edge candidate, as planes and cues for the pixel classifier.

No cue depends on the direction of time or of the motion, and the camera's motion is taken out.
"""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from learnseg._jit import kernel
from learnseg.edges import BEL
from learnseg.features.gradients import blur, derivatives
from learnseg.features.picture import Picture
from learnseg.features.sites import Sites
from learnseg.occlusion.flow import Motion, lengths
from learnseg.occlusion.parallax import Parallax
from learnseg.occlusion.parallax_cues import N_PARALLAX_CUES, parallax_cues, speed_steps
from learnseg.occlusion.patches import Patches
from learnseg.pixels.appearance import appearance_planes
from learnseg.pixels.context import Given
from learnseg.pixels.partings import partings
from learnseg.pixels.scene import Scene
from learnseg.pixels.siting import SITINGS

N_JOINT_CUES, N_SIDE_CUES = N_PARALLAX_CUES + 36, 28
MOTION = Given("motion", 10, N_JOINT_CUES + 2 * N_SIDE_CUES, (1, 2, 3, 4, 5, 6))
MOVING_REGIONS = Given("moving regions", 1, 18, (1, 2, 3, 4, 5))

# Rows of `joint`: three sizes of the step in parallax, the patches' jump, and its gain in matching.
_POOLED_CUES = [3, 6, 19, -3, -2]
_WEAKEST_EDGE = 0.012
_MOST_SITES = 18_000
_NEIGHBOURS = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class MotionEvidence:
    """The measurements of one reference frame.

    Attributes
    ----------
    chosen : int array
        The edge candidates that were measured; `sites` holds them.
    sites : Sites
    planes : list of uint8 arrays
    joint : (N_JOINT_CUES, n_sites) uint8 array
        Cues that do not change when the sides are swapped.
    sides : (2, N_SIDE_CUES, n_sites) uint8 array
        The side that the normal points to, and the other. The first cue is the side's speed, and
        the second how badly the side's motion explains the edge itself.
    motions : (H / 2, W / 2, 4) float16 array
        Velocity, speed and enclosure, in units of the clip's spread of speeds.
    """

    chosen: np.ndarray
    sites: Sites
    planes: list[np.ndarray]
    joint: np.ndarray
    sides: np.ndarray
    motions: np.ndarray

    @classmethod
    def measure(
        cls, image: np.ndarray, picture: Picture, motion: Motion, detector: BEL, sweep: bool = True
    ) -> "MotionEvidence":
        """`picture` is that of the reference frame, `image`; it keeps what later stages need."""
        scene = Scene(picture)
        for stage in detector.classifier_.stages:
            scene.maps["marks"] = stage.apply(scene, 1)
        edges = scene.maps["marks"]
        parallax = Parallax.of(motion) if sweep else None
        sharpest = replace(motion, flows=parallax.flows) if parallax else motion
        fields = _Fields(motion, Patches.of(sharpest, edges))

        candidates = SITINGS["candidates"].find(scene, "none")
        steps = speed_steps(parallax) if parallax else np.zeros_like(fields.jumps)
        sliding = fields.read(np.maximum(fields.jumps, steps), candidates, 0).clip(0, 1)
        promise = candidates.read(edges) + 0.05 * sliding
        chosen = np.sort(np.argsort(-promise, kind="stable")[:_MOST_SITES])
        chosen = chosen[promise[chosen] > _WEAKEST_EDGE]
        sites = candidates[chosen]

        motions = fields.motions[:: 2 - motion.halvings, :: 2 - motion.halvings]
        regions = _Regions(edges, sites, motions, 1.5)
        joint, sides = _cues(fields, sites, sites.read(edges), regions)
        swept = np.zeros((N_PARALLAX_CUES, len(sites)), np.uint8)
        if parallax:
            swept = _log(parallax_cues(parallax, edges, sites, fields.places, regions.mean))
        joint = np.vstack([joint[:1], swept, joint[1:]])
        figure = (motions[..., 2:].sum(axis=2) * np.float32(1.2)).clip(0, 1)
        planes = [
            cv2.dilate(_root(edges), _NEIGHBOURS),
            *map(_root, (fields.jumps / 2, fields.smooth_jumps * 2, steps / 2)),
            *(_root(fields.motions[..., channel] / 3) for channel in (2, 3)),
            _root(fields.errors[..., 1] / 40),
            *appearance_planes(Picture(cv2.pyrDown(image)), figure),
        ]
        return cls(chosen, sites, planes, joint, sides, motions.astype(np.float16))

    @property
    def nbytes(self) -> int:
        return sum(one.nbytes for one in (*self.planes, self.joint, self.sides, self.motions))

    @property
    def given(self) -> dict:
        return {MOTION.name: self._local, MOVING_REGIONS.name: self._regional}

    def _local(self, scene: Scene, sites: Sites) -> tuple[list, list]:
        faster_first = np.where(self.sides[0, 0] >= self.sides[1, 0], self.sides, self.sides[::-1])
        return self.planes, self._for_all(np.vstack([self.joint, *faster_first]), len(sites))

    def _regional(self, scene: Scene, sites: Sites) -> tuple[list, list]:
        marks = scene.maps["marks"]
        regions = _Regions(marks, self.sites, self.motions.astype(np.float32), 2.5)
        level = self.sites.paint(_root(regions.level), scene.shape, np.uint8)
        order = np.argsort(regions.sides[:, 0], axis=0)[:, None]
        smaller_first = np.take_along_axis(regions.sides, order, axis=0)
        pooled = [regions.mean(self.sites.read(marks)) * 255, regions.mean(self.joint[0])]
        pooled += [regions.mean(cue) for cue in self.joint[_POOLED_CUES]]
        cues = np.vstack([regions.joint, *smaller_first, _bytes(pooled)])
        return [cv2.dilate(level, _NEIGHBOURS)], self._for_all(cues, len(sites))

    def _for_all(self, cues: np.ndarray, n_candidates: int) -> list[np.ndarray]:
        table = np.zeros((len(cues), n_candidates), np.uint8)
        for row, cue in zip(table, cues, strict=True):
            row[self.chosen] = cue
        return list(table)


class _Fields:
    """Maps at the size of the flow. Velocities are complex, so that `abs` gives their length."""

    def __init__(self, motion: Motion, patches: Patches) -> None:
        self.motion, self.patches = motion, patches
        offsets = motion.offsets.astype(np.float32)
        # Least squares, under which the far frames count most.
        weights, is_near = offsets / np.square(offsets).sum(), np.abs(offsets) == 1
        flows = motion.flows.view(np.complex64)[..., 0]
        self.smooth: Any = sum(flow * weight for flow, weight in zip(flows, weights, strict=True))
        near = flows[is_near] * offsets[is_near, None, None]
        self.near = (near[0] + near[-1]) * np.float32(0.5)
        self.unsteadiness = np.abs(near[0] - self.smooth) + np.abs(near[-1] - self.smooth)
        velocities = np.einsum("knc,n->kc", patches.flows, weights)
        speeds = lengths(velocities)
        self.spread = np.float32(np.percentile(speeds.take(patches.labels[::4, ::4]), 98) + 0.05)
        enclosure = patches.enclosure(velocities, 0.008 * float(self.spread))
        by_patch = np.column_stack([velocities, speeds, enclosure]) / self.spread
        self.motions = by_patch.take(patches.labels, axis=0)
        self.sharp = velocities.view(np.complex64)[:, 0].take(patches.labels)
        ranges = cv2.morphologyEx(self.motions[..., :2].copy(), cv2.MORPH_GRADIENT, _NEIGHBOURS)
        self.jumps = lengths(ranges)
        slopes = (derivatives(np.asarray(part(self.smooth)), 1) for part in (np.real, np.imag))
        self.smooth_jumps = cv2.magnitude(*(cv2.magnitude(*pair) for pair in slopes)) / self.spread
        errors = np.array([blur(cv2.patchNaNs(error.copy(), 4), 1) for error in motion.errors])
        self.errors = np.dstack([errors.min(axis=0), errors.max(axis=0)])

    def places(self, sites: Sites, distance: float) -> np.ndarray:
        """Return the flat indices of the pixels this far along the normals."""
        height, width = self.jumps.shape
        shrink, half = np.float32(0.5**self.motion.halvings), np.float32(0.5)
        rows = sites.rows.astype(np.float32) * shrink + distance * sites.sine + half
        columns = sites.columns.astype(np.float32) * shrink + distance * sites.cosine + half
        return rows.clip(0, height - 1).astype(np.intp) * width + columns.clip(0, width - 1).astype(
            np.intp
        )

    def read(self, plane: np.ndarray, sites: Sites, distance: float) -> np.ndarray:
        return plane.take(self.places(sites, distance))


class _Regions:
    """The two regions that each site keeps apart in the watershed hierarchy of a map."""

    def __init__(self, edges: np.ndarray, sites: Sites, motions: np.ndarray, sigma: float) -> None:
        labels, tree, merges = partings(edges, sites, sigma, halved=True)
        channels = [None, *motions.reshape(-1, 4).T]
        sums = np.column_stack([np.bincount(labels.ravel(), one) for one in channels])
        totals = tree.totals(sums.astype(np.float32))
        area, means = totals[:, 0] / labels.size, totals[:, 1:] / totals[:, :1]
        # The row at the end serves merge −1, a site inside one basin.
        self._merges = merges % (len(tree.levels) + 1)
        children = np.vstack([tree.children, [[len(totals) - 1] * 2]])
        self.level = np.append(tree.levels, 0).astype(np.float32)[merges]
        one, other = children.T
        gaps = means[one] - means[other]
        joint = [
            _log(lengths(gaps)),
            *_log(np.abs(gaps[:, 2:].T)),
            _log(np.append(tree.lengths, 0) / 100),
        ]
        self.joint = np.vstack([_root(self.level), np.array(joint)[:, merges]])
        described = np.array([_log(30 * area), *_log(means[:, 2:].T)])
        # Nodes are numbered along the leaves, so that each one's basins form a run.
        ahead = sites.beside(3, edges.shape)
        place = _first_leaves(tree.children, tree.totals(np.ones((len(sums), 1), np.float32))[:, 0])
        self._ahead_first = (
            place[labels[ahead.rows >> 1, ahead.columns >> 1]] < place[other[merges]]
        )
        pair = children[merges].T
        self.sides = described[:, np.where(self._ahead_first, pair, pair[::-1])].swapaxes(0, 1)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average over the sites on the same border; zero for the sites on none."""
        means = np.bincount(self._merges, values) / (np.bincount(self._merges) + 1)
        return means[self._merges] * (self.level > 0)

    def side_mean(self, values: np.ndarray) -> np.ndarray:
        """`mean` for `(2, n_sites)` values of the two sides."""
        means = np.array(
            [self.mean(one) for one in np.where(self._ahead_first, values, values[::-1])]
        )
        return np.where(self._ahead_first, means, means[::-1])


@kernel
def _first_leaves(children: np.ndarray, n_leaves: np.ndarray) -> np.ndarray:
    """Each node's first place when the leaves are laid out in the order of the tree."""
    places = np.zeros(len(n_leaves), np.float32)
    for merge in range(len(children) - 1, -1, -1):
        one, other = children[merge, 0], children[merge, 1]
        places[one] = places[len(children) + 1 + merge]
        places[other] = places[one] + n_leaves[one]
    return places


def _cues(
    fields: _Fields, sites: Sites, strengths: np.ndarray, regions: _Regions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `joint` and `sides` of `MotionEvidence`."""
    motion, spread = fields.motion, fields.spread
    at = {d: np.array([fields.places(sites, d), fields.places(sites, -d)]) for d in (2, 5, 11)}
    sharp, smooth = ({d: field.take(at[d]) for d in at} for field in (fields.sharp, fields.smooth))
    sharp_jump, smooth_jump = (
        {d: v[0] - v[1] for d, v in side.items()} for side in (sharp, smooth)
    )
    jumps = np.abs(
        [
            *sharp_jump.values(),
            *smooth_jump.values(),
            np.subtract(*fields.near.take(at[5])),
            # What a slanted surface would not explain.
            smooth_jump[5] - (smooth_jump[11] - smooth_jump[5]) * np.float32(5 / 6),
            sharp_jump[2] - (sharp_jump[11] - sharp_jump[5]) * np.float32(1 / 3),
        ]
    )
    reach = int(np.abs(motion.offsets).max())
    errors = _side_errors(fields, sites, at[2], jumps[0] * reach > 0.25)
    # A side's strips under its own motion, and under the other side's.
    own, foreign = errors[:, :, :2], errors[::-1, :, :2:-1]
    gain = (foreign - own)[:, 0].mean(axis=1)
    at_edge = errors[:, :, 2].mean(axis=1)
    hidden = (own[:, 1] - own[:, 0]).mean(axis=1)
    lead = np.tanh((at_edge[1] - at_edge[0]) / 2) + np.tanh((hidden[1] - hidden[0]) / 4) / 2
    slip = sharp_jump[2] + sharp_jump[5] + smooth_jump[5]
    slip /= np.abs(slip) + np.float32(0.1 * spread + 0.1)
    weights = np.sqrt(strengths) * np.abs(slip)
    agreements = _agreements(sites, slip, lead, weights)
    # Parallax has one axis all over the frame; its square does not depend on the side.
    axis = (weights * slip**2).sum() / ((weights * np.abs(slip) ** 2).sum() + 1e-6)
    turned = (sharp_jump[5] + sharp_jump[2]) * np.exp(-0.5j * np.angle(axis)) / spread
    sides = [
        _log(np.abs(sharp[2]) / spread),
        _log(at_edge / 4),
        *(_log(np.abs(side) / spread) for side in (sharp[5], smooth[11])),
        *(_log(fields.motions[..., 3].take(at[d])) for d in (2, 5)),
        _log(np.abs(smooth[2] - sharp[2]) / (jumps[0] + 0.05)),
        _log(np.abs(smooth[2] - smooth[11]) / (jumps[5] + 0.05)),
        _log(np.abs(sharp[2] - sharp[11]) / (jumps[0] + 0.05)),
        *(_log(fields.errors[..., 1].take(at[d]) / 4) for d in (2, 5)),
        _log(fields.unsteadiness.take(at[5]) / spread),
        *_log(own.reshape(2, 4, -1).swapaxes(0, 1) / 4),
        _bytes(128 + 10 * gain),
        _log(errors[:, 1, 2] / 4),
        *(
            _bytes(128 + 16 * regions.side_mean(one))
            for one in (gain, hidden, at_edge - at_edge[::-1])
        ),
        *regions.sides.swapaxes(0, 1),
        *(_bytes([128 + 160 * one, 128 - 160 * one]) for one in agreements),
        _bytes(128 + 160 * regions.side_mean(np.array([agreements[-1], -agreements[-1]]))),
    ]
    # These are coarse, or the trees would tell the training clips apart by them.
    whole_clip = [_log(spread) // 32, 40 * reach, int(6 * abs(axis) ** 2)]
    joint = [
        _root(strengths),
        *_log(jumps / spread),
        *_log(jumps[[0, 1, 4, 7, 8]]),
        *(np.full(len(sites), value, np.uint8) for value in whole_clip),
        *regions.joint,
        *_log(np.abs([turned.real, turned.imag])),
        _log(jumps[0] / (jumps[2] + 0.02)),
        _log(jumps[3] / (jumps[5] + 0.02)),
        _log(jumps[1] / (np.abs(sharp[5]).max(axis=0) + 0.05)),
        _log(jumps[4] / (fields.unsteadiness.take(at[5]).min(axis=0) + 0.05)),
        _log(jumps[0] * np.sqrt(strengths) / spread),
        _log(np.abs(np.subtract(*fields.motions[..., 3].take(at[2])))),
        _bytes(regions.mean(_log(jumps[0] / spread))),
        _bytes(128 + 16 * regions.mean(gain.min(axis=0))),
        _log(jumps[:2].min(axis=0) / spread),
        _bytes(128 + 10 * gain.min(axis=0)),
        _bytes(128 + 10 * gain.sum(axis=0)),
    ]
    return np.array(joint), np.stack(sides, axis=1)


def _agreements(
    sites: Sites, slip: np.ndarray, lead: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """How far each site's side ahead slips the way that fronts do: nearby, farther, everywhere.

    `lead` is a rough vote for that side. A rigid figure slips past its ground the same way all
    round, so one clear stretch of its outline settles the rest, even where nothing is covered.
    """
    ballots = weights * lead * slip
    rows, columns = sites.rows // 16, sites.columns // 16
    shape = rows.max(initial=0) + 1, columns.max(initial=0) + 1
    cells = rows * shape[1] + columns
    parts = ballots.real, ballots.imag, np.abs(ballots)
    sums = np.dstack(
        [np.bincount(cells, part, np.prod(shape)).reshape(shape) for part in parts]
    ).astype(np.float32)
    pooled = [blur(sums, sigma).reshape(-1, 3)[cells].T for sigma in (1.5, 5)]
    return [
        (across * slip.real + down * slip.imag) / (total + 0.01)
        for across, down, total in (*pooled, sums.sum(axis=(0, 1)))
    ]


def _side_errors(fields: _Fields, sites: Sites, at: np.ndarray, differ: np.ndarray) -> np.ndarray:
    """The `strip_errors` of each side's motion, with the strips counted from that side."""
    some = sites[np.flatnonzero(differ)]
    places = np.column_stack([some.columns, some.rows]) / 2**fields.motion.halvings
    normals = np.column_stack([some.cosine, some.sine])
    errors = np.zeros((2, 2, 5, len(sites)), np.float32)
    for side, sign in enumerate((1, -1)):
        patches = fields.patches.labels.take(at[side, differ])
        errors[side][..., differ] = fields.patches.strip_errors(places, sign * normals, patches)
    return errors


def _bytes(values: ArrayLike) -> np.ndarray:
    return np.clip(values, 0, 255).astype(np.uint8)


def _log(values: np.ndarray | np.floating) -> np.ndarray:
    """A byte for anything from 0.005 to 50."""
    return _bytes(27 * np.log(np.asarray(values, np.float32) * 200 + 1))


def _root(values: np.ndarray) -> np.ndarray:
    return _bytes(255 * np.sqrt(values))
