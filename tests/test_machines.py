"""Starting up, and running under threads, fork and spawn."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from skimage import data

import learnseg as ls
from learnseg.features.filters import magnitude

IMAGES = [data.coffee()[top : top + 200, :300] for top in (0, 100, 200)]

COMPILE_ONE_KERNEL = """
import sys, numpy, learnseg.cli as cli

@cli.app.command()
def lengths():
    from learnseg.features.filters import magnitude
    for kind in "fd":
        assert magnitude(numpy.full(1, 3, kind), numpy.full(1, 4, kind)) == 5

sys.exit(cli.main())
"""


@pytest.fixture(scope="module")
def detector():
    return ls.load("edges-fast").set_params(n_jobs=2)


def test_threads_share_one_model(detector):
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(
            list(pool.map(detector.detect, IMAGES)), detector.predict(IMAGES)
        )


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_finds_what_its_parent_found(method, detector):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"needs {method}")
    expected = detector.predict(IMAGES)  # First, so that a fork inherits used thread pools.
    with multiprocessing.get_context(method).Pool(1) as pool:
        found = pool.map_async(detector.detect, IMAGES).get(timeout=300)
    np.testing.assert_array_equal(found, expected)


def test_a_boundary_model_imports_no_other_method():
    program = "import sys, learnseg.cli.options as kinds; kinds.load_for('edges', 'edges')"
    loaded = subprocess.check_output([sys.executable, "-c", f"{program}; print(*sys.modules)"])
    unwanted = b"learnseg.nicrf learnseg.objcut learnseg.occlusion matplotlib skimage.morphology"
    assert not set(unwanted.split()) & set(loaded.split())


def test_a_command_says_once_that_it_compiles_and_not_on_the_next_run(tmp_path):
    command = [sys.executable, "-c", COMPILE_ONE_KERNEL, "lengths"]
    cold = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(command, env=cold, check=True, capture_output=True, text=True) for _ in "12"
    )
    assert (first.stderr.count("Compiling kernels"), second.stderr) == (1, "")


def test_magnitude_has_the_bits_of_numpy():
    across, down = np.random.default_rng(0).normal(size=(2, 30, 41)).astype(np.float32)[:, ::2]
    np.testing.assert_array_equal(magnitude(across, down), np.sqrt(across**2 + down**2))
