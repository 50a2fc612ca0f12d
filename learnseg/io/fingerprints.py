"""Digests of values and of code that are equal in every process, and differ when results may."""

import hashlib
import inspect
import re
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_PACKAGE = Path(__file__).parents[1]
_STARTED = time.time_ns()
_IMPORT = re.compile(rb"^\s*from learnseg\.([\w.]+) import", re.MULTILINE)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# A global array up to this size is taken for a filter or a table, and a larger one for an image.
_LARGEST_CONSTANT = 4096
_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))


def fingerprint(value: Any) -> str:
    """Return a digest of numbers, text, arrays, functions, and containers or dataclasses of them.

    A function counts with its code, its defaults, what it captures and the globals that it names.

    Raises
    ------
    TypeError
        If a part of `value` has no stable form.
    """
    return _digest(_form(value, True, []))


def code_fingerprint(function: Any) -> str:
    """Return a digest of a function's code, the code it calls and its global constants.

    Other data that it holds, such as the image or a number of threads, is left out.
    """
    return _digest(_form(function, False, []))


def _digest(form: Any) -> str:
    return hashlib.sha256(ascii(form).encode()).hexdigest()


def _form(value: Any, with_data: bool, seen: list[Any]) -> Any:
    """Nested lists of scalars. `seen` holds the code met so far, which may call itself."""
    form = partial(_form, with_data=with_data, seen=seen)
    if isinstance(value, Enum):
        return [type(value).__qualname__, value.name, form(value.value)]
    if isinstance(value, np.generic) and value.dtype.kind in "biuU":
        return value.item()
    if isinstance(value, np.float64):
        return float(value)
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, tuple | list):
        return ["sequence", *map(form, value)]
    if isinstance(value, set | frozenset):
        return ["set", *sorted(map(form, value), key=ascii)]
    if callable(value) or isinstance(value, ModuleType | CodeType):
        for position, earlier in enumerate(seen):
            if earlier is value:
                return ["seen", position]
        seen.append(value)
        return _code_form(value, with_data, seen)
    return _data_form(value, with_data, seen)


def _data_form(value: Any, with_data: bool, seen: list[Any]) -> Any:
    form = partial(_form, with_data=with_data, seen=seen)
    if isinstance(value, np.ndarray) and value.size > _LARGEST_CONSTANT and not with_data:
        return None
    if isinstance(value, np.ma.MaskedArray):
        return ["masked", form(value.data), form(np.ma.getmaskarray(value))]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSU":
        contents = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
        return ["array", value.dtype.str, value.shape, contents]
    if isinstance(value, np.dtype):
        return ["dtype", value.descr]
    if isinstance(value, Mapping):
        return ["mapping", *([form(key), form(value[key])] for key in sorted(value, key=ascii))]
    if is_dataclass(value):
        return [form(type(value)), *(form(getattr(value, one.name)) for one in fields(value))]
    if not with_data:
        return form(type(value))
    raise TypeError(
        f"a {type(value).__name__} has no stable form to key a cache by; describe it with numbers, "
        "text or arrays, such as a file's checksum"
    )


def _code_form(value: Any, with_data: bool, seen: list[Any]) -> Any:
    form = partial(_form, with_data=with_data, seen=seen)

    def held(items: Any) -> list[Any]:
        return [form(item) for item in items if with_data or callable(item)]

    if isinstance(value, CodeType):
        return [value.co_code, value.co_exceptiontable, value.co_names, form(value.co_consts)]
    if isinstance(value, partial):
        return [
            form(value.func),
            list(value.keywords),
            held([*value.args, *value.keywords.values()]),
        ]
    if inspect.ismethod(value):
        return [form(value.__func__), form(type(value.__self__)), held([value.__self__])]
    if isinstance(value, ModuleType):
        return [value.__name__, _release(value.__name__)]
    if isinstance(value, type):
        release = _release(value.__module__)
        return [value.__qualname__, release or [form(value.__bases__), _members(value, seen)]]
    if isinstance(value, FunctionType):
        release = _release(value.__globals__.get("__name__", ""))
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        captured = [cell.cell_contents for cell in value.__closure__ or () if _is_set(cell)]
        if release and "<" not in value.__qualname__:
            return [value.__module__, value.__qualname__, release, _wrapped(value, with_data, seen)]
        named = release or form(list(_globals_named(value)))
        return [form(value.__code__), form(defaults), held(captured), named]
    if hasattr(value, "__wrapped__") or isinstance(value, np.ufunc) or inspect.isbuiltin(value):
        owner = getattr(value, "__self__", None)
        return [value.__name__, _wrapped(value, with_data, seen), held([owner])]
    return [form(type(value)), _data_form(value, True, seen) if with_data else None]


def _is_set(cell: CellType) -> bool:
    return cell != CellType()


def _wrapped(value: Any, with_data: bool, seen: list[Any]) -> Any:
    return _form(getattr(value, "__wrapped__", None), with_data, seen)


def _members(kind: type, seen: list[Any]) -> Any:
    """A class's methods, properties and constants."""
    members = [
        (
            name,
            getattr(member, "fget", getattr(member, "__func__", getattr(member, "func", member))),
        )
        for name, member in sorted(vars(kind).items())
        if not name.startswith("__") or name in ("__call__", "__init__", "__post_init__")
    ]
    return _form(members, False, seen)


def _globals_named(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals that a function names, and what it may read from its author's own modules."""
    names = sorted(set(_names(function.__code__)))
    spaces = [function.__globals__]
    for space in spaces:
        for name, value in ((name, space[name]) for name in names if name in space):
            yield name, value
            own = isinstance(value, ModuleType) and not _release(value.__name__)
            if own and not any(vars(value) is other for other in spaces):
                spaces.append(vars(value))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@cache
def _release(module: str) -> str | None:
    """What identifies the code of learnseg's or an installed module; None for a user's own."""
    package, _, inner = module.partition(".")
    if package == "learnseg":
        return _source_digest(inner)
    top = sys.modules.get(package)
    file = getattr(top, "__file__", None) or ""
    if package != "__main__" and (
        package in sys.stdlib_module_names or file.startswith(_INSTALLED)
    ):
        return f"{package} {getattr(top, '__version__', '')}"
    return None


def _source_digest(module: str) -> str:
    """Of a module of learnseg and those it imports: a checkout changes under one version."""
    digest, modules = hashlib.sha256(), [module]
    for name in modules:
        stem = _PACKAGE.joinpath(*name.split("."))
        file = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        source = file.read_bytes()
        digest.update(source)
        if _STARTED < file.stat().st_mtime_ns <= time.time_ns():
            # This process may be running the code from before the edit, so no other can trust it.
            digest.update(str(_STARTED).encode())
        imported = dict.fromkeys(found.decode() for found in _IMPORT.findall(source))
        modules += [other for other in imported if other not in modules]
    return digest.hexdigest()
