"""Follow rigid parts through a clip, and see which hides which.

A moving object alone, centred and at a standard size. Points here are x + iy.

Cut a moving object into the pieces that move rigidly.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import cv2
import numpy as np
from scipy import ndimage

from learnseg.features.views import brightness
from learnseg.objcut.geometry import as_complex, as_pairs, at, moved, points_of, rigid_motion
from learnseg.objcut.moving_object import largest_piece
from learnseg.objcut.shape_context import match_shapes, outline_points
from learnseg.occlusion.flow import dense_flow

SIDE = 70  # The object has the area of a square of this side.
_MARGIN = 10


@dataclass(frozen=True, eq=False)
class NormalizedTrack:
    """The point z of close-up t shows the point `z / zoom + corners[t]` of frame t.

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
        zoom = SIDE / float(np.sqrt(np.median(masks.sum(axis=(1, 2)))))
        points = [points_of(mask) for mask in masks]
        centres = ndimage.gaussian_filter1d([own.mean() for own in points], 1, mode="nearest")
        spread = as_pairs(np.concatenate([p - c for p, c in zip(points, centres, strict=True)]))
        low, high = spread.min(axis=0) - _MARGIN / zoom, spread.max(axis=0) + _MARGIN / zoom
        height, width = np.ceil((high - low) * zoom).astype(int)
        corners = centres + as_complex(low)
        layers = np.array(
            [
                moved(
                    cv2.GaussianBlur(np.dstack([frame, mask * np.uint8(255)]), (0, 0), 0.4 / zoom),
                    zoom,
                    -zoom * corner,
                    (height, width),
                )
                for frame, mask, corner in zip(frames, masks, corners, strict=True)
            ]
        )
        return cls(np.ascontiguousarray(layers[..., :3]), layers[..., 3] > 127, zoom, corners)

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
        """The flow from each close-up to its neighbours, as complex numbers."""
        # On a blank background, nothing drags at the flow of thin limbs.
        greys = np.array([brightness(picture) for picture in self.colours])
        greys[~self.masks] = (int(greys[self.masks].mean()) + 128) % 256
        pairs = [(t, t + 1) for t in range(len(greys) - 1)]
        return {
            (first, second): dense_flow(greys[first], greys[second]).view(np.complex64)[..., 0]
            for first, second in pairs + [pair[::-1] for pair in pairs]
        }


_REACH = 30  # Frames on either side of the key frame.
_WORST_MISS = 4.0
_SPREAD_COST = 1.0
_GUESS_COST = 0.5
_SMALLEST_PART = 25


class RigidParts:
    """The paths of the key frame's pixels, which `cut` groups by their motion."""

    def __init__(self, views: NormalizedTrack) -> None:
        self.mask = views.masks[views.key]
        self.points = points_of(self.mask)
        self.paths, self.trust = _paths(views, self.points)
        # Otherwise the slight bending of a large body would outweigh the swing of a thin leg.
        depth = cv2.distanceTransform(self.mask.view(np.uint8), cv2.DIST_L2, 3)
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
        points, paths, trust = self.points[some], self.paths[:, some], self.trust[:, some]
        costs = []
        for own in members:
            if not own.any():
                costs.append(np.full(len(points), 1e3))
                continue
            weights = trust[:, own]
            for _ in range(2):
                turn, shift = rigid_motion(points[own], paths[:, own], weights)
                misses = np.abs(turn[:, None] * points[own] + shift[:, None] - paths[:, own])
                weights = trust[:, own] / (1 + misses**2)
            misses = np.abs(turn[:, None] * points + shift[:, None] - paths).clip(0, _WORST_MISS)
            spread = np.abs(points - points[own].mean()) / (SIDE / 2)
            costs.append((trust * misses).sum(0) / (trust.sum(0) + 1) + _SPREAD_COST * spread)
        return np.array(costs)

    def _connected(self, labels: np.ndarray) -> np.ndarray:
        """Keep each part's largest piece, and give the rest to the nearest part."""
        pieces = [largest_piece(self.mask & (labels == part)) for part in np.unique(labels)]
        least = min(_SMALLEST_PART, max(piece.sum() for piece in pieces))
        kept = np.any([piece for piece in pieces if piece.sum() >= least], axis=0)
        nearest = ndimage.distance_transform_edt(~kept, return_distances=False, return_indices=True)
        return np.where(self.mask, labels[tuple(nearest)], -1)


