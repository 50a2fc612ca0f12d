"""Telling a whole video file from its outer structure, before a decoder sees it.

FFmpeg follows playlists to other files and hosts, and ends a cut file as if it were whole.
"""

import os
from pathlib import Path
from typing import BinaryIO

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
