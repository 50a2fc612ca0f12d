"""A video, an animation or a folder of images as one lazy sequence of frames."""

import operator
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from learnseg._lazy import LazySequence
from learnseg.io.decoding import is_tiff, stack_sizes, tiff_slices, with_slices
from learnseg.io.files import PathLike, reading
from learnseg.io.folders import IMAGE_SUFFIXES, files_by_stem, list_files
from learnseg.io.images import read_image
from learnseg.io.video import (
    MAX_FRAMES,
    Steps,
    animation_steps,
    check_frame_size,
    declared_length,
    video_steps,
)

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
    | {".apng", ".gif", ".tif", ".tiff", ".webp"}
)
# Indexing keeps this many frames, so that a step back need not decode from the start.
_KEPT = 8


def read_frames(path: PathLike) -> "Frames":
    """Open a video, an animation or a folder of images. Frames are decoded as they are used.

    Parameters
    ----------
    path : path
        A local video file; a GIF, WebP or PNG animation; a TIFF with several pages; or a folder,
        whose images are taken in natural order: 2 before 10.

    Returns
    -------
    sequence of ndarray
        Upright frames of one shape, numbered from 0. A TIFF's keep their channels and depth. A loop
        over them takes constant memory. Indices are exact: a video is decoded up to the frame, and
        to its end for `len`.

    Raises
    ------
    ValueError
        If the file is no video, cut short or too large; or on reaching a frame that is damaged or
        differs in size. The message starts with the path.

    Examples
    --------
    >>> import tempfile
    >>> from learnseg.io import write_image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for number in (10, 2):
    ...         write_image(f"{folder}/{number}.png", np.full((4, 6), number, np.uint8))
    ...     [int(frame.max()) for frame in read_frames(folder)]
    [2, 10]
    """
    path = Path(path)
    if path.is_dir():
        files = _folder_files(path)
        return _Images(path, files, files)
    return (
        _Images(path, [], _stack_slices(path)) if path.is_file() and is_tiff(path) else _File(path)
    )


class Frames(Sequence[np.ndarray]):
    """What `read_frames` returns. Threads may share it, and it pickles as its path.

    Attributes
    ----------
    path : Path
    files : list of Path
        A folder's images; empty for a video.
    """

    def __init__(self, path: Path, files: list[Path]) -> None:
        self.path, self.files = path, files
        self._first: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return read_frames, (self.path.absolute(),)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            ends = index.start or 0, -1 if index.stop is None else index.stop, index.step or 1
            stop = self.count_to(index.stop) if min(ends) >= 0 else len(self)
            return LazySequence(self._frame, range(stop)[index])
        number = operator.index(index)
        number += len(self) if number < 0 else 0
        if number < 0 or (frame := self._frame(number)) is None:
            raise IndexError(f"{self.path} has no frame {index}: it has {len(self)}, from 0")
        return frame

    def count_to(self, limit: int) -> int:
        """`min(len(self), limit)`, without decoding further than that."""
        return min(len(self), limit)

    def estimate_length(self) -> int | None:
        """A quick guess at the number of frames, for a progress bar."""
        return len(self)

    def _frame(self, number: int) -> Any:
        """The frame, or None past the end."""
        raise NotImplementedError

    def _like_first(self, frame: np.ndarray, name: str, first_name: str) -> np.ndarray:
        check_frame_size(*frame.shape[:2])
        if self._first is None:
            self._first = frame
        first = self._first
        if frame.shape[:2] != first.shape[:2]:
            raise ValueError(
                f"{name} is {frame.shape[1]}×{frame.shape[0]} "
                f"but {first_name} is {first.shape[1]}×{first.shape[0]}"
            )
        # Encoders store a frame as grey if it happens to be, as a black one is.
        if frame.ndim == 2 and first.ndim == 3:
            return np.repeat(frame[..., None], first.shape[2], axis=2)
        return frame


def _folder_files(folder: Path) -> list[Path]:
    files = list_files(folder, IMAGE_SUFFIXES)
    if not files:
        raise ValueError(f"{folder} holds no images; name one video, or one folder of frames")
    return list(files_by_stem(files).values())


