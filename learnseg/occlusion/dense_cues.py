"""The cues of the default detector: what motion and BEL say about each edge candidate.

They are our own design, and are stored as bytes for the pixel classifier. No cue depends on the
direction of time or of the motion, and the camera's motion is taken out. Models of version 0.1.0
have no network, and read an earlier form of the cues, which is kept so that their results stay.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike

from learnseg._jit import kernel
from learnseg.edges import BEL
from learnseg.features.filters import blur, derivatives, domain_transform_filter, magnitude
from learnseg.features.geometry import resized
from learnseg.features.sites import Sites
from learnseg.features.views import ChannelCache
from learnseg.occlusion.flow import Motion, lengths
from learnseg.occlusion.network import MotionNetwork
from learnseg.occlusion.parallax import Parallax
from learnseg.occlusion.piecewise_flow import NEIGHBOURS, MotionFields, SuperpixelFlow
from learnseg.pixels import PixelClassifier
from learnseg.pixels.classifier import SITE_SELECTORS
from learnseg.pixels.contexts import (
    ExternalFeatures,
    StageInputs,
    appearance_planes,
    boundary_merges,
)

_N_PARALLAX_CUES = 31
N_JOINT_CUES, N_SIDE_CUES = _N_PARALLAX_CUES + 36, 28
MOTION = ExternalFeatures("motion", 7, N_JOINT_CUES + 2 * N_SIDE_CUES, (1, 2, 3, 4, 5))
FIRST_MOTION = replace(MOTION, n_planes=10)  # That of a model with no network.
FIGURES = ExternalFeatures("figures", 0, 29)
MOVING_REGIONS = ExternalFeatures("moving regions", 1, 18, (1, 2, 3, 4, 5))

# The rows of `joint` that later stages average along a border: three sizes of the step in
# parallax, the superpixels' jump in motion, and its gain in matching.
_POOLED_CUES = [3, 6, 19, -3, -2]
_WEAKEST_EDGE = 0.012
_MOST_SITES = 18_000
# Speeds are scaled to a frame with this diagonal, so that the cues do not depend on resolution.
_DIAGONAL = 560
_SHARP = 4  # An outline is sure if the halved figure map rises within this many pixels.


@dataclass(frozen=True)
class DenseCues:
    """The measurements of one reference frame.

    Attributes
    ----------
    chosen : int array
        The edge candidates that were measured; `sites` holds them.
    sites : Sites
    planes : list of uint8 arrays
        Maps of edges, motion and matching errors, which the classifier reads round each site.
    joint : (N_JOINT_CUES, n_sites) uint8 array
        Cues that do not change when the sides are swapped.
    sides : (2, N_SIDE_CUES, n_sites) uint8 array
        The side that the normal points to, and the other. The first cue is the side's speed, and
        the second how badly the side's motion explains the edge itself.
    motions : (H / 2, W / 2, 4) float16 array
        Velocity, speed and enclosure, in units of the clip's top speed.
    rises : (2, n_sites) float32 array
        How much nearer the sweep puts the normal's side, at two distances. Zero with no sweep.
    depth_order : float
        From 0 to 1, how sure the sweep is of which speeds are nearer.
    small : (H / 2, W / 2, 3) uint8 array
        The halved frame.
    figure : (H / 2, W / 2) float32 array, or None
        The network's map of moving objects.
    """

    chosen: np.ndarray
    sites: Sites
    planes: list[np.ndarray]
    joint: np.ndarray
    sides: np.ndarray
    motions: np.ndarray
    rises: np.ndarray
    depth_order: float
    small: np.ndarray
    figure: np.ndarray | None

    @classmethod
    def measure(
        cls,
        image: np.ndarray,
        channels: ChannelCache,
        motion: Motion,
        detector: BEL,
        network: MotionNetwork | None,
        sweep: bool = True,
    ) -> DenseCues:
        """Measure the reference frame, `image`, whose `channels` the stages will read again.

        `detector` finds its edges. Without `sweep`, the cues of parallax are zero.
        """
        inputs = StageInputs(channels)
        edges = run_stages(detector.classifier_, inputs, 1)
        parallax = Parallax.of(motion, edges if network else None) if sweep else None
        if network and not (parallax and parallax.rigid):
            parallax, motion = None, motion.without_far_frames_if_fast()
        sharpest = replace(motion, flows=parallax.flows) if parallax else motion
        fields = MotionFields(motion, SuperpixelFlow.of(sharpest, edges))

        # Measure only the candidates with the strongest edges or the greatest change in motion.
        candidates = SITE_SELECTORS["candidates"].find(inputs, "none")
        steps = _speed_steps(parallax) if parallax else np.zeros_like(fields.jumps)
        sliding = np.maximum(fields.jumps, steps).take(fields.places(candidates, 0)).clip(0, 1)
        priority = candidates.read(edges) + 0.05 * sliding
        chosen = np.sort(np.argsort(-priority, kind="stable")[:_MOST_SITES])
        chosen = chosen[priority[chosen] > _WEAKEST_EDGE]
        sites = candidates[chosen]

        motions = fields.motions[:: 2 - motion.halvings, :: 2 - motion.halvings]
        regions = _AdjacentRegions(edges, sites, motions, 1.5)
        joint, sides = _flow_cues(fields, sites, sites.read(edges), regions)
        swept = np.zeros((_N_PARALLAX_CUES, len(sites)), np.uint8)
        rises = np.zeros((2, len(sites)), np.float32)
        if parallax:
            depths = _scaled_speeds(parallax.speeds) * np.float32(parallax.nearness)
            rises += [_across(depths, fields.places, sites, step) for step in (3, 7)]
            swept = _log_bytes(_parallax_cues(parallax, edges, sites, fields.places, regions.mean))
        joint = np.vstack([joint[:1], swept, joint[1:]])
        planes = [
            cv2.dilate(_root_bytes(edges), NEIGHBOURS),
            *map(_root_bytes, (fields.jumps / 2, fields.smooth_jumps * 2, steps / 2)),
            *(_root_bytes(fields.motions[..., channel] / 3) for channel in (2, 3)),
            _root_bytes(fields.errors[..., 1] / 40),
        ]
        small, figure = cv2.pyrDown(image), None
        if network:
            figure = resized(network.figure(motion), small.shape[1::-1])
        else:
            fast = (motions[..., 2:].sum(axis=2) * np.float32(1.2)).clip(0, 1)
            planes += appearance_planes(ChannelCache(small), fast)
        halved = motions.astype(np.float16)
        order = abs(parallax.nearness) if parallax and network else 0.0
        return cls(chosen, sites, planes, joint, sides, halved, rises, order, small, figure)

    @property
    def nbytes(self) -> int:
        tables = self.joint, self.sides, self.motions, self.small, self.figure
        return sum(one.nbytes for one in (*self.planes, *tables) if one is not None)

    @property
    def swept(self) -> bool:
        return bool(self.planes[3].any())

    def step_ridges(self) -> np.ndarray:
        """Return `(H, W)` ridges along the sweep's steps, highest from 0.75 pixels a frame."""
        steps = 2 * np.square(self.planes[3] / np.float32(255))
        heights = cv2.resize((2 * steps - 0.5).clip(0, 1), self.planes[0].shape[::-1])
        return np.tanh(np.float32(1.8) * blur(heights, 1.5))

    def figure_ridges(self) -> np.ndarray:
        """Return `(H, W)` ridges along the outlines of the figure map, from 0 to 1."""
        return np.tanh(_SHARP * resized(self._figure_slopes, self.planes[0].shape[::-1]))

    @cached_property
    def _figure_slopes(self) -> np.ndarray:
        assert self.figure is not None
        return magnitude(*derivatives(self.figure, 0.7))

    def figure_sides(self, figure: np.ndarray, distance: int) -> np.ndarray:
        """Return a halved map's `(2, n_sites)` values, this far along the normals and against."""
        sides = (self.sites.beside(step, self.planes[0].shape) for step in (distance, -distance))
        return np.array([figure[side.rows >> 1, side.columns >> 1] for side in sides])

    @property
    def given(self) -> dict:
        """The functions that give the classifier's stages these cues, by their stored names."""
        return {
            MOTION.name: self._motion_context,
            MOVING_REGIONS.name: self._region_context,
            FIGURES.name: self._figure_context,
        }

    def _motion_context(self, inputs: StageInputs, sites: Sites) -> tuple[list, list]:
        """The planes and cues for every stage. The faster side comes first."""
        faster_first = np.where(self.sides[0, 0] >= self.sides[1, 0], self.sides, self.sides[::-1])
        cues = np.vstack([self.joint, *faster_first])
        return self.planes, self._for_all_candidates(cues, len(sites))

    def _region_context(self, inputs: StageInputs, sites: Sites) -> tuple[list, list]:
        """The cues for later stages, from the regions that the stage before outlines."""
        marks = inputs.maps["marks"]
        regions = _AdjacentRegions(marks, self.sites, self.motions.astype(np.float32), 2.5)
        level = self.sites.paint(_root_bytes(regions.level), inputs.shape, np.uint8)
        order = np.argsort(regions.sides[:, 0], axis=0)[:, None]
        smaller_first = np.take_along_axis(regions.sides, order, axis=0)
        pooled = [regions.mean(self.sites.read(marks)) * 255, regions.mean(self.joint[0])]
        pooled += [regions.mean(cue) for cue in self.joint[_POOLED_CUES]]
        cues = np.vstack([regions.joint, *smaller_first, _as_bytes(pooled)])
        return [cv2.dilate(level, NEIGHBOURS)], self._for_all_candidates(cues, len(sites))

    def _figure_context(self, inputs: StageInputs, sites: Sites) -> tuple[list, list]:
        return [], self._for_all_candidates(self._figure_cues, len(sites))

    @cached_property
    def _figure_cues(self) -> np.ndarray:
        """The figure map and its colours, on both sides. The side with more figure comes first."""
        figure = self.figure
        assert figure is not None
        colours = appearance_planes(ChannelCache(self.small), figure, nearby=False)[0]
        rise = sum(np.subtract(*self.figure_sides(figure, step)) for step in (4, 10))
        cues, wide, alike = [], blur(figure, 5), colours / (np.float32(colours.max()) + 1)
        for plane, steps in (figure, (3, 6, 14)), (wide, (20,)), (alike, (3, 8)):
            for step in steps:
                ahead, behind = self.figure_sides(plane, step)
                inner, outer = np.where(rise >= 0, [ahead, behind], [behind, ahead])
                cues += [np.sqrt(inner), np.sqrt(outer), (1 + inner - outer) / 2]
                cues.append(inner / (inner + outer + 0.05))
        nearest = cv2.dilate(figure, _square(15)) / (figure.max() + 1e-3)
        slopes = 2 * self._figure_slopes
        around = (
            wide,
            nearest,
            slopes,
            cv2.dilate(slopes, _square(3)),
            cv2.dilate(slopes, _square(7)),
        )
        cues += [np.sqrt(self.figure_sides(plane, 0)[0]) for plane in around]
        return _as_bytes(255 * np.array(cues))

    def _for_all_candidates(self, cues: np.ndarray, n_candidates: int) -> list[np.ndarray]:
        table = np.zeros((len(cues), n_candidates), np.uint8)
        for row, cue in zip(table, cues, strict=True):
            row[self.chosen] = cue
        return list(table)


