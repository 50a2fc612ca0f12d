"""The boosters that a pixel classifier can use, with settings that suit the amount of data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np

from learnseg.boosting import (
    AdaBoost,
    Booster,
    Cascade,
    GradientBoosting,
    ProbabilisticBoostingTree,
)

_NODE: dict[str, Any] = {"n_stumps": 50, "node_samples": 30_000, "max_features": 1500}
# The most that gradient boosting's samples may fill, before they are binned.
_HELD_BYTES = 1_700_000_000


@dataclass(frozen=True)
class Workload:
    """What a stage has to learn from."""

    n_images: int
    n_pixels: int
    bytes_per_site: int
    on_candidates: bool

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
    n_trees = work.between(85, 800)
    return booster.set_params(
        n_trees=n_trees,
        learning_rate=max(0.05, 8.5 / n_trees),
        max_depth=4 + (work.n_images >= 25) + (work.n_images >= 80),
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
BOOSTERS = tuple(_BOOSTERS)


def make_booster(name: str, work: Workload, parameters: Mapping[str, Any], share: float) -> Booster:
    """Return a booster for `work`, with `parameters` overriding.

    With a `share` under one, gradient boosting grows that share of its trees, from fewer features.
    """
    booster = _BOOSTERS[name](work)
    if unknown := sorted(set(parameters) - set(booster.get_params())):
        raise ValueError(
            f"booster_params holds {', '.join(unknown)}, which the booster {name!r} lacks; "
            f"set it to None, or to some of {', '.join(booster.get_params())}"
        )
    booster.set_params(**parameters)
    if isinstance(booster, GradientBoosting) and share < 1:
        budget = booster.feature_budget
        booster.set_params(
            n_trees=ceil(booster.n_trees * share),
            learning_rate=min(booster.learning_rate / share**0.5, 1),
            n_samples=ceil(booster.n_samples * share**0.6),
            batch_samples=ceil(booster.batch_samples * 2 / 3),
            feature_budget=budget and ceil(budget * share * (1.1 if work.on_candidates else 1.5)),
        )
    return booster
