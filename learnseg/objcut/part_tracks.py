"""Cut a moving object into rigid parts, track them, and order them in depth.

1. `NormalizedTrack` centres the object in each frame, and picks a key frame.
2. `RigidParts` groups the key frame's pixels by the rigid motion of their paths.
3. `PartTracks` follows the parts through the clip, and counts which occludes which.
4. `depth_layers` turns those counts into layers.

Points are complex numbers x + iy.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import cv2
import numpy as np
from scipy import ndimage

from learnseg.features.geometry import Roi, as_box
from learnseg.features.views import brightness
from learnseg.objcut.geometry import (
    distance_inside,
    from_row_col,
    largest_piece,
    nearest_known,
    points_of,
    rigid_motion,
    to_row_col,
    to_xy,
    values_at,
    warp_similarity,
)
from learnseg.objcut.shape_context import match_shapes, outline_points
from learnseg.occlusion.flow import dense_flow

_SIDE = 70  # The object has the area of a square of this side.
_MARGIN = 10
_PATH_FRAMES = 30  # Frames on either side of the key frame.
_MAX_RESIDUAL = 4.0
_SPREAD_COST = 1.0
_GUESS_COST = 0.5
_SMALLEST_PART = 25
_MAX_COLOUR_DIFFERENCE = 30.0  # A colour difference that costs 1, the most that one can.
_UNCOVERED = 1.6
_JOINT_COST, _ACCELERATION_COST = 0.05, 0.04  # For each pixel of distance.
_N_POINTS, _N_TRIES = 80, 48
_LEAST_EVIDENCE = 0.008
_SPILL_COST = 15.0  # In pixels, for a point of a part that is off the object in every frame.


@dataclass(frozen=True, eq=False)
class NormalizedTrack:
    """The object in each frame, centred and at a standard size.

    The point z of normalized frame t is the point `z / zoom + corners[t]` of the clip's frame t.

    Attributes
    ----------
    colours : (T, h, w, 3) uint8 array
    masks : (T, h, w) bool array
    zoom : float
    corners : (T,) complex array
    """

    colours: np.ndarray
    masks: np.ndarray
    zoom: float
    corners: np.ndarray

    @classmethod
    def of(cls, frames: np.ndarray, masks: np.ndarray) -> "NormalizedTrack":
        """Follow the object, which must show in every frame."""
        zoom = _SIDE / float(np.sqrt(np.median(masks.sum(axis=(1, 2)))))
        points = [points_of(mask) for mask in masks]
        centres = ndimage.gaussian_filter1d([own.mean() for own in points], 1, mode="nearest")
        spread = to_row_col(np.concatenate([p - c for p, c in zip(points, centres, strict=True)]))
        low, high = spread.min(axis=0) - _MARGIN / zoom, spread.max(axis=0) + _MARGIN / zoom
        height, width = np.ceil((high - low) * zoom).astype(int)
        corners = centres + from_row_col(low)
        crops = []
        for frame, mask, corner in zip(frames, masks, to_xy(corners), strict=True):
            box = as_box(corner + 0.5 + (np.array([(0, 0), (width, height)]) - 0.5) / zoom)
            blurred = cv2.GaussianBlur(np.dstack([frame, mask * np.uint8(255)]), (0, 0), 0.4 / zoom)
            crops.append(Roi(box, (height, width)).sample(blurred))
        rgba = np.array(crops)
        return cls(np.ascontiguousarray(rgba[..., :3]), rgba[..., 3] > 127, zoom, corners)

    @cached_property
    def outlines(self) -> list[np.ndarray]:
        return [outline_points(mask, 110) for mask in self.masks]

    @cached_property
    def key(self) -> int:
        """The frame with the longest outline, where limbs are spread and hide the least."""
        smooth = ndimage.binary_opening(self.masks, np.ones((1, 3, 3)))
        rims = (smooth & ~ndimage.minimum_filter(smooth, (1, 3, 3))).sum(axis=(1, 2))
        times = np.arange(len(rims))
        # Near the ends of the clip, motion shows on one side only.
        room = np.minimum(times, times[::-1]).clip(0, 4)
        return int(np.argmax(ndimage.median_filter(rims, 3) * (1 + 0.02 * room)))

    @cached_property
    def flows(self) -> dict[tuple[int, int], np.ndarray]:
        """The flow from each normalized frame to its neighbours, as complex numbers."""
        # Blank the background, whose motion would otherwise be smoothed into thin limbs.
        greys = np.array([brightness(image) for image in self.colours])
        greys[~self.masks] = (int(greys[self.masks].mean()) + 128) % 256
        pairs = [(t, t + 1) for t in range(len(greys) - 1)]
        return {
            (first, second): dense_flow(greys[first], greys[second]).view(np.complex64)[..., 0]
            for first, second in pairs + [pair[::-1] for pair in pairs]
        }


class RigidParts:
    """The paths of the key frame's pixels, which `cut` groups by their motion."""

    def __init__(self, track: NormalizedTrack) -> None:
        self.mask = track.masks[track.key]
        self.points = points_of(self.mask)
        self.paths, self.confidence = _paths(track, self.points)
        # Thin regions weigh more, or the slight bending of the body would outweigh a leg's swing.
        depth = distance_inside(self.mask)
        self.weights = (ndimage.maximum_filter(depth, 13)[self.mask] + 1) ** -1.5

    def cut(self, n_parts: int, guess: np.ndarray | None = None) -> np.ndarray:
        """Return the key frame's (h, w) parts, with −1 outside. A part may be missing.

        `guess` is a part for each of `points`. Without it, parts are chosen one at a time, each the
        local motion that explains the most of what the others do not.
        """
        labels = self._greedy(n_parts) if guess is None else guess
        bias = 0 if guess is None else _GUESS_COST * (guess != np.arange(n_parts)[:, None])
        for _ in range(4):
            members = labels == np.arange(n_parts)[:, None]
            costs = self._costs(members, np.s_[:]) + bias
            costs[~members.any(axis=1)] = 1e3
            planes = np.zeros((n_parts, *self.mask.shape), np.float32)
            planes[:, self.mask] = costs
            parts = self._connected(ndimage.gaussian_filter(planes, (0, 1.5, 1.5)).argmin(axis=0))
            labels = parts[self.mask]
        return parts

    def _greedy(self, n_parts: int) -> np.ndarray:
        rng = np.random.default_rng(0)
        some = rng.permutation(len(self.points))[:900]
        points, weights = self.points[some], self.weights[some]
        centres = rng.choice(points, 90, p=weights / weights.sum())
        members = np.abs(points - centres[:, None]) < rng.uniform(6, 16, (len(centres), 1))
        costs = self._costs(members, some)
        chosen: list[int] = []
        # The later passes replace each choice in turn, given the others.
        for _ in range(3 * n_parts):
            chosen = chosen[len(chosen) == n_parts :]
            least = costs[chosen].min(axis=0, initial=1e3)
            chosen.append(int(np.argmin(np.minimum(costs, least) @ weights)))
        labels = np.full(len(self.points), -1)
        labels[some] = costs[chosen].argmin(axis=0)
        return labels

    def _costs(self, members: np.ndarray, some: np.ndarray | slice) -> np.ndarray:
        """How badly each group's rigid motion and position suit each point."""
        points, paths, confidence = self.points[some], self.paths[:, some], self.confidence[:, some]
        costs = []
        for own in members:
            if not own.any():
                costs.append(np.full(len(points), 1e3))
                continue
            weights = confidence[:, own]
            for _ in range(2):
                rotation, shift = rigid_motion(points[own], paths[:, own], weights)
                residuals = np.abs(rotation[:, None] * points[own] + shift[:, None] - paths[:, own])
                weights = confidence[:, own] / (1 + residuals**2)
            residuals = np.abs(rotation[:, None] * points + shift[:, None] - paths)
            errors = (confidence * residuals.clip(0, _MAX_RESIDUAL)).sum(0)
            spread = np.abs(points - points[own].mean()) / (_SIDE / 2)
            costs.append(errors / (confidence.sum(0) + 1) + _SPREAD_COST * spread)
        return np.array(costs)

    def _connected(self, labels: np.ndarray) -> np.ndarray:
        """Keep each part's largest piece, and give the rest to the nearest part."""
        pieces = [largest_piece(self.mask & (labels == part)) for part in np.unique(labels)]
        least = min(_SMALLEST_PART, max(piece.sum() for piece in pieces))
        kept = np.any([piece for piece in pieces if piece.sum() >= least], axis=0)
        return np.where(self.mask, labels[nearest_known(~kept)], -1)


