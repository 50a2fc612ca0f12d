import errno
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest

from learnseg.io import FeatureCache, as_cache
from learnseg.io.cache import CacheFolder

IMAGE = np.arange(24, dtype=np.uint8).reshape(4, 6)
# The script of other processes, which pass the folder and its cap.
WORKER = """
import os, pathlib, sys, numpy as np
from learnseg.io import FeatureCache
cache = FeatureCache(sys.argv[1], float(sys.argv[2]))
def fetch(n):
    found = cache.fetch(np.eye(2), "n", {"n": n, "s": {"a", "b"}}, lambda: {"n": np.full(4000, n)})
    assert (found["n"] == n).all()
"""


@pytest.fixture
def cache(tmp_path):
    return FeatureCache(tmp_path / "cache")


def fetch(cache, number=0, pixels=IMAGE, name="fill", **more):
    found = cache.fetch(pixels, name, {"n": number, **more}, lambda: {"n": np.full(1000, number)})
    assert np.array_equal(found["n"], np.full(1000, number))


def entries(cache):
    return sorted(cache.folder.glob("*.h5"))


def start(cache, script):
    command = [sys.executable, "-c", WORKER + script, cache.folder, str(cache.max_bytes)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_arrays_come_back_as_they_went_in(cache):
    arrays = {
        "z": IMAGE.T,
        "mask é": IMAGE > 3,
        "half": np.float16([np.nan, -0.0]),
        "scalar": np.array(2j),
        "empty": np.zeros((0, 3), ">i4"),
    }
    for _ in range(2):
        found = cache.fetch(IMAGE, "kinds", {}, lambda: arrays)
        assert list(found) == list(arrays)
        for one, other in zip(found.values(), arrays.values(), strict=True):
            assert (one.dtype, one.shape) == (other.dtype, other.shape)
            assert one.tobytes() == other.tobytes()
            assert one.flags.c_contiguous and one.flags.writeable
    assert (cache.hits, cache.misses) == (1, 1)
    with h5py.File(*entries(cache)) as file:
        assert np.array_equal(file["z"], IMAGE.T)


def test_the_key_ignores_layout_and_spelling(cache):
    fetch(cache, a=(1, 2.0), b={"x": 1, "y": 2})
    other = pickle.loads(pickle.dumps(cache))
    fetch(other, 0, np.asfortranarray(IMAGE), b={"y": 2, "x": 1}, a=(np.int8(1), np.float64(2)))
    assert other.hits == 1


def test_the_key_tells_everything_else_apart(cache, monkeypatch):
    for pixels in IMAGE, IMAGE.reshape(6, 4), IMAGE.view(np.int8), IMAGE[::-1]:
        fetch(cache, 0, pixels)
    fetch(cache, name="other")
    values = [None, 1, 1.0, True, "1", b"1", [1], [[1]], {1}, {1: 1}, {"1": 1}]
    values += [np.ones(1), np.ones(1, int), np.dtype("u1"), np.ma.masked_all(1)]
    for value in values:
        fetch(cache, value=value)
    for version in "FORMAT_VERSION", "__version__":
        monkeypatch.setattr(f"learnseg.io.cache.{version}", "next")
        fetch(cache)
    assert cache.hits == 0


def test_values_with_no_stable_form_are_refused(cache):
    rng = np.random.default_rng()
    for value in object(), Path("weights"), np.array([None]), rng, rng.random, lambda: rng:
        with pytest.raises(TypeError, match="no stable form"):
            fetch(cache, value=value)


def test_bad_arguments_are_refused(cache):
    for result in IMAGE, {"a/b": IMAGE}, {1: IMAGE}, {"a": np.array(["text"])}:
        with pytest.raises((TypeError, ValueError), match="array"):
            cache.fetch(IMAGE, "bad", {}, lambda result=result: result)
    for cap in 0, np.nan, "1GB":
        with pytest.raises(ValueError, match="max_bytes"):
            FeatureCache(cache.folder, cap)
    with pytest.raises(NotADirectoryError):
        as_cache(__file__)
    assert not cache.folder.exists()


def test_a_damaged_entry_is_computed_again(cache):
    fetch(cache, 1)
    foreign = entries(cache)[0].read_bytes()
    cache.clear()
    fetch(cache)
    (entry,) = entries(cache)
    good = entry.read_bytes()
    damaged = [foreign, good + b"0", bytes(len(good)), *(good[:n] for n in (0, 3, 4, 600, -1))]
    for place in [*range(0, len(good) - 1, 47), len(good) - 1]:
        damaged.append(good[:place] + bytes([good[place] ^ 1 << place % 8]) + good[place + 1 :])
    for contents in damaged:
        entry.write_bytes(contents)
        fetch(cache)
    assert cache.hits == 0
    fetch(cache)
    assert cache.hits == 1


def test_eviction_takes_the_least_recently_used_and_only_its_own(cache):
    fetch(cache)
    cache.max_bytes = 5.5 * cache.size
    others = [cache.folder / name for name in ("model.h5", "learnseg-model.h5", ".draft.tmp")]
    for other in others:
        other.write_bytes(bytes(100_000))
    for number in range(1, 20):
        fetch(cache, number)
        fetch(cache, 0)
        assert cache.size <= cache.max_bytes
    assert cache.hits == 19
    fetch(cache, 19)
    fetch(cache, 1)
    assert cache.hits == 20
    cache.clear()
    assert sorted(cache.folder.iterdir()) == sorted(others)


def test_writes_seldom_list_the_folder(cache, monkeypatch):
    fetch(cache)
    cap, listings, files = 100 * cache.size, [], CacheFolder.files
    monkeypatch.setattr(CacheFolder, "files", lambda self: listings.append(1) or files(self))
    for number in range(1, 150):
        fetch(FeatureCache(cache.folder, cap), number)
    assert 1 <= len(listings) <= 5


def test_a_damaged_ledger_does_not_lift_the_cap(cache):
    fetch(cache)
    cache.max_bytes = 1.5 * cache.size
    next(cache.folder.glob("*.ledger")).write_bytes(b"abc")
    fetch(cache, 1)
    assert len(entries(cache)) == 1


@pytest.mark.parametrize("fault", ["full", "read-only", "too large"])
def test_a_failed_write_loses_nothing_and_warns_once(cache, fault, monkeypatch, caplog):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC if fault == "full" else errno.EROFS, fault)

    fetch(cache)
    before = sorted(cache.folder.iterdir())
    if fault == "full":
        monkeypatch.setattr(Path, "replace", refuse)
    elif fault == "read-only":
        monkeypatch.setattr(Path, "mkdir", refuse)
        monkeypatch.setattr(os, "utime", refuse)
    else:
        cache.max_bytes = 100
    for number in 1, 2, 0:
        fetch(cache, number)
    assert cache.hits == 1
    assert sorted(cache.folder.iterdir()) == before
    assert caplog.text.count("not being kept") == 1


