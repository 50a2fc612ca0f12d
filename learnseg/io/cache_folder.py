"""A folder of checksummed entries under a size cap, which many processes share without locks."""

import os
import re
import time
import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from learnseg._drafts import draft

# Entries, and the drafts of entries. No other file in the folder is ever counted or deleted.
_OWN = re.compile(r"learnseg-[0-9a-f]{64}\.(h5|[0-9a-f]{32}\.tmp)")
# Every writer appends the size of what it adds, so that none has to list the folder to know it.
_LEDGER = "learnseg-cache.ledger"
_ABANDONED_AFTER_SECONDS = 60
# Eviction frees a margin, so that a full cache is not listed at each write.
_KEPT_SHARE = 0.9
_SEAL_BYTES = 4

# Each process lists a folder at its first write, for what a killed one left there.
_listed: set[Path] = set()


@dataclass(frozen=True)
class CacheFolder:
    path: Path
    max_bytes: float

    def read(self, key: str) -> bytes | None:
        """Return an entry and mark it as used, or None if it is missing or damaged."""
        entry = self._entry(key)
        try:
            stored = entry.read_bytes()
        except OSError:
            return None
        if stored[-_SEAL_BYTES:] != _seal(key, memoryview(stored)[:-_SEAL_BYTES]):
            return None
        _mark_used(entry)
        return stored

    def write(self, key: str, contents: memoryview) -> None:
        """Store an entry whole or not at all. The seal makes up for not waiting on the disk."""
        size = len(contents) + _SEAL_BYTES
        if size > self.max_bytes:
            raise OSError(f"an entry of {size} bytes is larger than max_bytes")
        self.path.mkdir(parents=True, exist_ok=True)
        entry = self._entry(key)
        with draft(entry.with_suffix(f".{uuid.uuid4().hex}.tmp")) as unfinished:
            with unfinished.open("xb") as stream:
                stream.writelines([contents, _seal(key, contents)])
            _mark_used(unfinished)
            with suppress(FileNotFoundError):  # Another process has cleared the folder.
                unfinished.replace(entry)
        # A loop, because others may write while this process evicts.
        while self._record(size) > self.max_bytes or self.path not in _listed:
            _listed.add(self.path)
            size = self._evict()

    def files(self) -> list[tuple[int, int, Path]]:
        """Return the time of last use in nanoseconds, size and path of each, oldest first."""
        found = []
        for file in self.path.glob("learnseg-*"):
            if _OWN.fullmatch(file.name):
                with suppress(FileNotFoundError):
                    status = file.lstat()
                    found.append((status.st_mtime_ns, status.st_size, file))
        return sorted(found)

    def clear(self) -> None:
        (self.path / _LEDGER).unlink(missing_ok=True)
        for _, _, file in self.files():
            file.unlink(missing_ok=True)

    def _entry(self, key: str) -> Path:
        return self.path / f"learnseg-{key}.h5"

    def _record(self, size: int) -> float:
        """Add to the ledger, and return its total."""
        with (self.path / _LEDGER).open("a+b", buffering=0) as ledger:
            ledger.write(size.to_bytes(8, "little"))
            ledger.seek(0)
            sizes = ledger.read()
        return np.inf if len(sizes) % 8 else float(np.frombuffer(sizes, "<u8").sum(dtype=float))

    def _evict(self) -> int:
        """Delete abandoned drafts and what is over the cap, and return the bytes left."""
        # The ledger restarts before the listing, so that no entry written meanwhile is missed.
        (self.path / _LEDGER).unlink(missing_ok=True)
        files, long_ago = self.files(), time.time_ns() - _ABANDONED_AFTER_SECONDS * 10**9
        total = sum(size for _, size, _ in files)
        share = _KEPT_SHARE if total > self.max_bytes else 1
        for position, (used, size, file) in enumerate(files, 1):
            allowed = self.max_bytes * (1 if position == len(files) else share)
            if total > allowed or (file.suffix == ".tmp" and used < long_ago):
                file.unlink(missing_ok=True)
                total -= size
        return total


def _seal(key: str, contents: memoryview) -> bytes:
    """A checksum that also tells an entry from another one under its name."""
    return zlib.crc32(contents, zlib.crc32(key.encode())).to_bytes(_SEAL_BYTES, "little")


def _mark_used(file: Path) -> None:
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(file, ns=(time.time_ns(),) * 2)
