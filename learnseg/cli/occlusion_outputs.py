"""The files of `learnseg occlusions`: their names and their pictures."""

import io
import re

import cv2
import numpy as np
from PIL import Image, ImageColor

from learnseg.features.intensity import fit_window, to_uint8
from learnseg.grouping.proposals import Proposal
from learnseg.io import atomic_write
from learnseg.io.folders import stem_key
from learnseg.io.frames import Frames
from learnseg.io.outputs import Claim, OutputFolder, content_digest
from learnseg.occlusion import OcclusionAnalysis
from learnseg.occlusion.discovery import objects_from

_LINE, _ARROW, _HALO = (255, 235, 0), (255, 30, 30), (255, 255, 255)
# A line fades in between these probabilities.
_FAINTEST, _FULL = 0.15, 0.5
_LEAST_CONFIDENCE = 0.1
# Sizes are in pixels at this diagonal, and grow with the frame.
_DIAGONAL = 1000
_ARROW_LENGTH, _ARROW_GAP = 20, 28
_MOST_SHARED, _LEAST_OF_BEST = 0.2, 0.5
# The first object is not white: `read_labels` takes a grey palette for shades, not numbers.
_PALETTE = (
    *("black", "red", "white", "lime", "dodgerblue", "yellow"),
    *("magenta", "cyan", "orange", "pink", "olive"),
)
_FOLDERS = ("", "overlays/", "objects/")


class OcclusionFiles:
    """A clip's files. All are made from the whole clip, so none outlasts a change to it."""

    def __init__(
        self, frames: Frames, output: OutputFolder, only: int | None, objects: bool
    ) -> None:
        self.frames, self.output = frames, output
        self._folders = _FOLDERS if objects else _FOLDERS[:2]
        if frames.path.resolve() in [(output.path / folder).resolve() for folder in self._folders]:
            raise ValueError(f"{frames.path} holds the input frames; choose another folder")
        # A folder's frames are named after themselves, and the folder may be renamed.
        item = stem_key(frames.files[0] if frames.files else frames.path)
        files = self.names(only) if only is not None else self._all_names()
        self._claim = Claim(item, lambda: [content_digest(*frames.files or [frames.path])], files)
        output.check([self._claim])

    def names(self, number: int) -> list[str]:
        """A frame's map, overlay and perhaps objects."""
        files = self.frames.files
        stem = files[number].stem if files else f"{self.frames.path.stem}_{number:06}"
        return [f"{folder}{stem}.png" for folder in self._folders]

    def write(self, number: int, encoded: list[bytes], seen: bool) -> None:
        """Save a frame's files. With the first, the clip's outdated ones all go."""
        with self.output.writing(self._claim, seen=lambda _: [0] * seen) as drafts:
            for name, content in zip(self.names(number), encoded, strict=True):
                with atomic_write(drafts / name) as stream:
                    stream.write(content)

    def _all_names(self) -> list[str]:
        numbers = set(range(len(self.frames.files) or 1))
        if not self.frames.files:
            # A video's length is known only once it is decoded, so look at what is in the way.
            pattern = re.compile(re.escape(self.frames.path.stem) + r"_(\d{6})\.png")
            files = (file for f in self._folders for file in (self.output.path / f).glob("*.png"))
            numbers |= {int(match[1]) for file in files if (match := pattern.fullmatch(file.name))}
        return [name for number in sorted(numbers) for name in self.names(number)]


def encode_png(picture: Image.Image) -> bytes:
    """A PNG, lightly compressed for speed."""
    stream = io.BytesIO()
    picture.save(stream, "PNG", compress_level=3)
    return stream.getvalue()


def picture_frame(image: np.ndarray, found: OcclusionAnalysis, objects: bool) -> list[Image.Image]:
    """The map, the overlay and, if asked, a palette image with the k-th best object at index k."""
    grey = np.rint(np.clip(found.boundaries, 0, 1) * np.float32(255)).astype(np.uint8)
    overlay = draw_occlusions(image, found.boundaries, found.front)
    pictures = [Image.fromarray(grey), Image.fromarray(overlay)]
    if objects:
        proposals = objects_from(found, image, max_objects=len(_PALETTE) - 1)
        pictures.append(_object_map(proposals, grey.shape))
    return pictures


def draw_occlusions(image: np.ndarray, boundaries: np.ndarray, front: np.ndarray) -> np.ndarray:
    """The dimmed frame in RGB, with yellow boundaries and red arrows toward the nearer side."""
    pixels = to_uint8(image, fit_window([image]))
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


def _object_map(proposals: list[Proposal], shape: tuple[int, ...]) -> Image.Image:
    """Number the proposals that are neither weak nor another version of a better one."""
    numbers = np.zeros(shape, np.uint8)
    for one in proposals:
        shared = np.count_nonzero(numbers[one.mask])
        distinct = shared <= _MOST_SHARED * min(one.mask.sum(), np.count_nonzero(numbers))
        if distinct and one.score >= _LEAST_OF_BEST * proposals[0].score:
            numbers[one.mask & (numbers == 0)] = numbers.max() + 1
    picture = Image.fromarray(numbers)
    picture.putpalette([level for colour in _PALETTE for level in ImageColor.getrgb(colour)])
    return picture