class PartTracks:
    """The pose of each of the key frame's parts in every frame.

    Flow, steady motion and the shape context match of the outline each suggest a pose. A random
    search around these minimises the colour error, the area outside the mask and the gap at the
    joint. Pixels that another part matches better cost little, so a part may stay hidden.

    Attributes
    ----------
    rotations, shifts : (T, n_parts) complex arrays
        A part's point z of the key frame is at `rotation * z + shift`.
    occlusions : (n_parts, n_parts) array
        Positive where the row's part, not the column's, is what shows when the two overlap.
    frame_costs : (T,) array
        The mean cost of the object's pixels. Lower is better.
    """

    def __init__(self, track: NormalizedTrack, parts: np.ndarray, n_parts: int) -> None:
        self.track, self.part_masks = track, parts == np.arange(n_parts)[:, None, None]
        self._rng = np.random.default_rng(0)
        self._joints = joint_tree(self.part_masks)
        self._points = {
            k: self._rng.permutation(points_of(self.part_masks[k]))[:_N_POINTS]
            for k in self._joints
        }
        image = track.colours[track.key]
        self._colours = {
            k: values_at(image, own).astype(np.float32) for k, own in self._points.items()
        }
        self._sprites = [np.dstack([image, shape * np.uint8(255)]) for shape in self.part_masks]
        count = len(track.masks)
        self.rotations = np.ones((count, n_parts), complex)
        self.shifts = np.zeros((count, n_parts), complex)
        self.occlusions, self.frame_costs = np.zeros((n_parts, n_parts)), np.zeros(count)
        for step, end in (1, count), (-1, -1):
            for time in range(track.key + step, end, step):
                self._follow(time, step)
        areas = self.part_masks.sum(axis=(1, 2)).clip(1)
        self.occlusions /= count * np.minimum.outer(areas, areas)

    def masks(self, time: int, mask: np.ndarray) -> np.ndarray:
        """Share the object's mask in an original frame among the parts, which may overlap."""
        track = self.track
        distances = np.full((len(self.part_masks), *mask.shape), 1e4, np.float32)
        for part, signed in self._distances.items():
            rotation = self.rotations[time, part] / track.zoom
            shift = self.shifts[time, part] / track.zoom + track.corners[time]
            distances[part] = warp_similarity(signed, rotation, shift, mask.shape, 1e3)
        return mask & (distances <= np.maximum(distances.min(axis=0), 1))

    @cached_property
    def _distances(self) -> dict[int, np.ndarray]:
        """Each part's signed distance in the key frame, and a cost where it cannot lie.

        A point of a part never leaves the object. So a near leg loses the sliver of the far one
        that the key frame showed beside it, and the far one gains what that frame hid.
        """
        distances, outside = {}, (~self.track.masks).astype(np.float32)
        for part in self._joints:
            own, poses = self.part_masks[part], (self.rotations[:, part], self.shifts[:, part])
            left = [
                warp_similarity(plane, 1 / rotation, -shift / rotation, own.shape, 1)
                for plane, rotation, shift in zip(outside, *poses, strict=True)
            ]
            signed = distance_inside(~own) - distance_inside(own)
            distances[part] = signed + _SPILL_COST * np.mean(left, axis=0)
        return distances

    def fused(self) -> "PartTracks":
        """Join the parts that meet in the thick of the object and hardly turn against each other.

        A body that rotates in depth is otherwise cut into slices, since it does not move rigidly.
        """
        depth = distance_inside(self.part_masks.any(axis=0))
        grown = ndimage.maximum_filter(self.part_masks, (1, 3, 3))
        groups = np.arange(len(self.part_masks))
        thick = [k for k in self._joints if depth[self.part_masks[k]].mean() > 0.3 * depth.max()]
        for first, second in combinations(thick, 2):
            seam = depth[grown[first] & grown[second]].max(initial=0)
            bend = np.angle(self.rotations[:, first] / self.rotations[:, second]).std()
            if seam > 0.8 * depth.max() and bend < 0.12:
                groups[groups == groups[second]] = groups[first]
        if len(set(groups)) == len(groups):
            return self
        parts = np.where(depth > 0, groups[self.part_masks.argmax(axis=0)], -1)
        return PartTracks(self.track, parts, len(groups))

    def _follow(self, time: int, step: int) -> None:
        track, before = self.track, time - step
        earlier = before if before == track.key else before - step
        warp = match_shapes(track.outlines[track.key], track.outlines[time], stiffness=0.3).warp
        guesses = {}
        for part, points in self._points.items():
            last, older = (self._placed(t, part, points) for t in (before, earlier))
            flowed = last + values_at(track.flows[before, time], last)
            ends = [last + 0.8 * (last - older), flowed, from_row_col(warp(to_row_col(points)))]
            guesses[part] = rigid_motion(points, np.array(ends), np.ones(len(points)))
            self.rotations[time, part], self.shifts[time, part] = (
                pose[0] for pose in guesses[part]
            )
        errors = np.array([self._errors(time, part) for part in range(len(self.part_masks))])
        outside = distance_inside(~track.masks[time])
        for step_size in 1, 0.5:
            for part in self._joints:
                errors[part] = _UNCOVERED
                other_errors = errors.min(axis=0) * track.masks[time]
                self._search(time, part, guesses[part], other_errors, outside, step_size)
                errors[part] = self._errors(time, part)
        inner = errors[:, track.masks[time]]
        self.frame_costs[time] = inner.min(axis=0).mean()
        covers = (inner < _UNCOVERED) * ndimage.binary_erosion(track.masks[time])[track.masks[time]]
        # A part that shows matches well, and the one behind it does not.
        wins = (covers * np.exp(-3 * inner)) @ covers.T
        self.occlusions += wins - wins.T

    def _search(
        self,
        time: int,
        part: int,
        guesses: tuple[np.ndarray, np.ndarray],
        other_errors: np.ndarray,
        outside: np.ndarray,
        step_size: float,
    ) -> None:
        points, (parent, joint) = self._points[part], self._joints[part]
        steady = guesses[0][0] * points + guesses[1][0]
        parent_joint = self._placed(time, parent, joint)
        rotations = np.append(guesses[0], self.rotations[time, part])
        pivots = rotations * joint + np.append(guesses[1], self.shifts[time, part])
        for spread in step_size, step_size / 3:
            noise = self._rng.normal(0, spread, (3, _N_TRIES))
            noise[:, : len(rotations)] = 0  # The poses so far are tried unchanged too.
            rotations = np.resize(rotations, _N_TRIES) * np.exp(0.14j * noise[0])
            pivots = np.resize(pivots, _N_TRIES) + 1.4 * (noise[1] + 1j * noise[2])
            places = rotations[:, None] * (points - joint) + pivots[:, None]
            errors = _colour_error(values_at(self.track.colours[time], places), self._colours[part])
            costs = np.minimum(errors - values_at(other_errors, places), 0) + 0.3 * errors
            off_mask = values_at(outside, places).clip(0, 4) / 4
            costs += off_mask + _ACCELERATION_COST * np.abs(places - steady)
            total = costs.mean(axis=1)
            if parent != part:
                total += _JOINT_COST * (np.abs(pivots - parent_joint) - 2).clip(0)
            best = np.argsort(total)[:3]
            rotations, pivots = rotations[best], pivots[best]
        self.rotations[time, part] = rotations[0]
        self.shifts[time, part] = pivots[0] - rotations[0] * joint

    def _placed(self, time: int, part: int, points: np.ndarray | complex) -> np.ndarray:
        return self.rotations[time, part] * points + self.shifts[time, part]

    def _errors(self, time: int, part: int) -> np.ndarray:
        pose = self.rotations[time, part], self.shifts[time, part]
        drawn = warp_similarity(self._sprites[part], *pose, self.part_masks.shape[1:])
        errors = np.full(drawn.shape[:2], _UNCOVERED, np.float32)
        covered = drawn[..., 3] > 127
        errors[covered] = _colour_error(self.track.colours[time][covered], drawn[covered][:, :3])
        return errors


