"""The booster of a stage: one of ours by name or as an instance, or a scikit-learn classifier.

A name gets settings that suit the amount of data. An instance keeps its own.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any, Protocol, Self

import numpy as np
from scipy import special
from sklearn.base import clone, is_classifier

from learnseg._checks import require
from learnseg._parallel import blocks, thread_map
from learnseg._progress import track
from learnseg.boosting import (
    AdaBoost,
    Booster,
    Cascade,
    GradientBoosting,
    ProbabilisticBoostingTree,
)
from learnseg.boosting.pools import FeatureSource, Pool, require_both_classes

_NODE: dict[str, Any] = {"n_stumps": 50, "node_samples": 30_000, "max_features": 1500}
# The most that gradient boosting's samples may fill, before they are binned.
_HELD_BYTES, _HELD_CANDIDATE_BYTES = 1_700_000_000, 1_100_000_000
_MOST_TREES = 450
# The most values in a scikit-learn classifier's table, which it may well copy as float64.
_TABLE_VALUES = 60_000_000
_PREDICTED_TOGETHER = 8192
_SHUFFLED_ROWS = 300


class PoolLearner(Protocol):
    """What a stage needs of a booster: after `fit_pool`, `models_[0]` is a `BinaryModel`."""

    models_: list[Any]

    def fit_pool(self, pool: Pool) -> Self: ...


def make_booster(
    booster: Any,
    parameters: Mapping[str, Any] | None,
    work: "Workload",
    seed: int,
    n_jobs: int | None,
) -> PoolLearner:
    """Return a fresh learner for one stage, from a name and its `parameters`, or an instance."""
    if isinstance(booster, str):
        settings = {"random_state": seed, "n_jobs": n_jobs, **(parameters or {})}
        return _named_booster(booster, settings, work)
    booster = clone(booster)
    # An unseeded instance follows the estimator's seed, so that a fit can be repeated.
    unset = (name for name, value in booster.get_params().items() if value is None)
    booster.set_params(**{name: seed for name in unset if name.endswith("random_state")})
    if not isinstance(booster, Booster):
        return _TableLearner(booster, work.between(20_000, 200_000), seed, n_jobs)
    return booster.set_params(n_jobs=n_jobs) if booster.n_jobs == -1 else booster


def check_booster(booster: Any, parameters: Any) -> None:
    """Raise ValueError unless `make_booster` takes these two."""
    named = isinstance(booster, str) and booster in _BOOSTERS
    instance = hasattr(booster, "__sklearn_tags__") and not isinstance(booster, type)
    require(
        named or (instance and is_classifier(booster)),
        f"booster must be one of {', '.join(_BOOSTERS)}, or an instance of a classifier, "
        f"not {booster!r}",
    )
    require(isinstance(parameters, dict | None), "booster_params must be a dict")
    require(
        named or not parameters,
        "booster_params does not apply to an instance; set it to None, and give the booster its "
        "settings itself",
    )


def holds_table(booster: Any) -> bool:
    """Whether a booster holds every feature of its samples; the others draw some for each node."""
    if isinstance(booster, str):
        return booster == "xgboost"
    return isinstance(booster, GradientBoosting) or not isinstance(booster, Booster)


@dataclass(frozen=True)
class Workload:
    """What a stage has to learn from.

    With an `effort` under one, gradient boosting grows that share of its trees, on fewer features.
    """

    n_images: int
    n_pixels: int
    bytes_per_site: int
    on_candidates: bool
    effort: float = 1.0

    def between(self, small: int, large: int) -> int:
        """Go from `small` at a million labelled pixels to `large` at a hundred million."""
        progress = np.clip(np.log10(self.n_pixels / 1e6) / 2, -0.5, 1)
        return round(small * (large / small) ** progress)


def _gradient_boosting(work: Workload) -> GradientBoosting:
    booster = GradientBoosting(
        work.between(140, 700),
        l2_penalty=min(work.between(20, 200), work.n_pixels / 300),
        n_samples=min(work.between(200_000, 1_500_000), _HELD_BYTES // work.bytes_per_site),
        batch_samples=work.between(22_000, 150_000),
        batch_features=160,
        feature_budget=450,
    )
    if not work.on_candidates:
        rate = min(0.2, 1.4 / booster.n_trees**0.5)
        return booster.set_params(learning_rate=rate, max_depth=4 if work.n_images < 8 else 6)
    # Which edges count is a noisy judgement, and with few images deep trees learn each by heart.
    # With many, twice the trees, depth 6 and twice the samples would add only 0.002 ODS.
    n_trees = min(work.between(85, 800), _MOST_TREES)
    return booster.set_params(
        n_trees=n_trees,
        learning_rate=max(0.05, 8.5 / n_trees) if n_trees < _MOST_TREES else 0.07,
        max_depth=4 + (work.n_images >= 25),
        n_samples=min(booster.n_samples, _HELD_CANDIDATE_BYTES // work.bytes_per_site),
        batch_samples=min(booster.batch_samples, 80_000),
        l2_penalty=min(work.n_pixels / 15_000, 220),
    )


_BOOSTERS: dict[str, Callable[[Workload], Booster]] = {
    "xgboost": _gradient_boosting,
    "tree": lambda work: ProbabilisticBoostingTree(
        max_depth=7, max_nodes=work.between(10, 64), **_NODE
    ),
    "cascade": lambda work: Cascade(n_stages=work.between(10, 16), **_NODE),
    "adaboost": lambda work: AdaBoost(**{**_NODE, "n_stumps": 500}),
}


def _named_booster(name: str, parameters: Mapping[str, Any], work: Workload) -> Booster:
    booster = _BOOSTERS[name](work)
    if unknown := sorted(set(parameters) - set(booster.get_params())):
        raise ValueError(
            f"booster_params holds {', '.join(unknown)}, which the booster {name!r} lacks; "
            f"set it to None, or to some of {', '.join(booster.get_params())}"
        )
    booster.set_params(**parameters)
    if isinstance(booster, GradientBoosting) and work.effort < 1:
        share, budget = work.effort, booster.feature_budget
        booster.set_params(
            n_trees=ceil(booster.n_trees * share),
            learning_rate=min(booster.learning_rate / share**0.5, 1),
            n_samples=ceil(booster.n_samples * share**0.6),
            batch_samples=ceil(booster.batch_samples * 2 / 3),
            feature_budget=budget and ceil(budget * share * (1.1 if work.on_candidates else 1.5)),
        )
    return booster


@dataclass
class _TableLearner:
    """Fits a scikit-learn classifier to a table drawn from a pool, a third of it positive."""

    classifier: Any
    n_samples: int
    seed: int
    n_jobs: int | None

    def fit_pool(self, pool: Pool) -> Self:
        def draw(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            chunk, rng = pool[index], np.random.default_rng([self.seed, index])
            # A classifier takes classes, so a soft target is the chance of being positive.
            labels = (rng.random(len(chunk.targets)) < chunk.targets).astype(int)
            count = min(self.n_samples, _TABLE_VALUES // chunk.source.n_features) / len(pool)
            by_class = [
                rng.permutation(np.flatnonzero(labels == label))[: ceil(count * share)]
                for label, share in enumerate((2 / 3, 1 / 3))
            ]
            rows = np.sort(np.concatenate(by_class))
            table = chunk.source.responses(np.arange(chunk.source.n_features), rows)
            return table.T, labels[rows], np.bincount(labels, minlength=2)

        drawn = track(thread_map(draw, range(len(pool)), self.n_jobs), "Sampling", len(pool))
        tables, labels, counts = zip(*drawn, strict=True)
        table, classes = np.vstack(tables, dtype=np.float32), np.concatenate(labels)
        require_both_classes([1 - classes, classes])
        negative, positive = np.sum(counts, axis=0) / np.bincount(classes)
        classifier = clone(self.classifier).fit(table, classes)
        sample = table[np.random.default_rng(self.seed).permutation(len(table))[:_SHUFFLED_ROWS]]
        self.models_ = [TableModel(classifier, positive / negative, sample)]
        return self


@dataclass(frozen=True, eq=False)
class TableModel:
    """A fitted scikit-learn classifier as a `boosting.BinaryModel`. It reads every feature.

    Attributes
    ----------
    classifier : estimator
    odds_factor : float
        Undoes the draw's favour to positives.
    sample : (n, n_features) array
        A few of the training rows.
    """

    classifier: Any
    odds_factor: float
    sample: np.ndarray

    @property
    def features(self) -> np.ndarray:
        return np.arange(self.sample.shape[1])

    def renumbered(self, features: np.ndarray) -> Self:
        return self

    def predict(self, source: FeatureSource, samples: np.ndarray) -> np.ndarray:
        found = np.empty(len(samples))
        for block in blocks(len(samples), _PREDICTED_TOGETHER):
            found[block] = self._probability(source.responses(self.features, samples[block]).T)
        return found * self.odds_factor / (found * self.odds_factor + 1 - found)

    @cached_property
    def sensitivities(self) -> np.ndarray:
        """The mean squared change in probability when each feature is shuffled."""
        usual, changes = self._probability(self.sample), []
        for feature in self.features:
            shuffled = self.sample.copy()
            shuffled[:, feature] = np.roll(shuffled[:, feature], 1)
            changes.append(np.mean(np.square(self._probability(shuffled) - usual)))
        return np.array(changes)

    def _probability(self, table: np.ndarray) -> np.ndarray:
        table = np.ascontiguousarray(table, np.float32)
        if hasattr(self.classifier, "predict_proba"):
            return self.classifier.predict_proba(table)[:, 1]
        if hasattr(self.classifier, "decision_function"):
            return special.expit(self.classifier.decision_function(table))
        return self.classifier.predict(table).astype(float)
