"""What motion and BEL say about each edge candidate, as planes and cues for the pixel classifier.

No cue depends on the direction of time or of the motion, and the camera's motion is taken out.

The scales on which cues are stored as bytes.

The motion of the regions on the two sides of each edge candidate.

What the flow on its two sides says about each edge candidate.

What the speeds of a `Parallax` say about each edge candidate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import ArrayLike

from learnseg._jit import kernel
from learnseg.edges import BEL
from learnseg.features.filters import blur, domain_transform_filter
from learnseg.features.sites import Sites
from learnseg.features.views import ChannelCache
from learnseg.occlusion.flow import Motion, lengths
from learnseg.occlusion.parallax import Parallax
from learnseg.occlusion.piecewise_flow import NEIGHBOURS, MotionFields, Patches
from learnseg.pixels.classifier import SITE_SELECTORS
from learnseg.pixels.contexts import (
    ExternalFeatures,
    StageInputs,
    appearance_planes,
    boundary_merges,
)


def as_bytes(values: ArrayLike) -> np.ndarray:
    return np.clip(values, 0, 255).astype(np.uint8)


def log_bytes(values: np.ndarray | np.floating) -> np.ndarray:
    """A byte for anything from 0.005 to 50."""
    return as_bytes(27 * np.log(np.asarray(values, np.float32) * 200 + 1))


def root_bytes(values: np.ndarray) -> np.ndarray:
    return as_bytes(255 * np.sqrt(values))


class AdjacentRegions:
    """The two regions that each site keeps apart in the watershed hierarchy of a map."""

    def __init__(self, edges: np.ndarray, sites: Sites, motions: np.ndarray, sigma: float) -> None:
        labels, tree, merges = boundary_merges(edges, sites, sigma, halved=True)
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
            log_bytes(lengths(gaps)),
            *log_bytes(np.abs(gaps[:, 2:].T)),
            log_bytes(np.append(tree.lengths, 0) / 100),
        ]
        self.joint = np.vstack([root_bytes(self.level), np.array(joint)[:, merges]])
        described = np.array([log_bytes(30 * area), *log_bytes(means[:, 2:].T)])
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


def motion_cues(
    fields: MotionFields, sites: Sites, strengths: np.ndarray, regions: AdjacentRegions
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
        log_bytes(np.abs(sharp[2]) / spread),
        log_bytes(at_edge / 4),
        *(log_bytes(np.abs(side) / spread) for side in (sharp[5], smooth[11])),
        *(log_bytes(fields.motions[..., 3].take(at[d])) for d in (2, 5)),
        log_bytes(np.abs(smooth[2] - sharp[2]) / (jumps[0] + 0.05)),
        log_bytes(np.abs(smooth[2] - smooth[11]) / (jumps[5] + 0.05)),
        log_bytes(np.abs(sharp[2] - sharp[11]) / (jumps[0] + 0.05)),
        *(log_bytes(fields.errors[..., 1].take(at[d]) / 4) for d in (2, 5)),
        log_bytes(fields.unsteadiness.take(at[5]) / spread),
        *log_bytes(own.reshape(2, 4, -1).swapaxes(0, 1) / 4),
        as_bytes(128 + 10 * gain),
        log_bytes(errors[:, 1, 2] / 4),
        *(
            as_bytes(128 + 16 * regions.side_mean(one))
            for one in (gain, hidden, at_edge - at_edge[::-1])
        ),
        *regions.sides.swapaxes(0, 1),
        *(as_bytes([128 + 160 * one, 128 - 160 * one]) for one in agreements),
        as_bytes(128 + 160 * regions.side_mean(np.array([agreements[-1], -agreements[-1]]))),
    ]
    # These are coarse, or the trees would tell the training clips apart by them.
    whole_clip = [log_bytes(spread) // 32, 40 * reach, int(6 * abs(axis) ** 2)]
    joint = [
        root_bytes(strengths),
        *log_bytes(jumps / spread),
        *log_bytes(jumps[[0, 1, 4, 7, 8]]),
        *(np.full(len(sites), value, np.uint8) for value in whole_clip),
        *regions.joint,
        *log_bytes(np.abs([turned.real, turned.imag])),
        log_bytes(jumps[0] / (jumps[2] + 0.02)),
        log_bytes(jumps[3] / (jumps[5] + 0.02)),
        log_bytes(jumps[1] / (np.abs(sharp[5]).max(axis=0) + 0.05)),
        log_bytes(jumps[4] / (fields.unsteadiness.take(at[5]).min(axis=0) + 0.05)),
        log_bytes(jumps[0] * np.sqrt(strengths) / spread),
        log_bytes(np.abs(np.subtract(*fields.motions[..., 3].take(at[2])))),
        as_bytes(regions.mean(log_bytes(jumps[0] / spread))),
        as_bytes(128 + 16 * regions.mean(gain.min(axis=0))),
        log_bytes(jumps[:2].min(axis=0) / spread),
        as_bytes(128 + 10 * gain.min(axis=0)),
        as_bytes(128 + 10 * gain.sum(axis=0)),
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


def _side_errors(
    fields: MotionFields, sites: Sites, at: np.ndarray, differ: np.ndarray
) -> np.ndarray:
    """The `strip_errors` of each side's motion, with the strips counted from that side."""
    some = sites[np.flatnonzero(differ)]
    places = np.column_stack([some.columns, some.rows]) / 2**fields.motion.halvings
    normals = np.column_stack([some.cosine, some.sine])
    errors = np.zeros((2, 2, 5, len(sites)), np.float32)
    for side, sign in enumerate((1, -1)):
        patches = fields.patches.labels.take(at[side, differ])
        errors[side][..., differ] = fields.patches.strip_errors(places, sign * normals, patches)
    return errors