def depth_layers(occlusions: np.ndarray) -> np.ndarray:
    """Give each part the lowest layer that is above all that it clearly hides.

    If the evidence in `PartTracks.occlusions` forms a cycle, its weakest link is dropped.

    Examples
    --------
    >>> depth_layers(np.array([[0, -1, -0.1], [1, 0, -1], [0.1, 1, 0]])).tolist()
    [0, 1, 2]
    """
    above = np.eye(len(occlusions), dtype=bool)
    for pair in np.argsort(-occlusions, None):
        upper, lower = divmod(pair, len(occlusions))
        if occlusions[upper, lower] >= _LEAST_EVIDENCE and not above[lower, upper]:
            above |= np.outer(above[:, upper], above[lower])
    np.fill_diagonal(above, False)
    layers = np.zeros(len(occlusions), int)
    for _ in occlusions:
        layers = (above * (layers + 1)).max(axis=1)
    return layers


def with_sides(occlusions: np.ndarray, trunk: int, joined: np.ndarray) -> np.ndarray:
    """Add what limbs that cross say about the trunk: it lies between them.

    A limb and the trunk overlap in nearly the same patch in every frame, so motion seldom shows
    their own order. But limbs can swing past each other only on opposite sides of the trunk.
    Parts that are always `joined`, and hide little of each other, lie on one side.

    Examples
    --------
    >>> crossing = np.array([[0, 0, 0], [0, 0, 0.1], [0, -0.1, 0]])
    >>> depth_layers(with_sides(crossing, 0, np.eye(3, dtype=bool))).tolist()
    [1, 2, 0]
    """
    lead = (occlusions.sum(axis=1) - occlusions[:, trunk]) / 2
    lead[trunk] = 0
    # A part that hides a far limb, or is hidden by a near one, is not on that limb's side.
    opposed = occlusions * np.sign(lead) <= -_LEAST_EVIDENCE
    lead = (joined & ~opposed & (abs(occlusions) <= 0.6 * abs(lead))) @ lead
    occlusions = occlusions.copy()
    occlusions[:, trunk] += lead
    occlusions[trunk] -= lead
    return occlusions


