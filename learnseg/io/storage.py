"""Turn a model's parts into the nested dictionaries of arrays that a file holds, and back.

A file names the class of each part. Only classes that `storable` has entered can be named, so
reading a file never imports or runs code of the file's choosing.
"""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache, partial
from importlib import import_module
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints, overload

import numpy as np

from learnseg._checks import require

Part = TypeVar("Part", bound=type)

# Stands for a function, which no file holds.
FUNCTION = "<function>"

_CLASSES: dict[str, Any] = {}
_STORED_NAMES: dict[type, str] = {}
# Our packages that define storable classes. They are imported only when a file needs them.
_PACKAGES = (
    "labels",
    "boosting",
    "edges.bel",
    "edges.baselines",
    "edges.pb",
    "segmenters",
    "finding",
    "nicrf",
    "occlusion",
    "objcut",
    "semantic",
)


class UnknownClassError(ValueError):
    """A file names a class that this program has not defined."""


@overload
def storable(part: Part, *, name: str | None = None) -> Part: ...


@overload
def storable(*, name: str) -> Callable[[Part], Part]: ...


def storable(part: Any = None, *, name: str | None = None) -> Any:
    """Let model files hold the instances of a frozen dataclass.

    Its fields may be arrays, JSON values, other storable parts, `Saveable` estimators, and tuples
    or dicts of these. Lists come back as tuples. A file may hold anything, so loading checks the
    fields against their annotations, and `__post_init__` should check their values.

    A class whose fields have changed opens older files through a class method `migrate(fields)`,
    which is given the stored fields as a dict and returns today's.

    Parameters
    ----------
    part : type
        The class.
    name : str, optional
        What files call it; by default the class's name. With one, the class can be renamed.

    Returns
    -------
    type
        The same class.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @storable(name="Blend")
    ... @dataclass(frozen=True)
    ... class Blend:
    ...     weights: tuple[float, ...]
    >>> from_state(to_state(Blend((0.25, 0.75))))
    Blend(weights=(0.25, 0.75))
    """
    if part is None:
        return partial(storable, name=name)
    name = name or part.__name__
    if not _is_estimator(part) and not _is_frozen_dataclass(part):
        raise TypeError(f"{name} must be a frozen dataclass to be storable")
    # A notebook may define the same class again.
    known = _CLASSES.get(name, part)
    if (known.__module__, known.__name__) != (part.__module__, part.__name__):
        raise TypeError(f"model files already know a {name}, from {known.__module__}")
    _CLASSES[name], _STORED_NAMES[part] = part, name
    return part


def to_state(value: Any) -> Any:
    """Return `value` as `write_model` takes it, or raise TypeError if no file can hold it."""
    if name := _STORED_NAMES.get(type(value)):
        if _is_estimator(type(value)):
            return {"part": name, **value._to_stored()}
        own = [field.name for field in fields(value) if field.init]
        return {"part": name, **{field: to_state(getattr(value, field)) for field in own}}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        return FUNCTION
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key not in ("part", "$array") for key in value):
            return {key: to_state(item) for key, item in value.items()}
        return {"part": "$dict", "items": to_state(list(value.items()))}
    if isinstance(value, np.ndarray) and value.dtype.kind in "UO" and value.ndim == 1:
        return {"part": "$labels", "items": to_state(list(value)), "objects": value.dtype == object}
    if isinstance(value, tuple | list):
        return [to_state(item) for item in value]
    if isinstance(value, str | int | float | np.generic | np.ndarray | None):
        return value
    raise TypeError(
        f"a model file cannot hold a {type(value).__name__}: it holds no pickles, only arrays, "
        "plain values, `Saveable` estimators and `storable` parts"
    )


def from_state(state: Any) -> Any:
    """Undo `to_state`. Lists come back as tuples."""
    if isinstance(state, list):
        return tuple(from_state(item) for item in state)
    if not isinstance(state, dict):
        return state
    # The class comes first, so that a missing one is named before any of its parts.
    name = state.get("part")
    part = None if name in (None, "$dict", "$labels") else _find_class(name)
    values = {key: from_state(item) for key, item in state.items() if key != "part"}
    if name == "$dict":
        return dict(values["items"])
    if name == "$labels":
        return np.array(values["items"], object if values["objects"] else None)
    if part is None:
        return values
    if _is_estimator(part):
        return part._from_stored(**values)
    if hasattr(part, "migrate"):
        values = part.migrate(values)
    for field, kind in _annotations(part).items():
        require(field not in values or is_of_kind(values[field], kind), f"bad {field} in a {name}")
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
    fitted = all(hasattr(value, name) for name in getattr(kind, "fitted_attributes", ()))
    return kind is Any or (isinstance(value, origin or kind) and fitted)


def _find_class(name: Any) -> Any:
    for package in _PACKAGES:
        if name not in _CLASSES:
            import_module(f"learnseg.{package}")
    if name not in _CLASSES:
        raise UnknownClassError(
            f"it holds the unknown kind {name!r}. If that is your own class, define or import it "
            "before loading, or pass it as load(path, classes=[...]); otherwise update learnseg"
        )
    return _CLASSES[name]


@cache
def _annotations(part: type) -> dict[str, Any]:
    return get_type_hints(part)


def _is_estimator(part: type) -> bool:
    return hasattr(part, "_from_stored")


def _is_frozen_dataclass(part: Any) -> bool:
    return hasattr(part, "__dataclass_params__") and part.__dataclass_params__.frozen
