"""Which views and features a fitted pixel classifier relies on, in figures and as a picture.

A feature's importance is the variance that its splits add to the score, if each split sent half
of its samples either way. That needs only the trees, so a model read from a file has it too.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from learnseg.boosting import Forest, StumpTree
from learnseg.features.pyramid import BOXES, HALVINGS
from learnseg.features.steered import N_FACTS, Op, SteeredPool
from learnseg.features.views import list_planes
from learnseg.pixels.boosters import TableModel
from learnseg.pixels.classifier import Stage
from learnseg.pixels.contexts import ExternalFeatures, find_context
from learnseg.pixels.custom_views import VIEW_PREFIX
from learnseg.pixels.features import SteeredFeatures, UprightFeatures

# Left, top, width and height, in pixels from the site's centre; and the sign of the box's weight.
_Box = tuple[float, float, float, float, int]

_COLUMNS = 4


def view_importances(stages: Sequence[Stage]) -> dict[str, float]:
    """Return each view's share of the importance, largest first.

    Parameters
    ----------
    stages : sequence of Stage
        Each counts equally. Their features of earlier stages' maps are left out.

    Returns
    -------
    dict
        The shares add up to one, unless no view is used.
    """
    totals: dict[str, float] = defaultdict(float)
    for stage in stages:
        features = stage.design.features
        external = (one for one in features.contexts if isinstance(one, ExternalFeatures))
        views = [*features.views, *(one.name for one in external)]
        names = np.array([name for name, _ in _describe(features)], object)
        importances = _feature_importances(stage)
        for view in dict.fromkeys(views):
            totals[view.removeprefix(VIEW_PREFIX)] += float(importances[names == view].sum())
    total = sum(totals.values()) or 1
    return {name: totals[name] / total for name in sorted(totals, key=lambda name: -totals[name])}


def plot_features(stage: Stage, n_features: int = 12, ax: Any = None) -> Any:
    """Draw the boxes of a stage's most important Haar features, as `BEL.plot_features` does."""
    from matplotlib.patches import Rectangle

    check_scalar(n_features, "n_features", Integral, min_val=1)
    described, importances = _describe(stage.design.features), _feature_importances(stage)
    ranked = np.argsort(-importances, kind="stable")
    shown = [index for index in ranked if described[index][1]][:n_features]
    columns = min(_COLUMNS, n_features)
    rows = max(ceil(len(shown) / columns), 1)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(2 * columns, 2.3 * rows), layout="constrained")[1]
    for place, index in enumerate(shown):
        name, boxes = described[index]
        x, y = 2.4 * (place % columns), 2.8 * (place // columns)
        reach = 1 + max(max(-left, -top, left + w, top + h) for left, top, w, h, _ in boxes)
        ax.add_patch(Rectangle((x - 1, y - 1), 2, 2, color="0.93"))
        for *box, sign in boxes:
            left, top, width, height = np.divide(box, reach)
            style: Any = {"facecolor": "tab:red" if sign > 0 else "tab:blue", "edgecolor": "white"}
            ax.add_patch(Rectangle((x + left, y + top), width, height, alpha=0.6, **style))
        ax.plot(x, y, "k+")
        title = f"{name.removeprefix(VIEW_PREFIX)}\n{importances[index]:.1%}, {2 * reach:.0f} px"
        ax.text(x, y - 1.05, title, ha="center", va="bottom", fontsize="small", parse_math=False)
    ax.set(xlim=(-1.2, 2.4 * columns - 1.2), ylim=(2.8 * rows - 1.7, -1.7), aspect="equal")
    ax.set_axis_off()
    return ax


def _feature_importances(stage: Stage) -> np.ndarray:
    model = stage.model
    if isinstance(model, Forest):
        features, variances = model.features[model.splits], _split_variances(model)
    elif isinstance(model, StumpTree):
        features, variances = model.features, _stump_variances(model)
    elif isinstance(model, TableModel):
        features, variances = model.features, model.sensitivities
    else:
        raise AttributeError(f"the importances of a {type(model).__name__} are unknown")
    totals = np.bincount(features.ravel(), variances.ravel(), len(stage.design.features))
    return totals / (totals.sum() or 1)


def _split_variances(forest: Forest) -> np.ndarray:
    means, levels = forest.leaves * forest.units[:, None].astype(float), []
    while means.shape[1] > 1:
        left, right = means[:, ::2], means[:, 1::2]
        levels.append(np.square(right - left) / left.shape[1])
        means = (left + right) / 2
    return np.hstack(levels[::-1])


def _stump_variances(tree: StumpTree) -> np.ndarray:
    reached, variances = np.ones(len(tree.children)), np.square(np.diff(tree.votes)).ravel()
    for node in np.flatnonzero(tree.children):
        reached[tree.children[node] + np.arange(2)] = reached[node] / 2
        variances[slice(*tree.spans[node])] *= reached[node]
    return variances


def _describe(features: SteeredFeatures | UprightFeatures) -> list[tuple[str, list[_Box]]]:
    """For each feature, the view or context that it reads, and its boxes if it has any."""
    planes = [name for name, _ in list_planes(features.views, features.n_channels)]
    cues = ["place"] * N_FACTS
    for context in features.contexts:
        name, found = context if isinstance(context, str) else context.name, find_context(context)
        planes += [name] * found.n_planes
        cues += [name] * found.n_cues
    if isinstance(features, SteeredFeatures):
        return _describe_steered(features.pool, planes, cues)
    pool, described = features.pool, []
    corners = pool.boxes - (pool.patch_size // 2 + 0.5)
    for plane, boxes, weights in zip(pool.views, corners, pool.weights, strict=True):
        pairs = zip(boxes, np.sign(weights), strict=True)
        drawn = [(x0, y0, x1 - x0, y1 - y0, sign) for (y0, x0, y1, x1), sign in pairs if sign]
        described.append((planes[plane], drawn))
    return described


def _describe_steered(
    pool: SteeredPool, planes: list[str], cues: list[str]
) -> list[tuple[str, list[_Box]]]:
    values: list[tuple[str, list[_Box]]] = [(name, []) for name in cues]
    for level, across, along, _, plane in pool.boxes.tolist():
        side = int(BOXES[level] << HALVINGS[level])
        values.append((planes[plane], [(across - side / 2, along - side / 2, side, side, 1)]))
    for op, first, second in pool.steps.tolist():
        (name, one), (_, other) = values[first], values[second]
        if op in (Op.DISTANCE, Op.EXCESS):
            other = [(*box[:4], -box[4]) for box in other]
        values.append((name, list(dict.fromkeys(one + other))))
    return [values[output] for output in pool.outputs]
