"""Learn parts and layers from unlabelled video.

`moving_object` segments the object in each frame, and `part_tracks` cuts it into rigid parts and
orders them in depth. Shape context puts the parts of different clips in correspondence. OBJ CUT
names these ideas, and the steps are our reconstruction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy import ndimage
from sklearn.utils import check_scalar

from learnseg._checks import check_image, check_sequence, without_alpha
from learnseg._lazy import LazySequence
from learnseg._progress import track
from learnseg.features.geometry import budget_zoom, zoomed
from learnseg.features.intensity import fit_window
from learnseg.io.clips import Clip
from learnseg.objcut.geometry import (
    from_row_col,
    largest_piece,
    nearest_known,
    to_row_col,
    values_at,
    warp_similarity,
)
from learnseg.objcut.moving_object import moving_masks
from learnseg.objcut.part_tracks import (
    NormalizedTrack,
    PartTracks,
    RigidParts,
    depth_layers,
    with_sides,
)
from learnseg.objcut.parts import Figure
from learnseg.objcut.shape_context import Match, match_shapes
from learnseg.pixels import InputFormat

_WORKING_PIXELS = 150_000
_RUN_FRAMES, _MOST_RUNS = 64, 3
_LEAST_FRAMES = 3
_FIGURES_PER_RUN, _FIGURES_IN_ALL = 28, 150
_N_PAIRINGS = 3


def figures_from_videos(
    clips: Sequence[Any],
    n_parts: int = 13,
    *,
    names: Sequence[str] | None = None,
    n_jobs: int | None = -1,
) -> list["VideoFigure"]:
    """Find the moving object of each clip, its rigid parts and their layers.

    The first clip decides the parts and the direction that figures face. Shape context carries them
    to the other clips, whose own motion then corrects them.

    Parameters
    ----------
    clips : sequence
        Each is a `Clip` or a sequence of three or more frames, which may load lazily. Of a long
        clip, at most three runs of 64 frames are read. Frames are reduced to 0.15 megapixels.
    n_parts : int, default 13
        The most parts to find.
    names : sequence of str, optional
        What errors call the clips.
    n_jobs : int or None, default -1
        Threads; -1 is every core. The result does not depend on it.

    Returns
    -------
    list of VideoFigure
        Up to 28 from each run of frames, all facing one way.

    Raises
    ------
    ValueError
        If a clip has no moving object.

    References
    ----------
    M. P. Kumar, P. H. S. Torr and A. Zisserman. OBJ CUT. CVPR, 2005.

    Examples
    --------
    >>> from learnseg.datasets import make_walkers
    >>> figures = figures_from_videos([make_walkers(1, n_frames=4)[0].frames], n_parts=5)
    >>> len(figures), figures[0].mask.shape
    (4, (120, 160))
    """
    check_scalar(n_parts, "n_parts", Integral, min_val=1, max_val=32)
    if isinstance(clips, Clip):
        raise ValueError("clips must be a list, but this is one clip; wrap it as [clip]")
    clips = check_sequence(clips, "clips")
    names = [f"clip {number}" for number in range(len(clips))] if names is None else names
    sequences = [_frames_of(clip, name) for clip, name in zip(clips, names, strict=True)]
    n_runs = sum(len(_runs(len(frames))) for frames in sequences)
    quota = int(np.clip(_FIGURES_IN_ALL // n_runs, 1, _FIGURES_PER_RUN))
    first, occlusions, found = None, np.zeros((n_parts, n_parts)), []
    for clip in track(range(len(clips)), "Watching", len(clips)):
        for start, frames, masks in _runs_with_object(sequences[clip], names[clip], n_jobs):
            normalized, flipped = NormalizedTrack.of(frames, masks), False
            if first is None:
                key_parts = RigidParts(normalized).cut(n_parts)
                first = tracks = PartTracks(normalized, key_parts, n_parts).fused()
            else:
                if flipped := _faces_away(normalized, first.track):
                    frames, masks = frames[:, :, ::-1], masks[:, :, ::-1]
                    normalized = NormalizedTrack.of(frames, masks)
                tracks = _corresponding_tracks(normalized, first)
            occlusions += tracks.occlusions / n_runs
            # From each stretch of the clip, the frame that the parts explain best.
            for times in np.array_split(np.arange(len(frames)), min(quota, len(frames))):
                time = int(times[tracks.frame_costs[times].argmin()])
                parts = tracks.masks(time, masks[time])
                found.append((frames[time].copy(), parts, (clip, start + time, flipped)))
    used = np.any([parts.any(axis=(1, 2)) for _, parts, _ in found], axis=0)
    overlaps = np.array([_overlaps(parts[used]) for _, parts, _ in found])
    trunk, joined = int(overlaps.sum(axis=0).diagonal().argmax()), (overlaps > 0).mean(axis=0) > 0.9
    joined |= np.eye(len(joined), dtype=bool)
    layers = depth_layers(with_sides(occlusions[np.ix_(used, used)], trunk, joined))
    return [VideoFigure(image, parts[used], layers, *origin) for image, parts, origin in found]


@dataclass(frozen=True)
class VideoFigure(Figure):
    """A figure, and where it was found.

    Parameters
    ----------
    clip, frame : int
        Indices into the clips, and into that clip's frames.
    flipped : bool
        Whether it is the frame's mirror image, so as to face as the first clip's object does.
    """

    clip: int
    frame: int
    flipped: bool


def watched_frames(clips: Sequence[Any]) -> Sequence[Any]:
    """Return the frames that `figures_from_videos` reads, each loaded when it is asked for."""
    sequences = [_frames_of(clip, "a clip") for clip in clips]
    places = [(frames, time) for frames in sequences for run in _runs(len(frames)) for time in run]
    return LazySequence(lambda place: place[0][place[1]], places)


def in_colour(image: Any) -> np.ndarray:
    """Return any photograph as RGB uint8, reduced as the frames are."""
    pixels = check_image(image)
    pixels = InputFormat(3, fit_window([without_alpha(pixels)])).prepare(pixels)
    return zoomed(np.ascontiguousarray(pixels), budget_zoom(pixels.shape, _WORKING_PIXELS))


def _overlaps(parts: np.ndarray) -> np.ndarray:
    """The pixels that each two parts share. Those that touch share some."""
    inside = parts[:, parts.any(axis=0)].astype(np.float32)
    return inside @ inside.T


def _frames_of(clip: Any, name: str) -> Sequence[Any]:
    frames = clip.frames if isinstance(clip, Clip) else clip
    if isinstance(frames, np.ndarray) and (frames.ndim == 2 or frames.shape[2:] in ((3,), (4,))):
        raise ValueError(f"{name} is one image; clips is a list of clips, so wrap one as [frames]")
    frames = check_sequence(frames, name)
    if len(frames) < _LEAST_FRAMES:
        raise ValueError(
            f"parts show in {_LEAST_FRAMES} frames or more, but {name} has {len(frames)}"
        )
    return frames


def _runs(length: int) -> list[range]:
    """Runs of consecutive frames, since flow cannot bridge the gaps of an even subsample."""
    count = min(-(-length // _RUN_FRAMES), _MOST_RUNS)
    size = min(length // count, _RUN_FRAMES)
    starts = [(2 * k + 1) * length // (2 * count) - size // 2 for k in range(count)]
    return [range(start, start + size) for start in starts]


def _runs_with_object(
    clip: Sequence[Any], name: str, n_jobs: int | None
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield the start, the frames and the masks of each run that shows the object."""
    seen = False
    for run in _runs(len(clip)):
        frames = _read(clip, run, name)
        masks = moving_masks(frames, n_jobs)
        areas = masks.sum(axis=(1, 2))
        usual = np.percentile(areas, 70)
        # Keep the longest stretch in which the object neither enters, leaves nor is lost.
        steady = (areas > max(0.6 * usual, 100)) & (areas < 1.6 * usual)
        times = np.flatnonzero(largest_piece(steady))
        if len(times) >= _LEAST_FRAMES:
            seen = True
            yield run[times[0]], frames[times], masks[times]
    if not seen:
        raise ValueError(
            f"{name} shows no object that moves against its background, so it has no parts to learn"
        )