def _paths(views: NormalizedTrack, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the flow takes each point in the frames nearby, and whether it is still itself."""
    colours = at(views.colours[views.key], points).astype(np.float32)
    paths, trust = [points], [np.zeros(len(points))]
    for step in 1, -1:
        places, alive = points, np.ones(len(points))
        for time in range(views.key + step, views.key + step * (_REACH + 1), step):
            if not 0 <= time < len(views.masks):
                break
            move = at(views.flows[time - step, time], places)
            places = places + move
            slip = np.abs(move + at(views.flows[time, time - step], places))
            change = np.abs(at(views.colours[time], places) - colours).mean(axis=1)
            alive = alive * np.exp(-np.square(slip / 1.2)) * at(views.masks[time], places)
            paths.append(places)
            trust.append(alive * np.exp(-np.square(change / 30)))
    return np.array(paths), np.array(trust)


_UNLIKE = 30.0  # A colour difference that costs 1, the most that one can.
_UNCOVERED = 1.6
_JOINT_COST, _JERK_COST = 0.05, 0.04  # For each pixel.
_N_POINTS, _N_TRIES = 80, 48
_LEAST_EVIDENCE = 0.008


class PartTracks:
    """The pose of each of the key frame's parts in every frame.

    Flow, steady motion and the shape context match of the outline each suggest a pose. The best
    nearby pose stays on the object, keeps to its joint, and matches pixels that the other parts
    match less well. So a hidden part is not pushed out from behind another.

    Attributes
    ----------
    turns, shifts : (T, n_parts) complex arrays
        A part's point z of the key frame is at `turn * z + shift`.
    hides : (n_parts, n_parts) array
        Positive where the row's part, not the column's, is what shows when the two overlap.
    fits : (T,) array
        The mean cost of the object's pixels. Lower is better.
    """

    def __init__(self, views: NormalizedTrack, parts: np.ndarray, n_parts: int) -> None:
        self.views, self.shapes = views, parts == np.arange(n_parts)[:, None, None]
        self._rng = np.random.default_rng(0)
        self._joints = joints_of(self.shapes)
        self._points = {
            k: self._rng.permutation(points_of(self.shapes[k]))[:_N_POINTS] for k in self._joints
        }
        picture = views.colours[views.key]
        self._colours = {k: at(picture, own).astype(np.float32) for k, own in self._points.items()}
        self._sprites = [np.dstack([picture, shape * np.uint8(255)]) for shape in self.shapes]
        count = len(views.masks)
        self.turns, self.shifts = (
            np.ones((count, n_parts), complex),
            np.zeros((count, n_parts), complex),
        )
        self.hides, self.fits = np.zeros((n_parts, n_parts)), np.zeros(count)
        for step, end in (1, count), (-1, -1):
            for time in range(views.key + step, end, step):
                self._follow(time, step)
        areas = self.shapes.sum(axis=(1, 2)).clip(1)
        self.hides /= count * np.minimum.outer(areas, areas)

    def masks(self, time: int, mask: np.ndarray) -> np.ndarray:
        """Share the object's mask in an original frame among the parts, which may overlap."""
        views, distances = self.views, np.full((len(self.shapes), *mask.shape), 1e4, np.float32)
        for part in self._joints:
            shape = self.shapes[part].view(np.uint8)
            outer, inner = (cv2.distanceTransform(m, cv2.DIST_L2, 3) for m in (1 - shape, shape))
            turn = self.turns[time, part] / views.zoom
            shift = self.shifts[time, part] / views.zoom + views.corners[time]
            distances[part] = moved(outer - inner, turn, shift, mask.shape, 1e3)
        return mask & (distances <= np.maximum(distances.min(axis=0), 1))

    def fused(self) -> "PartTracks":
        """Join the parts that meet in the thick of the object and hardly turn against each other.

        A body that turns away from the camera looks like slices that slide together.
        """
        depth = cv2.distanceTransform(self.shapes.any(axis=0).view(np.uint8), cv2.DIST_L2, 3)
        grown, names = ndimage.maximum_filter(self.shapes, (1, 3, 3)), np.arange(len(self.shapes))
        thick = [k for k in self._joints if depth[self.shapes[k]].mean() > 0.3 * depth.max()]
        for first, second in combinations(thick, 2):
            seam = depth[grown[first] & grown[second]].max(initial=0)
            bend = np.angle(self.turns[:, first] / self.turns[:, second]).std()
            if seam > 0.8 * depth.max() and bend < 0.12:
                names[names == names[second]] = names[first]
        if len(set(names)) == len(names):
            return self
        parts = np.where(depth > 0, names[self.shapes.argmax(axis=0)], -1)
        return PartTracks(self.views, parts, len(names))

    def _follow(self, time: int, step: int) -> None:
        views, before = self.views, time - step
        earlier = before if before == views.key else before - step
        warp = match_shapes(views.outlines[views.key], views.outlines[time], stiffness=0.3).warp
        guesses = {}
        for part, points in self._points.items():
            last, older = (self._placed(t, part, points) for t in (before, earlier))
            flowed = last + at(views.flows[before, time], last)
            ends = [last + 0.8 * (last - older), flowed, as_complex(warp(as_pairs(points)))]
            guesses[part] = rigid_motion(points, np.array(ends), np.ones(len(points)))
            self.turns[time, part], self.shifts[time, part] = (pose[0] for pose in guesses[part])
        errors = np.array([self._errors(time, part) for part in range(len(self.shapes))])
        outside = cv2.distanceTransform((~views.masks[time]).view(np.uint8), cv2.DIST_L2, 3)
        for boldness in 1, 0.5:
            for part in self._joints:
                errors[part] = _UNCOVERED
                rivals = errors.min(axis=0) * views.masks[time]
                self._search(time, part, guesses[part], rivals, outside, boldness)
                errors[part] = self._errors(time, part)
        inner = errors[:, views.masks[time]]
        self.fits[time] = inner.min(axis=0).mean()
        covers = (inner < _UNCOVERED) * ndimage.binary_erosion(views.masks[time])[views.masks[time]]
        # A part that shows matches well, and the one behind it does not.
        wins = (covers * np.exp(-3 * inner)) @ covers.T
        self.hides += wins - wins.T

    def _search(
        self,
        time: int,
        part: int,
        guesses: tuple[np.ndarray, np.ndarray],
        rivals: np.ndarray,
        outside: np.ndarray,
        boldness: float,
    ) -> None:
        points, (parent, joint) = self._points[part], self._joints[part]
        steady = guesses[0][0] * points + guesses[1][0]
        socket = self._placed(time, parent, joint)
        turns = np.append(guesses[0], self.turns[time, part])
        pivots = turns * joint + np.append(guesses[1], self.shifts[time, part])
        for spread in boldness, boldness / 3:
            noise = self._rng.normal(0, spread, (3, _N_TRIES)) * (np.arange(_N_TRIES) >= len(turns))
            turns = np.resize(turns, _N_TRIES) * np.exp(0.14j * noise[0])
            pivots = np.resize(pivots, _N_TRIES) + 1.4 * (noise[1] + 1j * noise[2])
            places = turns[:, None] * (points - joint) + pivots[:, None]
            errors = _mismatch(at(self.views.colours[time], places), self._colours[part])
            costs = np.minimum(errors - at(rivals, places), 0) + 0.3 * errors
            costs += at(outside, places).clip(0, 4) / 4 + _JERK_COST * np.abs(places - steady)
            total = costs.mean(axis=1)
            if parent != part:
                total += _JOINT_COST * (np.abs(pivots - socket) - 2).clip(0)
            best = np.argsort(total)[:3]
            turns, pivots = turns[best], pivots[best]
        self.turns[time, part], self.shifts[time, part] = turns[0], pivots[0] - turns[0] * joint

    def _placed(self, time: int, part: int, points: np.ndarray | complex) -> np.ndarray:
        return self.turns[time, part] * points + self.shifts[time, part]

    def _errors(self, time: int, part: int) -> np.ndarray:
        pose = self.turns[time, part], self.shifts[time, part]
        drawn = moved(self._sprites[part], *pose, self.shapes.shape[1:])
        errors, covered = np.full(drawn.shape[:2], _UNCOVERED, np.float32), drawn[..., 3] > 127
        errors[covered] = _mismatch(self.views.colours[time][covered], drawn[covered][:, :3])
        return errors


def joints_of(shapes: np.ndarray) -> dict[int, tuple[int, complex]]:
    """Each part's parent, and the x + iy where they meet. Parents come first.

    The root is the thickest part; it is its own parent. Empty parts are left out.
    """
    depth = cv2.distanceTransform(shapes.view(np.uint8).max(axis=0), cv2.DIST_L2, 3)
    root = int(np.argmax((shapes * depth).sum(axis=(1, 2))))
    joints = {root: (root, complex(points_of(shapes[root]).mean()))}
    grown = ndimage.maximum_filter(shapes, (1, 3, 3))
    waiting = set(np.flatnonzero(shapes.any(axis=(1, 2))).tolist()) - {root}
    while waiting:
        # Limbs that merely touch meet where the object is thin.
        seams = {(k, j): grown[k] & grown[j] for k in sorted(waiting) for j in joints}
        part, parent = max(seams, key=lambda pair: depth[seams[pair]].sum())
        seam = seams[part, parent] if seams[part, parent].any() else shapes[part]
        joints[part] = parent, complex(points_of(seam).mean())
        waiting.remove(part)
    return joints


def layers_from(hides: np.ndarray) -> np.ndarray:
    """Give each part the lowest layer that is above all that it clearly hides.

    Where the evidence runs in a circle, the weakest is dropped.

    Examples
    --------
    >>> layers_from(np.array([[0, -1, -0.1], [1, 0, -1], [0.1, 1, 0]])).tolist()
    [0, 1, 2]
    """
    above = np.eye(len(hides), dtype=bool)
    for upper, lower in zip(*np.unravel_index(np.argsort(-hides, None), hides.shape), strict=True):
        if hides[upper, lower] >= _LEAST_EVIDENCE and not above[lower, upper]:
            above |= np.outer(above[:, upper], above[lower])
    np.fill_diagonal(above, False)
    layers = np.zeros(len(hides), int)
    for _ in hides:
        layers = (above * (layers + 1)).max(axis=1)
    return layers


def _mismatch(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    differences = np.abs(seen.astype(np.float32) - expected)
    return np.minimum(differences @ np.full(3, 1 / (3 * _UNLIKE), np.float32), 1)
