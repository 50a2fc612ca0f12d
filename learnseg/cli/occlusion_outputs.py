"""The files of `learnseg occlusions`: their pictures, their names, and which may be replaced."""

import hashlib
import io
import re
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageColor

from learnseg import __version__
from learnseg.cli.batch import check_own_image
from learnseg.features.intensity import fit_window, to_uint8
from learnseg.grouping.proposals import Proposal
from learnseg.io import atomic_write, check_writable, list_files
from learnseg.io.folders import stem_key
from learnseg.io.frames import Frames
from learnseg.io.images import stamped_notes
from learnseg.occlusion import OcclusionAnalysis
from learnseg.occlusion.discovery import objects_from
from learnseg.registry import list_methods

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
_STAMP = "learnseg-occlusions"


class OcclusionFiles:
    """Each PNG bears a stamp of its frames and model, so a later run can tell if it still holds."""

    def __init__(self, frames: Frames, folder: Path, model: str, objects: bool) -> None:
        self.frames = frames
        self._all_folders = [folder, folder / "overlays", folder / "objects"]
        self._folders = self._all_folders if objects else self._all_folders[:2]
        sources = frames.files or [frames.path]
        states = [_state(file) for file in sources]
        made_by = model if model in list_methods(ready=True) else _state(Path(model))
        self._stamp = hashlib.sha256(ascii([__version__, made_by, states]).encode()).hexdigest()
        self._inputs = {file.resolve() for file in sources}
        self._numbers = {stem_key(file): number for number, file in enumerate(frames.files)}

    def paths(self, number: int) -> list[Path]:
        """Where a frame's map, overlay and perhaps objects go."""
        files = self.frames.files
        stem = files[number].stem if files else f"{self.frames.path.stem}_{number:06}"
        return [folder / f"{stem}.png" for folder in self._folders]

    def check(self, only: int | None) -> list[Path]:
        """Raise unless this frame, or all, can be written safely. Return the outdated files."""
        for path in self.paths(only or 0):
            if path.parent.resolve() == self.frames.path.resolve():
                raise ValueError(f"{path.parent} holds the input frames; choose another folder")
            check_writable(path)
        stale = []
        for folder in filter(Path.is_dir, self._all_folders):
            for file in list_files(folder, {".png"}):
                number = self._number(file)
                if number is None and not self.frames.files:
                    continue  # Its name tells it from this video's results.
                stamp = _stamp_of(file)
                if folder in self._folders and self._is_written(number, only):
                    self._check_replaceable(file)
                    if stamp != self._stamp:
                        stale.append(file)
                elif stamp not in (None, self._stamp):
                    raise ValueError(
                        f"{file} comes from other frames or another model, and would stay among "
                        "the new results; remove the earlier ones, or choose another folder"
                    )
        return stale

    def encode(self, picture: Image.Image) -> bytes:
        """A stamped PNG, lightly compressed for speed."""
        notes, stream = stamped_notes(picture, "occlusions"), io.BytesIO()
        notes.add_text(_STAMP, self._stamp)
        picture.save(stream, "PNG", pnginfo=notes, compress_level=3)
        return stream.getvalue()

    def write(self, number: int, encoded: list[bytes]) -> None:
        """Save a frame's files."""
        for path, content in zip(self.paths(number), encoded, strict=True):
            with atomic_write(path) as stream:
                stream.write(content)

    def _number(self, file: Path) -> int | None:
        """The frame that a result of this name would belong to."""
        if self.frames.files:
            return self._numbers.get(stem_key(file))
        match = re.fullmatch(re.escape(stem_key(self.frames.path)) + r"_(\d{6})", stem_key(file))
        return int(match[1]) if match else None

    def _is_written(self, number: int | None, only: int | None) -> bool:
        return number is not None and (
            number < len(self.frames) if only is None else number == only
        )

    def _check_replaceable(self, file: Path) -> None:
        if file.resolve() in self._inputs:
            raise ValueError(f"the input {file} would be overwritten; choose another folder")
        check_own_image(file, "occlusions")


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


def _state(file: Path) -> tuple[str, int, int]:
    status = file.stat()
    return str(file.resolve()), status.st_size, status.st_mtime_ns


def _stamp_of(file: Path) -> str | None:
    try:
        with Image.open(file) as picture:
            return picture.info.get(_STAMP)
    except (OSError, Image.DecompressionBombError):
        return None
