"""Decoding a video's frames in order. Nothing seeks, because seeking in a video is inexact.

A file's outer structure is checked first: FFmpeg follows playlists to other files and hosts, and
ends a cut file as if it were whole.
"""

import os
import struct
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageSequence

from learnseg._checks import check_image, over_white
from learnseg.io.decoding import decode_picture
from learnseg.io.orientation import upright

_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
# MPEG program streams, ASF, FLV, Ogg, Y4M and MXF.
_OTHERS = (b"\0\0\1\xba", b"\x30\x26\xb2\x75", b"FLV\1", b"OggS", b"YUV4MPEG2", b"\x06\x0e\x2b\x34")
_UNKNOWN_LENGTH = 2**32 - 1


def check_container(file: Path) -> None:
    """Raise ValueError unless the file is a video container with all the bytes that it declares."""
    with file.open("rb") as stream:
        size, head = os.fstat(stream.fileno()).st_size, stream.read(1024)
        if head[4:8] in _BOXES:
            declared = _end_of_boxes(stream, size)
        elif head[:4] == b"RIFF" and head[8:12] == b"AVI ":
            declared = _end_of_chunks(stream)
        elif head.startswith(_MATROSKA):
            declared = _end_of_segment(head)
        elif head.startswith(_OTHERS) or _is_transport_stream(head):
            return
        else:
            raise ValueError("not a video in a known format, such as MP4, MOV, AVI, MKV or WebM")
    if declared > size:
        raise ValueError(f"the video is cut short: it has {size} of at least {declared} bytes")


def _is_transport_stream(head: bytes) -> bool:
    # Camcorders put a time stamp before each packet.
    return head[::188][:4] == b"GGGG" or head[4::192][:4] == b"GGGG"


def _end_of_boxes(stream: BinaryIO, size: int) -> int:
    end, indexed = 0, False
    while end < size:
        stream.seek(end)
        head = stream.read(16)
        indexed |= head[4:8] == b"moov"
        length = int.from_bytes(head[:4])
        length = int.from_bytes(head[8:]) if length == 1 else length
        # Phones append data of their own, which only looks like a box that is too long.
        if length < 8 or (end + length > size and head[4:8] not in (b"mdat", b"moov", b"moof")):
            break
        end += length
    if end <= size and not indexed:
        raise ValueError("the video is damaged or unfinished: it has no index")
    return end


def _end_of_chunks(stream: BinaryIO) -> int:
    end = stream.seek(0)
    while (head := stream.read(8))[:4] == b"RIFF":
        if (length := int.from_bytes(head[4:], "little")) == _UNKNOWN_LENGTH:
            break
        end += 8 + length
        stream.seek(end + end % 2)
    return end


def _end_of_segment(head: bytes) -> int:
    start = head.find(_SEGMENT) + len(_SEGMENT)
    if not len(_SEGMENT) <= start < len(head):
        return 0
    # The length's leading zeros count its bytes. All ones, as live recorders write, is unknown.
    width = 9 - head[start].bit_length()
    unknown = 2 ** (7 * width) - 1
    length = int.from_bytes(head[start : start + width]) & unknown
    return 0 if length == unknown else start + width + length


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
