"""DAVIS's scores for objects that are followed through videos: J, F and their mean.

Perazzi et al., "A benchmark dataset and evaluation methodology for video object segmentation",
2016; Pont-Tuset et al., "The 2017 DAVIS challenge on video object segmentation", 2017.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learnseg._checks import check_sequence
from learnseg._lazy import LazySequence
from learnseg._parallel import thread_map
from learnseg._progress import track
from learnseg.io.decoding import decode, is_grey
from learnseg.io.files import reading
from learnseg.io.folders import list_files, refuse_unpaired, stem_key
from learnseg.metrics.contours import davis_f
from learnseg.metrics.counts import check_shapes
from learnseg.metrics.masks import mask_iou

_VOID = 255


@dataclass(frozen=True, eq=False)
class DavisScores:
    """Means over objects, so that a short video counts as much as a long one.

    Attributes
    ----------
    j_and_f : float
        The mean of `j` and `f`.
    j, f : float
        Region similarity, which is IoU, and contour accuracy, each averaged over the frames.
    j_recall, f_recall : float
        The share of frames that score above 0.5.
    j_decay, f_decay : float
        The mean over the first quarter of the frames, less that over the last.
    per_object : dict
        The (J, F) of each object, under its video's name and its number, as in "cows_1".
    subset_of : int or None
        The number of videos in the truth, if only a subset of them was scored.

    Examples
    --------
    >>> video = np.tile(np.eye(8, dtype=int), (3, 1, 1))
    >>> evaluate_davis([video], [video]).per_object
    {'0_1': (1.0, 1.0)}
    """

    j_and_f: float
    j: float
    f: float
    j_recall: float = field(repr=False)
    f_recall: float = field(repr=False)
    j_decay: float = field(repr=False)
    f_decay: float = field(repr=False)
    per_object: dict[str, tuple[float, float]] = field(repr=False)
    subset_of: int | None = field(default=None, repr=False)


class _Video(NamedTuple):
    name: str
    found: Sequence[Any]  # The frames that are scored.
    true: Sequence[Any]
    first: Any  # The truth of the first frame, which says what the objects are.


def evaluate_davis(
    predictions: Any, truths: Any, *, subset: bool = False, n_jobs: int | None = -1
) -> DavisScores:
    """Score masks of videos by DAVIS's semi-supervised protocol.

    The objects are those of each video's first frame, and keep their numbers in the prediction.
    The first and last frames are not scored. Beside other objects, 255 is void and counts as
    background.

    Parameters
    ----------
    predictions, truths : sequences or folders
        For each video (T, H, W) masks, with 0 for background and 1, 2, ... for the objects. A
        folder has a subfolder of PNG files for each video.
    subset : bool, default False
        Let the folder of predictions cover only some of the videos, such as those of one split.
    n_jobs : int, default -1
        The number of threads; -1 for every core. It does not change the result.

    Returns
    -------
    DavisScores

    References
    ----------
    Pont-Tuset et al., "The 2017 DAVIS challenge on video object segmentation", arXiv:1704.00675.

    Examples
    --------
    >>> truth, found = np.zeros((2, 4, 20, 20), int)
    >>> truth[:, 5:15, 5:15] = found[:, 5:15, 5:10] = 1
    >>> evaluate_davis([found], [truth]).j
    0.5
    """
    if isinstance(predictions, str | os.PathLike):
        videos, subset_of = _from_folders(Path(predictions), Path(truths), subset)
    elif subset:
        raise ValueError("subset applies to folders; of sequences, pass the videos to be scored")
    else:
        videos, subset_of = _from_sequences(predictions, truths), None
    work = track(thread_map(_score_video, videos, n_jobs), "Scoring videos", len(videos))
    objects = {name: frames for video in work for name, frames in video.items()}
    statistics = np.mean(list(map(_statistics, objects.values())), axis=0)
    j, f, j_recall, f_recall, j_decay, f_decay = statistics.ravel().tolist()
    means = {name: tuple(frames.mean(axis=0).tolist()) for name, frames in objects.items()}
    return DavisScores((j + f) / 2, j, f, j_recall, f_recall, j_decay, f_decay, means, subset_of)


def _score_video(video: _Video) -> Mapping[str, np.ndarray]:
    """For each object, J and F by frame."""
    numbers = [int(number) for number in np.unique(video.first) if number]
    if numbers != [_VOID]:  # DAVIS 2016 marks its one object with 255.
        numbers = [number for number in numbers if number != _VOID]
    if not (numbers and len(video.true)):
        raise ValueError(f"video {video.name} needs an object in its first frame, and three frames")
    rows = []
    for index, frames in enumerate(zip(video.found, video.true, strict=True), 1):
        found, true = map(np.asarray, frames)
        if len(numbers) == 1 and any(((found == 0) | (found == one)).all() for one in (1, _VOID)):
            found = numbers[0] * (found != 0)
        try:
            check_shapes(found, true)
            if strangers := np.setdiff1d(found[found != 0], [*numbers, _VOID]).tolist():
                raise ValueError(f"the prediction holds {strangers[0]}, which is no object")
            masks = [(found == number, true == number) for number in numbers]
            rows.append([(mask_iou(*pair), davis_f(*pair)) for pair in masks])
        except ValueError as error:
            raise ValueError(f"video {video.name}, frame {index}: {error}") from error
    names = [f"{video.name}_{1 if number == _VOID else number}" for number in numbers]
    return dict(zip(names, np.swapaxes(rows, 0, 1), strict=True))


def _statistics(frames: np.ndarray) -> list[np.ndarray]:
    """The mean, recall and decay of each column. Neighbouring quarters share a frame."""
    ends = np.floor(np.linspace(0, len(frames) - 1, 5) + 0.5).astype(int)
    decay = frames[: ends[1] + 1].mean(axis=0) - frames[ends[3] :].mean(axis=0)
    return [frames.mean(axis=0), np.mean(frames > 0.5, axis=0), decay]


def _from_sequences(predictions: Any, truths: Any) -> list[_Video]:
    found, true = check_sequence(predictions, "predictions"), check_sequence(truths, "truths")
    if list(map(len, found)) != list(map(len, true)):
        raise ValueError("the predictions and truths differ in their number of videos or frames")
    return [_Video(str(i), found[i][1:-1], true[i][1:-1], true[i][0]) for i in range(len(true))]


def _from_folders(predictions: Path, truths: Path, subset: bool) -> tuple[list[_Video], int | None]:
    found, true = (
        {one.name: one for one in sorted(top.iterdir()) if one.is_dir() and list_files(one)}
        for top in (predictions, truths)
    )
    if not found:
        raise ValueError(f"{predictions} must hold a subfolder of masks for each video")
    refuse_unpaired([found[name] for name in found if name not in true], truths)
    if not subset:
        hint = "; to score only the videos that have masks, use --subset"
        refuse_unpaired([true[name] for name in true if name not in found], predictions, hint)
    videos = []
    for name, folder in found.items():
        first, *labels = list_files(true[name])
        masks, labels = {stem_key(file): file for file in list_files(folder)}, labels[:-1]
        refuse_unpaired([file for file in labels if stem_key(file) not in masks], folder)
        files = [masks[stem_key(file)] for file in labels]
        frames = LazySequence(_read_numbers, files), LazySequence(_read_numbers, labels)
        videos.append(_Video(name, *frames, _read_numbers(first)))
    return videos, len(true) if len(true) > len(found) else None


def _read_numbers(path: Path) -> np.ndarray:
    """A mask's palette indices, or else its grey values."""
    with reading(path) as file:
        raster = decode(file)
        if raster.lossy or (raster.indices is None and not is_grey(raster.colour)):
            raise ValueError("a mask must be a palette or grey PNG, to keep the objects' numbers")
    return raster.colour[..., 0] if raster.indices is None else raster.indices
