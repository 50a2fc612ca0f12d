"""Results as versioned JSON, with the software and hardware that produced them."""

import json
import math
import os
import platform
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from learnseg import __version__
from learnseg.io.files import PathLike, atomic_write, check_version, reading

FORMAT = "learnseg-record"
FORMAT_VERSION = 1

_ENVELOPE = ("format", "format_version", "kind", "environment")
_LIBRARIES = re.compile(r"numpy|numba|scipy|scikit-(image|learn)|pillow|(opencv|xgboost).*")
# A list of numbers, which goes on one line. No string holds a line break, so none can match.
_NUMBERS = re.compile(r"\[\n[-+.,\de\s]+\]")


def write_record(
    path: PathLike,
    kind: str,
    values: Mapping[str, Any],
    environment: Mapping[str, Any] | None = None,
) -> None:
    """Write a result atomically.

    Parameters
    ----------
    path : path
    kind : str
        What the record is of, such as ``"boundary-benchmark"``.
    values : dict
        JSON or numpy values. NaN and infinity, which JSON lacks, become null.
    environment : dict, optional
        Where the result was computed, if not here and now; see `describe_environment`.

    Examples
    --------
    >>> write_record("run.json", "my-scores", {"ods": 0.5})
    >>> read_record("run.json")["ods"]
    0.5
    """
    if reserved := [key for key in _ENVELOPE if key in values]:
        raise ValueError(f"the key {reserved[0]!r} is reserved in records")
    record = {"format": FORMAT, "format_version": FORMAT_VERSION, "kind": kind}
    environment = describe_environment() if environment is None else environment
    text = json.dumps(_plain({**record, **values, "environment": environment}), indent=1)
    text = _NUMBERS.sub(lambda row: "".join(row[0].split()), text)
    with atomic_write(path, "w") as stream:
        stream.write(text + "\n")


def read_record(path: PathLike) -> dict[str, Any]:
    """Read a record.

    Parameters
    ----------
    path : path

    Returns
    -------
    dict
        The values that were written, beside ``kind``, ``environment``, ``format`` and
        ``format_version``.

    Examples
    --------
    >>> write_record("run.json", "my-scores", {"ods": 0.5})
    >>> read_record("run.json")["ods"]
    0.5
    """
    with reading(path) as file:
        record = json.loads(file.read_bytes())
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise ValueError("not a learnseg record")
        check_version(record.get("format_version"), FORMAT_VERSION)
    return record


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def describe_environment() -> dict[str, Any]:
    """Describe the machine without identifying it: records get published."""
    installed = {(found.name or "").lower(): found for found in metadata.distributions()}
    libraries = {n: installed[n].version for n in sorted(installed) if _LIBRARIES.fullmatch(n)}
    return {
        "versions": {"learnseg": __version__, "python": platform.python_version(), **libraries},
        "hardware": {
            "processor": _processor(),
            "architecture": platform.machine(),
            "logical_cores": os.cpu_count(),
            "system": platform.system(),
        },
    }


def _processor() -> str:
    # On Linux `platform.processor` gives no model name.
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor()
