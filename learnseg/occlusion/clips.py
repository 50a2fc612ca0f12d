"""A user's clips and labels in the form that the detector reads, and augmented copies of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from zlib import crc32

import cv2
import numpy as np

from learnseg._checks import check_sequence, require, without_alpha
from learnseg._lazy import LazySequence
from learnseg.features.geometry import budget_zoom, zoomed
from learnseg.features.intensity import IntensityRange, fit_window
from learnseg.features.views import brightness
from learnseg.io.clips import Clip
from learnseg.labels import annotator_maps, ignored_pixels, soft_labels
from learnseg.labels.sets import interpret_as_lines
from learnseg.pixels import InputFormat

REACH = 3  # How many frames are read on either side of the reference.
WORKING_PIXELS = 520_000  # Larger frames are analysed at this size.


def as_clip(frames: Any, reference: int | None = None) -> Clip:
    """Return a list, lazy sequence, array or `Clip` as a clip, without reading a frame."""
    if isinstance(frames, Clip):
        frames, reference = frames.frames, frames.reference if reference is None else reference
    frames = check_sequence(frames, "frames")
    require(len(frames) >= 2, "occlusions show in motion, so they need two frames or more")
    if reference is None:
        return Clip(frames, len(frames) // 2)
    if not isinstance(reference, int | np.integer):
        raise TypeError(f"reference must be a frame's index, not {reference!r}")
    return Clip(frames, int(reference))


def frames_within(clips: Sequence[Any], reach: int) -> Sequence[Any]:
    """Return the frames this near to each clip's reference, each loaded when it is asked for."""

    def times(clip: Clip) -> range:
        return range(len(clip.frames))[max(clip.reference - reach, 0) : clip.reference + reach + 1]

    places = [(index, time) for index, clip in enumerate(clips) for time in times(as_clip(clip))]
    clip_at = lru_cache(maxsize=1)(lambda index: as_clip(clips[index]))
    return LazySequence(lambda place: clip_at(place[0]).frames[place[1]], places)


def nearby_frames(clip: Clip) -> Clip:
    """Read the frames within `REACH` of the reference, as `(H, W, 3)` uint8."""
    first = max(clip.reference - REACH, 0)
    numbers = range(first, min(clip.reference + REACH + 1, len(clip.frames)))
    frames = [without_alpha(clip.frames[number]) for number in numbers]
    height, width = frames[clip.reference - first].shape[:2]
    for number, frame in zip(numbers, frames, strict=True):
        require(
            frame.shape[:2] == (height, width),
            f"frame {number} has {frame.shape[1]}×{frame.shape[0]} pixels, "
            f"but the reference has {width}×{height}",
        )
        channels = np.atleast_3d(frame).shape[2]
        require(
            channels in (1, 3),
            f"occlusions need grey or RGB frames, but these have {channels} channels; keep one",
        )
    # All frames are scaled alike. Otherwise a change of scale would look like one in the scene.
    as_colour = InputFormat(3, shared_window(frames))
    pixels = [np.ascontiguousarray(as_colour.prepare(frame)) for frame in frames]
    return Clip(pixels, clip.reference - first)


def shared_window(frames: Sequence[np.ndarray]) -> IntensityRange | None:
    """`fit_window`, without the cost of measuring frames that have 8 bits already."""
    return None if all(frame.dtype == np.uint8 for frame in frames) else fit_window(frames)


