"""The scikit-learn interface that every booster shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from learnseg._checks import require, require_table
from learnseg._lazy import LazySequence
from learnseg._parallel import blocks, thread_map
from learnseg.boosting.pools import ArraySource, Chunk, FeatureSource, Pool, total_masses
from learnseg.persistence import Saveable

_PREDICTED_TOGETHER = 16_384
ClassWeight = dict[Any, float] | str | None


class Booster(ClassifierMixin, Saveable, ABC):
    """The base of the boosted classifiers: a two-class learner on pools, made to take any classes.

    A subclass has the parameters `random_state` and `n_jobs`, and writes `fit_binary`. It gets
    scikit-learn's methods, `fit_pool` and `save`.

    Attributes
    ----------
    classes_ : (n_classes,) array
    models_ : sequence of BinaryModel
        One for two classes; otherwise one for each class against the rest.
    feature_importances_ : (n_features,) array
        Each feature's share of the training loss that was removed. They add up to 1, unless no
        feature helped.

    Examples
    --------
    >>> from learnseg.boosting import AdaBoost
    >>> model = AdaBoost(3).fit([[5, 0], [5, 1], [5, 2], [5, 3]], [0, 0, 1, 1])
    >>> model.feature_importances_.tolist()
    [0.0, 1.0]
    """

    fitted_attributes = ("classes_", "models_", "n_features_in_", "feature_importances_")
    class_weight: ClassWeight = None
    random_state: Any
    n_jobs: int | None

    @abstractmethod
    def fit_binary(self, pool: Pool, rng: np.random.Generator) -> tuple[BinaryModel, np.ndarray]:
        """Learn to tell positives from negatives.

        Parameters
        ----------
        pool : sequence of Chunk
            Its weights include the class weights.
        rng : numpy.random.Generator

        Returns
        -------
        model : BinaryModel
            `save` needs it to be `storable`.
        gains : (n_features,) array
            The loss that each feature removed.
        """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from a table.

        Parameters
        ----------
        X : (n_samples, n_features) array
        y : (n_samples,) array
            Two classes or more.
        sample_weight : (n_samples,) array, optional
            Multiplies `class_weight`. Zero leaves a sample out.

        Returns
        -------
        self
        """
        self.check_parameters()
        table, labels = validate_data(self, X, y, dtype=[np.float64, np.float32], order="C")
        check_classification_targets(labels)
        weights = _check_sample_weight(
            sample_weight, table, dtype=np.float64, ensure_non_negative=True
        )
        if self.class_weight is not None and weights.any():
            present, indices = np.unique(labels, return_inverse=True)
            weights = weights * self._class_weights(present, np.bincount(indices, weights))[indices]
        if not weights.any():
            raise ValueError("Every sample weight is zero.")
        classes = np.unique(labels[weights > 0])
        if len(classes) < 2:
            raise ValueError("Training needs two classes or more, but found only one class.")
        source = ArraySource(table)
        positives = classes[1:] if len(classes) == 2 else classes
        pools = [[Chunk(source, 1.0 * (labels == one), weights)] for one in positives]
        return self._fit_pools(pools, classes)

    def fit_pool(self, pool: Pool) -> Self:
        """Learn the classes 0 and 1 from more samples than fit in memory.

        Parameters
        ----------
        pool : sequence of Chunk
            It is read several times, a few chunks at a time, so it may build each when asked.

        Returns
        -------
        self
        """
        self.check_parameters()
        if not len(pool):
            raise ValueError("The pool is empty.")
        if self.class_weight is not None:
            factors = self._class_weights(np.arange(2), total_masses(pool, self.n_jobs))
            chunks = pool
            pool = LazySequence(lambda i: _reweighted(chunks[i], factors), range(len(chunks)))
        self.__dict__.pop("feature_names_in_", None)
        return self._fit_pools([pool], np.arange(2))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each class.

        Parameters
        ----------
        X : (n_samples, n_features) array

        Returns
        -------
        (n_samples, n_classes) array
            In the order of `classes_`.
        """
        check_is_fitted(self)
        table = validate_data(self, X, dtype=[np.float64, np.float32], order="C", reset=False)
        source, samples = ArraySource(table), np.arange(len(table))

        def predict_block(block: slice) -> np.ndarray:
            return np.column_stack([one.predict(source, samples[block]) for one in self.models_])

        parts = blocks(len(samples), _PREDICTED_TOGETHER)
        scores = np.vstack(list(thread_map(predict_block, parts, self.n_jobs)), dtype=np.float64)
        if len(self.models_) == 1:
            return np.hstack([1 - scores, scores])
        scores += np.finfo(np.float64).tiny
        return scores / scores.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class of each sample.

        Parameters
        ----------
        X : (n_samples, n_features) array

        Returns
        -------
        (n_samples,) array
        """
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def check_parameters(self) -> None:
        """Raise ValueError for a bad parameter."""
        if isinstance(self.class_weight, dict):
            usable = all(0 <= weight < np.inf for weight in self.class_weight.values())
            require(usable, "each class_weight must be finite and 0 or more")
        else:
            named = self.class_weight is None or str(self.class_weight) == "balanced"
            require(named, 'class_weight must be a dict, "balanced" or None')

    def check_fitted_state(self) -> None:
        """Raise ValueError if the attributes that a file gave do not go together."""
        n_classes, n_features = len(self.classes_), self.n_features_in_
        require(self.classes_.ndim == 1 and n_classes > 1, "bad classes")
        require(len(self.models_) == (n_classes if n_classes > 2 else 1), "bad number of models")
        require_table("feature_importances_", self.feature_importances_, (n_features,), float)
        for model in self.models_:
            fits = isinstance(model, BinaryModel) and (model.features < n_features).all()
            require(fits, "a model reads features that the table lacks")

    def _class_weights(self, classes: np.ndarray, masses: np.ndarray) -> np.ndarray:
        """Return each class's factor, given the total sample weight of each."""
        if isinstance(self.class_weight, dict):
            return compute_class_weight(self.class_weight, classes=classes, y=classes)
        even_share = masses.sum() / np.count_nonzero(masses)
        return np.divide(even_share, masses, out=np.zeros(len(masses)), where=masses > 0)

    def _fit_pools(self, pools: list[Any], classes: np.ndarray) -> Self:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        models, gains = zip(*(self.fit_binary(pool, rng) for pool in pools), strict=True)
        total = np.sum(gains, axis=0)
        self.classes_, self.models_, self.n_features_in_ = classes, list(models), len(total)
        self.feature_importances_ = total / total.sum() if total.any() else total
        return self


@runtime_checkable
class BinaryModel(Protocol):
    """A fitted two-class model: a frozen dataclass of flat arrays."""

    @property
    def features(self) -> np.ndarray:
        """The features that the model reads, with repeats."""
        ...

    def renumbered(self, features: np.ndarray) -> Self:
        """Return the same model for a source that holds only the sorted `features`."""
        ...

    def predict(self, source: FeatureSource, samples: np.ndarray) -> np.ndarray:
        """Return the probability that each of `samples` is positive."""
        ...


def _reweighted(chunk: Chunk, factors: np.ndarray) -> Chunk:
    """Scale the negative and the positive share of each sample by its class's factor."""
    negative, positive = factors[0] * (1 - chunk.targets), factors[1] * chunk.targets
    total = negative + positive
    return Chunk(chunk.source, positive / np.where(total > 0, total, 1), chunk.weights * total)
