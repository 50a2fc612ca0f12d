"""Downloading, unpacking and checking a public data set."""

import gzip
import logging
import shutil
import tarfile
import zipfile
import zlib
from collections import deque
from pathlib import Path, PureWindowsPath
from typing import IO

import numpy as np

from learnseg._temporaries import scratch_folder
from learnseg.datasets.boundary_sets import PUBLISHED, load_published_curves
from learnseg.datasets.catalogue import MANIFESTS, describe_miscount, find_manifest, open_split
from learnseg.datasets.dataset import Dataset
from learnseg.datasets.manifest import Manifest, data_root, find_folder
from learnseg.io.files import PathLike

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


logger = logging.getLogger("learnseg")

_SECONDS_OF_SILENCE = 60


def fetch_dataset(name: str, root: PathLike | None = None, *, address: str | None = None) -> Path:
    """Download, unpack and check a public data set, unless it is already there.

    It appears whole or not at all, and nothing that is on disk is replaced.

    Parameters
    ----------
    name : str
        As in `load_dataset`, or "bsds500-published".
    root : path, optional
        The folder to put it under. The default is ``$LEARNSEG_DATA``, or else ``~/learnseg-data``.
    address : str, optional
        An HTTP or HTTPS address of a zip or tar.gz archive, in place of the makers' own. It may
        be packed in any way, so the makers' checksum does not apply.

    Returns
    -------
    Path
        The set's folder.

    Raises
    ------
    OSError, ValueError
        Saying what failed and what to do by hand.

    Examples
    --------
    >>> folder = fetch_dataset("bsds500")  # doctest: +SKIP
    """
    manifest = find_manifest(name)
    manifest = MANIFESTS[manifest.part_of or manifest.name]
    top = data_root(root)
    if found := find_folder(manifest, top):
        if fault := find_fault(manifest, found, read=True):
            raise ValueError(
                f"{manifest.name} is in {found} but cannot be used: {fault}; "
                f"move that folder out of {top} to fetch the set anew"
            )
        logger.info("%s is already there.", manifest.name)
        return found
    if manifest.by_hand and address is None:
        raise ValueError(
            f"{manifest.name} cannot be fetched as a whole; {manifest.instructions(top)}"
        )
    place = top / manifest.folder
    if place.is_symlink() or (place.exists() and (place.is_file() or any(place.iterdir()))):
        raise FileExistsError(f"{place} is in the way and does not hold {manifest.name}; move it")
    top.mkdir(parents=True, exist_ok=True)
    # On the same disk, so that one rename puts it in place; hidden, so that no loader finds it.
    with scratch_folder(".fetching-", top) as scratch:
        unpacked = scratch / manifest.folder
        try:
            inner = _download(manifest, address, unpacked)
        except (OSError, ValueError) as error:
            kind = OSError if isinstance(error, OSError) else ValueError
            cause = str(error).replace(str(unpacked), "the archive")
            raise kind(
                f"could not fetch {address or manifest.address}: {cause}; nothing was kept. "
                f"To do it by hand, {manifest.steps_by_hand(top)}"
            ) from error
        # A rename never replaces a folder that has gained files meanwhile.
        unpacked.rename(place)
    return place / inner


def find_fault(manifest: Manifest, folder: Path, read: bool = False) -> str | None:
    """Say what is missing from a copy of the set, or with `read` what is damaged too."""
    try:
        if manifest is PUBLISHED:
            load_published_curves(folder)
        seen: set[str] = set()
        for split, size in manifest.sizes.items():
            data = open_split(manifest, folder, split)
            if len(data) != size:
                return describe_miscount(data, folder)
            if read:
                _read_through(data.subset(one not in seen for one in data.ids))
                seen.update(data.ids)
    except (OSError, ValueError) as error:
        return str(error)
    return None


def _download(manifest: Manifest, own_address: str | None, unpacked: Path) -> Path:
    """Fill `unpacked`, and return where the set lies in it."""
    logger.info("%s.", manifest.attribution)
    archive, checksum = unpacked.with_name("download"), "" if own_address else manifest.checksum
    for *others, last in [[own_address]] if own_address else manifest.archives():
        for address in others:
            try:
                _fetch_archive(address, checksum, archive, unpacked)
                break
            except (OSError, ValueError) as error:
                logger.warning("%s failed, so another address is tried: %s", address, error)
        else:
            _fetch_archive(last, checksum, archive, unpacked)
    logger.info("Checking the files.")
    folder = find_folder(manifest, unpacked)
    if folder is None:
        raise ValueError(f"the archive does not hold {manifest.name}")
    if fault := find_fault(manifest, folder, read=True):
        raise ValueError(fault)
    return folder.relative_to(unpacked)


def _fetch_archive(address: str, checksum: str, archive: Path, unpacked: Path) -> None:
    import pooch

    logger.info("Downloading %s.", address)
    pooch.HTTPDownloader(timeout=_SECONDS_OF_SILENCE, chunk_size=2**16)(address, archive, None)
    if checksum:
        algorithm, expected = checksum.split(":")
        if (found := pooch.file_hash(str(archive), algorithm)) != expected:
            raise ValueError(
                f"it is damaged or changed: its {algorithm} checksum is {found}, not {expected}"
            )
    unpack(archive, unpacked)


def _read_through(data: Dataset) -> None:
    for name, image, label in zip(data.ids, data.images, data.labels, strict=True):
        if np.shape(label)[-2:] != image.shape[:2]:
            raise ValueError(f"{name} and its label differ in size")
    for clip in data.clips or ():
        deque(clip.frames, maxlen=0)
