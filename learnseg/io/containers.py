"""Checks on the outer structure of a video file.

FFmpeg follows playlists to other files and hosts, ends a cut file as if it were whole, and skips
damaged stretches without telling its caller.
"""

import math
import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import BinaryIO

_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_MATROSKA, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
# MPEG program streams, ASF, FLV, Ogg, Y4M and MXF.
_OTHERS = (b"\0\0\1\xba", b"\x30\x26\xb2\x75", b"FLV\1", b"OggS", b"YUV4MPEG2", b"\x06\x0e\x2b\x34")
_UNKNOWN_LENGTH = 2**32 - 1
_HEADER = 16  # Bytes: enough for any chunk's or element's.
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
# Matroska's elements that are entered: the segment, a cluster and a group of blocks.
_NESTING = {0x18538067, 0x1F43B675, 0xA0}
_BLOCKS = {0xA1, 0xA3}
# What else may stand beside those, from RFC 9559.
_ELEMENTS = (
    {0x1A45DFA3, 0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770}
    | {0x1254C367, 0xEC, 0xBF, 0xE7, 0x5854, 0xA7, 0xAB, 0xAF, 0xA2, 0x75A1, 0x9B, 0xFA, 0xFB}
    | {0xFD, 0xA4, 0x75A2, 0x8E, 0xC8}
)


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
    width, length = _ebml_length(head[start:])
    return 0 if length is None else start + width + length


def _ebml_length(data: bytes) -> tuple[int, int | None]:
    """A length's leading zeros count its bytes. All ones, as live recorders write, is unknown."""
    width = 9 - data[0].bit_length()
    unknown = 2 ** (7 * width) - 1
    length = int.from_bytes(data[:width]) & unknown
    return width, None if length == unknown else length


def sound_offsets(file: Path) -> Generator[int, None, None]:
    """Walk an AVI, MKV or WebM file's chain of chunks, and yield how far it is known to hold.

    Raises ValueError where it breaks. FFmpeg would go on from the next chunk that it can find.
    """
    with file.open("rb") as stream:
        size, head = os.fstat(stream.fileno()).st_size, stream.read(1024)
        if head.startswith(_MATROSKA):
            step, end = _past_element, _end_of_segment(head)
        elif head.startswith(b"RIFF"):
            step, end = _past_chunk, _end_of_chunks(stream)
        else:
            return
        offset = 0
        while offset + _HEADER <= (end if end > _HEADER else size):
            stream.seek(offset)
            length = step(stream.read(_HEADER))
            if length is None or offset + length > (end if end > _HEADER else math.inf) + 1:
                raise ValueError(f"its structure breaks at byte {offset}")
            offset += length
            yield offset


def _past_chunk(header: bytes) -> int | None:
    length = int.from_bytes(header[4:8], "little")
    if header[:4] == b"RIFF" or (header[:4] == b"LIST" and header[8:12] in (b"movi", b"rec ")):
        return 12
    return 8 + length + length % 2 if _CHUNK_NAME.match(header) else None


def _past_element(header: bytes) -> int | None:
    start = 9 - header[0].bit_length()
    name, (width, length) = int.from_bytes(header[:start]), _ebml_length(header[start:])
    if name in _NESTING and width <= 8:
        return start + width
    # A block starts with the number of its track, which is never 0.
    known = name in _ELEMENTS or (name in _BLOCKS and header[start + width] > 0)
    return start + width + length if known and width <= 8 and length is not None else None
