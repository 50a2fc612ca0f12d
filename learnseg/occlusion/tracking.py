"""Follow objects through a video, so that each keeps its number and its mask does not flicker.

This is our own design. One frame's best proposal is often a part of an object, or a post in front
of it. So each object holds a belief, a soft mask, which one frame can only nudge:

1. The flow carries the belief to the next frame.
2. The proposals that are most like it vote, and the belief moves toward their vote.
3. A graph cut with the object's own colours turns the belief into a mask.
4. A good proposal that no object explains starts a new one, which is shown only if it lasts.
5. Objects that no boundary parts are joined, and one whose parts move apart is divided.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from learnseg.features.views import brightness
from learnseg.grouping.colours import ColourModel
from learnseg.grouping.inputs import enlarge_mask
from learnseg.grouping.proposals import Candidates
from learnseg.occlusion.flow import dense_flow, lengths, warp

_RATE = 0.4  # How far a belief moves toward a vote that fully supports it.
_FEEDBACK = 0.25  # And toward the mask.
_COLOUR_RATE = 0.2
_BELIEF, _COLOUR = 4.0, 0.4  # Their weights in the graph cut.
_LEAST_SUPPORT = 0.25
_TRIAL = 3  # A new object must be supported in this many frames in a row.
_PATIENCE = 12  # The most frames with motion that an object outlasts without support.
# A new object's least quality and score, as shares of the top proposal's.
_LEAST_QUALITY, _LEAST_SCORE = 0.45, 0.03
_MOST_SHARED = 0.2  # With older objects.
# Two parts are one object while the boundary between them is weaker than the first. They are two
# if it is stronger than the second, each has a fair share of the area, and they move apart.
_OPEN_BORDER, _CLOSED_BORDER = 0.2, 0.55
_LEAST_PART, _LEAST_SLIP = 0.2, 0.6


def follow(frames: Iterable[Candidates], max_objects: int) -> Iterator[np.ndarray]:
    """Yield each frame's `(H, W)` int32 numbers, two frames behind the input."""
    tracker, count = _Tracker(max_objects), 0
    waiting: deque[tuple[Candidates, dict[_Track, np.ndarray]]] = deque()

    def paint() -> np.ndarray:
        nonlocal count
        frame, masks = waiting.popleft()
        numbers = np.zeros(frame.shape, np.int32)
        for track, mask in masks.items():
            if not track.number and track.lasted and mask.any():
                track.number = count = count + 1
            if track.number:
                numbers[enlarge_mask(mask[frame.graph.labels], frame.shape)] = track.number
        return numbers

    for frame in frames:
        waiting.append((frame, tracker.step(frame)))
        if len(waiting) == _TRIAL:
            yield paint()
    # The end cuts a trial short. In a long video, one frame is too little to go by.
    for track in tracker.tracks:
        track.lasted |= track.hits >= min(tracker.n_frames, _TRIAL - 1)
    while waiting:
        yield paint()


@dataclass(eq=False)
class _Track:
    """One object. `belief` is at the working size, and `colours` are its own and the rest's."""

    belief: np.ndarray
    colours: np.ndarray
    hits: int = 1
    misses: int = 0
    open_frames: int = 0
    divided_frames: int = 0
    lasted: bool = False
    number: int = 0