def _read(clip: Sequence[Any], run: range, name: str) -> np.ndarray:
    frames: list[np.ndarray] = []
    shape = None
    for number in run:
        frame = check_image(clip[number])
        shape = shape or frame.shape[:2]
        if frame.shape[:2] != shape:
            raise ValueError(
                f"frame {number} of {name} has {frame.shape[1]}×{frame.shape[0]} pixels, "
                f"but frame {run[0]} has {shape[1]}×{shape[0]}"
            )
        if not frames:
            as_colour = InputFormat(3, fit_window([without_alpha(frame)]))
        zoom = budget_zoom(shape, _WORKING_PIXELS)
        frames.append(zoomed(np.ascontiguousarray(as_colour.prepare(frame)), zoom))
    return np.array(frames)


def _matches(outline: np.ndarray, others: NormalizedTrack) -> list[Match]:
    return [match_shapes(outline, other, stiffness=0.3) for other in others.outlines]


def _faces_away(normalized: NormalizedTrack, first: NormalizedTrack) -> bool:
    outlines = normalized.outlines[:: max(1, len(normalized.outlines) // 3)]
    same, mirrored = (
        sum(
            min(match.cost for match in _matches(outline * (1, sign), first))
            for outline in outlines
        )
        for sign in (1, -1)
    )
    return bool(mirrored < same)


def _corresponding_tracks(normalized: NormalizedTrack, first: PartTracks) -> PartTracks:
    """Track the parts of `first` in another clip.

    Half a stride later the outline is the same, with near and far legs swapped. So several moments
    of the first clip are tried, and the one wins whose parts hide one another as they do there.
    """
    rigid, n_parts = RigidParts(normalized), len(first.part_masks)
    matches = _matches(normalized.outlines[normalized.key], first.track)
    costs = np.array([match.cost for match in matches])
    minima = np.flatnonzero(costs == ndimage.minimum_filter1d(costs, 7))
    scores = {}
    for time in minima[np.argsort(costs[minima])][:_N_PAIRINGS]:
        places = from_row_col(matches[time].warp(to_row_col(rigid.points)))
        guess = values_at(_nearest_parts(first, time), places)
        tracks = PartTracks(normalized, rigid.cut(n_parts, guess), n_parts)
        sizes = np.linalg.norm(tracks.occlusions) * np.linalg.norm(first.occlusions)
        agreement = (tracks.occlusions * first.occlusions).sum() / (sizes + 1e-9)
        scores[tracks] = agreement - 2 * costs[time] / (costs.mean() + 1e-9)
    return max(scores, key=lambda tracks: scores[tracks])


def _nearest_parts(tracks: PartTracks, time: int) -> np.ndarray:
    """The part that shows at, or else nearest to, each pixel of a normalized frame."""
    seen = np.full(tracks.part_masks.shape[1:], -1)
    for part in np.argsort(depth_layers(tracks.occlusions), kind="stable"):
        pose = tracks.rotations[time, part], tracks.shifts[time, part]
        seen[warp_similarity(tracks.part_masks[part].view(np.uint8), *pose, seen.shape) > 0] = part
    return seen[nearest_known(seen < 0)]
