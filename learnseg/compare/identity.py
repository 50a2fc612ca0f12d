"""Telling whether a method or some data is the same as in an earlier process.

A pickle would not do: it names functions and classes without their code or the globals they read.
"""

import copyreg
import dis
import hashlib
import os
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import learnseg
from learnseg.io.records import describe_environment

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes)
# With these, code can reach things that it does not name.
_DYNAMIC = {"globals", "eval", "exec", "__import__"}
_BOOKKEEPING = {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"}
_HEAP_TYPE = 1 << 9  # The flag of a class that was made at run time.
_LONGEST_PATH = 1000


class Identity(NamedTuple):
    """A digest of code and state, and the texts in them, any of which may name a file."""

    digest: str
    texts: frozenset[str]

    def file_stamps(self) -> dict[str, tuple[int, ...]]:
        """The size and times of each file that is named, or lies in a folder that is named."""
        stamps = {}
        for text in self.texts:
            with suppress(OSError, RuntimeError, ValueError):  # Most texts are no path at all.
                path = Path(text).expanduser()
                for file in path.iterdir() if path.is_dir() else [path]:
                    if file.is_file():
                        stamps[str(file.absolute())] = _stamp(file)
        return dict(sorted(stamps.items()))


def identify(method: Any) -> Identity | None:
    """Describe a function or an object with all that it refers to; None if a part is opaque."""
    walk = _Walk()
    try:
        walk.add(method)
    except Exception:  # An object that cannot be taken apart may raise anything.
        return None
    return Identity(walk.hash.hexdigest(), frozenset(t for t in walk.texts if t.strip("./\\~")))


def digest(*values: Any) -> str:
    """A digest of plain values, arrays and containers of them. Records hold it: keep it stable."""
    walk = _Walk()
    walk.add(values)
    return walk.hash.hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@cache
def software_digest() -> str:
    """Of the libraries' versions and learnseg's source, which changes between releases too."""
    sources = sorted(Path(learnseg.__file__).parent.rglob("*.py"))
    return digest(describe_environment()["versions"], [*map(file_digest, sources)])


def is_installed(module: types.ModuleType) -> bool:
    """Whether a module belongs to Python, learnseg or a library, and not to the user's project."""
    if module.__name__.partition(".")[0] in ("learnseg", *sys.builtin_module_names):
        return True
    if module.__name__ == "__main__":  # Under a profiler or a notebook, its file is the tool's.
        return False
    file = Path(vars(module).get("__file__") or "")
    in_library = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return in_library or file.is_relative_to(sysconfig.get_path("stdlib"))


def _stamp(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested_code(constant)


class _Walk:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self.texts: set[str] = set()
        # Holding each object keeps its id from being used again.
        self._open: dict[int, tuple[int, Any]] = {}

    def add(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, str | os.PathLike) and len(str(value)) < _LONGEST_PATH:
            self.texts.add(str(value))
        if kind in _PLAIN:
            self._write(kind.__name__, value if kind is bytes else ascii(value).encode())
        elif kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            self._write(f"{value.dtype.descr}{value.shape}", value.tobytes())
        elif id(value) in self._open:
            self._write("again", b"%d" % self._open[id(value)][0])
        elif kind in (tuple, list):  # Equal lists are equal, whether or not they share arrays.
            self._add_all(kind.__name__, value)
        else:
            self._open[id(value)] = len(self._open), value
            self._add_all("object", self._parts(value))

    def _write(self, label: str, data: bytes) -> None:
        self.hash.update(f"{label}:{len(data)}:".encode())
        self.hash.update(data)

    def _add_all(self, label: str, values: Iterable[Any]) -> None:
        self._write(label, b"(")
        for value in values:
            self.add(value)
        self._write(label, b")")

    def _parts(self, value: Any) -> Iterable[Any]:
        if type(value) in (dict, types.MappingProxyType):
            return dict, *value.items()
        if type(value) in (set, frozenset):
            return type(value), *sorted(value, key=repr)
        match value:
            case types.ModuleType():
                return self._module_parts(value)
            case type():
                return self._class_parts(value)
            case types.FunctionType():
                return self._function_parts(value)
            case types.CodeType():
                signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
                return value.co_code, value.co_exceptiontable, value.co_consts, repr(signature)
            case types.MethodType():
                return value.__func__, value.__self__
            case staticmethod() | classmethod():
                return type(value), value.__func__
            case property():
                return value.fget, value.fset
            case cached_property():
                return (value.func,)
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # Compiled or wrapped, and pickled by name alone.
            home = sys.modules.get(getattr(value, "__module__", None) or "builtins")
            return reduced, getattr(value, "__wrapped__", home)
        return [[*part] if isinstance(part, Iterator) else part for part in reduced]

    def _module_parts(self, module: types.ModuleType) -> Iterable[Any]:
        file = vars(module).get("__file__")
        if is_installed(module):
            own = module.__name__.partition(".")[0] == "learnseg"
            return module.__name__.encode(), None if own or not file else _stamp(Path(file))
        contents = [item for item in vars(module).items() if not item[0].startswith("__")]
        # A package's folder stands for the modules that are not imported yet.
        compiled = file if file and not file.endswith(".py") else None
        return contents, [*vars(module).get("__path__", [])], compiled

    def _class_parts(self, kind: type) -> Iterable[Any]:
        home = sys.modules.get(kind.__module__)
        made_later = kind.__flags__ & _HEAP_TYPE and getattr(home, kind.__name__, None) is not kind
        if home is not None and is_installed(home) and not made_later:
            return home, kind.__qualname__.encode()
        members = [item for item in vars(kind).items() if item[0] not in _BOOKKEEPING]
        return kind.__qualname__, kind.__bases__, members

    def _function_parts(self, function: types.FunctionType) -> Iterable[Any]:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        state = cells, function.__defaults__, function.__kwdefaults__, vars(function)
        scope = function.__globals__
        home = sys.modules.get(scope.get("__name__", ""))
        if home is not None and vars(home) is scope and is_installed(home):
            return home, function.__qualname__.encode(), function.__code__.co_firstlineno, state
        steps = [s for code in _nested_code(function.__code__) for s in dis.get_instructions(code)]
        read = sorted({s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        names = [code.co_names for code in _nested_code(function.__code__)]
        if _DYNAMIC.intersection(read) or any("import_module" in some for some in names):
            raise TypeError("the function may use anything")
        return (
            (function.__code__, repr(names), state),
            [(name, scope[name]) for name in read if name in scope],
            [import_module(step.argval) for step in steps if step.opname == "IMPORT_NAME"],
        )