def run_stages(classifier: PixelClassifier, inputs: StageInputs, n_jobs: int | None) -> np.ndarray:
    """Return the last stage's probability at each edge candidate, as a map."""
    for stage in classifier.stages:
        inputs.maps["marks"] = stage.apply(inputs, n_jobs)
    return inputs.maps["marks"]


def _flow_cues(
    fields: MotionFields, sites: Sites, strengths: np.ndarray, regions: _AdjacentRegions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `joint` and `sides` of `DenseCues`, less the cues of parallax.

    Model files refer to the cues by position, so their order is fixed.
    """
    motion, top_speed = fields.motion, fields.top_speed
    # The velocities on both sides, 2, 5 and 11 pixels from the edge, and the jumps between them.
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
            # The jumps less what a slanted surface would explain.
            smooth_jump[5] - (smooth_jump[11] - smooth_jump[5]) * np.float32(5 / 6),
            sharp_jump[2] - (sharp_jump[11] - sharp_jump[5]) * np.float32(1 / 3),
        ]
    )
    reach = int(np.abs(motion.offsets).max())
    errors = _side_errors(fields, sites, at[2], jumps[0] * reach > 0.25)
    # `gain`: how much better a side is explained by its own motion than by the other side's.
    # `at_edge`: how badly its motion explains the edge, which moves with the figure.
    # `hidden`: how much worse it matches in one direction of time, as covered ground does.
    own, foreign = errors[:, :, :2], errors[::-1, :, :2:-1]
    gain = (foreign - own)[:, 0].mean(axis=1)
    at_edge = errors[:, :, 2].mean(axis=1)
    hidden = (own[:, 1] - own[:, 0]).mean(axis=1)
    front_vote = np.tanh((at_edge[1] - at_edge[0]) / 2) + np.tanh((hidden[1] - hidden[0]) / 4) / 2
    # The slip is the direction in which one side moves past the other.
    slip = sharp_jump[2] + sharp_jump[5] + smooth_jump[5]
    slip /= np.abs(slip) + np.float32(0.1 * top_speed + 0.1)
    weights = np.sqrt(strengths) * np.abs(slip)
    agreements = _agreements(sites, slip, front_vote, weights)
    # Under parallax all slips share one axis. Squaring them makes opposite ones add up.
    axis = (weights * slip**2).sum() / ((weights * np.abs(slip) ** 2).sum() + 1e-6)
    turned = (sharp_jump[5] + sharp_jump[2]) * np.exp(-0.5j * np.angle(axis)) / top_speed
    sides = [
        _log_bytes(np.abs(sharp[2]) / top_speed),
        _log_bytes(at_edge / 4),
        *(_log_bytes(np.abs(side) / top_speed) for side in (sharp[5], smooth[11])),
        *(_log_bytes(fields.motions[..., 3].take(at[d])) for d in (2, 5)),
        _log_bytes(np.abs(smooth[2] - sharp[2]) / (jumps[0] + 0.05)),
        _log_bytes(np.abs(smooth[2] - smooth[11]) / (jumps[5] + 0.05)),
        _log_bytes(np.abs(sharp[2] - sharp[11]) / (jumps[0] + 0.05)),
        *(_log_bytes(fields.errors[..., 1].take(at[d]) / 4) for d in (2, 5)),
        _log_bytes(fields.unsteadiness.take(at[5]) / top_speed),
        *_log_bytes(own.reshape(2, 4, -1).swapaxes(0, 1) / 4),
        _as_bytes(128 + 10 * gain),
        _log_bytes(errors[:, 1, 2] / 4),
        *(
            _as_bytes(128 + 16 * regions.side_mean(one))
            for one in (gain, hidden, at_edge - at_edge[::-1])
        ),
        *regions.sides.swapaxes(0, 1),
        *(_as_bytes([128 + 160 * one, 128 - 160 * one]) for one in agreements),
        _as_bytes(128 + 160 * regions.side_mean(np.array([agreements[-1], -agreements[-1]]))),
    ]
    # These are coarse, or the trees would tell the training clips apart by them.
    whole_clip = [_log_bytes(top_speed) // 32, 40 * reach, int(6 * abs(axis) ** 2)]
    joint = [
        _root_bytes(strengths),
        *_log_bytes(jumps / top_speed),
        *_log_bytes(jumps[[0, 1, 4, 7, 8]]),
        *(np.full(len(sites), value, np.uint8) for value in whole_clip),
        *regions.joint,
        *_log_bytes(np.abs([turned.real, turned.imag])),
        _log_bytes(jumps[0] / (jumps[2] + 0.02)),
        _log_bytes(jumps[3] / (jumps[5] + 0.02)),
        _log_bytes(jumps[1] / (np.abs(sharp[5]).max(axis=0) + 0.05)),
        _log_bytes(jumps[4] / (fields.unsteadiness.take(at[5]).min(axis=0) + 0.05)),
        _log_bytes(jumps[0] * np.sqrt(strengths) / top_speed),
        _log_bytes(np.abs(np.subtract(*fields.motions[..., 3].take(at[2])))),
        _as_bytes(regions.mean(_log_bytes(jumps[0] / top_speed))),
        _as_bytes(128 + 16 * regions.mean(gain.min(axis=0))),
        _log_bytes(jumps[:2].min(axis=0) / top_speed),
        _as_bytes(128 + 10 * gain.min(axis=0)),
        _as_bytes(128 + 10 * gain.sum(axis=0)),
    ]
    return np.array(joint), np.stack(sides, axis=1)


def _agreements(
    sites: Sites, slip: np.ndarray, front_vote: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """Return how well each site's slip agrees with that of the figures round it, at three ranges.

    A rigid figure moves past its ground in the same direction all round its outline. So stretches
    with a clear `front_vote` tell the front of those where nothing is covered or uncovered.
    """
    votes = weights * front_vote * slip
    rows, columns = sites.rows // 16, sites.columns // 16
    shape = rows.max(initial=0) + 1, columns.max(initial=0) + 1
    cells = rows * shape[1] + columns
    parts = votes.real, votes.imag, np.abs(votes)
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
        superpixels = fields.superpixels.labels.take(at[side, differ])
        errors[side][..., differ] = fields.superpixels.strip_errors(
            places, sign * normals, superpixels
        )
    return errors


def _parallax_cues(
    parallax: Parallax,
    edges: np.ndarray,
    sites: Sites,
    places: Callable[[Sites, float], np.ndarray],
    pool: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return `(_N_PARALLAX_CUES, n_sites)` sizes from 0 up.

    `places` gives the flat indices at a distance along the normals, and `pool` averages over the
    sites on one border between regions.
    """
    shape = parallax.speeds.shape
    speeds, steps = _scaled_speeds(parallax.speeds), _speed_steps(parallax)
    here = places(sites, 0)
    at = {d: np.array([places(sites, d), places(sites, -d)]) for d in (1, 2, 3, 5, 9)}
    jump = {d: np.subtract(*speeds.take(at[d])) for d in at}
    size = {d: np.abs(jump[d]) for d in at}
    unslanted = np.abs([jump[3] - (jump[5] - jump[3]) * 1.5, jump[5] - (jump[9] - jump[5]) * 1.25])
    rough = np.sort(blur(steps, 1.5).take(at[5]), axis=0)

    # A true step goes on along the edge, with the same sign.
    along = []
    for shift in -8, -4, 4, 8:
        rows, columns = sites.rows + shift * sites.cosine, sites.columns - shift * sites.sine
        moved = Sites(rows, columns, sites.cosine, sites.sine)
        along.append(_across(speeds, places, moved, 3))
    onward = np.array(along) * np.sign(jump[3])

    # The strongest edge beside a step is the likeliest to be its cause.
    claim, claims = size[3] * np.sqrt(sites.read(edges)), np.zeros(shape, np.float32)
    np.maximum.at(claims.ravel(), here, claim)
    rival = cv2.dilate(claims, _square(9)).take(here)

    filled = _filled_speeds(speeds, parallax.ambiguity, edges)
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
        *np.sort(1 / parallax.ambiguity.take(at[5]) - 1, axis=0).clip(0),
        np.exp(parallax.excess.take(here)),
        np.exp(cv2.blur(parallax.excess, (71, 71)).take(here)),
        np.ones(len(sites)),
    ]
    return np.array(cues, np.float32)


