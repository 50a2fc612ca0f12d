"""Decoding a video's frames in order. Nothing seeks, because seeking in a video is inexact."""

import logging
import math
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from learnseg.io.containers import check_container, sound_offsets
from learnseg.io.decoding import decode_picture
from learnseg.io.images import shown_pixels

logger = logging.getLogger("learnseg")

MAX_FRAMES = 1_000_000
MAX_FRAME_PIXELS = 36_000_000

# Each step is one frame. Calling it, before the next step, gives the pixels; skipping is cheaper.
Steps = Generator[Callable[[], np.ndarray], None, None]

_UNINDEXED = ("asf", "flv", "mpeg", "mpegts", "mxf", "ogg")


def check_frame_size(height: int, width: int) -> None:
    """Refuse a frame that has more than `MAX_FRAME_PIXELS`."""
    if height * width > MAX_FRAME_PIXELS:
        raise ValueError(
            f"a frame has {width}×{height} pixels, over the limit of "
            f"{MAX_FRAME_PIXELS // 10**6} megapixels"
        )


def animation_steps(file: Path) -> Steps:
    """The frames of a GIF, WebP or PNG animation."""
    try:
        with Image.open(file) as picture:
            for page in ImageSequence.Iterator(picture):
                check_frame_size(page.height, page.width)
                yield partial(_page_pixels, page)
    except (IndexError, OSError, struct.error) as error:
        raise ValueError("not an animation in a known format, or damaged or cut short") from error


def video_steps(file: Path) -> Steps:
    """The frames of a video, upright and in RGB order. Damage is an error when it is reached."""
    import av

    count, earlier = 0, math.inf
    with _opened(file) as stream:
        # Here a lost stretch shows only as a jump in time, and a recorder may have paused instead.
        in_doubt = stream.container.format.name in _UNINDEXED and stream.guessed_rate
        try:
            for frame in _sound_frames(stream, file):
                if in_doubt and frame.time is not None:
                    if (frame.time - earlier) * stream.guessed_rate > 1.75:
                        logger.warning("%s: frames may be missing before frame %d", file, count)
                        in_doubt = False
                    earlier = frame.time
                yield partial(_frame_pixels, frame)
                count += 1
        except (ValueError, av.FFmpegError) as error:
            reason = getattr(error, "strerror", error)
            raise ValueError(f"the video is damaged at frame {count}: {reason}") from error
    if count == 0:
        raise ValueError("no frame can be decoded; the video is damaged or its codec unknown")


def declared_length(file: Path) -> int | None:
    """The number of frames according to a video's header, which may be wrong."""
    with _opened(file) as stream:
        seconds = (stream.container.duration or 0) / 1e6
        count = stream.frames or round(seconds * (stream.average_rate or 0))
    return count if 0 < count <= MAX_FRAMES else None


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    """Give the file's main video stream."""
    import av

    check_container(file)
    # An open file, unlike a name, cannot be taken for an address or a pattern.
    with file.open("rb") as source:
        try:
            container = av.open(source, "r")
        except av.FFmpegError as error:
            raise ValueError("the video is damaged or unfinished") from error
        with container:
            stream: Any = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise ValueError("the video has no picture in a known codec")
            check_frame_size(stream.codec_context.height, stream.codec_context.width)
            # By default decoders conceal what they cannot read. H.264's marks such frames, and
            # when strict would also stop at the start of a sound clip that was cut from a film.
            if stream.codec_context.name != "h264":
                stream.codec_context.options = {"err_detect": "crccheck+explode"}
            stream.codec_context.thread_count = 1
            yield stream


def _sound_frames(stream: Any, file: Path) -> Iterator[Any]:
    checked: float = 0
    started, stored, shown = False, 0, 0
    with closing(sound_offsets(file)) as offsets:
        for number, packet in enumerate(stream.container.demux(stream)):
            # The last packet is empty, and only flushes the decoder. Cameras leave unused space
            # after it, which matters only if the frames that they declare have not all come.
            complete = number == stream.frames
            position = (packet.pos or 0) if packet.size or complete else math.inf
            while checked <= position and checked < math.inf:
                checked = next(offsets, math.inf)
            stored += packet.size > 0 and not packet.is_discard
            # A recording may begin between two key frames, with pictures that cannot be shown.
            started |= packet.is_keyframe
            if not started:
                continue
            frames = packet.decode()
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                raise ValueError("part of a picture is missing")
            shown += len(frames)
            yield from frames
    # Interlaced video may store each frame as two fields.
    if 0 < shown < stored and abs(stored - 2 * shown) > 1:
        logger.warning(
            "%s: %d stored frames give no picture, and have no number", file, stored - shown
        )


def _frame_pixels(frame: Any) -> np.ndarray:
    # Scientific cameras put 12 bits in 16, of which the top 8 would hold little.
    planes = frame.format.components
    if planes[0].bits > 8 and (frame.format.is_rgb or len(planes) == 1):
        pixels = frame.to_ndarray(format="rgb48le" if frame.format.is_rgb else "gray16le")
    else:
        pixels = frame.to_ndarray(format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        # A viewer shows the pixel (x, y) at (ax + cy, bx + dy).
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return pixels.copy()


def _page_pixels(page: Image.Image) -> np.ndarray:
    return shown_pixels(decode_picture(page))
