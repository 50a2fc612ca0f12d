"""Settings and fixtures for all tests."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

# Idle threads that spin would starve the tests that run beside them.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_root():
    """The folder of public data sets. Tests that use it are skipped without one."""
    if not os.environ.get("LEARNSEG_DATA"):
        pytest.skip("LEARNSEG_DATA is not set")
    return Path(os.environ["LEARNSEG_DATA"])
