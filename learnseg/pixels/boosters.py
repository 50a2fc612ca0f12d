"""The boosters that a pixel classifier can use, with settings that suit the amount of data."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from learnseg.boosting import AdaBoost, Booster, Cascade, ProbabilisticBoostingTree

_NODE = {"n_stumps": 80, "node_samples": 30_000, "max_features": 1500}


def _node_count(n_pixels: int) -> int:
    return int(np.clip(np.sqrt(n_pixels / 14_000), 5, 48))


_BOOSTERS: dict[str, Callable[[int], Booster]] = {
    "tree": lambda n: ProbabilisticBoostingTree(max_depth=10, max_nodes=_node_count(n)),
    "cascade": lambda n: Cascade(n_stages=min(_node_count(n), 16)),
    "adaboost": lambda n: AdaBoost(),
}


def make_booster(name: str, n_pixels: int, parameters: Mapping[str, Any]) -> Booster:
    """Return a booster for `n_pixels` labelled pixels, with `parameters` overriding."""
    if name not in _BOOSTERS:
        raise ValueError(f"Unknown booster {name!r}; choose from {', '.join(_BOOSTERS)}.")
    return _BOOSTERS[name](n_pixels).set_params(**{**_NODE, **parameters})
