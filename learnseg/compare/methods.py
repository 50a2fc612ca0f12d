"""From what a user lists to named methods: estimators, functions, folders and records."""

import importlib
import inspect
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid

from learnseg.compare.published import Published, read_published
from learnseg.compare.runs import Run
from learnseg.io.curves import CURVE_ENDING
from learnseg.io.digests import digest
from learnseg.registry import METHODS, kind_of, load

FILE_MODULE_PREFIX = "_learnseg_method_"

_IMPORT = re.compile(r"(.+\.py|[\w.]{2,}):([\w.]+)")
_MOST_VALUES = 100  # A longer list or array is state, and no parameter.


class NamedMethod(NamedTuple):
    """One method of a comparison, under the name that the report gives it."""

    name: str
    source: Any  # An estimator, a function, the Path of a folder, a Run or a Published.
    file: Path | None = None  # The record or model that it was read from.


def open_methods(methods: Any) -> list[NamedMethod]:
    """Open each method of a list or dict, in which dicts may be nested, and make names distinct."""
    opened = [
        method if name is None else method._replace(name=str(name))
        for name, given in _names_and_methods(methods)
        for method in [open_method(given)]
    ]
    if not opened:
        raise ValueError("there are no methods to compare")
    names, taken = {method.name for method in opened}, set()
    for index, method in enumerate(opened):
        # Tables mark a published row, so it may have the name of a measured one.
        name, number, is_published = method.name, 1, isinstance(method.source, Published)
        while (name, is_published) in taken or (number > 1 and name in names):
            number += 1
            name = f"{method.name} ({number})"
        taken.add((name, is_published))
        opened[index] = method._replace(name=name)
    return opened


def open_method(given: Any) -> NamedMethod:
    """Open one method, and name it after itself."""
    if isinstance(given, NamedMethod):
        return given
    if isinstance(given, str) and given in METHODS:
        return NamedMethod(given, METHODS[given].make())
    if isinstance(given, str | os.PathLike):
        return _open_text(os.fspath(given))
    if isinstance(given, Run | Published):
        return NamedMethod(given.name, given)
    if isinstance(given, type):
        given = given()
    if not (callable(given) or is_estimator(given)):
        raise TypeError(
            f"a {type(given).__name__} is no method: give a name, a file, a folder, a function, "
            "or an object with `predict`"
        )
    named = given.func if isinstance(given, partial) else given
    return NamedMethod(getattr(named, "__name__", type(named).__name__).strip("<>"), given)


def sweep(method: Any, grid: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """Make one named method for each combination of parameters.

    Parameters
    ----------
    method : str, estimator or function
        An estimator must not be fitted yet. A function gets the values as keywords.
    grid : dict
        The values to try for each parameter.

    Returns
    -------
    dict
        For `compare_methods`, alone or in its list.

    Examples
    --------
    >>> list(sweep("canny", {"sigma": [1, 2]}))
    ['canny sigma=1', 'canny sigma=2']
    """
    name, source, _ = open_method(method)
    known = settable_parameters(source)
    if not known or (has_learned(source) and set(grid) - set(known)):
        raise ValueError(f"{name} has no parameters to set, or is trained already")
    if unknown := [key for key in grid if key not in known]:
        raise ValueError(f"{name} has no parameter {unknown[0]!r}; it has {', '.join(known)}")
    variants = []
    for point in ParameterGrid(dict(grid)):
        words = [name, *(f"{key}={_plain(point[key])}" for key in grid)]
        if is_estimator(source):
            variant = deepcopy(source) if has_learned(source) else clone(source)
            variant.set_params(**clone(point, safe=False))
        else:
            variant = partial(source, **point)
        variants.append(NamedMethod(" ".join(words), variant))
    return {variant.name: variant.source for variant in open_methods(variants)}


def settable_parameters(source: Any) -> list[str]:
    """What `sweep` can vary. A trained model would ignore most changes, so it offers its scale."""
    if is_estimator(source):
        names = list(source.get_params()) if hasattr(source, "get_params") else []
        return [name for name in names if name == "working_size" or not has_learned(source)]
    return list(inspect.signature(source).parameters)[1:] if callable(source) else []


def is_estimator(source: Any) -> bool:
    return callable(getattr(source, "predict", None))


def has_learned(estimator: Any) -> bool:
    """Whether it has an attribute that ends in an underscore, as scikit-learn's fitted ones do."""
    state = getattr(estimator, "__dict__", {})
    return any(re.fullmatch(r"(?!__).*_", name) and state[name] is not None for name in state)


def is_built_in(source: Any) -> bool:
    """Whether this is an estimator of ours, and not a subclass that may behave otherwise."""
    return isinstance(source, BaseEstimator) and type(source).__module__.startswith("learnseg.")


def is_built_in_detector(source: Any) -> bool:
    """Whether this is a detector of ours for still images."""
    return is_built_in(source) and kind_of(source) == "boundaries"


def describe_parameters(source: Any) -> dict[str, Any]:
    """The parameters as JSON values, without the folders of this machine."""
    if hasattr(source, "get_params"):
        parameters = source.get_params(deep=False)
    else:
        parameters = source.keywords if isinstance(source, partial) else {}
    return {key: _plain(value) for key, value in parameters.items() if key != "n_jobs"}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.size <= _MOST_VALUES:
        value = value.tolist()
    if isinstance(value, str | os.PathLike):
        return Path(value).name if Path(value).is_absolute() else str(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple) and len(value) <= _MOST_VALUES:
        return [_plain(item) for item in value]
    if isinstance(value, Mapping) and len(value) <= _MOST_VALUES:
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, BaseEstimator):
        return {type(value).__name__: describe_parameters(value)}
    return getattr(value, "__name__", type(value).__name__)


def _names_and_methods(methods: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(methods, Mapping):
        yield from methods.items()
    elif isinstance(methods, str | NamedMethod) or not isinstance(methods, Iterable):
        yield None, methods
    else:
        for given in methods:
            yield from given.items() if isinstance(given, Mapping) else [(None, given)]


def _open_text(text: str) -> NamedMethod:
    path = Path(text)
    if text and path.is_dir():
        return NamedMethod(path.resolve().name, path)
    if path.is_file() and path.suffix.lower() == ".json":
        run = Run.load(path)
        return NamedMethod(run.name, run, path)
    if path.is_file() and path.name.endswith(CURVE_ENDING):
        return open_method(read_published(path))
    if path.is_file() and path.suffix != ".py":
        return NamedMethod(path.stem, load(path), path)
    if match := _IMPORT.fullmatch(text):
        try:
            found = reduce(getattr, match[2].split("."), _import(match[1]))
        except Exception as error:
            raise ValueError(f"cannot load {text}: {type(error).__name__}: {error}") from error
        return open_method(found)._replace(name=match[2])
    raise ValueError(
        f"{text} is not a built-in method ({', '.join(METHODS)}), a model file, a record, a "
        f"folder, a NAME{CURVE_ENDING}, module:name or file.py:name"
    )


def _import(home: str) -> Any:
    file = Path(home).resolve() if home.endswith(".py") else None
    # The folder stays on the path, as a function may import its neighbours when it is called.
    if (folder := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    if file is None:
        return importlib.import_module(home)
    # Two files called model.py must not meet, nor two versions of one, nor hide a library.
    source = file.read_bytes()
    name = FILE_MODULE_PREFIX + digest(str(file), source)[:16]
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(file)
        try:
            exec(compile(source, file, "exec"), vars(module))  # Cached bytecode can be stale.
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
