"""Cut a moving object into the pieces that move rigidly."""

import cv2
import numpy as np
from scipy import ndimage

from learnseg.objcut.close_ups import SIDE, CloseUps
from learnseg.objcut.moving_object import largest_piece
from learnseg.objcut.points import at, points_of, rigid_motion

_REACH = 30  # Frames on either side of the key frame.
_WORST_MISS = 4.0
_SPREAD_COST = 1.0
_GUESS_COST = 0.5
_SMALLEST_PART = 25


class RigidParts:
    """The paths of the key frame's pixels, which `cut` groups by their motion."""

    def __init__(self, views: CloseUps) -> None:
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


def _paths(views: CloseUps, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
