"""Docstrings' examples write files, so each runs in an empty folder."""

import pytest


@pytest.fixture(autouse=True)
def _examples_in_an_empty_folder(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