N_PARALLAX_CUES = 31
# Speeds are scaled to a frame with this diagonal, so that the cues do not depend on resolution.
_DIAGONAL = 560


def speed_steps(parallax: Parallax) -> np.ndarray:
    """Return the range of speeds round each pixel."""
    return cv2.morphologyEx(_scaled(parallax.speeds), cv2.MORPH_GRADIENT, _square(3))


def parallax_cues(
    parallax: Parallax,
    edges: np.ndarray,
    sites: Sites,
    places: Callable[[Sites, float], np.ndarray],
    pool: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return `(N_PARALLAX_CUES, n_sites)` sizes from 0 up.

    `places` gives the flat indices at a distance along the normals, and `pool` averages over the
    sites on one border between regions.
    """
    shape = parallax.speeds.shape
    speeds, steps = _scaled(parallax.speeds), speed_steps(parallax)
    here = places(sites, 0)
    at = {d: np.array([places(sites, d), places(sites, -d)]) for d in (1, 2, 3, 5, 9)}
    jump = {d: np.subtract(*speeds.take(at[d])) for d in at}
    size = {d: np.abs(jump[d]) for d in at}
    unslanted = np.abs([jump[3] - (jump[5] - jump[3]) * 1.5, jump[5] - (jump[9] - jump[5]) * 1.25])
    rough = np.sort(blur(steps, 1.5).take(at[5]), axis=0)

    along = []
    for shift in -8, -4, 4, 8:
        rows, columns = sites.rows + shift * sites.cosine, sites.columns - shift * sites.sine
        moved = Sites(rows, columns, sites.cosine, sites.sine)
        along.append(speeds.take(places(moved, 3)) - speeds.take(places(moved, -3)))
    onward = np.array(along) * np.sign(jump[3])

    # The strongest edge beside a step is the likeliest to be its cause.
    claim, claims = size[3] * np.sqrt(sites.read(edges)), np.zeros(shape, np.float32)
    np.maximum.at(claims.ravel(), here, claim)
    rival = cv2.dilate(claims, _square(9)).take(here)

    filled = _filled(speeds, parallax.doubts, edges)
    settled = np.abs(np.subtract(*filled.take(at[2])))
    low, high = np.percentile(speeds[::4, ::4], [2, 98])
    cues = [
        *size.values(),
        *unslanted,
        *rough,
        steps.take(here),
        cv2.dilate(steps, _square(5)).take(here),
        onward.mean(axis=0).clip(0),
        onward[1:3].min(axis=0).clip(0),
        size[2] / (size[9] + 0.05),
        size[3] / (rough.sum(axis=0) + 0.05),
        size[3] / (high - low + 0.05),
        claim,
        (claim / (rival + 0.01)) ** 3,
        settled,
        np.minimum(settled, size[3]),
        *(pool(np.minimum(one, 1.5)) for one in (size[3], unslanted[0], settled)),
        np.abs(filled - speeds).take(at[3]).max(axis=0),
        *np.sort(parallax.costs.take(at[3]), axis=0),
        *np.sort(1 / parallax.doubts.take(at[5]) - 1, axis=0).clip(0),
        np.exp(parallax.excess.take(here)),
        np.exp(cv2.blur(parallax.excess, (71, 71)).take(here)),
        np.ones(len(sites)),
    ]
    return np.array(cues, np.float32)


def _filled(speeds: np.ndarray, doubts: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Spread the sure speeds as far as the edges; those on an edge belong to only one side."""
    walls = cv2.resize(cv2.dilate(edges, _square(2)), speeds.shape[::-1])
    passage = np.exp(-0.1 - 12 * walls)
    weights = np.square(1.02 - doubts) * np.exp(-15 * blur(walls, 1.5))
    return domain_transform_filter(speeds * weights, passage) / domain_transform_filter(
        weights, passage
    )


def _scaled(speeds: np.ndarray) -> np.ndarray:
    return speeds * np.float32(_DIAGONAL / np.hypot(*speeds.shape))


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)


