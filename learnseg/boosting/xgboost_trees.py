"""Grow trees with xgboost, and copy them into flat arrays. Only this module imports it."""

import json
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import numpy as np

from learnseg.boosting.forest import N_LEAVES, N_SPLITS, leaves_as_bytes
from learnseg.boosting.held_samples import N_BINS
from learnseg.boosting.stump_tree import probability_of

# Each tree's features, last bins on the left, leaves and unit, laid out as in `Forest`.
Trees = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

# Gradients are rounded to this, so that their sums are exact however threads order them.
_GRADIENT_STEP = np.float32(2.0**-20)


def grow_trees(
    bins: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    log_odds: np.ndarray,
    n_trees: int,
    settings: dict[str, Any],
) -> tuple[Trees, np.ndarray]:
    """Add trees to the current `log_odds` of an `(n_samples, n_features)` table of bins.

    Returns the trees, and the loss that each feature removed.
    """
    import xgboost

    abandoned = threading.Event()

    def gradients(margins: np.ndarray, _: Any) -> list[np.ndarray]:
        if abandoned.is_set():
            raise CancelledError
        p = probability_of(margins / 2)
        # Rounded before weighting too, so that a weight of two is exactly a sample twice.
        steps = (np.rint(part / _GRADIENT_STEP) for part in (p - targets, p * (1 - p)))
        return [np.rint(part * weights) * _GRADIENT_STEP for part in steps]

    def train() -> Any:
        shared = {"max_bin": N_BINS, "nthread": settings["nthread"]}
        # The bins are known, and borrowing them from a tiny table saves sorting the large one.
        every_bin = np.tile(np.arange(N_BINS, dtype=np.uint8)[:, None], bins.shape[1])
        known = xgboost.QuantileDMatrix(every_bin, **shared)
        table = xgboost.QuantileDMatrix(bins, base_margin=log_odds, ref=known, **shared)
        parameters = {**settings, **shared, "base_score": 0, "tree_method": "hist"}
        return json.loads(xgboost.train(parameters, table, n_trees, obj=gradients).save_raw("json"))

    # GNU OpenMP's workers end with the thread that started them. Left alive, they hang forks.
    with ThreadPoolExecutor(1) as thread:
        try:
            trees = thread.submit(train).result()["learner"]["gradient_booster"]["model"]["trees"]
        finally:
            abandoned.set()  # After Ctrl-C, the present tree is the last.
    gains = np.zeros(bins.shape[1])
    for tree in trees:
        inner = np.array(tree["left_children"]) >= 0
        np.add.at(gains, np.array(tree["split_indices"]), inner * tree["loss_changes"])
    features, cuts, leaves = map(np.array, zip(*map(_complete, trees), strict=True))
    return (features, cuts, *leaves_as_bytes(leaves)), gains


def _complete(tree: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pad a tree to full depth by repeating its early leaves."""
    children = np.array([tree["left_children"], tree["right_children"]]).T
    is_leaf = children[:, 0] < 0
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    nodes = np.zeros(1, int)
    while len(nodes) < N_SPLITS + N_LEAVES:
        nodes = np.append(0, children[nodes])
    splits, values = nodes[:N_SPLITS], np.array(tree["split_conditions"], np.float32)
    features = np.array(tree["split_indices"])[np.where(is_leaf[splits], 0, splits)]
    # xgboost goes left when strictly below its condition.
    cuts = np.where(is_leaf[splits], 0, np.ceil(values[splits]) - 1).clip(0, N_BINS - 1)
    return features, cuts.astype(np.uint8), values[nodes[N_SPLITS:]]
