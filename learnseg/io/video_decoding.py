"""Decoding a file's frames in order. Nothing seeks, as seeking in a video is inexact."""

import os
import struct
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from learnseg._checks import check_image, over_white
from learnseg.io.containers import check_container
from learnseg.io.decoding import decode_picture
from learnseg.io.orientation import upright

MAX_FRAMES = 1_000_000
MAX_FRAME_PIXELS = 36_000_000

# Each step is one frame. Calling it, before the next step, gives the pixels; skipping is cheaper.
Steps = Generator[Callable[[], np.ndarray], None, None]

# A failed frame that is followed by a good one within this many is damage, and not the end.
_RETRIES = 30


def check_frame_size(height: int, width: int) -> None:
    """Refuse a frame that has more than `MAX_FRAME_PIXELS`."""
    if height * width > MAX_FRAME_PIXELS:
        raise ValueError(
            f"a frame has {width}×{height} pixels, over the limit of "
            f"{MAX_FRAME_PIXELS // 10**6} megapixels"
        )


def animation_steps(file: Path) -> Steps:
    """The frames of a GIF, WebP or PNG animation, or the pages of a TIFF."""
    try:
        with Image.open(file) as picture:
            for page in ImageSequence.Iterator(picture):
                check_frame_size(page.height, page.width)
                yield partial(_page_pixels, page)
    except (IndexError, OSError, struct.error) as error:
        raise ValueError("not an animation in a known format, or damaged or cut short") from error


def video_steps(file: Path) -> Steps:
    """The frames of a video, upright and in RGB order."""
    capture = _open(file)
    try:
        count = 0
        while capture.grab():
            yield partial(_grabbed_pixels, capture, count)
            count += 1
        if any(capture.grab() for _ in range(_RETRIES)):
            raise ValueError(f"the video is damaged at frame {count}")
        if count == 0:
            raise ValueError("no frame can be decoded; the video is damaged or its codec unknown")
    finally:
        capture.release()


def declared_length(file: Path) -> int | None:
    """The number of frames according to a video's header, which may be wrong."""
    import cv2

    count = _open(file).get(cv2.CAP_PROP_FRAME_COUNT)
    return int(count) if 0 < count <= MAX_FRAMES else None


def _open(file: Path) -> Any:
    import cv2

    check_container(file)
    # An absolute path cannot be taken for an address.
    name = str(file.absolute())
    if name.encode(errors="replace").decode() != name:
        raise ValueError("OpenCV opens only paths that are valid UTF-8; rename the file")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # Read when FFmpeg is first used.
    log: Any = getattr(cv2.utils, "logging", cv2)  # Its home differs between OpenCV 4 and 5.
    level = log.getLogLevel()
    log.setLogLevel(0)
    try:
        capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    finally:
        log.setLogLevel(level)
    if not capture.isOpened():
        raise ValueError("the video is damaged or unfinished, or has no picture in a known codec")
    sides = cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_WIDTH
    check_frame_size(*(int(capture.get(side)) for side in sides))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    return capture


def _grabbed_pixels(capture: Any, number: int) -> np.ndarray:
    import cv2

    decoded, pixels = capture.retrieve()
    if not decoded:
        raise ValueError(f"the video is damaged at frame {number}")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def _page_pixels(page: Image.Image) -> np.ndarray:
    raster = decode_picture(page)
    pixels = check_image(over_white(raster.colour, raster.alpha))
    return upright(pixels[..., 0] if pixels.shape[2] == 1 else pixels, raster.orientation)