def joint_tree(part_masks: np.ndarray) -> dict[int, tuple[int, complex]]:
    """Each part's parent, and the x + iy where they meet. Parents come first.

    The root is the thickest part; it is its own parent. Empty parts are left out.
    """
    depth = distance_inside(part_masks.max(axis=0))
    root = int(np.argmax((part_masks * depth).sum(axis=(1, 2))))
    joints = {root: (root, complex(points_of(part_masks[root]).mean()))}
    grown = ndimage.maximum_filter(part_masks, (1, 3, 3))
    waiting = set(np.flatnonzero(part_masks.any(axis=(1, 2))).tolist()) - {root}
    while waiting:
        # Prefer a seam deep inside the object: limbs that merely touch meet where it is thin.
        seams = {(k, j): grown[k] & grown[j] for k in sorted(waiting) for j in joints}
        part, parent = max(seams, key=lambda pair: depth[seams[pair]].sum())
        seam = seams[part, parent] if seams[part, parent].any() else part_masks[part]
        joints[part] = parent, complex(points_of(seam).mean())
        waiting.remove(part)
    return joints


def _paths(track: NormalizedTrack, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's path by optical flow, and the confidence that it has not drifted."""
    colours = values_at(track.colours[track.key], points).astype(np.float32)
    paths, confidence = [points], [np.zeros(len(points))]
    for step in 1, -1:
        places, alive = points, np.ones(len(points))
        for time in range(track.key + step, track.key + step * (_PATH_FRAMES + 1), step):
            if not 0 <= time < len(track.masks):
                break
            move = values_at(track.flows[time - step, time], places)
            places = places + move
            round_trip = np.abs(move + values_at(track.flows[time, time - step], places))
            change = np.abs(values_at(track.colours[time], places) - colours).mean(axis=1)
            consistent = np.exp(-np.square(round_trip / 1.2))
            alive = alive * consistent * values_at(track.masks[time], places)
            paths.append(places)
            confidence.append(alive * np.exp(-np.square(change / 30)))
    return np.array(paths), np.array(confidence)


def _colour_error(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    differences = np.abs(seen.astype(np.float32) - expected)
    return np.minimum(differences @ np.full(3, 1 / (3 * _MAX_COLOUR_DIFFERENCE), np.float32), 1)