N_JOINT_CUES, N_SIDE_CUES = N_PARALLAX_CUES + 36, 28
MOTION = ExternalFeatures("motion", 10, N_JOINT_CUES + 2 * N_SIDE_CUES, (1, 2, 3, 4, 5, 6))
MOVING_REGIONS = ExternalFeatures("moving regions", 1, 18, (1, 2, 3, 4, 5))

# Rows of `joint`: three sizes of the step in parallax, the patches' jump, and its gain in matching.
_POOLED_CUES = [3, 6, 19, -3, -2]
_WEAKEST_EDGE = 0.012
_MOST_SITES = 18_000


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
        cls,
        image: np.ndarray,
        picture: ChannelCache,
        motion: Motion,
        detector: BEL,
        sweep: bool = True,
    ) -> "MotionEvidence":
        """`picture` is that of the reference frame, `image`; it keeps what later stages need."""
        scene = StageInputs(picture)
        for stage in detector.classifier_.stages:
            scene.maps["marks"] = stage.apply(scene, 1)
        edges = scene.maps["marks"]
        parallax = Parallax.of(motion) if sweep else None
        sharpest = replace(motion, flows=parallax.flows) if parallax else motion
        fields = MotionFields(motion, Patches.of(sharpest, edges))

        candidates = SITE_SELECTORS["candidates"].find(scene, "none")
        steps = speed_steps(parallax) if parallax else np.zeros_like(fields.jumps)
        sliding = fields.read(np.maximum(fields.jumps, steps), candidates, 0).clip(0, 1)
        promise = candidates.read(edges) + 0.05 * sliding
        chosen = np.sort(np.argsort(-promise, kind="stable")[:_MOST_SITES])
        chosen = chosen[promise[chosen] > _WEAKEST_EDGE]
        sites = candidates[chosen]

        motions = fields.motions[:: 2 - motion.halvings, :: 2 - motion.halvings]
        regions = AdjacentRegions(edges, sites, motions, 1.5)
        joint, sides = motion_cues(fields, sites, sites.read(edges), regions)
        swept = np.zeros((N_PARALLAX_CUES, len(sites)), np.uint8)
        if parallax:
            swept = log_bytes(parallax_cues(parallax, edges, sites, fields.places, regions.mean))
        joint = np.vstack([joint[:1], swept, joint[1:]])
        figure = (motions[..., 2:].sum(axis=2) * np.float32(1.2)).clip(0, 1)
        planes = [
            cv2.dilate(root_bytes(edges), NEIGHBOURS),
            *map(root_bytes, (fields.jumps / 2, fields.smooth_jumps * 2, steps / 2)),
            *(root_bytes(fields.motions[..., channel] / 3) for channel in (2, 3)),
            root_bytes(fields.errors[..., 1] / 40),
            *appearance_planes(ChannelCache(cv2.pyrDown(image)), figure),
        ]
        return cls(chosen, sites, planes, joint, sides, motions.astype(np.float16))

    @property
    def nbytes(self) -> int:
        return sum(one.nbytes for one in (*self.planes, self.joint, self.sides, self.motions))

    @property
    def given(self) -> dict:
        return {MOTION.name: self._local, MOVING_REGIONS.name: self._regional}

    def _local(self, scene: StageInputs, sites: Sites) -> tuple[list, list]:
        faster_first = np.where(self.sides[0, 0] >= self.sides[1, 0], self.sides, self.sides[::-1])
        return self.planes, self._for_all(np.vstack([self.joint, *faster_first]), len(sites))

    def _regional(self, scene: StageInputs, sites: Sites) -> tuple[list, list]:
        marks = scene.maps["marks"]
        regions = AdjacentRegions(marks, self.sites, self.motions.astype(np.float32), 2.5)
        level = self.sites.paint(root_bytes(regions.level), scene.shape, np.uint8)
        order = np.argsort(regions.sides[:, 0], axis=0)[:, None]
        smaller_first = np.take_along_axis(regions.sides, order, axis=0)
        pooled = [regions.mean(self.sites.read(marks)) * 255, regions.mean(self.joint[0])]
        pooled += [regions.mean(cue) for cue in self.joint[_POOLED_CUES]]
        cues = np.vstack([regions.joint, *smaller_first, as_bytes(pooled)])
        return [cv2.dilate(level, NEIGHBOURS)], self._for_all(cues, len(sites))

    def _for_all(self, cues: np.ndarray, n_candidates: int) -> list[np.ndarray]:
        table = np.zeros((len(cues), n_candidates), np.uint8)
        for row, cue in zip(table, cues, strict=True):
            row[self.chosen] = cue
        return list(table)
