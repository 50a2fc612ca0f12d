"""A user's clips and labels in one form, and altered copies of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

import cv2
import numpy as np

from learnseg._checks import check_sequence, require
from learnseg._lazy import LazySequence
from learnseg.features.geometry import zoomed
from learnseg.features.views import brightness
from learnseg.io.clips import Clip
from learnseg.labels import (
    AREA_TARGETS,
    annotator_maps,
    ignored_pixels,
    resolve_target,
    soft_labels,
    without_ignored,
)
from learnseg.occlusion.flow import as_clip, excerpt, working_zoom


@dataclass(frozen=True)
class LabelledClip:
    """An `excerpt`, with float32 maps of its reference frame; `front` is as in `true_sides`."""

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
    """Line up the arguments of `OcclusionDetector.fit`. A clip is read when it is asked for."""
    clips = check_sequence(clips, "clips")

    def one_each(items: Any, name: str) -> Sequence[Any]:
        items = check_sequence(items, name)
        require(len(items) == len(clips), f"there are {len(clips)} clips but {len(items)} {name}")
        return items

    fronts, ignore = ([None] * len(clips) if one is None else one for one in (fronts, ignore))
    fronts, ignore = one_each(fronts, "fronts"), one_each(ignore, "ignore masks")
    labels = without_ignored(one_each(labels, "labels"), ignore)
    target = resolve_target(labels, "auto")
    target = "outline" if target in AREA_TARGETS else target

    def read(index: int) -> LabelledClip:
        try:
            return _read(as_clip(clips[index]), labels[index], fronts[index], ignore[index], target)
        except ValueError as error:
            raise ValueError(f"training clip {index + 1}: {error}") from error

    return LazySequence(read, range(len(clips)))


def _read(clip: Clip, label: Any, front: Any, ignore: Any, target: str) -> LabelledClip:
    # Clips that start alike are one scene, which cross-validation must keep together.
    group = crc32(np.ascontiguousarray(clip.frames[0]).data)
    clip, marks = excerpt(clip), np.asarray(np.mean(soft_labels(label, target), axis=0), np.float32)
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


def with_altered_copies(
    item: LabelledClip, count: int, rng: np.random.Generator
) -> Iterator[LabelledClip]:
    """Yield the clip, then copies: mirrored, reversed, resized, grey, noisy, or shorter."""
    item = item.zoomed(working_zoom(item.marks.shape))
    yield item
    for copy in range(count):
        frames, reference = item.clip.frames, item.clip.reference
        numbers = list(range(len(frames)))
        onward = [way for way in (1, -1) if reference + way in numbers]
        if copy % 3:  # One side of the reference only: two frames, or all that there are.
            numbers = numbers[reference :: int(rng.choice(onward))][: 2 if copy % 3 == 1 else None]
        elif copy and len(numbers) > 3:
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
        zoom = min(rng.uniform(0.55, 1.3), working_zoom(item.marks.shape, enlarging=True))
        yield (altered if copy % 2 else altered.transposed()).zoomed(zoom)