def test_threads_share_a_small_cache(cache, caplog):
    cache.max_bytes = 60_000
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(fetch, cache), [number // 3 % 9 for number in range(150)]))
    assert cache.hits + cache.misses == 150
    assert cache.size <= cache.max_bytes
    assert not caplog.text


def test_processes_share_a_small_cache(cache):
    cache.max_bytes = 300_000
    script = "for n in range(150): fetch(n % 20)"
    workers = [start(cache, script) for _ in range(3)]
    for worker in workers:
        worker.communicate()
    assert [worker.returncode for worker in workers] == [0, 0, 0]
    assert 0 < cache.size <= cache.max_bytes


def test_a_killed_writer_leaves_a_draft_that_is_counted_and_then_removed(cache):
    stall = "pathlib.Path.replace = lambda *_: (print(flush=True), __import__('time').sleep(60))"
    with start(cache, f"fetch(0)\n{stall}\nfetch(1)") as worker:
        worker.stdout.readline()
        worker.kill()
    (draft,) = cache.folder.glob("*.tmp")
    assert cache.size == draft.stat().st_size + entries(cache)[0].stat().st_size
    os.utime(draft, (0, 0))
    later = start(cache, "fetch(0)\nfetch(1)\nprint(cache.hits, cache.misses)")
    assert later.communicate()[0].split() == ["1", "1"]
    assert not draft.exists()
