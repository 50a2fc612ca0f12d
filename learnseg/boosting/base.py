"""The scikit-learn interface that every booster shares."""

from abc import ABC, abstractmethod
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from learnseg._parallel import blocks, thread_map
from learnseg.boosting.pools import ArraySource, Chunk, FeatureSource, Pool

_PREDICTED_TOGETHER = 16_384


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


class Booster(ClassifierMixin, BaseEstimator, ABC):
    """A two-class learner on pools, made into a classifier of any number of classes.

    Attributes
    ----------
    classes_ : array
    models_ : list
        One flat model for two classes; otherwise one for each class against the rest.
    feature_importances_ : (n_features,) array
        Each feature's share of the training loss that was removed.
    """

    random_state: Any
    n_jobs: int | None

    @abstractmethod
    def _fit_binary(self, pool: Pool, rng: np.random.Generator) -> tuple[BinaryModel, np.ndarray]:
        """Return a model, and the loss that each feature removed."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from a table `X` of samples by features, and their classes `y`."""
        table, labels = validate_data(self, X, y, dtype=[np.float64, np.float32], order="C")
        check_classification_targets(labels)
        weights = _check_sample_weight(
            sample_weight, table, dtype=np.float64, ensure_non_negative=True
        )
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
        """Learn classes 0 and 1 from a sequence of `Chunk`, holding only a few chunks at a time."""
        if not len(pool):
            raise ValueError("The pool is empty.")
        self.__dict__.pop("feature_names_in_", None)
        return self._fit_pools([pool], np.arange(2))

    def _fit_pools(self, pools: list[Any], classes: np.ndarray) -> Self:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        models, gains = zip(*(self._fit_binary(pool, rng) for pool in pools), strict=True)
        total = np.sum(gains, axis=0)
        self.classes_, self.models_, self.n_features_in_ = classes, list(models), len(total)
        self.feature_importances_ = total / total.sum() if total.any() else total
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each class, as an `(n_samples, n_classes)` array."""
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
        """Return the most probable class of each sample."""
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]
