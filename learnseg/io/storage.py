"""Fitted parts as nested dictionaries of arrays, which is what a model file holds."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints, overload

from learnseg._checks import require

Part = TypeVar("Part", bound=type)

# Stands for a function, which no file holds.
FUNCTION = "<function>"

# The only types that a file can ask for. Each checks its own fields when it is built.
_PARTS: dict[str, Any] = {}
_STORED_NAMES: dict[type, str] = {}


@overload
def storable(part: Part, *, name: str | None = None) -> Part: ...


@overload
def storable(*, name: str) -> Callable[[Part], Part]: ...


def storable(part: Any = None, *, name: str | None = None) -> Any:
    """Let model files hold a frozen dataclass, under `name` or else the name of its class.

    Its fields may be numeric arrays, JSON values, other storable parts, `Saveable` estimators, and
    tuples or dicts of these. A file may hold anything: loading checks the fields against their
    annotations, and `__post_init__` must check their values.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @storable
    ... @dataclass(frozen=True)
    ... class Blend:
    ...     weights: tuple[float, ...]
    >>> from_state(to_state(Blend((0.25, 0.75))))
    Blend(weights=(0.25, 0.75))
    """
    if part is None:
        return partial(storable, name=name)
    name = name or part.__name__
    if not hasattr(part, "_from_stored") and not (is_dataclass(part) and _is_frozen(part)):
        raise TypeError(f"{name} must be a frozen dataclass to be storable")
    home = _PARTS.get(name, part).__module__
    if home != part.__module__:
        raise TypeError(f"model files already know a {name}, from {home}")
    _PARTS[name], _STORED_NAMES[part] = part, name
    return part


def anchored(source: Any) -> Any:
    """Make a backbone's folder absolute: from elsewhere, a relative one would be a hub's name."""
    if isinstance(source, dict) and "source" in source:
        return {**source, "source": anchored(source["source"])}
    is_folder = isinstance(source, str | os.PathLike) and Path(source).expanduser().is_dir()
    return str(Path(source).expanduser().absolute()) if is_folder else source


def to_state(value: Any) -> Any:
    """Return `value` as `write_model` takes it."""
    if hasattr(value, "_to_stored"):
        return value._to_stored()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        return FUNCTION
    if is_dataclass(value):
        name = _STORED_NAMES.get(type(value))
        if name is None:
            raise TypeError(
                f"a model file cannot hold a {type(value).__name__}, which is not storable"
            )
        state = {one.name: getattr(value, one.name) for one in fields(value) if one.init}
        return {"part": name, **to_state(state)}
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) and key not in ("part", "$array") for key in value):
            raise TypeError(f"a model file cannot hold the keys {list(value)}")
        return {key: to_state(item) for key, item in value.items()}
    return [to_state(item) for item in value] if isinstance(value, tuple | list) else value


def from_state(state: Any) -> Any:
    """Undo `to_state`. Lists come back as tuples."""
    if isinstance(state, list):
        return tuple(from_state(item) for item in state)
    if not isinstance(state, dict):
        return state
    values = {name: item for name, item in state.items() if name != "part"}
    if "part" not in state:
        return {name: from_state(item) for name, item in values.items()}
    require(state["part"] in _PARTS, f"it has a part of the unknown kind {state['part']!r}")
    part = _PARTS[state["part"]]
    if hasattr(part, "_from_stored"):
        return part._from_stored(**values)
    values = from_state(values)
    for name, kind in _annotations(part).items():
        require(
            name not in values or is_of_kind(values[name], kind), f"bad {name} in a {part.__name__}"
        )
    return part(**values)


def is_of_kind(value: Any, kind: Any) -> bool:
    """Whether a value from a file fits an annotation. Floats must be finite and models fitted."""
    origin, members = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return any(is_of_kind(value, member) for member in members)
    if origin is tuple and isinstance(value, tuple):
        members = members[:1] * len(value) if members[-1] is Ellipsis else members
        return len(value) == len(members) and all(map(is_of_kind, value, members))
    if kind is float:
        return type(value) in (int, float) and math.isfinite(value)
    if kind is int:
        return type(value) is int
    fitted = all(hasattr(value, name) for name in getattr(kind, "_FITTED", ()))
    return kind is Any or (isinstance(value, origin or kind) and fitted)


@cache
def _annotations(part: type) -> dict[str, Any]:
    return get_type_hints(part)


def _is_frozen(part: Any) -> bool:
    return part.__dataclass_params__.frozen