def _stack_slices(stack: Path) -> list[Path]:
    with reading(stack):
        if len(tiff_slices(stack)) > 1 and len(sizes := stack_sizes(stack)) > 1:
            raise ValueError(
                f"its {' × '.join(map(str, sizes))} slices run along several axes, such as time "
                "and depth; save one plane, or a projection, over time"
            )
    return with_slices([stack])


class _Images(Frames):
    """The files of a folder, or the slices of a stack."""

    def __init__(self, path: Path, files: list[Path], images: list[Path]) -> None:
        super().__init__(path, files)
        if len(images) > MAX_FRAMES:
            raise ValueError(f"{path} is over the limit of {MAX_FRAMES:,} frames")
        self._images = images
        _check_declared_size(files[0] if files else path)
        self._frame(0)

    def __len__(self) -> int:
        return len(self._images)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self._frame, range(len(self)))

    def _frame(self, number: int) -> Any:
        if number >= len(self):
            return None
        _check_declared_size(self._images[number])
        frame = read_image(self._images[number])
        try:
            return self._like_first(frame, self._images[number].name, self._images[0].name)
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from error


class _File(Frames):
    def __init__(self, path: Path) -> None:
        super().__init__(path, [])
        if ":/" in str(path) and not path.exists():
            raise FileNotFoundError(f"{path}: no such file; only local files are read")
        if path.exists() and not path.is_file():
            raise ValueError(f"{path}: not an ordinary file")
        self._is_picture = path.suffix.lower() in IMAGE_SUFFIXES | {".apng"}
        self._length: int | None = None
        self._lock = threading.Lock()
        self._cursor: Steps | None = None
        self._position = 0
        self._recent: dict[int, np.ndarray] = {}
        with closing(self._steps()) as steps:
            next(steps)()

    def __len__(self) -> int:
        return self.count_to(MAX_FRAMES + 1)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (pixels() for pixels in self._steps())

    def count_to(self, limit: int) -> int:
        if self._length is not None:
            return min(self._length, limit)
        with closing(self._steps()) as steps:
            return sum(1 for _ in islice(steps, min(limit, MAX_FRAMES + 1)))

    def estimate_length(self) -> int | None:
        return self._length or (None if self._is_picture else declared_length(self.path))

    def _frame(self, number: int) -> Any:
        with self._lock:
            if number not in self._recent:
                # Taken out meanwhile, so that after an error the next call starts afresh.
                cursor, self._cursor = self._cursor, None
                if cursor is None or number < self._position:
                    cursor, self._position = self._steps(), 0
                for pixels in islice(cursor, min(number, MAX_FRAMES) + 1 - self._position):
                    if number - self._position < _KEPT:
                        kept = list(self._recent.items())[1 - _KEPT :]
                        self._recent = {**dict(kept), self._position: pixels()}
                    self._position += 1
                self._cursor = cursor
            return self._recent[number].copy() if number in self._recent else None

    def _steps(self) -> Steps:
        decoder = animation_steps if self._is_picture else video_steps
        with reading(self.path) as file, closing(decoder(file)) as steps:
            number = -1
            for number, pixels in enumerate(steps):
                if number == MAX_FRAMES:
                    raise ValueError(f"over the limit of {MAX_FRAMES:,} frames")
                yield partial(self._checked, pixels, number)
            self._length = number + 1

    def _checked(self, pixels: Any, number: int) -> np.ndarray:
        with reading(self.path):
            return self._like_first(pixels(), f"frame {number}", "frame 0")


def _check_declared_size(file: Path) -> None:
    """What Pillow cannot open is left to `read_image`, and to the check on decoded frames."""
    with (
        suppress(OSError, Image.DecompressionBombError),
        Image.open(file) as picture,
        reading(file),
    ):
        check_frame_size(picture.height, picture.width)


def sliding_windows(
    frames: Iterable[np.ndarray], reach: int
) -> Generator[tuple[int, list[np.ndarray], int], None, None]:
    """Yield each frame's number, the frames within `reach` of it, and its place among them.

    Examples
    --------
    >>> list(sliding_windows("abc", 1))
    [(0, ['a', 'b'], 0), (1, ['a', 'b', 'c'], 1), (2, ['b', 'c'], 1)]
    """
    stream = iter(frames)
    window, place = deque(islice(stream, reach + 1)), 0
    for number in count():
        if place == len(window):
            return
        yield number, list(window), place
        window.extend(islice(stream, 1))
        if place < reach:
            place += 1
        else:
            window.popleft()
