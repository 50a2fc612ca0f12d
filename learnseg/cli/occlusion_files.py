"""The files of `learnseg occlusions`: their names, and which of them may be replaced."""

import hashlib
import io
import re
from pathlib import Path

from PIL import Image

from learnseg import __version__
from learnseg.cli.batch import check_own_image
from learnseg.io import atomic_write, check_writable, list_files
from learnseg.io.folders import stem_key
from learnseg.io.frames import Frames
from learnseg.io.images import stamped_notes
from learnseg.models import SHIPPED_MODELS

_STAMP = "learnseg-occlusions"


class OcclusionFiles:
    """Each PNG bears a stamp of its frames and model, so a later run can tell if it still holds."""

    def __init__(self, frames: Frames, folder: Path, model: str, objects: bool) -> None:
        self.frames = frames
        self._all_folders = [folder, folder / "overlays", folder / "objects"]
        self._folders = self._all_folders if objects else self._all_folders[:2]
        sources = frames.files or [frames.path]
        states = [_state(file) for file in sources]
        made_by = model if model in SHIPPED_MODELS else _state(Path(model))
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


def _state(file: Path) -> tuple[str, int, int]:
    status = file.stat()
    return str(file.resolve()), status.st_size, status.st_mtime_ns


def _stamp_of(file: Path) -> str | None:
    try:
        with Image.open(file) as picture:
            return picture.info.get(_STAMP)
    except (OSError, Image.DecompressionBombError):
        return None
