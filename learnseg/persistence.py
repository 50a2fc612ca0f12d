"""Save an estimator to a model file, and build it again from one.

`io.storage` turns its parameters and fitted attributes into plain values, and `io.model_files`
writes those.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from learnseg._checks import require
from learnseg.fingerprints import Fingerprints
from learnseg.io import read_model, write_model
from learnseg.io.backbone_folders import find_folders, hide_folders
from learnseg.io.storage import FUNCTION, UnknownClassError, from_state, storable, to_state

__all__ = ["Saveable", "read_estimator", "storable"]

# These belong to the machine, not to the model, and a file has no say in them.
_LOCAL = ("n_jobs", "cache", "device")
# Stored among the parameters, from version 2 on.
_VERSION = "$version"


class Saveable(BaseEstimator):
    """The base of estimators that have `save`, and that `learnseg.load` reads.

    A file holds the constructor's parameters, and the attributes whose names end in an underscore.
    They may be whatever a `storable` part's fields may be, so a model that uses another embeds it,
    fitted or not. A function is not stored, and is passed to `load` again.

    A subclass needs nothing more, and loads only as itself. It may override `check_parameters`,
    `check_fitted_state`, `adjustable_parameters`, `migrate`, `attach` and `check_functions`.

    Attributes
    ----------
    stored_name : str
        What files call the class. It is not inherited; the default is the class's module and name.
        Set it, and files still open after the class has moved.
    stored_version : int
        1 at first. Raise it, and write `migrate`, when parameters or fitted attributes change.
    fitted_attributes : tuple of str
        The attributes that every fitted instance has. One that a file lacks is loaded as None.

    Examples
    --------
    >>> import tempfile, learnseg
    >>> class MeanGrey(Saveable):
    ...     stored_name = "MeanGrey"
    ...     def fit(self, images):
    ...         self.level_ = float(np.mean(images))
    ...         return self
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     MeanGrey().fit([np.eye(2)]).save(f"{folder}/grey.h5")
    ...     learnseg.load(f"{folder}/grey.h5").level_
    0.5
    """

    stored_name: ClassVar[str]
    stored_version: ClassVar[int] = 1
    fitted_attributes: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "migrate" in vars(cls) and cls.stored_version == 1:
            raise TypeError(f"{cls.__name__}.migrate would never run: raise its stored_version")
        if "stored_name" not in vars(cls):
            cls.stored_name = f"{cls.__module__}.{cls.__name__}"
        storable(cls, name=cls.stored_name)

    @property
    def pretrained(self) -> bool:
        """Whether the model has a backbone, which reports mark."""
        return getattr(self, "backbone", None) is not None

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in scikit-learn, and remember what a fitted model learned with."""
        if self.fitted_attributes and self._learned():
            before = {name: value for name, value in self.get_params().items() if name in params}
            self._fitted_with: dict[str, Any] = before | getattr(self, "_fitted_with", {})
        return super().set_params(**params)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.fitted_attributes:  # Another fit has put the changes into effect.
            self.__dict__.pop("_fitted_with", None)
        super().__setattr__(name, value)

    def adjustable_parameters(self) -> set[str]:
        """Return the parameters that take effect on this fitted model; by default, all."""
        return set(self.get_params())

    def check_unchanged(self) -> None:
        """Raise ValueError if `set_params` has changed what only another `fit` would read."""
        if fitted_with := getattr(self, "_fitted_with", {}):
            fixed = sorted(fitted_with.keys() - self.adjustable_parameters())
            now = self.get_params() if fixed else {}
            for name in fixed:
                require(
                    same_value(now.get(name), fitted_with[name]),
                    f"{name} was changed after fit, and cannot apply to this fitted model; "
                    f"fit again, or set it back to {fitted_with[name]!r}",
                )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `learnseg.load` reads.

        Parameters
        ----------
        path : str or path
            The file is HDF5, by convention with the suffix `.h5`. It is replaced atomically.

        Raises
        ------
        TypeError
            If a parameter or fitted attribute cannot be stored. Nothing is written.
        """
        if hasattr(self, "fit"):
            check_is_fitted(self, self.fitted_attributes or None)
        self.check_unchanged()
        stored = hide_folders(self._to_stored())
        write_model(path, self.stored_name, stored["parameters"], stored["state"] or {})

    def check_parameters(self) -> None:
        """Raise ValueError for a bad parameter. This runs before saving and after loading."""

    def check_fitted_state(self) -> None:
        """Raise ValueError if the attributes that a file gave do not go together."""

    def check_functions(self) -> None:
        """Raise ValueError if a function or network is missing, or not the one trained with."""

    @classmethod
    def migrate(
        cls, parameters: dict[str, Any], state: dict[str, Any] | None, version: int
    ) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """Bring what an older file holds up to `stored_version`. This runs before any check.

        Parameters
        ----------
        parameters : dict
            The constructor's arguments, as they were saved.
        state : dict or None
            The fitted attributes, with their parts already built; None for an unfitted estimator.
        version : int
            The `stored_version` that wrote them.

        Returns
        -------
        parameters, state
            As today's class would have saved them.
        """
        return parameters, state

    def attach(self, supplied: Mapping[str, Any]) -> set[str]:
        """Take back what a file cannot hold. `load` calls this, then `check_functions`.

        A parameter that was a function, or held one, is replaced by the argument of its own name.
        For a flat sequence such as `views`, that is a list of just its functions, in their order.

        Parameters
        ----------
        supplied : dict
            The keyword arguments of `load`.

        Returns
        -------
        set of str
            The names that were used. `load` refuses a name that no estimator in the file uses.
        """
        parameters = self.get_params(deep=False)
        taken = {
            name: _with_functions(name, value, supplied.get(name))
            for name, value in parameters.items()
            if name != "backbone" and _count_functions(value)
        }
        if parameters.get("backbone") is not None:
            movable = {"backbone", "device"} & parameters.keys() & supplied.keys()
            taken |= {name: supplied[name] for name in movable}
        self.__dict__.update(taken)  # No change: `check_functions` sees to that.
        return set(taken)

    def _learned(self) -> dict[str, Any]:
        """The fitted attributes, or none if some are missing."""
        if not all(hasattr(self, name) for name in self.fitted_attributes):
            return {}
        names = {*self.fitted_attributes, *filter(self._is_fitted_attribute, vars(self))}
        return {name: getattr(self, name) for name in sorted(names)}

    @classmethod
    def _is_fitted_attribute(cls, name: str) -> bool:
        # A property is computed from the others.
        computed = hasattr(getattr(cls, name, None), "__get__")
        return bool(re.fullmatch(r"[^\W_]\w*_", name)) and not computed

    def _to_stored(self) -> dict[str, Any]:
        self.check_parameters()
        parameters = {
            name: None if isinstance(value, np.random.RandomState) else to_state(value)
            for name, value in self.get_params(deep=False).items()
            if name not in _LOCAL
        }
        if self.stored_version > 1:
            parameters[_VERSION] = self.stored_version
        state = to_state(self._learned())
        if lost := [name for name, value in state.items() if _count_functions(value)]:
            raise TypeError(f"a model file cannot hold a function or network, as in {lost[0]}")
        return {"parameters": parameters, "state": state or None}

    @classmethod
    def _from_stored(cls, parameters: dict[str, Any], state: dict[str, Any] | None) -> Self:
        version = parameters.pop(_VERSION, 1)
        require(version <= cls.stored_version, f"its {cls.__name__} is newer than this program's")
        if version < cls.stored_version:
            parameters, state = cls.migrate(parameters, state, version)
        model = cls(**{name: value for name, value in parameters.items() if name not in _LOCAL})
        model.check_parameters()
        if state is not None:
            for name in {*cls.fitted_attributes, *filter(cls._is_fitted_attribute, state)}:
                setattr(model, name, state.get(name))
            require(isinstance(state.get("seen_"), Fingerprints | None), "bad fingerprints")
            model.check_fitted_state()
        return model


def read_estimator(
    path: str | os.PathLike[str], classes: Sequence[type[Saveable]] = (), **supplied: Any
) -> Any:
    """Read the estimator in a model file. `learnseg.load` also knows the shipped models' names.

    Parameters
    ----------
    path : str or path
    classes : sequence of type, default ()
        Classes that were saved from another module than they are in now.
    **supplied
        What the file could not hold; see `Saveable.attach`.

    Returns
    -------
    Saveable
    """
    kind, parameters, state = read_model(path)
    stored = find_folders({"part": kind, "parameters": parameters, "state": state}, Path(path))
    for one in classes:
        is_saveable = isinstance(one, type) and issubclass(one, Saveable)
        require(is_saveable, f"classes must be subclasses of Saveable, not {one!r}")
        require(_redirect(stored, one), f"{path} holds no {one.__name__}")
    try:
        estimator = from_state(stored)
    except UnknownClassError as error:
        raise ValueError(f"{path}: {error}") from None
    except Exception as error:  # Checks on arbitrary values can fail in any way.
        raise ValueError(f"{path}: the model is inconsistent: {error}") from error

    estimators = list(_fitted_estimators(estimator))
    unused = set(supplied).difference(*(each.attach(supplied) for each in estimators))
    require(not unused & {"backbone", "device"}, f"{path} was trained without a backbone")
    require(not unused, f"{path} was trained without a function for {', '.join(sorted(unused))}")
    for each in estimators:
        each.check_functions()
    return estimator


def same_value(one: Any, other: Any) -> bool:
    """Whether two values of a parameter are equal, taking a list for a tuple."""
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return list(one) == list(other)
    return bool(one == other)


def _redirect(node: Any, target: type[Saveable]) -> bool:
    """Point stored classes of `target`'s name, from any module, at it. Say if there were any."""
    if isinstance(node, dict):
        name = str(node.get("part"))
        found = name == target.stored_name or name.endswith(f".{target.__name__}")
        if found:
            node["part"] = target.stored_name
        return _redirect(list(node.values()), target) or found
    return isinstance(node, list) and sum(_redirect(item, target) for item in node) > 0


