"""The few frames round the reference that a detector reads."""

from typing import Any

import numpy as np

from learnseg._checks import check_sequence, without_alpha
from learnseg._consistency import require
from learnseg.io.clips import Clip
from learnseg.pixels import InputFormat

REACH = 3
_WORKING_PIXELS = 520_000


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


def excerpt(clip: Clip) -> Clip:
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
    # One range of values for all, or a change of range would look like a change in the scene.
    as_colour = InputFormat(3, InputFormat.of(frames).window)
    pixels = [np.ascontiguousarray(as_colour.prepare(frame)) for frame in frames]
    return Clip(pixels, clip.reference - first)


def working_zoom(shape: tuple[int, ...], enlarging: bool = False) -> float:
    """Return the zoom that brings a large frame down to the size at which it is analysed."""
    zoom = float(np.sqrt(_WORKING_PIXELS / (shape[0] * shape[1])))
    return zoom if enlarging else min(zoom, 1.0)