@dataclass(frozen=True)
class LabelledClip:
    """The frames near a reference, with float32 maps of that frame.

    Attributes
    ----------
    clip : Clip
    marks : (H, W) array
        The share of the annotators who marked each pixel as a boundary.
    labelled : (H, W) array
        0 where the label is to be ignored, and 1 elsewhere.
    front : (H, W) or (H, W, 2) array, or None
        A map in which larger is nearer, or directions toward the figure.
    group : int
        The same for all clips of one scene.
    """

    clip: Clip
    marks: np.ndarray
    labelled: np.ndarray
    front: np.ndarray | None
    group: int

    def zoomed(self, zoom: float) -> "LabelledClip":
        if zoom == 1:
            return self
        clip = Clip([zoomed(frame, zoom) for frame in self.clip.frames], self.clip.reference)
        size = clip.frames[0].shape[1::-1]

        def nearest(plane: np.ndarray) -> np.ndarray:
            return cv2.resize(plane, size, interpolation=cv2.INTER_NEAREST_EXACT)

        # Each labelled pixel moves to its new place, so that lines stay thin and none is lost.
        rows, columns = np.nonzero(self.marks)
        marks: Any = np.zeros(size[::-1], np.float32)
        places = [
            ((index + 0.5) * new / old).astype(int)
            for index, new, old in zip((rows, columns), marks.shape, self.marks.shape, strict=True)
        ]
        np.maximum.at(marks, tuple(places), self.marks[rows, columns])
        front = None if self.front is None else nearest(self.front)
        return LabelledClip(clip, marks, nearest(self.labelled), front, self.group)

    def transposed(self) -> "LabelledClip":
        def turn(array: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(array.swapaxes(0, 1))

        front = self.front
        if front is not None:
            front = turn(front if front.ndim == 2 else front[..., ::-1])
        clip = Clip([turn(frame) for frame in self.clip.frames], self.clip.reference)
        return LabelledClip(clip, turn(self.marks), turn(self.labelled), front, self.group)


def labelled_clips(clips: Any, labels: Any, fronts: Any, ignore: Any) -> Sequence[LabelledClip]:
    """Pair the arguments of `OcclusionDetector.fit`. A clip is read when it is asked for."""
    clips = check_sequence(clips, "clips")

    def one_each(items: Any, name: str) -> Sequence[Any]:
        items = check_sequence(items, name)
        require(len(items) == len(clips), f"there are {len(clips)} clips but {len(items)} {name}")
        return items

    fronts, ignore = ([None] * len(clips) if one is None else one for one in (fronts, ignore))
    fronts, ignore = one_each(fronts, "fronts"), one_each(ignore, "ignore masks")
    labels, ignore, target = interpret_as_lines(one_each(labels, "labels"), ignore)

    def read(index: int) -> LabelledClip:
        try:
            return _read(as_clip(clips[index]), labels[index], fronts[index], ignore[index], target)
        except ValueError as error:
            raise ValueError(f"training clip {index + 1}: {error}") from error

    return LazySequence(read, range(len(clips)))


def _read(clip: Clip, label: Any, front: Any, ignore: Any, target: str) -> LabelledClip:
    # Clips that start alike are one scene, which cross-validation must keep together.
    group = crc32(np.ascontiguousarray(clip.frames[0]).data)
    clip = nearby_frames(clip)
    marks = np.asarray(np.mean(soft_labels(label, target), axis=0), np.float32)
    shape = clip.frames[0].shape[:2]
    require(marks.shape == shape, f"its frames have shape {shape} but its label {marks.shape}")
    ignored = ignored_pixels(label, target, ignore)
    labelled = np.ones_like(marks) if ignored is None else (~ignored).astype(np.float32)
    if front is None and target == "outline":
        front = np.mean(annotator_maps(label, "areas"), axis=0)
    if front is not None:
        front = np.ascontiguousarray(front, np.float32)
        fits = front.shape in (shape, (*shape, 2))
        require(fits, f"its front must have shape {shape} or {(*shape, 2)}, not {front.shape}")
        require(np.isfinite(front).all(), "its front holds NaN or infinity")
    return LabelledClip(clip, marks, labelled, front, group)


def augmented(item: LabelledClip, count: int, rng: np.random.Generator) -> Iterator[LabelledClip]:
    """Yield the clip, then copies: transposed, reversed, resized, grey, noisy or shorter."""
    item = item.zoomed(budget_zoom(item.marks.shape, WORKING_PIXELS))
    yield item
    for copy in range(count):
        frames, reference = item.clip.frames, item.clip.reference
        numbers = list(range(len(frames)))
        onward = [way for way in (1, -1) if reference + way in numbers]
        if copy % 3:  # One side of the reference only: two frames, or all that there are.
            numbers = numbers[reference :: int(rng.choice(onward))][: 2 if copy % 3 == 1 else None]
        elif copy and len(numbers) > 3:  # Every other frame, which doubles the speeds.
            numbers = numbers[reference % 2 :: 2]
        numbers = numbers[:: int(rng.choice([1, -1]))]
        frames = [frames[number] for number in numbers]
        if rng.random() < 0.2:
            frames = [np.dstack([brightness(frame)] * 3) for frame in frames]
        if rng.random() < 0.3:
            noises = (rng.normal(0, 3, (*frame.shape[:2], 1)) for frame in frames)
            frames = [
                (f + n).clip(0, 255).astype(np.uint8) for f, n in zip(frames, noises, strict=True)
            ]
        altered = replace(item, clip=Clip(frames, numbers.index(reference)))
        zoom = budget_zoom(item.marks.shape, WORKING_PIXELS, rng.uniform(0.55, 1.3))
        yield (altered if copy % 2 else altered.transposed()).zoomed(zoom)