def _fitted_estimators(value: Any) -> Iterator[Saveable]:
    """Yield the fitted estimators in `value`, each before those that it embeds."""
    members: Any = ()
    if isinstance(value, Saveable):
        learned = value._learned()
        if learned or not value.fitted_attributes:
            yield value
        members = value.get_params(deep=False), learned
    elif is_dataclass(value):
        members = [getattr(value, field.name) for field in fields(value) if field.init]
    elif isinstance(value, dict | tuple | list):
        members = value.values() if isinstance(value, dict) else value
    for member in members:
        yield from _fitted_estimators(member)


def _count_functions(value: Any) -> int:
    """Count the stand-ins for functions in a stored value. Parts look after their own."""
    if isinstance(value, dict) and "part" not in value:
        value = list(value.values())
    if isinstance(value, tuple | list):
        return sum(map(_count_functions, value))
    return isinstance(value, str) and value == FUNCTION


def _with_functions(name: str, value: Any, supplied: Any) -> Any:
    """Return a stored parameter with the supplied functions in the places that they had."""
    if not isinstance(value, tuple) or any(isinstance(item, tuple | dict) for item in value):
        require(supplied is not None, f"{name} held a function; pass it: load(path, {name}=...)")
        return supplied
    items = supplied if isinstance(supplied, list | tuple) else [supplied]
    functions, needed = list(filter(callable, items)), _count_functions(value)
    require(
        len(functions) == needed,
        f"{name} held {needed} function(s) but got {len(functions)}; pass them in their order: "
        f"load(path, {name}=[...])",
    )
    return tuple(functions.pop(0) if _count_functions(item) else item for item in value)
