"""Saving an estimator to a model file, and building it again from one."""

import os
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from learnseg.io import write_model
from learnseg.io.storage import anchored, from_state, storable, to_state

# These belong to the machine, not to the model, and a file has no say in them.
_LOCAL = ("n_jobs", "cache", "device")


class Saveable(BaseEstimator):
    """The base of estimators that have `save`.

    A subclass lists its fitted attributes in `_FITTED`, which also enters its name among the kinds
    that files hold. Those attributes and the parameters may be whatever a `storable` part's fields
    may be, so a model that uses another embeds it, fitted or not.
    """

    _FITTED: ClassVar[tuple[str, ...]]
    _KIND: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_FITTED" in vars(cls):
            cls._KIND = storable(cls).__name__

    @property
    def pretrained(self) -> bool:
        """Whether the model has a backbone, which reports mark."""
        return getattr(self, "backbone", None) is not None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `learnseg.load` reads."""
        if self._FITTED:
            check_is_fitted(self, self._FITTED)
        stored = self._to_stored()
        write_model(path, self._KIND, stored["parameters"], stored["state"])

    def _check_parameters(self) -> None:
        """Raise ValueError for a bad parameter. This runs before saving and after loading."""

    def _check_fitted_state(self) -> None:
        """Raise ValueError if the attributes that a file gave do not go together."""

    def _check_backbone(self) -> None:
        """Raise if a network that the model needs is missing, or has other weights."""

    @classmethod
    def _restore(cls, parameters: dict[str, Any], state: dict[str, Any]) -> Self:
        """Return the fitted estimator whose file `read_model` has read."""
        model = cls._from_stored(parameters, None)
        for name in cls._FITTED:
            setattr(model, name, from_state(state.get(name)))
        model._check_fitted_state()
        return model

    def _to_stored(self) -> dict[str, Any]:
        self._check_parameters()
        parameters = {
            name: None if isinstance(value, np.random.RandomState) else to_state(value)
            for name, value in self.get_params(deep=False).items()
            if name not in _LOCAL
        }
        if "backbone" in parameters:
            parameters["backbone"] = anchored(parameters["backbone"])
        fitted = all(hasattr(self, name) for name in self._FITTED)
        state = {name: to_state(getattr(self, name)) for name in self._FITTED} if fitted else None
        return {"part": self._KIND, "parameters": parameters, "state": state}

    @classmethod
    def _from_stored(cls, parameters: dict[str, Any], state: dict[str, Any] | None) -> Self:
        if state is not None:
            return cls._restore(parameters, state)
        model = cls(**{k: from_state(v) for k, v in parameters.items() if k not in _LOCAL})
        model._check_parameters()
        return model
