"""Unpacking a downloaded archive: plain files only, and none outside the chosen folder."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import IO

_CHUNK = 2**20


def unpack(archive: Path, folder: Path) -> None:
    """Unpack a zip or gzipped tar file, raising ValueError if it is damaged or something else."""
    with archive.open("rb") as stream:
        start = stream.read(512)
    try:
        if start.startswith(b"PK"):
            _unpack_zip(archive, folder)
        elif start.startswith(b"\x1f\x8b"):
            _unpack_tar(archive, folder)
        elif b"<" in start[:32]:
            raise ValueError("it is a web page, perhaps for logging in, and not an archive")
        else:
            raise ValueError("it is not a zip or tar.gz archive")
    except (EOFError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"the archive is cut short or damaged ({error})") from error
    except RuntimeError as error:  # zipfile's, for a password or an unknown compression.
        raise ValueError(f"the archive cannot be unpacked ({error})") from error


def _unpack_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            if not member.is_dir():
                _write(members.open(member), member.filename, member.file_size, folder)


def _unpack_tar(archive: Path, folder: Path) -> None:
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as members:
        for member in members:
            if member.isfile() and (content := members.extractfile(member)):
                _write(content, member.name, member.size, folder)
        # gzip compares its checksum only at the very end, which tar stops short of.
        while stream.read(_CHUNK):
            pass


def _write(content: IO[bytes], name: str, size: int, folder: Path) -> None:
    # Windows' rules are the stricter: they know drives and both separators.
    path = PureWindowsPath(name)
    if path.anchor or ".." in path.parts:
        raise ValueError(f"the archive's file {name!r} would lie outside its folder")
    file = folder.joinpath(*path.parts)
    file.parent.mkdir(parents=True, exist_ok=True)
    if size > shutil.disk_usage(folder).free:
        raise ValueError(f"the disk has no room for the archive's file {name!r}")
    with content, file.open("wb") as stream:
        shutil.copyfileobj(content, stream, _CHUNK)