class _Tracker:
    def __init__(self, max_objects: int) -> None:
        self.max_objects, self.n_frames = max_objects, 0
        self.tracks: list[_Track] = []
        self._before: np.ndarray | None = None

    def step(self, frame: Candidates) -> dict[_Track, np.ndarray]:
        """Return each object's superpixels in the next frame."""
        grey, masks = brightness(frame.image), {}
        if self.tracks and self._before is not None:
            masks = self._carry(frame, dense_flow(grey, self._before))
        self._join(frame, masks)
        self._start(frame, masks)
        self._divide(frame, masks)
        self.tracks, self._before, self.n_frames = list(masks), grey, self.n_frames + 1
        return masks

    def _carry(self, frame: Candidates, flow: np.ndarray) -> dict[_Track, np.ndarray]:
        graph, masks = frame.graph, {}
        carried = graph.means(np.dstack([warp(one.belief, flow) for one in self.tracks])).T
        taken = np.zeros(len(graph.areas), bool)
        for track, belief in zip(self.tracks, carried, strict=True):
            # Proposals often join objects that touch, so none may vote for another's ground.
            others = carried[[one.lasted and one is not track for one in self.tracks]]
            foreign = others.max(axis=0, initial=0) > np.maximum(belief, 0.3)
            if len(frame.sets):
                vote, support = _vote(frame, belief, foreign)
                belief = belief + _RATE * min(2 * support, 1) * (vote - belief)
                track.misses = 0 if support > _LEAST_SUPPORT else track.misses + 1
                track.hits += not track.misses
            elif not track.lasted:
                continue
            track.lasted |= track.hits >= _TRIAL
            if track.misses > min(track.hits, _PATIENCE) * track.lasted:
                continue
            inside, outside = (ColourModel(one).cost(frame.colours) for one in track.colours)
            odds = _BELIEF * (belief - 0.5) + _COLOUR * (outside - inside).clip(-4, 3)
            mask = masks[track] = graph.cut(odds) & ~(foreign | taken)
            taken |= mask
            track.belief = (belief + _FEEDBACK * (mask - belief)).astype(np.float32)[graph.labels]
            if mask.any():
                track.colours += _COLOUR_RATE * (_colours(frame, mask) - track.colours)
        return masks

    def _join(self, frame: Candidates, masks: dict[_Track, np.ndarray]) -> None:
        """Give an older object any younger one that no boundary parts from it, such as a limb."""
        open_to: dict[_Track, _Track] = {}
        for older, younger in combinations(masks, 2) if len(frame.sets) else ():
            least = _OPEN_BORDER if younger.lasted else _CLOSED_BORDER
            if _border_strength(frame, masks[older], masks[younger]) < least:
                open_to.setdefault(younger, older)
        for track in reversed(list(masks)):
            track.open_frames = track.open_frames + 1 if track in open_to else 0
            if track.open_frames >= (_TRIAL if track.lasted else 1):
                older = open_to[track]
                older.belief = np.maximum(older.belief, track.belief)
                masks[older] = masks[older] | masks.pop(track)

    def _start(self, frame: Candidates, masks: dict[_Track, np.ndarray]) -> None:
        areas = frame.graph.areas
        taken = np.any([np.zeros(len(areas), bool), *masks.values()], axis=0)
        for index in np.argsort(-frame.scores, kind="stable"):
            best = frame.scores.argmax()
            weak = frame.scores[index] < _LEAST_SCORE * frame.scores[best]
            if weak or len(masks) >= self.max_objects:
                break
            chosen = frame.sets[index]
            distinct = areas @ (chosen & taken) <= _MOST_SHARED * min(areas @ chosen, areas @ taken)
            if distinct and frame.qualities[index] >= _LEAST_QUALITY * frame.qualities[best]:
                mask = chosen & ~taken
                belief = (mask + _vote(frame, mask, taken)[0]).astype(np.float32) / 2
                masks[_Track(belief[frame.graph.labels], _colours(frame, mask))] = mask
                taken |= mask

    def _divide(self, frame: Candidates, masks: dict[_Track, np.ndarray]) -> None:
        """The smaller part of an object that keeps coming apart becomes a new one."""
        for track, mask in list(masks.items()):
            part = _loose_part(frame, mask) if len(masks) < self.max_objects else None
            track.divided_frames = 0 if part is None else track.divided_frames + 1
            if part is not None and track.divided_frames >= (_TRIAL if track.lasted else 1):
                pixels = part[frame.graph.labels]
                masks[_Track(track.belief * pixels, _colours(frame, part))] = part
                masks[track], track.belief = mask & ~part, track.belief * ~pixels
                track.colours, track.divided_frames = _colours(frame, masks[track]), 0


def _loose_part(frame: Candidates, mask: np.ndarray) -> np.ndarray | None:
    """If a proposal cuts a mask into two objects, return the smaller."""
    areas = frame.graph.areas
    inside, whole = frame.sets @ (areas * mask), areas @ mask
    fair = np.minimum(inside, whole - inside) > _LEAST_PART * whole
    usable = np.flatnonzero(fair & (inside > (1 - _MOST_SHARED) * (frame.sets @ areas)))
    for index in usable[np.argsort(-frame.qualities[usable], kind="stable")[:3]]:
        parts = mask & frame.sets[index], mask & ~frame.sets[index]
        velocities = np.array([np.average(frame.velocities, 0, areas * one) for one in parts])
        slips = lengths(np.subtract(*velocities)) > _LEAST_SLIP * lengths(velocities).max() + 0.1
        if slips and _border_strength(frame, *parts) > _CLOSED_BORDER:
            return parts[int(2 * inside[index] > whole)]
    return None


def _border_strength(frame: Candidates, one: np.ndarray, other: np.ndarray) -> float:
    """The mean strength of the boundary between two sets; 1 if they do not touch."""
    graph = frame.graph
    weights = graph.lengths * (one[graph.pairs].any(axis=1) & other[graph.pairs].any(axis=1))
    return float(np.average(graph.strengths, weights=weights)) if weights.any() else 1.0


def _vote(frame: Candidates, belief: np.ndarray, foreign: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the mean of the good proposals that are like a belief, and their support for it."""
    sets, areas = frame.sets & ~foreign, frame.graph.areas
    shared = sets @ (areas * belief)
    overlaps = shared / (sets @ areas + areas @ belief - shared + 1)
    merits = overlaps * np.sqrt(frame.scores)
    weights = (merits / (merits.max() + 1e-12)) ** 6
    qualities = (frame.qualities / (frame.qualities[frame.scores.argmax()] + 1e-12)).clip(0, 1)
    return weights @ sets / (weights.sum() + 1e-9), float((overlaps * qualities).max())


def _colours(frame: Candidates, mask: np.ndarray) -> np.ndarray:
    models = (ColourModel.fit(frame.colours, frame.graph.areas * side) for side in (mask, ~mask))
    return np.array([one.probabilities for one in models])
