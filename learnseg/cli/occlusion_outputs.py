"""The files of `learnseg occlusions`: their names and their pictures."""

import io
import re
from collections.abc import Iterable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageColor

from learnseg.features.intensity import to_uint8
from learnseg.grouping.proposals import Candidates
from learnseg.io import atomic_write
from learnseg.io.decoding import is_tiff
from learnseg.io.folders import stem_key
from learnseg.io.forms import ResultTiff, read_form
from learnseg.io.frames import Frames
from learnseg.io.outputs import Claim, OutputFolder, content_digest
from learnseg.occlusion import OcclusionAnalysis
from learnseg.occlusion.clips import shared_window

_LINE, _ARROW, _HALO = (255, 235, 0), (255, 30, 30), (255, 255, 255)
# A line fades in between these probabilities.
_FAINTEST, _FULL = 0.15, 0.5
_LEAST_CONFIDENCE = 0.1
# Sizes are in pixels at this diagonal, and grow with the frame.
_DIAGONAL = 1000
_ARROW_LENGTH, _ARROW_GAP = 20, 28
# The first object is not white: `read_labels` takes a grey palette for shades, not numbers.
_COLOURS = (
    *("red", "white", "lime", "dodgerblue", "yellow"),
    *("magenta", "cyan", "orange", "pink", "olive"),
)
_PALETTE = np.array([(0, 0, 0), *islice(cycle(map(ImageColor.getrgb, _COLOURS)), 254)], np.uint8)
_MAPS, _OVERLAYS, _OBJECTS = "", "overlays/", "objects/"


class FrameResult(NamedTuple):
    """A frame's map and its PNGs by folder. `seen` says if the model was trained on it."""

    number: int
    moving: bool
    boundaries: np.ndarray
    pictures: dict[str, bytes]
    seen: bool
    candidates: Candidates | None


class OcclusionFiles:
    """A clip's files. All are made from the whole clip, so none outlasts a change to it.

    A whole TIFF stack gives a stack of maps and one of objects. All else is a PNG a frame.
    """

    def __init__(
        self, frames: Frames, output: OutputFolder, only: int | None, objects: bool
    ) -> None:
        self.frames, self.output = frames, output
        folders = [_MAPS, _OVERLAYS, *[_OBJECTS] * objects]
        if frames.path.resolve() in [(output.path / folder).resolve() for folder in folders]:
            raise ValueError(f"{frames.path} holds the input frames; choose another folder")
        stacked = only is None and not frames.files and is_tiff(frames.path)
        self._folders = [_OVERLAYS] if stacked else folders
        self._stacks = {f: f"{f}{frames.path.stem}.tif" for f in folders if f not in self._folders}
        # A folder's frames are named after themselves, and the folder may be renamed.
        item = stem_key(frames.files[0] if frames.files else frames.path)
        files = self.names(only) if only is not None else self._all_names()
        files += self._stacks.values()
        self._claim = Claim(item, lambda: [content_digest(*frames.files or [frames.path])], files)
        output.check([self._claim])

    def names(self, number: int) -> list[str]:
        """A frame's PNGs."""
        files = self.frames.files
        stem = files[number].stem if files else f"{self.frames.path.stem}_{number:06}"
        return [f"{folder}{stem}.png" for folder in self._folders]

    def encode(self, image: np.ndarray, found: OcclusionAnalysis) -> dict[str, bytes]:
        """The PNGs that depend on this frame alone."""
        pictures = {_OVERLAYS: draw_occlusions(image, found.boundaries, found.front)}
        if _MAPS in self._folders:
            pictures[_MAPS] = np.rint(found.boundaries * np.float32(255)).astype(np.uint8)
        return {folder: _png(Image.fromarray(pixels)) for folder, pixels in pictures.items()}

    def write(self, results: Iterable[tuple[FrameResult, np.ndarray | None]]) -> None:
        """Save each frame with its objects. With the first files, the outdated ones all go."""
        if self._stacks:
            return self._write_stacks(results)
        for result, numbers in results:
            objects = {} if numbers is None else {_OBJECTS: _png(_object_picture(numbers))}
            seen = partial(_slices_seen, [result.seen])
            with self.output.writing(self._claim, seen=seen) as drafts:
                self._write_pngs(drafts, result.number, result.pictures | objects)
        return None

    def _write_stacks(self, results: Iterable[tuple[FrameResult, np.ndarray | None]]) -> None:
        form = read_form(self.frames.path)
        seen: list[bool] = []
        with self.output.writing(self._claim, seen=partial(_slices_seen, seen)) as drafts:
            stacks = {
                folder: ResultTiff(drafts / name, form, rounded=True)
                for folder, name in self._stacks.items()
            }
            for result, numbers in results:
                self._write_pngs(drafts, result.number, result.pictures)
                stacks[_MAPS].add(result.boundaries, None)
                if numbers is not None:
                    stacks[_OBJECTS].add(numbers, None)
                seen.append(result.seen)
            for stack in stacks.values():
                stack.save()

    def _write_pngs(self, drafts: Path, number: int, pictures: dict[str, bytes]) -> None:
        for folder, name in zip(self._folders, self.names(number), strict=True):
            with atomic_write(drafts / name) as stream:
                stream.write(pictures[folder])

    def _all_names(self) -> list[str]:
        numbers = set(range(len(self.frames.files) or 1))
        if not self.frames.files:
            # A video's length is known only once it is decoded, so look at what is in the way.
            pattern = re.compile(re.escape(self.frames.path.stem) + r"_(\d{6})\.png")
            files = (file for f in self._folders for file in (self.output.path / f).glob("*.png"))
            numbers |= {int(match[1]) for file in files if (match := pattern.fullmatch(file.name))}
        return [name for number in sorted(numbers) for name in self.names(number)]