def _across(
    plane: np.ndarray, places: Callable[[Sites, float], np.ndarray], sites: Sites, distance: float
) -> np.ndarray:
    """Return a map's value this far along the normals, less that on the other side."""
    return plane.take(places(sites, distance)) - plane.take(places(sites, -distance))


def _speed_steps(parallax: Parallax) -> np.ndarray:
    """Return the range of speeds round each pixel."""
    return cv2.morphologyEx(_scaled_speeds(parallax.speeds), cv2.MORPH_GRADIENT, _square(3))


def _filled_speeds(speeds: np.ndarray, ambiguity: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Interpolate from the unambiguous speeds, without crossing the image's edges."""
    walls = cv2.resize(cv2.dilate(edges, _square(2)), speeds.shape[::-1])
    passage = np.exp(-0.1 - 12 * walls)
    weights = np.square(1.02 - ambiguity) * np.exp(-15 * blur(walls, 1.5))
    sums, totals = (domain_transform_filter(one, passage) for one in (speeds * weights, weights))
    return sums / totals


def _scaled_speeds(speeds: np.ndarray) -> np.ndarray:
    return speeds * np.float32(_DIAGONAL / np.hypot(*speeds.shape))


class _AdjacentRegions:
    """The two regions that each site keeps apart in the watershed hierarchy of a map.

    `level` is the level at which they merge. `joint` holds cues on their border and the difference
    of their motions, and `sides` each one's area, speed and enclosure.
    """

    def __init__(self, edges: np.ndarray, sites: Sites, motions: np.ndarray, sigma: float) -> None:
        labels, tree, merges = boundary_merges(edges, sites, sigma, halved=True)
        channels = [None, *motions.reshape(-1, 4).T]
        sums = np.column_stack([np.bincount(labels.ravel(), one) for one in channels])
        totals = tree.totals(sums.astype(np.float32))
        area, means = totals[:, 0] / labels.size, totals[:, 1:] / totals[:, :1]
        # A site inside one basin has merge −1, which reads a row that is added at the end.
        self._merges = merges % (len(tree.levels) + 1)
        children = np.vstack([tree.children, [[len(totals) - 1] * 2]])
        self.level = np.append(tree.levels, 0).astype(np.float32)[merges]
        one, other = children.T
        gaps = means[one] - means[other]
        joint = [
            _log_bytes(lengths(gaps)),
            *_log_bytes(np.abs(gaps[:, 2:].T)),
            _log_bytes(np.append(tree.lengths, 0) / 100),
        ]
        self.joint = np.vstack([_root_bytes(self.level), np.array(joint)[:, merges]])
        described = np.array([_log_bytes(30 * area), *_log_bytes(means[:, 2:].T)])
        # Which region does the normal point into? With the basins in the tree's order, those of
        # the first region all come before the second's first.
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


def _as_bytes(values: ArrayLike) -> np.ndarray:
    return np.clip(values, 0, 255).astype(np.uint8)


def _log_bytes(values: np.ndarray | np.floating) -> np.ndarray:
    """Map values from 0.005 to 50 to bytes, on a logarithmic scale."""
    return _as_bytes(27 * np.log(np.asarray(values, np.float32) * 200 + 1))


def _root_bytes(values: np.ndarray) -> np.ndarray:
    """Map values from 0 to 1 to bytes, by their square roots."""
    return _as_bytes(255 * np.sqrt(values))


def _square(side: int) -> np.ndarray:
    return np.ones((side, side), np.uint8)
