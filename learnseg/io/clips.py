"""Clips, which are short runs of video frames, and folders of clips with their labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from learnseg.io.files import PathLike
from learnseg.io.folders import IMAGE_SUFFIXES, list_files, name_key, stem_key, subfolders
from learnseg.io.frames import VIDEO_SUFFIXES, read_frames


@dataclass(frozen=True, eq=False)
class Clip:
    """Frames in order, and the one that results refer to.

    Attributes
    ----------
    frames : sequence of ndarray
        A data set's frames are read from disk when they are indexed.
    reference : int
        An index into `frames`, from 0.

    Examples
    --------
    >>> clip = Clip(np.zeros((7, 48, 64, 3), np.uint8), reference=3)
    >>> clip.frames[clip.reference].shape
    (48, 64, 3)
    """

    frames: Sequence[np.ndarray] = field(repr=False)
    reference: int

    def __post_init__(self) -> None:
        if not 0 <= self.reference < len(self.frames):
            raise ValueError(
                f"reference {self.reference} is not one of the clip's {len(self.frames)} frames, "
                "which count from 0"
            )


_NAMING = (
    "name a label CLIP/FRAME.png or CLIP_FRAME.png, where FRAME is a video's frame number from 0, "
    "or the name of a frame's file"
)


def list_clips(folder: PathLike) -> list[Path]:
    """List a folder's videos, and then its subfolders that hold images.

    Parameters
    ----------
    folder : path
        Hidden entries and other files are left out.

    Returns
    -------
    list of Path
        At least one, each for `read_frames`.
    """
    clips = list_files(folder, VIDEO_SUFFIXES)
    clips += [entry for entry in subfolders(folder) if list_files(entry, IMAGE_SUFFIXES)]
    if not clips:
        raise ValueError(f"{folder} holds no videos and no folders of frames")
    return clips


def clip_name(clip: Path) -> str:
    """A video's stem, or a folder's whole name."""
    return clip.name if clip.is_dir() else clip.stem


def pair_frames(clips: list[Path], labels: PathLike) -> dict[tuple[Path, int], Path]:
    """Map a clip and a frame's number to its label, `CLIP/FRAME.png` or `CLIP_FRAME.png`.

    Raises
    ------
    ValueError
        Naming a label that fits no frame, or two that fit the same one.
    """
    by_name: dict[str, Path] = {}
    for clip in clips:
        if (rival := by_name.setdefault(name_key(clip_name(clip)), clip)) != clip:
            raise ValueError(f"{rival} and {clip} have the same name; rename one")
    named = [(file, *_split(file, by_name)) for file in list_files(labels)]
    for folder in subfolders(labels):
        named += [(file, name_key(folder.name), stem_key(file)) for file in list_files(folder)]
    if not named:
        raise ValueError(f"{labels} holds no labels; {_NAMING}")
    stems = {
        clip: {stem_key(file): number for number, file in enumerate(read_frames(clip).files)}
        for clip in {by_name[name] for _, name, _ in named if name in by_name}
    }
    pairs: dict[tuple[Path, int], Path] = {}
    for file, name, frame in named:
        if name not in by_name:
            raise ValueError(f"{file} fits no clip in {clips[0].parent}; {_NAMING}")
        clip = by_name[name]
        # A folder's files often count from 1, so a number would be ambiguous there.
        number = stems[clip].get(frame) if stems[clip] else _number(frame, name)
        if number is None:
            raise ValueError(f"{file} fits no frame of {clip}; {_NAMING}")
        if (rival := pairs.setdefault((clip, number), file)) != file:
            raise ValueError(f"{rival} and {file} label the same frame; keep one")
    return dict(sorted(pairs.items()))


def _split(file: Path, names: dict[str, Path]) -> tuple[str, str]:
    """The longest clip's name that the stem starts with, and the rest."""
    stem = stem_key(file)
    cuts = [mark.start() for mark in re.finditer("[ ._-]", stem) if stem[: mark.start()] in names]
    return (stem[: cuts[-1]], stem[cuts[-1] + 1 :]) if cuts else (stem, "")


def _number(frame: str, name: str) -> int | None:
    match = re.fullmatch(rf"(?:(?:frame|{re.escape(name)})[ ._-]?)?(\d+)", frame)
    return int(match[1]) if match else None