def _slices_seen(seen: list[bool], name: str) -> list[int]:
    return np.flatnonzero(seen).tolist()


def _png(picture: Image.Image) -> bytes:
    """A PNG, lightly compressed for speed."""
    stream = io.BytesIO()
    picture.save(stream, "PNG", compress_level=3)
    return stream.getvalue()


def draw_occlusions(image: np.ndarray, boundaries: np.ndarray, front: np.ndarray) -> np.ndarray:
    """The dimmed frame in RGB, with yellow boundaries and red arrows toward the nearer side."""
    pixels = to_uint8(image, shared_window([image]))
    dimmed = 0.7 * pixels[..., [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]].astype(np.float32)
    scale = max(float(np.hypot(*boundaries.shape)) / _DIAGONAL, 0.5)
    opacity = np.clip((boundaries - _FAINTEST) / (_FULL - _FAINTEST), 0, 1).astype(np.float32)
    opacity = cv2.dilate(opacity, np.ones((round(2 * scale),) * 2, np.uint8))[..., None]
    picture = (dimmed + opacity * (np.array(_LINE, np.float32) - dimmed)).astype(np.uint8, "C")
    arrows = []
    for row, column in _arrow_feet(boundaries, front, round(_ARROW_GAP * scale)):
        down, right = front[row, column] * _ARROW_LENGTH * scale / np.hypot(*front[row, column])
        arrows.append(((column, row), (round(column + right), round(row + down))))
    width = round(2 * scale)
    for colour, thickness in (_HALO, 2 * width), (_ARROW, width):
        for foot, tip in arrows:
            cv2.arrowedLine(picture, foot, tip, colour, thickness, cv2.LINE_AA, tipLength=0.35)
    return picture


def _arrow_feet(boundaries: np.ndarray, front: np.ndarray, gap: int) -> list[tuple[int, int]]:
    """The surest points of the boundaries, at least `gap` apart."""
    rows, columns = np.nonzero(boundaries >= (_FAINTEST + _FULL) / 2)
    confidence = np.hypot(*front[rows, columns].T)
    order = np.argsort(-confidence * boundaries[rows, columns], kind="stable")
    order = order[confidence[order] >= _LEAST_CONFIDENCE]
    taken, feet = np.zeros(boundaries.shape, np.uint8), []
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if not taken[row, column]:
            feet.append((row, column))
            cv2.circle(taken, (column, row), gap, (1,), cv2.FILLED)
    return feet


def _object_picture(numbers: np.ndarray) -> Image.Image:
    """A palette image, or 16-bit grey for numbers that no palette holds."""
    if numbers.max() >= len(_PALETTE):
        return Image.fromarray(numbers.astype(np.uint16))
    picture = Image.fromarray(numbers.astype(np.uint8))
    picture.putpalette(_PALETTE[: max(numbers.max(), len(_COLOURS)) + 1].tobytes())
    return picture
